"""Which brokers get a new replica. Pure, and the same question always has the same answer."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from typing import TypeAlias

Nodes: TypeAlias = tuple[int, ...]
"""A partition's brokers, the preferred leader first."""
Racks: TypeAlias = Mapping[int, str | int]
"""The rack of each broker that may be given replicas. One with no rack has its own id there."""


class Load:
    def __init__(self, layout: Iterable[Nodes] = ()) -> None:
        self.replicas: Counter[int] = Counter()
        self.leaders: Counter[int] = Counter()
        self.heirs: Counter[Nodes] = Counter()
        """How often each broker is next in line behind each leader."""
        for nodes, times in Counter(layout).items():
            self.add(nodes, times)

    def add(self, nodes: Nodes, times: int = 1) -> None:
        self.leaders[nodes[0]] += times
        self.heirs[nodes[:2]] += times
        for node in nodes:
            self.replicas[node] += times


class Placer:
    """Places one topic's replicas. It evens out the topic first, so that an empty broker does not get all of it."""

    def __init__(self, racks: Racks, running: Collection[int], cluster: Load, topic: Load) -> None:
        self._racks, self._running, self._cluster, self._topic = racks, running, cluster, topic

    def new_partition(self, copies: int) -> Nodes:
        """Needs `copies` brokers, and one of them running."""
        topic, cluster = self._topic, self._cluster
        leader = min(
            self._running,
            key=lambda n: (topic.leaders[n], cluster.leaders[n], topic.replicas[n], cluster.replicas[n], n),
        )
        nodes: Nodes = (leader,)
        while len(nodes) < copies:
            nodes += (self._best_beside(nodes),)
        # So that a failed leader's partitions do not all fall to one broker.
        nodes = (leader, *sorted(nodes[1:], key=lambda node: cluster.heirs[leader, node]))
        topic.add(nodes)
        cluster.add(nodes)
        return nodes

    def another(self, nodes: Nodes) -> int | None:
        """A running broker for one more copy, if any is left."""
        if all(node in nodes for node in self._running):
            return None
        node = self._best_beside(nodes)
        self._topic.replicas[node] += 1
        self._cluster.replicas[node] += 1
        return node

    def _best_beside(self, nodes: Nodes) -> int:
        taken = [self._racks.get(node) for node in nodes]
        topic, cluster = self._topic, self._cluster

        def cost(node: int) -> tuple[int, ...]:
            load = topic.replicas[node], cluster.replicas[node]
            # Among equals, spare those that are about to get a replica by leading.
            turn = -topic.leaders[node], -cluster.leaders[node]
            return node not in self._running, taken.count(self._racks[node]), *load, *turn, node

        return min((node for node in self._racks if node not in nodes), key=cost)
