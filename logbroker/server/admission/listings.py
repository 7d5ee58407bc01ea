"""Small requests whose replies grow with the cluster. They take turns, so a crowd of them is not all built at once."""

import math
from collections.abc import Iterable
from typing import Any

import trio

from logbroker.metadata.cluster import Cluster
from logbroker.metadata.model import Topic
from logbroker.wire.messages.cluster import DescribeClusterRequest, MetadataRequest
from logbroker.wire.messages.fetch import ListOffsetsRequest
from logbroker.wire.messages.moves import ElectLeadersRequest
from logbroker.wire.messages.offsets import OffsetFetchRequest
from logbroker.wire.schema import Request

TURN_S = 0.25
"""One that takes longer is waiting for something, and the next need not wait with it."""
FEW_PARTITIONS = 500


def is_listing(request: Request[Any], cluster: Cluster) -> bool:
    match request:
        case MetadataRequest():
            if not request.topics:
                return len(cluster.topics) > FEW_PARTITIONS or _are_many(cluster.topics.values())
            by_id, by_name = cluster.topics_by_id, cluster.topics
            return _are_many(by_id.get(each.topic_id) or by_name.get(each.name or "") for each in request.topics)
        case OffsetFetchRequest():
            return any(each.topics is None for each in request.groups) if request.groups else request.topics is None
        case ListOffsetsRequest() | DescribeClusterRequest():
            return False
    name = type(request).__name__
    return name.startswith("List") or "Describe" in name or isinstance(request, ElectLeadersRequest)


def _are_many(topics: Iterable[Topic | None]) -> bool:
    return sum(topic.partitions for topic in topics if topic) > FEW_PARTITIONS


class Listings:
    def __init__(self) -> None:
        self._queue = trio.StrictFIFOLock()
        self._done = trio.Event()
        self._ends_at = -math.inf

    async def turn(self) -> trio.Event:
        """Set the event once the reply is encoded."""
        async with self._queue:
            with trio.move_on_at(self._ends_at):
                await self._done.wait()
            self._done, self._ends_at = trio.Event(), trio.current_time() + TURN_S
            return self._done
