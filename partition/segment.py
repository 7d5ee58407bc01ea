"""One file of batches, and what is known of it without reading it."""

import re
from collections.abc import Callable
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

import msgspec

from logbroker.partition import index
from logbroker.partition.files import OpenFiles
from logbroker.partition.index import BEFORE_ALL_TIMESTAMPS, OFFSETS, Point
from logbroker.wire.batch import BatchHeader

INDEX_EVERY_BYTES = 32 * 1024
INDEX_EVERY_MS = 1000
_NAME = re.compile(r"([0-9]{20})(?:-([0-9]{20})-([1-9][0-9]*))?\.(?:log|index)")


class Segment:
    """Bookkeeping only. The event loop owns it; threads get a `SegmentView`."""

    def __init__(self, folder: Path, base_offset: int) -> None:
        self.base_offset = base_offset
        self.path = folder / f"{base_offset:020}.log"
        self.index_path = folder / f"{base_offset:020}.index"
        self.start = Point(base_offset, 0, BEFORE_ALL_TIMESTAMPS, 0)
        self.end = self.start
        self.first_arrival_ms = 0
        self.stored_entries = 0
        self.unstored_entries: list[Point] = []
        self.last_entry: Point | None = None
        self.compacted_offset = self.generation = 0
        """If compaction wrote it: where the segments that it replaced ended, and a number above theirs."""

    def name_as_compacted(self, compacted_offset: int, generation: int) -> None:
        """Under a name of its own, it can never be read at a position that was found in what it replaces."""
        self.compacted_offset, self.generation = compacted_offset, generation
        stem = f"{self.base_offset:020}-{compacted_offset:020}-{generation}"
        self.path, self.index_path = self.path.with_stem(stem), self.index_path.with_stem(stem)

    @property
    def size(self) -> int:
        return self.end.position

    def note(self, header: BatchHeader, arrival_ms: int) -> None:
        """Accounts for a batch that was written at the end."""
        _, position, max_timestamp, last_arrival_ms, vacant, epoch, epoch_position = self.end
        arrival_ms = max(arrival_ms, last_arrival_ms)  # The wall clock may step back; the index may not.
        last = self.last_entry
        if (
            last is None
            or header.leader_epoch != epoch
            or position - last.position >= INDEX_EVERY_BYTES
            or arrival_ms - last.arrival_ms >= INDEX_EVERY_MS
        ):
            self.last_entry = Point(header.base_offset, position, max_timestamp, arrival_ms, *self.end[4:])
            self.unstored_entries.append(self.last_entry)
            if header.leader_epoch != epoch:
                epoch, epoch_position = header.leader_epoch, position
        if position == 0:
            self.first_arrival_ms = arrival_ms
        max_timestamp = max(max_timestamp, header.max_timestamp)
        position, vacant = position + header.size, vacant + header.vacant
        self.end = Point(header.next_offset, position, max_timestamp, arrival_ms, vacant, epoch, epoch_position)

    def view(self) -> "SegmentView":
        entries = tuple(self.unstored_entries)
        return SegmentView(self.path, self.index_path, self.start, self.end, self.stored_entries, entries)

    def index_stored(self, view: "SegmentView") -> None:
        """Accounts for `view.index_writes`, once they are made."""
        del self.unstored_entries[: view.entry_count - self.stored_entries]
        self.stored_entries = view.entry_count


def segment_named(folder: Path, name: str) -> Segment | None:
    """The segment that has a file of this name, if any could."""
    if (match := _NAME.fullmatch(name)) is None or max(int(match[1]), int(match[2] or 0)) not in OFFSETS:
        return None
    segment = Segment(folder, int(match[1]))
    if match[2]:
        segment.name_as_compacted(int(match[2]), int(match[3]))
    return segment


class SegmentView(msgspec.Struct):
    """A segment as it was at one moment. Later appends do not disturb it. Its methods block."""

    path: Path
    index_path: Path
    start: Point
    end: Point
    stored_entries: int
    unstored_entries: tuple[Point, ...]

    @property
    def entry_count(self) -> int:
        return self.stored_entries + len(self.unstored_entries)

    def search(self, files: OpenFiles, not_past: Callable[[Point], bool]) -> Point:
        """The last indexed point that is `not_past` a target, or else the segment's start."""
        for entry in reversed(self.unstored_entries):
            if not_past(entry):
                return entry
        try:
            with files.lease(self.index_path) as file:
                return index.search(file, self.stored_entries, not_past)[1] or self.start
        except FileNotFoundError:
            return self.start

    def entries_between(self, files: OpenFiles, offset: int, stop_offset: int) -> list[Point]:
        """From the last entry that is not past `offset`."""
        entries = []
        with suppress(FileNotFoundError), files.lease(self.index_path) as file:
            first, _ = index.search(file, self.stored_entries, lambda entry: entry.offset <= offset)
            onwards = index.entries_from(file, max(0, first - 1), self.stored_entries)
            entries = list(takewhile(lambda entry: entry.offset < stop_offset, onwards))
        return entries + [entry for entry in self.unstored_entries if entry.offset < stop_offset]

    def index_writes(self) -> list[tuple[int, bytes]]:
        """In order, and only once the segment is synced up to `end`: recovery takes the mark as proof of that."""
        entries = [index.placed_entries(self.stored_entries, self.unstored_entries)] if self.unstored_entries else []
        return [*entries, index.placed_mark(self.end)]

    def store_index(self, files: OpenFiles) -> None:
        with files.lease(self.index_path, create=True) as file:
            for position, data in self.index_writes():
                file.write(position, data)
