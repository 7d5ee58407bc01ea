"""Being a member of a group by the consumer protocol (KIP-848): one heartbeat does it all, and the broker assigns."""

from collections import defaultdict
from collections.abc import Iterable
from typing import TypeAlias
from uuid import uuid4

from logbroker.client.cluster import TopicPartition
from logbroker.client.coordinator import Coordinator, ResumePoints
from logbroker.client.errors import BrokerError, check
from logbroker.client.membership.contract import Committer, Membership, Share, Timeouts, say_goodbye, topic_ids
from logbroker.client.offsets import Offsets
from logbroker.client.subscription import Subscription
from logbroker.wire.errors import ErrorCode
from logbroker.wire.messages.consumer_groups import (
    JOIN_EPOCH,
    LEAVE_EPOCH,
    ConsumerGroupDescribeResponse,
    ConsumerGroupHeartbeatRequest,
    TopicPartitions,
)
from logbroker.wire.schema import Uuid

_Partitions: TypeAlias = set[tuple[Uuid, int]]

_EXPELLED = {ErrorCode.UNKNOWN_MEMBER_ID, ErrorCode.FENCED_MEMBER_EPOCH, ErrorCode.GROUP_ID_NOT_FOUND}
_MAYBE_STALE = {ErrorCode.STALE_MEMBER_EPOCH, ErrorCode.ILLEGAL_GENERATION, ErrorCode.GROUP_ID_NOT_FOUND}


class ServerSideMembership(Membership):
    def __init__(self, coordinator: Coordinator, subscription: Subscription, timeouts: Timeouts) -> None:
        self._coordinator = coordinator
        self._subscription = subscription
        self._timeouts = timeouts
        self._member_id = str(uuid4())
        self._epoch = JOIN_EPOCH
        self._expelled = False
        self._assigned: _Partitions = set()

    async def heartbeat(self, held: Share) -> Share:
        if self._expelled and not held:
            self._epoch, self._expelled = JOIN_EPOCH, False
        before = self._assigned
        if not self._expelled:
            await self._report(held)
        if self._assigned != before or len(self._named(self._assigned)) < len(self._assigned):
            await self._subscription.refresh()
        return self._named(self._assigned)

    async def is_settled(self, held: Share) -> bool:
        # A heartbeat's reply leaves out the partitions that their last owner has yet to let go.
        if self._expelled or not (group := await self._coordinator.describe_server_side()):
            return False
        targets = [
            _flatten(m.target_assignment.topic_partitions) for m in group.members if m.member_id == self._member_id
        ]
        return group.assignment_epoch == group.group_epoch and targets == [_by_id(held)]

    async def committed(self) -> Offsets:
        return await self._coordinator.committed()

    async def resume_points(self, partitions: Share) -> ResumePoints:
        return await self._coordinator.resume_points(partitions)

    async def commit(self, offsets: Offsets, held: Share, by: Committer | None = None) -> None:
        commit = by or Coordinator.commit
        for last_try in (False, True):
            if self._expelled:
                break
            try:
                return await commit(self._coordinator, offsets, topic_ids(held), self._member_id, self._epoch)
            except BrokerError as error:
                if error.code not in _MAYBE_STALE:
                    raise
            if not last_try:
                await self._report(held)  # The reply that raised our epoch was lost.
        raise BrokerError(ErrorCode.FENCED_MEMBER_EPOCH)

    async def leave(self) -> None:
        request = ConsumerGroupHeartbeatRequest(self._coordinator.group, self._member_id, LEAVE_EPOCH)
        await say_goodbye(self._coordinator, request)

    async def _report(self, held: Share) -> None:
        """Every heartbeat says everything, and so gets the whole assignment back: a lost reply costs nothing."""
        owned = defaultdict(list)
        for topic_id, index in sorted(self._assigned | _by_id(held)):
            owned[topic_id].append(index)
        request = ConsumerGroupHeartbeatRequest(
            self._coordinator.group,
            self._member_id,
            self._epoch,
            rebalance_timeout_ms=self._timeouts.rebalance_ms,
            subscribed_topic_names=self._subscription.topics,
            topic_partitions=[TopicPartitions(*entry) for entry in owned.items()],
            lb_session_timeout_ms=self._timeouts.session_ms,
        )
        await self._coordinator.verify()
        reply = await self._coordinator.call(request, lambda reply: {reply.error_code} - _EXPELLED)
        if self._epoch == JOIN_EPOCH:
            check(reply.error_code, f"group {self._coordinator.group}", reply.error_message)
        if reply.error_code:
            self._expelled, self._assigned = True, set()
            return
        self._epoch = reply.member_epoch
        if reply.assignment is not None:
            self._assigned = _flatten(reply.assignment.topic_partitions)

    def _named(self, partitions: _Partitions) -> Share:
        """Less those of topics that we know by no name: deleted ones, or ones that we have yet to hear of."""
        names = {topic_id: name for name, topic_id in self._subscription.ids.items()}
        return {
            TopicPartition(names[topic_id], index): topic_id
            for topic_id, index in sorted(partitions)
            if topic_id in names
        }


def _by_id(share: Share) -> _Partitions:
    return {(topic_id, each.partition) for each, topic_id in share.items()}


def _flatten(topics: Iterable[TopicPartitions | ConsumerGroupDescribeResponse.TopicPartitions]) -> _Partitions:
    return {(topic.topic_id, index) for topic in topics for index in topic.partitions}
