"""The values in the metadata store, and their keys."""

from typing import TypeAlias

import msgspec

from logbroker.wire.schema import Uuid

MODEL_VERSION = 1
GROUPS_TOPIC = "__consumer_offsets"
INTERNAL_TOPICS = frozenset({GROUPS_TOPIC, "__transaction_state", "__share_group_state"})


class Broker(msgspec.Struct, frozen=True):
    id: int
    host: str
    port: int
    rack: str | None = None


class ClusterIdentity(msgspec.Struct, frozen=True):
    id: str


class Topic(msgspec.Struct, frozen=True):
    name: str
    id: Uuid
    partitions: int
    settings: dict[str, str]

    @property
    def internal(self) -> bool:
        return self.name in INTERNAL_TOPICS


class PartitionState(msgspec.Struct, frozen=True):
    replicas: tuple[int, ...]
    in_sync: tuple[int, ...]
    leader: int
    leader_epoch: int


class DeletedTopic(msgspec.Struct, frozen=True):
    """The only authority to remove a topic's files. It lasts until each of `nodes` has done so."""

    id: Uuid
    partitions: int
    nodes: tuple[int, ...]


class BrokerSettings(msgspec.Struct, frozen=True):
    settings: dict[str, str]


class ProducerIds(msgspec.Struct, frozen=True):
    next: int


Value: TypeAlias = ClusterIdentity | Topic | PartitionState | DeletedTopic | BrokerSettings | ProducerIds

CLUSTER_KEY = "cluster"
PRODUCER_IDS_KEY = "producer-ids"
KINDS: dict[str, type[Value]] = {
    CLUSTER_KEY: ClusterIdentity,
    PRODUCER_IDS_KEY: ProducerIds,
    "topics": Topic,
    "partitions": PartitionState,
    "deleted": DeletedTopic,
    "settings": BrokerSettings,
}
"""The kind of value under each key's first part."""


def topic_key(name: str) -> str:
    return f"topics/{name}"


def partition_key(topic_id: Uuid, index: int) -> str:
    return f"partitions/{topic_id.hex()}/{index}"


def deleted_key(topic_id: Uuid) -> str:
    return f"deleted/{topic_id.hex()}"


def settings_key(node_id: int | None) -> str:
    return f"settings/{'default' if node_id is None else node_id}"
