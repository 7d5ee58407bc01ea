"""What a broker does about a copy that it cannot read: give way to another, and then fetch it again."""

import logging

from logbroker.metadata.cluster import Cluster
from logbroker.metadata.model import PartitionState, partition_key
from logbroker.partition.folder import PartitionId
from logbroker.partition.scanning import is_damage
from logbroker.replication import rules
from logbroker.replication.log_settings import min_in_sync_setting
from logbroker.replication.replicas import Replicas

logger = logging.getLogger(__name__)


async def give_way(cluster: Cluster, replicas: Replicas, partition: PartitionId, cause: Exception) -> None:
    """Call again at each change to the partition's state. Raises KafkaError and OSError."""
    key, me = partition_key(*partition), cluster.node_id
    sets_aside = False

    def plan() -> PartitionState | None:
        nonlocal sets_aside
        state, topic = cluster.get(key, PartitionState), cluster.topics_by_id.get(partition.topic_id)
        if state is None or topic is None or me not in state.replicas:
            return None
        # Only a broker that leads has shown that it has every committed record.
        leader = cluster.leader_of(state)
        sets_aside = is_damage(cause) and leader is not None and leader.id != me and cluster.has_its_folder(leader)
        if sets_aside:
            return rules.disqualify(state, me)
        # A copy that is open still serves what it can, unless another is ready to.
        others = cluster.brokers.keys() & state.candidates if partition in replicas.hosted else set(state.replicas)
        if me in state.in_sync and others - {me}:
            return rules.step_aside(state, me, rules.minimum_in_sync(state, min_in_sync_setting(cluster, topic)))
        return None

    if await cluster.change_each({key: plan}) and sets_aside:
        replicas.drop(partition)
        replicas.offline[partition] = cause  # Should the next step fail, it must not be opened again as it is.
        place = await replicas.storage.set_aside(partition)
        logger.error("%s; the partition will be copied again, and its old files are in %s", cause, place)
        replicas.offline.pop(partition, None)
        replicas.chores.pop(partition, None)  # The change of state has reported the same damage again.
        replicas.ask_for(partition)
