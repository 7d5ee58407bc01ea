"""Answers `MeasureLag` on any broker: asks the coordinators where the groups are, then the leaders what lies behind."""

from collections.abc import Callable

import trio

from logbroker.coordinators.groups.coordinator import GroupCoordinator
from logbroker.coordinators.lag import verdict
from logbroker.coordinators.lag.bookmarks import newly_lost
from logbroker.coordinators.lag.desks import Desks
from logbroker.coordinators.lag.logs import Logs
from logbroker.coordinators.lag.losses import Losses
from logbroker.coordinators.lag.peer_calls import (
    Behind,
    FindReaders,
    LookBehind,
    NoteTrims,
    Position,
    Reader,
    WeighQueues,
)
from logbroker.coordinators.lag.readers import GroupReaders
from logbroker.coordinators.lag.turns import in_turns
from logbroker.coordinators.lag.verdict import Standing
from logbroker.coordinators.queues.service import Queues
from logbroker.coordinators.runtime import partition_for
from logbroker.metadata.cluster import Cluster
from logbroker.metadata.model import NOBODY, Topic
from logbroker.replication.replicas import Replicas
from logbroker.replication.switchboard import Switchboard
from logbroker.wire.errors import ErrorCode, KafkaError
from logbroker.wire.lag_calls import CountBehind, Lag, MeasureLag
from logbroker.wire.schema import Uuid
from logbroker.wire.topic_names import GROUPS_TOPIC, QUEUES_TOPIC

_COORDINATOR_PATIENCE_S = 3
_ASK_AGAIN_S = 0.25


