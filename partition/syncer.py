"""Group commit: one trip to a thread syncs every log that is due, and what arrives meanwhile shares the next."""

import math
from collections.abc import Iterable
from functools import partial
from typing import Protocol

import trio

from logbroker.partition import sync_round
from logbroker.partition.files import OpenFiles
from logbroker.partition.sync_round import SyncJob
from logbroker.wire.figures import Latencies

_MAX_LEASED_SHARE = 0.75
_SHORT_ROUND_LOGS = 4
_SHORT_ROUND_BYTES = 512 * 1024
_MAX_SHORT_ROUNDS = 16


class Syncable(Protocol):
    def begin_sync(self) -> SyncJob: ...

    def finish_sync(self, job: SyncJob) -> None: ...


class _Lane:
    def __init__(self) -> None:
        self.due: dict[Syncable, float] = {}
        self.running_bytes = 0
        self._woken = trio.lowlevel.ParkingLot()
        self._rest = trio.CancelScope()

    def wake_by(self, deadline: float) -> None:
        if deadline == -math.inf:
            self._woken.unpark()  # Far cheaper than a cancellation.
        elif deadline < self._rest.deadline:
            self._rest.deadline = deadline

    async def rest_until(self, deadline: float) -> None:
        with trio.CancelScope(deadline=deadline) as self._rest:
            await self._woken.park()


class Syncer:
    """Logs whose replies wait for the sync have a lane of their own, free of the others' long flushes.

    Of those, the ones that are hurried have a third, so that a small write does not queue behind a storm's.
    """

    def __init__(self, files: OpenFiles) -> None:
        self.written_bytes = self.unsynced_bytes = 0
        self.keeps_rounds_short = False
        """For the sake of hurried logs, whose sync the file system may tie to those under way. It costs more trips."""
        self.latencies = Latencies()
        """Of the rounds that replies wait for."""
        self._files = files
        self._express, self._awaited, self._background = self._lanes = _Lane(), _Lane(), _Lane()
        self._running: dict[Syncable, int] = {}
        """Each with the bytes that its sync covers."""
        self._due_bytes: dict[Syncable, int] = {}
        self._round_ended = trio.lowlevel.ParkingLot()

    @property
    def awaited_bytes(self) -> int:
        """The unsynced bytes that replies wait for."""
        due = sum(self._due_bytes.get(log, 0) for log in self._express.due | self._awaited.due)
        return due + self._express.running_bytes + self._awaited.running_bytes

    def unsynced_in(self, log: Syncable) -> int:
        return self._due_bytes.get(log, 0) + self._running.get(log, 0)

    def schedule(self, log: Syncable, delay_s: float, awaited: bool) -> None:
        lane = self._awaited if awaited else self._background
        deadline = trio.current_time() + delay_s if delay_s else -math.inf
        if deadline < lane.due.get(log, math.inf):
            lane.due[log] = deadline
            lane.wake_by(deadline)

    def note_written(self, log: Syncable, size: int) -> None:
        """For a log that has been scheduled."""
        self._due_bytes[log] = self._due_bytes.get(log, 0) + size
        self.written_bytes += size
        self.unsynced_bytes += size

    def hurry(self, log: Syncable) -> None:
        """It does nothing to a log whose replies do not wait for the sync."""
        if log in self._awaited.due:
            self._express.due[log] = deadline = self._awaited.due.pop(log)
            self._express.wake_by(deadline)

    async def wait_for_room(self) -> None:
        """Each unsynced segment holds a file open, so their number is bounded. Not a checkpoint if there is room."""
        while self._files.leased_share >= _MAX_LEASED_SHARE and (self._running or any(e.due for e in self._lanes)):
            await self.next_round(self._background.due)

    async def next_round(self, logs: Iterable[Syncable]) -> None:
        """Ends any delay before the sync of these logs, and waits for one round to end, which may be other logs'."""
        for log in logs:
            if log in self._background.due:
                self.schedule(log, 0, awaited=False)
        await self._round_ended.park()

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            for lane in self._lanes:
                nursery.start_soon(self._run_lane, lane)

    async def _run_lane(self, lane: _Lane) -> None:
        while True:
            now = trio.current_time()
            # A log can be due in several lanes, but is never synced by two at once.
            taken = self._running if lane is self._express else {*self._running, *self._express.due}
            free = {log: deadline for log, deadline in lane.due.items() if log not in taken}
            if ready := [log for log, deadline in free.items() if deadline <= now]:
                if self.keeps_rounds_short and lane is not self._express:
                    ready = self._short_round(ready)
                await self._sync(lane, ready)
                for other in self._lanes:
                    if other is not lane and not other.due.keys().isdisjoint(ready):
                        other.wake_by(-math.inf)
            else:
                await lane.rest_until(min(free.values(), default=math.inf))

    def _short_round(self, ready: list[Syncable]) -> list[Syncable]:
        logs, size = [], 0
        for log in ready[: max(_SHORT_ROUND_LOGS, len(ready) // _MAX_SHORT_ROUNDS)]:
            logs.append(log)
            if (size := size + self._due_bytes.get(log, 0)) >= _SHORT_ROUND_BYTES:
                break
        return logs

    async def _sync(self, lane: _Lane, logs: list[Syncable]) -> None:
        jobs = {log: log.begin_sync() for log in logs}
        for log in logs:
            self._running[log] = self._due_bytes.pop(log, 0)
            lane.running_bytes += self._running[log]
            for each in self._lanes:
                each.due.pop(log, None)
        began = trio.current_time()
        with trio.CancelScope(shield=True):
            await self._files.disk.offload(partial(sync_round.run, self._files, list(jobs.values())))
        if lane is not self._background:
            self.latencies.note(trio.current_time() - began)
        self.unsynced_bytes, lane.running_bytes = self.unsynced_bytes - lane.running_bytes, 0
        for log, job in jobs.items():
            del self._running[log]
            log.finish_sync(job)
        self._round_ended.unpark_all()
        await trio.lowlevel.checkpoint_if_cancelled()
