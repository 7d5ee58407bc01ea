"""What brokers ask each other about queues."""

from collections.abc import Awaitable
from typing import Annotated, Any, Protocol, TypeAlias, TypeVar

import msgspec

from logbroker.coordinators.queues.ledger import Change, Contents, Term
from logbroker.wire.own import OwnCall
from logbroker.wire.queue_calls import PartitionLoad, Place
from logbroker.wire.schema import Uuid

T = TypeVar("T")
_LedgerName: TypeAlias = Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{32}/[0-9a-f]{32}/[0-9]{1,10}\Z")]


class Peers(Protocol):
    """Either call raises KafkaError, within a few seconds. The broker that is asked may be this one."""

    def ask(self, node: int, call: OwnCall[T]) -> Awaitable[T]: ...

    def ask_home(self, queue_id: Uuid, call: OwnCall[T]) -> Awaitable[T]:
        """Asks the broker that keeps the queue's ledgers."""


# For a queue's home.


class Claim(OwnCall[Contents]):
    name = "peer.queue.claim"
    ledger: _LedgerName
    term: Term
    revision: int


class Entry(msgspec.Struct, array_like=True):
    ledger: _LedgerName
    claim: int
    sequence: int
    change: Change


class Write(OwnCall[list[int]]):
    """Gives an error code for each entry."""

    name = "peer.queue.write"
    entries: list[Entry]


class Erase(OwnCall[None]):
    name = "peer.queue.erase"
    ledgers: list[_LedgerName]


class Permit(OwnCall[tuple[int, float]]):
    """How many jobs may be handed out, and in how many seconds."""

    name = "peer.queue.permit"
    queue_id: Uuid
    wanted: Annotated[int, msgspec.Meta(ge=0)]
    rate: Annotated[int, msgspec.Meta(ge=1)]


# For a partition's leader.


class TopLane(OwnCall[int | None]):
    """The highest lane in which the broker has jobs for its workers."""

    name = "peer.queue.top_lane"
    queue: str


class Bury(OwnCall[None]):
    """Appends dead letters, and returns once they are committed."""

    name = "peer.queue.bury"
    topic_id: Uuid
    partition: int
    batch: bytes


class DeskReport(msgspec.Struct):
    partitions: list[PartitionLoad]
    workers: list[str]
    jobs_per_s: float


class Report(OwnCall[DeskReport]):
    """In `lane`, only what arrived before `arrived_ms` counts as waiting. Lower lanes are then left out."""

    name = "peer.queue.report"
    queue: str
    lane: int | None = None
    arrived_ms: int = 0
    but: tuple[Uuid, int] | None = None
    """A partition to leave out."""
    stored: bool = False


class Locate(OwnCall[tuple[Place, int]]):
    """A job's place within its own partition, and when it arrived."""

    name = "peer.queue.locate"
    queue: str
    topic_id: Uuid
    partition: int
    offset: int


class Reset(OwnCall[None]):
    name = "peer.queue.reset"
    queue: str
    topic_id: Uuid
    partition: int
    offset: int


PEER_CALLS: tuple[type[OwnCall[Any]], ...] = (Claim, Write, Erase, Permit, TopLane, Bury, Report, Locate, Reset)
