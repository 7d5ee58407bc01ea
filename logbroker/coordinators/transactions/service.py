"""The transactions that this broker coordinates, and the way to those of the others."""

import logging
from collections.abc import Callable
from functools import partial

import trio

from logbroker.coordinators.groups.coordinator import GroupCoordinator
from logbroker.coordinators.machine import Event, T, Ticket, Turn
from logbroker.coordinators.runtime import Runtime, Service
from logbroker.coordinators.transactions.markers import Markers
from logbroker.coordinators.transactions.pauses import Pauses
from logbroker.coordinators.transactions.peer_calls import Enlist
from logbroker.coordinators.transactions.stored import KINDS, Identity
from logbroker.coordinators.transactions.transaction import (
    LAST_EPOCH,
    MAX_ID_CHARS,
    Decision,
    Transaction,
    least_missed,
)
from logbroker.metadata.cluster import Cluster
from logbroker.metadata.ids import ProducerIdSource
from logbroker.replication.replicas import Replicas
from logbroker.replication.switchboard import Switchboard
from logbroker.wire.batch import NO_PRODUCER
from logbroker.wire.errors import ErrorCode, KafkaError
from logbroker.wire.topic_names import TRANSACTIONS_TOPIC

logger = logging.getLogger(__name__)

PARTITIONS = 8
MARKERS_PATIENCE_S = 1.0
"""Markers are mostly written sooner than a client that was told to come back would."""
_FIRST_RETRY_S, _LAST_RETRY_S = 0.02, 1.0
_WARN_AFTER_TRIES = 30


class TransactionCoordinator:
    """Every call raises KafkaError."""

    def __init__(
        self,
        cluster: Cluster,
        replicas: Replicas,
        switchboard: Switchboard,
        groups: GroupCoordinator,
        producer_ids: ProducerIdSource,
        wall_clock: Callable[[], int],
    ) -> None:
        service = Service(TRANSACTIONS_TOPIC, PARTITIONS, KINDS, Transaction, kept=self._notice)
        self.runtime = Runtime(service, cluster, replicas, wall_clock)
        self.pauses = Pauses()
        self._switchboard = switchboard
        self._headroom = replicas.storage.headroom
        self._producer_ids = producer_ids
        self._wall_clock = wall_clock
        self._markers = Markers(cluster, replicas, switchboard, groups)
        self._decided: set[str] = set()
        """Those that were seen to be so since their task last looked."""
        self._finishing: dict[str, trio.lowlevel.ParkingLot] = {}
        self._nursery: trio.Nursery
        switchboard.answers[Enlist] = self.enlist_here

    async def run(self, task_status: trio.TaskStatus[None]) -> None:
        async with trio.open_nursery() as self._nursery:
            await self.runtime.run(task_status)

    async def take_over(self, name: str, timeout_ms: int, known_as: Identity | None) -> Identity:
        spare_id = await self._producer_ids.take()
        self._make_room(name)

        def event(transaction: Transaction, turn: Turn) -> Identity | None:
            if not transaction.exists:
                self._headroom.check("transactional ids", ErrorCode.COORDINATOR_LOAD_IN_PROGRESS)
            return transaction.take_over(turn, timeout_ms=timeout_ms, known_as=known_as, spare_id=spare_id)

        if holder := await self._submit(name, event) or await self._submit(name, event):
            return holder
        raise KafkaError(ErrorCode.CONCURRENT_TRANSACTIONS)

    async def enlist(self, call: Enlist) -> int:
        """Wherever the coordinator is."""
        (broker,) = await self.runtime.locate([call.transactional_id])
        if broker is None:
            raise KafkaError(ErrorCode.COORDINATOR_NOT_AVAILABLE, f"a partition of {TRANSACTIONS_TOPIC} has no leader")
        return await self._switchboard.ask(broker.id, call)

    async def enlist_here(self, call: Enlist) -> int:
        event = partial(Transaction.add, revision=call.revision) if call.adds else Transaction.confirm
        return await self._submit(
            call.transactional_id, partial(event, sender=call.sender, partitions=call.partitions, groups=call.groups)
        )

    async def end(self, name: str, sender: Identity, commits: bool, bumps: bool) -> Identity:
        """Returns once the decision is safe; and unless they are slow, once its markers are, so that it can be read."""
        spare_id = await self._producer_ids.take() if bumps and sender.epoch >= LAST_EPOCH else NO_PRODUCER
        event = partial(Transaction.end_and_bump, spare_id=spare_id) if bumps else Transaction.end
        holder = await self._submit(name, partial(event, sender=sender, commits=commits))
        await self._await_markers(name)
        return holder

    def _make_room(self, name: str) -> None:
        """Nobody can delete an id, and some producers take a new one for each run or each checkpoint."""
        if not (rivals := self.runtime.rivals_of(name)):
            return
        if not (idle := least_missed(rivals, self._wall_clock())):
            problem = f"its partition of {TRANSACTIONS_TOPIC} has {len(rivals)} transactional ids in recent use"
            raise KafkaError(ErrorCode.POLICY_VIOLATION, f"no room for a new producer: {problem}")
        for each in idle:
            self.runtime.submit(each, Transaction.forget)

    async def _submit(self, name: str, event: Event[Transaction, T]) -> T:
        if not 0 < len(name) <= MAX_ID_CHARS:
            raise KafkaError(ErrorCode.INVALID_REQUEST, f"a transactional id has 1 to {MAX_ID_CHARS} characters")
        await self._await_markers(name)
        return await self.runtime.submit(name, partial(_vouching_for_refusals, event)).result()

    async def _await_markers(self, name: str) -> None:
        if (waiting := self._finishing.get(name)) is not None:
            with trio.move_on_after(MARKERS_PATIENCE_S):
                await waiting.park()

    def _notice(self, name: str, transaction: Transaction) -> None:
        if not transaction.is_decided:
            self._decided.discard(name)
            return
        self._decided.add(name)
        if name not in self._finishing:
            self._finishing[name] = trio.lowlevel.ParkingLot()
            self._nursery.start_soon(self._finish, name)

    async def _finish(self, name: str) -> None:
        """Until the transaction is finished, or is another broker's to finish."""
        left: Decision | None = None
        tries = 0
        while name in self._decided:
            await trio.sleep(min(_FIRST_RETRY_S * tries**2, _LAST_RETRY_S))
            self._decided.discard(name)
            # Its reply waits until the decision is committed. No marker may be written before that.
            decision = await self.runtime.submit(name, Transaction.decision).outcome()
            if isinstance(decision, KafkaError) and decision.code != ErrorCode.NOT_COORDINATOR:
                self._decided.add(name)
            elif isinstance(decision, Decision):
                await self.pauses.sit_out()
                left = await self._markers.deliver(left if left and left.marker == decision.marker else decision)
                if not (left.partitions or left.groups):
                    await self.pauses.sit_out()  # Or the producer's next transaction could pass for this one.
                    self.runtime.submit(name, partial(Transaction.finish, serial=decision.marker.serial))
            if (tries := tries + 1) == _WARN_AFTER_TRIES:
                logger.warning("transaction %r is decided, but waits for a partition or group that is offline", name)
        self._finishing.pop(name).unpark_all()


def _vouching_for_refusals(event: Event[Transaction, T], transaction: Transaction, turn: Turn) -> T | Ticket[T]:
    """A producer takes a refusal to mean that it is fenced, or that its transaction was not committed."""
    try:
        return event(transaction, turn)
    except KafkaError as error:
        if not error.retriable:
            transaction.vouch(turn)
        raise
