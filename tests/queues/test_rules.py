"""The pure rules, held against a model that keeps each job by itself, through any order of events and crashes."""

from copy import deepcopy
from dataclasses import dataclass, replace
from random import Random
from unittest.mock import patch

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from logbroker.coordinators.machine import Turn
from logbroker.coordinators.queues import sorting
from logbroker.coordinators.queues.chunk import Chunk
from logbroker.coordinators.queues.jobs import Jobs, Revival
from logbroker.coordinators.queues.ledger import Ledger, Term
from logbroker.coordinators.queues.policy import Policy
from logbroker.coordinators.queues.runs import Runs, State
from logbroker.wire.batch import build_batch, place, read_header
from logbroker.wire.errors import ErrorCode, KafkaError
from logbroker.wire.jobs import CALL, NOT_BEFORE, Verdict
from logbroker.wire.queue_calls import Acknowledgement

LOCK_MS = 1000
workers = st.sampled_from([b"ann", b"bob"])
picks = st.integers(0, 40)
policies = st.builds(
    Policy,
    attempts=st.sampled_from([2, 1, 3]),
    lock_ms=st.just(LOCK_MS),
    retry_after_ms=st.sampled_from([500, 0]),
    max_retry_after_ms=st.sampled_from([700, 10_000]),
    combine_ms=st.sampled_from([0, 0, 800]),
    match=st.sampled_from(["", "", "a.*"]),
)
records = st.tuples(
    st.sampled_from([b"a.1", b"a.2", b"b", None]),
    st.sampled_from(["plain", "plain", "plain", "delayed", "call", "gap"]),
    st.integers(1, 4),
)


@dataclass
class Job:
    state: str
    """One of "waiting", "held", "dying", and the ends: "accepted", "dead", "combined" and "trimmed"."""
    due_ms: tuple[int, int] = (0, 0)
    """The earliest and the latest that is allowed."""
    attempts: int = 0
    writes: int = 0
    window: bytes | None = None
    worker: bytes = b""
    error: str = ""
    carried: bool = False

    @property
    def is_open(self):
        return self.state in ("waiting", "held", "dying")


class Model:
    def __init__(self):
        self.jobs = {}
        self.next_offset = 0

    def where(self, *states):
        return [offset for offset, job in sorted(self.jobs.items()) if job.state in states]


