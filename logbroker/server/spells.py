"""A bound on the log lines that clients can cause, some of which try again many times a second."""

import math
from collections.abc import Hashable

import trio


class Spells:
    def __init__(self, length_s: float, max_lines: int, per_subject: int = 1) -> None:
        self._length_s = length_s
        self._max_lines = max_lines
        self._per_subject = per_subject
        self._ends_at = -math.inf
        self._told: list[Hashable] = []

    def may_tell(self, subject: Hashable) -> bool:
        """True only so often in a spell, for one subject and for all."""
        if (now := trio.current_time()) >= self._ends_at:
            self._told, self._ends_at = [], now + self._length_s
        if len(self._told) >= self._max_lines or self._told.count(subject) >= self._per_subject:
            return False
        self._told.append(subject)
        return True
