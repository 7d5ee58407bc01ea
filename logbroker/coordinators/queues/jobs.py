"""The rules for the jobs of one queue in one partition. They have no I/O and no clock.

A record before `next_offset` is settled unless it is in a run. The backlog from there on costs nothing.
"""

from collections.abc import Iterable, Sequence
from functools import partial
from random import Random
from typing import NamedTuple

from logbroker.coordinators.lag.trail import Trail, extended
from logbroker.coordinators.queues.ledger import Change
from logbroker.coordinators.queues.policy import Policy
from logbroker.coordinators.queues.runs import Run, Runs, State
from logbroker.wire.errors import ErrorCode, KafkaError
from logbroker.wire.jobs import MAX_ERROR_CHARS, Verdict
from logbroker.wire.queue_calls import Acknowledgement

MAX_STATE_BYTES = 12 * 2**20
"""Past this, no more of the log is read until some jobs are settled. What is read already can grow by as much again."""
MAX_HELD_JOBS = 50_000
_MAX_REVIVAL_BYTES = 12 * 2**20
_JOB_BYTES = 20
"""What a job takes once it differs from its neighbours, as any may come to."""
_AT_ONCE_MS = 0
"""Not the present time, which the next leader's clock may be long in reaching."""
_EVERY_OFFSET = 2**63
_NEAR_OFFSETS = 128


class Arrival(NamedTuple):
    """Records that are jobs."""

    first: int
    last: int
    arrived_ms: int
    not_before_ms: int = 0
    key: bytes = b""
    """Stands for the key of a single record that may be combined."""


class Revival(NamedTuple):
    offset: int
    writes: int
    carried: bytes | None
    """Its record, if the log no longer has it."""


