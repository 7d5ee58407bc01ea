"""What the broker and its clients agree on about jobs: their headers, a worker's verdicts, and routing patterns."""

from collections.abc import Callable
from enum import IntEnum
from functools import lru_cache

from logbroker.wire.schema import Headers

NOT_BEFORE = "lb-not-before"
"""Epoch milliseconds, in decimal like all the numbers below. The job is not handed out earlier."""
CALL = "lb-call"
"""Somebody waits for this job's result. The broker only keeps such a job from being combined."""
COUNT = "lb-count"
"""Added by the broker to a job of a combining queue: how many writes it stands for."""

# A dead letter's. The first six are Kafka's own (KIP-1191).
DEAD_QUEUE = "__dlq.errors.group"
DEAD_TOPIC = "__dlq.errors.topic"
DEAD_PARTITION = "__dlq.errors.partition"
DEAD_OFFSET = "__dlq.errors.offset"
DEAD_ATTEMPTS = "__dlq.errors.delivery.count"
DEAD_ERROR = "__dlq.errors.message"
DEAD_TOPIC_ID = "__dlq.errors.topic.id"
"""In hexadecimal."""
DEAD_TIMESTAMP = "__dlq.errors.timestamp"
"""The job's own. The dead letter's is the time of death."""
DEAD_PREFIX = "__dlq.errors."

MAX_ERROR_CHARS = 1000


class Verdict(IntEnum):
    """Numbered as Kafka's acknowledge types."""

    GAP = 0
    ACCEPT = 1
    RELEASE = 2
    """It failed, and may be tried again."""
    REJECT = 3
    RENEW = 4
    RETURN = 100
    """Ours: it was never started, so the attempt does not count."""


def number_in(headers: Headers, name: str) -> int | None:
    """The last header of that name, if it is a whole number."""
    content = dict(headers).get(name)
    return int(content) if content and len(content) <= 18 and content.isdigit() else None


@lru_cache(64)
def key_matcher(pattern: str) -> Callable[[bytes | None], bool]:
    """Words are parted by dots. `*` stands for one word and `#` for any number. A missing key has no words."""
    import re2  # It takes linear time whatever the key, and only a queue with a pattern pays for the import.

    wildcards = {b"*": rb"[^.]*\.", b"#": rb"(?:[^.]*\.)*"}
    words = (
        wildcards.get(word) or b"".join(b"\\x%02x" % byte for byte in word + b".")
        for word in pattern.encode().split(b".")
    )
    options = re2.Options()
    options.encoding, options.max_mem = re2.Options.Encoding.LATIN1, 2**20
    fullmatch = re2.compile(b"".join(words), options).fullmatch
    return lambda key: fullmatch(b"" if key is None else key + b".") is not None
