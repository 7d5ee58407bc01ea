"""The broker that keeps a queue's ledgers is its home. It also keeps the queue's pace."""

from collections.abc import Callable
from functools import partial

import trio

from logbroker.coordinators.machine import Turn
from logbroker.coordinators.queues.ledger import KINDS, Contents, Ledger, home_of, ids_in
from logbroker.coordinators.queues.pace import Pace
from logbroker.coordinators.queues.peer_calls import Claim, Erase, Permit, Write
from logbroker.coordinators.runtime import Runtime, Service
from logbroker.metadata.cluster import Cluster
from logbroker.replication.replicas import Replicas
from logbroker.wire.errors import ErrorCode, KafkaError
from logbroker.wire.schema import Uuid
from logbroker.wire.topic_names import QUEUES_TOPIC

PARTITIONS = 8
_SWEEP_EVERY_S = 60


class Home:
    def __init__(self, cluster: Cluster, replicas: Replicas, wall_clock: Callable[[], int]) -> None:
        self._cluster = cluster
        self._paces: dict[Uuid, Pace] = {}
        service = Service(QUEUES_TOPIC, PARTITIONS, KINDS, Ledger, placed_by=home_of)
        self._runtime = Runtime(service, cluster, replicas, wall_clock)

    async def run(self, task_status: trio.TaskStatus[None]) -> None:
        async with trio.open_nursery() as nursery:
            await nursery.start(self._runtime.run)
            task_status.started()
            while True:
                await trio.sleep(_SWEEP_EVERY_S)
                await self.sweep()

    async def locate(self, queue_id: Uuid) -> int:
        (broker,) = await self._runtime.locate([queue_id.hex()])
        if broker is None:
            raise KafkaError(ErrorCode.COORDINATOR_NOT_AVAILABLE, f"a partition of {QUEUES_TOPIC} has no leader")
        return broker.id

    async def claim(self, call: Claim) -> Contents:
        if self._is_deleted(call.ledger, call.revision, self._queue_ids()):
            raise KafkaError(ErrorCode.GROUP_ID_NOT_FOUND, "the queue or the topic has been deleted")
        return await self._runtime.submit(
            call.ledger, partial(Ledger.claim, term=call.term, revision=call.revision)
        ).result()

    async def write(self, call: Write) -> list[int]:
        events = (
            (e.ledger, partial(Ledger.write, claim=e.claim, sequence=e.sequence, change=e.change)) for e in call.entries
        )
        outcomes = [await reply.outcome() for reply in [self._runtime.submit(*event) for event in events]]
        for outcome in outcomes:
            if outcome and outcome.code == ErrorCode.NOT_COORDINATOR:
                raise outcome
        return [outcome.code if outcome else 0 for outcome in outcomes]

    async def erase(self, call: Erase) -> None:
        for reply in await self._runtime.submit_each((name, Ledger.erase) for name in call.ledgers):
            await reply.result()

    async def permit(self, call: Permit) -> tuple[int, float]:
        await self._runtime.submit(call.queue_id.hex(), lambda ledger, turn: None).result()  # Only the home answers.
        now_s = trio.current_time()
        count, at_s = self._paces.setdefault(call.queue_id, Pace()).permit(call.wanted, call.rate, now_s)
        return count, at_s - now_s

    async def sweep(self) -> None:
        """Erases what is kept for queues and topics that are gone."""
        live, revision = self._queue_ids(), self._cluster.revision
        self._paces = {queue_id: pace for queue_id, pace in self._paces.items() if queue_id in live}

        def erase_if_deleted(name: str, ledger: Ledger, turn: Turn) -> None:
            if ledger.head.revision <= revision and self._is_deleted(name, ledger.head.revision, live):
                ledger.erase(turn)

        suspects = [name for name in self._runtime.names() if self._is_deleted(name, 0, live)]
        await self._runtime.submit_each((name, partial(erase_if_deleted, name)) for name in suspects)

    def _queue_ids(self) -> set[Uuid]:
        return {queue.id for queue in self._cluster.queues.values()}

    def _is_deleted(self, ledger: str, seen_at_revision: int, live_queues: set[Uuid]) -> bool:
        queue_id, topic_id = ids_in(ledger)
        is_missing = queue_id not in live_queues or topic_id not in self._cluster.topics_by_id
        return is_missing and self._cluster.revision >= seen_at_revision
