"""One queue on this broker: its workers, and a source for each of its partitions that is led here."""

import logging
import math
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

import msgspec
import trio

from logbroker.coordinators.deadlines import LATE_S
from logbroker.coordinators.queues.cache import Chunks
from logbroker.coordinators.queues.dead_letters import Undertaker
from logbroker.coordinators.queues.dispatch import Dispatcher
from logbroker.coordinators.queues.jobs import Jobs
from logbroker.coordinators.queues.peer_calls import Peers
from logbroker.coordinators.queues.policy import Policy
from logbroker.coordinators.queues.runs import State
from logbroker.coordinators.queues.scribe import Scribe
from logbroker.coordinators.queues.sharing import OtherLanes, Permits
from logbroker.coordinators.queues.source import STORE_TIMEOUT_S, Source
from logbroker.coordinators.queues.workers import Delivery, Partition, Presence, Take, Worker, token_of
from logbroker.metadata.cluster import Cluster
from logbroker.metadata.model import NOBODY, Queue
from logbroker.replication.replicas import Replicas
from logbroker.wire.errors import ErrorCode, KafkaError
from logbroker.wire.queue_calls import Acknowledgement

logger = logging.getLogger(__name__)

_LOOK_AT_CLOCK_EVERY_S = 5
_RETRY_S = 0.5
_AFTER_A_BUG_S = 30
_LONGEST_DELIVERY_S = 2 * STORE_TIMEOUT_S


class Surroundings(msgspec.Struct, frozen=True):
    cluster: Cluster
    replicas: Replicas
    peers: Peers
    chunks: Chunks
    wall_clock: Callable[[], int]