class Jobs:
    def __init__(self, policy: Policy, random: Random, next_offset: int) -> None:
        self.policy = policy
        self.next_offset = next_offset
        self.runs = Runs()
        self.carried: dict[int, bytes] = {}
        """The records of revived jobs that the log no longer has."""
        self.trail: Trail = ()
        """Of the records whose jobs have been accepted or given up on."""
        self.lost = 0
        self.is_overtaken = False
        """Whether jobs have been lost since the last was finished."""
        self._random = random
        self._stored_offset: int | None = None
        self._carried_changes: dict[int, bytes | None] = {}
        self._carried_bytes = 0
        self._windows: dict[bytes, tuple[int, int, int]] = {}
        """For each key that later writes may join: its job's offset, when that is due, and its writes so far."""

    def load_page(self, page: int, stored: bytes, now_ms: int) -> None:
        """Call in the order of the pages. A wait that is too long was set by a clock that was ahead, and is cut."""
        for run in self.runs.load(page, stored):
            if run.state == State.TIMED and (run.attempts or run.note):
                due_ms = now_ms + (self.policy.combine_ms if run.note else self.policy.retry_wait_ms(run.attempts, 1))
                if run.time_ms > due_ms:
                    self.runs.change(run.first, run.last, partial(Run._replace, time_ms=due_ms))
                if run.note:
                    self._windows[run.note] = run.last, min(run.time_ms, due_ms), run.writes

    def load_carried(self, offset: int, record: bytes) -> None:
        self.carried[offset] = record
        self._carried_bytes += len(record)

    @property
    def has_changes(self) -> bool:
        return self.runs.has_changes or self.next_offset != self._stored_offset

    def take_changes(self) -> Change:
        carried, self._carried_changes, self._stored_offset = self._carried_changes, {}, self.next_offset
        return Change(self.next_offset, dict(self.runs.take_changes()), carried, self.trail, self.lost)

    @property
    def start_offset(self) -> int:
        """All before it is settled."""
        return self.next_offset if (first := self.runs.first_offset) is None else first

    @property
    def is_full(self) -> bool:
        return max(self.runs.size_bytes, _JOB_BYTES * sum(self.runs.counts)) + self._carried_bytes >= MAX_STATE_BYTES

    def admit(self, arrivals: Iterable[Arrival], next_offset: int, now_ms: int) -> None:
        """Takes note of the log from `self.next_offset` up to `next_offset`. What is not listed is no job."""
        new: dict[int, Run] = {}
        for first, last, arrived_ms, not_before_ms, key in arrivals:
            if key:
                arrived_ms = min(arrived_ms, now_ms)  # The log's times do not follow a clock that is put back.
                offset, due_ms, writes = self._windows.get(key, (0, arrived_ms, 0))
                if arrived_ms >= due_ms:
                    due_ms, writes = arrived_ms + self.policy.combine_ms, 0
                elif new.pop(offset, None) is None:
                    self.runs.change(offset, offset, lambda _: None)
                self._windows[key] = first, due_ms, writes + 1
                new[first] = Run(first, first, State.TIMED, due_ms, 0, writes + 1, key)
            elif not_before_ms > now_ms:
                new[first] = Run(first, last, State.TIMED, not_before_ms)
            else:
                new[first] = Run(first, last, State.FRESH, arrived_ms)
        self.runs.add(new.values())
        self.next_offset = next_offset

    def next_up(self, now_ms: int) -> Run | None:
        """The jobs to hand out next. A retry that is due goes before the backlog, as it has waited its turn once."""
        if self.runs.counts[State.HELD] >= MAX_HELD_JOBS:
            return None
        due_ms = self.runs.earliest_ms(State.TIMED)
        return self.runs.head(State.TIMED if due_ms is not None and due_ms <= now_ms else State.FRESH)

    def count_near(self, head: Run, now_ms: int) -> int:
        """How many jobs are free, going by the fresh ones and the timed ones that lie close to `next_up`."""
        near = self.runs.between(head.first - _NEAR_OFFSETS, head.last + _NEAR_OFFSETS)
        return self.runs.counts[State.FRESH] + sum(
            r.size for r in near if r.state == State.TIMED and r.time_ms <= now_ms
        )

    def hand_out(self, worker: bytes, first: int, last: int, limit: int, due_by_ms: int, now_ms: int) -> list[Run]:
        """Locks up to `limit` free jobs in a range. The attempt counts from now, as the job may kill its worker."""
        limit = min(limit, MAX_HELD_JOBS - self.runs.counts[State.HELD])
        free: list[Run] = []
        for run in self.runs.between(first, last):
            if limit <= 0 or (free and run.first > free[-1].last + _NEAR_OFFSETS):  # Retries fall due far apart.
                break
            if run.state == State.FRESH or (run.state == State.TIMED and run.time_ms <= due_by_ms):
                free.append(run.cut(run.first, run.first + limit - 1))
                limit -= run.size
        handed: list[Run] = []

        def lock(run: Run) -> Run:
            self._close_window(run)
            if run.attempts >= self.policy.attempts:  # The limit was lowered while it waited.
                return self._dying(run, f"it has had {run.attempts} attempts", now_ms)
            held = Run(*run[:2], State.HELD, now_ms + self.policy.lock_ms, run.attempts + 1, run.writes, worker)
            goes_on = handed and handed[-1].last + 1 == held.first and handed[-1][2:] == held[2:]
            handed.append(Run(handed.pop().first, *held[1:]) if goes_on else held)
            return held

        for first, last in _stretches(free):
            self.runs.change(first, last, lock)
        return handed

    def acknowledge(self, worker: bytes, acknowledgements: Sequence[Acknowledgement], now_ms: int) -> None:
        """All or nothing: raises KafkaError unless they are in order and the worker holds every job named."""
        after = -1
        for each in acknowledgements:
            if not after < each.first <= each.last:
                raise KafkaError(ErrorCode.INVALID_REQUEST, "acknowledgements must be in order, and may not overlap")
            after, held = each.last, 0
            for run in self.runs.between(each.first, each.last):
                if run.state != State.HELD or run.note != worker or each.attempt not in (0, run.attempts):
                    break
                held += run.size
            if held <= each.last - each.first:
                message = f"this worker does not hold offsets {each.first} to {each.last}; its lock may have expired"
                raise KafkaError(ErrorCode.INVALID_RECORD_STATE, message)
        for each in acknowledgements:
            self._judge(each, now_ms)

    def take_back(self, handed: Iterable[Run], now_ms: int) -> None:
        """For jobs that never reached their worker."""
        for run in self._still_held(handed):
            self._judge(Acknowledgement(run.first, run.last, Verdict.RETURN), now_ms)

    def keep_locked(self, handed: Iterable[Run], now_ms: int) -> int:
        """For jobs that have yet to reach their worker, whose time must not run meanwhile. Counts those still held."""
        held = self._still_held(handed)
        for run in held:
            if run.time_ms - now_ms < 0.9 * self.policy.lock_ms:  # Or every hand-out would cost a second write.
                self._judge(Acknowledgement(run.first, run.last, Verdict.RENEW), now_ms)
        return sum(run.size for run in held)

    def free_all_of(self, worker: bytes, now_ms: int) -> None:
        for run in self.runs.in_state(State.HELD):
            if run.note == worker:
                self._fail(run, "its worker went away", now_ms)

    def expire_locks(self, now_ms: int) -> None:
        while (until_ms := self.runs.earliest_ms(State.HELD)) is not None and until_ms <= now_ms:
            if run := self.runs.head(State.HELD):
                self._fail(run, "its lock expired", now_ms)

    def restart_locks(self, now_ms: int) -> None:
        """For when the clock has jumped or the broker has not been listening, which is no worker's fault."""
        for run in self.runs.in_state(State.HELD):
            self._judge(Acknowledgement(run.first, run.last, Verdict.RENEW), now_ms)

    def note_buried(self, first: int, last: int) -> None:
        """Settles dying jobs, whose dead letters are stored."""
        self.runs.change(first, last, lambda run: self._settled(run) if run.state == State.DYING else run)

    def revive(self, dead: Sequence[Revival]) -> None:
        """Makes settled jobs wait again, all or none. With no jobs, it raises KafkaError if there is no room."""
        self._stored_offset = None  # Only a write shows that this state is not a deposed leader's.
        settled: dict[int, Revival] = {}
        for each in dead:
            if run := next(self.runs.between(each.offset, each.offset), None):
                if run.state == State.DYING:  # It is about to be settled, which would undo this.
                    message = f"offset {each.offset} is still being dead-lettered"
                    raise KafkaError(ErrorCode.COORDINATOR_LOAD_IN_PROGRESS, message)
            elif each.offset < self.next_offset:
                settled[each.offset] = each
        if sum(len(each.carried or b"") for each in settled.values()) > _MAX_REVIVAL_BYTES:
            raise KafkaError(ErrorCode.MESSAGE_TOO_LARGE, "the log has lost these records, and they are too large")
        if self.is_full and (settled or not dead):
            raise KafkaError(ErrorCode.THROTTLING_QUOTA_EXCEEDED, "the queue is full until workers settle some jobs")
        for offset, writes, carried in settled.values():
            self.runs.add([Run(offset, offset, State.TIMED, _AT_ONCE_MS, 0, writes)])
            if carried:
                self.load_carried(offset, carried)
                self._carried_changes[offset] = carried

    def forget(self, first: int, last: int) -> int:
        """Drops the jobs whose records are gone from the log, and counts them. Running ones are left to finish."""
        before = sum(self.runs.counts)
        for kept in [*sorted(offset for offset in self.carried if first <= offset <= last), last + 1]:
            if first < kept:
                self.runs.change(first, kept - 1, lambda run: run if run.state == State.HELD else self._settled(run))
            first = kept + 1
        return before - sum(self.runs.counts)

    def rewind(self, offset: int) -> None:
        """Forgets all from `offset` on, so that those records are read afresh."""
        self.runs.change(offset, _EVERY_OFFSET, self._settled)
        self.next_offset = min(self.next_offset, offset)

    def reset(self, offset: int) -> None:
        self.rewind(0)
        self.next_offset, self._stored_offset = offset, None

    def _still_held(self, handed: Iterable[Run]) -> list[Run]:
        return [
            run
            for given in handed
            for run in self.runs.between(given.first, given.last)
            if (run.state, run.attempts, run.note) == (State.HELD, given.attempts, given.note)
        ]

    def _judge(self, acknowledgement: Acknowledgement, now_ms: int) -> None:
        def judge(run: Run) -> Run | None:
            match acknowledgement.verdict:
                case Verdict.ACCEPT | Verdict.GAP:
                    self._note_finished(run, now_ms)
                    return self._settled(run)
                case Verdict.RENEW:
                    return run._replace(time_ms=now_ms + self.policy.lock_ms)
                case Verdict.RETURN:
                    return run._replace(state=State.TIMED, time_ms=_AT_ONCE_MS, attempts=run.attempts - 1, note=b"")
                case Verdict.REJECT:
                    return self._dying(run, acknowledgement.error or "its worker rejected it", now_ms)
                case Verdict.RELEASE:
                    due_ms = now_ms + self.policy.retry_wait_ms(run.attempts, self._random.random())
                    return self._failed(run, acknowledgement.error or "its worker released it", now_ms, due_ms)

        self.runs.change(acknowledgement.first, acknowledgement.last, judge)

    def _fail(self, held: Run, error: str, now_ms: int) -> None:
        self.runs.change(held.first, held.last, lambda run: self._failed(run, error, now_ms, _AT_ONCE_MS))

    def _failed(self, run: Run, error: str, now_ms: int, due_ms: int) -> Run:
        if run.attempts >= self.policy.attempts:
            return self._dying(run, error, now_ms)
        return run._replace(state=State.TIMED, time_ms=due_ms, note=b"")

    def _note_finished(self, run: Run, now_ms: int) -> None:
        self.trail = extended(self.trail, run.size * (run.writes or 1), now_ms)
        self.is_overtaken = False

    def _dying(self, run: Run, error: str, now_ms: int) -> Run:
        self._note_finished(run, now_ms)
        has_room = self.runs.errors_bytes < MAX_STATE_BYTES // 3  # Only while the dead-letter topic is away is it not.
        note = error[:MAX_ERROR_CHARS].encode(errors="replace") if has_room else b""
        return run._replace(state=State.DYING, time_ms=now_ms, note=note)

    def _settled(self, run: Run) -> Run | None:
        self._close_window(run)
        for offset in range(run.first, run.last + 1) if self.carried else ():
            if record := self.carried.pop(offset, None):
                self._carried_bytes -= len(record)
                self._carried_changes[offset] = None
        return None

    def _close_window(self, run: Run) -> None:
        if run.state == State.TIMED and run.note and run.first <= self._windows.get(run.note, (-1,))[0] <= run.last:
            del self._windows[run.note]


def _stretches(runs: Iterable[Run]) -> list[tuple[int, int]]:
    """The ranges that they make up."""
    ranges: list[tuple[int, int]] = []
    for run in runs:
        ranges.append((ranges.pop()[0] if ranges and ranges[-1][1] + 1 == run.first else run.first, run.last))
    return ranges
