"""A bound on the log lines that clients can cause, some of which try again many times a second."""

import math
from collections.abc import Hashable

import trio


class Spells:
    def __init__(self, length_s: float, max_lines: int) -> None:
        self._length_s = length_s
        self._max_lines = max_lines
        self._ends_at = -math.inf
        self._told: set[Hashable] = set()

    def may_tell(self, subject: Hashable) -> bool:
        """True once a spell for each subject, and for only so many."""
        if (now := trio.current_time()) >= self._ends_at:
            self._told, self._ends_at = set(), now + self._length_s
        if subject in self._told or len(self._told) >= self._max_lines:
            return False
        self._told.add(subject)
        return True
