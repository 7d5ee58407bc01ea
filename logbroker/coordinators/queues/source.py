"""One queue's jobs in one partition, while this broker leads it: the rules, joined to the log and the ledger."""

import logging
import math
from collections.abc import Callable
from random import Random

import trio

from logbroker.coordinators.deadlines import LATE_S
from logbroker.coordinators.queues import sorting
from logbroker.coordinators.queues.cache import READ_AHEAD_BYTES, READ_BACK_BYTES, Chunks
from logbroker.coordinators.queues.chunk import Chunk
from logbroker.coordinators.queues.jobs import Jobs
from logbroker.coordinators.queues.ledger import Contents, ledger_name
from logbroker.coordinators.queues.peer_calls import Entry
from logbroker.coordinators.queues.policy import Policy
from logbroker.coordinators.queues.runs import Run, State
from logbroker.metadata.model import Queue, Topic
from logbroker.partition.counting import offsets_between
from logbroker.replication.leader import Leader
from logbroker.wire.errors import ErrorCode, KafkaError

logger = logging.getLogger(__name__)

STORE_TIMEOUT_S = 15
LOAD_PATIENCE_S = 2
STALLED_AFTER_S = 2
_READ_AHEAD_JOBS = 1000
_SCAN_OFFSETS = 2048
_REST_S = 1
_WARN_EVERY_S = 60
_LOOK_AGAIN_MS = 250
_EARLY_LOOK_MS = int(2000 * LATE_S)
"""Waking shortly before a lock ends shows up a pause that ends too late for its worker to be heard."""


