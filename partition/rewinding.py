"""Changing a closed log's files to agree with its leader's. Everything here blocks, and recovery comes next.

A crash at any step leaves a log that is whole: the old one, a prefix of it, or the new one.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from logbroker.partition import index
from logbroker.partition.checkpoint import Checkpoint, write_checkpoint
from logbroker.partition.cleaning import Cleaning, Edition, Repair
from logbroker.partition.epochs import EpochStart
from logbroker.partition.files import OpenFiles
from logbroker.partition.index import Point
from logbroker.partition.producers import ProducerState
from logbroker.partition.scanning import Damage, intact_batches
from logbroker.partition.segment import Segment, SegmentView
from logbroker.partition.transactions import Transactions, TransactionState, cut_off
from logbroker.wire.batch import CONTROL, BatchHeader
from logbroker.wire.markers import read_marker


class Prefix(msgspec.Struct, frozen=True):
    """What a log knows of its records before `offset`, without those records."""

    offset: int
    epochs: tuple[EpochStart, ...]
    producers: dict[int, ProducerState]
    dropped_records: int = 0
    edition: Edition | None = None
    """Of the batches that follow it."""
    repair: Repair | None = None


def truncate(
    files: OpenFiles,
    segments: Sequence[SegmentView],
    kept: Prefix,
    start: int,
    committed: int,
    transactions: TransactionState,
    cleaning: Cleaning,
) -> None:
    """Cuts off all from `kept.offset`, a boundary past any compacted batch. The segments must be synced."""
    folder, offset = segments[0].path.parent, kept.offset
    count = max(1, sum(segment.start.offset < offset for segment in segments))
    last = segments[count - 1]
    point = _point_at(files, last, offset)
    producers = _with_next_sequences(files, segments[count - 1 :], point, kept.producers)
    producers = _with_serials_before(files, segments[count - 1 :], point, producers)
    transactions = _transactions_at(files, segments, offset, committed, transactions)
    with files.lease(last.index_path, create=True) as index_file:
        entries, _ = index.search(index_file, last.stored_entries, lambda entry: entry.offset < offset)
        checkpoint = Checkpoint(
            min(start, offset),
            last.start.offset,
            point,
            entries,
            kept.epochs,
            producers,
            min(committed, offset),
            transactions,
            kept.dropped_records,
            cleaning,
        )
        write_checkpoint(files.disk, folder, checkpoint)
        for segment in reversed(segments[count:]):
            for path in (segment.index_path, segment.path):  # The mark first, or the loss would look like damage.
                files.remove(path)
                files.disk.sync_folder(folder)
        index.write_mark(index_file, point)
        index.keep_entries(index_file, entries)
        index_file.sync()
    with files.lease(last.path) as file:
        file.truncate(point.position)
        file.sync()


def skip_to(files: OpenFiles, folder: Path, skipped: Prefix) -> None:
    """Makes the log an empty one that starts at `skipped.offset`. Recovery removes the segments."""
    checkpoint = Checkpoint(
        skipped.offset,
        skipped.offset,
        Segment(folder, skipped.offset).start,
        0,
        skipped.epochs,
        skipped.producers,
        dropped_records=skipped.dropped_records,
        cleaning=Cleaning(source=skipped.edition, repair=skipped.repair),
        starts_afresh=True,
    )
    write_checkpoint(files.disk, folder, checkpoint)


def set_aside(files: OpenFiles, folder: Path, destination: Path) -> None:
    """Moves whatever is in the folder to a new one, for an admin to inspect."""
    disk = files.disk
    disk.make_folder(folder)
    for made in (destination.parent, destination):
        disk.make_folder(made)
        disk.sync_folder(made.parent)
    for name in reversed(disk.names(folder)):
        files.rename(folder / name, destination / name)
    disk.sync_folder(destination)
    disk.sync_folder(folder)


def _with_next_sequences(
    files: OpenFiles, segments: Sequence[SegmentView], cut: Point, producers: dict[int, ProducerState]
) -> dict[int, ProducerState]:
    """A producer that is left with no remembered batch goes on from its first batch after the cut."""
    emptied = {producer_id: state for producer_id, state in producers.items() if state.has_no_batch}
    found = {}
    for header, _ in _batches_after(files, segments, cut) if emptied else ():
        if not header.attributes & CONTROL and (state := emptied.pop(header.producer_id, None)):
            found[header.producer_id] = state.expecting(header.producer_epoch, header.base_sequence)
    return producers | found


def _with_serials_before(
    files: OpenFiles, segments: Sequence[SegmentView], cut: Point, producers: dict[int, ProducerState]
) -> dict[int, ProducerState]:
    """Each marker that is cut off must be taken again, and a producer's state knows only of its last."""
    found: dict[int, ProducerState] = {}
    for header, batch in _batches_after(files, segments, cut):
        marker, state = read_marker(header, batch), producers.get(header.producer_id)
        if marker and state and marker.producer_id not in found:
            found[marker.producer_id] = state._replace(serial=marker.serial - 1, marker_offset=-1)
    return producers | found


def _batches_after(
    files: OpenFiles, segments: Sequence[SegmentView], cut: Point
) -> Iterator[tuple[BatchHeader, memoryview]]:
    """Those that are intact. The rest are being cut off anyway."""
    for segment, start in zip(segments, [cut, *(later.start for later in segments[1:])], strict=True):
        with files.lease(segment.path) as file:
            yield from intact_batches(file, start.position, start.offset, segment.end.position)


def _transactions_at(
    files: OpenFiles, segments: Sequence[SegmentView], offset: int, committed: int, state: TransactionState
) -> TransactionState:
    """Those that were open at `offset` are found by reading from where the oldest of them can have begun."""
    # Of the transactions whose markers were committed, nothing is remembered. Only an election with loss cuts those.
    start = Transactions(state).stable_offset(offset) if offset >= committed else 0
    replayed = Transactions()
    for header, batch in _batches_between(files, segments, start, offset):
        replayed.note(header, read_marker(header, batch))
    return cut_off(state, offset, replayed.open)


def _batches_between(
    files: OpenFiles, segments: Sequence[SegmentView], offset: int, stop_offset: int
) -> Iterator[tuple[BatchHeader, memoryview]]:
    for segment in segments:
        if max(offset, segment.start.offset) >= (stop := min(stop_offset, segment.end.offset)):
            continue
        point = segment.search(files, lambda entry: entry.offset <= offset)
        reached = point.offset
        with files.lease(segment.path) as file:
            for header, batch in intact_batches(file, point.position, point.offset, segment.end.position):
                if header.base_offset >= stop:
                    break
                if (reached := header.next_offset) > offset:
                    yield header, batch
        if reached < stop:
            raise Damage(segment.path, reached)


def _point_at(files: OpenFiles, segment: SegmentView, offset: int) -> Point:
    kept = Segment(segment.path.parent, segment.start.offset)
    kept.end = point = segment.search(files, lambda entry: entry.offset < offset)
    with files.lease(segment.path) as file:
        for header, _ in intact_batches(file, point.position, point.offset, segment.end.position):
            if header.next_offset > offset:
                break
            kept.note(header, point.arrival_ms)
    if kept.end.offset != offset:
        raise Damage(segment.path, kept.end.offset)
    return kept.end
