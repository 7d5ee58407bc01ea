"""Whether this broker still has what the in-sync sets say that it has, and whether the store is still up to date.

Both are settled at each start, before a log opens.
"""

import logging
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial

import trio
from msgspec.structs import replace

from logbroker.metadata.cluster import Cluster
from logbroker.metadata.model import Node, PartitionState, Topic, node_key, partition_key
from logbroker.metadata.store import CannotServe
from logbroker.partition.disk import Disk
from logbroker.partition.folder import DataFolder
from logbroker.partition.last_run import LastRun, read_last_run, write_last_run
from logbroker.replication import rules
from logbroker.wire.errors import KafkaError
from logbroker.wire.schema import Uuid

logger = logging.getLogger(__name__)

_STAMP_EVERY_S = 5
# The store's own revision shows nothing: lapsing leases and its other users raise it again after a restore.
_PLACES = ("topics/", "partitions/", "deleted/", "nodes/")


class Trust:
    def __init__(self, cluster: Cluster, disk: Disk, folder: DataFolder) -> None:
        self._cluster = cluster
        self._disk = disk
        self._folder = folder
        self._run = LastRun()
        self._writing = trio.Lock()
        self._stamp_is_due = trio.Event()
        self._stamp_is_due.set()

    async def check_store(self) -> None:
        """Raises CannotServe if the metadata is older than what this broker has acted on."""
        self._run = await self._disk.offload(partial(read_last_run, self._disk, self._folder))
        if self._node().stamp < self._run.stamp or self._cluster.newest_revision(_PLACES) < self._run.revision:
            advice = "It was restored from a snapshot, and its leader epochs are stale; see docs/cluster.md."
            raise CannotServe("etcd has gone back to an earlier revision than this broker has acted on", advice)

    async def confess(self) -> None:
        """Gives up this broker's place wherever it may have lost records. Raises KafkaError; it can be repeated."""
        cluster, me = self._cluster, self._cluster.this_broker
        await self._confess_repairs()
        if self.is_wiped():
            logger.warning("this is a new data folder for broker %d, which will copy its replicas again", me.id)
            # First disown the old folder, in case a process that has it is still alive somewhere.
            await self._change_node(lambda node: replace(node, storage_id=b""))
            await self._change_each(cluster.topics.values(), rules.disqualify)
        elif self._run.boot_id != self._disk.boot_id() and (relaxed := self._run.relaxed_topics) != ():
            logger.warning("the machine stopped while topics with lb.sync=interval may have had unsynced records")
            topics = [topic for topic in cluster.topics.values() if relaxed is None or topic.id in relaxed]
            await self._change_each(topics, rules.doubt)
            await self.note_all_synced()
        await self._change_node(lambda node: replace(node, storage_id=me.storage_id, rack=me.rack))
        cluster.observers.insert(0, self._observe)

    def is_wiped(self) -> bool:
        return not self._cluster.has_its_folder(self._cluster.this_broker)

    async def run(self) -> None:
        while self._folder.identity.shared_store:
            await self._stamp_is_due.wait()
            await self.stamp()
            await trio.sleep(_STAMP_EVERY_S)

    async def stamp(self) -> None:
        """Raises a count in the store and then on disk, so that a store put back to before now will be noticed."""
        if self._stamp_is_due.is_set() and self._folder.identity.shared_store:
            stamped, self._stamp_is_due = False, trio.Event()
            try:
                with suppress(KafkaError, OSError):
                    await self._change_node(lambda node: replace(node, stamp=node.stamp + 1))
                    await self._store(lambda run: replace(run, stamp=self._node().stamp))
                    stamped = True
            finally:
                if not stamped:
                    self._stamp_is_due.set()

    async def note_revision(self) -> None:
        """For a broker that must stop: a store that went back a moment ago is too recent for the stamp to show it."""
        if self._observe in self._cluster.observers and self._folder.identity.shared_store:
            await self._store(lambda run: replace(run, revision=self._cluster.newest_revision(_PLACES)))

    async def note_relaxed(self, topic_id: Uuid) -> None:
        """Must return before that topic acknowledges an unsynced record. Raises OSError."""

        def add(run: LastRun) -> LastRun:
            known = {topic for topic in run.relaxed_topics or () if topic in self._cluster.topics_by_id}
            return replace(run, boot_id=self._disk.boot_id(), relaxed_topics=tuple(sorted({*known, topic_id})))

        await self._store(add)

    async def note_all_synced(self) -> None:
        await self._store(lambda run: LastRun(stamp=run.stamp))

    async def _confess_repairs(self) -> None:
        """A sole replica keeps its place: no other could do better."""
        cluster = self._cluster

        def plan(key: str) -> PartitionState | None:
            state = cluster.get(key, PartitionState)
            is_shared = state and cluster.node_id in state.replicas and len(state.replicas) > 1
            return rules.disqualify(state, cluster.node_id) if state and is_shared else None

        if keys := [partition_key(*partition) for partition in self._run.repaired]:
            await cluster.change_each({key: partial(plan, key) for key in keys})
            await self._store(lambda run: replace(run, repaired=()))

    def _observe(self, keys: Iterable[str]) -> None:
        if self.is_wiped():
            cause = f"node id {self._cluster.node_id} has been taken over by a broker with another data folder"
            raise CannotServe(cause, "Give each broker a --node-id of its own.")
        if any(key.startswith(("partitions/", "topics/")) for key in keys):
            self._stamp_is_due.set()

    def _node(self) -> Node:
        me = self._cluster.this_broker
        return self._cluster.nodes.get(me.id) or Node(me.id, me.storage_id)

    async def _store(self, change: Callable[[LastRun], LastRun]) -> None:
        async with self._writing:
            if (run := change(self._run)) != self._run:
                await self._disk.offload(partial(write_last_run, self._disk, self._folder, run))
                self._run = run

    async def _change_node(self, change: Callable[[Node], Node]) -> None:
        def plan() -> Node | None:
            node = change(self._node())
            return None if node == self._cluster.nodes.get(node.id) else node

        await self._cluster.change_each({node_key(self._cluster.node_id): plan})

    async def _change_each(
        self, topics: Iterable[Topic], rule: Callable[[PartitionState, int], PartitionState]
    ) -> None:
        cluster = self._cluster

        def plan(key: str) -> PartitionState | None:
            state = cluster.get(key, PartitionState)
            return rule(state, cluster.node_id) if state and cluster.node_id in state.replicas else None

        keys = [partition_key(topic.id, index) for topic in topics for index in range(topic.partitions)]
        await cluster.change_each({key: partial(plan, key) for key in keys})
