"""Requests to the broker that coordinates a group or a transactional id, and a group's committed offsets."""

from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from typing import Any, Literal, TypeAlias

import trio

from logbroker.client.asking import unless_replaced
from logbroker.client.cluster import Cluster, TopicPartition, by_topic, checked_name
from logbroker.client.connection import NOT_SENT, Address
from logbroker.client.errors import (
    MISSING_TOPIC,
    BrokerError,
    LogbrokerError,
    check,
    deleted,
    has_code,
    in_use,
    is_transient,
)
from logbroker.client.offsets import Offsets
from logbroker.wire.errors import ErrorCode
from logbroker.wire.messages.consumer_groups import ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse
from logbroker.wire.messages.groups import DeleteGroupsRequest, DescribeGroupsRequest, FindCoordinatorRequest
from logbroker.wire.messages.offsets import OffsetCommitRequest, OffsetFetchRequest
from logbroker.wire.messages.transactions import AddPartitionsToTxnRequest
from logbroker.wire.schema import Request, ResponseT, Uuid

NO_GENERATION = -1
VERIFY_EVERY_S = 3
RESEND_EVERY_S = 15
_ASK_LATER = {ErrorCode.UNSTABLE_OFFSET_COMMIT, *MISSING_TOPIC}
_NEEDS = {
    AddPartitionsToTxnRequest: "write",
    ConsumerGroupDescribeRequest: "describe",
    DescribeGroupsRequest: "describe",
    OffsetFetchRequest: "describe",
    DeleteGroupsRequest: "delete",
}

ResumePoints: TypeAlias = dict[TopicPartition, int | None]
"""Committed offsets, with None for none. A partition is left out while an open transaction may yet move its offset."""


def _needs(request: Request[Any], code: int) -> str:
    """The operation that a denial of this request is about."""
    if code == ErrorCode.TRANSACTIONAL_ID_AUTHORIZATION_FAILED:
        return "write"
    return next((needs for kind, needs in _NEEDS.items() if isinstance(request, kind)), "read")


