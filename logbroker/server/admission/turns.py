"""Making way for light producers. While there is none, nothing here waits."""

from collections.abc import Hashable

import trio

from logbroker.partition.log import Log
from logbroker.partition.syncer import Syncer

_REMEMBER_LIGHT_S = 2.0
_TURN_BYTES = 256 * 1024
_UNSYNCED_BYTES = 2 * 2**20
_SHARED_UNSYNCED_BYTES = 2**20
"""In a log that a light producer writes to as well, and so has to sync."""
_MAX_SYNC_WAIT_S = 0.25


class _Recent:
    def __init__(self) -> None:
        self._until: dict[Hashable, float] = {}
        """The earliest comes first."""

    def __contains__(self, item: Hashable) -> bool:
        return item in self._until

    def add(self, item: Hashable, now: float) -> None:
        self.discard(item)
        self._until[item] = now + _REMEMBER_LIGHT_S

    def discard(self, item: Hashable) -> None:
        self._until.pop(item, None)

    def has_any(self, now: float) -> bool:
        while self._until and self._until[first := next(iter(self._until))] <= now:
            del self._until[first]
        return bool(self._until)


class Turns:
    """A light producer waits for the event loop to come round, and for the disk. The others keep both waits short."""

    def __init__(self, syncer: Syncer) -> None:
        self._syncer = syncer
        self._light, self._logs_awaited = _Recent(), _Recent()
        self._queue = trio.StrictFIFOLock()
        self._spent_bytes = 0

    def note_light(self, producer: Hashable, log: Log, now: float) -> None:
        """After its write."""
        self._light.add(producer, now)
        if log.settings.sync_always:
            self._logs_awaited.add(log, now)
            self._syncer.hurry(log)

    def forget(self, producer: Hashable) -> None:
        self._light.discard(producer)

    def are_needed(self, now: float) -> bool:
        needed = self._light.has_any(now)
        self._syncer.keeps_rounds_short = self._logs_awaited.has_any(now) and needed
        return needed

    async def take(self, log: Log, size: int) -> None:
        """Returns when a heavier producer may write its next batch."""
        syncer = self._syncer
        room = max(0, (_SHARED_UNSYNCED_BYTES if log in self._logs_awaited else _UNSYNCED_BYTES) - size)
        self._spent_bytes += size
        is_behind = syncer.keeps_rounds_short and syncer.unsynced_in(log) > room
        if is_behind or self._spent_bytes >= _TURN_BYTES or self._queue.locked():
            async with self._queue:  # It passes to one task for each round of the event loop.
                self._spent_bytes = 0
                if syncer.keeps_rounds_short:
                    with trio.move_on_after(_MAX_SYNC_WAIT_S):
                        await syncer.catch_up(log, room)
