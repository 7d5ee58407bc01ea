"""All the queues on this broker: the front door for handlers, and for other brokers."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeVar

import trio
from msgspec.structs import replace

from logbroker.coordinators.queues import peer_calls
from logbroker.coordinators.queues.cache import Chunks
from logbroker.coordinators.queues.census import Census
from logbroker.coordinators.queues.dead_letters import check_letters, writes_in_each
from logbroker.coordinators.queues.desk import Desk, Surroundings
from logbroker.coordinators.queues.home import Home
from logbroker.coordinators.queues.jobs import Revival
from logbroker.coordinators.queues.ledger import ledger_name
from logbroker.coordinators.queues.peer_calls import DeskReport
from logbroker.coordinators.queues.survey import Survey
from logbroker.coordinators.queues.workers import Partition
from logbroker.metadata import queues
from logbroker.metadata.cluster import Cluster
from logbroker.metadata.model import Topic
from logbroker.partition.folder import PartitionId
from logbroker.replication import searching
from logbroker.replication.replicas import Replicas
from logbroker.replication.switchboard import Switchboard
from logbroker.wire.errors import ErrorCode, KafkaError
from logbroker.wire.own import OwnCall
from logbroker.wire.queue_calls import Place
from logbroker.wire.schema import Uuid

logger = logging.getLogger(__name__)
T = TypeVar("T")

_COUNT_FOR_S = 1
_MANY_QUEUES = 32
_REST_PER_QUEUE_S = 0.0002
"""With many queues, changes to the metadata share a visit to every desk. A request brings its own desk up to date."""


class Queues:
    def __init__(
        self, cluster: Cluster, replicas: Replicas, switchboard: Switchboard, wall_clock: Callable[[], int]
    ) -> None:
        self.survey = Survey(cluster, replicas, self)
        self.home = Home(cluster, replicas, wall_clock)
        self._cluster = cluster
        self._replicas = replicas
        self._wall_clock = wall_clock
        self._switchboard = switchboard
        self._around = Surroundings(cluster, replicas, self, Chunks(replicas.storage), wall_clock)
        self.census = Census(self._around.chunks)
        self._desks: dict[Uuid, Desk] = {}
        self._homes: dict[Uuid, int] = {}
        self._nursery: trio.Nursery
        switchboard.answers |= {
            peer_calls.Claim: self.home.claim,
            peer_calls.Write: self.home.write,
            peer_calls.Erase: self.home.erase,
            peer_calls.Permit: self.home.permit,
            peer_calls.TopLane: self._top_lane,
            peer_calls.Bury: self._bury,
            peer_calls.Report: self._report,
            peer_calls.Locate: self._locate,
            peer_calls.Reset: self._reset,
        }
        replicas.limit_retention = self._limit_retention

    async def run(self, task_status: trio.TaskStatus[None]) -> None:
        async with trio.open_nursery() as self._nursery:
            await self._nursery.start(self.home.run)
            task_status.started()
            while True:
                self._follow_metadata()
                await self._replicas.changed()
                if len(self._desks) > _MANY_QUEUES:
                    await trio.sleep(len(self._desks) * _REST_PER_QUEUE_S)

    def desk(self, name: str) -> Desk:
        """Raises GROUP_ID_NOT_FOUND."""
        queue = self._cluster.queue(name)
        if (desk := self._desks.get(queue.id)) is None:
            desk = self._desks[queue.id] = Desk(queue, self._around, self._nursery)
        elif desk.queue is not queue:
            desk.update(queue)
        return desk

    async def check_unused(self, name: str) -> None:
        if workers := (await self.survey.measure(self._cluster.queue(name))).workers:
            raise KafkaError(ErrorCode.NON_EMPTY_GROUP, f"queue {name!r} still has workers ({len(workers)})")

    async def delete(self, name: str) -> None:
        await self.check_unused(name)
        await queues.delete(self._cluster, name)

    async def reset(self, name: str, topic: Topic, index: int, offset: int) -> None:
        """Makes all before `offset` settled and all from there on fresh, within the log's ends."""
        await self.ask(self.survey.leader(topic, index), peer_calls.Reset(name, topic.id, index, offset))

    async def drop_topic(self, name: str, topic: Topic) -> None:
        """Takes a topic out of a queue and forgets its jobs, so that it would start afresh."""
        queue_id = self._cluster.queue(name).id
        await queues.drop_topic(self._cluster, name, topic.name)
        ledgers = [ledger_name(queue_id, topic.id, index) for index in range(topic.partitions)]
        await self.ask_home(queue_id, peer_calls.Erase(ledgers))

    async def revive(self, name: str, partition: Partition, dead: Sequence[tuple[int, bytes]]) -> None:
        counts = await self._replicas.storage.decompress(partial(writes_in_each, dead))
        source = self.desk(name).source(partition)
        jobs, revivals = await source.loaded(), []
        for (offset, batch), writes in zip(dead, counts, strict=True):
            is_gone = offset < source.leader.log.doomed_before
            revivals.append(Revival(offset, writes, batch if is_gone else None))
        jobs.revive(revivals)
        await source.stored(source.mark())

    async def ask(self, node: int, call: OwnCall[T]) -> T:
        return await self._switchboard.ask(node, call)

    async def ask_home(self, queue_id: Uuid, call: OwnCall[T]) -> T:
        if (node := self._homes.get(queue_id)) is None:
            node = await self.home.locate(queue_id)
        self._homes.pop(queue_id, None)
        answer = await self.ask(node, call)
        if queue_id in self._desks:
            self._homes[queue_id] = node
        return answer

    def _follow_metadata(self) -> None:
        self._homes.clear()
        live = {queue.id: queue for queue in self._cluster.queues.values()}
        for queue_id in [queue_id for queue_id in self._desks if queue_id not in live]:
            self._desks.pop(queue_id).close()
        for queue in live.values():
            self.desk(queue.name).update(queue)

    def _limit_retention(self, partition: PartitionId, offset: int) -> int:
        topic = self._cluster.topics_by_id.get(partition.topic_id)
        for queue in self._cluster.queues.values():
            if topic and topic.name in queue.topics:
                source = self._desks[queue.id].sources.get(partition) if queue.id in self._desks else None
                offset = source.limit_retention(offset) if source else 0
        return offset

    async def _top_lane(self, call: peer_calls.TopLane) -> int | None:
        return self.desk(call.queue).dispatcher.lane_in_need()

    async def _bury(self, call: peer_calls.Bury) -> None:
        await self._replicas.storage.decompress(partial(check_letters, call.batch))
        leader = self._replicas.leader(self._cluster.topic_by_id(call.topic_id), call.partition)
        await leader.committed(leader.append_own(bytearray(call.batch), may_use_reserve=False))

    async def _report(self, call: peer_calls.Report) -> DeskReport:
        await self._replicas.settled()
        desk, deadline_s = self.desk(call.queue), trio.current_time() + _COUNT_FOR_S
        desk.update(desk.queue)
        report = DeskReport([], list(desk.workers), desk.dispatcher.meter.per_s(trio.current_time()))
        for source in list(desk.sources.values()):
            is_late = source.jobs is None and trio.current_time() > deadline_s
            if is_late or source.partition == call.but or (call.lane is not None and source.lane > call.lane):
                continue
            with suppress(KafkaError):
                before = (
                    await searching.offset_at_arrival(source.leader, call.arrived_ms)
                    if source.lane == call.lane
                    else None
                )
                load = await self.census.load(source, before, self._wall_clock(), deadline_s)
                report.partitions.append(
                    replace(load, start_offset=source.stored_start_offset) if call.stored else load
                )
        return report

    async def _locate(self, call: peer_calls.Locate) -> tuple[Place, int]:
        desk = self.desk(call.queue)
        source = desk.source((call.topic_id, call.partition))
        source.leader.check_caught_up()
        if not 0 <= call.offset < source.leader.log_end_offset:
            raise KafkaError(ErrorCode.OFFSET_OUT_OF_RANGE, f"{source.title} has no offset {call.offset}")
        place = await self.census.place(source, call.offset, self._wall_clock(), trio.current_time() + _COUNT_FOR_S)
        shares_lane = self._cluster.topic_by_id(call.topic_id).partitions > 1 or desk.queue.subscribed
        return place, await searching.arrival_of(
            source.leader, call.offset
        ) if place.state == "waiting" and shares_lane else 0

    async def _reset(self, call: peer_calls.Reset) -> None:
        source = self.desk(call.queue).source((call.topic_id, call.partition))
        jobs = await source.loaded()
        source.notice_trim()
        jobs.reset(min(max(call.offset, source.leader.log_start_offset), source.leader.high_watermark))
        await source.stored(source.mark())
