"""The other brokers, as this one can reach them."""

import math
from collections.abc import Callable
from typing import NamedTuple

import trio

from logbroker.metadata.cluster import Cluster
from logbroker.replication.follower import Follower
from logbroker.replication.peer_calls import HEARTBEAT_S

SILENCE_S = 3


class Liveness(NamedTuple):
    """Only ever a reason to propose a change. Nothing's safety rests on it."""

    running: frozenset[int]
    """Registered, and not known to have closed their port."""
    available: frozenset[int]
    """Running, and not stopping."""
    silent: frozenset[int]
    """Running, and not answering us."""


class Peers:
    def __init__(self, cluster: Cluster, new_follower: Callable[[int], Follower]) -> None:
        self._cluster = cluster
        self._new_follower = new_follower
        self._followers: dict[int, Follower] = {}

    def __getitem__(self, node: int) -> Follower:
        if node not in self._followers:
            self._followers[node] = self._new_follower(node)
        return self._followers[node]

    def liveness(self, listening_since: float) -> Liveness:
        cluster = self._cluster
        brokers = cluster.brokers | {cluster.node_id: cluster.this_broker}
        others = {node: self[node] for node in brokers if node != cluster.node_id}
        running = brokers.keys() - {n for n, f in others.items() if f.refused_incarnation == brokers[n].incarnation}
        silent = {n for n, f in others.items() if f.silence_s(brokers[n], listening_since) > SILENCE_S}
        available = {node for node in running if not brokers[node].stopping}
        return Liveness(frozenset(running), frozenset(available), frozenset(silent & running))

    def answers_promptly(self, node: int) -> bool:
        broker = self._cluster.brokers.get(node)
        return broker is not None and self[node].silence_s(broker, -math.inf) < 2 * HEARTBEAT_S

    async def run(self) -> None:
        started = {self._cluster.node_id}
        async with trio.open_nursery() as nursery:
            while True:
                for node in sorted(self._cluster.brokers.keys() - started):
                    started.add(node)
                    nursery.start_soon(self[node].run)
                for follower in self._followers.values():
                    follower.notice_restart()
                await self._cluster.changed()
