"""Reading a replay into a table, and writing that to a file."""

from collections.abc import Callable
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, TypeAlias

import trio

from logbroker.client.columns import Column
from logbroker.client.errors import OffsetOutOfRangeError
from logbroker.client.replay import Replay, spans_of
from logbroker.client.table import Row, Table, TooWideError
from logbroker.tools.exporting.destination import whole_file
from logbroker.tools.exporting.progress import ShareRead, progress_bar
from logbroker.tools.exporting.text import csv_writer, jsonl_writer
from logbroker.tools.failure import Failure
from logbroker.tools.terminal import counted, note

Writer: TypeAlias = Callable[[BinaryIO, list[Column]], AbstractContextManager[Callable[[list[Row]], object]]]

_BATCH_RECORDS = 2000
_MAX_RENAMES_NOTED = 10


@dataclass(frozen=True)
class Saved:
    records: int
    is_complete: bool
    """False if records were removed before they could be read."""


def writer_for(suffix: str) -> Writer:
    if suffix != ".parquet":
        return csv_writer if suffix == ".csv" else jsonl_writer
    try:
        from logbroker.tools.exporting.parquet import parquet_writer
    except ImportError as error:
        raise Failure(str(error), "A .csv or .jsonl file needs nothing more.") from error
    return parquet_writer


async def save(replay: Replay, path: Path, writer: Writer, may_replace: bool) -> Saved:
    """Raises Failure, and then has left no file and changed none."""
    try:
        # Beside the file, where there is room for one like it. The system's temporary folder may be in memory.
        with closing(Table(spool_folder=path.parent)) as table:
            is_complete = await _read(replay, table)
            async with whole_file(path, may_replace) as file:
                await _write(table, file, writer)
    except TooWideError as error:
        raise Failure(str(error), "Export fewer records, or save them with `lb consume --json`.") from error
    except OSError as error:
        raise Failure(f"cannot write {path}: {error.strerror or error}", "No file was written or changed.") from error
    _note_surprises(table)
    return Saved(table.rows, is_complete)


async def _read(replay: Replay, table: Table) -> bool:
    is_complete, share_read = True, ShareRead(spans_of(replay))
    with progress_bar("Reading") as show:
        while True:
            try:
                records = await replay.next_batch(_BATCH_RECORDS)
            except OffsetOutOfRangeError as gap:
                note(f"{gap}; going on from the nearest record", "error")
                is_complete = False
                continue
            if not records:
                return is_complete
            table.add(records)
            show(share_read.after(records), table.rows)


async def _write(table: Table, file: BinaryIO, writer: Writer) -> None:
    written = 0
    with progress_bar("Writing") as show, writer(file, table.layout().columns) as write:
        for rows in table.batches(_BATCH_RECORDS):
            write(rows)
            written += len(rows)
            show(written / table.rows, written)
            await trio.lowlevel.checkpoint()


def _note_surprises(table: Table) -> None:
    renamed = list(table.layout().renamed.items())
    for field, column in renamed[:_MAX_RENAMES_NOTED]:
        note(f"the field {field!r} is in the column {column!r}, as its own name is taken or cannot be a column's")
    if more := len(renamed[_MAX_RENAMES_NOTED:]):
        note(f"likewise for {counted(more, 'more field')}")
    if first := table.first_undecodable:
        values, place = counted(table.undecodable, "value"), f"partition {first.partition}, offset {first.offset}"
        note(f"{values} would not decode, first at {place}; see the column _value or _value_bytes")