class LagService:
    def __init__(
        self,
        cluster: Cluster,
        replicas: Replicas,
        switchboard: Switchboard,
        groups: GroupCoordinator,
        queues: Queues,
        wall_clock: Callable[[], int],
    ) -> None:
        self._cluster = cluster
        self._replicas = replicas
        self._switchboard = switchboard
        self._losses = Losses(cluster, switchboard)
        self._turn = trio.Lock()
        self._rounds_begun = 0
        self._last_round: tuple[int, list[Lag] | KafkaError] = 0, []
        readers, logs = GroupReaders(cluster, replicas, groups.runtime, wall_clock), Logs(cluster, replicas, wall_clock)
        switchboard.answers |= {
            MeasureLag: self._measure,
            CountBehind: self._count_behind,
            FindReaders: readers.find,
            NoteTrims: readers.note_trims,
            LookBehind: logs.look_behind,
            WeighQueues: Desks(cluster, replicas, queues, logs, wall_clock).weigh,
        }
        replicas.on_trim = self._trimmed

    async def run(self) -> None:
        await self._losses.run()

    def _trimmed(self, partition: tuple[Uuid, int], log_start_offset: int) -> None:
        topic = self._cluster.topics_by_id.get(partition[0])
        if topic and topic.name not in (GROUPS_TOPIC, QUEUES_TOPIC):
            self._losses.note(partition, log_start_offset)

    async def _measure(self, call: MeasureLag) -> list[Lag]:
        """Those who ask for all during one round share the next, so none is given figures from before it asked."""
        if call.group is not None:
            return await (self._queue_rows if call.group in self._cluster.queues else self._group_rows)(call.group)
        asked_in = self._rounds_begun
        async with self._turn:
            if self._last_round[0] <= asked_in:
                self._rounds_begun += 1
                try:
                    rows = await self._group_rows(None) + await self._queue_rows(None)
                    self._last_round = self._rounds_begun, sorted(rows, key=lambda row: (row.group, row.topic))
                except KafkaError as error:
                    self._last_round = self._rounds_begun, error
            if isinstance(outcome := self._last_round[1], KafkaError):
                raise KafkaError(outcome.code, outcome.message)
            return outcome

    async def _count_behind(self, call: CountBehind) -> dict[int, int]:
        (found,) = await self._look_behind([(self._cluster.topic_by_id(call.topic_id).id, call.offsets)])
        return {index: behind.depth for index, behind in found.items()}

    async def _queue_rows(self, name: str | None) -> list[Lag]:
        cluster = self._cluster
        if not (queues := [queue for queue in cluster.queues.values() if name in (None, queue.name)]):
            return []
        answers = await self._switchboard.ask_each(dict.fromkeys(cluster.known_brokers(), WeighQueues(name)))
        rows = []
        for queue in [queue for queue in queues if queue.name in cluster.queues]:
            desks = {node: answer[queue.name] for node, answer in answers.items() if queue.name in answer}
            workers = len({worker for desk in desks.values() for worker in desk.workers})
            for topic in [cluster.topics[each] for each in sorted(queue.topics) if each in cluster.topics]:
                standings = {
                    index: desks[node].topics.get(topic.id, {}).get(index) if node in desks else None
                    for index, node in enumerate(self._leaders(topic))
                }
                rows.append(verdict.row(queue.name, topic.name, "queue", workers, standings))
        return rows

    async def _group_rows(self, name: str | None) -> list[Lag]:
        readers = await self._readers(name)
        if name is not None and not readers:
            raise KafkaError(ErrorCode.GROUP_ID_NOT_FOUND, f"there is no group or queue {name[:300]!r}")
        readings = [(reader, *each) for reader in readers for each in reader.topics.items()]
        behind = await self._look_behind(
            [(topic_id, {i: at.offset for i, at in each.items()}) for _, topic_id, each in readings]
        )
        rows = []
        async for (reader, topic_id, positions), found in in_turns(zip(readings, behind, strict=True)):
            if topic := self._cluster.topics_by_id.get(topic_id):
                standings = {i: self._standing((topic_id, i), at, found.get(i)) for i, at in positions.items()}
                rows.append(verdict.row(reader.group, topic.name, "group", reader.members, standings))
        return sorted(rows, key=lambda row: row.topic)

    def _standing(self, partition: tuple[Uuid, int], position: Position, behind: Behind | None) -> Standing | None:
        if behind is None:
            return None
        if untold := newly_lost(position.offset, position.lost_before, behind.lost_before):
            self._losses.note(partition, behind.lost_before)  # Its leader may have died before it could tell.
        lost, is_overtaken = position.lost + untold, 0 <= position.offset < behind.lost_before
        out = position.out._replace(per_s=position.out.per_s * behind.density)
        return Standing(behind.depth, behind.age_s, behind.event_age_s, behind.in_per_s, out, lost, is_overtaken)

    async def _readers(self, name: str | None) -> list[Reader]:
        """All or an error: of a coordinator that does not answer, not even the names of its groups are known."""
        deadline_s = trio.current_time() + _COORDINATOR_PATIENCE_S
        while topic := self._cluster.topics.get(GROUPS_TOPIC):
            needed = set(range(topic.partitions) if name is None else [partition_for(name, topic.partitions)])
            leaders = self._leaders(topic)
            nodes = {leaders[index] for index in needed} - {NOBODY}
            answers = await self._switchboard.ask_each(dict.fromkeys(nodes, FindReaders(name)))
            spoken_for = {i for node, each in answers.items() for i in each.coordinated if leaders[i] == node}
            if needed <= spoken_for:
                return [
                    reader
                    for node, answer in answers.items()
                    for reader in answer.groups
                    if leaders[partition_for(reader.group, topic.partitions)] == node
                ]
            if trio.current_time() >= deadline_s:
                missing = sorted(needed - spoken_for)
                message = f"lag is unknown: no broker answers for the groups in partitions {missing} of {GROUPS_TOPIC}"
                raise KafkaError(ErrorCode.COORDINATOR_NOT_AVAILABLE, message)
            await trio.sleep(_ASK_AGAIN_S)
        return []

    async def _look_behind(self, readings: list[tuple[Uuid, dict[int, int]]]) -> list[dict[int, Behind]]:
        topics = self._cluster.topics_by_id
        leaders = {each: self._leaders(topics[each]) for each in {each for each, _ in readings} if each in topics}
        shares: dict[int, dict[int, dict[int, int]]] = {}
        for number, (topic_id, offsets) in enumerate(readings):
            for index, node in enumerate(leaders.get(topic_id, ())):
                if node != NOBODY and index in offsets:
                    shares.setdefault(node, {}).setdefault(number, {})[index] = offsets[index]
        calls = {node: LookBehind([(readings[n][0], at) for n, at in share.items()]) for node, share in shares.items()}
        behind: list[dict[int, Behind]] = [{} for _ in readings]
        for node, answer in (await self._switchboard.ask_each(calls)).items():
            for number, found in zip(shares[node], answer, strict=True):
                behind[number] |= found
        return behind

    def _leaders(self, topic: Topic) -> list[int]:
        return [self._replicas.who_leads(topic, index)[0] for index in range(topic.partitions)]
