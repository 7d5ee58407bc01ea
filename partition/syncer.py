"""Group commit: one trip to a thread syncs every log that is due, and what arrives meanwhile shares the next."""

import math
from typing import Protocol

import trio

from logbroker.partition.files import OpenFiles
from logbroker.partition.writer import SyncJob
from logbroker.wire.figures import Latencies

_MAX_LEASED_SHARE = 0.75


class Syncable(Protocol):
    def begin_sync(self) -> SyncJob: ...

    def finish_sync(self, job: SyncJob) -> None: ...


class _Lane:
    def __init__(self) -> None:
        self.due: dict[Syncable, float] = {}
        self.running: dict[Syncable, SyncJob] = {}
        self.rest = trio.CancelScope()

    def wake_by(self, deadline: float) -> None:
        if deadline < self.rest.deadline:
            self.rest.deadline = deadline


class Syncer:
    """Logs whose replies wait for the sync have a lane of their own, free of the others' long flushes."""

    def __init__(self, files: OpenFiles) -> None:
        self.latencies = Latencies()
        """Of the rounds that replies wait for."""
        self._files = files
        self._awaited, self._background = self._lanes = _Lane(), _Lane()
        self._round_ended = trio.lowlevel.ParkingLot()

    def schedule(self, log: Syncable, delay_s: float, awaited: bool) -> None:
        lane = self._awaited if awaited else self._background
        deadline = trio.current_time() + delay_s if delay_s else -math.inf
        if deadline < lane.due.get(log, math.inf):
            lane.due[log] = deadline
            lane.wake_by(deadline)

    async def wait_for_room(self) -> None:
        """Each unsynced segment holds a file open, so their number is bounded. Not a checkpoint if there is room."""
        while self._files.leased_share >= _MAX_LEASED_SHARE and any(lane.due or lane.running for lane in self._lanes):
            for log in self._background.due:
                self.schedule(log, 0, awaited=False)
            await self._round_ended.park()

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._run_lane, self._awaited, self._background)
            nursery.start_soon(self._run_lane, self._background, self._awaited)

    async def _run_lane(self, lane: _Lane, other: _Lane) -> None:
        while True:
            now = trio.current_time()
            # A log whose setting has just changed can be due in both lanes, but is never synced by both at once.
            free = {log: deadline for log, deadline in lane.due.items() if log not in other.running}
            if ready := [log for log, deadline in free.items() if deadline <= now]:
                await self._sync(lane, ready)
                if not other.due.keys().isdisjoint(ready):
                    other.wake_by(-math.inf)
            else:
                with trio.CancelScope(deadline=min(free.values(), default=math.inf)) as lane.rest:
                    await trio.sleep_forever()

    async def _sync(self, lane: _Lane, logs: list[Syncable]) -> None:
        jobs = lane.running = {log: log.begin_sync() for log in logs}
        for log in logs:
            del lane.due[log]

        def run_jobs() -> None:
            for job in jobs.values():
                job.run()

        began = trio.current_time()
        with trio.CancelScope(shield=True):
            await self._files.disk.offload(run_jobs)
        if lane is self._awaited:
            self.latencies.note(trio.current_time() - began)
        lane.running = {}
        for log, job in jobs.items():
            log.finish_sync(job)
        self._round_ended.unpark_all()
        await trio.lowlevel.checkpoint_if_cancelled()
