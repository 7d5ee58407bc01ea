"""Searching segments by record timestamp, which follows no order. Everything here blocks."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from logbroker.partition.files import OpenFiles
from logbroker.partition.index import BEFORE_ALL_TIMESTAMPS
from logbroker.partition.scanning import Damage, intact_batches, parsing
from logbroker.partition.segment import SegmentView
from logbroker.wire import kernel
from logbroker.wire.batch import LOG_APPEND_TIME, BatchHeader, records_bytes


class Found(NamedTuple):
    offset: int
    timestamp: int


def first_at_or_after(
    files: OpenFiles, segments: Sequence[SegmentView], start_offset: int, timestamp: int
) -> Found | None:
    """The first record from `start_offset` on whose timestamp is at least `timestamp`."""
    for segment in segments:
        if segment.end.max_timestamp >= timestamp:
            for header, batch in _candidates(files, segment, start_offset, timestamp):
                with parsing(segment.path, header):
                    if found := _find_in(header, batch, start_offset, timestamp):
                        return found
    return None


def first_with_greatest(files: OpenFiles, segments: Sequence[SegmentView], start_offset: int) -> Found | None:
    """The first record from `start_offset` on that has the greatest timestamp."""
    greatest = max(segment.end.max_timestamp for segment in segments)
    if found := first_at_or_after(files, segments, start_offset, greatest):
        return found
    # That record was trimmed off the front of the first segment, whose other records must now be looked at.
    greatest = max((segment.end.max_timestamp for segment in segments[1:]), default=BEFORE_ALL_TIMESTAMPS)
    for header, batch in _candidates(files, segments[0], start_offset, greatest):
        if header.base_offset >= start_offset:
            greatest = max(greatest, header.max_timestamp)
        else:
            with parsing(segments[0].path, header):
                greatest = max(greatest, _greatest_in(header, batch, start_offset))
    return first_at_or_after(files, segments, start_offset, greatest)


def _candidates(
    files: OpenFiles, segment: SegmentView, start_offset: int, timestamp: int
) -> Iterator[tuple[BatchHeader, memoryview]]:
    point = segment.search(files, lambda entry: entry.max_timestamp < timestamp or entry.offset <= start_offset)
    reached = point.offset
    with files.lease(segment.path) as file:
        for header, batch in intact_batches(file, point.position, point.offset, segment.end.position):
            reached = header.next_offset
            if header.max_timestamp >= timestamp and reached > start_offset:
                yield header, batch
    if reached < segment.end.offset:
        raise Damage(segment.path, reached)


def _greatest_in(header: BatchHeader, batch: memoryview, start_offset: int) -> int:
    if header.attributes & LOG_APPEND_TIME:
        return header.max_timestamp if _find_in(header, batch, start_offset, -(2**63)) else BEFORE_ALL_TIMESTAMPS
    records = records_bytes(header, batch)
    # Bisects the timestamp delta, in at most 64 passes of the kernel.
    low, high = -(2**63), header.max_timestamp - header.base_timestamp
    while low < high:
        middle = (low + high + 1) // 2
        deltas = kernel.find_timestamp(records, start_offset - header.base_offset, middle)
        low, high = (deltas[1], high) if deltas else (low, middle - 1)
    return header.base_timestamp + low


def _find_in(header: BatchHeader, batch: memoryview, start_offset: int, timestamp: int) -> Found | None:
    if header.max_timestamp < timestamp:
        return None
    if header.attributes & LOG_APPEND_TIME:
        if not header.vacant:
            return Found(max(header.base_offset, start_offset), header.max_timestamp)
        deltas = kernel.find_timestamp(records_bytes(header, batch), start_offset - header.base_offset, -(2**63))
        return deltas and Found(header.base_offset + deltas[0], header.max_timestamp)
    least_delta = max(timestamp - header.base_timestamp, -(2**63))
    deltas = kernel.find_timestamp(records_bytes(header, batch), start_offset - header.base_offset, least_delta)
    return deltas and Found(header.base_offset + deltas[0], header.base_timestamp + deltas[1])
