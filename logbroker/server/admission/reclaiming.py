"""Giving unused memory back to the system. Else a broker that was once short of it would seem so until it restarts."""

import gc
import math

from logbroker.server import allocator

EVERY_S = 2


class Reclaimer:
    def __init__(self) -> None:
        self._due = -math.inf
        self._removed_when_seen = self._removed_when_collected = 0

    def reclaim(self, removed_logs: int, now: float) -> None:
        """Call often while memory is short."""
        if now < self._due:
            return
        self._due = now + EVERY_S
        # A log refers to itself, so only a full collection frees it. That stops a full broker for seconds: it is run
        # once, when the removals have ended.
        if removed_logs == self._removed_when_seen != self._removed_when_collected:
            self._removed_when_collected = removed_logs
            gc.unfreeze()  # The logs that were opened at start-up.
            gc.collect()
        self._removed_when_seen = removed_logs
        allocator.trim()
