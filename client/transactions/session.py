"""A transactional id's dealings with its coordinator: who the producer is, and how each transaction ends."""

from collections.abc import Collection, Mapping
from enum import Enum, auto

from logbroker.client.cluster import Cluster, TopicPartition, by_topic
from logbroker.client.coordinator import Coordinator
from logbroker.client.errors import BrokerError, FencedError, LogbrokerError, TransactionInDoubtError, has_code
from logbroker.client.offsets import Offsets
from logbroker.client.outbox import Identity
from logbroker.client.transactions.flows import OLDER, choose_flow
from logbroker.wire.errors import ErrorCode
from logbroker.wire.messages.produce import InitProducerIdRequest
from logbroker.wire.messages.transactions import AddOffsetsToTxnRequest, AddPartitionsToTxnRequest
from logbroker.wire.schema import Uuid

_NOBODY = Identity(-1, -1)
_EPOCH_IS_OVER = ErrorCode.PRODUCER_FENCED, ErrorCode.INVALID_PRODUCER_EPOCH, ErrorCode.INVALID_PRODUCER_ID_MAPPING
"""A newer producer has the id, or the transaction timed out. Only asking for another epoch tells which."""
_NOT_COMMITTED = ErrorCode.INVALID_TXN_STATE, ErrorCode.TRANSACTION_ABORTABLE
_REFUSALS: dict[int, str] = {
    ErrorCode.POLICY_VIOLATION: "too many transactional ids were used in the last minutes; reuse ids or producers",
    ErrorCode.INVALID_TRANSACTION_TIMEOUT: "transaction_timeout is above the broker's limit, normally 15 minutes",
}
"""The reply to InitProducerId has no room for words."""


class _Owes(Enum):
    """What the coordinator must hear before another transaction can begin."""

    NOTHING = auto()
    NEW_EPOCH = auto()
    ABORT = auto()
    COMMIT = auto()
    """It was asked for and may have been made, so an abort could only mislead."""


class Session:
    """After any error or cancellation, `settle` makes it ready again."""

    def __init__(self, cluster: Cluster, name: str, timeout_ms: int) -> None:
        self.name = name
        self.timeout_ms = timeout_ms
        self.identity = _NOBODY
        self.flow = OLDER
        self._cluster = cluster
        self._coordinator = Coordinator(cluster, name, "transaction")
        self._owes = _Owes.NEW_EPOCH
        self._is_fenced = False
        self._added: set[TopicPartition] = set()
        self._has_strays = False
        """Whether a request that was given up on may still be on its way."""

    async def settle(self) -> None:
        """Ends what is unfinished. A transaction whose commit was not asked for is aborted. Raises FencedError."""
        if self._owes is _Owes.COMMIT:
            await self._end_unless_over(commits=True)
        if self._owes is _Owes.ABORT:
            await self._end_unless_over(commits=False)
        if self._owes is _Owes.NEW_EPOCH and not self._is_fenced:
            await self._take_new_epoch()
        if self._is_fenced:
            raise FencedError(f"a newer producer has taken the transactional id {self.name}")

    async def add_partitions(self, partitions: Collection[TopicPartition]) -> None:
        """Call before each write."""
        self._owes = _Owes.ABORT
        if self.flow.bumps or not (new := [each for each in partitions if each not in self._added]):
            return
        topics = [AddPartitionsToTxnRequest.Topic(*entry) for entry in by_topic((p, p.partition) for p in new)]
        await self._coordinator.call(
            AddPartitionsToTxnRequest(self.name, *self.identity, topics),
            lambda reply: sorted(
                (p.partition_error_code for t in reply.results_by_topic_v3_and_below for p in t.results_by_partition),
                key=lambda code: code == ErrorCode.OPERATION_NOT_ATTEMPTED,  # That one hides the cause.
            ),
        )
        self._added.update(new)

    async def add_offsets(
        self, group: Coordinator, offsets: Offsets, ids: Mapping[str, Uuid], member_id: str, generation: int
    ) -> None:
        self._owes = _Owes.ABORT
        if not self.flow.bumps:
            adding = AddOffsetsToTxnRequest(self.name, *self.identity, group.group)
            await self._coordinator.call(adding, lambda reply: [reply.error_code])
        kind, unanswered = self.flow.commit_offsets, group.unanswered
        entries = by_topic((each, kind.Partition(each.partition, offset)) for each, offset in offsets.items())
        topics = [kind.Topic(name, ids[name], partitions) for name, partitions in entries]
        await group.call(
            kind(self.name, group.group, *self.identity, generation, member_id, topics=topics),
            lambda reply: [each.error_code for topic in reply.topics for each in topic.partitions],
        )
        self._has_strays |= group.unanswered > unanswered

    async def commit(self) -> None:
        """Raises TransactionInDoubtError. After any other error, the transaction is not committed and never will be."""
        if self._owes is _Owes.NOTHING:
            return
        self._owes, sent = _Owes.COMMIT, self._coordinator.sent
        try:
            await self._end(commits=True)
        except LogbrokerError as error:
            attempts = self._coordinator.sent - sent
            if not attempts or has_code(error, *_NOT_COMMITTED, *_EPOCH_IS_OVER):
                self._owes = _Owes.ABORT
            # An earlier attempt may have been made good before the epoch ended.
            if self._owes is _Owes.COMMIT or (attempts > 1 and has_code(error, *_EPOCH_IS_OVER)):
                raise TransactionInDoubtError(f"the transaction may or may not be committed: {error}") from error
            raise

    async def _end_unless_over(self, commits: bool) -> None:
        try:
            await self._end(commits)
        except BrokerError as error:
            if error.code not in (*_NOT_COMMITTED, *_EPOCH_IS_OVER):
                raise
            self._owes = _Owes.ABORT if commits else _Owes.NEW_EPOCH

    async def _end(self, commits: bool) -> None:
        request = self.flow.end(self.name, *self.identity, commits)
        reply = await self._coordinator.call(request, lambda reply: [reply.error_code])
        self._added.clear()
        if self.flow.bumps:
            self.identity, self._owes = Identity(reply.producer_id, reply.producer_epoch), _Owes.NOTHING
        elif commits and not (self._has_strays or self._coordinator.unanswered):
            self._owes = _Owes.NOTHING
        else:
            self._owes = _Owes.NEW_EPOCH  # In the same epoch, a late request would land in the next transaction.

    async def _take_new_epoch(self) -> None:
        flow = await choose_flow(self._cluster)
        request = InitProducerIdRequest(self.name, self.timeout_ms, *self.identity)
        try:
            reply = await self._coordinator.call(request, lambda reply: [reply.error_code])
        except BrokerError as error:
            if reason := _REFUSALS.get(error.code):
                raise BrokerError(error.code, f"transactional id {self.name}: {reason}") from None
            if error.code not in _EPOCH_IS_OVER:
                raise
            self._is_fenced = True
            return
        self.identity, self.flow, self._owes = Identity(reply.producer_id, reply.producer_epoch), flow, _Owes.NOTHING
        self._added.clear()
        self._has_strays, self._coordinator.unanswered = False, 0
