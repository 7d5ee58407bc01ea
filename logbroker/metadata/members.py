"""The cluster as placement sees it: who may be given replicas, and what each has already."""

from collections.abc import Iterator, Sequence

from logbroker.metadata import settings
from logbroker.metadata.cluster import Cluster
from logbroker.metadata.model import Broker, Node, PartitionState, Topic
from logbroker.metadata.placement import Load, Racks
from logbroker.metadata.setting import Source
from logbroker.wire.errors import ErrorCode, KafkaError


def everyone(cluster: Cluster) -> dict[int, Broker | Node]:
    """By id. A broker on its first start runs a moment before it is a member."""
    return {
        node: cluster.nodes.get(node) or cluster.brokers[node] for node in sorted({*cluster.nodes, *cluster.brokers})
    }


def is_drained(cluster: Cluster, node: int) -> bool:
    return node in cluster.nodes and cluster.nodes[node].drained


def is_up(cluster: Cluster, node: int) -> bool:
    return node in cluster.brokers and not cluster.brokers[node].stopping


def racks(cluster: Cluster) -> Racks:
    """Those that are merely down count too, so that a restart does not leave new topics short of replicas."""
    return {node: member.rack or node for node, member in everyone(cluster).items() if not is_drained(cluster, node)}


def running(cluster: Cluster) -> list[int]:
    """Of those that may be given replicas."""
    return [node for node in racks(cluster) if is_up(cluster, node)]


def default_copies(cluster: Cluster) -> int:
    in_force = settings.layers(cluster).of(settings.DEFAULT_REPLICATION_FACTOR)[0]
    return min(int(in_force.value), len(racks(cluster))) if in_force.source == Source.DEFAULT else int(in_force.value)


def internal_copies(cluster: Cluster) -> int:
    return min(default_copies(cluster), len(racks(cluster)))


def check_assignment(allowed: Sequence[int], nodes: Sequence[int]) -> None:
    if not nodes or len(set(allowed).intersection(nodes)) != len(nodes):
        message = (
            f"a partition needs one or more of the brokers {sorted(set(allowed))}, each once, not {list(nodes[:9])}"
        )
        raise KafkaError(ErrorCode.INVALID_REPLICA_ASSIGNMENT, message)


def states(cluster: Cluster, topic: Topic) -> Iterator[PartitionState]:
    return (cluster.partition(topic.id, index) for index in range(topic.partitions))


def load(cluster: Cluster, *topics: Topic) -> Load:
    """As it will be once the moves are over."""
    return Load(state.target if state.removing else state.replicas for t in topics for state in states(cluster, t))
