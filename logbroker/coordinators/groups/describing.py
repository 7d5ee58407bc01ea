"""A group as admin tools see it."""

from collections.abc import Iterable

from logbroker.coordinators.groups.catalog import Listing
from logbroker.coordinators.groups.classic import Classic, State
from logbroker.coordinators.groups.consumer.ledger import all_held, flat
from logbroker.coordinators.groups.consumer.membership import Consumer
from logbroker.coordinators.groups.consumer.planning import chosen_assignor
from logbroker.coordinators.groups.group import Group
from logbroker.coordinators.groups.joining import CONSUMER_PROTOCOL_TYPE
from logbroker.coordinators.groups.offsets import Partition
from logbroker.coordinators.groups.roster import metadata_for
from logbroker.wire.errors import ErrorCode, KafkaError
from logbroker.wire.messages.consumer_groups import ConsumerGroupDescribeResponse as Described
from logbroker.wire.messages.groups import DescribeGroupsResponse, ListGroupsResponse

_CLASSIC_MEMBER, _CONSUMER_MEMBER = 0, 1


def summarize(group_id: str, group: Group) -> ListGroupsResponse.Group:
    membership = group.membership
    if isinstance(membership, Classic):
        return ListGroupsResponse.Group(group_id, membership.protocol_type, membership.state.value, "classic")
    return ListGroupsResponse.Group(group_id, CONSUMER_PROTOCOL_TYPE, membership.state.value, "consumer")


def describe_classic(group_id: str, group: Group) -> DescribeGroupsResponse.Group:
    group.must_exist()
    classic = group.membership
    if not isinstance(classic, Classic):
        raise KafkaError(ErrorCode.GROUP_ID_NOT_FOUND, "the group is not a classic one: use ConsumerGroupDescribe")
    described = DescribeGroupsResponse.Group(
        group_id=group_id, group_state=classic.state.value, protocol_type=classic.protocol_type
    )
    for member in classic.members:
        shown = DescribeGroupsResponse.Member(
            member.id, member.instance_id, member.client_id, _host(member.client_host)
        )
        shown.member_assignment = member.assignment
        if classic.state is State.STABLE:
            described.protocol_data = classic.protocol or ""
            shown.member_metadata = metadata_for(member, classic.protocol)
        described.members.append(shown)
    return described


def describe_consumer(group_id: str, group: Group) -> Described.Group:
    group.must_exist()
    consumer = group.membership
    if not isinstance(consumer, Consumer):
        raise KafkaError(ErrorCode.GROUP_ID_NOT_FOUND, "the group is a classic one: use DescribeGroups")
    ledger, topics = consumer.ledger, consumer.catalog.by_id

    def named(partitions: Iterable[Partition]) -> Described.Assignment:
        by_topic: dict[Listing, list[int]] = {}
        for topic_id, index in sorted(partitions):
            if topic := topics.get(topic_id):
                by_topic.setdefault(topic, []).append(index)
        return Described.Assignment([Described.TopicPartitions(t.id, t.name, by_topic[t]) for t in sorted(by_topic)])

    members = [
        Described.Member(
            member.id,
            member.instance_id,
            member.rack_id,
            ledger.holdings[member.id].epoch,
            member.client_id,
            _host(member.client_host),
            list(member.topics),
            member.pattern,
            named(all_held(ledger.holdings[member.id])),
            named(flat(ledger.target(member.id))),
            _CLASSIC_MEMBER if member.is_classic else _CONSUMER_MEMBER,
        )
        for member in sorted(consumer.members, key=lambda member: member.id)
    ]
    return Described.Group(
        group_id=group_id,
        group_state=consumer.state.value,
        group_epoch=ledger.epochs.epoch,
        assignment_epoch=ledger.epochs.assignment_epoch,
        assignor_name=chosen_assignor(consumer.members),
        members=members,
    )


def _host(address: str) -> str:
    return f"/{address}"  # As Java prints an address, which is what tools have come to parse.
