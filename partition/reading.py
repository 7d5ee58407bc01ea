"""Finding the bytes for a fetch: from memory at the log's tail, else through the index."""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from logbroker.partition.disk import File
from logbroker.partition.epochs import Epochs
from logbroker.partition.files import Lease, OpenFiles
from logbroker.partition.index import Point
from logbroker.partition.scanning import CHUNK_BYTES, Damage, header_at
from logbroker.partition.segment import INDEX_EVERY_BYTES, Segment, SegmentView
from logbroker.wire import kernel
from logbroker.wire.schema import Spliced

_TAIL_BATCHES = 256
INLINE_CHECK_BYTES = 4 * 2**20
"""About a millisecond of checking. Hot reads that come to more go to a thread too."""


class Era(msgspec.Struct):
    """Ends when a log is rewound, after which a place in its files may hold other records."""

    ended: bool = False


@dataclass(slots=True)
class Slice(Spliced):
    """Whole batches in a segment file, freshly checked, and so in the page cache."""

    files: OpenFiles
    era: Era
    path: Path
    position: int
    size: int
    next_offset: int

    def __len__(self) -> int:
        return self.size

    def open(self) -> Lease:
        """Raises FileNotFoundError if the segment has been deleted since."""
        return self.files.lease(self.path)

    def read(self) -> bytes:
        with self.open() as file:
            return self.read_part(file, 0, self.size)

    def is_hollow(self) -> bool:
        """Whether every batch is empty."""
        position, end = self.position, self.position + self.size
        with self.open() as file:
            while (header := header_at(file, position, end)) and not header.record_count:
                position += header.size
        return position == end

    def read_part(self, file: File, start: int, size: int) -> bytes:
        data = file.read(self.position + start, size)
        self.check(whole=len(data) == size)
        return data

    def check(self, whole: bool) -> None:
        """Call after reading, and before the last of what was read is passed on."""
        if self.era.ended or not whole:
            raise FileNotFoundError(f"{self.path} was cut while it was being read")


class HotReader(msgspec.Struct):
    """Answers from a copy of the newest batches' boundaries. It checks the batches, which are in the page cache."""

    files: OpenFiles
    era: Era
    path: Path
    epochs: Epochs
    offsets: Sequence[int]
    positions: Sequence[int]
    arrivals_ms: Sequence[int]

    def size_within(self, max_bytes: int) -> int:
        """The most that `find` would read."""
        return self.positions[self._count(max_bytes, at_least_one=True)] - self.positions[0]

    def find(self, max_bytes: int, at_least_one: bool) -> Slice | None:
        """As `ColdReader.find`."""
        if not (count := self._count(max_bytes, at_least_one)):
            return None
        positions, intact = self.positions, 0
        with self.files.lease(self.path) as file:
            while intact < count:
                position, offset = positions[intact], self.offsets[intact]
                stop = bisect_left(positions, position + CHUNK_BYTES, intact + 1, count)
                epoch, epoch_end = self.epochs.at(offset)
                # Not kept in a variable: each chunk then reuses the memory of the last, with no page faults.
                size, _ = kernel.walk_batches(file.read(position, positions[stop] - position), offset, epoch_end, epoch)
                if not size:
                    break
                intact = bisect_left(positions, position + size, intact + 1, stop)
        if not intact:
            raise Damage(self.path, self.offsets[0])
        start = positions[0]
        return Slice(self.files, self.era, self.path, start, positions[intact] - start, self.offsets[intact])

    def arrivals(self, found: Slice) -> list[tuple[int, int]]:
        """When the batches arrived: offsets, each with the time from there on."""
        times = self.arrivals_ms
        changes = (at for at in range(self.offsets.index(found.next_offset)) if not at or times[at] != times[at + 1])
        return [(self.offsets[at], times[at + 1]) for at in changes]

    def _count(self, max_bytes: int, at_least_one: bool) -> int:
        return max(bisect_right(self.positions, self.positions[0] + max_bytes) - 1, at_least_one)


