"""Partitions that the caller has picked. A group, if there is one, only keeps the offsets."""

from collections.abc import Sequence

from logbroker.client.cluster import TopicPartition
from logbroker.client.coordinator import NO_GENERATION, Coordinator, ResumePoints
from logbroker.client.membership.contract import Committer, Membership, Share, topic_ids
from logbroker.client.offsets import Offsets
from logbroker.client.subscription import Subscription


class ManualMembership(Membership):
    def __init__(
        self, coordinator: Coordinator | None, subscription: Subscription, partitions: Sequence[TopicPartition]
    ) -> None:
        self._coordinator = coordinator
        self._share = subscription.with_ids(partitions)

    async def heartbeat(self, held: Share) -> Share:
        return self._share

    async def committed(self) -> Offsets:
        return await self._coordinator.committed() if self._coordinator else {}

    async def resume_points(self, partitions: Share) -> ResumePoints:
        return await self._coordinator.resume_points(partitions) if self._coordinator else dict.fromkeys(partitions)

    async def commit(self, offsets: Offsets, held: Share, by: Committer | None = None) -> None:
        if self._coordinator and by:
            await by(self._coordinator, offsets, topic_ids(held), "", NO_GENERATION)
        elif self._coordinator:
            await self._coordinator.commit_from_outside(offsets, topic_ids(held))

    async def leave(self) -> None:
        """It never joined."""
