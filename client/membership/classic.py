"""Being a member of a group, by the classic protocol: join, sync, heartbeat, leave."""

from collections.abc import Collection

import trio

from logbroker.client import assignment, subscription
from logbroker.client.cluster import Cluster, TopicPartition
from logbroker.client.coordinator import NO_GENERATION, Coordinator, ResumePoints
from logbroker.client.errors import BrokerError, check
from logbroker.client.membership.contract import (
    MOVED_ON,
    Committer,
    Membership,
    Share,
    Timeouts,
    say_goodbye,
    topic_ids,
)
from logbroker.client.offsets import Offsets
from logbroker.client.retry import Backoff
from logbroker.client.subscription import Subscription
from logbroker.wire.errors import ErrorCode
from logbroker.wire.messages.groups import (
    HeartbeatRequest,
    JoinGroupRequest,
    JoinGroupResponse,
    LeaveGroupRequest,
    SyncGroupRequest,
)

MIN_REBALANCE_WAIT_S = 300
"""A rebalance may last as long as its slowest member says, and this is what most clients say."""


class ClassicMembership(Membership):
    """Rebalances are eager: the member lets go of everything, and then joins again."""

    def __init__(self, cluster: Cluster, coordinator: Coordinator, wanted: Subscription, timeouts: Timeouts) -> None:
        self._cluster = cluster
        self._coordinator = coordinator
        self._group = coordinator.group
        self._subscription = wanted
        self._timeouts = timeouts
        self._wait_s = max(MIN_REBALANCE_WAIT_S, timeouts.rebalance_ms / 1000)
        self._member_id = ""
        self._generation = NO_GENERATION
        self._joined_for: list[str] = []
        self._assigned: list[TopicPartition] | None = None
        """None while the member must join again."""
        # The leader alone has these: the topics of all members, and the partition counts that it shared out.
        self._watched: list[str] = []
        self._counts: dict[str, int] = {}
        self._counted_at = 0.0

    async def heartbeat(self, held: Share) -> Share:
        if (held or self._assigned is not None) and not await self._share_stands():
            self._assigned = None
        if self._assigned is None and not held:
            self._assigned = await self._rebalance()
            await self._subscription.refresh()
        return self._subscription.with_ids(self._assigned or [])

    async def is_settled(self, held: Share) -> bool:
        return self._assigned is not None

    async def committed(self) -> Offsets:
        return await self._coordinator.committed()

    async def resume_points(self, partitions: Share) -> ResumePoints:
        return await self._coordinator.resume_points(partitions)

    async def commit(self, offsets: Offsets, held: Share, by: Committer | None = None) -> None:
        try:
            await (by or Coordinator.commit)(
                self._coordinator, offsets, topic_ids(held), self._member_id, self._generation
            )
        except BrokerError as error:
            if error.code == ErrorCode.GROUP_ID_NOT_FOUND:  # It dropped this member, and was then deleted.
                raise BrokerError(ErrorCode.UNKNOWN_MEMBER_ID) from None
            raise

    async def leave(self) -> None:
        if self._member_id:
            request = LeaveGroupRequest(self._group, self._member_id, [LeaveGroupRequest.Member(self._member_id)])
            await say_goodbye(self._coordinator, request)

    async def _share_stands(self) -> bool:
        await self._coordinator.verify()
        try:
            request = HeartbeatRequest(self._group, self._generation, self._member_id)
            await self._coordinator.call(request, lambda reply: [reply.error_code])
        except BrokerError as error:
            if error.code in MOVED_ON:
                return False
            raise
        if self._subscription.topics != self._joined_for:
            return False
        if not self._watched or trio.current_time() - self._counted_at < subscription.TOPIC_CHECK_EVERY_S:
            return True
        return await self._count_partitions(self._watched) == self._counts

    async def _rebalance(self) -> list[TopicPartition]:
        self._joined_for, backoff = self._subscription.topics, Backoff()
        while True:
            try:
                return await self._sync(await self._join())
            except BrokerError as error:
                if error.code not in MOVED_ON or backoff.elapsed_s > 2 * self._wait_s:
                    raise
                if error.code == ErrorCode.UNKNOWN_MEMBER_ID:
                    self._member_id = ""
            await trio.sleep(backoff.next_pause_s())

    async def _join(self) -> JoinGroupResponse:
        wanted = assignment.write_subscription(self._joined_for)
        while True:
            request = JoinGroupRequest(
                group_id=self._group,
                session_timeout_ms=self._timeouts.session_ms,
                rebalance_timeout_ms=self._timeouts.rebalance_ms,
                member_id=self._member_id,
                protocol_type=assignment.PROTOCOL_TYPE,
                protocols=[JoinGroupRequest.Protocol(name, wanted) for name in assignment.ASSIGNORS],
            )
            reply = await self._coordinator.call(
                request, lambda reply: {reply.error_code} - {ErrorCode.MEMBER_ID_REQUIRED}, self._wait_s
            )
            if self._member_id:
                check(reply.error_code, f"group {self._group}")
            self._member_id = reply.member_id
            if not reply.error_code:
                self._generation = reply.generation_id
                return reply

    async def _sync(self, joined: JoinGroupResponse) -> list[TopicPartition]:
        request = SyncGroupRequest(
            self._group, self._generation, self._member_id, None, assignment.PROTOCOL_TYPE, joined.protocol_name
        )
        self._watched = []
        if joined.leader == self._member_id:
            wanted = {member.member_id: assignment.read_subscription(member.metadata) for member in joined.members}
            self._watched = sorted({topic for topics in wanted.values() for topic in topics if topic})
            self._counts = await self._count_partitions(self._watched)
            shares = assignment.ASSIGNORS[joined.protocol_name or "range"](wanted, self._counts)
            request.assignments = [
                SyncGroupRequest.Assignment(member, assignment.write_assignment(share))
                for member, share in shares.items()
            ]
        reply = await self._coordinator.call(request, lambda reply: [reply.error_code], self._wait_s)
        return assignment.read_assignment(reply.assignment)

    async def _count_partitions(self, topics: Collection[str]) -> dict[str, int]:
        found = await self._cluster.retry(lambda: self._cluster.refresh(topics))
        self._counted_at = trio.current_time()
        return {topic.name or "": len(topic.partitions) for topic in found}
