"""The admin calls about topics."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

import msgspec
import trio
from msgspec.structs import replace

from logbroker.client.brokers import ask as ask_any
from logbroker.client.cluster import Cluster, TopicPartition, by_topic, checked_name
from logbroker.client.connection import Address
from logbroker.client.dispatch import MISSING_TOPIC_PATIENCE_S
from logbroker.client.errors import MISSING_TOPIC, BrokerError, UnavailableError, check
from logbroker.client.offsets import Answer, ask_leaders, find_offsets
from logbroker.client.times import Place
from logbroker.wire.backlog_calls import CLOSED, CountDropped
from logbroker.wire.errors import ErrorCode
from logbroker.wire.messages.configs import DescribeConfigsRequest, IncrementalAlterConfigsRequest
from logbroker.wire.messages.topics import (
    CreatePartitionsRequest,
    CreateTopicsRequest,
    DeleteRecordsRequest,
    DeleteTopicsRequest,
)
from logbroker.wire.schema import Request, ResponseT
from logbroker.wire.topic_names import INTERNAL_TOPICS, only_readable

Setting: TypeAlias = str | int | float | bool

_TOPIC_RESOURCE = 2
_SET_ON_TOPIC = 1
_SET, _DELETE = 0, 1
_BROKER_DEFAULT = -1
_DESCRIBED_AT_ONCE = 100


class TopicSummary(msgspec.Struct, frozen=True):
    name: str
    partitions: int
    replicas: int


class PartitionInfo(msgspec.Struct, frozen=True):
    """The offsets are None while there is no leader to ask."""

    partition: int
    leader: int | None
    replicas: list[int]
    in_sync: list[int]
    start_offset: int | None
    end_offset: int | None


class TopicInfo(msgspec.Struct, frozen=True):
    """`settings` are those set on the topic, and `defaults` the rest."""

    name: str
    partitions: list[PartitionInfo]
    settings: dict[str, str | None]
    defaults: dict[str, str | None]
    closed: str | None = None
    """The reason, while new records are refused."""
    dropped: int = 0
    """The unprocessed records that `drop-oldest` has removed, in the partitions that have a leader."""


async def await_topic(cluster: Cluster, name: str, at_least: int = 1, create: bool = False) -> int:
    """The partition count of a topic that may be so new that the broker we ask has yet to hear of it."""
    patience_ends = trio.current_time() + MISSING_TOPIC_PATIENCE_S

    async def attempt() -> int:
        await cluster.refresh([name], create)
        try:
            if (count := len(cluster.topic(name).partitions)) >= at_least:
                return count
        except BrokerError as error:
            if create and error.code in MISSING_TOPIC and name in INTERNAL_TOPICS:  # A writer cannot have it made.
                raise BrokerError(ErrorCode.INVALID_TOPIC_EXCEPTION, only_readable(name)) from None
            if error.code not in MISSING_TOPIC or trio.current_time() > patience_ends:
                raise
        raise UnavailableError(f"topic {name} is not ready")

    return await cluster.retry(attempt)


async def create(
    cluster: Cluster, name: str, partitions: int | None, replicas: int | None, settings: Mapping[str, Setting]
) -> None:
    topic = CreateTopicsRequest.Topic(
        name=name,
        num_partitions=_BROKER_DEFAULT if partitions is None else _count(partitions, "partitions", 2**31),
        replication_factor=_BROKER_DEFAULT if replicas is None else _count(replicas, "replicas", 2**15),
        configs=[CreateTopicsRequest.Config(checked_name(key, "setting"), _text(settings[key])) for key in settings],
    )
    await _change(cluster, name, CreateTopicsRequest([topic], cluster.broker_timeout_ms), lambda reply: reply.topics)
    await await_topic(cluster, name)


async def grow(cluster: Cluster, name: str, partitions: int) -> None:
    topic = CreatePartitionsRequest.Topic(name, _count(partitions, "partitions", 2**31))
    await _change(
        cluster, name, CreatePartitionsRequest([topic], cluster.broker_timeout_ms), lambda reply: reply.results
    )
    await await_topic(cluster, name, at_least=partitions)


async def delete(cluster: Cluster, name: str) -> None:
    request = DeleteTopicsRequest([DeleteTopicsRequest.Topic(name)], [name], cluster.broker_timeout_ms)
    await _change(cluster, name, request, lambda reply: reply.responses)
    cluster.note_deleted(name)


async def configure(cluster: Cluster, name: str, settings: Mapping[str, Setting | None]) -> None:
    configs = [
        IncrementalAlterConfigsRequest.Config(
            checked_name(key, "setting"), *((_DELETE, None) if value is None else (_SET, _text(value)))
        )
        for key, value in settings.items()
    ]
    request = IncrementalAlterConfigsRequest([IncrementalAlterConfigsRequest.Resource(_TOPIC_RESOURCE, name, configs)])
    await _change(cluster, name, request, lambda reply: reply.responses)


async def close(cluster: Cluster, name: str, reason: str) -> None:
    if not isinstance(reason, str) or not reason.strip():
        raise ValueError("closing a topic takes a reason, which its producers will be told")
    await configure(cluster, name, {CLOSED: reason})


async def reopen(cluster: Cluster, name: str) -> None:
    await configure(cluster, name, {CLOSED: None})


async def trim(cluster: Cluster, name: str, before: Place, only: int | None) -> dict[int, int]:
    partitions = await cluster.partitions([name], only)
    cuts = await find_offsets(cluster, partitions, before)
    # Checked for all before any is cut, because this cannot be undone.
    for partition, end in (await find_offsets(cluster, partitions, "latest")).items():
        if cuts[partition] > end:
            raise ValueError(f"{partition} ends at offset {end}, before {cuts[partition]}")

    async def ask(leader: Address, led: list[TopicPartition]) -> list[Answer]:
        asked = by_topic((each, DeleteRecordsRequest.Partition(each.partition, cuts[each])) for each in led)
        topics = [DeleteRecordsRequest.Topic(*entry) for entry in asked]
        reply = await cluster.call_leader(leader, led, DeleteRecordsRequest(topics, cluster.broker_timeout_ms))
        return [(t.name, p.partition_index, p.error_code, p.low_watermark) for t in reply.topics for p in t.partitions]

    return {each.partition: start for each, start in (await ask_leaders(cluster, partitions, ask, "delete")).items()}


async def summarize(cluster: Cluster) -> list[TopicSummary]:
    topics = await cluster.retry(lambda: cluster.refresh(None))
    return [
        TopicSummary(
            topic.name, len(topic.partitions), max((len(p.replica_nodes) for p in topic.partitions), default=0)
        )
        for topic in sorted(topics, key=lambda topic: topic.name or "")
        if topic.name and not topic.is_internal
    ]


async def describe(cluster: Cluster, name: str) -> TopicInfo:
    await cluster.partitions([name])
    layout = cluster.topic(name).partitions
    led = [TopicPartition(name, each.partition_index) for each in layout if each.leader_id >= 0]
    starts = await find_offsets(cluster, led, "earliest")
    ends = await find_offsets(cluster, led, "latest", uncommitted=True)
    partitions = []
    for each in layout:
        key, leader = TopicPartition(name, each.partition_index), each.leader_id if each.leader_id >= 0 else None
        partitions.append(
            PartitionInfo(key.partition, leader, each.replica_nodes, each.isr_nodes, starts.get(key), ends.get(key))
        )

    async def with_settings() -> TopicInfo:
        request = DescribeConfigsRequest([DescribeConfigsRequest.Resource(_TOPIC_RESOURCE, name)])
        (result,) = (await cluster.call_any(request)).results
        check(result.error_code, f"topic {name}", result.error_message)
        info = TopicInfo(name, partitions, {}, {})
        for config in sorted(result.configs, key=lambda config: config.name):
            (info.settings if config.config_source == _SET_ON_TOPIC else info.defaults)[config.name] = config.value
        return info

    info = await cluster.retry(with_settings)
    if CLOSED not in info.settings | info.defaults:  # Kafka would hang up on a call of our own.
        return info
    return replace(info, closed=info.settings.get(CLOSED) or None, dropped=await ask_any(cluster, CountDropped(name)))


async def own_settings(cluster: Cluster, names: list[str], keys: list[str]) -> dict[str, dict[str, str | None] | None]:
    """Those of `keys` that are set on each topic, or None if they are denied. One that has been deleted has none."""
    found: dict[str, dict[str, str | None] | None] = {name: {} for name in names}
    for start in range(0, len(names), _DESCRIBED_AT_ONCE):
        asked = names[start : start + _DESCRIBED_AT_ONCE]
        request = DescribeConfigsRequest([DescribeConfigsRequest.Resource(_TOPIC_RESOURCE, t, keys) for t in asked])
        for result in (await cluster.retry(partial(cluster.call_any, request))).results:
            if result.error_code == ErrorCode.TOPIC_AUTHORIZATION_FAILED:
                found[result.resource_name] = None
                continue
            if result.error_code not in MISSING_TOPIC:
                check(result.error_code, f"topic {result.resource_name}", result.error_message)
            found[result.resource_name] = {c.name: c.value for c in result.configs if c.config_source == _SET_ON_TOPIC}
    return found


async def _change(
    cluster: Cluster, name: str, request: Request[ResponseT], results: Callable[[ResponseT], Sequence[Any]]
) -> None:
    checked_name(name, "topic")

    async def attempt() -> None:
        (result,) = results(await cluster.call_controller(request))
        check(result.error_code, f"topic {name}", result.error_message)

    await cluster.retry(attempt)


def _count(count: int, what: str, limit: int) -> int:
    if not 0 < count < limit:
        raise ValueError(f"a topic cannot have {count} {what}")
    return count


def _text(value: Setting) -> str:
    text = str(value).lower() if isinstance(value, bool) else str(value)
    return text and checked_name(text, "setting's value")
