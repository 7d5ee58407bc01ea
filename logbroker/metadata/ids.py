"""Handing out identifiers that are never used twice."""

import base64
from collections import deque
from collections.abc import Callable
from random import Random

import trio

from logbroker.metadata.cluster import Cluster, Edit
from logbroker.metadata.model import CLUSTER_KEY, PRODUCER_IDS_KEY, ClusterIdentity, ProducerIds
from logbroker.wire.errors import KafkaError
from logbroker.wire.schema import Uuid

_BLOCK = 1000
_RETRY_S = 5


def _as_text(identifier: Uuid) -> str:
    return base64.urlsafe_b64encode(identifier).decode().rstrip("=")


def new_uuid(random: Random) -> Uuid:
    while True:
        # Kafka's tools take ids on the command line, where a leading dash would read as a flag.
        if not _as_text(identifier := Uuid(random.randbytes(16))).startswith("-"):
            return identifier


def new_cluster_identity(random: Random) -> ClusterIdentity:
    return ClusterIdentity(_as_text(new_uuid(random)), random.randbytes(32))


def first_unused_producer_id(reserved: int, now_ms: int) -> int:
    """The clock is a floor, so that a store that has gone back does not repeat the ids it gave out since."""
    return max(reserved, now_ms * _BLOCK)


async def ensure_cluster_id(cluster: Cluster) -> str:
    fresh = new_cluster_identity(cluster.random)
    await cluster.change(lambda: {} if cluster.id else {CLUSTER_KEY: fresh})
    return cluster.id or fresh.id


class ProducerIdSource:
    """Reserves ids in the store a block at a time, and early, so that producers can start while the store is away."""

    def __init__(self, cluster: Cluster, wall_clock: Callable[[], int]) -> None:
        self._cluster = cluster
        self._wall_clock = wall_clock
        self._ids: deque[int] = deque()
        self._taken = trio.lowlevel.ParkingLot()
        self._reserving = trio.Lock()

    async def take(self) -> int:
        while not self._ids:
            await self._top_up()
        self._taken.unpark()
        return self._ids.popleft()

    async def run(self) -> None:
        while True:
            try:
                await self._top_up()
            except KafkaError:
                await trio.sleep(_RETRY_S)
            while len(self._ids) >= _BLOCK // 2:
                await self._taken.park()

    async def _top_up(self) -> None:
        async with self._reserving:
            if len(self._ids) < _BLOCK // 2:
                self._ids += await self._reserve()

    async def _reserve(self) -> range:
        block = range(0)

        def plan() -> Edit:
            nonlocal block
            stored = self._cluster.get(PRODUCER_IDS_KEY, ProducerIds)
            first = first_unused_producer_id(stored.next if stored else 0, self._wall_clock())
            block = range(first, first + _BLOCK)
            return {PRODUCER_IDS_KEY: ProducerIds(block.stop)}

        await self._cluster.change(plan)
        return block
