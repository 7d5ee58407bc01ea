"""How many records lie between two offsets. Whatever reports a count of records asks here."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import msgspec

from logbroker.partition.aborts import Abort, Aborts, read_shelf
from logbroker.partition.files import OpenFiles
from logbroker.partition.index import Point
from logbroker.partition.scanning import Damage, header_at
from logbroker.partition.segment import SegmentView
from logbroker.partition.transactions import Open
from logbroker.wire.batch import CONTROL, TRANSACTIONAL, BatchHeader

_NO_MARKER = 2**63


def offsets_between(first: int, stop: int) -> int:
    """From `first` to just before `stop`. No more records than that lie there."""
    return max(0, stop - first)


def as_aborts(ongoing: Mapping[int, Open]) -> list[Abort]:
    """Open transactions, for a reader to whom they have not happened."""
    return [Abort(producer, each.first_offset, _NO_MARKER, each.record_count) for producer, each in ongoing.items()]


class Unseen:
    """Tells which batches hold nothing for a reader: markers, and those of these transactions."""

    def __init__(self, transactions: Iterable[Abort]) -> None:
        self._by_producer: dict[int, list[Abort]] = {}
        for each in sorted(transactions):
            self._by_producer.setdefault(each.producer_id, []).append(each)

    def __contains__(self, header: BatchHeader) -> bool:
        return bool(header.attributes & CONTROL) or self.is_in_transaction(header)

    def is_in_transaction(self, header: BatchHeader) -> bool:
        if header.attributes & (TRANSACTIONAL | CONTROL) != TRANSACTIONAL:
            return False
        own = self._by_producer.get(header.producer_id, ())
        at = bisect_left(own, header.base_offset, key=lambda each: each.marker_offset)
        return at < len(own) and own[at].first_offset <= header.base_offset


class Stretch(NamedTuple):
    records: int
    first_offset: int
    """Of the first of them, or the stretch's end if it has none."""


class Stock(msgspec.Struct, frozen=True):
    """A log at one moment, for counting records without markers, aborted records and what compaction has removed.

    Its methods block, and raise OSError and Damage. They read the index and the headers next to an offset, and further
    only across a transaction that the offset splits. Within a compacted batch, records are taken to lie at its end.
    """

    files: OpenFiles
    folder: Path
    segments: Sequence[SegmentView]
    aborts: Aborts
    ongoing: Sequence[Abort]
    """The open transactions that are not to count."""
    compacted_offset: int

    def stretches(self, firsts: Iterable[int], stop: int) -> dict[int, Stretch]:
        beyond, found = self.records_from(stop), {}
        for first in firsts:
            count = max(0, self.records_from(first) - beyond) if first < stop else 0
            found[first] = Stretch(count, self._first_record(first, stop) if count else stop)
        return found

    def records_from(self, offset: int) -> int:
        offset, end = max(offset, self.segments[0].start.offset), self.segments[-1].end.offset
        if offset >= end:
            return 0
        return max(0, end - offset - self._vacant_from(offset) - self._unseen_from(offset))

    def offset_keeping(self, records: int, start: int) -> int:
        """The first from `start` on that has no more than that many after it."""
        offsets = range(start, self.segments[-1].end.offset)
        return start + bisect_left(offsets, -records, key=lambda offset: -self.records_from(offset))

    def after_last_record(self, start: int, stop: int) -> int:
        """From this offset, no earlier than `start`, no record lies before `stop`. It may be later than need be."""
        if self._first_record(stop - 1, stop) < stop:
            return stop
        return start + bisect_left(range(start, stop), True, key=lambda at: self._first_record(at, stop) >= stop)

    def _vacant_from(self, offset: int) -> int:
        segment, *later = [each for each in self.segments if offset < each.end.offset]
        vacant = sum(each.end.vacant for each in later)
        if segment.end.vacant:
            point = self._point_before(segment, offset)
            vacant += segment.end.vacant - point.vacant
            for header in self._walk(segment, point):
                vacant -= min(header.vacant, offset - header.base_offset)
                if offset <= header.next_offset:
                    break
        return vacant

    def _unseen_from(self, offset: int) -> int:
        # A transaction's own count holds only if all of it lies ahead, and compaction has taken none of it.
        whole_from, aborts = max(offset, self.compacted_offset), self.aborts.since(offset)
        count, transactions = 0, [*aborts.recent, *self.ongoing]
        for shelf in aborts.shelves:
            if shelf.first_offset >= whole_from:
                count += shelf.record_count
            else:
                transactions += read_shelf(self.files.disk, self.folder, shelf)
        count += sum(each.record_count for each in transactions if each.first_offset >= whole_from)
        if split := [each for each in transactions if each.first_offset < whole_from and offset < each.marker_offset]:
            unseen, first = Unseen(split), max(offset, min(each.first_offset for each in split))
            headers = self._headers(first, max(each.marker_offset for each in split))
            count += sum(min(h.record_count, h.next_offset - offset) for h in headers if unseen.is_in_transaction(h))
        return count

    def _first_record(self, offset: int, stop: int) -> int:
        aborts_within = partial(self.aborts.since(offset).within, self.files.disk, self.folder)
        reach = 1
        while offset < stop:  # In growing steps, as each reads the shelves that it spans.
            step_end = min(stop, offset + (reach := reach * 64))
            unseen = Unseen([*aborts_within(offset, step_end), *self.ongoing])
            for header in self._headers(offset, step_end):
                if header.record_count and header not in unseen:
                    return max(offset, header.base_offset)
            offset = step_end
        return stop

    def _headers(self, offset: int, stop: int) -> Iterator[BatchHeader]:
        for segment in (each for each in self.segments if offset < each.end.offset and each.start.offset < stop):
            for header in self._walk(segment, self._point_before(segment, offset)):
                if header.base_offset >= stop:
                    return
                if header.next_offset > offset:
                    yield header

    def _point_before(self, segment: SegmentView, offset: int) -> Point:
        return segment.search(self.files, lambda entry: entry.offset <= offset)

    def _walk(self, segment: SegmentView, start: Point) -> Iterator[BatchHeader]:
        offset, position = start.offset, start.position
        while position < segment.end.position:
            with self.files.lease(segment.path) as file:  # Not across a yield: the caller may stop at any.
                header = header_at(file, position, segment.end.position)
            if header is None or header.base_offset != offset:
                raise Damage(segment.path, offset)
            yield header
            offset, position = header.next_offset, position + header.size
