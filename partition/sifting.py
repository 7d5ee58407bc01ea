"""One pass of compaction over a log as it was at one moment: which records and markers stay.

Its methods block, each for one short step during which the log is not trimmed. They raise OSError and Damage.
"""

import os
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TypeAlias

from logbroker.partition.aborts import Abort
from logbroker.partition.files import OpenFiles
from logbroker.partition.index import Point
from logbroker.partition.log import Log
from logbroker.partition.rebatching import Rebatcher, Survivors
from logbroker.partition.scanning import Damage, intact_batches, parsing
from logbroker.partition.segment import SegmentView
from logbroker.wire import kernel
from logbroker.wire.batch import CONTROL, TRANSACTIONAL, BatchHeader, records_bytes
from logbroker.wire.schema import Buffer

MAX_KEYS = 2**21 if kernel.COMPILED else 2**19
"""About 64 MiB either way."""
STEP_BYTES = 2**20
_MAX_STEP_BATCHES = 1000
_Batch: TypeAlias = tuple[BatchHeader, memoryview]


class Cursor:
    """A place in a segment that is being read."""

    def __init__(self, segment: SegmentView, point: Point) -> None:
        self.segment = segment
        self.offset, self.position = point.offset, point.position

    @property
    def is_done(self) -> bool:
        return self.offset >= self.segment.end.offset


class Sifter:
    def __init__(self, files: OpenFiles, log: Log, segments: Sequence[SegmentView], first_tombstone: int) -> None:
        """Call on the event loop. Every transaction with a record in the `segments` must have ended for good."""
        self.first_tombstone = first_tombstone
        self.dirty_offset = max(log.cleaning.clean_offset, log.start_offset)
        self.clean_offset = self.stop_offset = segments[-1].end.offset
        """The keys before the first are all mapped. The segments before the second are rewritten."""
        self.last_tombstone = -1
        self._files = files
        self._log = log
        self._epochs = log.epochs
        self._aborts = log.transactions.aborts
        self._producers = log.producers.snapshot()
        dirty = [segment for segment in segments if segment.end.offset > self.dirty_offset]
        records = sum(segment.end.offset - segment.start.offset - segment.end.vacant for segment in dirty)
        # No outcome depends on the secret, so it need not come from the simulation's source of randomness.
        self._keys = kernel.KeyMap(max(1, min(records, MAX_KEYS)), os.urandom(16))

    def first_dirty(self, segment: SegmentView) -> Cursor:
        return Cursor(segment, segment.search(self._files, lambda entry: entry.offset <= self.dirty_offset))

    def map_keys(self, cursor: Cursor) -> None:
        """If the map fills up, the pass will end with this segment."""
        work_bytes = 0
        for header, batch, abort in self._advance(cursor, self._read(cursor)):
            if header.attributes & CONTROL or abort or header.next_offset <= self.dirty_offset:
                continue
            with _records(cursor, header, batch) as records:
                unfit = self._keys.note(records, header.base_offset, self.dirty_offset)
            if unfit is not None:
                self.clean_offset = unfit
                self.stop_offset = cursor.offset = cursor.segment.end.offset
                return
            if (work_bytes := work_bytes + len(records)) >= 4 * STEP_BYTES:
                return

    def sift(self, cursor: Cursor, out: Rebatcher) -> None:
        work_bytes, batches, segment = 0, self._read(cursor), cursor.segment
        entries = segment.entries_between(self._files, cursor.offset, batches[-1][0].next_offset) or [segment.end]
        for header, batch, abort in self._advance(cursor, batches):
            arrival_ms = entries[max(0, bisect_right(entries, header.base_offset, key=_offset_of) - 1)].arrival_ms
            if self._stays_whole(header, abort):
                out.keep_whole(header, batch, arrival_ms)
                continue
            survivors = Survivors()
            if header.record_count and not (header.attributes & CONTROL or abort):
                with _records(cursor, header, batch) as records:
                    sifted = self._keys.sift(records, header.base_offset, self._log.start_offset, self.first_tombstone)
                survivors, work_bytes = Survivors(*sifted), work_bytes + len(records)
                self.last_tombstone = max(self.last_tombstone, survivors.last_tombstone)
            out.keep(header, batch, survivors, arrival_ms, self._is_remembered(header))
            if work_bytes >= 4 * STEP_BYTES:
                return

    def _stays_whole(self, header: BatchHeader, abort: Abort | None) -> bool:
        """A producer's last marker fences its late writes. An aborted batch goes in the same pass as its marker."""
        if header.attributes & CONTROL:
            state = self._producers.get(header.producer_id)
            return state is not None and state.marker_offset == header.base_offset
        return abort is not None and abort.marker_offset >= self.stop_offset

    def _is_remembered(self, header: BatchHeader) -> bool:
        """Whether its producer may send it again, in which case any copy of the log must know it."""
        state = self._producers.get(header.producer_id)
        return state is not None and any(batch.base_offset == header.base_offset for batch in state.batches)

    def _advance(self, cursor: Cursor, batches: list[_Batch]) -> Iterator[tuple[BatchHeader, memoryview, Abort | None]]:
        """The cursor is past each batch by the time that it is given, so a step can end at any."""
        aborts: dict[int, list[Abort]] = {}
        if any(header.attributes & TRANSACTIONAL for header, _ in batches):
            found = self._aborts.since(max(cursor.offset, self._log.start_offset))  # A trim removes earlier shelves.
            for abort in found.within(self._files.disk, self._log.folder, cursor.offset, batches[-1][0].next_offset):
                aborts.setdefault(abort.producer_id, []).append(abort)
        for header, batch in batches:
            cursor.offset, cursor.position = header.next_offset, cursor.position + header.size
            yield header, batch, _abort_of(header, aborts.get(header.producer_id, ()))

    def _read(self, cursor: Cursor) -> list[_Batch]:
        batches, size, segment = [], 0, cursor.segment
        with self._files.lease(segment.path) as file:
            for header, batch in intact_batches(file, cursor.position, cursor.offset, segment.end.position):
                if header.leader_epoch != self._epochs.at(header.base_offset)[0]:  # The CRC leaves it out.
                    break
                if header.next_offset > segment.end.offset:  # Or the pass would take the rest for done.
                    break
                batches.append((header, batch))
                if (size := size + header.size) >= STEP_BYTES or len(batches) == _MAX_STEP_BATCHES:
                    break
        if not batches:
            raise Damage(segment.path, cursor.offset)
        return batches


def _offset_of(entry: Point) -> int:
    return entry.offset


def _abort_of(header: BatchHeader, aborts: Sequence[Abort]) -> Abort | None:
    """Given its producer's, in order."""
    if not aborts or not header.attributes & TRANSACTIONAL:
        return None
    at = bisect_left(aborts, header.base_offset, key=lambda abort: abort.marker_offset)
    return aborts[at] if at < len(aborts) and aborts[at].first_offset <= header.base_offset else None


@contextmanager
def _records(cursor: Cursor, header: BatchHeader, batch: memoryview) -> Iterator[Buffer]:
    with parsing(cursor.segment.path, header):
        yield records_bytes(header, batch)
