"""Between offsets and the bytes that follow them, by the index and the batches' headers. What takes `files` blocks."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from logbroker.partition.files import OpenFiles
from logbroker.partition.index import Point
from logbroker.partition.scanning import header_at
from logbroker.partition.segment import SegmentView
from logbroker.wire.batch import BatchHeader


class Place(NamedTuple):
    segment: int
    """Its base offset."""
    position: int
    path: Path | None = None

    def is_in(self, segments: Sequence[SegmentView]) -> bool:
        """It no longer is once compaction has replaced its segment."""
        return any(each.path == self.path for each in segments)


def place_of(files: OpenFiles, segments: Sequence[SegmentView], offset: int) -> Place:
    """Where the batch that holds `offset` begins."""
    segment = next((each for each in segments if offset < each.end.offset), segments[-1])
    start = segment.search(files, lambda entry: entry.offset <= offset)
    _, position = _walk(files, segment, start, lambda _, header: header.next_offset <= offset)
    return Place(segment.start.offset, position, segment.path)


def bytes_after(segments: Sequence[SegmentView], place: Place) -> int:
    size = sum(each.end.position for each in segments if each.start.offset >= place.segment)
    return size - place.position if segments and segments[0].start.offset <= place.segment else size


def offset_keeping(files: OpenFiles, segments: Sequence[SegmentView], keep_bytes: int) -> int:
    """The first offset of the newest batches that fit in `keep_bytes`, which are at least one."""
    filled = [each for each in segments if each.end.position]
    for segment in reversed(filled):
        if (cut := segment.end.position - keep_bytes) > 0:
            break
        keep_bytes = -cut
    else:
        return segments[0].start.offset
    log_end = filled[-1].end.offset
    start = segment.search(files, lambda entry: entry.position <= cut)
    return _walk(files, segment, start, lambda position, header: position < cut and header.next_offset < log_end)[0]


def _walk(
    files: OpenFiles, segment: SegmentView, start: Point, passes: Callable[[int, BatchHeader], bool]
) -> tuple[int, int]:
    """The offset and position of the first batch that is not passed. It also stops at damage."""
    offset, position = start.offset, start.position
    with files.lease(segment.path) as file:
        while (header := header_at(file, position, segment.end.position)) and header.base_offset == offset:
            if not (offset < header.next_offset <= segment.end.offset and passes(position, header)):
                break
            offset, position = header.next_offset, position + header.size
    return offset, position
