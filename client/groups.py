"""The admin calls about groups."""

from collections.abc import Sequence

import msgspec

from logbroker.client import assignment
from logbroker.client.cluster import Cluster, TopicPartition
from logbroker.client.coordinator import Coordinator
from logbroker.client.errors import BrokerError, check, refusal
from logbroker.client.offsets import find_offsets
from logbroker.client.times import Place
from logbroker.wire.errors import ErrorCode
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
    """A group's place in one partition. `lag` is the offsets from there to the end; `member` is its owner's id."""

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
            states |= {group.group_id: group.group_state for group in reply.groups}
        return [GroupSummary(name, state) for name, state in sorted(states.items())]

    return await cluster.retry(attempt)


async def describe(cluster: Cluster, name: str) -> GroupInfo:
    coordinator = Coordinator(cluster, name)
    group = await _look_up(coordinator)
    committed = await coordinator.committed()
    if group.group_state == _DEAD and not committed:
        raise refusal(ErrorCode.GROUP_ID_NOT_FOUND, f"group {name}")
    consumers = group.members if group.protocol_type == assignment.PROTOCOL_TYPE else []
    owners = {each: m.member_id for m in consumers for each in assignment.read_assignment(m.member_assignment)}
    partitions = sorted({*committed, *owners})
    topics = await cluster.retry(lambda: cluster.refresh(sorted({each.topic for each in partitions})))
    led = {TopicPartition(t.name or "", p.partition_index) for t in topics for p in t.partitions if p.leader_id >= 0}
    readable = [each for each in partitions if each in led]
    starts, ends = await find_offsets(cluster, readable, "earliest"), await find_offsets(cluster, readable, "latest")
    lags = {each: max(0, end - max(committed.get(each, 0), starts[each])) for each, end in ends.items()}
    return GroupInfo(
        name,
        group.group_state,
        [MemberInfo(member.member_id, member.client_id, member.client_host.lstrip("/")) for member in group.members],
        [
            GroupOffset(*each, committed.get(each), ends.get(each), lags.get(each), owners.get(each))
            for each in partitions
        ],
    )


async def reset(
    cluster: Cluster, name: str, to: Place, topics: Sequence[str], only: int | None, dry_run: bool
) -> list[OffsetChange]:
    coordinator = Coordinator(cluster, name)
    if (await _look_up(coordinator)).members:
        raise _in_use(name)
    old = await coordinator.committed()
    if not (topics := topics or sorted({each.topic for each in old})):
        raise ValueError(f"group {name} has no offsets, so a topic must be named")
    partitions = await cluster.partitions(topics, only)
    ids = cluster.topic_ids(topics)
    wanted = await find_offsets(cluster, partitions, to)
    starts, ends = (
        await find_offsets(cluster, partitions, "earliest"),
        await find_offsets(cluster, partitions, "latest"),
    )
    new = {each: min(max(offset, starts[each]), ends[each]) for each, offset in wanted.items()}
    if not dry_run:
        try:
            await coordinator.commit(new, ids)
        except BrokerError as error:
            raise _in_use(name) if error.code == ErrorCode.UNKNOWN_MEMBER_ID else error from None
    return [OffsetChange(*each, old.get(each), offset) for each, offset in new.items()]


async def delete(cluster: Cluster, name: str) -> None:
    try:
        request = DeleteGroupsRequest([name])
        await Coordinator(cluster, name).call(request, lambda reply: [each.error_code for each in reply.results])
    except BrokerError as error:
        raise _in_use(name) if error.code == ErrorCode.NON_EMPTY_GROUP else error from None


async def _look_up(coordinator: Coordinator) -> DescribeGroupsResponse.Group:
    # Older versions call a missing group dead; newer ones have an error for it.
    request = DescribeGroupsRequest([coordinator.group])
    reply = await coordinator.call(request, lambda r: {r.groups[0].error_code} - {ErrorCode.GROUP_ID_NOT_FOUND})
    return DescribeGroupsResponse.Group(group_state=_DEAD) if reply.groups[0].error_code else reply.groups[0]


def _in_use(name: str) -> BrokerError:
    return BrokerError(ErrorCode.NON_EMPTY_GROUP, f"group {name} still has members")
