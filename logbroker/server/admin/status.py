"""What is wrong with the cluster and what is moving, as this broker sees it."""

from collections import Counter

from logbroker.metadata import members, settings
from logbroker.metadata.cluster import Cluster
from logbroker.metadata.model import PartitionState, Topic
from logbroker.replication import rules
from logbroker.replication.log_settings import min_in_sync_setting
from logbroker.replication.replicas import Replicas
from logbroker.server.network import Address
from logbroker.wire.admin_calls import BrokerStatus, ClusterStatus, PartitionStatus


def cluster_status(cluster: Cluster, replicas: Replicas) -> ClusterStatus:
    status = ClusterStatus([], [], [], [], int(settings.layers(cluster).value(settings.MOVE_RATE)))
    held: Counter[int] = Counter()
    led: Counter[int] = Counter()
    for _, topic in sorted(cluster.topics.items()):
        for index, state in enumerate(members.states(cluster, topic)):
            why = _why_offline(cluster, state, replicas.is_offline(topic, index))
            held.update(state.replicas)
            led[state.leader] += why is None
            lists = [status.moving] if state.adding or state.removing else []
            if why:
                lists.append(status.offline)
            elif len(state.in_sync) < len(state.replicas) - max(len(state.adding), len(state.removing)):
                lists.append(status.under_replicated)
            for listed in lists:
                listed.append(_partition(cluster, topic, index, state, why))
    for node, member in members.everyone(cluster).items():
        broker = cluster.known_brokers().get(node)
        address = str(Address(broker.host, broker.port)) if broker else None
        word = "down" if broker is None else "stopping" if broker.stopping else "running"
        drained = members.is_drained(cluster, node)
        status.brokers.append(BrokerStatus(node, address, member.rack, word, drained, held[node], led[node]))
    return status


def _why_offline(cluster: Cluster, state: PartitionState, failed_here: bool) -> str | None:
    if cluster.leader_of(state):
        unusable = failed_here and state.leader == cluster.node_id
        return f"broker {state.leader} cannot use its copy; its log says why" if unusable else None
    if ready := [node for node in state.candidates if members.is_up(cluster, node)]:
        return f"broker {ready[0]} is about to take over; if it does not, its log says why"
    if state.candidates:
        return "no replica with every committed record is running"
    if state.unsure:
        awaited = ", ".join(str(node) for node in state.unsure if node not in state.ends)
        return f"after a power cut, the longest copy leads once all are back ({awaited or 'none'} missing)"
    return "every replica that had all committed records has lost some"


def _partition(cluster: Cluster, topic: Topic, index: int, state: PartitionState, why: str | None) -> PartitionStatus:
    return PartitionStatus(
        topic.name,
        index,
        leader=None if why else state.leader,
        replicas=list(state.replicas),
        in_sync=list(state.in_sync),
        min_in_sync=rules.minimum_in_sync(state, min_in_sync_setting(cluster, topic)),
        adding=list(state.adding),
        removing=list(state.removing),
        could_lead=list(state.candidates),
        stale_ends={node: end.offset for node, end in sorted(state.ends.items())},
        why_offline=why,
    )
