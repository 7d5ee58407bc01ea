"""Being a member of a group, by the classic protocol: join, sync, heartbeat, leave."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

import trio

from logbroker.client import assignment
from logbroker.client.cluster import Cluster, TopicPartition
from logbroker.client.coordinator import NO_GENERATION, Coordinator
from logbroker.client.errors import BrokerError, LogbrokerError, check
from logbroker.client.offsets import Offsets
from logbroker.client.retry import Backoff
from logbroker.wire.errors import ErrorCode
from logbroker.wire.messages.groups import (
    HeartbeatRequest,
    JoinGroupRequest,
    JoinGroupResponse,
    LeaveGroupRequest,
    SyncGroupRequest,
)
from logbroker.wire.schema import Uuid

REBALANCE_TIMEOUT_S = 300
"""How long the group waits for a member to finish the record in its hand."""
LEAVE_TIMEOUT_S = 2
TOPIC_CHECK_EVERY_S = 5
MUST_REJOIN = (ErrorCode.REBALANCE_IN_PROGRESS, ErrorCode.ILLEGAL_GENERATION, ErrorCode.UNKNOWN_MEMBER_ID)


class Membership:
    def __init__(
        self, cluster: Cluster, coordinator: Coordinator, topics: Sequence[str], session_timeout_s: float
    ) -> None:
        self._cluster = cluster
        self._coordinator = coordinator
        self._group = coordinator.group
        self._subscription = assignment.write_subscription(topics)
        self._session_timeout_ms = int(session_timeout_s * 1000)
        self._member_id = ""
        self._generation = NO_GENERATION
        # The leader alone has these: the topics of all members, and the partition counts that it shared out.
        self._watched: list[str] = []
        self._counts: dict[str, int] = {}
        self._check_topics_at = 0.0

    async def join(self) -> list[TopicPartition]:
        """Takes part in a rebalance, and returns this member's share."""
        backoff = Backoff()
        while True:
            try:
                return await self._sync(await self._join())
            except BrokerError as error:
                if error.code not in MUST_REJOIN or backoff.elapsed_s > 2 * REBALANCE_TIMEOUT_S:
                    raise
                if error.code == ErrorCode.UNKNOWN_MEMBER_ID:
                    self._member_id = ""
            await trio.sleep(backoff.next_pause_s())

    async def heartbeat(self) -> bool:
        """Whether this member's share still stands."""
        await self._coordinator.verify()
        try:
            request = HeartbeatRequest(self._group, self._generation, self._member_id)
            await self._coordinator.call(request, lambda reply: [reply.error_code])
        except BrokerError as error:
            if error.code in MUST_REJOIN:
                return False
            raise
        if not self._watched or trio.current_time() < self._check_topics_at:
            return True
        return await self._count_partitions(self._watched) == self._counts

    async def commit(self, offsets: Offsets, topic_ids: Mapping[str, Uuid]) -> None:
        await self._coordinator.commit(offsets, topic_ids, self._member_id, self._generation)

    async def leave(self) -> None:
        """Only a courtesy: without it, the group finds out when the session times out."""
        if self._member_id:
            request = LeaveGroupRequest(self._group, self._member_id, [LeaveGroupRequest.Member(self._member_id)])
            with trio.move_on_after(LEAVE_TIMEOUT_S), suppress(LogbrokerError):
                await self._coordinator.call(request, lambda reply: [reply.error_code])

    async def _join(self) -> JoinGroupResponse:
        while True:
            request = JoinGroupRequest(
                group_id=self._group,
                session_timeout_ms=self._session_timeout_ms,
                rebalance_timeout_ms=REBALANCE_TIMEOUT_S * 1000,
                member_id=self._member_id,
                protocol_type=assignment.PROTOCOL_TYPE,
                protocols=[JoinGroupRequest.Protocol(name, self._subscription) for name in assignment.ASSIGNORS],
            )
            reply = await self._coordinator.call(
                request, lambda reply: {reply.error_code} - {ErrorCode.MEMBER_ID_REQUIRED}, REBALANCE_TIMEOUT_S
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
        reply = await self._coordinator.call(request, lambda reply: [reply.error_code], REBALANCE_TIMEOUT_S)
        return assignment.read_assignment(reply.assignment)

    async def _count_partitions(self, topics: Collection[str]) -> dict[str, int]:
        found = await self._cluster.retry(lambda: self._cluster.refresh(topics))
        self._check_topics_at = trio.current_time() + TOPIC_CHECK_EVERY_S
        return {topic.name or "": len(topic.partitions) for topic in found}
