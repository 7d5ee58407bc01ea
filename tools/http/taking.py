"""Taking and settling jobs for a worker that has no connection of its own. Only its receipts know of it."""

import random
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import trio

from logbroker.client.brokers import answer_to
from logbroker.client.cluster import Cluster, TopicPartition
from logbroker.client.connection import Address
from logbroker.client.errors import MISSING_TOPIC, BrokerError, LogbrokerError, UnavailableError, check, is_transient
from logbroker.client.queues.directory import is_missing, topics_of
from logbroker.client.queues.ids import new_id
from logbroker.client.queues.job import Job
from logbroker.client.queues.link import jobs_in
from logbroker.client.retry import FIRST_PAUSE_S
from logbroker.tools.http import limits
from logbroker.tools.http.backend import Backend
from logbroker.tools.http.tokens import Receipt
from logbroker.wire.errors import ErrorCode
from logbroker.wire.jobs import Verdict
from logbroker.wire.own import OwnRequest, OwnResponse
from logbroker.wire.queue_calls import Acknowledgement, SettleJobs, TakeJobs
from logbroker.wire.schema import Uuid

_LEAST_WAIT_S = 0.25
"""A broker may need a moment to load a queue, or to get a permit of its rate limit."""
_PARK_S = 5
"""New leaders and lanes are looked for this often."""


@dataclass(frozen=True)
class Held:
    job: Job
    receipt: Receipt
    lock_s: float


class Taker:
    """One request for jobs. It may be handed more than it wants, or be gone by then: those go back, attempt unused."""

    def __init__(self, backend: Backend, client_id: str, queue: str, limit: int) -> None:
        self._backend = backend
        self._client_id = client_id
        self._queue = queue
        self._limit = limit
        self._lanes: list[str] = []
        self._held: list[Held] = []
        self._troubles: list[LogbrokerError] = []
        self._asking: dict[str, Address] = {}
        """By worker id, of which each call has its own."""
        self._answered = trio.lowlevel.ParkingLot()
        self._is_over = False

    async def take(self, wait_s: float) -> list[Held]:
        try:
            deadline = trio.current_time() + wait_s
            with self._backend.caller(self._client_id) as caller:
                while True:
                    await caller.cluster.retry(partial(self._round, caller.cluster, deadline))
                    if self._held or trio.current_time() >= deadline:
                        break
                    await trio.sleep(FIRST_PAUSE_S)  # A broker that is stopping does not wait.
            self._held.sort(key=lambda held: self._lane_of(held.job.topic))
            taken, self._held = self._held[: self._limit], self._held[self._limit :]
            return taken
        finally:
            self._is_over = True
            for worker, leader in self._asking.items():
                self._in_background(partial(self._call_off, leader, worker))
            if self._held:
                self._in_background(self._give_back)

    def _lane_of(self, topic: str) -> int:
        return self._lanes.index(topic) if topic in self._lanes else len(self._lanes)

    async def _round(self, cluster: Cluster, deadline: float) -> None:
        self._troubles = []
        self._lanes = topics_of(await self._backend.directory.get(self._queue))
        leaders = await self._leaders(cluster)
        # One at a time while there is a backlog, or every broker would hand out jobs for each request.
        for leader in leaders if len(leaders) > 1 else ():
            self._ask(leader, 0)
            await self._until(lambda: not self._asking)
            if any(held.job.topic == self._lanes[0] for held in self._held):
                return
        for leader in () if self._held else leaders:
            self._ask(leader, min(max(deadline - trio.current_time(), _LEAST_WAIT_S), _PARK_S))
        await self._until(lambda: bool(self._held) or not self._asking)
        if not self._held and self._troubles and len(self._troubles) >= len(leaders):
            error = self._troubles[0]
            raise UnavailableError(str(error)) if is_transient(error) or is_missing(error) else error

    async def _leaders(self, cluster: Cluster) -> list[Address]:
        """Those of higher lanes first, and otherwise in any order."""
        leaders: dict[Address, None] = {}
        await cluster.refresh(self._lanes)
        for lane in self._lanes:
            with suppress(BrokerError):
                for index in random.sample(range(count := len(cluster.topic(lane).partitions)), count):
                    with suppress(BrokerError):
                        leaders[cluster.leader(TopicPartition(lane, index))] = None
        if not leaders:
            raise UnavailableError(f"no partition of queue {self._queue!r} has a leader")
        return list(leaders)

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            await self._answered.park()

    def _in_background(self, errand: Callable[[Cluster], Awaitable[object]]) -> None:
        async def run() -> None:
            with self._backend.caller(self._client_id) as caller, suppress(LogbrokerError):
                await errand(caller.cluster)  # If it fails, the locks lapse.

        self._backend.start(run)

    def _ask(self, leader: Address, wait_s: float) -> None:
        self._asking[worker := f"http-{new_id()[:24]}"] = leader
        self._in_background(partial(self._take_from, leader, worker, wait_s))

    async def _take_from(self, leader: Address, worker: str, wait_s: float, cluster: Cluster) -> None:
        responses = []

        async def send(request: OwnRequest) -> OwnResponse:
            responses.append(await cluster.call(leader, request, wait_s))
            return responses[0]

        try:
            call = TakeJobs(self._queue, worker, self._limit, int(wait_s * 1000), limits.PAGE_BYTES, detached=True)
            taken = await answer_to(call, send)
            self._held += _held(jobs_in(taken, responses[0]), worker, taken.lock_ms / 1000)
        except LogbrokerError as error:
            self._troubles.append(error)
        finally:
            del self._asking[worker]
            self._answered.unpark_all()
        if self._is_over:
            await self._give_back(cluster)

    async def _call_off(self, leader: Address, worker: str, cluster: Cluster) -> None:
        """A worker's new request ends its older one, which then still says what it was handed."""
        await answer_to(TakeJobs(self._queue, worker, 0, detached=True), partial(cluster.call, leader))

    async def _give_back(self, cluster: Cluster) -> None:
        unwanted, self._held = self._held, []
        alike = defaultdict(list)
        for receipt in (held.receipt for held in unwanted):
            alike[receipt.worker, receipt.topic, receipt.partition].append(receipt)
        for receipts in alike.values():
            await settle(cluster, self._queue, receipts, Verdict.RETURN)


def _held(jobs: Iterator[tuple[Job, Uuid]], worker: str, lock_s: float) -> list[Held]:
    return [
        Held(job, Receipt(worker, job.topic, topic_id, job.partition, job.offset, job.attempt), lock_s)
        for job, topic_id in jobs
    ]


async def settle(cluster: Cluster, queue: str, receipts: Sequence[Receipt], verdict: Verdict, error: str = "") -> bool:
    """For receipts of one worker and partition. Returns whether it still held them all."""
    first = receipts[0]
    partition = TopicPartition(first.topic, first.partition)
    entries = [
        (each.topic_id, each.partition, Acknowledgement(each.offset, each.offset, verdict, error, each.attempt))
        for each in receipts
    ]

    async def attempt() -> bool:
        await cluster.refresh([first.topic])
        send = partial(cluster.call_leader, cluster.leader(partition), [partition])
        codes = await answer_to(SettleJobs(queue, first.worker, entries), send)
        for code in codes:
            if code != ErrorCode.INVALID_RECORD_STATE and code not in MISSING_TOPIC:
                check(code, f"queue {queue!r}")
        return not any(codes)

    return await cluster.retry(attempt)
