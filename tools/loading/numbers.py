"""Which of a table's columns hold numbers. A column is all numbers or all text, so it is judged by every cell."""

import re
from collections.abc import Callable, Sequence
from decimal import Decimal

from logbroker.tools.loading.hints import BadInput, quoted

_SPACES = " \xa0\u202f'\u2019"
_STYLES = {
    "point": re.compile(
        rf"[-+\u2212]?((0|[1-9][0-9]*|[1-9][0-9]{{0,2}}([,{_SPACES}][0-9]{{3}})+)(\.[0-9]+)?|\.[0-9]+)([eE][-+]?[0-9]{{1,3}})?"
    ),
    "comma": re.compile(
        rf"[-+\u2212]?((0|[1-9][0-9]*|[1-9][0-9]{{0,2}}([.{_SPACES}][0-9]{{3}})+)(,[0-9]+)?|,[0-9]+)([eE][-+]?[0-9]{{1,3}})?"
    ),
}
_TO_PLAIN = {
    "point": str.maketrans("\u2212", "-", f",{_SPACES}"),
    "comma": str.maketrans("\u2212,", "-.", f".{_SPACES}"),
}
_SMALL_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
# Leading zeros, a telephone number, more digits than 64 bits hold, a code such as 12E45, or an IP address.
_IDENTIFIER = re.compile(r"0[0-9]+|\+[0-9 ]{7,}|[0-9]{20,}|[0-9]+E[0-9]+|[12]?[0-9]{1,2}(\.[12][0-9]{2}){3}")
# A number in brackets, or with a currency, a unit or a trailing minus. It stays text, and the user is told.
_DRESSED = re.compile(r"[-($\u20ac\u00a3\s]*\d[\d.,]*(\s?[-)%$\u20ac\u00a3]|\s[^\s\d]{1,4})?")
_PLAINLY_TEXT = 100
_MISSING = frozenset({"na", "n/a", "#n/a", "nan", "null", "none", "-", "\\n"})


def looks_numeric(cell: str) -> bool:
    return any(style.fullmatch(cell.strip()) for style in _STYLES.values())


def looks_missing(cell: str) -> bool:
    return not cell.strip() or cell.strip().lower() in _MISSING


class Column:
    def __init__(self, name: str, decimal: str | None, is_text: bool) -> None:
        self.name = name
        self.styles = set() if is_text else {decimal} if decimal else set(_STYLES)
        """The decimal marks under which every cell so far is a number."""
        self.doubt: tuple[int, str] | None = None
        """The first cell whose value depends on the mark."""
        self._is_text = is_text
        self._numbers = self._others = 0
        self._first_other: tuple[int, str] | None = None
        self._first_missing: tuple[int, str] | None = None

    @property
    def is_numeric(self) -> bool:
        return bool(self.styles and self._numbers)

    def observe(self, cell: str, line: int) -> None:
        if self._is_text or not (cell := cell.strip()):
            return
        if _SMALL_INTEGER.fullmatch(cell):
            self._numbers += 1
        elif _IDENTIFIER.fullmatch(cell):
            self._is_text, self.styles = True, set()
        elif fitting := {name for name, style in _STYLES.items() if style.fullmatch(cell)}:
            self._numbers += 1
            if not self.doubt and ("." in cell or "," in cell):
                self.doubt = line, cell
            if self.styles and not self.styles & fitting:
                self._first_other = self._first_other or (line, cell)
            self.styles &= fitting
        elif cell.lower() in _MISSING:
            self._first_missing = self._first_missing or (line, cell)
        else:
            if _DRESSED.fullmatch(cell) and cell.count(".") < 2:
                self._numbers += 1
            else:
                self._others += 1
            self._first_other = self._first_other or (line, cell)
            self.styles = set()
            self._is_text = self._others > self._numbers + _PLAINLY_TEXT

    def remark(self) -> str | None:
        """What a user who expected plain numbers should hear."""
        if self.is_numeric and self._first_missing:
            line, cell = self._first_missing
            return f"column {quoted(self.name)} is numbers, so {quoted(cell)} (line {line}) is stored as null"
        if self._first_other and self._numbers > self._others and not self._is_text:
            line, cell = self._first_other
            return f"column {quoted(self.name)} is stored as text, because of {quoted(cell)} (line {line})"
        return None


def choose_readers(
    columns: Sequence[Column], delimiter: str, note: Callable[[str], None]
) -> list[Callable[[str], object]]:
    """For each column that has been observed to its end, the function from a cell to its value."""
    shown = {
        style for each in columns if each.is_numeric and each.doubt and len(each.styles) == 1 for style in each.styles
    }
    readers: list[Callable[[str], object]] = []
    for column in columns:
        if remark := column.remark():
            note(remark)
        if not column.is_numeric:
            readers.append(_read_text)
            continue
        style = max(column.styles)
        if column.doubt and len(column.styles) > 1:
            line, cell = column.doubt
            if len(shown) == 1 and (shown, delimiter) != ({"comma"}, ","):
                (style,) = shown
            elif shown or "," in cell or delimiter == ";":
                problem = f"in column {quoted(column.name)}, {quoted(cell)} could be a decimal or thousands"
                raise BadInput(line, problem, "Pass --decimal point or --decimal comma, or --text with the column.")
        if style == "comma" and delimiter != ";" and column.doubt:
            cell = column.doubt[1]
            reading = cell.translate(_TO_PLAIN[style])
            note(f"in column {quoted(column.name)}, {quoted(cell)} is read as {reading}, a number with a decimal comma")
        readers.append(_number_reader(_TO_PLAIN[style]))
    return readers


def _read_text(cell: str) -> str | None:
    return cell or None


def _number_reader(to_plain: dict[int, int | None]) -> Callable[[str], object]:
    def read(cell: str) -> Decimal | None:
        cell = cell.strip()
        # A Decimal, not a float, so that the digits stored are the digits written.
        return None if not cell or cell.lower() in _MISSING else Decimal(cell.translate(to_plain))

    return read
