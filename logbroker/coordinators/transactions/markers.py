"""Carrying a decision to the partitions and groups of its transaction. All of it is safe to repeat."""

from collections import defaultdict
from contextlib import suppress

import trio

from logbroker.coordinators.groups.coordinator import GroupCoordinator
from logbroker.coordinators.transactions.peer_calls import WriteMarkers
from logbroker.coordinators.transactions.stored import Partition
from logbroker.coordinators.transactions.transaction import Decision
from logbroker.metadata.cluster import Cluster
from logbroker.metadata.model import NOBODY
from logbroker.replication.leader import Leader
from logbroker.replication.replicas import Replicas
from logbroker.replication.switchboard import ASK_TIMEOUT_S, Switchboard
from logbroker.wire.errors import KafkaError

_WRITE_TIMEOUT_S = ASK_TIMEOUT_S - 1
_YIELD_EVERY_MARKERS = 32


class Markers:
    def __init__(
        self, cluster: Cluster, replicas: Replicas, switchboard: Switchboard, groups: GroupCoordinator
    ) -> None:
        self._cluster = cluster
        self._replicas = replicas
        self._switchboard = switchboard
        self._groups = groups
        switchboard.answers[WriteMarkers] = self._write

    async def deliver(self, decision: Decision) -> Decision:
        """Tries each place once, and returns what is left to do."""
        calls: dict[int, WriteMarkers] = defaultdict(lambda: WriteMarkers(decision.marker, [], []))
        done: set[Partition | str] = set()
        for partition in decision.partitions:
            topic = self._cluster.topics_by_id.get(partition[0])
            if topic and partition[1] < topic.partitions:
                calls[self._replicas.who_leads(topic, partition[1])[0]].partitions.append(partition)
            elif self._cluster.revision >= decision.revision:
                done.add(partition)
        if decision.groups:
            with suppress(KafkaError):
                for group, broker in zip(
                    decision.groups, await self._groups.runtime.locate(decision.groups), strict=True
                ):
                    calls[broker.id if broker else NOBODY].groups.append(group)
        calls.pop(NOBODY, None)
        for partitions, groups in (await self._switchboard.ask_each(calls)).values():
            done.update(partitions, groups)
        return decision._replace(
            partitions=tuple(each for each in decision.partitions if each not in done),
            groups=tuple(each for each in decision.groups if each not in done),
        )

    async def _write(self, call: WriteMarkers) -> tuple[list[Partition], list[str]]:
        replies = {group: self._groups.end_transaction(group, call.marker) for group in call.groups}
        waits: list[tuple[Partition, Leader, int]] = []
        for number, (topic_id, index) in enumerate(call.partitions, 1):
            with suppress(KafkaError):
                leader = self._replicas.leader(self._cluster.topic_by_id(topic_id), index)
                waits.append(((topic_id, index), leader, leader.append_marker(call.marker)))
            if number % _YIELD_EVERY_MARKERS == 0:
                await trio.lowlevel.checkpoint()
        partitions, groups = [], []
        with trio.move_on_after(_WRITE_TIMEOUT_S):
            for partition, leader, next_offset in waits:
                with suppress(KafkaError, OSError):
                    await make_lasting(leader, next_offset)
                    partitions.append(partition)
            groups += [group for group, reply in replies.items() if await reply.outcome() is None]
        return partitions, groups


async def make_lasting(leader: Leader, next_offset: int) -> None:
    """Even under `lb.sync=interval`: a marker that was lost would never be written again. Raises OSError too."""
    await leader.committed(next_offset)
    if leader.log.synced_offset < next_offset:
        await leader.log.flush()
