"""The records of a group. Their kinds, keys and field names are a stored format, which docs/groups.md lists."""

from typing import TypeAlias

import msgspec

from logbroker.coordinators.lag.trail import Trail
from logbroker.coordinators.machine import Key, Stored
from logbroker.wire.schema import Uuid

Partitions: TypeAlias = dict[Uuid, tuple[int, ...]]
"""Ascending indexes by topic id."""
Grants: TypeAlias = dict[Uuid, dict[int, int]]
"""By topic id and index, the member epoch at which a partition was given."""


class Member(msgspec.Struct, frozen=True, gc=False):
    id: str
    instance_id: str | None
    client_id: str
    client_host: str
    session_timeout_ms: int
    rebalance_timeout_ms: int
    protocols: tuple[tuple[str, bytes], ...]
    """Names and metadata, the most wanted first."""
    assignment: bytes = b""


class Generation(Stored, frozen=True):
    """A classic group, as it was when it last became stable or empty. Its key is its kind alone."""

    kind = "classic"
    version = 1

    generation: int
    protocol_type: str
    protocol: str | None
    leader: str | None
    """None with members means that a rebalance is due."""
    members: tuple[Member, ...]
    stored_ms: int


class Epochs(Stored, frozen=True):
    """A group under the consumer protocol. Its key is its kind alone, and each member has records of its own."""

    kind = "consumer"
    version = 1

    epoch: int
    assignment_epoch: int
    topics_hash: bytes | None
    """Of the ids and sizes of the topics that the targets cover, or None if a classic leader chose the targets."""
    stored_ms: int


class ConsumerMember(Stored, frozen=True):
    """What a member has said of itself."""

    kind = "consumer-member"
    version = 1

    id: str
    client_id: str
    client_host: str
    session_timeout_ms: int
    rebalance_timeout_ms: int
    instance_id: str | None = None
    rack_id: str | None = None
    topics: tuple[str, ...] = ()
    pattern: str = ""
    assignor: str | None = None
    protocols: tuple[tuple[str, bytes], ...] = ()
    """As in `Member`, for one that speaks the classic protocol."""
    user: str = ""
    """Whose rights limit the pattern. Empty on a broker without logins."""

    @property
    def is_classic(self) -> bool:
        return bool(self.protocols)


class Target(Stored, frozen=True):
    """What a member is to have. One that is to have nothing has no such record."""

    kind = "consumer-target"
    version = 1

    partitions: Partitions


class Holding(Stored, frozen=True):
    """What a member has, and so what no other may be given."""

    kind = "consumer-holding"
    version = 1

    epoch: int
    previous_epoch: int
    assigned: Grants = msgspec.field(default_factory=dict)
    revoking: Grants = msgspec.field(default_factory=dict)
    """It has been told to let go of these, and has yet to say that it has."""


class ShareMember(Stored, frozen=True):
    """A Kafka share consumer. Its group has no record of its own, being a queue."""

    kind = "share-member"
    version = 1

    id: str
    client_id: str
    client_host: str
    topics: tuple[str, ...]
    assigned: dict[Uuid, int]
    """How many partitions each topic had when the member was last told."""
    epoch: int
    previous_epoch: int
    rack_id: str | None = None


class Committed(Stored, frozen=True):
    """A group's position in one partition."""

    kind = "offset"
    version = 1

    offset: int
    committed_ms: int
    leader_epoch: int = -1
    metadata: str = ""
    retention_ms: int | None = None
    """Only old versions of OffsetCommit can choose their own."""
    trail: Trail = ()
    lost: int = 0
    """Records that were trimmed while the offset was before them."""
    lost_before: int = 0
    """The log start offset up to which `lost` has counted."""


class Pending(Stored, frozen=True):
    """A position that is committed only if its producer's transaction is."""

    kind = "pending"
    version = 1

    serial: int
    order: int
    """Of two for the same partition, the later has the greater."""
    position: Committed


GENERATION_KEY: Key = (Generation.kind,)
EPOCHS_KEY: Key = (Epochs.kind,)
_ALL: tuple[type[Stored], ...] = (Generation, Epochs, ConsumerMember, Target, Holding, ShareMember, Committed, Pending)
KINDS = {each.kind: each for each in _ALL}


def member_key(kind: type[ConsumerMember | Target | Holding | ShareMember], member_id: str) -> Key:
    return kind.kind, member_id


def offset_key(topic_id: Uuid, partition: int) -> Key:
    return Committed.kind, topic_id, partition