class Desk:
    def __init__(self, queue: Queue, around: Surroundings, nursery: trio.Nursery) -> None:
        self.queue = queue
        self.policy = Policy.of(queue)
        self.sources: dict[Partition, Source] = {}
        self.workers: dict[str, Worker] = {}
        self._around = around
        self._nursery = nursery
        self._woken = trio.Event()
        self._closed = False
        self._claiming: set[Source] = set()
        self._burying: set[Source] = set()
        self._scribe = Scribe(queue.id, around.cluster, around.peers, self.sources.values)
        self._undertaker = Undertaker(around.cluster, around.replicas, around.peers, around.wall_clock)
        self.dispatcher = Dispatcher(
            self.sources.values(),
            self.workers.values(),
            around.wall_clock,
            OtherLanes(queue.name, around.peers, self._leaders_of_higher_lanes, nursery, self._wake),
            Permits(queue.id, around.peers, nursery, self._wake),
        )
        self.update(queue)
        nursery.start_soon(self._run)

    def update(self, queue: Queue) -> None:
        """Follows the queue's settings, and which of its partitions are led here."""
        if is_changed := queue is not self.queue:
            self.queue, self.policy = queue, Policy.of(queue)
        cluster, replicas = self._around.cluster, self._around.replicas
        topics = [topic for name in queue.topics if (topic := cluster.topics.get(name))]
        led = {(topic.id, leader.index): (topic, leader) for topic in topics for leader in replicas.led(topic)}
        for partition, source in list(self.sources.items()):
            if partition not in led or led[partition][1] is not source.leader:
                self.sources.pop(partition).close()
                is_changed = True
        for partition, (topic, leader) in led.items():
            if partition not in self.sources:
                self.sources[partition] = Source(queue, topic, leader, self._around.chunks, self._wake)
                is_changed = True
        for source in self.sources.values():
            source.lane = queue.lane_of(source.topic.name)
            if source.jobs:
                source.jobs.policy = self.policy
        if is_changed or self.dispatcher.takes:  # Those may be waiting on a higher lane, whose leader has changed.
            self._wake()

    def close(self) -> None:
        self._closed = True
        while self.sources:
            self.sources.popitem()[1].close()
        for worker in list(self.workers.values()):
            self.dismiss(worker)
        self._wake()

    def source(self, partition: Partition) -> Source:
        """Raises KafkaError unless the partition is the queue's, and is led here."""
        topic = self._around.cluster.topic_by_id(partition[0])
        leader = self._around.replicas.leader(topic, partition[1])
        if partition not in self.sources or self.sources[partition].leader is not leader:
            if topic.name not in self.queue.topics or self._closed:
                message = f"topic {topic.name!r} does not feed queue {self.queue.name!r}"
                raise KafkaError(ErrorCode.UNKNOWN_TOPIC_OR_PARTITION, message)
            self.update(self.queue)
        return self.sources[partition]

    def attend(self, worker_id: str, presence: Presence) -> Worker:
        """The worker, which from now on is dismissed when this connection closes. Raises KafkaError."""
        worker = self.workers.get(worker_id)
        if worker is None or worker.presence is not presence:
            presence.check_room(worker_id)
            if worker is None:
                worker = self.workers[worker_id] = Worker(worker_id, token_of(worker_id), presence)
            self._part_from_connection(worker)
            worker.presence, presence.workers[worker] = presence, self.dismiss
        return worker

    def dismiss(self, worker: Worker) -> None:
        """Frees its jobs at once. Their attempts count."""
        if self.workers.get(worker.id) is worker:
            del self.workers[worker.id]
            self._part_from_connection(worker)
            for source in self.sources.values():
                if source.jobs:
                    source.jobs.free_all_of(worker.token, self._around.wall_clock())
            self._wake()

    def detach(self, worker: Worker, presence: Presence) -> None:
        """Forgets it, unless it has moved to another connection. Its locks stay, and it can still settle them."""
        if self.workers.get(worker.id) is worker and worker.presence is presence:
            del self.workers[worker.id]
            self._part_from_connection(worker)

    def take(self, worker: Worker, max_jobs: int, max_bytes: int, wait_s: float) -> Take:
        """Puts the worker in line. An earlier request of its own that still waits is ended."""
        for earlier in worker.presence.takes:
            if earlier.worker is worker:
                earlier.ended.set()
        take = Take(worker, max_jobs, max_bytes, wait_s, self._keep_locked, self._take_back)
        self.dispatcher.takes.append(take)
        self._wake()
        return take

    def acknowledge(
        self, worker_id: str, source: Source, acknowledgements: Sequence[Acknowledgement]
    ) -> Callable[[], Awaitable[None]]:
        """Takes effect now, for all or for none, and returns the wait until that is durable. Both raise KafkaError."""
        source.current().acknowledge(token_of(worker_id), acknowledgements, self._around.wall_clock())
        return partial(source.stored, source.mark())

    def _wake(self) -> None:
        self._woken.set()

    def _part_from_connection(self, worker: Worker) -> None:
        worker.presence.workers.pop(worker, None)
        for take in [take for take in worker.presence.takes if take.worker is worker]:
            take.abandon()

    def _keep_locked(self, delivery: Delivery) -> bool:
        """Returns whether all its jobs are still its worker's."""
        runs = delivery.runs
        return delivery.mark[0].keep_locked(runs, self._around.wall_clock()) == sum(run.size for run in runs)

    def _take_back(self, delivery: Delivery) -> None:
        delivery.mark[0].take_back(delivery.runs, self._around.wall_clock())
        self._wake()

    async def _run(self) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._keep_at, self._scribe.run)
            await self._keep_at(partial(self._serve, nursery))
            nursery.cancel_scope.cancel()

    async def _keep_at(self, task: Callable[[], Awaitable[None]]) -> None:
        while not self._closed:
            try:
                await task()
            except Exception:
                name = self.queue.name
                logger.exception("queue %r failed, and goes back to its stored state", name, extra={"group": name})
                self._reload()
                await trio.sleep(_RETRY_S)

    def _reload(self) -> None:
        for source in self.sources.values():
            source.lose_claim()

    async def _serve(self, nursery: trio.Nursery) -> None:
        clock = self._around.wall_clock
        due_s, clock_offset_s = math.inf, clock() / 1000 - trio.current_time()
        while not self._closed:
            now_s, now_ms = trio.current_time(), clock()
            jump_s = now_ms / 1000 - now_s - clock_offset_s
            was_away = now_s > due_s + LATE_S or jump_s > LATE_S
            if jump_s < -LATE_S:
                self._reload()  # That cuts the waits that would now be too long.
            clock_offset_s = now_ms / 1000 - now_s
            self._woken = trio.Event()
            for source in list(self.sources.values()):
                self._tend(source, nursery, now_ms, was_away)
            await self.dispatcher.serve()
            self._scribe.wake()  # Only now, so that an acknowledgement and the next jobs share a sync.
            due_s = now_s if await self._read_on(now_ms) else self._next_deadline_s(now_ms)
            with trio.move_on_at(due_s):
                await self._woken.wait()
            due_s = max(due_s, now_s)

    async def _read_on(self, now_ms: int) -> bool:
        """Returns whether it read. If it can, it leaves that until the workers have their replies and are busy."""
        due = [source for source in self.sources.values() if source.wants_reading(now_ms)]
        can_wait = due and self.dispatcher.deadline_s > trio.current_time()
        if can_wait and any(source.is_storing for source in self.sources.values()):
            due = [source for source in due if source.is_running_low]
        for source in due:
            await trio.lowlevel.checkpoint()
            if source.wants_reading(now_ms):
                await source.read_on(now_ms)
        return bool(due)

    def _tend(self, source: Source, nursery: trio.Nursery, now_ms: int, was_away: bool) -> None:
        if (jobs := source.jobs) is None:
            if source not in self._claiming and not source.leader.closed:
                self._claiming.add(source)
                nursery.start_soon(self._load, source)
            return
        if was_away:
            jobs.restart_locks(now_ms)
        if (expiry_ms := jobs.runs.earliest_ms(State.HELD)) is not None and expiry_ms <= now_ms:
            for delivery in self._on_their_way(jobs):
                jobs.keep_locked(delivery.runs, now_ms)
            jobs.expire_locks(now_ms)
        if jobs.runs.counts[State.DYING] and source not in self._burying:
            self._burying.add(source)
            nursery.start_soon(self._bury, source)

    def _on_their_way(self, jobs: Jobs) -> list[Delivery]:
        since_s = trio.current_time() - _LONGEST_DELIVERY_S
        takes = (take for each in self.workers.values() for take in each.presence.takes if take.worker is each)
        return [each for take in takes if (each := take.deliveries.get(jobs)) and each.began_s > since_s]

    def _next_deadline_s(self, as_of_ms: int) -> float:
        now_s, now_ms = trio.current_time(), self._around.wall_clock()
        deadline_s = self.dispatcher.deadline_s
        for source in self.sources.values():
            if (time_ms := source.next_time_ms(as_of_ms)) is not None:
                deadline_s = min(deadline_s, now_s + min(max(time_ms - now_ms, 1) / 1000, _LOOK_AT_CLOCK_EVERY_S))
        return deadline_s

    async def _load(self, source: Source) -> None:
        try:
            if contents := await self._scribe.claim(source):
                await source.open(contents, lambda: self.policy, self._around.cluster.random, self._around.wall_clock())
        except Exception:
            source.logger.exception("cannot load %s", source.title)
            await trio.sleep(_AFTER_A_BUG_S)
        self._claiming.remove(source)
        self._wake()

    async def _bury(self, source: Source) -> None:
        told = ""
        while source.jobs and source.jobs.runs.counts[State.DYING]:
            try:
                await self._undertaker.bury_some(self.queue, source)
            except KafkaError as error:
                if error.message != told and source.jobs:
                    source.logger.warning("the dead letters of %s must wait: %s", source.title, told := error.message)
                await trio.sleep(_RETRY_S)
            except Exception:
                source.logger.exception("cannot write the dead letters of %s", source.title)
                await trio.sleep(_AFTER_A_BUG_S)
        self._burying.remove(source)

    def _leaders_of_higher_lanes(self) -> list[int]:
        cluster, replicas = self._around.cluster, self._around.replicas
        lowest = max((source.lane for source in self.sources.values()), default=0)
        topics = [topic for name in self.queue.lanes[:lowest] if (topic := cluster.topics.get(name))]
        nodes = {replicas.who_leads(topic, index)[0] for topic in topics for index in range(topic.partitions)}
        return sorted(nodes - {NOBODY, cluster.node_id})
