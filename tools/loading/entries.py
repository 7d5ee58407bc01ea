"""From a source to the records that it holds."""

from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import Any, NamedTuple

import msgspec

from logbroker.tools.loading.formats import find_format
from logbroker.tools.loading.hints import BadInput, Hints, find_field, quoted
from logbroker.tools.loading.numbers import Column, choose_readers
from logbroker.tools.loading.objects import read_objects
from logbroker.tools.loading.source import Source
from logbroker.tools.loading.table import Table
from logbroker.tools.loading.timestamps import TimeReader

_TOTALS = ("total", "totals", "grand total", "sum")
_encode_json = msgspec.json.Encoder(decimal_format="number").encode


class Entry(NamedTuple):
    line: int
    value: bytes | str
    """JSON as bytes, or a line of text."""
    key: str | None = None
    timestamp_ms: int | None = None


def read_entries(source: Source, hints: Hints, note: Callable[[str], None]) -> Iterator[Entry]:
    """Raises BadInput. For a file or a table it does so before the first entry; other pipes are read as they come.

    `note` is told of each judgement that the user might not expect.
    """
    if source.interactive:
        note("reading from the terminal; Ctrl-D ends")
    if (form := find_format(source, hints)) in ("csv", "tsv"):
        source.spool()
    if encoding := source.settle_encoding():
        note(f"the text is not UTF-8, and is read as {encoding}; --encoding names another")
    match form:
        case "csv" | "tsv":
            yield from _from_table(Table(source, form, hints, note), hints, note)
        case "json" | "jsonl":
            yield from _from_objects(source, hints, note, may_be_wrapped=form == "json")
        case _:
            for _ in source.pieces() if source.rereadable else ():
                pass
            yield from (Entry(line, text) for line, text in enumerate(source.lines(), 1) if text.strip())


def _from_table(table: Table, hints: Hints, note: Callable[[str], None]) -> Iterator[Entry]:
    if not (names := table.names):
        return

    def index_of(field: str | None) -> int | None:
        return None if field is None else names.index(find_field(field, names, table.header_line or 1))

    key_at, time_at, texts = index_of(hints.key_field), index_of(hints.time_field), [*map(index_of, hints.text_columns)]
    columns = [Column(name, hints.decimal, is_text=index in texts) for index, name in enumerate(names)]
    times = TimeReader(hints, note)
    line, cells = 0, [""]
    for line, cells in table.rows():
        for column, cell in zip(columns, cells, strict=True):
            column.observe(cell, line)
        if time_at is not None:
            try:
                times.observe(cells[time_at], line)
            except BadInput as error:
                if cells[time_at] and not _is_totals(cells):
                    raise
                raise BadInput(None, str(error), f"Mend the row, or leave it out with --skip-line {line}.") from None
    times.settle()
    if _is_totals(cells):
        note(f"line {line} looks like a row of totals, and is stored like any other; --skip-line {line} leaves it out")
    readers = choose_readers(columns, table.delimiter, note)

    for line, cells in table.rows():
        values = [read(cell) for read, cell in zip(readers, cells, strict=True)]
        key = None if key_at is None or values[key_at] is None else str(values[key_at])
        timestamp_ms = None if time_at is None else times.read(cells[time_at], line)
        yield Entry(line, _encode_json(dict(zip(names, values, strict=True))), key, timestamp_ms)


def _is_totals(cells: list[str]) -> bool:
    return cells[0].lower().rstrip(":") in _TOTALS


def _from_objects(source: Source, hints: Hints, note: Callable[[str], None], may_be_wrapped: bool) -> Iterator[Entry]:
    times = TimeReader(hints, note)

    def entries(read_time: Callable[[str, int], int | None]) -> Iterator[Entry]:
        for count, (line, fields, in_array) in enumerate(read_objects(source.pieces()), 1):
            try:
                key = None if hints.key_field is None else _scalar(fields, hints.key_field, line)
                time = None if hints.time_field is None else _scalar(fields, hints.time_field, line) or ""
                entry = Entry(line, _encode_json(fields), key, None if time is None else read_time(time, line))
            except (UnicodeEncodeError, RecursionError) as error:
                raise BadInput(line, f"this JSON cannot be stored: {error}") from None
            except BadInput as error:  # An array is often all on one line.
                raise BadInput(None, f"{error}, in object {count}", error.advice) if in_array else error from None
            yield entry

    def observe_time(text: str, line: int) -> None:
        times.observe(text, line)

    if source.rereadable:
        if may_be_wrapped:
            _refuse_wrapper(source)
        for _ in entries(observe_time):
            pass
        times.settle()
    yield from entries(times.read)


def _refuse_wrapper(source: Source) -> None:
    objects = read_objects(source.pieces())
    line, fields, in_array = next(objects, (1, {}, True))
    if in_array or next(objects, None):
        return
    for name, value in fields.items():
        if isinstance(value, list) and value and isinstance(value[0], dict):
            problem = f"the file is one object, which could be one record or hold them in {quoted(name)}"
            raise BadInput(line, problem, "Pass --format jsonl for one record, or pipe in the list alone, as with jq.")


def _scalar(fields: dict[str, Any], wanted: str, line: int) -> str | None:
    value = fields[find_field(wanted, fields, line)]
    if value is None or isinstance(value, str):
        return value or None
    if isinstance(value, int | Decimal):
        return _encode_json(value).decode()
    raise BadInput(line, f"the field {quoted(wanted)} is a list or an object, not a single value")
