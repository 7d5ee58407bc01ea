"""A table's rows as Arrow. Importing this loads pyarrow, or raises an ImportError that says how to install it."""

from collections.abc import Callable
from decimal import Decimal

from logbroker.client.cells import Cell, spell
from logbroker.client.columns import DECIMAL_DIGITS, Column, Kind
from logbroker.client.table import Row

try:
    import pyarrow
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "Arrow and Parquet need pyarrow: run `pip install pyarrow`, or install logbroker with its `arrow` extra",
        name="pyarrow",
    ) from error

_TYPES: dict[Kind, pyarrow.DataType] = {
    "bool": pyarrow.bool_(),
    "int32": pyarrow.int32(),
    "int64": pyarrow.int64(),
    "float": pyarrow.float64(),
    "text": pyarrow.string(),
    "bytes": pyarrow.binary(),
    "date": pyarrow.date32(),
    "time": pyarrow.timestamp("us", "UTC"),
    "epoch_ms": pyarrow.timestamp("ms", "UTC"),
}
_CONVERSIONS: dict[Kind, Callable[[Cell], object]] = {
    "float": lambda cell: cell if type(cell) is float else float(spell(cell)),
    "decimal": lambda cell: Decimal(spell(cell)),
    "text": spell,
}


def schema(columns: list[Column]) -> pyarrow.Schema:
    return pyarrow.schema([(column.name, _type(column)) for column in columns])


def record_batch(columns: list[Column], rows: list[Row]) -> pyarrow.RecordBatch:
    return pyarrow.record_batch([_array(column, rows) for column in columns], schema=schema(columns))


def _type(column: Column) -> pyarrow.DataType:
    return pyarrow.decimal128(DECIMAL_DIGITS, column.scale) if column.kind == "decimal" else _TYPES[column.kind]


def _array(column: Column, rows: list[Row]) -> pyarrow.Array:
    name = column.name
    cells = [row.get(name) for row in rows]
    if convert := _CONVERSIONS.get(column.kind):
        cells = [None if cell is None else convert(cell) for cell in cells]
    return pyarrow.array(cells, _type(column))
