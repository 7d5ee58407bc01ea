"""A group as admin tools see it."""

from collections.abc import Iterable, Sequence

from logbroker.coordinators.groups.catalog import Listing
from logbroker.coordinators.groups.classic import Classic, State
from logbroker.coordinators.groups.consumer.ledger import all_held, flat
from logbroker.coordinators.groups.consumer.membership import Consumer
from logbroker.coordinators.groups.consumer.planning import chosen_assignor
from logbroker.coordinators.groups.group import Group
from logbroker.coordinators.groups.joining import CONSUMER_PROTOCOL_TYPE
from logbroker.coordinators.groups.limits import MAX_DESCRIBED_PARTITIONS
from logbroker.coordinators.groups.offsets import Partition
from logbroker.coordinators.groups.roster import metadata_for
from logbroker.coordinators.groups.share import Share
from logbroker.wire.errors import ErrorCode, KafkaError
from logbroker.wire.messages.consumer_groups import ConsumerGroupDescribeResponse as Described
from logbroker.wire.messages.groups import DescribeGroupsResponse, ListGroupsResponse
from logbroker.wire.messages.share_groups import ShareGroupDescribeResponse as Shared

_CLASSIC_MEMBER, _CONSUMER_MEMBER = 0, 1
_EMPTY, _STABLE = "Empty", "Stable"


def summarize(group_id: str, group: Group) -> ListGroupsResponse.Group:
    if group.share.members:
        return summarize_share(group_id, _STABLE)
    membership = group.membership
    if isinstance(membership, Classic):
        return ListGroupsResponse.Group(group_id, membership.protocol_type, membership.state.value, "classic")
    return ListGroupsResponse.Group(group_id, CONSUMER_PROTOCOL_TYPE, membership.state.value, "consumer")


def summarize_share(group_id: str, state: str = _EMPTY) -> ListGroupsResponse.Group:
    return ListGroupsResponse.Group(group_id, "share", state, "share")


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


def describe_share(group_id: str, share: Share) -> Shared.Group:
    if sum(sum(member.assigned.values()) for member in share.members.values()) > MAX_DESCRIBED_PARTITIONS:
        message = f"its members have more than {MAX_DESCRIBED_PARTITIONS} partitions between them"
        raise KafkaError(ErrorCode.MESSAGE_TOO_LARGE, message)
    members = []
    for _, member in sorted(share.members.items()):
        partitions = [
            Shared.TopicPartitions(topic_id, topic.name, list(range(count)))
            for topic_id, count in member.assigned.items()
            if (topic := share.catalog.by_id.get(topic_id))
        ]
        said = member.client_id, _host(member.client_host), list(member.topics)
        members.append(Shared.Member(member.id, member.rack_id, member.epoch, *said, Shared.Assignment(partitions)))
    epoch = max((member.member_epoch for member in members), default=0)
    return Shared.Group(0, None, group_id, _STABLE if members else _EMPTY, epoch, epoch, "simple", members)


def add_workers(group: Shared.Group, worker_ids: Iterable[str], topics: Sequence[str]) -> None:
    """Our own workers send no heartbeats, so their ids are all that is known of them."""
    for worker_id in sorted(set(worker_ids) - {member.member_id for member in group.members}):
        group.members.append(Shared.Member(worker_id, subscribed_topic_names=list(topics)))
        group.group_state = _STABLE


def _host(address: str) -> str:
    return f"/{address}"  # As Java prints an address, which is what tools have come to parse.
