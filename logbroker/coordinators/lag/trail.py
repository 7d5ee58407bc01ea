"""The little history that is stored with a position: enough to tell its pace, and when it last moved. No clock."""

from itertools import pairwise
from typing import NamedTuple, TypeAlias

Trail: TypeAlias = tuple[tuple[int, int], ...]
"""Times in order, each with how many records had been processed by then. The last is when the position last moved."""

WINDOW_MS = 10_000
"""Rates are averages over this long."""
STALLED_AFTER_MS = 60_000
_USUAL_STEP_MS = 5000
"""How often Kafka's clients commit by default."""
_FINEST_STEP_MS = 4000


class Motion(NamedTuple):
    per_s: float
    unmoved_s: float
    excused_s: float
    """As much of `unmoved_s` as is only the usual pause between two commits."""


def extended(trail: Trail, processed: int, now_ms: int) -> Trail:
    if not trail or now_ms < trail[-1][0] - _FINEST_STEP_MS:  # A clock that was far ahead has left nothing of use.
        return ((now_ms, 0),)
    last_ms, total = trail[-1]
    now_ms = max(now_ms, last_ms)
    if len(trail) > 1 and now_ms - trail[-2][0] < _FINEST_STEP_MS:
        trail = trail[:-1]
    while len(trail) > 1 and trail[1][0] <= now_ms - WINDOW_MS:
        trail = trail[1:]
    return (*trail, (now_ms, total + processed))


def motion(trail: Trail, now_ms: int) -> Motion:
    """Until the next commit is overdue, the window ends at the last one. So the rate does not saw up and down."""
    moved_ms = trail[-1][0]
    unmoved_ms = max(0, now_ms - moved_ms)
    step_ms = _step_ms(trail[-2][0], moved_ms) if len(trail) > 1 else 0
    excused_ms = min(unmoved_ms, 1.5 * max(step_ms, _USUAL_STEP_MS))
    since_ms = moved_ms + unmoved_ms - excused_ms - WINDOW_MS
    processed = 0.0
    for (from_ms, before), (to_ms, after) in pairwise(trail):
        if to_ms > since_ms:
            processed += (after - before) * min(1, (to_ms - since_ms) / max(1, _step_ms(from_ms, to_ms)))
    return Motion(processed * 1000 / WINDOW_MS, unmoved_ms / 1000, excused_ms / 1000)


def _step_ms(from_ms: int, to_ms: int) -> int:
    """How long the work between two moves took. After a rest, it is taken to have been done at the end."""
    return to_ms - from_ms if to_ms - from_ms <= STALLED_AFTER_MS else _USUAL_STEP_MS
