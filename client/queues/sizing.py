"""How many jobs a crew runs at once. No I/O and no clock."""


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

    def room(self, busy: int) -> int:
        """Below the maximum there is always room for one, as only asking shows that a backlog has come."""
        return max(self.size - busy, int(busy < self._most))

    def note_arrival(self, busy: int, has_backlog: bool) -> None:
        if has_backlog or busy > self.size:
            self.size = min(self._most, max(2 * self.size, busy))
        self._peak = max(self._peak, busy)

    def shrink(self, busy: int) -> None:
        self.size = max(self._least, min(self.size, max(self._peak, busy)))
        self._peak = busy