class Queue(RuleBasedStateMachine):
    """A crash takes the model back to its copy of when the ledger's last change was made.

    What workers were told is kept apart, and is never taken back: they hear of a change only once it is confirmed.
    """

    @initialize(policy=policies, first=st.lists(records, min_size=1, max_size=4))
    def start(self, policy, first):
        self.policy, self.now_ms, self.log, self.log_start = policy, 10_000, [], 0
        self.stored_records, self.stored_model = {}, Model()
        self.epoch, self.sent, self.dead_letters = 0, [], set()
        self.accepted, self.last_attempt = set(), {}
        self.fail_over()
        self.append(first, read=True)

    # The log.

    @rule(batch=st.lists(records, min_size=1, max_size=4), read=st.booleans())
    def append(self, batch, read):
        for key, kind, copies in batch:
            self.log += [(key, kind, self.now_ms)] * copies
        if read:
            self.read(len(self.log))

    @rule(count=st.integers(1, 9))
    def read(self, count):
        first = self.jobs.next_offset = self.model.next_offset = max(self.model.next_offset, self.log_start)
        stop = self.model.next_offset = min(first + count, len(self.log))
        chunk = Chunk(0, len(self.log))
        chunk.arrivals = [(at, ms) for at, (_, _, ms) in enumerate(self.log) if not at or self.log[at - 1][2] != ms]
        for offset, (key, kind, at_ms) in enumerate(self.log):
            headers = {"delayed": ((NOT_BEFORE, b"%d" % (at_ms + 600)),), "call": ((CALL, b"1"),)}.get(kind, ())
            if kind != "gap":
                batch = memoryview(build_batch([(0, key, b"", headers)]))
                place(header := read_header(batch), batch, offset, leader_epoch=0)
                chunk.add(header, batch)
                if first <= offset < stop and (not self.policy.match or key in (b"a.1", b"a.2")):
                    self.expect_job(offset, key, kind, at_ms)
        self.jobs.admit(sorting.arrivals_in(chunk, first, stop - 1, self.policy), stop, self.now_ms)

    def expect_job(self, offset, key, kind, at_ms):
        job = Job("waiting", (at_ms + 600 if kind == "delayed" and at_ms + 600 > self.now_ms else 0,) * 2)
        if self.policy.combine_ms and key and kind == "plain":
            job = Job("waiting", (at_ms + self.policy.combine_ms,) * 2, writes=1, window=key)
            for earlier in self.model.jobs.values():
                if earlier.window == key and earlier.state == "waiting" and at_ms < earlier.due_ms[0]:
                    earlier.state, job.due_ms, job.writes = "combined", earlier.due_ms, earlier.writes + 1
        self.model.jobs[offset] = job

    @rule(pick=st.integers(0, 3))
    def trim(self, pick):
        self.log_start = min(self.log_start + pick, len(self.log))
        gone = [job for offset, job in self.model.jobs.items() if offset < self.log_start and job.is_open]
        for job in (gone := [job for job in gone if not job.carried and job.state != "held"]):
            job.state = "trimmed"
        assert self.jobs.forget(0, self.log_start - 1) == len(gone)

    # Workers.

    @rule(worker=workers, limit=st.integers(0, 6), reach=st.integers(0, 12), store=st.booleans())
    def take(self, worker, limit, reach, store):
        self.hand_out(worker, limit, reach)
        if store:
            self.store()

    def hand_out(self, worker, limit, reach):
        waiting = {offset: self.model.jobs[offset] for offset in self.model.where("waiting")}
        if (head := self.jobs.next_up(self.now_ms)) is None:
            assert not [job for job in waiting.values() if job.due_ms[1] <= self.now_ms], "a job is stuck"
            return []
        dying_before = set(self.model.where("dying"))
        handed = self.jobs.hand_out(worker, head.first, head.first + reach, limit, self.now_ms, self.now_ms)
        attempts = {offset: run for run in handed for offset in range(run.first, run.last + 1)}
        spent = {offset for offset, run in self.actual().items() if run.state == State.DYING} - dying_before
        assert len(attempts) <= limit
        assert not limit or head.first in {*attempts, *spent}
        for offset in (*attempts, *spent):
            assert offset in waiting, f"handed out when it was not free: {self.model.jobs.get(offset)}"
            job = waiting[offset]
            assert job.due_ms[0] <= self.now_ms, "handed out early"
            assert (offset in spent) == (job.attempts >= self.policy.attempts)
            job.window = None
            if offset in spent:
                job.state, job.error = "dying", f"it has had {job.attempts} attempts"
                continue
            job.state, job.worker, job.attempts = "held", worker, job.attempts + 1
            job.due_ms = (self.now_ms + LOCK_MS,) * 2
            assert (attempts[offset].attempts, attempts[offset].writes) == (job.attempts, job.writes)
            self.untold.append(("handed", offset, job.attempts))
        return handed

    @rule(worker=workers, limit=st.integers(1, 4))
    def take_and_hang_up(self, worker, limit):
        handed = self.hand_out(worker, limit, limit)
        self.jobs.take_back(handed, self.now_ms)
        for offset in (offset for run in handed for offset in range(run.first, run.last + 1)):
            self.judge(offset, Verdict.RETURN)

    @precondition(lambda self: self.model.where("held"))
    @rule(pick=picks, more=st.integers(0, 2), verdict=st.sampled_from([Verdict.RELEASE, *Verdict]), store=st.booleans())
    def acknowledge_own(self, pick, more, verdict, store):
        first = last = (held := self.model.where("held"))[pick % len(held)]
        worker = self.model.jobs[first].worker
        while last < first + more and self.holds(worker, last + 1):
            last += 1
        self.acknowledge(worker, [(first, last - first, verdict)])
        if store:
            self.store()

    @rule(
        worker=workers,
        parts=st.lists(st.tuples(st.integers(0, 9), st.integers(-1, 2), st.sampled_from(Verdict)), max_size=2),
    )
    def acknowledge(self, worker, parts):
        """Mostly late, out of order, or for another's jobs."""
        sent = [Acknowledgement(first, first + more, verdict, "oops") for first, more, verdict in parts]
        named = [(offset, each.verdict) for each in sent for offset in range(each.first, each.last + 1)]
        offsets = [offset for offset, _ in named]
        is_sound = offsets == sorted(set(offsets)) and all(each.first <= each.last for each in sent)
        refusal = code_of(lambda: self.jobs.acknowledge(worker, sent, self.now_ms))
        assert bool(refusal) != (is_sound and all(self.holds(worker, offset) for offset in offsets))
        for offset, verdict in [] if refusal else named:
            self.judge(offset, verdict)

    def holds(self, worker, offset):
        return offset in self.model.where("held") and self.model.jobs[offset].worker == worker

    def judge(self, offset, verdict):
        job, policy = self.model.jobs[offset], self.policy
        if verdict in (Verdict.ACCEPT, Verdict.GAP):
            job.state = "accepted"
            self.untold.append(("accepted", offset, job.attempts))
        elif verdict == Verdict.RENEW:
            job.due_ms = (self.now_ms + LOCK_MS,) * 2
        elif verdict == Verdict.RETURN:
            job.state, job.due_ms, job.attempts = "waiting", (0, 0), job.attempts - 1
            self.untold.append(("returned", offset, job.attempts))
        elif verdict == Verdict.REJECT:
            job.state, job.error = "dying", "oops"
        else:
            wait_ms = min(policy.retry_after_ms * 2 ** (job.attempts - 1), policy.max_retry_after_ms)
            self.fail(job, "oops", (self.now_ms + wait_ms, self.now_ms + wait_ms + wait_ms // 10))

    def fail(self, job, error, due_ms=(0, 0)):
        job.state, job.error, job.due_ms = "dying" if job.attempts >= self.policy.attempts else "waiting", error, due_ms

    @rule(worker=workers)
    def disconnect(self, worker):
        self.jobs.free_all_of(worker, self.now_ms)
        for offset in self.model.where("held"):
            if self.holds(worker, offset):
                self.fail(self.model.jobs[offset], "its worker went away")

    @rule(step_ms=st.sampled_from([300, 520, 999, 1000]))
    def wait(self, step_ms):
        self.now_ms += step_ms
        self.jobs.expire_locks(self.now_ms)
        for offset in self.model.where("held"):
            if (job := self.model.jobs[offset]).due_ms[0] <= self.now_ms:
                self.fail(job, "its lock expired")

    # Dead letters and admins.

    @precondition(lambda self: self.model.where("dying"))
    @rule(reach=st.integers(0, 9))
    def bury(self, reach):
        self.store()
        first = self.jobs.runs.head(State.DYING).first
        self.jobs.note_buried(first, first + reach)
        for offset in self.model.where("dying"):
            if first <= offset <= first + reach:
                self.dead_letters.add(offset)
                self.model.jobs[offset].state = "dead"

    @precondition(lambda self: self.dead_letters)
    @rule(pick=picks)
    def revive(self, pick):
        offset = sorted(self.dead_letters)[pick % len(self.dead_letters)]
        job, is_gone = self.model.jobs[offset], offset < self.log_start
        refusal = code_of(lambda: self.jobs.revive([Revival(offset, job.writes, b"record" if is_gone else None)]))
        assert bool(refusal) == (job.state == "dying")
        if not job.is_open:
            self.model.jobs[offset] = Job("waiting", writes=job.writes, carried=is_gone)
            self.untold.append(("revived", offset, 0))

    @rule(policy=policies)
    def configure(self, policy):
        # Which of a key's windows a write joins is left open when their length changes.
        self.jobs.policy = self.policy = replace(policy, combine_ms=self.policy.combine_ms)

    # The ledger.

    @rule()
    def send(self):
        if self.unconfirmed is None and self.jobs.has_changes:
            self.sequence += 1
            self.unconfirmed = (self.claim, self.sequence, self.jobs.take_changes(), deepcopy(self.model)), self.untold
            self.sent.append(self.unconfirmed[0])
            self.untold = []

    @precondition(lambda self: self.sent)
    @rule(back=st.integers(0, 3))
    def deliver(self, back):
        """The last write, a repeat of an earlier one, or one of a deposed leader. Its answer is lost."""
        claim, sequence, change, model = self.sent[-1 - back % len(self.sent)]
        refusal = code_of(lambda: self.on_ledger(Ledger.write, claim, sequence, change))
        assert refusal == (None if claim == self.claim else ErrorCode.FENCED_STATE_EPOCH), "not fenced"
        if (claim, sequence) == (self.claim, self.sequence):
            self.stored_model = model

    @rule()
    def store(self):
        for _ in range(2):
            self.send()
            if self.unconfirmed:
                self.deliver(0)
                (_, news), self.unconfirmed = self.unconfirmed, None
                for each in news:
                    self.tell(*each)

    def tell(self, what, offset, attempt):
        if what == "handed":
            assert offset not in self.accepted, "it returned after its acceptance was confirmed"
            assert attempt > self.last_attempt.get(offset, 0), "an attempt was handed out twice"
        (self.accepted.add if what == "accepted" else self.accepted.discard)(offset)
        self.last_attempt[offset] = attempt

    @rule()
    def fail_over(self):
        if getattr(self, "unconfirmed", None) and self.stored_model is self.unconfirmed[0][3]:
            for each in self.unconfirmed[1]:  # It was stored, so its answers may have got out.
                self.tell(*each)
        self.epoch += 1
        contents = self.on_ledger(Ledger.claim, Term(self.epoch), 0)
        assert code_of(lambda: self.on_ledger(Ledger.claim, Term(self.epoch - 1), 0)) == ErrorCode.FENCED_LEADER_EPOCH
        self.claim, self.sequence, self.unconfirmed, self.untold = contents.head.claim, 0, None, []
        self.jobs, self.model = (
            Jobs(self.policy, Random(0), contents.head.next_offset or 0),
            deepcopy(self.stored_model),
        )
        for page in sorted(contents.pages):
            self.jobs.load_page(page, contents.pages[page], self.now_ms)
        for offset, record in contents.carried.items():
            self.jobs.load_carried(offset, record)
        self.jobs.restart_locks(self.now_ms)
        for offset, job in self.model.jobs.items():
            if job.state == "held":
                self.judge(offset, Verdict.RENEW)
            elif job.state == "waiting" and job.attempts:  # No wait is longer than today's settings allow.
                job.due_ms = tuple(
                    min(ms, self.now_ms + self.policy.retry_wait_ms(job.attempts, 1)) for ms in job.due_ms
                )

    def on_ledger(self, event, *arguments):
        """It is restored each time from its records, as its own broker may have changed."""
        turn = Turn(0, 0)
        result = event(Ledger(self.stored_records, 0), turn, *arguments)
        self.stored_records = {key: value for key, value in (self.stored_records | turn.records).items() if value}
        return result

    # What must hold.

    def actual(self):
        runs = list(self.jobs.runs.between(0, len(self.log)))
        by_offset = {offset: run for run in runs for offset in range(run.first, run.last + 1)}
        assert len(by_offset) == sum(run.size for run in runs), "runs overlap"
        return by_offset

    @invariant()
    def each_job_is_as_the_model_has_it(self):
        actual, jobs = self.actual(), self.jobs
        expected = {offset: job for offset, job in sorted(self.model.jobs.items()) if job.is_open}
        assert list(actual) == list(expected), "a job was lost or has returned"
        for offset, job in expected.items():
            run = actual[offset]
            state = {State.HELD: "held", State.DYING: "dying"}.get(run.state, "waiting")
            assert (state, run.attempts, run.writes) == (job.state, job.attempts, job.writes)
            assert state == "waiting" or run.note == (job.worker if state == "held" else job.error.encode())
            assert (
                state == "dying" or job.due_ms[0] <= (0 if run.state == State.FRESH else run.time_ms) <= job.due_ms[1]
            )
        assert set(jobs.carried) == {offset for offset, job in expected.items() if job.carried}
        assert jobs.start_offset == min(expected, default=self.model.next_offset)
        assert jobs.runs.counts == [sum(run.state == state for run in actual.values()) for state in State]
        due = [run for run in actual.values() if run.state == State.TIMED and run.time_ms <= self.now_ms]
        assert jobs.runs.count_timed(self.now_ms) == len(due)

    @rule(verdict=st.sampled_from([Verdict.ACCEPT, Verdict.RELEASE]), dice=st.integers(0, 3))
    def each_job_ends(self, verdict, dice):
        if dice != 3:  # It empties the queue, so it had better be rare.
            return
        self.read(len(self.log))
        for _ in range(20):
            while self.jobs.next_up(self.now_ms):
                self.hand_out(b"ann", 50, 50)
                self.acknowledge(
                    b"ann", [(at, 0, verdict) for at in self.model.where("held") if self.holds(b"ann", at)]
                )
            self.wait(5000)
        while self.model.where("dying"):
            self.bury(50)
        self.store()
        assert not self.model.where("waiting", "held", "dying")
        assert set(self.model.where("accepted")) <= self.accepted
        assert (self.jobs.runs.size_bytes, self.jobs.runs.errors_bytes, list(self.stored_records)) == (
            0,
            0,
            [("head",)],
        )


def code_of(action):
    try:
        action()
    except KafkaError as error:
        return error.code
    return None


def explore(examples):
    with patch("logbroker.coordinators.queues.runs.PAGE_OFFSETS", 4):
        options = settings(
            max_examples=examples, stateful_step_count=60, phases=[Phase.generate], report_multiple_bugs=False
        )
        run_state_machine_as_test(Queue, settings=options)


def test_each_job_ends_once_and_has_one_worker_at_a_time():
    explore(100)


_write, _acknowledge, _take_changes = Ledger.write, Jobs.acknowledge, Runs.take_changes


def _write_for_any_claim(ledger, turn, claim, sequence, change):
    _write(ledger, turn, ledger.head.claim, sequence, change)


def _write_repeats_again(ledger, turn, claim, sequence, change):
    _write(ledger, turn, claim, ledger.head.sequence + 1, change)


def _acknowledge_for_the_holder(jobs, worker, acknowledgements, now_ms):
    held = jobs.runs.head(State.HELD)
    _acknowledge(jobs, held.note if held else worker, acknowledgements, now_ms)


PLANTED = {
    "a ledger that does not fence": (Ledger, "write", _write_for_any_claim),
    "a ledger that applies a late repeat": (Ledger, "write", _write_repeats_again),
    "taking anyone's word for a job": (Jobs, "acknowledge", _acknowledge_for_the_holder),
    "keeping an emptied page": (Runs, "take_changes", lambda runs: {p: s for p, s in _take_changes(runs).items() if s}),
    "combining into a job that is out": (Jobs, "_close_window", lambda jobs, run: None),
    "locks that never expire": (Jobs, "expire_locks", lambda jobs, now_ms: None),
}


@pytest.mark.lengthy
@pytest.mark.parametrize("mistake", PLANTED)
@pytest.mark.timeout(600)  # Time for all of its examples.
def test_the_model_catches(mistake):
    with patch.object(*PLANTED[mistake]), pytest.raises(AssertionError):
        explore(1000)
