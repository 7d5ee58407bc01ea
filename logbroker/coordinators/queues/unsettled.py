"""Counting what a queue has yet to settle, for the limits on backlogs."""

from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

import trio

from logbroker.coordinators.queues.census import Census
from logbroker.coordinators.queues.desk import Desk
from logbroker.coordinators.queues.runs import State
from logbroker.metadata.model import Topic
from logbroker.partition.counting import offsets_between
from logbroker.replication.leader import Leader
from logbroker.wire.errors import KafkaError


class Unsettled(NamedTuple):
    """In one partition."""

    first_offset: int
    next_offset: int
    scattered: int
    """How many lie from `first_offset` up to `next_offset`."""
    unread: int
    """How many lie from there on, if every offset holds a record."""


class Counter:
    """It is good for one count."""

    def __init__(self, desk: Desk, census: Census) -> None:
        self.name = desk.queue.name
        self._desk = desk
        self._census = census
        self._unmatched: dict[Leader, tuple[int, int]] = {}
        """An offset, and how many records from there on are known not to be jobs."""

    async def prepare(self, led: Mapping[Leader, Topic], patience_s: float) -> None:
        """Does what may take time: waiting for the state to load, and reading keys for a pattern."""
        deadline_s = trio.current_time() + patience_s
        for leader, topic in led.items():
            with suppress(KafkaError):
                source = self._desk.source((topic.id, leader.index))
                if source.jobs is None:
                    with trio.move_on_at(deadline_s):
                        await source.loaded()
                if (jobs := source.current()).policy.match:
                    first, stop = max(jobs.next_offset, leader.log_start_offset), leader.high_watermark
                    matched = await self._census.count(source, jobs.policy, first, stop, deadline_s)
                    unmatched = await self._census.count_all(source, first, stop) - matched
                    self._unmatched[leader] = first, max(0, unmatched)

    def count(self, topic: Topic, leader: Leader, with_running: bool) -> Unsettled | None:
        """None while the queue's state in that partition is not loaded."""
        source = self._desk.sources.get((topic.id, leader.index))
        if source is None or source.leader is not leader or leader.closed or (jobs := source.jobs) is None:
            return None
        source.notice_trim()
        states, start = list(State) if with_running else [State.FRESH, State.TIMED], leader.log_start_offset
        scattered = sum(jobs.runs.counts[state] for state in states)
        if jobs.start_offset < start:
            scattered -= sum(run.size for run in jobs.runs.between(0, start - 1) if run.state in states)
        next_offset = max(jobs.next_offset, start)
        counted_from, unmatched = self._unmatched.get(leader, (0, 0))
        unmatched = max(0, unmatched - abs(next_offset - counted_from))
        unread = max(0, offsets_between(next_offset, leader.log_end_offset) - unmatched)
        return Unsettled(max(jobs.start_offset, start), next_offset, scattered, unread)
