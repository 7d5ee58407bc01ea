"""Opening a partition's folder after any stop. It cuts a torn tail, and nothing else. Everything here blocks."""

import logging
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from logbroker.partition import index
from logbroker.partition.aborts import remove_other_shelves
from logbroker.partition.checkpoint import Checkpoint, read_checkpoint, write_checkpoint
from logbroker.partition.cleaning import Cleaning
from logbroker.partition.disk import File
from logbroker.partition.draft import remove_draft
from logbroker.partition.epochs import Epochs
from logbroker.partition.files import OpenFiles
from logbroker.partition.index import Point
from logbroker.partition.listing import list_segments, mark_of
from logbroker.partition.producers import Producers
from logbroker.partition.scanning import CHUNK_BYTES, Damage, intact_batches
from logbroker.partition.segment import Segment, segment_named
from logbroker.partition.transactions import Transactions
from logbroker.wire.batch import COMPACTED, BatchHeader
from logbroker.wire.markers import read_marker

logger = logging.getLogger(__name__)


class LogState(msgspec.Struct):
    """All of it is synced."""

    segments: list[Segment]
    log_start_offset: int
    producers: Producers
    epochs: Epochs
    checkpoint_offset: int
    committed_offset: int
    transactions: Transactions
    cleaning: Cleaning
    dropped_records: int = 0
    blank_offsets: int = 0


def recover(files: OpenFiles, folder: Path, existed: bool, latest_epoch: int, now_ms: int) -> LogState:
    """Starts a new log unless one `existed`. Raises Damage, with every record in place, if synced data is bad."""
    if not existed:
        files.disk.make_folder(folder)
    checkpoint = _usable_checkpoint(files, folder)
    if checkpoint and checkpoint.starts_afresh:
        _start_afresh(files, folder, checkpoint)
    try:
        segments, replaced = list_segments(files, folder)
    except FileNotFoundError:
        raise Damage(folder, 0, "is missing,") from None
    if not segments:
        if checkpoint or existed:
            raise Damage(folder, checkpoint.log_start_offset if checkpoint else 0, "has lost its segments")
        segments = [Segment(folder, 0)]
    if not existed:
        for path in (segments[0].path, segments[0].index_path):
            files.lease(path, create=True).release()
    first = segments[0]
    # With neither of these, nothing says how far the log was synced, so no part of it may be taken for a torn tail.
    may_cut = checkpoint is not None or first.index_path.name in files.disk.names(folder)
    checkpoint = checkpoint or Checkpoint(first.base_offset, first.base_offset, first.start, 0, (), {})
    if first.base_offset > checkpoint.log_start_offset:
        logger.warning("%s: the segments before offset %d are gone", folder, first.base_offset)
    recovery = _Recovery(files, checkpoint, may_cut, latest_epoch, now_ms)
    # Segments wholly before the log's start are what an interrupted trim left behind.
    start = max((s.base_offset for s in segments if s.base_offset <= checkpoint.log_start_offset), default=0)
    recovery.run(folder, [segment for segment in segments if segment.base_offset >= start])
    _finish_compaction(files, folder, recovery.state, replaced)
    for segment in segments:
        if segment.base_offset < start:
            remove_segment(files, segment)
    if existed:
        # A killed process may have made a cut that is not durable, and which a power cut must not undo later.
        with files.lease(recovery.state.segments[-1].path) as file:
            file.sync()
        files.disk.sync_folder(folder)
        remove_other_shelves(files.disk, folder, checkpoint.transactions.shelves)
    return recovery.state


def remove_segment(files: OpenFiles, segment: Segment) -> None:
    files.remove(segment.path)
    files.remove(segment.index_path)
    files.disk.sync_folder(segment.path.parent)  # One at a time, so that a power cut leaves no hole.


def _usable_checkpoint(files: OpenFiles, folder: Path) -> Checkpoint | None:
    try:
        return read_checkpoint(files.disk, folder)
    except ValueError as error:
        logger.error("%s: the checkpoint is damaged (%s); reading every segment to rebuild it", folder, error)
        return None


