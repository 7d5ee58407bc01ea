"""The locks on a crew's jobs: renewing them, noticing their loss, and ending each with a verdict."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import TypeAlias

import trio

from logbroker.client.background import log
from logbroker.client.brokers import answer_to
from logbroker.client.cluster import Cluster, TopicPartition
from logbroker.client.connection import Address
from logbroker.client.dispatch import Dispatcher, Lane
from logbroker.client.errors import MISSING_TOPIC, LogbrokerError, has_code, is_transient, refusal
from logbroker.client.queues.job import Job, id_of
from logbroker.wire.errors import ErrorCode
from logbroker.wire.jobs import Verdict
from logbroker.wire.queue_calls import MAX_CALL_BYTES, Acknowledgement, SettleJobs
from logbroker.wire.schema import Uuid

Key: TypeAlias = tuple[Uuid, int, int]

_RENEW_AFTER = 1 / 3
"""Of the lock's length."""
_ENTRY_BYTES = 80


@dataclass(eq=False)
class Lock:
    job: Job
    topic_id: Uuid
    broker: Address
    length_s: float
    renewed_at: float
    verdict: Verdict = Verdict.RENEW
    """What the broker is told next."""
    error: str = ""
    is_over: bool = False
    """Settled or lost."""
    is_sure: bool = True
    """If not, it may be ours no more, and the job must not start before a renewal."""
    is_renewing: bool = False
    sends: int = 0
    """Of the final verdict."""
    goes_alone: bool = False
    """It was in a range that was refused, perhaps for another's sake."""
    scope: trio.CancelScope = field(default_factory=trio.CancelScope)
    """Cancelled when it is lost."""

    @property
    def key(self) -> Key:
        return self.topic_id, self.job.partition, self.job.offset

    @property
    def expires_at(self) -> float:
        return self.renewed_at + self.length_s

    @property
    def renew_at(self) -> float:
        return self.renewed_at + self.length_s * _RENEW_AFTER


class _Outbox(Lane):
    def __init__(self, partition: TopicPartition) -> None:
        super().__init__(partition)
        self.locks: dict[Lock, None] = {}

    @property
    def has_work(self) -> bool:
        return bool(self.locks)


def _in_ranges(locks: list[Lock]) -> list[list[Lock]]:
    """Neighbours that are done go as one range, which costs the broker as much as one job does.

    A repeat goes alone: a range is taken whole or not at all, and some of its jobs may have been settled already.
    """
    ranges: list[list[Lock]] = []
    follows = None
    for lock in sorted(locks, key=lambda lock: lock.job.offset):
        job, may_join = lock.job, lock.verdict == Verdict.ACCEPT and lock.sends == 1 and not lock.goes_alone
        if may_join and follows == (job.offset, job.attempt):
            ranges[-1].append(lock)
        else:
            ranges.append([lock])
        follows = (job.offset + 1, job.attempt) if may_join else None
    return ranges


def _verdict_on(locks: list[Lock]) -> Acknowledgement:
    first = locks[0]
    return Acknowledgement(first.job.offset, locks[-1].job.offset, first.verdict, first.error, first.job.attempt)


