"""Questions about a whole queue, put together from what each of its partitions' leaders says."""

from contextlib import suppress

import trio
from msgspec.structs import replace

from logbroker.coordinators.queues.peer_calls import DeskReport, Locate, Peers, Report
from logbroker.coordinators.queues.policy import Policy
from logbroker.metadata.cluster import Cluster
from logbroker.metadata.model import NOBODY, Queue, Topic
from logbroker.replication.replicas import Replicas
from logbroker.wire.backlog_calls import CLOSED
from logbroker.wire.errors import ErrorCode, KafkaError
from logbroker.wire.queue_calls import Place, QueueLoad


class Survey:
    def __init__(self, cluster: Cluster, replicas: Replicas, peers: Peers) -> None:
        self._cluster = cluster
        self._replicas = replicas
        self._peers = peers

    async def measure(self, queue: Queue, stored: bool = False) -> QueueLoad:
        return await self._gather(queue, Report(queue.name, stored=stored))

    async def place(self, queue: Queue, topic: Topic, index: int, offset: int) -> Place:
        """Ahead are the jobs of higher lanes, and those of its own that came earlier. Raises KafkaError."""
        place, arrived_ms = await self._peers.ask(
            self.leader(topic, index), Locate(queue.name, topic.id, index, offset)
        )
        place = replace(place, closed=topic.settings.get(CLOSED) or None)
        if place.state != "waiting":
            return place
        lane = queue.lane_of(topic.name)
        load = await self._gather(queue, Report(queue.name, lane, arrived_ms, (topic.id, index)))
        ahead = place.ahead + sum(each.waiting for each in load.partitions)
        per_s, limit = load.jobs_per_s, Policy.of(queue).rate
        if limit and load.workers:
            per_s = min(per_s or limit, limit)
        return replace(place, ahead=ahead, wait_s=ahead / per_s if per_s else None)

    def leader(self, topic: Topic, index: int) -> int:
        if (node := self._replicas.who_leads(topic, index)[0]) == NOBODY:
            raise KafkaError(ErrorCode.LEADER_NOT_AVAILABLE, f"{topic.name}-{index} has no leader")
        return node

    async def _gather(self, queue: Queue, call: Report) -> QueueLoad:
        topics = [topic for name in queue.topics if (topic := self._cluster.topics.get(name))]
        leaders = {
            (t.name, index): self._replicas.who_leads(t, index)[0] for t in topics for index in range(t.partitions)
        }
        reports: dict[int, DeskReport] = {}

        async def ask(node: int) -> None:
            with suppress(KafkaError):
                reports[node] = await self._peers.ask(node, call)

        async with trio.open_nursery() as nursery:
            for node in sorted({*leaders.values(), self._cluster.node_id} - {NOBODY}):
                nursery.start_soon(ask, node)
        loads = {(each.topic, each.partition): each for report in reports.values() for each in report.partitions}
        return QueueLoad(
            [loads[each] for each in leaders if each in loads],
            [each for each in leaders if each not in loads],
            sorted({worker for report in reports.values() for worker in report.workers}),
            sum(report.jobs_per_s for report in reports.values()),
        )
