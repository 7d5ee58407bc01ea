"""Gives the internal topics more replicas as brokers join."""

import logging

import trio

from logbroker.metadata import members
from logbroker.metadata.cluster import Cluster
from logbroker.metadata.placement import Placer
from logbroker.server.admin import moves
from logbroker.wire.admin_calls import Move
from logbroker.wire.errors import KafkaError
from logbroker.wire.topic_names import INTERNAL_TOPICS

logger = logging.getLogger(__name__)

_RETRY_S = 1


async def keep_replicated(cluster: Cluster) -> None:
    """Runs until cancelled. Each broker sees to the partitions that it leads."""
    while True:
        if not (wanted := _growth(cluster)):
            await cluster.changed()
            continue
        try:
            await moves.begin(cluster, wanted)
        except KafkaError as error:
            logger.debug("the internal topics cannot gain replicas yet: %s", error)
            await trio.sleep(_RETRY_S)


def _growth(cluster: Cluster) -> list[Move]:
    copies, wanted = members.internal_copies(cluster), []
    for topic in (cluster.topics[name] for name in sorted(INTERNAL_TOPICS) if name in cluster.topics):
        states = list(members.states(cluster, topic))
        if all(len(state.target) >= copies for state in states):
            continue
        loads = members.load(cluster, topic), members.load(cluster, topic)
        placer = Placer(members.racks(cluster), members.running(cluster), *loads)
        for index, state in enumerate(states):
            nodes = state.target
            while len(nodes) < copies and (node := placer.another(nodes)) is not None:
                nodes += (node,)
            if nodes != state.target and state.leader == cluster.node_id and not (state.adding or state.removing):
                wanted.append(Move(topic.name, index, list(state.target), list(nodes)))
    return wanted
