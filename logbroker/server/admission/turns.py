"""Making way for light producers. While there is none, nothing here waits."""

from collections.abc import Hashable

import trio

from logbroker.partition.syncer import Syncer

_REMEMBER_LIGHT_S = 2.0
_TURN_BYTES = 256 * 1024
_UNSYNCED_BYTES = 2**20
_MAX_SYNC_WAIT_S = 0.25


class Turns:
    """A light producer waits for the event loop to come round, and for the disk. The others keep both waits short."""

    def __init__(self, syncer: Syncer) -> None:
        self._syncer = syncer
        self._light_until: dict[Hashable, float] = {}
        """The latest comes last."""
        self._sync_awaited_until = 0.0
        self._queue = trio.StrictFIFOLock()
        self._spent_bytes = 0

    def note_light(self, producer: Hashable, awaits_sync: bool, now: float) -> None:
        self.forget(producer)
        self._light_until[producer] = now + _REMEMBER_LIGHT_S
        if awaits_sync:
            self._sync_awaited_until = now + _REMEMBER_LIGHT_S

    def forget(self, producer: Hashable) -> None:
        self._light_until.pop(producer, None)

    def are_needed(self, now: float) -> bool:
        needed = bool(self._light_until) and next(reversed(self._light_until.values())) > now
        self._syncer.keeps_rounds_short = needed
        return needed

    async def take(self, cost_bytes: int, now: float) -> None:
        """Returns when a heavier producer may write its next batch."""
        self._spent_bytes += cost_bytes
        guards_disk = self._sync_awaited_until > now
        is_behind = guards_disk and self._syncer.unsynced_bytes > _UNSYNCED_BYTES
        if is_behind or self._spent_bytes >= _TURN_BYTES or self._queue.locked():
            async with self._queue:  # It passes to one task for each round of the event loop.
                self._spent_bytes = 0
                if guards_disk:
                    with trio.move_on_after(_MAX_SYNC_WAIT_S):
                        await self._syncer.catch_up(_UNSYNCED_BYTES)
