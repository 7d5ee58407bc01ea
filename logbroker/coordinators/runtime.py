"""Hosts one kind of machine on the partitions of one internal topic that this broker leads."""

import logging
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Generic

import trio

from logbroker.coordinators.machine import Event, MachineT, Restore, Stored, T
from logbroker.coordinators.replies import Reply
from logbroker.coordinators.shard import RETRY_S, Shard
from logbroker.coordinators.state_log import StateLog
from logbroker.metadata.cluster import Cluster
from logbroker.metadata.model import Broker, Topic
from logbroker.metadata.topics import ensure_internal
from logbroker.replication.leader import Leader
from logbroker.replication.replicas import Replicas
from logbroker.wire.checksum import crc32c
from logbroker.wire.errors import ErrorCode, KafkaError

LOAD_PATIENCE_S = 1.0
"""Most loads are over sooner than a client that was told "loading" would ask again, so it is worth waiting."""
MAX_RETRY_S = 30.0

logger = logging.getLogger(__name__)


def partition_for(name: str, partitions: int) -> int:
    """Part of the stored format: a change would strand every existing name."""
    return crc32c(name.encode()) % partitions


@dataclass(frozen=True)
class Service(Generic[MachineT]):
    topic: str
    partitions: int
    """For a topic that does not exist yet."""
    kinds: Mapping[str, type[Stored]]
    restore: Restore[MachineT]
    loaded: Callable[[], None] = lambda: None
    """Called whenever a partition starts to take writes."""
    placed_by: Callable[[str], str] = str
    """The part of a name that picks its partition."""
    kept: Callable[[str, MachineT], None] = lambda name, machine: None
    """Called after each turn of a machine that exists, and when it is restored. Its records may not be committed."""


@dataclass
class _Term(Generic[MachineT]):
    """This broker's leadership of one partition, for one leader epoch."""

    replica: Leader
    scope: trio.CancelScope = field(default_factory=trio.CancelScope)
    tried_loading: trio.Event = field(default_factory=trio.Event)
    shard: Shard[MachineT] | None = None


