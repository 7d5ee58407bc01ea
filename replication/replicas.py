"""The replicas on this broker, kept in step with the metadata."""

import logging
import math
from functools import partial

import trio

from logbroker.metadata import settings
from logbroker.metadata.cluster import Cluster
from logbroker.metadata.model import DeletedTopic, Topic
from logbroker.metadata.setting import Layers
from logbroker.metadata.topics import plan_files_removed
from logbroker.partition.folder import PartitionId
from logbroker.partition.storage import Storage, WantedLog
from logbroker.replication.log_settings import log_settings
from logbroker.replication.replica import Replica
from logbroker.wire.errors import ErrorCode, KafkaError
from logbroker.wire.schema import Uuid

logger = logging.getLogger(__name__)

_RETRY_S = 5
_SETTLE_TIMEOUT_S = 30


class Replicas:
    def __init__(self, cluster: Cluster, storage: Storage) -> None:
        self.storage = storage
        self._cluster = cluster
        self._online: dict[tuple[Uuid, int], Replica] = {}
        self._offline: dict[tuple[Uuid, int], Exception] = {}
        self._applied: dict[Uuid, tuple[int, Layers]] = {}
        self._revision = -1
        self._changed = trio.Event()

    def leader(self, topic: Topic, index: int) -> Replica:
        """Raises KafkaError unless this broker leads the partition."""
        if replica := self._online.get((topic.id, index)):
            return replica
        if not 0 <= index < topic.partitions:
            raise KafkaError(ErrorCode.UNKNOWN_TOPIC_OR_PARTITION, f"topic {topic.name!r} has no partition {index}")
        if cause := self._offline.get((topic.id, index)):
            raise KafkaError(ErrorCode.KAFKA_STORAGE_ERROR, f"{topic.name}-{index} is offline: {cause}")
        raise KafkaError(ErrorCode.NOT_LEADER_OR_FOLLOWER)

    def led(self, topic: Topic) -> list[Replica]:
        return [replica for index in range(topic.partitions) if (replica := self._online.get((topic.id, index)))]

    def is_offline(self, topic: Topic, index: int) -> bool:
        return (topic.id, index) in self._offline

    async def changed(self) -> None:
        await self._changed.wait()

    async def settled(self) -> None:
        """Waits, within a bound, until the replicas match the metadata as it is now."""
        revision = self._cluster.revision
        with trio.move_on_after(_SETTLE_TIMEOUT_S):
            while self._revision < revision:
                await self.changed()

    async def run(self, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        """Has started once every partition is recovered."""
        await self._warn_of_strays()
        done = await self._reconcile()
        task_status.started()
        while True:
            with trio.move_on_after(math.inf if done else _RETRY_S):
                await self._cluster.reach(self._revision + 1)
            done = await self._reconcile()

    async def _warn_of_strays(self) -> None:
        known = self._cluster.topics_by_id.keys() | self._cluster.deleted_topics.keys()
        for partition in await self.storage.disk.offload(self.storage.folder.partitions):
            if partition.topic_id not in known:
                logger.warning("%s belongs to no topic, and is left alone", self.storage.folder.folder_of(partition))

    async def _reconcile(self) -> bool:
        """False if something failed that is worth trying again."""
        revision = self._cluster.revision
        deleted = [topic for topic in self._cluster.deleted_topics.values() if self._cluster.node_id in topic.nodes]
        for topic in deleted:
            self._close(topic)
        await self._open_missing()
        removed = [await self._remove_files(topic) for topic in deleted]
        self._revision = revision
        self._changed.set()
        self._changed = trio.Event()
        return all(removed) and not any(isinstance(cause, OSError) for cause in self._offline.values())

    async def _open_missing(self) -> None:
        missing: dict[PartitionId, WantedLog] = {}
        names: dict[PartitionId, str] = {}
        for topic in self._cluster.topics.values():
            layers = settings.layers(self._cluster, topic)
            if self._applied.get(topic.id) == (topic.partitions, layers):
                continue
            self._applied[topic.id] = topic.partitions, layers
            wanted = log_settings(layers)
            for index in range(topic.partitions):
                partition, state = PartitionId(topic.id, index), self._cluster.partition(topic.id, index)
                if replica := self._online.get(partition):
                    replica.configure(wanted)
                elif state.leader == self._cluster.node_id:
                    missing[partition], names[partition] = WantedLog(wanted, state.leader_epoch), topic.name
        if not missing:
            return
        for partition, log in (await self.storage.open(missing)).items():
            name, leader_epoch = names[partition], missing[partition].leader_epoch
            earlier = self._offline.pop(partition, None)
            if not isinstance(log, Exception):
                self._online[partition] = Replica(self.storage, log, partition.number, leader_epoch)
                continue
            self._offline[partition] = log
            if str(log) != str(earlier):
                logger.error("%s-%d is offline, and its files are left as they are: %s", name, partition.number, log)
            if isinstance(log, OSError):
                self._applied.pop(partition.topic_id, None)

    def _close(self, topic: DeletedTopic) -> None:
        self._applied.pop(topic.id, None)
        for index in range(topic.partitions):
            self._offline.pop((topic.id, index), None)
            if replica := self._online.pop((topic.id, index), None):
                replica.close()

    async def _remove_files(self, topic: DeletedTopic) -> bool:
        try:
            await self.storage.remove([PartitionId(topic.id, index) for index in range(topic.partitions)])
            await self._cluster.change(partial(plan_files_removed, self._cluster, topic))
        except (OSError, KafkaError) as error:
            logger.error("cannot finish deleting topic %s, and will try again: %s", topic.id.hex(), error)
            return False
        return True
