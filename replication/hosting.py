"""Keeps the logs on disk in step with the metadata: opening, configuring, rewinding, repairing and removing them."""

import logging
import math
from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import trio

from logbroker.metadata import settings
from logbroker.metadata.cluster import Cluster
from logbroker.metadata.model import PartitionState, Topic, partition_key
from logbroker.metadata.topics import plan_files_removed
from logbroker.partition.folder import PartitionId
from logbroker.partition.rewinding import Prefix
from logbroker.partition.scanning import REPAIR_ADVICE, Damage, is_damage
from logbroker.partition.settings import LogSettings
from logbroker.partition.storage import WantedLog
from logbroker.replication.log_settings import log_settings, min_in_sync_setting
from logbroker.replication.repair import give_way
from logbroker.replication.replica import Replica
from logbroker.replication.replicas import Replicas
from logbroker.replication.trust import Trust
from logbroker.wire.errors import KafkaError
from logbroker.wire.schema import Uuid

logger = logging.getLogger(__name__)

_RETRY_S = 2
_OPEN_AT_ONCE = 500
"""They then take their roles in one step, of about 50 ms."""


class Hosting:
    def __init__(self, cluster: Cluster, replicas: Replicas, trust: Trust) -> None:
        self._cluster = cluster
        self._replicas = replicas
        self._storage = replicas.storage
        self._trust = trust
        self._applied: dict[str, Topic] = {}
        """Each topic as it was last configured."""
        self._stale = dict.fromkeys(cluster.topics)
        """The names of those to look at again."""
        self._settings: dict[Uuid, LogSettings] = {}
        self._failed: dict[PartitionId, Exception | None] = {}
        self._retry_at = math.inf
        cluster.observers.append(self._observe)

    async def run(self, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        """Has started once every partition is recovered."""
        for partition in await self._storage.disk.offload(self._storage.folder.partitions):
            if partition.topic_id in self._cluster.topics_by_id or partition.topic_id in self._cluster.deleted_topics:
                self._replicas.ask_for(partition)
            else:
                logger.warning("%s belongs to no topic, and is left alone", self._storage.folder.folder_of(partition))
        await self._work()
        task_status.started()
        while True:
            with trio.move_on_at(self._retry_at):
                await self._replicas.has_chores.wait()
            await self._work()

    async def _work(self) -> None:
        replicas, revision = self._replicas, self._cluster.revision
        replicas.has_chores = trio.Event()
        if trio.current_time() >= self._retry_at:
            replicas.chores, self._failed, self._retry_at = self._failed | replicas.chores, {}, math.inf
        await self._apply_settings()
        chores, replicas.chores = replicas.chores, {}
        for partition, chore in chores.items():
            if isinstance(chore, int | Prefix):
                await self._rewind(partition, chore)
            elif chore:
                await self._give_way(partition, chore)
        await self._remove([partition for partition in chores if not self._belongs(partition)])
        wanted = [partition for partition in chores if self._belongs(partition)]
        for start in range(0, len(wanted), _OPEN_AT_ONCE):
            await self._open(wanted[start : start + _OPEN_AT_ONCE])
        await self._finish_deletions()
        replicas.announce(revision)

    def _state(self, partition: PartitionId) -> PartitionState | None:
        topic = self._cluster.topics_by_id.get(partition.topic_id)
        return (
            self._cluster.get(partition_key(*partition), PartitionState)
            if topic and partition.number < topic.partitions
            else None
        )

    def _belongs(self, partition: PartitionId) -> bool:
        state = self._state(partition)
        return state is not None and self._cluster.node_id in state.replicas

    def _try_again(self, partition: PartitionId | None = None, damage: Exception | None = None) -> None:
        if partition:
            self._failed[partition] = damage
        self._retry_at = min(self._retry_at, trio.current_time() + _RETRY_S)

    def _observe(self, keys: Iterable[str]) -> None:
        for key in keys:
            if key.startswith("topics/"):
                self._stale[key.removeprefix("topics/")] = None
            elif key.startswith("settings/"):
                self._stale |= dict.fromkeys(self._cluster.topics)

    async def _apply_settings(self) -> None:
        stale, self._stale = self._stale, {}
        for name in stale:
            if (old := self._applied.pop(name, None)) and old.id not in self._cluster.topics_by_id:
                del self._settings[old.id]
                for index in range(old.partitions):
                    self._replicas.drop(partition := PartitionId(old.id, index))
                    self._replicas.ask_for(partition)
            if topic := self._cluster.topics.get(name):
                self._applied[name] = topic
                await self._configure(topic, log_settings(settings.layers(self._cluster, topic)))

    async def _configure(self, topic: Topic, wanted: LogSettings) -> None:
        if not wanted.sync_always:
            try:
                await self._trust.note_relaxed(topic.id)
            except OSError as error:
                logger.error(
                    "%s is synced at every write until this broker can record that it is not: %s", topic.name, error
                )
                wanted = replace(wanted, sync_always=True)
                self._stale[topic.name] = None
                self._try_again()
        self._settings[topic.id], setting = wanted, min_in_sync_setting(self._cluster, topic)
        for partition in (PartitionId(topic.id, index) for index in range(topic.partitions)):
            if replica := self._replicas.hosted.get(partition):
                replica.configure(wanted, setting)
                self._replicas.attention.now(replica)
            elif self._belongs(partition):
                self._replicas.ask_for(partition)

    async def _open(self, partitions: list[PartitionId]) -> None:
        replicas, wanted = self._replicas, {}
        for partition in partitions:
            state, damaged = self._state(partition), isinstance(replicas.offline.get(partition), Damage)
            in_use = partition in replicas.hosted or replicas.chores.get(partition) is not None
            if state and not (in_use or damaged) and partition.topic_id in self._settings:
                wanted[partition] = WantedLog(self._settings[partition.topic_id], state.leader_epoch)
        for partition, log in (await self._storage.open(wanted) if wanted else {}).items():
            earlier, state = replicas.offline.pop(partition, None), self._state(partition)
            if state is None or not self._belongs(partition):
                replicas.ask_for(partition)
                continue
            topic = self._cluster.topics_by_id[partition.topic_id]
            title = f"{topic.name}-{partition.number}"
            if not isinstance(log, Exception):
                replicas.add(
                    Replica(
                        self._cluster.node_id,
                        partition,
                        title,
                        topic.internal,
                        log,
                        state,
                        min_in_sync_setting(self._cluster, topic),
                    )
                )
                continue
            replicas.offline[partition] = log
            if str(log) != str(earlier):
                facts = {"topic": topic.name, "partition": partition.number}
                why = f"{log}. {REPAIR_ADVICE}" if is_damage(log) else log
                logger.error("%s is offline here, and its files are left as they are: %s", title, why, extra=facts)
            self._try_again(partition)
        for partition in partitions:
            if cause := replicas.offline.get(partition):
                await self._give_way(partition, cause)

    async def _give_way(self, partition: PartitionId, cause: Exception) -> None:
        try:
            await give_way(self._cluster, self._replicas, partition, cause)
        except (KafkaError, OSError):
            self._try_again(partition, cause)

    async def _rewind(self, partition: PartitionId, to: int | Prefix) -> None:
        folder = self._storage.folder.folder_of(partition)
        try:
            if isinstance(to, Prefix):
                logger.info(
                    "%s: the leader has removed what this copy needs next, so it starts afresh at %d", folder, to.offset
                )
                await self._storage.skip_to(partition, to)
            else:
                logger.info("%s: cutting off the records from offset %d, which the leader does not have", folder, to)
                await self._storage.truncate(partition, to)
        except Damage as damage:
            self._replicas.offline[partition] = damage
        except OSError as error:
            logger.error("%s: cannot follow the leader, and will try again: %s", folder, error)
            await trio.sleep(_RETRY_S / 10)

    async def _remove(self, partitions: list[PartitionId]) -> None:
        """Deletes files only where the metadata says in so many words that they are no longer wanted."""
        doomed = [p for p in partitions if self._state(p) or p.topic_id in self._cluster.deleted_topics]
        for partition in partitions:
            self._replicas.drop(partition)
            await self._storage.close_log(partition)
        try:
            await self._storage.remove(doomed)
        except OSError as error:
            logger.error("cannot remove replicas that are no longer wanted, and will try again: %s", error)
            for partition in doomed:
                self._try_again(partition)

    async def _finish_deletions(self) -> None:
        for topic in list(self._cluster.deleted_topics.values()):
            if self._cluster.node_id in topic.nodes and topic.id not in self._settings:
                try:
                    await self._storage.remove([PartitionId(topic.id, index) for index in range(topic.partitions)])
                    await self._cluster.change(partial(plan_files_removed, self._cluster, topic.id))
                except (OSError, KafkaError) as error:
                    logger.error("cannot finish deleting topic %s, and will try again: %s", topic.id.hex(), error)
                    self._try_again()