class Runtime(Generic[MachineT]):
    def __init__(
        self, service: Service[MachineT], cluster: Cluster, replicas: Replicas, wall_clock: Callable[[], int]
    ) -> None:
        self._service = service
        self._cluster = cluster
        self._replicas = replicas
        self._wall_clock = wall_clock
        self._terms: dict[int, _Term[MachineT]] = {}
        self._nursery: trio.Nursery

    async def run(self, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        async with trio.open_nursery() as self._nursery:
            await self._catch_up()
            task_status.started()
            while True:
                self._follow_leadership()
                await self._replicas.changed()

    async def locate(self, names: Iterable[str]) -> list[Broker | None]:
        """The broker that hosts each name, if one does. Creates the topic if need be, or raises KafkaError."""
        topic = await ensure_internal(self._cluster, self._service.topic, self._service.partitions)
        await self._catch_up()
        leaders = [self._replicas.who_leads(topic, index)[0] for index in range(topic.partitions)]
        brokers = self._cluster.known_brokers()
        return [brokers.get(leaders[self._index_for(name, topic)]) for name in names]

    def submit(self, name: str, event: Event[MachineT, T]) -> Reply[T]:
        """Runs the event on the name's machine before returning. Every KafkaError comes through the reply."""
        reply = Reply[T]()
        try:
            if (topic := self._topic) is None:
                raise KafkaError(ErrorCode.NOT_COORDINATOR)
            shard = self._shard(topic, self._index_for(name, topic))
        except KafkaError as error:
            reply.give(error)
        else:
            shard.submit(name, event, reply)
        return reply

    async def submit_each(self, events: Iterable[tuple[str, Event[MachineT, T]]]) -> list[Reply[T]]:
        """As `submit`, for any number of names. It waits for nothing, but lets other tasks run in between."""
        replies: list[Reply[T]] = []
        for name, event in events:
            replies.append(self.submit(name, event))
            await trio.lowlevel.checkpoint()
        return replies

    def names(self) -> list[str]:
        """Those that are loaded here."""
        return [name for term in self._terms.values() if term.shard for name in term.shard.names()]

    def rivals_of(self, name: str) -> dict[str, MachineT]:
        """As `Shard.rivals_of`. They are only to be looked at. Raises KafkaError."""
        return self._shard(topic, self._index_for(name, topic)).rivals_of(name) if (topic := self._topic) else {}

    async def survey(self, view: Callable[[str, MachineT], T]) -> Callable[[], Awaitable[list[T]]]:
        """Looks at every machine here, and returns the wait for the results. Raises KafkaError if any is missing."""
        replies = []
        if topic := self._topic:
            # By the metadata, so that a partition which is offline here is an error and not a gap.
            for index in range(topic.partitions):
                if self._replicas.who_leads(topic, index)[0] == self._cluster.node_id:
                    replies.append(Reply[list[T]]())
                    self._shard(topic, index).survey(view, replies[-1])
                    await trio.lowlevel.checkpoint()

        async def results() -> list[T]:
            return [result for reply in replies for result in await reply.result()]

        return results

    @property
    def _topic(self) -> Topic | None:
        return self._cluster.topics.get(self._service.topic)

    def _index_for(self, name: str, topic: Topic) -> int:
        return partition_for(self._service.placed_by(name), topic.partitions)

    def _shard(self, topic: Topic, index: int) -> Shard[MachineT]:
        try:
            replica = self._replicas.leader(topic, index)
        except KafkaError as error:
            ours = self._replicas.who_leads(topic, index)[0] == self._cluster.node_id
            code = ErrorCode.COORDINATOR_NOT_AVAILABLE if ours else ErrorCode.NOT_COORDINATOR
            raise KafkaError(code, error.message) from None
        term = self._terms.get(index)
        if term is None or term.shard is None or term.replica is not replica:
            raise KafkaError(ErrorCode.COORDINATOR_LOAD_IN_PROGRESS)
        return term.shard

    async def _catch_up(self) -> None:
        with trio.move_on_after(LOAD_PATIENCE_S):
            await self._replicas.settled()
            self._follow_leadership()
            for term in list(self._terms.values()):
                if not term.tried_loading.is_set():
                    await term.tried_loading.wait()

    def _follow_leadership(self) -> None:
        led = {replica.index: replica for replica in self._replicas.led(self._topic)} if self._topic else {}
        for index, term in list(self._terms.items()):
            if term.replica is not led.get(index):
                self._terms.pop(index).scope.cancel()
        for index, replica in led.items():
            if index not in self._terms:
                self._terms[index] = _Term(replica)
                self._nursery.start_soon(self._lead, self._terms[index])

    async def _lead(self, term: _Term[MachineT]) -> None:
        title = f"{self._service.topic}-{term.replica.index}"
        retry_s = RETRY_S
        with term.scope:
            # An earlier leader may have acknowledged records that are still above our high watermark.
            await _all_committed(term.replica)
            while True:
                try:
                    doubt = await self._serve(term, writable=True)
                    logger.warning("%s takes no writes until its last ones are committed: %s", title, doubt)
                    await self._serve(term, writable=False)
                    retry_s = RETRY_S
                except KafkaError as error:
                    logger.error("cannot load %s: %s", title, error)
                    term.tried_loading.set()
                    await trio.sleep(retry_s)
                    retry_s = min(2 * retry_s, MAX_RETRY_S)
                    await _all_committed(term.replica)

    async def _serve(self, term: _Term[MachineT], writable: bool) -> KafkaError | None:
        """Serves what is committed: if writable until a write is in doubt, and otherwise until none is."""
        log = StateLog(term.replica, self._wall_clock)
        await log.load(self._service.kinds)
        shard = Shard(term.replica, log, self._service.restore, self._service.kept, self._wall_clock, writable)
        await shard.restore_all()
        term.shard = shard
        term.tried_loading.set()
        doubt = None
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(shard.keep_time)
                if writable:
                    self._service.loaded()
                    doubt = await shard.release_replies()
                else:
                    await trio.sleep(RETRY_S)
                    await _all_committed(term.replica)
                nursery.cancel_scope.cancel()
        finally:
            term.shard = None
            shard.close(KafkaError(ErrorCode.NOT_COORDINATOR))
        return doubt


async def _all_committed(replica: Leader) -> None:
    while replica.high_watermark < replica.log_end_offset:
        try:
            await replica.committed(replica.log_end_offset)
        except KafkaError:
            await trio.sleep(RETRY_S)
