"""How many jobs a crew runs at once. No I/O and no clock."""

MAX_LEAD_S = 0.1
"""The longest that a job which is taken ahead of its slot should have to wait."""


class Sizing:
    """It doubles while there is a backlog, and falls back to what was used when `shrink` is called."""

    def __init__(self, workers: int | tuple[int, int]) -> None:
        bounds = tuple(workers) if isinstance(workers, tuple | list) else (workers, workers)
        if len(bounds) != 2 or any(not isinstance(each, int) or isinstance(each, bool) for each in bounds):
            raise TypeError(f"`workers` is an int, or a pair of them such as (1, 32), not {workers!r}")
        self._least, self._most = bounds
        if not 0 <= self._least <= self._most or self._most < 1:
            raise ValueError(f"`workers` is at least 1, or a pair with the smaller first, not {workers!r}")
        self.size = self._least
        self._peak = 0
        self._take_s = self._jobs_per_s = 0.0

    def room(self, busy: int, has_backlog: bool) -> int:
        """Below the maximum there is always room for one, as only asking shows that a backlog has come."""
        return max(self.size + self._ahead * has_backlog - busy, int(busy < self._most))

    def note_take(self, took_s: float) -> None:
        self._take_s += (took_s - self._take_s) / 8

    def note_pace(self, jobs_per_s: float) -> None:
        self._jobs_per_s = jobs_per_s

    def note_arrival(self, busy: int, has_backlog: bool) -> None:
        if has_backlog or busy > self.size:
            self.size = min(self._most, max(2 * self.size, busy))
        self._peak = max(self._peak, busy)

    def shrink(self, busy: int) -> None:
        self.size = max(self._least, min(self.size, max(self._peak, busy)))
        self._peak = busy

    @property
    def _ahead(self) -> int:
        """The slots that will come free while one request ends and the next is answered. Slow jobs make it none."""
        ending = int(self._jobs_per_s * min(2 * self._take_s, MAX_LEAD_S))
        return min(ending, self.size // 2) if self.size == self._most else 0
