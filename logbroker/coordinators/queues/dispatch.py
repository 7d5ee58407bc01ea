"""Deciding which waiting worker gets which of a queue's jobs on this broker."""

import math
from collections import deque
from collections.abc import Callable, Collection
from functools import partial

import trio

from logbroker.coordinators.queues.cache import READ_AHEAD_BYTES, READ_BACK_BYTES
from logbroker.coordinators.queues.chunk import Chunk
from logbroker.coordinators.queues.pace import Meter
from logbroker.coordinators.queues.runs import Run, State
from logbroker.coordinators.queues.sharing import OtherLanes, Permits
from logbroker.coordinators.queues.source import LOAD_PATIENCE_S, Source
from logbroker.coordinators.queues.workers import Take, Worker

_FILL_FOR_S = 0.05
"""A worker that has some jobs does not wait longer than this for more to be read."""
_OVERTIME_S = 0.5
_KEEPING_UP_MS = 400


class Dispatcher:
    """Workers are served in the order in which they asked. Within a lane, `_precedence` picks the jobs."""

    def __init__(
        self,
        sources: Collection[Source],
        workers: Collection[Worker],
        wall_clock: Callable[[], int],
        other_lanes: OtherLanes,
        permits: Permits,
    ) -> None:
        self.takes: deque[Take] = deque()
        self.meter = Meter()
        self._sources = sources
        self._workers = workers
        self._wall_clock = wall_clock
        self._other_lanes = other_lanes
        self._permits = permits

    @property
    def deadline_s(self) -> float:
        return min((take.deadline_s for take in self.takes), default=math.inf)

    def top_lane(self) -> int | None:
        """The highest lane that has jobs, or may have, and that some worker reads."""
        now_ms, now_s, top = self._wall_clock(), trio.current_time(), None
        for source in self._sources:
            if top is None or source.lane < top:
                loading = source.jobs is None and now_s < source.began_s + LOAD_PATIENCE_S
                has_jobs = loading or source.next_up(now_ms) or source.wants_reading(now_ms)
                if has_jobs and any(worker.takes_from(source) for worker in self._workers):
                    top = source.lane
        return top

    def lane_in_need(self) -> int | None:
        """What other brokers must heed. Jobs whose permit is about to fall due gain nothing if others hold back."""
        lane, now_ms = self.top_lane(), self._wall_clock()
        if not self._permits.promised or not any(take.wants_more for take in self.takes):
            return lane
        ready = self._next_in(lane, now_ms)
        is_keeping_up = all(run.time_ms > now_ms - _KEEPING_UP_MS for _, run in ready)
        return None if is_keeping_up and 0 < _count(ready, now_ms) <= self._permits.promised else lane

    async def serve(self) -> None:
        """Fills what it can, and ends the requests that have something or have waited long enough."""
        for take in list(self.takes):
            more = await self._fill(take)
            if take.deliveries:
                take.ended.set()
            if not more:
                break
        self._permits.in_hand = 0
        if self.deadline_s <= (now_s := trio.current_time()):
            now_ms = self._wall_clock()
            overtime_s = _OVERTIME_S if any(source.wants_reading(now_ms) for source in self._sources) else 0
            for take in self.takes:
                if take.deadline_s + overtime_s <= now_s:
                    take.ended.set()
        self.takes = deque(take for take in self.takes if not take.ended.is_set())

    async def _fill(self, take: Take) -> bool:
        """Returns whether there may be jobs for others."""
        give_up_s = trio.current_time() + _FILL_FOR_S
        while take.wants_more:
            now_ms = self._wall_clock()
            if not (ready := self._ready(now_ms)):
                return False
            if not (own := [each for each in ready if take.worker.takes_from(each[0])]):
                break
            source, run = min(own, key=partial(_precedence, take))
            jobs = source.current()
            if jobs.policy.rate and not self._permits.in_hand:
                self._permits.ask_for(self._demand(ready, now_ms), jobs.policy.rate)
                return False
            if chunk := source.chunk_at_hand(jobs, run.first):
                self._hand_out(take, source, run, chunk, now_ms)
            else:
                await source.fetch(jobs, run.first, READ_AHEAD_BYTES if run.state == State.FRESH else READ_BACK_BYTES)
            if take.deliveries and trio.current_time() > give_up_s:
                break
        return True

    def _ready(self, now_ms: int) -> list[tuple[Source, Run]]:
        """What each source of the lane that is being served would hand out next."""
        lane = self.top_lane() if any(source.lane for source in self._sources) else 0
        ready = self._next_in(lane, now_ms)
        return [] if ready and lane and not self._other_lanes.allow(lane) else ready

    def _next_in(self, lane: int | None, now_ms: int) -> list[tuple[Source, Run]]:
        return [(each, run) for each in self._sources if each.lane == lane and (run := each.next_up(now_ms))]

    def _demand(self, ready: list[tuple[Source, Run]], now_ms: int) -> int:
        """A permit that is not used is lost to every broker."""
        asked = sum(take.jobs_left for take in self.takes if take.wants_more)
        return max(1, min(asked, _count(ready, now_ms)))

    def _hand_out(self, take: Take, source: Source, run: Run, chunk: Chunk, now_ms: int) -> None:
        jobs = source.current()
        if (last := chunk.reach(run.first, take.bytes_left, take.jobs_left * 8)) < run.first:
            jobs.forget(run.first, run.first)  # The log has a gap where its record was.
            source.mark()
            return
        limit = min(take.jobs_left, self._permits.in_hand) if jobs.policy.rate else take.jobs_left
        if run.writes:
            last = min(last, run.last)  # Combined jobs go by their times, which are not in the order of their offsets.
        handed = jobs.hand_out(take.worker.token, run.first, last, limit, source.due_by_ms(jobs, now_ms), now_ms)
        source.mark()
        for each in handed:
            take.add(source, each, chunk.batch_for(each, source.leader.leader_epoch))
        count = sum(each.size for each in handed)
        self._permits.in_hand = max(0, self._permits.in_hand - count)
        self.meter.add(count, trio.current_time())


def _precedence(take: Take, offer: tuple[Source, Run]) -> tuple[bool, bool, int]:
    """A take keeps to a partition while that has a backlog, since each one that it touches costs two writes."""
    source, run = offer
    is_fresh = run.state == State.FRESH
    return is_fresh, is_fresh and source.jobs not in take.deliveries, run.time_ms


def _count(ready: list[tuple[Source, Run]], now_ms: int) -> int:
    return sum(source.current().count_near(run, now_ms) for source, run in ready)
