"""The admin calls about groups."""

from collections.abc import Sequence

import msgspec

from logbroker.client import assignment, brokers
from logbroker.client.cluster import Cluster, TopicPartition, by_topic
from logbroker.client.coordinator import Coordinator
from logbroker.client.errors import MISSING_TOPIC, BrokerError, check, in_use, refusal
from logbroker.client.offsets import Offsets, find_offsets
from logbroker.client.times import Place
from logbroker.wire.errors import ErrorCode
from logbroker.wire.lag_calls import CountBehind
from logbroker.wire.messages.consumer_groups import ConsumerGroupDescribeResponse
from logbroker.wire.messages.groups import (
    DeleteGroupsRequest,
    DescribeGroupsRequest,
    DescribeGroupsResponse,
    ListGroupsRequest,
)

_DEAD = "Dead"


class GroupSummary(msgspec.Struct, frozen=True):
    name: str
    state: str


class MemberInfo(msgspec.Struct, frozen=True):
    id: str
    client_id: str
    host: str


class GroupOffset(msgspec.Struct, frozen=True):
    """A group's place in one partition. `lag` is the records from there to the end; `member` is its owner's id."""

    topic: str
    partition: int
    committed: int | None
    end_offset: int | None
    lag: int | None
    member: str | None


class GroupInfo(msgspec.Struct, frozen=True):
    name: str
    state: str
    members: list[MemberInfo]
    offsets: list[GroupOffset]
    protocol: str
    """`consumer` or `classic`."""


class OffsetChange(msgspec.Struct, frozen=True):
    topic: str
    partition: int
    old: int | None
    new: int


async def summarize(cluster: Cluster) -> list[GroupSummary]:
    async def attempt() -> list[GroupSummary]:
        await cluster.refresh([])
        states: dict[str, str] = {}
        for broker in cluster.brokers:
            reply = await cluster.call(broker, ListGroupsRequest())
            check(reply.error_code, f"listing the groups of {broker}")
            states |= {group.group_id: group.group_state for group in reply.groups if group.group_type != "share"}
        return [GroupSummary(name, state) for name, state in sorted(states.items())]

    return await cluster.retry(attempt)


async def describe(cluster: Cluster, name: str) -> GroupInfo:
    coordinator = Coordinator(cluster, name)
    group, owners = await _look_up(coordinator)
    committed = await coordinator.committed()
    if group.state == _DEAD and not committed:
        raise refusal(ErrorCode.GROUP_ID_NOT_FOUND, f"group {name}")
    partitions = sorted({*committed, *owners})
    topics = await cluster.retry(lambda: cluster.refresh(sorted({each.topic for each in partitions})))
    led = {TopicPartition(t.name or "", p.partition_index) for t in topics for p in t.partitions if p.leader_id >= 0}
    readable = [each for each in partitions if each in led]
    starts = await find_offsets(cluster, readable, "earliest")
    ends = await find_offsets(cluster, readable, "latest", uncommitted=True)
    lags = {each: max(0, end - max(committed.get(each, 0), starts[each])) for each, end in ends.items()}
    counted = await _count_behind(cluster, {each: ends[each] - lag for each, lag in lags.items() if lag})
    lags |= {each: min(count, lags[each]) for each, count in counted.items()}  # More may have arrived since.
    offsets = [GroupOffset(*p, committed.get(p), ends.get(p), lags.get(p), owners.get(p)) for p in partitions]
    return msgspec.structs.replace(group, offsets=offsets)


async def _count_behind(cluster: Cluster, offsets: Offsets) -> Offsets:
    """Without markers and uncommitted records. Empty from Kafka, which cannot tell."""
    counts: Offsets = {}
    for topic, places in by_topic((each, (each.partition, offset)) for each, offset in offsets.items()):
        try:
            found = await brokers.ask(cluster, CountBehind(cluster.topic(topic).topic_id, dict(places)))
        except BrokerError as error:
            if error.code not in (ErrorCode.UNSUPPORTED_VERSION, *MISSING_TOPIC):
                raise
        else:
            counts |= {TopicPartition(topic, index): count for index, count in found.items()}
    return counts


async def reset(
    cluster: Cluster, name: str, to: Place, topics: Sequence[str], only: int | None, dry_run: bool
) -> list[OffsetChange]:
    coordinator = Coordinator(cluster, name)
    if not dry_run and (await _look_up(coordinator))[0].members:
        raise in_use(name)
    old = await coordinator.committed()
    if not (topics := topics or sorted({each.topic for each in old})):
        raise ValueError(f"group {name} has no offsets, so a topic must be named (`topic`, or --topic)")
    partitions = await cluster.partitions(topics, only)
    ids = cluster.topic_ids(topics)
    wanted = await find_offsets(cluster, partitions, to)
    starts, ends = (
        await find_offsets(cluster, partitions, "earliest"),
        await find_offsets(cluster, partitions, "latest"),
    )
    if isinstance(to, int) and all(to > end for end in ends.values()):
        # A date without hyphens is an offset too, and would skip everything.
        forms = "`latest` means the end, and a time is written like 2026-01-31T09:00"
        raise ValueError(f"offset {to} is past the end of every partition; {forms}")
    new = {each: min(max(offset, starts[each]), ends[each]) for each, offset in wanted.items()}
    if not dry_run:
        await coordinator.commit_from_outside(new, ids)
    return [OffsetChange(*each, old.get(each), offset) for each, offset in new.items()]


async def delete(cluster: Cluster, name: str) -> None:
    try:
        request = DeleteGroupsRequest([name])
        await Coordinator(cluster, name).call(request, lambda reply: [each.error_code for each in reply.results])
    except BrokerError as error:
        raise in_use(name) if error.code == ErrorCode.NON_EMPTY_GROUP else error from None


async def _look_up(coordinator: Coordinator) -> tuple[GroupInfo, dict[TopicPartition, str]]:
    """The group without its offsets, and the id of each partition's owner."""
    name = coordinator.group
    for _ in range(2):  # It may change its protocol between the two questions.
        if group := await coordinator.describe_server_side():
            owners = {
                TopicPartition(topic.topic_name, index): member.member_id
                for member in group.members
                for topic in member.assignment.topic_partitions
                for index in topic.partitions
            }
            return GroupInfo(name, group.group_state, _members(group.members), [], "consumer"), owners
        # Older versions call a missing group dead; newer ones have an error for it.
        request = DescribeGroupsRequest([name])
        reply = await coordinator.call(request, lambda r: {r.groups[0].error_code} - {ErrorCode.GROUP_ID_NOT_FOUND})
        if not (classic := reply.groups[0]).error_code and classic.group_state != _DEAD:
            consumers = classic.members if classic.protocol_type == assignment.PROTOCOL_TYPE else []
            owners = {p: m.member_id for m in consumers for p in assignment.read_assignment(m.member_assignment)}
            return GroupInfo(name, classic.group_state, _members(classic.members), [], "classic"), owners
    return GroupInfo(name, _DEAD, [], [], "classic"), {}


def _members(
    members: Sequence[ConsumerGroupDescribeResponse.Member | DescribeGroupsResponse.Member],
) -> list[MemberInfo]:
    return [MemberInfo(each.member_id, each.client_id, each.client_host.lstrip("/")) for each in members]
