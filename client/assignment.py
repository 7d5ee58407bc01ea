"""How a classic group's leader shares out partitions, and the bytes in which members tell each other."""

from collections.abc import Callable, Collection, Iterable, Mapping
from itertools import cycle
from typing import TypeAlias, TypeVar

from logbroker.client.cluster import TopicPartition, by_topic
from logbroker.wire.codec import MalformedMessage, decode, encode
from logbroker.wire.messages.consumer_protocol import Assignment, Subscription

Subscriptions: TypeAlias = Mapping[str, Collection[str]]
"""Each member's topics."""
Shares: TypeAlias = dict[str, list[TopicPartition]]
_Blob = TypeVar("_Blob", Assignment, Subscription)

PROTOCOL_TYPE = "consumer"
_VERSION_0 = bytes(2)
"""Later versions only add to the end, so reading and writing this one suits every client."""


def assign_ranges(subscriptions: Subscriptions, counts: Mapping[str, int]) -> Shares:
    """Each topic is cut into one run per subscriber, so that topics of one size are split alike."""
    shares: Shares = {member: [] for member in subscriptions}
    for topic, count in sorted(counts.items()):
        members = sorted(member for member, topics in subscriptions.items() if topic in topics)
        for rank, member in enumerate(members):
            each, extra = divmod(count, len(members))
            first = rank * each + min(rank, extra)
            shares[member] += [TopicPartition(topic, index) for index in range(first, first + each + (rank < extra))]
    return shares


def assign_in_turn(subscriptions: Subscriptions, counts: Mapping[str, int]) -> Shares:
    shares: Shares = {member: [] for member in subscriptions}
    turns = cycle(sorted(subscriptions))
    for topic, count in sorted(counts.items()):
        if any(topic in topics for topics in subscriptions.values()):
            for index in range(count):
                member = next(member for member in turns if topic in subscriptions[member])
                shares[member].append(TopicPartition(topic, index))
    return shares


ASSIGNORS: dict[str, Callable[[Subscriptions, Mapping[str, int]], Shares]] = {
    "range": assign_ranges,
    "roundrobin": assign_in_turn,
}
"""By the names that other clients use, the preferred one first."""


def write_subscription(topics: Iterable[str]) -> bytes:
    return _VERSION_0 + encode(Subscription(list(topics)), 0, False)


def read_subscription(data: bytes) -> list[str]:
    return _read(Subscription, data).topics


def write_assignment(partitions: Iterable[TopicPartition]) -> bytes:
    nested = by_topic((each, each.partition) for each in partitions)
    return _VERSION_0 + encode(Assignment([Assignment.AssignedPartition(*entry) for entry in nested]), 0, False)


def read_assignment(data: bytes) -> list[TopicPartition]:
    topics = _read(Assignment, data).assigned_partitions
    return sorted(TopicPartition(topic.topic, index) for topic in topics for index in topic.partitions)


def _read(kind: type[_Blob], data: bytes) -> _Blob:
    try:
        return decode(kind, 0, False, data, len(_VERSION_0))
    except MalformedMessage:
        return kind()  # No bytes is how "nothing" is often sent, and one broken member must not stop the rest.
