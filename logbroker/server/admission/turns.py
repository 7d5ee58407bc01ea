"""Making way for light producers. While there is none, nothing here waits."""

from collections import deque
from collections.abc import Collection, Hashable

import trio

from logbroker.partition.log import Log
from logbroker.partition.syncer import Syncer

_REMEMBER_LIGHT_S = 2.0
_TURN_BYTES = 256 * 1024
_UNSYNCED_BYTES = 2**20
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
        self._given_large_batches: deque[Log] = deque(maxlen=_UNSYNCED_BYTES // _TURN_BYTES + 1)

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
        self._spent_bytes += size
        if self._spent_bytes >= _TURN_BYTES or self._queue.locked() or self._unsynced_ahead(log, size):
            async with self._queue:  # It passes to one task for each round of the event loop.
                self._spent_bytes = 0
                with trio.move_on_after(_MAX_SYNC_WAIT_S):
                    while logs := self._unsynced_ahead(log, size):
                        await self._syncer.next_round(logs)
                if size >= _TURN_BYTES:
                    self._given_large_batches.append(log)

    def _unsynced_ahead(self, log: Log, size: int) -> Collection[Log]:
        """The logs that hold too much unsynced for this batch to go now.

        Large batches count together, as the disk's time goes on their bytes. Small ones need to pile up in each log,
        as it goes on the number of syncs.
        """
        if not self._syncer.keeps_rounds_short:
            return ()
        if log in self._logs_awaited and self._syncer.unsynced_in(log) > max(0, _UNSYNCED_BYTES - size):
            return (log,)
        logs = dict.fromkeys((log, *self._given_large_batches) if size >= _TURN_BYTES else (log,))
        return logs if sum(map(self._syncer.unsynced_in, logs)) > _UNSYNCED_BYTES else ()
