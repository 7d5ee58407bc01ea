"""How far the consumer groups have got in one topic. A coordinator that does not answer keeps its last word."""

from collections.abc import Collection

from logbroker.coordinators.groups.peer_calls import FindBookmarks
from logbroker.coordinators.runtime import partition_for
from logbroker.metadata.cluster import Cluster
from logbroker.metadata.model import NOBODY
from logbroker.replication.replicas import Replicas
from logbroker.replication.switchboard import Switchboard
from logbroker.server.admission.backlog.peer_calls import PEER_TIMEOUT_S, FindPositions, Positions
from logbroker.wire.schema import Uuid
from logbroker.wire.topic_names import GROUPS_TOPIC

_TIMEOUT_S = PEER_TIMEOUT_S / 2
"""A leader that was asked by another must still have time to answer."""


class GroupPositions:
    def __init__(self, cluster: Cluster, replicas: Replicas, switchboard: Switchboard, topic_id: Uuid) -> None:
        self.by_group: dict[str, dict[int, int]] = {}
        self.is_current = False
        self.is_complete = False
        """False while there may be groups that nothing is known of."""
        self._cluster = cluster
        self._replicas = replicas
        self._switchboard = switchboard
        self._call = FindPositions(topic_id)
        self._ever_heard: set[int] = set()

    async def refresh(self, only: Collection[str] | None) -> None:
        coordinators = _coordinators(self._cluster, self._replicas)
        count = len(coordinators)
        needed = set(range(count) if only is None or not count else (partition_for(name, count) for name in only))
        nodes = {coordinators[index] for index in needed} - {NOBODY}
        answers = await self._switchboard.ask_each(dict.fromkeys(nodes, self._call), _TIMEOUT_S) if nodes else {}
        heard = {index for answer in answers.values() for index in answer.spoken_for}
        self.by_group = {name: at for name, at in self.by_group.items() if partition_for(name, count) not in heard}
        for answer in answers.values():
            self.by_group |= answer.by_group
        self._ever_heard |= heard
        self.is_current, self.is_complete = needed <= heard, needed <= self._ever_heard


async def find_here(cluster: Cluster, replicas: Replicas, switchboard: Switchboard, call: FindPositions) -> Positions:
    """Says whose groups it has looked at, since the caller may take this broker for the coordinator of others."""
    before = _coordinators(cluster, replicas)
    found = await switchboard.answer(FindBookmarks(call.topic_id))
    pairs = enumerate(zip(before, _coordinators(cluster, replicas), strict=False))
    return Positions(
        [index for index, pair in pairs if pair == (cluster.node_id, cluster.node_id)],
        {each.group: {index: at.offset for index, at in each.by_partition.items()} for each in found},
    )


def _coordinators(cluster: Cluster, replicas: Replicas) -> list[int]:
    topic = cluster.topics.get(GROUPS_TOPIC)
    return [replicas.who_leads(topic, index)[0] for index in range(topic.partitions)] if topic else []
