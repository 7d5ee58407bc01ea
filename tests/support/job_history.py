"""What a queue's workers were told, held against its promises. A job is a record's value, which must be unique."""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import permutations


@dataclass
class Attempt:
    """One handing out, as its worker saw it. The worker fills it in as it goes."""

    number: int
    got_s: float
    held_until_s: float = -math.inf
    """When it last sent a verdict that was then confirmed."""
    said: set[str] = field(default_factory=set)
    """Of "accept", "release", "reject", "renew" and "return". Each may or may not have taken effect."""
    confirmed: set[str] = field(default_factory=set)
    cut_short: bool = False
    """It was told that it did not hold the job, while its connection was open and its lock had time to run."""


class JobHistory:
    def __init__(self, max_attempts):
        self.attempts = defaultdict(list)
        self._max_attempts = max_attempts

    def handed(self, job, number, now_s):
        self.attempts[job].append(attempt := Attempt(number, now_s))
        return attempt

    def problems(self, must_end, dead_letters, may_repeat=(), may_vanish=()):
        """`dead_letters` gives the attempts that each states.

        `may_repeat` were perhaps lost from the log and sent again, and `may_vanish` were perhaps trimmed by an admin.
        """
        for job, attempts in self.attempts.items():
            if job not in may_repeat:
                found = [*self._check_pairs(attempts), *self._check_end(attempts, dead_letters.get(job))]
                if job not in may_vanish and any(each.cut_short for each in attempts):
                    found.append("lock cut short")
                yield from (f"{problem}: {job!r:.30} had {attempts}" for problem in found)
        for job in must_end:
            attempts = self.attempts.get(job, [])
            if job not in dead_letters and job not in may_vanish and not any("accept" in e.said for e in attempts):
                yield f"job lost: {job!r:.30} was neither accepted nor dead-lettered, and had {attempts}"

    def _check_pairs(self, attempts):
        # Replies can overtake each other, so the order is that of the numbers.
        for earlier, later in permutations(attempts, 2):
            if later.number == earlier.number and "return" not in earlier.said | later.said:
                yield "attempt repeated"
            if later.number > earlier.number and earlier.confirmed & {"accept", "reject"}:
                yield "job returned"
            if later.number > earlier.number and later.got_s < earlier.held_until_s:
                yield "two workers"

    def _check_end(self, attempts, attempts_at_death):
        if any(each.number > self._max_attempts for each in attempts):
            yield "too many attempts"
        if attempts_at_death is not None:
            if any("accept" in each.confirmed for each in attempts):
                yield "accepted and dead"
            if attempts_at_death < self._max_attempts and not any("reject" in each.said for each in attempts):
                yield "dead too soon"
