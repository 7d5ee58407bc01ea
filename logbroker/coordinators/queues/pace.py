"""Counting jobs against time: the limit on a queue's rate, and the rate that it really has. No clock is read here."""

from collections import deque

_WINDOW_S = 1.02
"""A little over a second, as a broker uses its permit a moment after it falls due."""
_CATCH_UP_S = 0.1
_PERMITS_PER_S = 20
_METER_S = 10
_METER_STEP_S = 0.25


class Pace:
    """Gives permits so that no second holds more than `rate` jobs, and spreads them evenly over it."""

    def __init__(self) -> None:
        self._given: deque[tuple[float, int]] = deque()
        self._in_window = 0
        self._even_at_s = 0.0

    def permit(self, wanted: int, rate: int, now_s: float) -> tuple[int, float]:
        """How many jobs may be handed out, and when."""
        count, at_s = min(wanted, max(1, rate // _PERMITS_PER_S)), max(now_s, self._even_at_s)
        at_s = max(at_s, self._given[-1][0]) if self._given else at_s
        while self._given and (self._in_window + count > rate or self._given[0][0] + _WINDOW_S <= at_s):
            given_at_s, given = self._given.popleft()
            self._in_window -= given
            at_s = max(at_s, given_at_s + _WINDOW_S)
        self._given.append((at_s, count))
        self._in_window += count
        self._even_at_s = max(self._even_at_s, at_s - _CATCH_UP_S) + count / rate
        return count, at_s


class Meter:
    """Jobs a second, over the last ten seconds or since they began to flow."""

    def __init__(self) -> None:
        self._steps: deque[tuple[float, int]] = deque(maxlen=int(_METER_S / _METER_STEP_S))

    def add(self, count: int, now_s: float) -> None:
        if self._steps and now_s - self._steps[-1][0] < _METER_STEP_S:
            began_s, before = self._steps.pop()
            self._steps.append((began_s, before + count))
        else:
            self._steps.append((now_s, count))

    def per_s(self, now_s: float) -> float:
        if not self._steps:
            return 0
        # Slow jobs need a longer look: at least the last few steps, unless it has since been quiet for longer.
        span_s = max(_METER_S, 2 * (self._steps[-1][0] - self._steps[-min(4, len(self._steps))][0]))
        recent = [step for step in self._steps if now_s - step[0] <= span_s]
        return sum(count for _, count in recent) / max(now_s - recent[0][0], _METER_STEP_S) if recent else 0
