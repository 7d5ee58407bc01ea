"""Partitions that the caller has picked. A group, if there is one, only keeps the offsets."""

from collections.abc import Sequence

from logbroker.client.cluster import TopicPartition
from logbroker.client.coordinator import Coordinator
from logbroker.client.membership.contract import Membership, Share, topic_ids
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

    async def commit(self, offsets: Offsets, held: Share) -> None:
        if self._coordinator:
            await self._coordinator.commit_from_outside(offsets, topic_ids(held))

    async def leave(self) -> None:
        """It never joined."""
