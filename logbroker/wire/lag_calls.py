"""Our own call about lag. Any broker takes it, and the client hands its result to its user as it is."""

from typing import Literal, TypeAlias

import msgspec

from logbroker.wire.own import OwnCall
from logbroker.wire.schema import Uuid

LagState: TypeAlias = Literal["idle", "keeping-up", "draining", "falling-behind", "stalled"]


class Lag(msgspec.Struct, frozen=True):
    """How far one group or queue is behind in one topic."""

    group: str
    topic: str
    kind: Literal["group", "queue"]
    depth: int
    """Records that are not yet processed."""
    age_s: float
    """Since the oldest of them arrived; 0 with none."""
    event_age_s: float | None
    """Since that record's timestamp; 0 with none, and None if it has no timestamp."""
    in_per_s: float
    out_per_s: float
    eta_s: float | None
    """Until the depth is 0 at these rates; None if it never would be."""
    lost: int
    """Records that were removed before they were processed."""
    state: LagState
    members: int
    unavailable: list[int]
    """Partitions that the figures leave out, because no broker could speak for them."""


class CountBehind(OwnCall[dict[int, int]]):
    """The committed records from an offset on, by partition. One that no broker can speak for is left out."""

    name = "lag.count"
    topic_id: Uuid
    offsets: dict[int, int]


class MeasureLag(OwnCall[list[Lag]]):
    """By group, then topic. A `group` that is neither a group nor a queue gives GROUP_ID_NOT_FOUND."""

    name = "lag.measure"
    group: str | None = None
