"""Asking partitions' leaders about offsets."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Iterable
from datetime import datetime
from typing import TypeAlias

from logbroker.client.cluster import Cluster, TopicPartition, by_topic
from logbroker.client.connection import Address
from logbroker.client.errors import MISSING_TOPIC, UnavailableError, check
from logbroker.client.times import Place, to_epoch_ms
from logbroker.wire.errors import ErrorCode
from logbroker.wire.messages.fetch import ListOffsetsRequest

Offsets: TypeAlias = dict[TopicPartition, int]
Answer: TypeAlias = tuple[str, int, int, int]
"""Topic, partition, error code, offset."""

READ_UNCOMMITTED, READ_COMMITTED = 0, 1
_CONSUMER = -1
_TIMESTAMPS = {"latest": -1, "earliest": -2}


async def ask_leaders(
    cluster: Cluster,
    partitions: Collection[TopicPartition],
    ask: Callable[[Address, list[TopicPartition]], Awaitable[Iterable[Answer]]],
    needs: str = "describe",
) -> Offsets:
    """An offset for each partition, from whichever broker leads it."""
    found: Offsets = {}

    async def attempt() -> Offsets:
        await cluster.refresh(sorted({partition.topic for partition in partitions}))
        led = defaultdict(list)
        for partition in partitions:
            if partition not in found:
                led[cluster.leader(partition)].append(partition)
        for leader, its_partitions in led.items():
            for topic, index, code, offset in await ask(leader, its_partitions):
                # The metadata has just shown the topic, so a leader that lacks it has yet to hear.
                check(ErrorCode.LEADER_NOT_AVAILABLE if code in MISSING_TOPIC else code, f"topic {topic}", needs=needs)
                found[TopicPartition(topic, index)] = offset
        if unanswered := [partition for partition in partitions if partition not in found]:
            raise UnavailableError(f"the broker did not answer for {unanswered[0]}")
        return {partition: found[partition] for partition in partitions}

    return await cluster.retry(attempt) if partitions else {}


async def find_offsets(
    cluster: Cluster, partitions: Collection[TopicPartition], place: Place, uncommitted: bool = False
) -> Offsets:
    """Where `place` is in each partition. For a time: the first record at or after it, else the log's end.

    That end is the last stable offset, or with `uncommitted` the high watermark.
    """
    isolation = READ_UNCOMMITTED if uncommitted else READ_COMMITTED
    if isinstance(place, int):
        return dict.fromkeys(partitions, place)
    if not isinstance(place, datetime):
        return await _list_offsets(cluster, partitions, _TIMESTAMPS[place], isolation)
    # First, or a record could slip in between the two.
    ends = await find_offsets(cluster, partitions, "latest", uncommitted)
    found = await _list_offsets(cluster, partitions, max(to_epoch_ms(place), 0), isolation)
    return {partition: offset if offset >= 0 else ends[partition] for partition, offset in found.items()}


async def _list_offsets(
    cluster: Cluster, partitions: Collection[TopicPartition], timestamp: int, isolation: int
) -> Offsets:
    async def ask(leader: Address, led: list[TopicPartition]) -> list[Answer]:
        asked = by_topic((each, ListOffsetsRequest.Partition(each.partition, timestamp=timestamp)) for each in led)
        topics = [ListOffsetsRequest.Topic(name, entries) for name, entries in asked]
        request = ListOffsetsRequest(_CONSUMER, isolation, topics, cluster.broker_timeout_ms)
        reply = await cluster.call_leader(leader, led, request)
        return [(t.name, p.partition_index, p.error_code, p.offset) for t in reply.topics for p in t.partitions]

    return await ask_leaders(cluster, partitions, ask)