class Source:
    def __init__(
        self, queue: Queue, topic: Topic, leader: Leader, chunks: Chunks, on_change: Callable[[], None]
    ) -> None:
        self.topic, self.leader, self.lane = topic, leader, queue.lane_of(topic.name)
        self.partition = topic.id, leader.index
        self.title = f"queue {queue.name!r} in {topic.name}-{leader.index}"
        facts = {"group": queue.name, "topic": topic.name, "partition": leader.index}
        self.logger = logging.LoggerAdapter(logger, facts)
        self.ledger = ledger_name(queue.id, *self.partition)
        self.jobs: Jobs | None = None
        """None until the ledger is claimed, and again if that claim is lost."""
        self.closed = False
        self.began_s = trio.current_time()
        self.resting_until_s = 0.0
        """After a read that failed."""
        self.unconfirmed: Entry | None = None
        """The change that the scribe is storing."""
        self._chunks = chunks
        self._on_change = on_change
        self._latest = max(leader.high_watermark, leader.epoch_start_offset)
        self._claim = self._sequence = 0
        self._is_awaited = False
        """A change that nobody waits for, such as reading ahead, may wait a little to share another's write."""
        self.unconfirmed_since_s = -math.inf
        self._stored_start = self._unconfirmed_start = 0
        self._read_until_ms = 0
        self._news = trio.lowlevel.ParkingLot()
        self._holds_back_retention = False
        self._warned_of_trim_s = -math.inf
        leader.watchers[on_change] = None

    @property
    def can_serve(self) -> bool:
        """Not while changes go unstored: jobs that never reach a worker would only use up their attempts."""
        now_s = trio.current_time()
        stalled = self.unconfirmed is not None and now_s - self.unconfirmed_since_s > STALLED_AFTER_S
        return self.jobs is not None and not stalled and now_s >= self.resting_until_s and not self.leader.closed

    @property
    def is_storing(self) -> bool:
        return self.unconfirmed is not None or (self._is_awaited and self.jobs is not None and self.jobs.has_changes)

    @property
    def is_running_low(self) -> bool:
        return self.jobs is None or self.jobs.runs.counts[State.FRESH] < _READ_AHEAD_JOBS // 2

    @property
    def stored_start_offset(self) -> int:
        """All before it is settled, and stays so after a crash."""
        return min(self._stored_start, self.jobs.start_offset) if self.jobs else 0

    async def open(self, contents: Contents, policy: Callable[[], Policy], random: Random, now_ms: int) -> None:
        """Takes up what a claim returned."""
        head, start = contents.head, self.leader.log_start_offset if policy().from_earliest else self._latest
        jobs = Jobs(policy(), random, start if head.next_offset is None else head.next_offset)
        for number, page in enumerate(sorted(contents.pages), 1):
            jobs.load_page(page, contents.pages[page], now_ms)
            if number % 8 == 0:
                await trio.lowlevel.checkpoint()
        for offset, batch in contents.carried.items():
            jobs.load_carried(offset, batch)
        jobs.trail, jobs.lost = head.trail or ((now_ms, 0),), head.lost
        self._stored_start = jobs.start_offset
        if head.next_offset is not None and head.read_by != head.claimed_by:
            # After a loss of acknowledged records, new ones take their offsets and must not pass for settled.
            end = min(self.leader.end_of_epoch(head.read_by.leader_epoch)[1], self.leader.epoch_start_offset)
            if jobs.next_offset > end:
                self.logger.warning("%s: the log has lost offsets %d to %d", self.title, end, jobs.next_offset - 1)
                jobs.rewind(end)
        jobs.policy = policy()
        if len(self.leader.state.replicas) == 1:  # Otherwise they may have been timed by another clock.
            jobs.expire_locks(now_ms)
        jobs.restart_locks(now_ms)  # Their workers have had nobody to renew them with.
        if not self.closed:
            self.jobs, self._claim, self._sequence = jobs, head.claim, 0
            self._announce()

    def lose_claim(self) -> None:
        self.jobs = self.unconfirmed = None
        self._announce()

    def close(self) -> None:
        self.closed = True
        self.leader.watchers.pop(self._on_change, None)
        self._chunks.forget(self.leader)
        self.lose_claim()

    def next_entry(self) -> Entry | None:
        """What the ledger has yet to confirm. It stays the same until it does."""
        is_due = self._is_awaited or trio.current_time() >= self.unconfirmed_since_s + _LOOK_AGAIN_MS / 1000
        if is_due and self.unconfirmed is None and self.jobs and self.jobs.has_changes:
            self._sequence, self._is_awaited = self._sequence + 1, False
            self.unconfirmed = Entry(self.ledger, self._claim, self._sequence, self.jobs.take_changes())
            self.unconfirmed_since_s, self._unconfirmed_start = trio.current_time(), self.jobs.start_offset
        return self.unconfirmed

    def confirm(self) -> None:
        self.unconfirmed, self._stored_start = None, self._unconfirmed_start
        self._announce()

    async def loaded(self) -> Jobs:
        with trio.move_on_after(LOAD_PATIENCE_S):
            while self.jobs is None and not self.closed:
                await self._news.park()
        return self.current()

    def current(self) -> Jobs:
        if self.jobs is None or self.leader.closed:
            why = "is led elsewhere" if self.closed or self.leader.closed else "is being loaded"
            raise KafkaError(ErrorCode.NOT_LEADER_OR_FOLLOWER, f"{self.title} {why}")
        return self.jobs

    def mark(self) -> tuple[Jobs, int]:
        """Stands for the state as it is now. Call after each change to `jobs`."""
        jobs = self.current()
        self._is_awaited = True
        self._on_change()
        return jobs, self._sequence + jobs.has_changes

    async def stored(self, mark: tuple[Jobs, int]) -> None:
        """Waits until that state is durable. After KafkaError it may or may not be."""
        jobs, sequence = mark
        with trio.move_on_after(STORE_TIMEOUT_S):
            while self.jobs is jobs:
                if self._sequence - (self.unconfirmed is not None) >= sequence:
                    return
                await self._news.park()
            raise KafkaError(ErrorCode.NOT_LEADER_OR_FOLLOWER, f"{self.title} has moved")
        raise KafkaError(ErrorCode.REQUEST_TIMED_OUT, f"the state of {self.title} could not be stored in time")

    def limit_retention(self, offset: int) -> int:
        """How far retention, which wants to remove all before `offset`, may go."""
        limit = self.stored_start_offset
        if self.jobs and limit < offset and not self._holds_back_retention:
            self.logger.warning(
                "%s keeps records past their retention, from offset %d, until they are settled", self.title, limit
            )
        self._holds_back_retention = limit < offset and (self.jobs is not None or self._holds_back_retention)
        return min(limit, offset)

    def next_time_ms(self, as_of_ms: int) -> int | None:
        """When there will be something to do that there was not then."""
        if self.jobs is None or self.resting_until_s > trio.current_time():
            return as_of_ms + _LOOK_AGAIN_MS
        expiry_ms, due_ms = self.jobs.runs.earliest_ms(State.HELD), self.jobs.runs.earliest_ms(State.TIMED)
        if expiry_ms is not None and expiry_ms - _EARLY_LOOK_MS > as_of_ms:
            expiry_ms -= _EARLY_LOOK_MS
        store_ms = as_of_ms + _LOOK_AGAIN_MS if self.jobs.has_changes else None
        times = (expiry_ms, store_ms, due_ms if due_ms is not None and due_ms > as_of_ms else None)
        return min((time_ms for time_ms in times if time_ms is not None), default=None)

    def due_by_ms(self, jobs: Jobs, now_ms: int) -> int:
        """A combined job is complete only once the log has been read past its time."""
        return min(now_ms, self._read_until_ms) if jobs.policy.combine_ms and self._has_unread(jobs) else now_ms

    def next_up(self, now_ms: int) -> Run | None:
        return self.jobs.next_up(self.due_by_ms(self.jobs, now_ms)) if self.jobs and self.can_serve else None

    def wants_reading(self, now_ms: int) -> bool:
        jobs = self.jobs
        if not (
            jobs and jobs.runs.counts[State.FRESH] < _READ_AHEAD_JOBS and self._has_unread(jobs) and self.can_serve
        ):
            return False
        if not jobs.policy.combine_ms or jobs.runs.counts[State.TIMED] < _READ_AHEAD_JOBS:
            return True
        return self.next_up(now_ms) is None

    async def read_on(self, now_ms: int) -> None:
        """Takes note of the next stretch of the log."""
        jobs = self.current()
        if (chunk := await self.fetch(jobs, first := jobs.next_offset, READ_AHEAD_BYTES)) and first == jobs.next_offset:
            stop = min(chunk.stop, chunk.next_record(first) + _SCAN_OFFSETS)
            jobs.admit(sorting.arrivals_in(chunk, first, stop - 1, jobs.policy), stop, now_ms)
            self._read_until_ms = next((ms for at, ms in reversed(chunk.arrivals) if at < stop), self._read_until_ms)
            self._on_change()

    def chunk_at_hand(self, jobs: Jobs, offset: int) -> Chunk | None:
        if batch := jobs.carried.get(offset):
            return Chunk.of_one(offset, batch)
        # A record that an admin has trimmed must not go out, even if it is still in memory.
        return self._chunks.at_hand(self.leader, offset) if offset >= self.leader.log_start_offset else None

    async def fetch(self, jobs: Jobs, offset: int, max_bytes: int = READ_BACK_BYTES) -> Chunk | None:
        """None if it could not be read, or if `jobs` is no longer current. That has then been dealt with."""
        if chunk := self.chunk_at_hand(jobs, offset):
            return chunk
        try:
            chunk = await self._chunks.read(self.leader, offset, max_bytes)
        except KafkaError as error:
            if offset < (start := self.leader.log_start_offset):
                self._pass_over_trimmed(jobs, start)
            else:
                self.resting_until_s = trio.current_time() + _REST_S
                self.logger.debug("%s cannot be read at offset %d: %s", self.title, offset, error)
            return None
        if offset < (start := self.leader.log_start_offset):
            self._pass_over_trimmed(jobs, start)
            return None
        return chunk if self.jobs is jobs else None

    def notice_trim(self) -> None:
        """Drops the trimmed jobs now, and not only once a worker asks for one of them. Raises KafkaError."""
        jobs, start = self.current(), self.leader.log_start_offset
        if jobs.start_offset < start:
            heads = [run.first for state in (State.FRESH, State.TIMED) if (run := jobs.runs.head(state))]
            if any(offset < start and offset not in jobs.carried for offset in (*heads, jobs.next_offset)):
                self._pass_over_trimmed(jobs, start)

    def _pass_over_trimmed(self, jobs: Jobs, start: int) -> None:
        count = jobs.forget(0, start - 1) + offsets_between(jobs.next_offset, start)
        jobs.next_offset, jobs.lost = max(jobs.next_offset, start), jobs.lost + count
        jobs.is_overtaken |= count > 0
        if count and trio.current_time() - self._warned_of_trim_s > _WARN_EVERY_S:
            self._warned_of_trim_s = trio.current_time()
            self.logger.warning(
                "%s: %d records before offset %d were trimmed before they were settled", self.title, count, start
            )
        self._on_change()

    def _has_unread(self, jobs: Jobs) -> bool:
        return jobs.next_offset < self.leader.stable_offset and not jobs.is_full

    def _announce(self) -> None:
        self._news.unpark_all()
        self._on_change()
