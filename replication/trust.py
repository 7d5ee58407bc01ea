"""Whether this broker still has what the in-sync sets say that it has. Settled at each start, before a log opens."""

import logging
from collections.abc import Callable, Iterable
from functools import partial

import trio
from msgspec.structs import replace

from logbroker.metadata.cluster import Cluster, Edit
from logbroker.metadata.model import Node, PartitionState, Topic, node_key, partition_key
from logbroker.metadata.store import CannotServe
from logbroker.partition.disk import Disk
from logbroker.partition.folder import DataFolder
from logbroker.partition.last_run import LastRun, read_last_run, write_last_run
from logbroker.replication import rules
from logbroker.wire.schema import Uuid

logger = logging.getLogger(__name__)


class Trust:
    def __init__(self, cluster: Cluster, disk: Disk, folder: DataFolder) -> None:
        self._cluster = cluster
        self._disk = disk
        self._folder = folder
        self._run = LastRun()
        self._writing = trio.Lock()

    async def check_store(self) -> None:
        """Raises CannotServe if the metadata is older than what this broker has acted on."""
        self._run = await self._disk.offload(partial(read_last_run, self._disk, self._folder))
        if self._cluster.revision < self._run.revision:
            cause = f"etcd is at revision {self._cluster.revision}, and this broker has seen {self._run.revision}"
            advice = "It was restored from a snapshot, and its leader epochs are stale; see docs/cluster.md."
            raise CannotServe(cause, advice)

    async def confess(self) -> None:
        """Gives up this broker's place wherever it may have lost records. Raises KafkaError; it can be repeated."""
        cluster, me, boot_id = self._cluster, self._cluster.node_id, self._disk.boot_id()
        if self.is_wiped():
            logger.warning("this is a new data folder for broker %d, which will copy its replicas again", me)
            await self._change_each(cluster.topics.values(), rules.disqualify)
        elif self._run.boot_id != boot_id and self._run.relaxed_topics != ():
            logger.warning("the machine stopped while topics with lb.sync=interval may have had unsynced records")
            relaxed = self._run.relaxed_topics
            topics = [topic for topic in cluster.topics.values() if relaxed is None or topic.id in relaxed]
            await self._change_each(topics, rules.doubt)
            await self._store(replace(self._run, relaxed_topics=()))
        await cluster.change(self._plan_node)

    def is_wiped(self) -> bool:
        node = self._cluster.nodes.get(self._cluster.node_id)
        return node is not None and node.storage_id != self._folder.identity.storage_id

    async def note(self, relaxed_topics: Iterable[Uuid] = ()) -> None:
        """Must return before those topics acknowledge an unsynced record. Raises OSError."""
        known = {topic for topic in self._run.relaxed_topics or () if topic in self._cluster.topics_by_id}
        await self._store(self._current(tuple(sorted(known.union(relaxed_topics)))))

    async def note_all_synced(self) -> None:
        await self._store(self._current(()))

    def is_noted(self, relaxed_topic: Uuid) -> bool:
        return self._run.boot_id == self._disk.boot_id() and relaxed_topic in (self._run.relaxed_topics or ())

    def _current(self, relaxed_topics: tuple[Uuid, ...]) -> LastRun:
        revision = self._cluster.revision if self._folder.identity.shared_store else 0
        return LastRun(self._disk.boot_id() if relaxed_topics else "", relaxed_topics, revision)

    async def _store(self, run: LastRun) -> None:
        async with self._writing:
            if run != self._run:
                await self._disk.offload(partial(write_last_run, self._disk, self._folder, run))
                self._run = run

    def _plan_node(self) -> Edit:
        me, known = self._cluster.this_broker, self._cluster.nodes.get(self._cluster.node_id)
        node = Node(me.id, me.storage_id, me.rack, drained=known is not None and known.drained)
        return {} if node == known else {node_key(me.id): node}

    async def _change_each(
        self, topics: Iterable[Topic], rule: Callable[[PartitionState, int], PartitionState]
    ) -> None:
        cluster = self._cluster

        def plan(key: str) -> PartitionState | None:
            state = cluster.get(key, PartitionState)
            return rule(state, cluster.node_id) if state and cluster.node_id in state.replicas else None

        keys = [partition_key(topic.id, index) for topic in topics for index in range(topic.partitions)]
        await cluster.change_each({key: partial(plan, key) for key in keys})
