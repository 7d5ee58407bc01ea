"""Consumer groups and queues draw on one set of names, as Kafka's kinds of group do.

A queue can be made without asking the coordinator. If a consumer group already has its name, that group carries on,
and it is the one that Kafka's requests reach.
"""

from logbroker.coordinators.groups.group import Group
from logbroker.metadata.cluster import Cluster
from logbroker.wire.errors import ErrorCode, KafkaError
from logbroker.wire.own import OwnCall


class IsConsumerGroup(OwnCall[bool]):
    """From another broker, for the group's coordinator."""

    name = "group.is_consumer_group"
    group: str


def is_share_group(cluster: Cluster, name: str, group: Group) -> bool:
    return bool(group.share.members) or (name in cluster.queues and not group.is_consumer_group)


def check_share_group(cluster: Cluster, name: str, group: Group) -> None:
    group.must_not_be_consumer_group()
    if not is_share_group(cluster, name, group):
        raise KafkaError(ErrorCode.GROUP_ID_NOT_FOUND, f"there is no share group {name[:300]!r}")


def check_open_to_consumers(cluster: Cluster, name: str, group: Group, code: int) -> None:
    """Settings alone reserve no name."""
    queue = cluster.queues.get(name)
    if group.share.members or (queue and queue.topics and not group.is_consumer_group):
        raise KafkaError(code, f"{name!r} is a queue: use a share consumer, or another group id")
