"""The subscriptions and assignments that classic consumers put in their opaque bytes."""

from collections.abc import Iterable, Mapping

from logbroker.coordinators.groups.catalog import Catalog
from logbroker.coordinators.groups.offsets import Partition
from logbroker.coordinators.groups.stored import ConsumerMember, Member
from logbroker.wire.codec import MalformedMessage, MessageT, decode, encode
from logbroker.wire.messages.consumer_protocol import Assignment, Subscription
from logbroker.wire.schema import Uuid

_NEWEST_VERSION = 3
_MAX_ELEMENTS = 200_000


def read(kind: type[MessageT], data: bytes) -> MessageT:
    """Raises MalformedMessage."""
    if _version(data) < 0:
        raise MalformedMessage(f"{kind.__name__} has a negative version")
    return decode(kind, _version(data), False, data, 2, _MAX_ELEMENTS)


def write_assignment(member: ConsumerMember, partitions: Mapping[Uuid, Iterable[int]], catalog: Catalog) -> bytes:
    """In the version of the member's own subscription."""
    version = _version(member.protocols[0][1])
    topics = [
        Assignment.AssignedPartition(topic.name, list(indexes))
        for topic_id, indexes in partitions.items()
        if (topic := catalog.by_id.get(topic_id))
    ]
    return version.to_bytes(2) + encode(Assignment(topics), version, False)


def by_topic_id(
    topics: Iterable[Subscription.OwnedPartition | Assignment.AssignedPartition], catalog: Catalog
) -> set[Partition]:
    """Leaves out partitions that do not exist."""
    known = ((topic, each.partitions) for each in topics if (topic := catalog.by_name.get(each.topic)))
    return {(topic.id, index) for topic, indexes in known for index in indexes if 0 <= index < topic.partitions}


def as_guest(member: Member, subscription: Subscription) -> ConsumerMember:
    return ConsumerMember(
        member.id,
        member.client_id,
        member.client_host,
        member.session_timeout_ms,
        member.rebalance_timeout_ms,
        member.instance_id,
        subscription.rack_id or None,
        topics=tuple(sorted(set(subscription.topics))),
        protocols=member.protocols,
    )


def _version(data: bytes) -> int:
    # A newer version only adds fields at the end.
    return min(int.from_bytes(data[:2], signed=True), _NEWEST_VERSION)
