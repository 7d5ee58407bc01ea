"""What the user has said about the input, and the error for input that cannot be read."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from logbroker.tools.failure import Failure


@dataclass(frozen=True)
class Hints:
    """One field for each of `lb produce`'s flags. None leaves the matter to the input."""

    key_field: str | None = None
    time_field: str | None = None
    format: str | None = None
    encoding: str | None = None
    date_order: str | None = None
    time_unit: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    text_columns: tuple[str, ...] = ()
    header_line: int | None = None
    columns: tuple[str, ...] | None = None
    skipped_lines: frozenset[int] = frozenset()
    snake_case: bool = False

    @property
    def names_fields(self) -> bool:
        return self.key_field is not None or self.time_field is not None

    @property
    def describes_table(self) -> bool:
        of_header = self.header_line or self.columns or self.snake_case
        return bool(of_header or self.delimiter or self.decimal or self.text_columns or self.skipped_lines)

    def conflict(self) -> str | None:
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n'):
            return "--delimiter is one character, or `tab`"
        if self.format == "lines" and self.names_fields:
            return "plain lines have no fields for --key-field or --time-field"
        if (self.date_order or self.time_unit) and self.time_field is None:
            return "--date-order and --time-unit say how to read the --time-field, and there is none"
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            return f"there is no encoding called {self.encoding!r}"
        return None


class BadInput(Failure):
    def __init__(self, line: int | None, problem: str, advice: str | None = None) -> None:
        super().__init__(problem if line is None else f"line {line}: {problem}", advice)


def quoted(text: str) -> str:
    return repr(text if len(text) <= 60 else f"{text[:57]}...")


def find_field(wanted: str, names: Collection[str], line: int) -> str:
    """The one name that is `wanted`, or differs from it only in case, spaces, hyphens and underscores."""
    if wanted in names:
        return wanted
    alike = [name for name in names if _fold(name) == _fold(wanted)]
    if len(alike) != 1:
        listed = ", ".join(map(quoted, list(names)[:20])) or "none"
        raise BadInput(line, f"there is no field {quoted(wanted)}", f"The fields here are {listed}.")
    return alike[0]


def _fold(name: str) -> str:
    return re.sub(r"[\s_-]+", "", name).casefold()
