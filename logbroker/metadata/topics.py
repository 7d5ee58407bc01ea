"""Creating, growing and deleting topics. Each `plan_` function checks a request and gives the edit that meets it."""

from collections.abc import Sequence

from msgspec.structs import replace

from logbroker.metadata import members, settings
from logbroker.metadata.cluster import Cluster, Edit
from logbroker.metadata.ids import new_uuid
from logbroker.metadata.model import DeletedTopic, PartitionState, Topic, Value, deleted_key, partition_key, topic_key
from logbroker.metadata.placement import Load, Placer
from logbroker.metadata.settings import MAX_TOPIC_PARTITIONS
from logbroker.wire.errors import ErrorCode, KafkaError
from logbroker.wire.schema import Uuid
from logbroker.wire.topic_names import name_fault, only_readable

MAX_TOPICS = 20_000
MAX_CLUSTER_PARTITIONS = 100_000
Placement = Sequence[Sequence[int]]
"""The brokers of each new partition, the preferred leader first."""

_INTERNAL_SETTINGS = {
    "cleanup.policy": "compact",
    "lb.sync": "always",
    # A coordinator loads its live records, and with them the active segment and the tombstones that are left.
    "segment.bytes": str(2**20),
    "delete.retention.ms": "60000",
    "min.compaction.lag.ms": "0",
    "min.cleanable.dirty.ratio": "0.5",
}


def check_name(name: str) -> None:
    if fault := name_fault(name):
        raise KafkaError(ErrorCode.INVALID_TOPIC_EXCEPTION, fault)


def refuse_internal(topic: Topic) -> None:
    if topic.internal:
        raise KafkaError(ErrorCode.INVALID_TOPIC_EXCEPTION, only_readable(topic.name))


def place(cluster: Cluster, count: int, copies: int | None = None, growing: Topic | None = None) -> Placement:
    """Finds brokers for `count` new partitions."""
    racks, running = members.racks(cluster), members.running(cluster)
    copies = members.default_copies(cluster) if copies is None else copies
    if copies >= 1:  # Of two faults, Kafka reports an impossible factor before the count, and a high one after.
        _check_count(count)
    if not 1 <= copies <= len(racks):
        message = f"the replication factor must be from 1 to the number of brokers ({len(racks)}), not {copies}"
        raise KafkaError(ErrorCode.INVALID_REPLICATION_FACTOR, message)
    if not running:
        raise KafkaError(ErrorCode.LEADER_NOT_AVAILABLE, "every broker that could lead is down, stopping or drained")
    if len(racks) == 1:
        return [running] * count  # With no choice, there is no need to count what the cluster holds.
    own = members.load(cluster, growing) if growing else Load()
    placer = Placer(racks, running, members.load(cluster, *cluster.topics.values()), own)
    return [placer.new_partition(copies) for _ in range(count)]


def new_topic(cluster: Cluster, name: str, topic_settings: dict[str, str]) -> Topic:
    """A topic with no partitions yet, for `plan_creation`."""
    check_name(name)
    return Topic(name, new_uuid(cluster.random), 0, topic_settings)


def check_absent(cluster: Cluster, name: str) -> None:
    if name in cluster.topics:
        raise KafkaError(ErrorCode.TOPIC_ALREADY_EXISTS, f"topic {name!r} already exists")


def plan_creation(cluster: Cluster, topic: Topic, placement: Placement) -> Edit:
    check_absent(cluster, topic.name)
    if len(cluster.topics) >= MAX_TOPICS and not topic.internal:
        raise KafkaError(ErrorCode.POLICY_VIOLATION, f"the cluster is limited to {MAX_TOPICS} topics")
    return _plan_partitions(cluster, topic, placement, len(placement[0]))


