"""What a commit and a trim do to the history that is kept with a group's offset. No I/O and no clock."""

from msgspec.structs import replace

from logbroker.coordinators.groups.stored import Committed
from logbroker.coordinators.lag.trail import extended
from logbroker.partition.counting import offsets_between


def after_commit(old: Committed | None, new: Committed) -> Committed:
    if old is None:
        return replace(new, trail=extended((), 0, new.committed_ms))
    trail = old.trail or extended((), 0, old.committed_ms)
    if new.offset < old.offset or old.offset < 0:
        trail = extended((), 0, new.committed_ms)
    elif new.offset > old.offset:
        trail = extended(trail, offsets_between(max(old.offset, old.lost_before), new.offset), new.committed_ms)
    return replace(new, trail=trail, lost=old.lost, lost_before=old.lost_before)


def newly_lost(offset: int, lost_before: int, log_start_offset: int) -> int:
    """A negative offset is no position at all, and so has lost nothing."""
    return offsets_between(max(offset, lost_before), log_start_offset) if offset >= 0 else 0


def after_trim(old: Committed, log_start_offset: int) -> Committed | None:
    """None if that changes nothing, as when the same trim is told twice."""
    lost = newly_lost(old.offset, old.lost_before, log_start_offset)
    return replace(old, lost=old.lost + lost, lost_before=log_start_offset) if lost else None
