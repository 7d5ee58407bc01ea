"""The deadlines of many machines behind one timer."""

import heapq
import math

import trio

LATE_S = 1.0
"""A timer that fires later than this shows that the process was not running."""


class Deadlines:
    def __init__(self) -> None:
        self._by_name: dict[str, float] = {}
        self._heap: list[tuple[float, str]] = []  # Also holds entries that `_by_name` has since dropped.
        self._timer = trio.CancelScope()
        self._last_due_s = math.inf

    def bring_forward(self, name: str, deadline_s: float) -> None:
        """Has no effect if the name is due sooner. So a heartbeat, which only postpones, costs nothing here."""
        if deadline_s >= self._by_name.get(name, math.inf):
            return
        if not self._heap or deadline_s < self._heap[0][0]:
            self._timer.cancel()
        self._by_name[name] = deadline_s
        heapq.heappush(self._heap, (deadline_s, name))
        if len(self._heap) > 2 * len(self._by_name) + 100:
            self._heap = sorted((at_s, name) for name, at_s in self._by_name.items())

    def forget(self, name: str) -> None:
        self._by_name.pop(name, None)

    async def next_due(self) -> str | None:
        """Waits for a deadline, forgets it and returns its name. Returns None on waking from a pause of the process."""
        last_due_s, self._last_due_s = self._last_due_s, math.inf
        if trio.current_time() > last_due_s + LATE_S:  # The pause came while the caller was at work.
            return None
        while True:
            deadline_s = self._heap[0][0] if self._heap else math.inf
            now_s = trio.current_time()
            # Waking once shortly before the deadline catches a pause that ends too late for clients to be heard.
            early_s = deadline_s - 2 * LATE_S
            wake_s = early_s if early_s > now_s else max(deadline_s, now_s)
            with trio.CancelScope() as self._timer:
                await trio.sleep_until(wake_s)
            now_s = trio.current_time()
            if now_s > wake_s + LATE_S:
                return None
            if self._heap and self._heap[0][0] <= now_s:
                deadline_s, name = heapq.heappop(self._heap)
                if self._by_name.get(name) == deadline_s:
                    del self._by_name[name]
                    self._last_due_s = now_s
                    return name