class Locks:
    """One request is in flight to each leader, and what comes meanwhile forms the next."""

    def __init__(self, cluster: Cluster, queue: str, worker: str, on_change: Callable[[], None]) -> None:
        self.held: dict[Key, Lock] = {}
        self._cluster = cluster
        self._queue = queue
        self._worker = worker
        self._on_change = on_change
        self._outboxes: dict[tuple[Uuid, int], _Outbox] = {}
        self._dispatcher = Dispatcher(cluster, self._send, self._give_up)
        self._alarm = trio.CancelScope()
        self._returned_again_at = -math.inf

    def add(self, lock: Lock, asked_at: float) -> None:
        # A job that is given back keeps its attempt's number, so a repeat of that verdict may hit the next hand-out.
        may_be_returned = asked_at <= self._returned_again_at
        if older := self.held.get(lock.key):
            may_be_returned |= older.verdict == Verdict.RETURN and older.sends > 1
            if older.sends and older.verdict != Verdict.ACCEPT:
                self._end(older)  # Its retry has overtaken the answer to our verdict.
            else:
                self._lose(older, "it was handed out again")
        self.held[lock.key] = lock
        if may_be_returned or trio.current_time() >= lock.renew_at:
            lock.is_sure, lock.renewed_at = False, trio.current_time()
            self._queue_up(lock)
        self._set_alarm(lock)

    def settle(self, lock: Lock, verdict: Verdict, error: str = "") -> None:
        if not lock.is_over:
            lock.verdict, lock.error = verdict, error
            self._queue_up(lock)

    def doubt_those_from(self, broker: Address) -> None:
        """For when a connection has broken: renewing shows at once which jobs were freed."""
        for lock in self.held.values():
            if lock.broker == broker and lock.verdict == Verdict.RENEW:
                self.doubt(lock)

    def doubt(self, lock: Lock) -> None:
        """It is sure again only after a renewal that is sent from now on."""
        lock.is_sure = False
        self._queue_up(lock)

    @trio.lowlevel.enable_ki_protection
    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._dispatcher.run)
            while True:
                with trio.CancelScope(deadline=self._renew_and_expire()) as self._alarm:
                    await trio.sleep_forever()

    def _renew_and_expire(self) -> float:
        """Returns when to look again."""
        now, again = trio.current_time(), math.inf
        for lock in [lock for lock in self.held.values() if lock.verdict == Verdict.RENEW]:
            if now >= lock.expires_at:
                self._lose(lock, "it could not be renewed in time")
                continue
            # Those that are half-way there go along, so that renewals come in few requests.
            if not lock.is_renewing and now >= (lock.renewed_at + lock.renew_at) / 2:
                self._queue_up(lock)
            again = min(again, lock.expires_at if lock.is_renewing else lock.renew_at)
        return again

    def _set_alarm(self, lock: Lock) -> None:
        if lock.renew_at < self._alarm.deadline:
            self._alarm.deadline = lock.renew_at

    def _queue_up(self, lock: Lock) -> None:
        if (outbox := self._outboxes.get(lock.key[:2])) is None:
            outbox = self._outboxes[lock.key[:2]] = _Outbox(TopicPartition(lock.job.topic, lock.job.partition))
        lock.is_renewing = True
        outbox.locks[lock] = None
        self._dispatcher.offer(outbox)

    def _end(self, lock: Lock) -> None:
        if not lock.is_over:
            lock.is_over = True
            del self.held[lock.key]
            if outbox := self._outboxes.get(lock.key[:2]):
                outbox.locks.pop(lock, None)
            self._on_change()

    def _lose(self, lock: Lock, why: str) -> None:
        if not lock.is_over:
            log.warning("queue %r: lost the lock on job %s, so it may run again: %s", self._queue, id_of(lock.job), why)
            lock.scope.cancel()
            self._end(lock)

    async def _send(self, leader: Address, outboxes: list[_Outbox]) -> dict[_Outbox, LogbrokerError]:
        sent, size = [], 0
        for outbox in outboxes:
            fitting = []
            for lock in list(outbox.locks):
                if (size := size + _ENTRY_BYTES + 4 * len(lock.error)) > MAX_CALL_BYTES // 2:
                    break
                del outbox.locks[lock]
                lock.sends += lock.verdict != Verdict.RENEW
                fitting.append(lock)
            sent += [(outbox, locks, _verdict_on(locks)) for locks in _in_ranges(fitting)]
        if not sent:
            return {}
        call = SettleJobs(self._queue, self._worker, [(*locks[0].key[:2], said) for _, locks, said in sent])
        sent_at, partitions = trio.current_time(), [outbox.partition for outbox in outboxes]
        errors: list[LogbrokerError | None]
        try:
            codes = await answer_to(call, partial(self._cluster.call_leader, leader, partitions))
            errors = [
                refusal(code, str(each[0].partition), needs="read") if code else None
                for code, each in zip(codes, sent, strict=True)
            ]
        except LogbrokerError as error:
            errors = [error] * len(sent)
        failed = {}
        for (outbox, locks, said), outcome in zip(sent, errors, strict=True):
            is_not_held = has_code(outcome, ErrorCode.INVALID_RECORD_STATE)
            for lock in locks:
                if said.verdict == Verdict.RETURN and lock.sends > 1:
                    self._returned_again_at = trio.current_time()
                if lock.is_over:
                    continue
                if is_not_held and len(locks) > 1:
                    lock.sends, lock.goes_alone, outbox.locks[lock] = 0, True, None
                elif is_not_held and lock.sends > 1:
                    self._end(lock)  # Most likely an earlier try got through.
                elif is_not_held:
                    self._lose(lock, "the broker has taken it back")
                elif outcome:
                    outbox.locks[lock], failed[outbox] = None, outcome
                elif said.verdict != Verdict.RENEW:
                    self._end(lock)
                else:
                    lock.renewed_at, lock.is_renewing = sent_at, lock in outbox.locks
                    lock.is_sure |= not lock.is_renewing
                    self._set_alarm(lock)
                    self._on_change()
        return failed

    def _give_up(self, outbox: _Outbox, error: LogbrokerError) -> None:
        """A lock that outlasts the client's time-out is worth trying for as long as it lasts."""
        is_final = not is_transient(error) or has_code(error, *MISSING_TOPIC)
        for lock in list(outbox.locks):
            if is_final or trio.current_time() >= lock.expires_at:
                self._lose(lock, str(error))
