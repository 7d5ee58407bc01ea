"""Rows as Parquet. Importing this loads pyarrow."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from logbroker.client import arrow  # First, since it says what to do if pyarrow is missing.
from logbroker.client.columns import Column
from logbroker.client.table import Row

# isort: split
import pyarrow.parquet

ROW_GROUP_BYTES = 8 * 2**20
ROW_GROUP_BYTES_PER_COLUMN = 2**16
"""A row group waits in memory. But the writer keeps a note of each column of each group, so they must not be many."""


@contextmanager
def parquet_writer(file: BinaryIO, columns: list[Column]) -> Iterator[Callable[[list[Row]], object]]:
    writer = pyarrow.parquet.ParquetWriter(file, arrow.schema(columns), compression="zstd")
    group: list[pyarrow.RecordBatch] = []
    group_bytes, full_bytes = 0, max(ROW_GROUP_BYTES, ROW_GROUP_BYTES_PER_COLUMN * len(columns))

    def write_group() -> None:
        nonlocal group_bytes
        if group:
            writer.write_table(pyarrow.Table.from_batches(group))
        group.clear()
        group_bytes = 0

    def write(rows: list[Row]) -> None:
        nonlocal group_bytes
        group.append(arrow.record_batch(columns, rows))
        group_bytes += group[-1].nbytes
        if group_bytes >= full_bytes:
            write_group()

    try:
        yield write
        write_group()
        writer.close()
    except BaseException:
        with suppress(OSError, pyarrow.ArrowException):
            writer.close()
        writer.is_open = False  # Or it would try again when it is collected, and print a traceback.
        raise
