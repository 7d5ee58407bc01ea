"""A single node's metadata as a check sees it: what it says of each partition, and stand-ins for what it has lost."""

import os
from collections.abc import Collection, Mapping
from typing import TypeVar

from logbroker.metadata import model
from logbroker.metadata.cluster import encode
from logbroker.metadata.model import BrokerSettings, ClusterIdentity, Node, PartitionState, Queue, Topic, Value
from logbroker.metadata.sqlite import Row
from logbroker.partition.folder import Identity, PartitionId
from logbroker.wire import cbor

V = TypeVar("V")

ANY_EPOCH = 2**31 - 1
_EPOCH_AFTER_LOSS = 2**30


class Catalog:
    """With no rows, as in a cluster, it knows of no topic. It raises NewerFormat."""

    def __init__(self, rows: Mapping[str, Row]) -> None:
        self._rows = rows
        topics = (self._get(key, Topic) for key in rows if key.startswith("topics/"))
        self.topics = {topic.id: topic for topic in topics if topic}

    def is_deleted(self, partition: PartitionId) -> bool:
        return model.deleted_key(partition.topic_id) in self._rows

    def greatest_epoch(self, partition: PartitionId) -> int:
        state = self._get(model.partition_key(*partition), PartitionState)
        return state.leader_epoch if state else ANY_EPOCH

    def queue_names(self) -> dict[str, str]:
        """By id, in hexadecimal."""
        queues = (self._get(key, Queue) for key in self._rows if key.startswith("queues/"))
        return {queue.id.hex(): queue.name for queue in queues if queue}

    def identity(self) -> Identity | None:
        """That of the folder that this metadata was made in."""
        nodes = [node for key in self._rows if key.startswith("nodes/") and (node := self._get(key, Node))]
        return Identity(nodes[0].storage_id, self.cluster_id, nodes[0].id) if nodes and self.cluster_id else None

    @property
    def cluster_id(self) -> str | None:
        cluster = self._get(model.CLUSTER_KEY, ClusterIdentity)
        return cluster.id if cluster else None

    def stand_ins(self, identity: Identity, partitions: Collection[PartitionId]) -> dict[str, bytes]:
        """What lets a broker start and serve every partition, and delete nothing by a setting that it has forgotten."""
        values: dict[str, Value] = {model.settings_key(None): BrokerSettings({"log.retention.ms": "-1"})}
        if identity.cluster_id:
            values[model.CLUSTER_KEY] = ClusterIdentity(identity.cluster_id, os.urandom(32))
        if any(key.startswith("users/") for key in self._rows):  # It then takes --no-auth to open the node to all.
            values[model.LOGINS_KEY] = model.LoginsRequired()
        topics = dict(self.topics)
        for topic_id, number in sorted(p for p in partitions if p.topic_id not in topics and not self.is_deleted(p)):
            topic = topics[topic_id] = Topic(
                f"recovered-{topic_id.hex()}", topic_id, number + 1, {"retention.ms": "-1"}
            )
            values[model.topic_key(topic.name)] = topic
        me = identity.node_id
        for topic in topics.values():
            for number in range(topic.partitions):
                values[model.partition_key(topic.id, number)] = PartitionState((me,), (me,), me, _EPOCH_AFTER_LOSS)
        return {key: encode(value) for key, value in values.items() if key not in self._rows}

    def _get(self, key: str, kind: type[V]) -> V | None:
        return cbor.unpack(self._rows[key].value, kind, model.MODEL_VERSION) if key in self._rows else None
