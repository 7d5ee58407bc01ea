"""The values of the time field, as epoch milliseconds. A time with no zone is UTC."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from itertools import combinations

from logbroker.client.times import from_epoch_ms, to_epoch_ms
from logbroker.tools.loading.hints import BadInput, Hints, quoted

_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_MONTH_NUMBERS = {name[:length]: number for number, name in enumerate(_MONTHS, 1) for length in (3, 4, 9)}
_SPELLED = re.compile(
    r"""(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\s+)?
    (\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?[-/.,\s]+(\d{1,2}|[a-z]{3,9})(?:st|nd|rd|th)?[-/.,\s]+(\d{1,4})
    (?:[t,:\s]+(?:at\s+)?(?P<hour>\d{1,2})(?::(?P<rest>\d\d(?::\d\d(?:[.,]\d+)?)?)|(?=\s*[ap]))
    \s*(?:(?P<half>[ap])\.?m\.?)?
    \s*(?:z|utc|gmt)?(?P<zone>[-+]\d\d(?::?\d\d)?)?)?""",
    re.VERBOSE | re.IGNORECASE,
)
_YEAR_LAST = re.compile(r"(.* [0-9]{1,2}) ([0-9:]{8}(?: \S+)?) ([0-9]{4})")  # As `date` and ctime write it.
_COMPACT = re.compile(r"((?:19|20)\d\d(?:0[1-9]|1[0-2])\d\d)((?:\d\d){0,3})")
_NUMBER = re.compile(r"\d{1,20}([.,]\d+)?")
_ORDERS = ("dmy", "mdy", "ymd")
# From 1973 to 2100. In that span a count cannot be taken for one in another unit.
_EPOCH_S = (10**8, 41 * 10**8)
_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_EXCEL_DAY_OF_1970 = 25569
_YEAR_10000_MS = 253402300800000
_YEAR_MS = 365 * 86_400_000
_FORMS = (
    "Write times as 2026-01-31T09:00:00Z or with an offset such as +01:00, or as seconds or milliseconds since 1970."
)
_UNITS = "If it is a spreadsheet's date, pass --time-unit excel; if it counts from 1970, --time-unit s, ms, us or ns."


def looks_like_date(text: str) -> bool:
    return bool(_readings(text.strip()))


class TimeReader:
    """A date such as 03/04/2026 is read in the one order that fits every date seen, or not at all.

    Likewise 2026013109 is an hour in 2026, or a second in 2034 if another value can only be a count.
    """

    def __init__(self, hints: Hints, note: Callable[[str], None]) -> None:
        self._unit, self._year_first = hints.time_unit, hints.date_order == "ymd"
        self._note = note
        self._seen_count = False
        self._hour_or_count: tuple[int, str] | None = None
        self._orders = {hints.date_order} if hints.date_order else set(_ORDERS)
        self._doubts: dict[tuple[str, str], tuple[int, str]] = {}

    def observe(self, text: str, line: int) -> dict[str, int]:
        """Checks a value and learns from it. Returns its reading in each order that is still possible."""
        if _NUMBER.fullmatch(text := text.strip()):
            readings = {"": self._read_number(text, line)}
        elif not (readings := _readings(text)):
            raise BadInput(line, f"the time {quoted(text)} cannot be read" if text else "the time is empty", _FORMS)
        if not (possible := {order: ms for order, ms in readings.items() if order in self._orders or not order}):
            problem = (
                f"the date {quoted(text)} is not in the order {' or '.join(sorted(self._orders))}, as the rest are"
            )
            raise BadInput(line, problem, _FORMS)
        if max(possible.values()) < 0:
            problem = f"the time {quoted(text)} is before 1970, where record timestamps begin"
            raise BadInput(line, problem, "Leave out --time-field; the value still keeps the field.")
        if "" not in possible:
            self._orders = set(possible)
            for one, other in combinations(possible, 2):
                if possible[one] != possible[other]:
                    self._doubts.setdefault((one, other), (line, text))
        return possible

    def settle(self) -> None:
        """Raises if a date seen so far still has two readings."""
        if self._hour_or_count and not self._seen_count:
            line, text = self._hour_or_count
            problem = f"the time {quoted(text)} could be a date and an hour, or seconds since 1970"
            raise BadInput(line, problem, "Pass --date-order ymd for the first, or --time-unit s for the second.")
        for orders, (line, text) in self._doubts.items():
            if self._orders.issuperset(orders):
                flags = " or ".join(f"--date-order {order}" for order in sorted(self._orders))
                raise BadInput(line, f"the date {quoted(text)} can be read in more than one way", f"Pass {flags}.")

    def read(self, text: str, line: int) -> int:
        possible = self.observe(text, line)
        self.settle()
        return max(possible.values())

    def _read_number(self, text: str, line: int) -> int:
        number = Decimal(text.replace(",", "."))
        if self._unit == "excel":
            ms: int | None = round((number - _EXCEL_DAY_OF_1970) * 86_400_000)
        elif self._unit:
            ms = int(number * 1000 / _PER_SECOND[self._unit])
        elif not (compact := _COMPACT.fullmatch(text)):
            if (ms := _count_by_size(number)) and not self._seen_count:
                self._seen_count = True
                self._note_if_far(text, line, ms)
        elif len(text) in (10, 12) and self._seen_count and not self._year_first:
            ms = _count_by_size(number)
        elif len(text) == 10 and not self._year_first:
            # With minutes there is no doubt: as milliseconds, those would all be in 1976.
            self._hour_or_count = self._hour_or_count or (line, text)
            ms = _count_by_size(number)
        else:
            try:
                ms = to_epoch_ms(datetime.fromisoformat(f"{compact[1]}T{compact[2] or '00'}"))
            except ValueError:
                raise BadInput(line, f"the time {quoted(text)} is no real date", f"Mend it. {_UNITS}") from None
        if ms is None:
            raise BadInput(line, f"the time {quoted(text)} cannot be read without its unit", _UNITS)
        if ms >= _YEAR_10000_MS:
            raise BadInput(line, f"the time {quoted(text)} is after the year 9999", "Check --time-unit.")
        return ms

    def _note_if_far(self, text: str, line: int, ms: int) -> None:
        """Digits such as 2601310900 may be a date in some other form."""
        if not 20 * _YEAR_MS < ms < to_epoch_ms(datetime.now(UTC)) + _YEAR_MS:
            day = from_epoch_ms(ms).date()
            self._note(f"the time {quoted(text)} (line {line}) is read as a count from 1970, which makes it {day}")


def _count_by_size(number: Decimal) -> int | None:
    in_each_unit = (number / per_second for per_second in _PER_SECOND.values())
    return next((int(seconds * 1000) for seconds in in_each_unit if _EPOCH_S[0] <= seconds < _EPOCH_S[1]), None)


def _readings(text: str) -> dict[str, int]:
    """By the order of day, month and year; under "" if the spelling leaves no choice."""
    with suppress(ValueError, OverflowError):
        return {"": to_epoch_ms(datetime.fromisoformat(text))}
    if year_last := _YEAR_LAST.fullmatch(text):
        text = year_last.expand(r"\1 \3 \2")
    if not (spelled := _SPELLED.fullmatch(text)):
        return {}
    parts = spelled.group(1, 2, 3)
    if len(parts[0]) == 4 and parts[0].isdecimal():
        orders = {"": "ymd"}
    elif parts[0].isalpha() or parts[1].isalpha():
        orders = {"": "mdy" if parts[0].isalpha() else "dmy"}
    else:
        orders = {order: order for order in _ORDERS}
    readings = {}
    for name, order in orders.items():
        with suppress(ValueError, OverflowError):
            readings[name] = _assemble(dict(zip(order, parts, strict=True)), spelled)
    return readings


def _assemble(parts: dict[str, str], spelled: re.Match[str]) -> int:
    if len(parts["y"]) not in (2, 4) or len(parts["d"]) > 2:
        raise ValueError
    year = int(parts["y"])
    if len(parts["y"]) == 2:
        year += 1900 if year >= 69 else 2000  # As POSIX has it.
    month = _MONTH_NUMBERS.get(parts["m"].lower()) or int(parts["m"])
    day = datetime(year, month, int(parts["d"]), tzinfo=UTC)
    hour = int(spelled["hour"] or 0)
    if spelled["half"]:
        if not 1 <= hour <= 12:
            raise ValueError
        hour = hour % 12 + 12 * (spelled["half"].lower() == "p")
    return to_epoch_ms(
        datetime.fromisoformat(f"{day.date()}T{hour:02}:{spelled['rest'] or '00'}{spelled['zone'] or ''}")
    )