def plan_growth(cluster: Cluster, name: str, count: int, placement: Placement | None) -> Edit:
    topic = cluster.topic(name)
    refuse_internal(topic)
    if count <= topic.partitions:
        message = f"topic {name!r} has {topic.partitions} partitions already, and can only grow"
        raise KafkaError(ErrorCode.INVALID_PARTITIONS, message)
    first = cluster.partition(topic.id, 0)
    copies = len(first.replicas) - len(first.adding)
    if placement is None:
        _check_count(count)
        placement = place(cluster, count - topic.partitions, copies, topic)
    elif len(placement) != count - topic.partitions:
        message = f"{count - topic.partitions} new partitions need as many assignments, not {len(placement)}"
        raise KafkaError(ErrorCode.INVALID_REPLICA_ASSIGNMENT, message)
    return _plan_partitions(cluster, topic, placement, copies)


def plan_deletion(cluster: Cluster, topic: Topic) -> Edit:
    refuse_internal(topic)
    indexes = range(topic.partitions)
    nodes = {node for index in indexes for node in cluster.partition(topic.id, index).replicas}
    deleted = DeletedTopic(topic.id, topic.partitions, tuple(sorted(nodes)))
    return {deleted_key(topic.id): deleted, topic_key(topic.name): None}


def plan_files_removed(cluster: Cluster, topic_id: Uuid) -> Edit:
    """Records that this broker holds nothing more of a deleted topic. The last to do so clears its keys away."""
    deleted = cluster.deleted_topics.get(topic_id)
    if deleted is None or cluster.node_id not in deleted.nodes:
        return {}
    if others := tuple(node for node in deleted.nodes if node != cluster.node_id):
        return {deleted_key(topic_id): replace(deleted, nodes=others)}
    keys = [partition_key(topic_id, index) for index in range(deleted.partitions)]
    return dict.fromkeys([*filter(cluster.revision_of, keys), deleted_key(topic_id)])


async def auto_create(cluster: Cluster, name: str) -> Topic:
    """The topic, created with the default settings if it is missing."""
    topic = new_topic(cluster, name, {})
    return await ensure(cluster, topic, int(settings.layers(cluster).value(settings.NUM_PARTITIONS)))


async def ensure_internal(cluster: Cluster, name: str, partitions: int) -> Topic:
    return cluster.topics.get(name) or await ensure(cluster, new_topic(cluster, name, _INTERNAL_SETTINGS), partitions)


async def ensure(cluster: Cluster, topic: Topic, partitions: int) -> Topic:
    placement = place(cluster, partitions, members.internal_copies(cluster) if topic.internal else None)
    await cluster.change(lambda: {} if topic.name in cluster.topics else plan_creation(cluster, topic, placement))
    return cluster.topic(topic.name)


def _check_count(partitions: int) -> None:
    if not 1 <= partitions <= MAX_TOPIC_PARTITIONS:
        message = f"a topic has 1 to {MAX_TOPIC_PARTITIONS} partitions, not {partitions}"
        raise KafkaError(ErrorCode.INVALID_PARTITIONS if partitions < 1 else ErrorCode.POLICY_VIOLATION, message)


def _plan_partitions(cluster: Cluster, topic: Topic, placement: Placement, copies: int) -> Edit:
    grown = replace(topic, partitions=topic.partitions + len(placement))
    _check_count(grown.partitions)
    total = len(placement) + sum(other.partitions for other in cluster.topics.values())
    if total > MAX_CLUSTER_PARTITIONS and not topic.internal:
        raise KafkaError(ErrorCode.POLICY_VIOLATION, f"the cluster is limited to {MAX_CLUSTER_PARTITIONS} partitions")
    edit: dict[str, Value] = {}
    allowed = list(members.racks(cluster))
    for index, nodes in enumerate(placement, topic.partitions):
        members.check_assignment(allowed, nodes)
        in_sync = tuple(node for node in nodes if members.is_up(cluster, node))
        if len(nodes) != copies or not in_sync:
            message = f"partition {index} needs {copies} brokers, one of them running, not {list(nodes[:9])}"
            raise KafkaError(ErrorCode.INVALID_REPLICA_ASSIGNMENT, message)
        leader = cluster.brokers[in_sync[0]]
        edit[partition_key(topic.id, index)] = PartitionState(tuple(nodes), in_sync, leader.id, 0, leader.incarnation)
    return edit | {topic_key(topic.name): grown}
