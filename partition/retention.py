"""When a segment is closed, and when it may go. Ages count from arrival, so a backfill does not expire at once."""

from collections.abc import Sequence

from logbroker.partition.segment import Segment
from logbroker.partition.settings import LogSettings


def should_roll(active: Segment, batch_bytes: int, settings: LogSettings, now_ms: int) -> bool:
    if not active.size:
        return False
    return active.size + batch_bytes > settings.segment_bytes or now_ms - active.first_arrival_ms >= settings.segment_ms


def retained_from(segments: Sequence[Segment], settings: LogSettings, now_ms: int, committed_offset: int) -> int:
    """The offset before which whole segments have outlived the settings. Only committed records ever go."""
    limit_bytes, limit_ms = settings.retention_bytes, settings.retention_ms
    excess_bytes = -1 if limit_bytes is None else sum(segment.size for segment in segments) - limit_bytes
    offset = segments[0].base_offset
    for segment in segments:
        too_old = limit_ms is not None and now_ms - segment.end.arrival_ms > limit_ms
        if segment.end.offset > committed_offset or not (too_old or segment.size <= excess_bytes):
            break
        excess_bytes -= segment.size
        offset = segment.end.offset
    return offset
