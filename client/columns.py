"""The name and the one type under which a column holds all of its cells, and changes none."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal, InvalidOperation
from itertools import count
from types import NoneType
from typing import Literal, TypeAlias

from logbroker.client.cells import Cell, Digits, NonFinite, spell

Kind: TypeAlias = Literal["bool", "int32", "int64", "float", "decimal", "text", "bytes", "date", "time", "epoch_ms"]

DECIMAL_DIGITS = 38
"""The most that DuckDB, Polars and Spark take."""
_FLOAT_DIGITS = 15
_NUMBERS = frozenset({int, float, Digits, Decimal, NonFinite})
_KINDS: dict[type, Kind] = {bool: "bool", bytes: "bytes", date: "date", datetime: "time"}


@dataclass(frozen=True)
class Column:
    name: str
    kind: Kind
    scale: int = 0
    """A decimal's digits after the point."""


class Survey:
    """What is known of one column from its cells so far."""

    def __init__(self) -> None:
        self._types: set[type] = set()
        self._fits_int64 = self._fits_float = True
        self._whole_digits = self._scale = 0

    def observe(self, cells: list[Cell]) -> None:
        types = set(map(type, cells)) - {NoneType}
        self._types |= types
        if not self._types <= _NUMBERS:
            return
        if int in types:
            integers = [cell for cell in cells if type(cell) is int]
            low, high = min(integers), max(integers)
            self._fits_int64 &= low >= -(2**63) and high < 2**63
            self._fits_float &= max(-low, high) <= 2**53
            self._whole_digits = max(self._whole_digits, len(str(max(-low, high))))
        if fractions := types - {int, NonFinite}:
            for number in {spell(cell) for cell in cells if type(cell) in fractions}:
                self._observe_fraction(number)

    def _observe_fraction(self, number: str) -> None:
        whole, _, fraction = number.lstrip("-").partition(".")
        if len(whole) + len(fraction) <= _FLOAT_DIGITS and fraction.isdecimal():
            whole_digits, scale = len(whole.lstrip("0")), len(fraction)
        else:
            try:
                exact = Decimal(number)
            except InvalidOperation:  # An exponent of twenty digits.
                self._types.add(str)
                return
            self._fits_float &= Decimal(repr(float(number))) == exact
            whole_digits, scale = exact.adjusted() + 1, -int(exact.as_tuple().exponent)
        self._whole_digits, self._scale = max(self._whole_digits, whole_digits), max(self._scale, scale)

    def column(self, name: str) -> Column:
        types = self._types
        if types and types <= _NUMBERS:
            if types == {int} and self._fits_int64:
                return Column(name, "int64")
            if self._fits_float and (Decimal not in types or NonFinite in types):
                return Column(name, "float")
            if NonFinite not in types and self._whole_digits + self._scale <= DECIMAL_DIGITS:
                return Column(name, "decimal", self._scale)
        return Column(name, _KINDS.get(next(iter(types)), "text") if len(types) == 1 else "text")


def renames(fields: Collection[str], reserved: Iterable[str]) -> dict[str, str]:
    """New names for the fields that cannot keep theirs. SQL ignores case, and Arrow ends a name at a NUL."""
    taken, clashing, renamed = set(reserved), [], {}
    for field in sorted(fields, reverse=True):  # So lower case keeps its name, whichever record came first.
        if not field or "\0" in field or field.lower() in taken:
            clashing.append(field)
        else:
            taken.add(field.lower())
    for field in clashing:
        candidates = (f"{field}_{number}".replace("\0", "_") for number in count(2))
        renamed[field] = name = next(each for each in candidates if each.lower() not in taken)
        taken.add(name.lower())
    return renamed
