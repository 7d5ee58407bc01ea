"""CSV and its kin: finding the header, and reading the rows under it."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import islice

from logbroker.tools.loading.formats import find_delimiter
from logbroker.tools.loading.hints import BadInput, Hints, quoted
from logbroker.tools.loading.numbers import looks_numeric
from logbroker.tools.loading.source import MAX_ROW_CHARS, Source
from logbroker.tools.loading.timestamps import looks_like_date

_LOOK_AHEAD_ROWS = 50
_EXCEL_HINT = re.compile(r'"?sep=(.)"?\n')
_NAME_THE_HEADER = "If the header is on another line, pass --header-line N; if there is none, --columns A,B,..."


class _BrokenQuotes(BadInput):
    pass


class Table:
    def __init__(self, source: Source, form: str, hints: Hints, note: Callable[[str], None]) -> None:
        self._source = source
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
        self.header_line, self._header = (0, list(hints.columns)) if hints.columns else self._find_header(hints, note)
        self.names = self._name_columns()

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
                    raise BadInput(line, problem, f"Mend the row, or check --delimiter. {_NAME_THE_HEADER}")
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
                if any(trimmed := [cell.strip() for cell in cells]):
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
        line, header = rows[at]
        advice = f"If it is the header all the same, pass --header-line {line}. {_NAME_THE_HEADER}"
        if data := next((cell for cell in header if looks_numeric(cell) or looks_like_date(cell)), None):
            raise BadInput(line, f"this does not look like a header, because it has {quoted(data)}", advice)
        if not all(_without_empty_end(header)[1:]):  # Data frames leave the first, their index, unnamed.
            raise BadInput(line, "this does not look like a header, because it leaves a column unnamed", advice)
        if at:
            note(f"the header is on line {line}; what is above it, from {quoted(rows[0][1][0])} on, is left out")
        return line, header

    def _name_columns(self) -> list[str]:
        names = [name or f"column_{number}" for number, name in enumerate(_without_empty_end(self._header), 1)]
        for name, count in Counter(names).items():
            if count > 1:
                problem = f"{count} columns are named {quoted(name)}"
                raise BadInput(self.header_line or None, problem, "Give each a name of its own.")
        return names


def _without_empty_end(header: list[str]) -> list[str]:
    names = [name.strip() for name in header]
    while names and not names[-1]:
        names.pop()
    return names


def _trim_unquoted(cells: list[str], written: str) -> list[str]:
    """Spaces around a cell are padding, unless they are inside its quotes."""
    return [cell if '"{}"'.format(cell.replace('"', '""')) in written else cell.strip() for cell in cells]
