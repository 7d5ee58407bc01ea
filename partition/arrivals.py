"""Between offsets and their arrival times, by the index alone: to within a second, or 32 KiB. These block."""

from collections.abc import Sequence
from contextlib import suppress

from logbroker.partition import index
from logbroker.partition.files import OpenFiles
from logbroker.partition.segment import SegmentView


def arrival_of(files: OpenFiles, segments: Sequence[SegmentView], offset: int) -> int:
    segment = next((each for each in segments if offset < each.end.offset), segments[-1])
    return segment.search(files, lambda entry: entry.offset <= offset).arrival_ms


def offset_at_arrival(files: OpenFiles, segments: Sequence[SegmentView], time_ms: int) -> int:
    """All before this offset had arrived by then."""
    segment = next((each for each in segments if each.end.arrival_ms > time_ms), None)
    return (
        segment.search(files, lambda entry: entry.arrival_ms <= time_ms).offset if segment else segments[-1].end.offset
    )


def first_since(files: OpenFiles, segments: Sequence[SegmentView], time_ms: int) -> index.Point | None:
    """The first indexed batch that arrived at `time_ms` or later."""
    for segment in (each for each in segments if each.end.arrival_ms >= time_ms):
        with suppress(FileNotFoundError), files.lease(segment.index_path) as file:
            earlier, _ = index.search(file, segment.stored_entries, lambda entry: entry.arrival_ms < time_ms)
            for stored in index.entries_from(file, earlier, segment.stored_entries):
                if stored.arrival_ms >= time_ms:
                    return stored
        if entry := next((each for each in segment.unstored_entries if each.arrival_ms >= time_ms), None):
            return entry
    return None