def _start_afresh(files: OpenFiles, folder: Path, checkpoint: Checkpoint) -> None:
    files.disk.sync_folder(folder)  # A killed process may not have made that checkpoint durable.
    for name in files.disk.names(folder):
        if segment_named(folder, name):
            files.remove(folder / name)
    files.lease(Segment(folder, checkpoint.segment).path, create=True).release()
    files.disk.sync_folder(folder)
    write_checkpoint(files.disk, folder, replace(checkpoint, starts_afresh=False))


def _finish_compaction(files: OpenFiles, folder: Path, state: LogState, replaced: list[Segment]) -> None:
    """The checkpoint may be older than the last swap."""
    if offset := max(segment.compacted_offset for segment in state.segments):
        state.cleaning = state.cleaning.reaching(offset)
        state.transactions.forget_compacted(offset, state.transactions.aborts.shelves_from(files.disk, folder, offset))
    if replaced:
        files.disk.sync_folder(folder)  # What replaced them may not have a durable name yet.
    for segment in replaced:
        remove_segment(files, segment)
    remove_draft(files.disk, folder)


class _Recovery:
    def __init__(self, files: OpenFiles, checkpoint: Checkpoint, may_cut: bool, latest_epoch: int, now_ms: int) -> None:
        self._files = files
        self._checkpoint = checkpoint
        self._may_cut = may_cut
        self._latest_epoch = latest_epoch
        self._now_ms = now_ms
        producers, epochs = Producers(checkpoint.producers), Epochs(checkpoint.epochs)
        self.state = LogState(
            [],
            checkpoint.log_start_offset,
            producers,
            epochs,
            checkpoint.point.offset,
            checkpoint.committed_offset,
            Transactions(checkpoint.transactions),
            checkpoint.cleaning,
        )
        self.state.dropped_records, self.state.blank_offsets = checkpoint.dropped_records, checkpoint.blank_offsets

    def run(self, folder: Path, segments: list[Segment]) -> None:
        kept = self.state.segments
        for segment in segments:
            if kept and segment.base_offset != kept[-1].end.offset:
                break
            self._load(segment)
            kept.append(segment)
        last, torn = kept[-1], segments[len(kept) :]
        reached = [self._checkpoint.point.offset, self.state.log_start_offset, self.state.cleaning.compacted_offset]
        reached += (segment.compacted_offset for segment in kept)
        if last.end.offset < max(reached) or any(not self._may_cut or mark_of(self._files, s) for s in torn):
            raise Damage(last.path, last.end.offset, "is damaged, or the next segment is missing,")
        if kept[0].base_offset > self.state.log_start_offset:
            self.state.log_start_offset, self.state.blank_offsets = kept[0].base_offset, 0

        # Nothing was changed until here, where all that is bad is known to be unsynced.
        for segment in reversed(torn):
            logger.warning("%s: removing this unsynced segment, which follows a torn write", segment.path)
            remove_segment(self._files, segment)
        unsettled = [segment for segment in kept if self._is_unsettled(segment)]
        if unsettled:
            self._files.disk.sync_folder(folder)
            self._files.disk.sync_folder(folder.parent)
        for segment in unsettled:
            self._settle(segment)

    def _load(self, segment: Segment) -> None:
        mark = mark_of(self._files, segment)
        with self._files.lease(segment.path) as file:
            size = file.size()
            if segment.base_offset < self._checkpoint.segment and mark and mark.position == size:
                self._resume(segment, mark, None)
            elif segment.base_offset == self._checkpoint.segment and (mark or not size):
                self._resume(segment, self._checkpoint.point, self._checkpoint.index_entries)
            if segment.size < size:
                self._scan(segment, file, size, mark)
        synced_bytes = size if not self._may_cut else mark.position if mark else 0
        if not synced_bytes <= segment.size <= size:
            raise Damage(segment.path, segment.end.offset, "is cut short" if segment.size >= size else "is damaged")

    def _resume(self, segment: Segment, point: Point, entries: int | None) -> None:
        """Takes the segment up to `point` on trust."""
        if point.position:
            with self._files.lease(segment.index_path, create=True) as index_file:
                segment.end = point
                segment.stored_entries = index.count_entries(index_file) if entries is None else entries
                segment.first_arrival_ms = (index.read_entry(index_file, 0) or point).arrival_ms
                segment.last_entry = index.read_entry(index_file, max(0, segment.stored_entries - 1))

    def _scan(self, segment: Segment, file: File, size: int, mark: Point | None) -> None:
        entries = self._surviving_entries(segment)
        arrivals = {entry.position: entry.arrival_ms for entry in entries}
        last_indexed = max(arrivals, default=-1)
        ahead = sorted([*entries, mark] if mark else entries, reverse=True)
        for header, batch in intact_batches(file, segment.size, segment.end.offset, size):
            position = segment.size
            while ahead and ahead[-1].position <= position:
                ahead.pop()
            if ahead and ahead[-1].disputes(position, header.leader_epoch):
                break
            # An arrival that was not recorded is taken as late as it can have been, so that nothing expires early.
            if position <= last_indexed and (position or position in arrivals):
                arrival_ms = arrivals.get(position, segment.end.arrival_ms)
            else:
                arrival_ms = mark.arrival_ms if mark and position < mark.position else self._now_ms
            if not self._replay(header, batch, arrival_ms):
                break
            segment.note(header, arrival_ms)

    def _surviving_entries(self, segment: Segment) -> list[Point]:
        with suppress(FileNotFoundError), self._files.lease(segment.index_path) as index_file:
            return list(index.entries_from(index_file, segment.stored_entries, index.count_entries(index_file)))
        return []

    def _replay(self, header: BatchHeader, batch: memoryview, arrival_ms: int) -> bool:
        """False if the batch's epoch, which its CRC leaves out, cannot be right."""
        if header.base_offset < self._checkpoint.point.offset:
            return True
        if not max(0, self.state.epochs.latest) <= header.leader_epoch <= self._latest_epoch:
            return False
        self.state.epochs = self.state.epochs.noting(header.leader_epoch, header.base_offset)
        self.state.producers.note(header, arrival_ms, marker := read_marker(header, batch))
        self.state.transactions.note(header, marker)
        if header.attributes & COMPACTED:
            self.state.cleaning = self.state.cleaning.reaching(header.next_offset)
        return True

    def _is_unsettled(self, segment: Segment) -> bool:
        with self._files.lease(segment.path) as file:
            torn = file.size() > segment.size
        return torn or bool(segment.unstored_entries) or segment.end.offset > self._checkpoint.point.offset

    def _settle(self, segment: Segment) -> None:
        """Cuts the torn tail, and syncs what is left before anyone is served from it."""
        mark = mark_of(self._files, segment)
        with self._files.lease(segment.path) as file:
            if torn_bytes := file.size() - segment.size:
                logger.warning("%s: cutting %d torn bytes at offset %d", segment.path, torn_bytes, segment.end.offset)
                file.truncate(segment.size)
            # After a failed sync the kernel may hold pages that it calls clean but never wrote. Writing them again
            # makes this sync a real one.
            unproven = segment.size if segment.end.offset <= self._checkpoint.point.offset else 0
            for position in range(mark.position if mark else unproven, segment.size, CHUNK_BYTES):
                file.write(position, file.read(position, CHUNK_BYTES))
            file.sync()
        view = segment.view()
        try:
            view.store_index(self._files)
            with self._files.lease(segment.index_path) as index_file:
                index.keep_entries(index_file, view.entry_count)
                index_file.sync()
            segment.index_stored(view)
        except OSError as error:
            logger.warning("%s: cannot write the index, so it stays in memory: %s", segment.index_path, error)
