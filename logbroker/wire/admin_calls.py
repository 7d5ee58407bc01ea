"""Our own calls for looking after a cluster. The client hands their results to its user as they are."""

from typing import Annotated, TypeAlias

import msgspec

from logbroker.wire.own import OwnCall

_Rate: TypeAlias = Annotated[int, msgspec.Meta(ge=1, le=2**63 - 1)] | None


class BrokerStatus(msgspec.Struct, frozen=True):
    """`state` is "running", "stopping" or "down"."""

    id: int
    address: str | None
    rack: str | None
    state: str
    drained: bool
    replicas: int
    leaders: int


class PartitionStatus(msgspec.Struct, frozen=True):
    """`could_lead` have every committed record. While it is offline, `stale_ends` has the other copies' end offsets."""

    topic: str
    partition: int
    leader: int | None
    replicas: list[int]
    in_sync: list[int]
    min_in_sync: int
    adding: list[int]
    removing: list[int]
    could_lead: list[int]
    stale_ends: dict[int, int]
    why_offline: str | None


class ClusterStatus(msgspec.Struct, frozen=True):
    """An offline partition is not listed as under-replicated too. `move_rate` is in bytes a second."""

    offline: list[PartitionStatus]
    under_replicated: list[PartitionStatus]
    moving: list[PartitionStatus]
    brokers: list[BrokerStatus]
    move_rate: int


class Move(msgspec.Struct, frozen=True):
    """The first broker of each list is the preferred leader."""

    topic: str
    partition: int
    old: list[int]
    new: list[int]


class Election(msgspec.Struct, frozen=True):
    """Records from `end_offset` on are given up. The brokers in `absent` may have had some."""

    leader: int
    end_offset: int
    absent: list[int]


class Status(OwnCall[ClusterStatus]):
    name = "cluster-status"


class Drain(OwnCall[list[Move]]):
    name = "drain"

    node: int
    rate: _Rate = None


class Undrain(OwnCall[None]):
    name = "undrain"

    node: int


class Rebalance(OwnCall[list[Move]]):
    name = "rebalance"

    dry_run: bool = False
    rate: _Rate = None
    replicas: int = 1
    """Partitions with fewer gain as many."""


class ElectStale(OwnCall[Election]):
    name = "elect-stale"

    topic: str
    partition: int
    dry_run: bool = False
