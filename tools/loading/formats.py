"""Which kind of input this is: by the flags, else by the file's name, else by how it starts."""

import csv
import re
from collections import Counter
from contextlib import suppress
from itertools import takewhile

from logbroker.tools.loading.hints import BadInput, Hints
from logbroker.tools.loading.numbers import looks_numeric
from logbroker.tools.loading.source import Source

DELIMITERS = "\t;,|"
"""A tie goes to the first: commas turn up inside the others' cells more often than the other way round."""
_SAMPLE_ROWS = 200
_TITLE_LINES = 5
_BY_SUFFIX = {".csv": "csv", ".tsv": "tsv", ".tab": "tsv", ".json": "json", ".jsonl": "jsonl", ".ndjson": "jsonl"}
_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*("|\}|$)|\s*\[\s*\]\s*$')
_JSON_UNDECIDED = re.compile(r"\s*(\[\s*)?(\{\s*)?")
_MARKUP_SUFFIXES = (".xml", ".html", ".yaml", ".yml", ".toml")


def find_format(source: Source, hints: Hints) -> str:
    form = hints.format or _BY_SUFFIX.get(source.suffix)
    if not hints.format and source.suffix in _MARKUP_SUFFIXES:
        raise BadInput(
            None, f"{source.suffix} files are not read", "Convert it to CSV or JSON, or pass --format lines."
        )
    if not hints.format and form in ("csv", "tsv") and _JSON_START.match(source.peek(bool)):
        raise BadInput(1, f"the file is named {source.suffix} but starts like JSON", "Say which it is with --format.")
    form = form or ("csv" if hints.describes_table else _sniff(source, hints))
    if hints.describes_table and form not in ("csv", "tsv"):
        raise BadInput(None, f"it is {form}, but a flag for tables was given", "Drop the flag, or pass --format csv.")
    return form


def find_delimiter(head: str) -> str | None:
    """The one that cuts the most rows into the same number of cells, if any cuts most of them at all."""
    best, best_score = None, (0, False)
    for delimiter in DELIMITERS:
        rows = sample_rows(head, delimiter)
        widths = Counter(len(row) for row in rows if len(row) > 1)
        if widths:
            ((width, count),) = widths.most_common(1)
            # In a table of one column, a stray delimiter is in neither the header nor most rows.
            fits_first = len(rows[0]) == width
            if (len(rows[0]) > 1 or (count >= 2 and 2 * count >= len(rows) - 3)) and (count, fits_first) > best_score:
                best, best_score = delimiter, (count, fits_first)
    return best


def sample_rows(head: str, delimiter: str) -> list[list[str]]:
    rows = []
    with suppress(csv.Error):  # The reader proper reports it, with the line.
        for row in csv.reader(
            head.splitlines(keepends=True)[:_SAMPLE_ROWS], delimiter=delimiter, skipinitialspace=True
        ):
            if any(row):
                rows.append(row)
    return rows


def _sniff(source: Source, hints: Hints) -> str:
    def enough(head: str) -> bool:
        if _JSON_UNDECIDED.fullmatch(head):
            return False
        if _JSON_START.match(head) or source.interactive:
            return True
        first, line_end, rest = head.lstrip().partition("\n")
        # A first line that could be a header waits for the second, so that a pipe's timing does not decide.
        return bool(line_end) and ("\n" in rest or not _could_be_header(first))

    head = source.peek(enough)
    if _JSON_START.match(head):
        return "jsonl" if source.name == "stdin" else "json"
    if hints.names_fields:
        return "csv"
    whole_lines = head if head.count("\n") < 2 else head.rpartition("\n")[0]
    if source.suffix == ".log" or not (delimiter := find_delimiter(whole_lines)):
        return "lines"
    header, *rows = sample_rows(whole_lines, delimiter)
    if _is_titled_table([header, *rows]):
        return "csv"
    alike = [row for row in rows if len(row) == len(header) > 1]
    first_line = whole_lines.lstrip().partition("\n")[0]
    if not _could_be_header(first_line) or not alike:
        return "lines"
    # Names above a column of numbers make a table, unless they are spaced as a sentence is.
    has_numbers = any(all(map(looks_numeric, column)) for column in zip(*alike, strict=True))
    if has_numbers and f"{delimiter} " not in first_line:
        return "csv"
    raise BadInput(1, "this could be a table's header or a line of text", "Pass --format csv or --format lines.")


def _is_titled_table(rows: list[list[str]]) -> bool:
    """It goes by what has arrived, since waiting for more would hold up plain lines that come one at a time."""
    title = list(takewhile(lambda row: len(row) != len(rows[-1]) or not any(row[1:]), rows))
    if not 0 < len(title) <= _TITLE_LINES or len(rows) < len(title) + 3:
        return False
    header, *below = rows[len(title) :]
    is_regular = all(len(row) == len(header) for row in below) and _could_be_header(",".join(header))
    return is_regular and any(all(map(looks_numeric, column)) for column in zip(*below, strict=True))


def _could_be_header(line: str) -> bool:
    cells = re.split(f"[{DELIMITERS}]", line)
    return len(cells) > 1 and not any(cell.strip(' "')[:1].isdigit() or len(cell) > 64 for cell in cells)
