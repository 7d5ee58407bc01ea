"""Writing new files for a damaged partition, beside the old ones: patched segments, indexes and all derived state."""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path

from msgspec.structs import replace

from logbroker.partition import aborts, index
from logbroker.partition.checkpoint import Checkpoint, write_checkpoint
from logbroker.partition.cleaning import Cleaning, Repair
from logbroker.partition.disk import Disk, File
from logbroker.partition.epochs import Epochs
from logbroker.partition.producers import Producers
from logbroker.partition.rebatching import MAX_SPAN, empty_batch
from logbroker.partition.scanning import CHUNK_BYTES, Damage, intact_batches
from logbroker.partition.segment import Segment, segment_named
from logbroker.partition.transactions import Transactions
from logbroker.verify.indexes import entries_in
from logbroker.verify.survey import Part, Survey, opened
from logbroker.verify.walking import Patch
from logbroker.wire.batch import COMPACTED, NO_TIMESTAMP, TRANSACTIONAL, BatchHeader, place, read_header
from logbroker.wire.markers import Marker, build_marker, read_marker

_OFFSETS_PER_MS = 1000
"""A log of which nothing is left starts again at the time in microseconds, which no log can have reached."""
_ENTRIES_PER_WRITE = 1024


class Rebuilder:
    def __init__(self, disk: Disk, survey: Survey, staging: Path, now_ms: int) -> None:
        self._disk = disk
        self._survey = survey
        self._staging = staging
        self._now_ms = self._arrival_ms = now_ms
        self._parts = survey.parts or [Part(Segment(survey.folder, now_ms * _OFFSETS_PER_MS))]
        first = self._parts[0].segment
        self._old = survey.checkpoint or Checkpoint(first.base_offset, first.base_offset, first.start, 0, (), {})
        self._epochs = Epochs(Epochs(self._old.epochs).before(first.base_offset))
        self._producers = Producers(self._old.producers)
        self._transactions = Transactions()
        self._cleaning = self._old.cleaning
        self._unshelved = 0

    @property
    def loses_records(self) -> bool:
        return not self._survey.parts or any(patch.lost_offsets for part in self._parts for patch in part.patches)

    def run(self) -> list[str]:
        """Returns the names of the old files that are to go, beside those for which there is a new one."""
        for part in self._parts:
            last = self._rebuild(part, is_last=part is self._parts[-1])
        old, start = self._old, max(self._old.log_start_offset, self._parts[0].segment.base_offset)
        checkpoint = replace(
            old,
            log_start_offset=start,
            segment=last.base_offset,
            point=last.end,
            index_entries=last.stored_entries,
            epochs=self._epochs.starts,
            producers=self._producers.snapshot(),
            transactions=self._transactions.snapshot(),
            cleaning=self._with_repair(self._cleaning),
        )
        write_checkpoint(self._disk, self._staging, checkpoint)
        torn = [path.name for segment in self._survey.torn for path in (segment.path, segment.index_path)]
        return torn + [shelf.path_in(self._staging).name for shelf in old.transactions.shelves]

    def _with_repair(self, cleaning: Cleaning) -> Cleaning:
        if not self.loses_records:
            return cleaning
        lost = (patch.offset for part in self._parts for patch in part.patches if patch.lost_offsets)
        whole = next(lost, 0)
        if cleaning.repair and cleaning.repair.last_epoch >= self._epochs.latest:
            whole = min(whole, cleaning.repair.whole_offset)
        return replace(cleaning, repair=Repair(self._now_ms, whole, self._epochs.at(whole - 1)[0], self._epochs.latest))

    def _rebuild(self, part: Part, is_last: bool) -> Segment:
        new, verdicts = segment_named(self._staging, part.segment.path.name), self._survey.verdicts
        assert new
        is_rewritten = bool(part.patches) or not self._survey.parts or self._has_verdicts(part, is_last)
        is_indexed = is_rewritten or part.needs_index or part.segment.base_offset >= self._old.segment
        with ExitStack() as stack:
            source = stack.enter_context(opened(self._disk, part.segment.path))
            log = stack.enter_context(closing(self._disk.open(new.path, create=True))) if is_rewritten else None
            slots = stack.enter_context(closing(self._disk.open(new.index_path, create=True))) if is_indexed else None
            buffer, arrivals = bytearray(), _Arrivals(self._disk, part, self._arrival_ms, self._now_ms)
            for header, batch, is_original in self._batches(part, source, verdicts.appended if is_last else {}):
                self._replay(header, batch, arrival_ms := arrivals.at(header.base_offset), is_original)
                new.note(header, arrival_ms)
                buffer += batch if log else b""
                if len(buffer) >= CHUNK_BYTES or len(new.unstored_entries) >= _ENTRIES_PER_WRITE:
                    _store(new, buffer, log, slots)
            _store(new, buffer, log, slots)
            if new.size:
                new.end = new.end._replace(arrival_ms=max(new.end.arrival_ms, arrivals.last_ms))
                self._arrival_ms = new.end.arrival_ms
                if slots:
                    index.write_mark(slots, new.end)
            # The checkpoint will vouch for what a killed broker left in the page cache too.
            for file in filter(None, (log or source, slots)):
                file.sync()
        return new

    def _has_verdicts(self, part: Part, is_last: bool) -> bool:
        verdicts, first = self._survey.verdicts, part.segment.base_offset
        if is_last:
            return bool(verdicts.appended) or any(first <= offset for offset in verdicts.overturned)
        stop = min(each.segment.base_offset for each in self._parts if each.segment.base_offset > first)
        return any(first <= offset < stop for offset in verdicts.overturned)

    def _batches(
        self, part: Part, source: File | None, appended: dict[int, Marker]
    ) -> Iterator[tuple[BatchHeader, memoryview, bool]]:
        """Each with whether a broker wrote it."""
        position, offset = 0, part.segment.base_offset
        for patch in [*part.patches, None]:
            stop = patch.position if patch else part.size
            for header, batch in intact_batches(source, position, offset, stop) if source else ():
                position, offset = position + header.size, header.next_offset
                yield *self._overturned(header, batch), True
            if position < stop:
                raise Damage(part.segment.path, offset, "changed while it was being repaired")
            if patch is None:
                break
            if patch.batch:
                yield *self._overturned(read_header(patch.batch), memoryview(patch.batch)), True
            else:
                yield from self._stand_ins(patch)
            position, offset = patch.stop_position, patch.stop_offset
        for number, marker in enumerate(appended.values()):
            yield *_placed(build_marker(marker, NO_TIMESTAMP), offset + number, self._epochs.latest), False

    def _overturned(self, header: BatchHeader, batch: memoryview) -> tuple[BatchHeader, memoryview]:
        if header.base_offset in self._survey.verdicts.overturned and (marker := read_marker(header, batch)):
            aborting = build_marker(marker._replace(commits=False), header.max_timestamp)
            return _placed(aborting, header.base_offset, header.leader_epoch)
        return header, batch

    def _stand_ins(self, patch: Patch) -> Iterator[tuple[BatchHeader, memoryview, bool]]:
        epoch = max(patch.epoch, self._epochs.latest)
        if patch.lost_offsets and patch.stop_offset > self._old.point.offset:
            self._producers.allow_any_sequence()
        for offset, marker in enumerate(patch.markers, patch.offset):
            yield *_placed(build_marker(marker, NO_TIMESTAMP), offset, epoch), False
        for offset in range(patch.offset + len(patch.markers), patch.stop_offset, MAX_SPAN):
            filler = empty_batch(offset, min(MAX_SPAN, patch.stop_offset - offset), COMPACTED)
            yield *_placed(bytearray(filler), offset, epoch), False

    def _replay(self, header: BatchHeader, batch: memoryview, arrival_ms: int, is_original: bool) -> None:
        self._epochs, marker = self._epochs.noting(header.leader_epoch, header.base_offset), None
        if header.attributes & TRANSACTIONAL:
            marker = read_marker(header, batch)
            self._unshelved += bool(marker and not marker.commits and marker.producer_id in self._transactions.open)
            self._transactions.note(header, marker)
            self._transactions.settle(self._old.committed_offset)
            if self._unshelved == aborts.ABORTS_PER_SHELF:
                shelf = aborts.write_shelf(self._disk, self._staging, self._transactions.aborts.recent)
                self._transactions.note_shelved(shelf)
                self._unshelved = 0
        if header.attributes & COMPACTED:
            self._cleaning = self._cleaning.reaching(header.next_offset)
        # The old checkpoint also knows of producers whose batches are trimmed or lost.
        if is_original and header.base_offset >= self._old.point.offset:
            self._producers.note(header, arrival_ms, marker)


class _Arrivals:
    """From what is left of the old index. A segment's last is never early, or it could expire too soon."""

    def __init__(self, disk: Disk, part: Part, earlier_ms: int, now_ms: int) -> None:
        self.last_ms = part.mark.arrival_ms if part.mark else now_ms if part.size else earlier_ms
        self._entries = entries_in(disk, part.segment.index_path)
        self._ahead = next(self._entries, None)
        self._time_ms = self._ahead.arrival_ms if self._ahead else self.last_ms

    def at(self, offset: int) -> int:
        while self._ahead and self._ahead.offset <= offset:
            self._time_ms, self._ahead = self._ahead.arrival_ms, next(self._entries, None)
        return self._time_ms


def _placed(batch: bytearray, offset: int, epoch: int) -> tuple[BatchHeader, memoryview]:
    place(header := read_header(batch), view := memoryview(batch), offset, epoch)
    return header, view


def _store(segment: Segment, buffer: bytearray, log: File | None, slots: File | None) -> None:
    if log and buffer:
        log.write(segment.size - len(buffer), bytes(buffer))
    if slots and segment.unstored_entries:
        index.write_entries(slots, segment.stored_entries, segment.unstored_entries)
    buffer.clear()
    segment.index_stored(segment.view())
