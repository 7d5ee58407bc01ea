"""Subscriptions by regular expression. RE2 takes time in proportion to the name, whatever the pattern."""

from functools import lru_cache
from typing import Any

from logbroker.coordinators.groups.catalog import Catalog
from logbroker.coordinators.groups.consumer.work import Work
from logbroker.coordinators.groups.limits import MAX_PATTERN_CHARS, MAX_PATTERN_EXPANSIONS, MAX_PATTERN_MEMORY_BYTES
from logbroker.wire.errors import ErrorCode, KafkaError

_CALL_US = 5
_STEPS_PER_US = 200


@lru_cache(maxsize=128)
def compiled(pattern: str) -> Any:
    """Raises INVALID_REGULAR_EXPRESSION."""
    import re2  # Late: most brokers never see a pattern.

    if len(pattern) > MAX_PATTERN_CHARS:
        reason = f"it has more than {MAX_PATTERN_CHARS} characters"
    elif sum(map(pattern.count, ("{", r"\p", r"\P"))) > MAX_PATTERN_EXPANSIONS:
        reason = f"it has more than {MAX_PATTERN_EXPANSIONS} counted repeats and Unicode classes"
    else:
        options = re2.Options()
        options.max_mem, options.never_capture, options.log_errors = MAX_PATTERN_MEMORY_BYTES, True, False
        try:
            return re2.compile(pattern.encode(), options)
        except re2.error as error:
            reason = error.args[0].decode(errors="replace")
    raise KafkaError(ErrorCode.INVALID_REGULAR_EXPRESSION, f"RE2 cannot use the pattern {pattern[:100]!r}: {reason}")


class Matches:
    """The topics whose whole name fits a pattern. Each is tried once."""

    def __init__(self, pattern: str) -> None:
        self._pattern = pattern
        self._names: set[str] = set()
        self._revision = 0

    def among(self, catalog: Catalog) -> Work[set[str]]:
        revision = catalog.revision
        if untried := catalog.changed_since(self._revision):
            regex = compiled(self._pattern)
            size = regex.programsize
            yield size + len(untried) // 10
            for topic in untried:
                if regex.fullmatch(topic.name.encode()):
                    self._names.add(topic.name)
                yield _CALL_US + size * len(topic.name) // _STEPS_PER_US
        self._names = {name for name in self._names if name in catalog.by_name}
        self._revision = revision
        return self._names
