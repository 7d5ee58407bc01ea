"""Our own calls behind `lb backup`. docs/backup.md says why they come in this order."""

from typing import Annotated, Literal, NamedTuple, TypeAlias

import msgspec

from logbroker.wire.own import OwnCall
from logbroker.wire.schema import Uuid

MAX_PAUSE_S = 10
"""For which a broker holds commits back, should the backup that asked for that fall silent."""

Token: TypeAlias = Annotated[bytes, msgspec.Meta(min_length=16, max_length=16)]
"""Names one cut, on every broker."""
Offset: TypeAlias = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]
Stage: TypeAlias = Literal["transactions", "positions", "records"]
STAGES: tuple[Stage, ...] = ("transactions", "positions", "records")


class Metadata(msgspec.Struct):
    cluster_id: str
    revision: int
    shared_store: bool
    entries: dict[str, bytes]
    """As they are stored, but for the cluster's own key, which holds the brokers' secret."""


class ReadMetadata(OwnCall[Metadata]):
    """The answer has every change that was stored before the call, whichever broker gives it."""

    name = "backup.metadata"


class BeginCut(OwnCall[None]):
    """Returns once what the broker has acknowledged is committed, where it can be."""

    name = "backup.begin"
    token: Token


class Edge(msgspec.Struct, array_like=True, gc=False):
    """One partition at the cut."""

    topic_id: Uuid
    index: int
    leader_epoch: int
    start_offset: int = 0
    end_offset: int = 0
    compacted_offset: int = 0
    size: int = 0
    blank_offsets: int = 0
    dropped_records: int = 0
    repaired_ms: int | None = None
    """When it last lost records in a repair."""


class CutLogs(OwnCall[list[Edge]]):
    """Cuts that stage's partitions which the broker leads, and keeps them from being compacted until they are read.

    From the first stage until `ResumeCommits`, no transaction that the broker coordinates begins to show as committed.
    """

    name = "backup.cut"
    token: Token
    stage: Stage


class ResumeCommits(OwnCall[None]):
    """Is refused if they went on earlier."""

    name = "backup.resume"
    token: Token


class Tip(NamedTuple):
    """The last batch of a copy."""

    base_offset: Offset
    next_offset: Offset
    leader_epoch: int
    crc: int | None
    """None for a compacted one, which need not be the same on each replica."""


class CompareTip(OwnCall[bool]):
    """Whether the log goes on from that batch, as far as can still be told."""

    name = "backup.compare"
    token: Token
    topic_id: Uuid
    index: int
    tip: Tip


class Stretch(msgspec.Struct, omit_defaults=True):
    arrivals: list[tuple[int, int]] = []
    """For the response's batches, if it has any: the arrival time from each of some offsets on."""
    starts_segment: bool = False
    trimmed_to: int | None = None
    """The log now starts there, past the offset that was asked for."""


class ReadCut(OwnCall[Stretch]):
    """Whole batches of one segment, from the one that holds `offset`. A read at the cut lets compaction go on.

    This call and `CompareTip` are refused with UNKNOWN_TOPIC_ID if the topic has been deleted.
    """

    name = "backup.read"
    token: Token
    topic_id: Uuid
    index: int
    offset: Offset


class EndCut(OwnCall[None]):
    name = "backup.end"
    token: Token