class Tail:
    """The boundaries of the newest batches, so that a consumer who keeps up costs no search and no thread."""

    def __init__(self, segment: Segment) -> None:
        self._path = segment.path
        self._offsets, self._positions, self._arrivals_ms = self._columns = array("q"), array("q"), array("q")
        self.note(segment.end)

    def note(self, end: Point) -> None:
        if len(self._offsets) > _TAIL_BATCHES:
            for column in self._columns:
                del column[: _TAIL_BATCHES // 2]
        self._offsets.append(end.offset)
        self._positions.append(end.position)
        self._arrivals_ms.append(end.arrival_ms)

    def first_since(self, time_ms: int, log_first_offset: int) -> int | None:
        """The offset from which all arrived at `time_ms` or later, if that lies within the tail."""
        # The start of a segment has the time 0, which says nothing of the segment before.
        if 0 < self._arrivals_ms[0] < time_ms or self._offsets[0] == log_first_offset:
            return self._offsets[bisect_left(self._arrivals_ms, time_ms, lo=1) - 1]
        return None

    def reader(self, files: OpenFiles, era: Era, epochs: Epochs, offset: int, stop_offset: int) -> HotReader | None:
        if offset < self._offsets[0]:
            return None
        span = slice(bisect_right(self._offsets, offset) - 1, bisect_right(self._offsets, stop_offset))
        offsets, positions = self._offsets[span], self._positions[span]
        return HotReader(files, era, self._path, epochs, offsets, positions, self._arrivals_ms[span])


class ColdReader(msgspec.Struct):
    """Reads one segment off the event loop. It checks each batch that it offers, which also warms the page cache."""

    files: OpenFiles
    era: Era
    segment: SegmentView
    epochs: Epochs
    offset: int
    stop_offset: int

    def find(self, max_bytes: int, at_least_one: bool) -> Slice | None:
        """Raises Damage only if the very first batch is not intact; before a later one, it just stops."""
        with self.files.lease(self.segment.path) as file:
            start, base_offset, first_size = self._seek(file, self.offset)
            if first_size > max_bytes and not at_least_one:
                return None
            limit = min(start + max(max_bytes, first_size), self.segment.end.position)
            end, next_offset = self._walk(file, start, base_offset, limit, self.stop_offset, CHUNK_BYTES)
        if end == start:
            raise Damage(self.segment.path, base_offset)
        return Slice(self.files, self.era, self.segment.path, start, end - start, next_offset)

    def arrivals(self, found: Slice) -> list[tuple[int, int]]:
        """As `HotReader.arrivals`, to within a second, and such that they give a copy the same index."""
        end, entries = self.segment.end, self.segment.entries_between(self.files, self.offset, found.next_offset)
        arrivals = [(entry.offset, entry.arrival_ms) for entry in entries] or [(self.offset, end.arrival_ms)]
        return [*arrivals, (end.offset - 1, end.arrival_ms)]

    def _seek(self, file: File, target: int) -> tuple[int, int, int]:
        """The position, base offset and size of the batch that holds `target`."""
        offset, position, *_ = self.segment.search(self.files, lambda entry: entry.offset <= target)
        while True:
            position, offset = self._walk(file, position, offset, self.segment.end.position, target, INDEX_EVERY_BYTES)
            header = header_at(file, position, self.segment.end.position)
            if header is None or header.base_offset != offset:
                raise Damage(self.segment.path, offset)
            if not offset < header.next_offset <= target:
                return position, offset, header.size
            # A batch on the way is damaged. The base offset of the next will confirm this step.
            position, offset = position + header.size, header.next_offset

    def _walk(
        self, file: File, position: int, offset: int, limit: int, stop_offset: int, chunk_bytes: int
    ) -> tuple[int, int]:
        """The position and offset after the intact batches that lie before both `limit` and `stop_offset`."""
        while offset < stop_offset and (header := header_at(file, position, limit)):
            if header.next_offset > stop_offset:
                break
            chunk = file.read(position, min(max(header.size, chunk_bytes), limit - position))
            epoch, epoch_end = self.epochs.at(offset)
            size, offset = kernel.walk_batches(chunk, offset, min(stop_offset, epoch_end), epoch)
            if not size:
                break
            position += size
        return position, offset


def needs_thread(reads: Iterable[tuple[HotReader | ColdReader, int]]) -> bool:
    """For these readers, each with the most that it will be asked for."""
    size = 0
    for reader, max_bytes in reads:
        if isinstance(reader, ColdReader):
            return True
        size += reader.size_within(max_bytes)
    return size > INLINE_CHECK_BYTES
