"""The checkpoint: a log's state at a synced point, from which recovery starts."""

from pathlib import Path

import msgspec

from logbroker.partition.cleaning import Cleaning
from logbroker.partition.disk import Disk
from logbroker.partition.epochs import EpochStart
from logbroker.partition.folder import FORMAT_VERSION
from logbroker.partition.index import Point
from logbroker.partition.producers import ProducerState
from logbroker.partition.sealed import read_sealed, write_sealed
from logbroker.partition.transactions import TransactionState

_NAME = "checkpoint"


class Checkpoint(msgspec.Struct, frozen=True):
    log_start_offset: int
    segment: int
    """The base offset of the segment that `point` lies in."""
    point: Point
    index_entries: int
    """How many of that segment's index entries lie before `point`."""
    epochs: tuple[EpochStart, ...]
    producers: dict[int, ProducerState]
    committed_offset: int = 0
    """The high watermark was at least this."""
    transactions: TransactionState = msgspec.field(default_factory=TransactionState)
    dropped_records: int = 0
    """As `Log.dropped_records`."""
    cleaning: Cleaning = msgspec.field(default_factory=Cleaning)
    blank_offsets: int = 0
    """As `Log.blank_offsets`."""
    starts_afresh: bool = False
    """Every segment in the folder is to go, and an empty one is to take their place."""


def read_checkpoint(disk: Disk, folder: Path) -> Checkpoint | None:
    return read_sealed(disk, folder / _NAME, Checkpoint, FORMAT_VERSION)


def write_checkpoint(disk: Disk, folder: Path, checkpoint: Checkpoint) -> None:
    write_sealed(disk, folder / _NAME, checkpoint, FORMAT_VERSION)
