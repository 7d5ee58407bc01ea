"""How far a log has been compacted, and when it is due again. No I/O and no clock."""

from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from logbroker.partition.segment import Segment
from logbroker.partition.settings import CompactionSettings

_MAX_CLOCKS = 64


class TombstoneClock(NamedTuple):
    """For the tombstones before `stop_offset` that no earlier clock covers."""

    stop_offset: int
    started_ms: int


class Edition(NamedTuple):
    """Names one state of a leader's compacted batches."""

    leader_epoch: int
    generation: int


class Repair(NamedTuple):
    """Names a repair that lost records. Two copies of a log that name different ones may differ at any offset."""

    time_ms: int
    whole_offset: int
    whole_epoch: int
    """The log lacked nothing before that offset, where it had reached this epoch."""
    last_epoch: int
    """Of the log's last batch at the time."""


class Cleaning(msgspec.Struct, frozen=True, omit_defaults=True):
    compacted_offset: int = 0
    """From here on, the batches are as they were first written."""
    clean_offset: int = 0
    """No key has two committed records before it."""
    clocks: tuple[TombstoneClock, ...] = ()
    source: Edition | None = None
    """What this log was a copy of when it last started afresh."""
    repair: Repair | None = None
    """The last one of this log, or of the log that it is a copy of."""

    def reaching(self, compacted_offset: int) -> "Cleaning":
        return replace(self, compacted_offset=max(self.compacted_offset, compacted_offset))

    def first_tombstone(self, settings: CompactionSettings, now_ms: int) -> int:
        """The tombstones before this offset have had their time."""
        expired = takewhile(lambda clock: now_ms - clock.started_ms >= settings.delete_retention_ms, self.clocks)
        return max((clock.stop_offset for clock in expired), default=0)

    def after(self, clean_offset: int, first_tombstone: int, last_tombstone: int, now_ms: int) -> "Cleaning":
        """Once all before `clean_offset` is clean, and the tombstones that are left lie between those two offsets."""
        clocks = [clock for clock in self.clocks if clock.stop_offset > first_tombstone]
        if self.clean_offset < clean_offset and self.clean_offset <= last_tombstone:
            clocks.append(TombstoneClock(clean_offset, now_ms))
        if len(clocks) > _MAX_CLOCKS:  # The tombstones of one go by the next, which starts later.
            del clocks[min(range(len(clocks) - 1), key=lambda at: clocks[at + 1].started_ms - clocks[at].started_ms)]
        return replace(self, clean_offset=max(self.clean_offset, clean_offset), clocks=tuple(clocks))


def is_overdue(segment: Segment, cleaning: Cleaning, settings: CompactionSettings, now_ms: int) -> bool:
    if settings.max_lag_ms is None or not segment.size or segment.end.offset <= cleaning.clean_offset:
        return False
    return now_ms - segment.first_arrival_ms >= settings.max_lag_ms


def due_segments(
    closed: Sequence[Segment], stop_offset: int, cleaning: Cleaning, settings: CompactionSettings, now_ms: int
) -> list[Segment]:
    """The segments to compact now, if any: the first few of the `closed` ones, all before `stop_offset`."""

    def is_ready(segment: Segment) -> bool:
        is_young = settings.min_lag_ms > 0 and now_ms - segment.end.arrival_ms < settings.min_lag_ms
        return segment.end.offset <= stop_offset and not is_young

    if not (ready := list(takewhile(is_ready, closed))):
        return []
    dirty = [segment for segment in ready if segment.end.offset > cleaning.clean_offset]
    dirty_bytes, all_bytes = sum(segment.size for segment in dirty), sum(segment.size for segment in ready)
    if dirty and (
        dirty_bytes >= settings.min_dirty_ratio * all_bytes or is_overdue(dirty[0], cleaning, settings, now_ms)
    ):
        return ready
    has_expired = cleaning.first_tombstone(settings, now_ms) > 0
    return ready if has_expired and cleaning.clocks[0].stop_offset <= ready[-1].end.offset else []