class Coordinator:
    def __init__(self, cluster: Cluster, group: str, kind: Literal["group", "transaction"] = "group") -> None:
        self.group = checked_name(group, kind)
        self.sent = self.unanswered = 0
        """How many requests may have had an effect, and how many got no reply."""
        self._subject = f"{kind} {group}"
        self._finding = FindCoordinatorRequest(group, key_type=int(kind == "transaction"))
        self._cluster = cluster
        self._address: Address | None = None
        self._verified_at = trio.current_time()

    async def call(
        self, request: Request[ResponseT], codes: Callable[[ResponseT], Iterable[int]], wait_s: float = 0
    ) -> ResponseT:
        """Follows the coordinator as it moves. `codes` picks out the reply's error codes, and any is raised."""

        async def attempt() -> ResponseT:
            address = self._address or await self._find()
            self.sent += 1
            self.unanswered += 1
            try:
                answer = self._ask(address, request, wait_s)
                reply = await unless_replaced(address, answer, partial(self._is_replaced, address))
                self.unanswered -= 1
                for code in codes(reply):
                    check(code, self._subject, getattr(reply, "error_message", None), _needs(request, code))
            except LogbrokerError as error:
                self.unanswered -= isinstance(error, NOT_SENT)
                self.sent -= isinstance(error, NOT_SENT) or has_code(error, ErrorCode.CONCURRENT_TRANSACTIONS)
                if is_transient(error) and self._address == address:
                    self._address = None
                raise
            return reply

        return await self._cluster.retry(attempt)

    async def verify(self) -> None:
        """Looks now and then for a new coordinator, as one that is cut off goes on answering heartbeats."""
        if self._address and trio.current_time() - self._verified_at > VERIFY_EVERY_S:
            await self._is_replaced(self._address)

    async def committed(self) -> Offsets:
        reply = await self.call(
            OffsetFetchRequest(self.group, topics=None),
            lambda reply: [reply.error_code, *(each.error_code for t in reply.topics for each in t.partitions)],
        )
        return {
            TopicPartition(topic.name, each.partition_index): each.committed_offset
            for topic in reply.topics
            for each in topic.partitions
            if each.committed_offset >= 0
        }

    async def resume_points(self, partitions: Collection[TopicPartition]) -> ResumePoints:
        # By name, as Kafka's list of all leaves out a partition whose first offset is still in a transaction.
        topics = [OffsetFetchRequest.Topic(*entry) for entry in by_topic((p, p.partition) for p in partitions)]
        reply = await self.call(
            OffsetFetchRequest(self.group, topics=topics, require_stable=True),
            lambda r: {r.error_code, *(each.error_code for t in r.topics for each in t.partitions)} - _ASK_LATER,
        )
        return {
            TopicPartition(topic.name, each.partition_index): each.committed_offset
            if each.committed_offset >= 0
            else None
            for topic in reply.topics
            for each in topic.partitions
            if not each.error_code
        }

    async def commit(self, offsets: Offsets, ids: Mapping[str, Uuid], member_id: str, generation: int) -> None:
        """The `ids` keep offsets from a namesake."""
        entries = ((each, OffsetCommitRequest.Partition(each.partition, offset)) for each, offset in offsets.items())
        topics = [OffsetCommitRequest.Topic(name, ids[name], partitions) for name, partitions in by_topic(entries)]
        reply = await self.call(
            OffsetCommitRequest(self.group, generation, member_id, topics=topics),
            lambda reply: {each.error_code for topic in reply.topics for each in topic.partitions} - MISSING_TOPIC,
        )
        for topic in reply.topics:
            if any(each.error_code for each in topic.partitions):
                raise deleted(topic.name or next(name for name in ids if ids[name] == topic.topic_id))

    async def commit_from_outside(self, offsets: Offsets, ids: Mapping[str, Uuid]) -> None:
        """It succeeds only while the group has no members."""
        try:
            await self.commit(offsets, ids, "", NO_GENERATION)
        except BrokerError as error:
            raise in_use(self.group) if error.code == ErrorCode.UNKNOWN_MEMBER_ID else error from None

    async def describe_server_side(self) -> ConsumerGroupDescribeResponse.Group | None:
        """None unless the group uses the consumer protocol."""
        try:
            reply = await self.call(ConsumerGroupDescribeRequest([self.group]), lambda r: [r.groups[0].error_code])
        except BrokerError as error:
            if error.code in (ErrorCode.GROUP_ID_NOT_FOUND, ErrorCode.UNSUPPORTED_VERSION):
                return None
            raise
        return reply.groups[0]

    async def _ask(self, address: Address, request: Request[ResponseT], wait_s: float) -> ResponseT:
        """One that may be held for minutes is sent again now and then: a broker that lost power never hangs up."""
        for _ in range(int(wait_s // RESEND_EVERY_S)):
            with trio.move_on_after(RESEND_EVERY_S):
                return await self._cluster.call(address, request, RESEND_EVERY_S)
        return await self._cluster.call(address, request, wait_s % RESEND_EVERY_S)

    async def _is_replaced(self, address: Address) -> bool:
        """Follows the other brokers if most of them name another. There is no epoch here to show who is stale."""
        self._verified_at = trio.current_time()
        replies = await self._cluster.canvass(self._finding, address)
        named = [Address(reply.host, reply.port) for reply in replies.values() if not reply.error_code]
        if 2 * named.count(address) >= len(named):
            return False
        self._address = max((other for other in named if other != address), key=named.count)
        return True

    async def _find(self) -> Address:
        reply = await self._cluster.call_any(self._finding)
        check(reply.error_code, self._subject, reply.error_message, "all rights")
        self._address = Address(reply.host, reply.port)
        return self._address
