"""What leaders tell each other of a backlog, and the sums that are made of it. No I/O, and no clock."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

import msgspec

from logbroker.wire.schema import Uuid

K = TypeVar("K")

WHOLE_LOG = ""
"""Stands in for a reader while there is none. Any other goes by its title, such as `group 'writers'`."""


class Amount(msgspec.Struct, frozen=True, array_like=True, gc=False):
    records: int = 0
    bytes: int = 0

    def __add__(self, other: "Amount") -> "Amount":
        return Amount(self.records + other.records, self.bytes + other.bytes)

    def __sub__(self, other: "Amount") -> "Amount":
        return Amount(self.records - other.records, self.bytes - other.bytes)

    def __floordiv__(self, parts: int) -> "Amount":
        return Amount(self.records // parts, self.bytes // parts)

    def within(self, other: "Amount") -> bool:
        return self.records <= other.records and self.bytes <= other.bytes

    def at_most(self, other: "Amount") -> "Amount":
        return Amount(min(self.records, other.records), min(self.bytes, other.bytes))

    def at_least(self, other: "Amount") -> "Amount":
        return Amount(max(self.records, other.records), max(self.bytes, other.bytes))


NOTHING = Amount()


class Share(msgspec.Struct, frozen=True):
    """One broker's part of a backlog."""

    partitions: list[tuple[Uuid, int]]
    backlog: dict[str, Amount]
    """By reader."""
    whole: Amount
    """All that the partitions hold, which no reader's backlog can pass."""
    per_s: dict[str, tuple[float, float]]
    """The records and bytes that each reader has lately processed in a second."""
    certain: bool
    """False if a reader's position is an old one, or a guess."""
    claim: Amount = NOTHING
    """What the broker may yet write without asking."""


class Shortage(NamedTuple):
    reader: str
    unit: str
    """`records` or `bytes`."""
    backlog: int
    most: int
    retry_after_s: float | None


class Tally:
    """A backlog over all brokers."""

    def __init__(self, shares: Sequence[Share]) -> None:
        readers = dict.fromkeys(reader for share in shares for reader in share.backlog)
        self.backlog = {reader: total(s.backlog.get(reader, s.whole) for s in shares) for reader in readers}
        self.claims = total(share.claim for share in shares)
        self.certain = all(share.certain and len(share.backlog) == len(readers) for share in shares)
        self.slowest = {
            unit: max(readers, key=lambda reader: getattr(self.backlog[reader], unit), default=WHOLE_LOG)
            for unit in Amount.__struct_fields__
        }
        self.worst = Amount(*(getattr(self.backlog.get(each, NOTHING), unit) for unit, each in self.slowest.items()))
        self._shares = shares

    def shortage(self, most: Amount, since: Amount, wanted: Amount) -> Shortage | None:
        """Why `wanted` would pass the limit, with `since` written after the tally. Claims do not count."""
        for at, (unit, reader) in enumerate(self.slowest.items()):
            backlog, limit = getattr(self.worst + since, unit), getattr(most, unit)
            if (excess := backlog + getattr(wanted, unit) - limit) > 0:
                per_s = sum(share.per_s.get(reader, (0, 0))[at] for share in self._shares)
                return Shortage(reader, unit, backlog, limit, excess / per_s if per_s > 0 else None)
        return None


def total(amounts: Iterable[Amount]) -> Amount:
    return sum(amounts, NOTHING)


def apportion(most: Amount, backlogs: Mapping[K, Amount]) -> dict[K, Amount]:
    """What each may keep, so that together they keep at most `most`, and all lose the same fraction."""
    records = _scaled(most.records, [each.records for each in backlogs.values()])
    sizes = _scaled(most.bytes, [each.bytes for each in backlogs.values()])
    return dict(zip(backlogs, map(Amount, records, sizes), strict=True))


def _scaled(most: int, counts: list[int]) -> list[int]:
    if (whole := sum(counts)) <= most:
        return counts
    kept = [count * most // whole for count in counts]
    for at in sorted(range(len(counts)), key=lambda at: -(counts[at] * most % whole))[: most - sum(kept)]:
        kept[at] += 1
    return kept
