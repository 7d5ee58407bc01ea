"""The values in the metadata store, and their keys."""

from hashlib import sha256
from typing import NamedTuple, TypeAlias
from urllib.parse import quote

import msgspec

from logbroker.wire import acls, scram
from logbroker.wire.schema import Uuid
from logbroker.wire.topic_names import INTERNAL_TOPICS

MODEL_VERSION = 1
NOBODY = -1


class Broker(msgspec.Struct, frozen=True):
    """A running process. The key is held, and so goes a few seconds after the process does."""

    id: int
    host: str
    port: int
    rack: str | None = None
    incarnation: int = 0
    """New at each start."""
    storage_id: bytes = b""
    stopping: bool = False


class Node(msgspec.Struct, frozen=True):
    """A member of the cluster, running or not."""

    id: int
    storage_id: bytes
    """Of the data folder that the partitions' in-sync sets speak of."""
    rack: str | None = None
    drained: bool = False
    """It is given no replicas."""
    stamp: int = 0
    """Raised as the metadata changes, and copied to the node's disk, which then shows up a store that is older."""


class ClusterIdentity(msgspec.Struct, frozen=True):
    id: str
    secret: bytes
    """Brokers prove to each other that they know it."""


class Topic(msgspec.Struct, frozen=True):
    name: str
    id: Uuid
    partitions: int
    settings: dict[str, str]

    @property
    def internal(self) -> bool:
        return self.name in INTERNAL_TOPICS


class Queue(msgspec.Struct, frozen=True, omit_defaults=True):
    """Topics are known by name, so one that is made again goes on feeding the queue."""

    name: str
    id: Uuid
    lanes: tuple[str, ...] = ()
    """The highest first."""
    subscribed: tuple[str, ...] = ()
    """Other topics that share consumers have asked for. Together they make one more lane, the lowest."""
    settings: dict[str, str] = {}
    redriven: tuple[tuple[Uuid, int, int], ...] = ()
    """For partitions of the dead-letter topic: the offset before which all has been sent back."""

    @property
    def topics(self) -> tuple[str, ...]:
        return self.lanes + self.subscribed

    def lane_of(self, topic: str) -> int:
        return self.lanes.index(topic) if topic in self.lanes else len(self.lanes)


class LogEnd(NamedTuple):
    """Of two logs that were both candidates, the one with the greater end has all that the other has committed."""

    epoch: int
    offset: int


class PartitionState(msgspec.Struct, frozen=True, omit_defaults=True):
    replicas: tuple[int, ...]
    """The preferred leader first. During a move, the new set and then those in `removing`."""
    in_sync: tuple[int, ...]
    leader: int
    leader_epoch: int
    incarnation: int = 0
    """The leader's. A restarted broker does not go on with its epoch, as its log may have become shorter."""
    eligible: tuple[int, ...] = ()
    """Those that left the in-sync set after the high watermark had stopped, and so hold every committed record."""
    unsure: tuple[int, ...] = ()
    """Those that would be in sync or eligible, had they not perhaps lost unsynced records."""
    ends: dict[int, LogEnd] = {}
    """While nobody can lead, how far each running replica's log goes."""
    adding: tuple[int, ...] = ()
    removing: tuple[int, ...] = ()
    successor: int = NOBODY
    """Whom an admin has asked the leader to hand over to."""

    @property
    def target(self) -> tuple[int, ...]:
        """The replicas once any move is over."""
        return tuple(node for node in self.replicas if node not in self.removing)

    @property
    def candidates(self) -> tuple[int, ...]:
        """Those that can lead with no loss, in the order in which they try."""
        return tuple(node for group in (self.in_sync, self.eligible) for node in self.replicas if node in group)

    def is_led_by(self, broker: Broker | None) -> bool:
        # With no follower to differ from, a restart needs no new epoch, and so no write to the store.
        sole = len(self.replicas) == 1
        return broker is not None and broker.id == self.leader and (sole or broker.incarnation == self.incarnation)


class DeletedTopic(msgspec.Struct, frozen=True):
    """The only authority to remove a topic's files. It lasts until each of `nodes` has done so."""

    id: Uuid
    partitions: int
    nodes: tuple[int, ...]


class BrokerSettings(msgspec.Struct, frozen=True):
    settings: dict[str, str]


Entity: TypeAlias = tuple[tuple[str, str | None], ...]
"""Whom a quota is for: Kafka's entity types in sorted order, each with a name, or None for the default."""


class Quota(msgspec.Struct, frozen=True):
    entity: Entity
    values: dict[str, float]


class User(msgspec.Struct, frozen=True):
    name: str
    keys: tuple[scram.Keys, ...]
    """At most one for each mechanism, and those set last first."""


class LoginsRequired(msgspec.Struct, frozen=True):
    """Present while the cluster is served with `--auth`."""


class ProducerIds(msgspec.Struct, frozen=True):
    next: int


Value: TypeAlias = (
    Broker
    | Node
    | ClusterIdentity
    | Topic
    | Queue
    | Quota
    | User
    | LoginsRequired
    | acls.Entry
    | PartitionState
    | DeletedTopic
    | BrokerSettings
    | ProducerIds
)

ACLS_PREFIX = "acls/"
CLUSTER_KEY = "cluster"
LOGINS_KEY = "logins"
PRODUCER_IDS_KEY = "producer-ids"
USERS_PREFIX = "users/"
KINDS: dict[str, type[Value]] = {
    CLUSTER_KEY: ClusterIdentity,
    PRODUCER_IDS_KEY: ProducerIds,
    LOGINS_KEY: LoginsRequired,
    "brokers": Broker,
    "nodes": Node,
    "topics": Topic,
    "queues": Queue,
    "quotas": Quota,
    "users": User,
    "acls": acls.Entry,
    "partitions": PartitionState,
    "deleted": DeletedTopic,
    "settings": BrokerSettings,
}
"""The kind of value under each key's first part."""


def broker_key(node_id: int) -> str:
    return f"brokers/{node_id}"


def node_key(node_id: int) -> str:
    return f"nodes/{node_id}"


def topic_key(name: str) -> str:
    return f"topics/{name}"


def queue_key(name: str) -> str:
    return f"queues/{name}"


def quota_key(entity: Entity) -> str:
    return "quotas/" + ",".join(f"{kind}={quote(name or '', safe='')}" for kind, name in entity)


def user_key(name: str) -> str:
    return USERS_PREFIX + quote(name, safe="")


def acl_key(entry: acls.Entry) -> str:
    return ACLS_PREFIX + sha256(msgspec.json.encode(msgspec.structs.astuple(entry))).hexdigest()[:32]


def partition_key(topic_id: Uuid, index: int) -> str:
    return f"partitions/{topic_id.hex()}/{index}"


def partition_of(key: str) -> tuple[Uuid, int]:
    _, topic_id, index = key.split("/")
    return Uuid(bytes.fromhex(topic_id)), int(index)


def deleted_key(topic_id: Uuid) -> str:
    return f"deleted/{topic_id.hex()}"


def settings_key(node_id: int | None) -> str:
    return f"settings/{'default' if node_id is None else node_id}"
