"""The checkpoint: a log's state at a synced point, from which recovery starts."""

from pathlib import Path

import msgspec

from logbroker.partition.cleaning import Cleaning
from logbroker.partition.disk import Disk
from logbroker.partition.epochs import EpochStart
from logbroker.partition.folder import FORMAT_VERSION
from logbroker.partition.index import OFFSETS, Point
from logbroker.partition.producers import ProducerState
from logbroker.partition.sealed import read_sealed, write_sealed
from logbroker.partition.transactions import TransactionState
from logbroker.wire.batch import HEADER_BYTES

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
    """As `read_sealed`. One whose numbers no log could have counts as damaged."""
    checkpoint = read_sealed(disk, folder / _NAME, Checkpoint, FORMAT_VERSION)
    if checkpoint and not _is_sound(checkpoint):
        raise ValueError("its numbers are impossible")
    return checkpoint


def _is_sound(checkpoint: Checkpoint) -> bool:
    point, cleaning = checkpoint.point, checkpoint.cleaning
    offsets = [checkpoint.log_start_offset, cleaning.compacted_offset]
    offsets += [cleaning.clean_offset, *(each.first_offset for each in checkpoint.transactions.open.values())]
    return (
        point.is_sound
        and 0 <= checkpoint.segment <= point.offset
        and 0 <= checkpoint.committed_offset <= point.offset
        and 0 <= checkpoint.index_entries <= point.position // HEADER_BYTES
        and all(offset in OFFSETS for offset in offsets)
        and all(0 <= epoch < 2**31 and offset in OFFSETS for epoch, offset in checkpoint.epochs)
    )


def write_checkpoint(disk: Disk, folder: Path, checkpoint: Checkpoint) -> None:
    write_sealed(disk, folder / _NAME, checkpoint, FORMAT_VERSION)
