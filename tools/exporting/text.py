"""Rows as CSV and as JSON Lines."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import date, datetime
from decimal import Decimal
from typing import BinaryIO

from logbroker.client.cells import Cell, Digits, NonFinite, spell, spell_timestamp, to_json
from logbroker.client.columns import Column
from logbroker.client.table import Row
from logbroker.tools.rendering import printable_json

# Text that only looks guarded gets a mark too, so that taking one off always gives the text back.
_FORMULA = re.compile(r"'*[\s\x00-\x1f]*[-=+@\uff0d\uff1d\uff0b\uff20]")
_UNQUOTED = frozenset({bool, int, float, Decimal, Digits, date, datetime})


@contextmanager
def csv_writer(file: BinaryIO, columns: list[Column]) -> Iterator[Callable[[list[Row]], object]]:
    """Text is always in quotes, which sets it apart from a number and from a null. Python 3.11's `csv` cannot do so."""
    names = [column.name for column in columns]

    def line(row: Row) -> str:
        return ",".join(map(_csv_cell, map(_with_time_spelled(row).get, names))) + "\n"

    file.write(f"{','.join(map(_csv_cell, names))}\n".encode())
    yield lambda rows: file.write("".join(map(line, rows)).encode())


@contextmanager
def jsonl_writer(file: BinaryIO, columns: list[Column]) -> Iterator[Callable[[list[Row]], object]]:
    def line(row: Row) -> bytes:
        return printable_json(to_json(_with_time_spelled(row))) + b"\n"

    yield lambda rows: file.write(b"".join(map(line, rows)))


def _csv_cell(cell: Cell) -> str:
    if cell is None:
        return ""
    text = spell(cell)
    if type(cell) in _UNQUOTED or cell is NonFinite.NAN or cell is NonFinite.ABOVE:
        return text
    guard = "'" if _FORMULA.match(text) else ""
    return '"' + guard + text.replace('"', '""') + '"'


def _with_time_spelled(row: Row) -> Row:
    try:
        return row if row["_timestamp"] is None else row | {"_timestamp": spell_timestamp(row["_timestamp"])}
    except OverflowError:
        return row
