"""The one record that is kept for each transactional id. docs/storage-format.md describes it."""

from enum import StrEnum
from typing import NamedTuple, TypeAlias

from logbroker.coordinators.machine import Key, Stored
from logbroker.wire.markers import NO_SERIAL
from logbroker.wire.schema import Uuid

Partition: TypeAlias = tuple[Uuid, int]


class Identity(NamedTuple):
    producer_id: int
    epoch: int


class State(StrEnum):
    """Kafka's names."""

    EMPTY = "Empty"
    ONGOING = "Ongoing"
    COMMITTING = "PrepareCommit"
    ABORTING = "PrepareAbort"
    COMMITTED = "CompleteCommit"
    ABORTED = "CompleteAbort"


class Standing(Stored, frozen=True):
    kind = "standing"
    version = 1

    holder: Identity
    timeout_ms: int
    changed_ms: int
    state: State = State.EMPTY
    former: Identity | None = None
    """What the same producer was called before its last bump, as it still is if it missed the reply."""
    serial: int = NO_SERIAL
    """Of the transaction under way, or else of the last."""
    began_ms: int = -1
    partitions: tuple[Partition, ...] = ()
    groups: tuple[str, ...] = ()
    revision: int = 0
    """Of the metadata. A broker that has seen this much, and lacks one of the topics, knows that it was deleted."""
    signer: Identity | None = None
    """What the markers of a decided transaction carry."""


STANDING_KEY: Key = (Standing.kind,)
KINDS = {Standing.kind: Standing}
