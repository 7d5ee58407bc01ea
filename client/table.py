"""Records as rows, with a column for each field that any of them has. `lb export` and Arrow batches both come from it.

The columns are known only after the last record, so the records wait in a stash. Reading the topic twice would need
no disk, but retention, compaction or a deletion could change it in between.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import trio

from logbroker.client import cells, values
from logbroker.client.cells import Cell
from logbroker.client.columns import Column, Survey, renames
from logbroker.client.errors import LogbrokerError
from logbroker.client.record import Record, size_of
from logbroker.client.stash import Stash

Row: TypeAlias = dict[str, Cell]
"""Cells by column name. A field that the record lacks is left out."""

MAX_FIELDS = 2000
MAX_NAME_CHARS = 1000
MAX_BATCH_BYTES = 2**20
"""Of records as stored, and of the room that each cell takes even when it is null. One record may be larger."""
_CELL_BYTES = 8

_TOPIC = Column("_topic", "text")
_ALWAYS = (
    Column("_partition", "int32"),
    Column("_offset", "int64"),
    Column("_timestamp", "epoch_ms"),
    Column("_key", "text"),
)
_WHEN_NEEDED = ("_key_bytes", "_headers", "_tombstone", "_value", "_value_bytes")
_RESERVED = (_TOPIC.name, *(column.name for column in _ALWAYS), *_WHEN_NEEDED)
_PLAIN_HEADERS = ((), values.JSON, values.CBOR, values.TEXT)


class TooWideError(LogbrokerError):
    """The values have more fields, or longer names, than a table can have."""


@dataclass(frozen=True)
class Layout:
    columns: list[Column]
    renamed: dict[str, str]
    """The column of each field that could not keep its name."""


class Table:
    """`add` every record, then read it any number of times."""

    def __init__(self, *, with_topic: bool = False, spool_folder: Path | None = None) -> None:
        self.rows = 0
        self.undecodable = 0
        """How many values are not what their `content-type` says."""
        self.first_undecodable: Record | None = None
        self._with_topic = with_topic
        self._stash = Stash(spool_folder)
        self._failure: Exception | None = None
        self._extras: defaultdict[str, Survey] = defaultdict(Survey)
        self._fields: defaultdict[str, Survey] = defaultdict(Survey)

    def close(self) -> None:
        self._failure = trio.ClosedResourceError("the replay's `async with` block has ended")
        self._stash.close()

    def check_open(self) -> None:
        """Raises if the table is closed, or lacks records because an `add` failed."""
        if self._failure:
            raise self._failure

    def add(self, records: list[Record]) -> None:
        """Raises TooWideError or OSError."""
        try:
            self._observe(records)
            self._stash.append(records)
        except BaseException as error:
            self._failure = error if isinstance(error, Exception) else RuntimeError("the reading was interrupted")
            raise
        self.rows += len(records)

    def _observe(self, records: list[Record]) -> None:
        extras: defaultdict[str, list[Cell]] = defaultdict(list)
        fields: defaultdict[str, list[Cell]] = defaultdict(list)
        for record in records:
            its_extras, its_fields, decodes = _split(record)
            for name, cell in its_extras.items():
                extras[name].append(cell)
            for name, cell in its_fields.items():
                if name not in fields:
                    self._admit(name, record)
                fields[name].append(cell)
            if not decodes:
                self.undecodable += 1
                self.first_undecodable = self.first_undecodable or record
        for surveys, found in ((self._extras, extras), (self._fields, fields)):
            for name, its_cells in found.items():
                surveys[name].observe(its_cells)

    def _admit(self, field: str, record: Record) -> None:
        self._fields.setdefault(field, Survey())
        if len(field) > MAX_NAME_CHARS:
            problem = f"a field's name is over {MAX_NAME_CHARS:,} characters long"
        elif len(self._fields) > MAX_FIELDS:
            problem = f"with {field[:50]!r}, the values have over {MAX_FIELDS:,} different fields"
        else:
            return
        place = f"topic {record.topic}, partition {record.partition}, offset {record.offset}"
        raise TooWideError(f"{place}: {problem}, which is too much for a table")

    def layout(self) -> Layout:
        renamed = renames(self._fields, _RESERVED)
        columns = [
            *([_TOPIC] if self._with_topic else []),
            *_ALWAYS,
            *(self._extras[name].column(name) for name in _WHEN_NEEDED if name in self._extras),
            *(survey.column(renamed.get(field, field)) for field, survey in self._fields.items()),
        ]
        return Layout(columns, renamed)

    def batches(self, max_records: int) -> Iterator[list[Row]]:
        """Every row, in the order added."""
        layout = self.layout()
        empty_row_bytes = _CELL_BYTES * len(layout.columns)
        batch: list[Row] = []
        size = 0
        for record in self._stash:
            row_bytes = empty_row_bytes + _CELL_BYTES * len(record.headers) + size_of(record)
            if batch and (len(batch) >= max_records or size + row_bytes > MAX_BATCH_BYTES):
                yield batch
                batch, size = [], 0
            batch.append(self._row(record, layout.renamed))
            size += row_bytes
        if batch:
            yield batch

    def _row(self, record: Record, renamed: dict[str, str]) -> Row:
        extras, fields, _ = _split(record)
        if self._extras:
            # Some keys or values of a binary format happen to be text, and belong with the others all the same.
            if "_key_bytes" in self._extras:
                extras["_key_bytes"] = record.raw_key
            if "_value_bytes" in self._extras and "_value" in extras:
                extras["_value_bytes"] = record.raw_value
            if "_tombstone" in self._extras:
                extras["_tombstone"] = record.raw_value is None
        if renamed:
            fields = {renamed.get(field, field): cell for field, cell in fields.items()}
        row = {
            "_partition": record.partition,
            "_offset": record.offset,
            "_timestamp": None if record.timestamp_ms == cells.NO_TIMESTAMP else record.timestamp_ms,
            "_key": _text(record.raw_key),
            **extras,
            **fields,
        }
        return {"_topic": record.topic, **row} if self._with_topic else row


def _split(record: Record) -> tuple[Row, Row, bool]:
    """The record's cells for the _WHEN_NEEDED columns, its value's fields, and whether the value is what it claims."""
    extras: Row = {}
    raw, kind = record.raw_value, values.kind_of(record.headers)
    if record.raw_key and _text(record.raw_key) is None:
        extras["_key_bytes"] = record.raw_key
    if record.headers not in _PLAIN_HEADERS and (kind is None or len(record.headers) > 1):
        extras["_headers"] = cells.from_headers(record.headers)
    if raw is None:
        return extras | {"_tombstone": True}, {}, True
    try:
        value, decodes = _decode(raw, kind), True
    except ValueError:
        value, decodes = raw if kind == "cbor" else _guess(raw), False
    if type(value) is dict:
        return extras, value, decodes
    return extras | {"_value_bytes" if value is raw else "_value": value}, {}, decodes


def _decode(raw: bytes, kind: str | None) -> Cell:
    if kind == "json":
        return cells.from_json(raw)
    if kind == "cbor":
        return cells.from_cbor(raw)
    return raw.decode() if kind == "text" else _guess(raw)


def _guess(raw: bytes) -> Cell:
    """Most Kafka clients send no `content-type`. Only an object or a list is taken for JSON: `1.10` stays text."""
    if raw.lstrip()[:1] in (b"{", b"["):
        with suppress(ValueError):
            return cells.from_json(raw)
    text = None if b"\0" in raw else _text(raw)
    return raw if text is None else text


def _text(raw: bytes | None) -> str | None:
    try:
        return None if raw is None else raw.decode()
    except UnicodeDecodeError:
        return None
