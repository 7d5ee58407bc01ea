"""CSV and its kin: finding the header, and reading the rows under it."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import islice, zip_longest

from logbroker.tools.loading.formats import find_delimiter
from logbroker.tools.loading.hints import BadInput, Hints, quoted
from logbroker.tools.loading.numbers import looks_missing, looks_numeric
from logbroker.tools.loading.source import MAX_ROW_CHARS, Source
from logbroker.tools.loading.timestamps import looks_like_date

_LOOK_AHEAD_ROWS = 50
_TITLE_ROWS = 10
_EXCEL_HINT = re.compile(r'"?sep=(.)"?\n')
_NAME_THE_HEADER = "If the header is on another line, pass --header-line N; if there is none, --columns A,B,..."


class _BrokenQuotes(BadInput):
    pass


class Table:
    def __init__(self, source: Source, form: str, hints: Hints, note: Callable[[str], None]) -> None:
        self._source = source
        self._left_out = hints.skipped_lines
        head = source.peek(lambda _: False)
        declared = _EXCEL_HINT.match(head)
        self._skip_lines = hints.header_line - 1 if hints.header_line else 1 if declared else 0
        found = declared[1] if declared else find_delimiter(head.split("\n", self._skip_lines)[-1])
        self.delimiter = hints.delimiter or ("\t" if form == "tsv" and "\t" in head else found or ",")
        self._quoting = True
        if self.delimiter == "\t":
            # Many programs write tabs and no quoting at all, so that a quote is just a character.
            try:
                merged = None
                for line, cells in self._all_rows():
                    if not merged and any("\n" in cell and "\t" in cell for cell in cells):
                        merged = line
                if merged:
                    note(f"line {merged} has quotes around a tab and a line end, so several lines are read as one row")
            except _BrokenQuotes:
                self._quoting = False
                note("the quotes in this table do not pair up, so they are kept as part of the text")
        headless = hints.columns and not hints.header_line
        self.header_line, self._header = (0, list(hints.columns or ())) if headless else self._find_header(hints, note)
        self.names = self._name_columns(list(hints.columns or self._header), hints.snake_case)

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """Each row's first line, and one cell for each name."""
        width, header = len(self.names), self._header
        for line, cells in self._all_rows():
            if line <= self.header_line:
                continue
            if cells and cells[0].removeprefix("\ufeff") == header[0] and cells[1:] == header[1:] and width > 1:
                continue  # Files that were joined end to end.
            if len(cells) != width:
                if len(cells) < width or any(map(str.strip, cells[width:])):
                    problem = f"the row has {len(cells)} cell{'s' * (len(cells) > 1)}, but there are {width} columns"
                    advice = f"Mend the row, pass --skip-line {line}, or check --delimiter. {_NAME_THE_HEADER}"
                    raise BadInput(line, problem, advice)
                del cells[width:]
            yield line, cells

    def _all_rows(self) -> Iterator[tuple[int, list[str]]]:
        csv.field_size_limit(MAX_ROW_CHARS)
        written: list[str] = []

        def lines() -> Iterator[str]:
            for text in islice(self._source.lines(), self._skip_lines, None):
                written.append(text)
                yield f"{text}\n"

        reader = csv.reader(
            lines(),
            delimiter=self.delimiter,
            quoting=csv.QUOTE_MINIMAL if self._quoting else csv.QUOTE_NONE,
            skipinitialspace=True,
            strict=True,
        )
        line = self._skip_lines + 1
        try:
            for cells in reader:
                if any(trimmed := [cell.strip() for cell in cells]) and line not in self._left_out:
                    yield line, trimmed if trimmed == cells else _trim_unquoted(cells, "\n".join(written))
                written.clear()
                line = self._skip_lines + reader.line_num + 1
        except csv.Error as error:
            advice = 'A quoted cell ends with a quote, and a quote inside it is written twice ("").'
            raise _BrokenQuotes(line, f"the row's quotes are broken ({error})", advice) from None

    def _find_header(self, hints: Hints, note: Callable[[str], None]) -> tuple[int, list[str]]:
        rows = list(islice(self._all_rows(), _LOOK_AHEAD_ROWS))
        if not rows or hints.header_line:
            return rows[0] if rows else (0, [])
        # A title fills only the first cell of its row, above a header that fills more.
        at = next((index for index, (_, cells) in enumerate(rows) if any(map(str.strip, cells[1:]))), 0)
        at = max(at, _below_narrow_title(rows))
        line, header = rows[at]
        advice = f"If it is the header all the same, pass --header-line {line}. {_NAME_THE_HEADER}"
        if data := next((cell for cell in header if looks_numeric(cell) or looks_like_date(cell)), None):
            raise BadInput(line, f"this does not look like a header, because it has {quoted(data)}", advice)
        _refuse_second_header(line, rows[at + 1 :])
        if not all(_without_empty_end(header)[1:]):  # Data frames leave the first, their index, unnamed.
            raise BadInput(line, "this does not look like a header, because it leaves a column unnamed", advice)
        if at:
            note(f"the header is on line {line}; what is above it, from {quoted(rows[0][1][0])} on, is left out")
        return line, header

    def _name_columns(self, written: list[str], snake_case: bool) -> list[str]:
        names = [_in_snake_case(name) if snake_case else name for name in _without_empty_end(written)]
        names = [name or f"column_{number}" for number, name in enumerate(names, 1)]
        for name, count in Counter(names).items():
            if count > 1:
                problem = f"{count} columns are named {quoted(name)}"
                flags = f"--header-line {self.header_line} --columns" if self.header_line else "--columns"
                raise BadInput(self.header_line or None, problem, f"Give each a name of its own with {flags} A,B,...")
        return names


