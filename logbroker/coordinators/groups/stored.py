"""The records of a group. Their kinds, keys and field names are a stored format, which docs/groups.md lists."""

import msgspec

from logbroker.coordinators.machine import Key, Stored
from logbroker.wire.schema import Uuid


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
    members: tuple[Member, ...]
    stored_ms: int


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


GENERATION_KEY: Key = (Generation.kind,)
KINDS: dict[str, type[Stored]] = {Generation.kind: Generation, Committed.kind: Committed}


def offset_key(topic_id: Uuid, partition: int) -> Key:
    return Committed.kind, topic_id, partition
