"""What brokers ask each other about lag. Times travel as ages, so that no two brokers' clocks are compared."""

from typing import Any

import msgspec

from logbroker.coordinators.lag.trail import Motion
from logbroker.coordinators.lag.verdict import Standing
from logbroker.wire.own import OwnCall
from logbroker.wire.schema import Uuid


class Position(msgspec.Struct, array_like=True, gc=False):
    offset: int
    """Negative if none is committed."""
    out: Motion
    lost: int = 0
    lost_before: int = 0


class Reader(msgspec.Struct, array_like=True):
    group: str
    members: int
    topics: dict[Uuid, dict[int, Position]]


class Readers(msgspec.Struct):
    groups: list[Reader]
    coordinated: list[int]
    """The partitions of the groups' topic that this speaks for."""


class FindReaders(OwnCall[Readers]):
    """For a coordinator. It is refused while any of its groups is loading. None is all."""

    name = "peer.lag.readers"
    group: str | None = None


class NoteTrims(OwnCall[list[int]]):
    """For a coordinator. Once the losses are stored, it gives the partitions of the groups' topic that it has."""

    name = "peer.lag.trims"
    log_start_offsets: list[tuple[Uuid, int, int]]


class Behind(msgspec.Struct, array_like=True, gc=False):
    """What a partition holds from some offset on."""

    lost_before: int
    """As `Log.lost_before`."""
    depth: int
    in_per_s: float
    age_s: float = 0
    event_age_s: float | None = 0
    density: float = 1
    """Records for each offset. A coordinator sees a group's pace only in offsets."""


class LookBehind(OwnCall[list[dict[int, Behind]]]):
    """For a leader, which leaves out the partitions that it cannot speak for.

    Each entry is one group's offsets in a topic. Only the oldest of its records is given an `event_age_s`.
    """

    name = "peer.lag.behind"
    entries: list[tuple[Uuid, dict[int, int]]]


class QueueStanding(msgspec.Struct, array_like=True):
    workers: list[str]
    topics: dict[Uuid, dict[int, Standing]]


class WeighQueues(OwnCall[dict[str, QueueStanding]]):
    """Of the partitions that the broker leads. None is all queues."""

    name = "peer.lag.queues"
    queue: str | None = None


LAG_CALLS: tuple[type[OwnCall[Any]], ...] = (FindReaders, NoteTrims, LookBehind, WeighQueues)