def _below_narrow_title(rows: list[tuple[int, list[str]]]) -> int:
    """The place of the first widest row, if an empty one sets it off from a title such as `Sales, by region`."""
    widths = [len(_without_empty_end(cells)) for _, cells in rows]
    at = widths.index(max(widths))
    line, cells = rows[at]
    is_header = all(cells[1 : widths[at]]) and not any(looks_numeric(cell) or looks_like_date(cell) for cell in cells)
    # One row that is too long, among many of the header's width, is a bad row.
    fits_rest = 2 * widths[at + 1 :].count(widths[at]) > len(rows) - at - 1
    return at if at and line > rows[at - 1][0] + 1 and is_header and fits_rest and at < _TITLE_ROWS else 0


def _refuse_second_header(header_line: int, rows: list[tuple[int, list[str]]]) -> None:
    """A row of units, or the lower half of a header: all words, some of them above a column of numbers."""
    if len(rows) < 3 or any(looks_numeric(cell) or looks_like_date(cell) for cell in rows[0][1]):
        return
    line = rows[0][0]
    for word, *below in zip_longest(*(cells for _, cells in rows), fillvalue=""):
        filled = [cell for cell in below if not looks_missing(cell)]
        if not looks_missing(word) and len(filled) > 1 and all(map(looks_numeric, filled)):
            problem = f"this could be a second row of the header, because it has {quoted(word)} above numbers"
            advice = (
                f"Take the names from line {header_line} with --skip-line {line}, or from this one with --header-line"
                f" {line} (add --columns A,B,... to rename them). If it is a record, pass --header-line {header_line}."
            )
            raise BadInput(line, problem, advice)


def _in_snake_case(name: str) -> str:
    """Only case and the gaps between words change: `tempMax`, `Temp Max` and `TEMP-MAX` are all temp_max."""
    return re.sub(r"[\s-]+|(?<=[a-z]{2})(?=[A-Z])", "_", name).lower()


def _without_empty_end(header: list[str]) -> list[str]:
    names = [name.strip() for name in header]
    while names and not names[-1]:
        names.pop()
    return names


def _trim_unquoted(cells: list[str], written: str) -> list[str]:
    """Spaces around a cell are padding, unless they are inside its quotes."""
    return [cell if '"{}"'.format(cell.replace('"', '""')) in written else cell.strip() for cell in cells]
