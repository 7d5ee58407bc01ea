"""From the figures of a topic's partitions to its row and its state. No I/O and no clock."""

from collections.abc import Mapping, Sequence
from typing import Literal

import msgspec

from logbroker.coordinators.lag.trail import STALLED_AFTER_MS, Motion
from logbroker.wire.lag_calls import Lag, LagState

PROMPT_S = 5
"""A record that is processed within this long has not waited."""
_CLEAR_LEAD = 1.05
"""Two equal rates never measure quite the same, which must not pass for catching up."""


class Standing(msgspec.Struct, array_like=True, gc=False):
    """Of one group or queue in one partition."""

    depth: int
    age_s: float
    event_age_s: float | None
    in_per_s: float
    out: Motion
    lost: int = 0
    is_overtaken: bool = False
    """Records have been lost since it last moved, so the age of those that are left flatters it."""


def state_of(partitions: Sequence[Standing]) -> LagState:
    waiting = [each for each in partitions if each.depth]
    in_per_s, out_per_s = _rates(partitions)
    if not waiting and not in_per_s and not out_per_s:
        return "idle"
    limit_s = STALLED_AFTER_MS / 1000
    # A position that had nothing to move on to was not stuck.
    if any(each.out.unmoved_s > limit_s and (each.age_s > limit_s or each.is_overtaken) for each in waiting):
        return "stalled"
    if all(each.age_s - each.out.excused_s <= PROMPT_S and not each.is_overtaken for each in waiting):
        return "keeping-up"
    return "draining" if _is_gaining(partitions) else "falling-behind"


def row(
    group: str, topic: str, kind: Literal["group", "queue"], members: int, by_partition: Mapping[int, Standing | None]
) -> Lag:
    """None is a partition that no broker spoke for. Nobody can be shown to be reading it, so the row is stalled."""
    known = [each for each in by_partition.values() if each]
    unavailable = sorted(index for index, each in by_partition.items() if each is None)
    state: LagState = "stalled" if unavailable else state_of(known)
    depth, (in_per_s, out_per_s) = sum(each.depth for each in known), _rates(known)
    oldest = max((each for each in known if each.depth), key=lambda each: each.age_s, default=None)
    age_s, event_age_s = (oldest.age_s, oldest.event_age_s) if oldest else (0.0, 0.0)
    eta_s = None
    if state != "stalled" and not depth:
        eta_s = 0.0
    elif state != "stalled" and _is_gaining(known):
        eta_s = round(depth / (out_per_s - in_per_s), 1)
    rates, lost = (round(in_per_s, 3), round(out_per_s, 3)), sum(each.lost for each in known)
    return Lag(group, topic, kind, depth, age_s, event_age_s, *rates, eta_s, lost, state, members, unavailable)


def _is_gaining(partitions: Sequence[Standing]) -> bool:
    """The rate out lingers after a reader has stopped, so its last move must be no older than its usual pause."""
    in_per_s, out_per_s = _rates(partitions)
    is_moving = any(each.out.per_s and each.out.unmoved_s <= each.out.excused_s for each in partitions)
    return is_moving and out_per_s > _CLEAR_LEAD * in_per_s


def _rates(partitions: Sequence[Standing]) -> tuple[float, float]:
    return sum((each.in_per_s for each in partitions), 0.0), sum((each.out.per_s for each in partitions), 0.0)
