"""The farms' readings, and the count of each one's fate. No I/O and no clock."""

import math
from collections import defaultdict
from collections.abc import Mapping

import msgspec

QUEUE = "writer"
LIVE, BACKFILL = "readings", "readings.backfill"
LIVE_FARMS = 18
RETURNING_FARM = LIVE_FARMS + 1
READING_BYTES = 200
EVERY_S = 1
"""Between a farm's readings, so that the 432,000 of the replay are five days' worth."""

_FORM = b'{"farm": %d, "number": %d, "wind_m_per_s": %.1f, "power_kw": %d, "turbines": "'


class _Identity(msgspec.Struct):
    farm: int
    number: int


_decode = msgspec.json.Decoder(_Identity).decode


def key_of(farm: int) -> str:
    return f"farm-{farm:02}"


def reading(farm: int, number: int) -> bytes:
    """JSON of READING_BYTES, filled with a mark for each turbine that is turning."""
    wind = 9 + 4 * math.sin(farm + number / 600)
    return (_FORM % (farm, number, wind, 30 * wind**3)).ljust(READING_BYTES - 2, b"+") + b'"}'


class Tally:
    """It knows each reading, as totals would let one that is written twice hide one that is lost."""

    def __init__(self) -> None:
        self.written = self.repeated = 0
        self._seen: defaultdict[int, bytearray] = defaultdict(bytearray)

    def note(self, value: bytes) -> None:
        which = _decode(value)
        seen = self._seen[which.farm]
        if which.number >= len(seen):
            seen.extend(bytes(which.number + 1 - len(seen)))
        if seen[which.number]:
            self.repeated += 1
        else:
            seen[which.number] = 1
            self.written += 1

    def lost(self, sent: Mapping[int, int]) -> int:
        """`sent` is how many each farm sent, numbered from 0."""
        return sum(count - self._seen[farm][:count].count(1) for farm, count in sent.items())
