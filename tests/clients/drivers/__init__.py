"""Each Python client behind the same two names, so that a story is told once for all of them.

`produce(bootstrap, topic, records, codec=, acks=, idempotent=)` returns each record's partition and offset.
`Member(bootstrap, topic, group, instance_id=, cooperative=, heartbeat_ms=)` is a consumer in a group.
A setting that is not given keeps the client's default, except that a new group starts from the earliest record.
"""

from concurrent.futures import wait
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Record:
    key: bytes | None
    value: bytes | None
    headers: tuple[tuple[str, bytes], ...] = ()
    # The client fills these in when they are left out, so equality ignores them.
    partition: int | None = field(default=None, compare=False)
    timestamp_ms: int | None = field(default=None, compare=False)
    offset: int | None = field(default=None, compare=False)


class Poller:
    """Waits for records in the background, so that one test can drive members that block while they rebalance."""

    def __init__(self, start_waiting):
        self._start_waiting = start_waiting
        self._pending = None

    def poll(self):
        """The client's own records, or none if they have not come yet."""
        self._pending = self._pending or self._start_waiting()
        if not wait([self._pending], timeout=0.02).done:
            return []
        finished, self._pending = self._pending, None
        return [
            Record(m.key, m.value, tuple(m.headers), m.partition, m.timestamp, m.offset)
            for messages in finished.result().values()
            for m in messages
        ]


def given(settings):
    return {name: value for name, value in settings.items() if value is not None}
