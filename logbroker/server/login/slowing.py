"""How long the verdict on a login waits, given the failures before it.

Where there is guessing, a right password waits too: else a guesser would take any answer that is not prompt for a no,
and not wait for it. Waiting slows only one connection, so a source's failures also form a line, and while that is full
its logins are not judged at all. Guessing thus shuts nobody out but at the guesser's own address.
"""

import ipaddress
from collections import OrderedDict
from collections.abc import Hashable

FIRST_DELAY_S = 0.1
"""Also the time that each failure takes up in its source's line."""
LONGEST_DELAY_S = 2.0
LONGEST_LINE_S = 5.0
FORGET_AFTER_S = 60
MAX_REMEMBERED = 10_000
"""In each table. The one that was touched longest ago makes room."""
_MAX_DOUBLINGS = 16


class _Recent:
    """Counts that lapse."""

    def __init__(self, lapse_s: float) -> None:
        self._lapse_s = lapse_s
        self._counts: OrderedDict[Hashable, tuple[int, float]] = OrderedDict()

    def __len__(self) -> int:
        return len(self._counts)

    def count(self, key: Hashable, now: float) -> int:
        count, at = self._counts.get(key, (0, now))
        return count if now - at < self._lapse_s else 0

    def add(self, key: Hashable, now: float) -> int:
        self._counts[key] = (count := self.count(key, now) + 1), now
        self._counts.move_to_end(key)
        if len(self._counts) > MAX_REMEMBERED:
            self._counts.popitem(last=False)
        return count

    def take_back(self, key: Hashable, some: int) -> int:
        if some and key in self._counts:
            count, at = self._counts[key]
            self._counts[key] = max(0, count - some), at
        return some


class Slowing:
    def __init__(self) -> None:
        self._failures_from = _Recent(FORGET_AFTER_S)
        self._failures_as = _Recent(FORGET_AFTER_S)
        self._detours = _Recent(FORGET_AFTER_S)
        self._regulars = _Recent(float("inf"))
        self._line_ends: OrderedDict[Hashable, float] = OrderedDict()

    def __len__(self) -> int:
        counts = self._failures_from, self._failures_as, self._detours, self._regulars
        return sum(map(len, counts)) + len(self._line_ends)

    def has_room(self, host: str, user: str, now: float) -> bool:
        """Whether a login may be judged, which must be settled with no regard to its password."""
        source = source_of(host)
        return self._line_s(source, now) < LONGEST_LINE_S or self._is_spared(hash((source, user)), now)

    def failed(self, host: str, user: str, now: float, is_detour: bool = False) -> float:
        """Counts it, and returns the delay, which says nothing of whether the user exists.

        A detour is by a mechanism that the user has no password for. It guessed nothing, so their login undoes it.
        """
        source = source_of(host)
        # Hashed, as the name may be long, or a password in the wrong field.
        (self._detours if is_detour else self._failures_as).add(hash((source, user)), now)
        line_s = self._line_s(source, now)
        self._line_ends[source] = now + min(line_s, LONGEST_LINE_S) + FIRST_DELAY_S
        self._line_ends.move_to_end(source)
        if len(self._line_ends) > MAX_REMEMBERED:
            self._line_ends.popitem(last=False)
        return max(_delay_s(self._failures_from.add(source, now)), line_s)

    def succeeded(self, host: str, user: str, now: float) -> float:
        """The delay."""
        source = source_of(host)
        is_spared = self._is_spared(pair := hash((source, user)), now)
        self._regulars.add(pair, now)
        self._failures_from.take_back(source, self._detours.take_back(pair, self._detours.count(pair, now)))
        if is_spared or not (failures := self._failures_from.count(source, now)):
            return 0.0
        return max(_delay_s(failures), self._line_s(source, now))

    def _is_spared(self, pair: int, now: float) -> bool:
        """One who has logged in from there before does not suffer for failures under other names."""
        return bool(self._regulars.count(pair, now)) and not self._failures_as.count(pair, now)

    def _line_s(self, source: Hashable, now: float) -> float:
        return max(0.0, self._line_ends.get(source, now) - now)


def _delay_s(failures: int) -> float:
    return min(FIRST_DELAY_S * 2.0 ** min(failures - 1, _MAX_DOUBLINGS), LONGEST_DELAY_S) if failures else 0.0


def source_of(host: str) -> Hashable:
    """One machine commonly has a whole IPv6 /64."""
    try:
        address = ipaddress.IPv6Address(host)
    except ValueError:
        return host
    return str(address.ipv4_mapped) if address.ipv4_mapped else address.packed[:8]
