"""What becomes of each kind of value in a table. The Arrow side shows both the column's type and its cells."""

import json
import math
import uuid
from contextlib import closing
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from fractions import Fraction

import cbor2
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from logbroker import Record
from logbroker.client import arrow, cells
from logbroker.client.table import MAX_BATCH_BYTES, MAX_FIELDS, Table, TooWideError
from logbroker.client.values import CBOR, JSON, TEXT

NOON = datetime(2026, 1, 5, 12, tzinfo=UTC)


def record(value, headers=(), key=None, timestamp_ms=0):
    return Record("t", 0, 0, timestamp_ms, key, value, headers)


def cbor(value, **options):
    return record(cbor2.dumps(value, **options), CBOR)


def tabled(*records):
    with closing(Table()) as table:
        for each in records:
            table.add([each])
        columns = table.layout().columns
        return pa.Table.from_batches([arrow.record_batch(columns, rows) for rows in table.batches(2)])


def cells_of(*records):
    return tabled(*records).drop_columns(["_partition", "_offset", "_timestamp", "_key"]).to_pydict()


def decimals(*texts):
    return [*map(Decimal, texts)]


@pytest.mark.parametrize(
    ("written", "kind", "read"),
    [
        (["1", "null", f"{-(2**63)}"], pa.int64(), [1, None, -(2**63)]),
        (["1", "2.50", "1e300"], pa.float64(), [1, 2.5, 1e300]),
        (["0.30000000000000004", f"{2**53}"], pa.float64(), [0.1 + 0.2, 2**53]),
        ([f"{2**53 + 1}", "0.5"], pa.decimal128(38, 1), decimals(2**53 + 1, "0.5")),
        (["1", f"{2**63}"], pa.decimal128(38, 0), decimals(1, 2**63)),
        (["1e3", "0.1234567890123456789"], pa.decimal128(38, 19), decimals(1000, "0.1234567890123456789")),
        (["1", f"{10**38}"], pa.string(), ["1", f"{10**38}"]),
        (["1.0", "1e999"], pa.string(), ["1.0", "1e999"]),
        (["1e-999"], pa.string(), ["1e-999"]),
        (["1e" + "9" * 30], pa.string(), ["1e" + "9" * 30]),
        (["7", "1.10", '"007"'], pa.string(), ["7", "1.10", "007"]),
        (["true", "false"], pa.bool_(), [True, False]),
        (["true", "1"], pa.string(), ["true", "1"]),
        (["null"], pa.string(), [None]),
        (['{"a": [1.10, {}]}', "[]", '"\\"x\\""'], pa.string(), ['{"a":[1.10,{}]}', "[]", '"x"']),
        (["-Infinity", "1.5"], pa.float64(), [-math.inf, 1.5]),
        (["NaN", f"{2**53 + 1}"], pa.string(), ["NaN", f"{2**53 + 1}"]),
    ],
)
def test_json_values_share_a_column_that_changes_none(written, kind, read):
    for order in (1, -1):
        column = tabled(*(record(f'{{"v": {text}}}'.encode(), JSON) for text in written[::order]))["v"]
        assert (column.type, column.to_pylist()) == (kind, read[::order])


@pytest.mark.parametrize(
    ("written", "kind", "read"),
    [
        ([b"\xff", b""], pa.binary(), None),
        ([date(1, 1, 1), date(2026, 1, 5)], pa.date32(), None),
        ([NOON, datetime(2026, 1, 5, 0, 0, 0, 1, timezone(timedelta(hours=9)))], pa.timestamp("us", "UTC"), None),
        ([Decimal("19.99"), 5, Decimal("1E+3")], pa.decimal128(38, 2), None),
        ([Decimal("19.99"), 0.1], pa.decimal128(38, 2), decimals("19.99", "0.1")),
        ([Decimal("Infinity"), Decimal("1.5")], pa.float64(), [math.inf, 1.5]),
        ([date(2026, 1, 5), NOON, b"\xff"], pa.string(), ["2026-01-05", "2026-01-05T12:00:00Z", "/w=="]),
        ([[math.nan, b"\xff", Decimal("1.10")]], pa.string(), ['["NaN","/w==",1.10]']),
        ([{1: "a", (2, 3): "b", None: "c"}], pa.string(), ['{"1":"a","[2,3]":"b","null":"c"}']),
        ([{1: "a", "1": "b"}], pa.string(), ['[[1,"a"],["1","b"]]']),
        ([{"b", "a"}, Fraction(1, 3), uuid.UUID(int=0)], pa.string(), ['["a","b"]', "1/3", str(uuid.UUID(int=0))]),
        ([cbor2.CBORTag(9999, 1), cbor2.undefined], pa.string(), ['{"tag":9999,"value":1}', None]),
    ],
)
def test_cbor_values_share_a_column_that_changes_none(written, kind, read):
    column = tabled(*(cbor({"v": value}) for value in written))["v"]
    assert (column.type, column.to_pylist()) == (kind, read or written)


def test_nan_is_not_null():
    (nan, null) = cells_of(cbor({"v": math.nan}), cbor({"v": None}))["v"]
    assert (math.isnan(nan), null) == (True, None)


numbers = (
    st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.decimals(allow_nan=False, allow_infinity=False)
)


@given(st.lists(numbers, min_size=1, max_size=3), st.booleans())
def test_any_numbers_keep_their_values(written, as_json):
    records = [record(cells.to_json({"v": each}), JSON) if as_json else cbor({"v": each}) for each in written]
    assert [Decimal(str(each)) for each in cells_of(*records)["v"]] == [Decimal(str(each)) for each in written]


def test_values_that_are_not_objects_and_tombstones_have_columns_of_their_own():
    assert cells_of(cbor({1: "a"}), record(b'{"1": "b"}', TEXT), cbor([1]), record(b"null", JSON), record(None)) == {
        "_tombstone": [False, False, False, False, True],
        "_value": [None, '{"1": "b"}', "[1]", None, None],
        "1": ["a", None, None, None, None],
    }


def test_without_a_content_type_an_object_is_json_and_the_rest_is_text_or_bytes():
    assert cells_of(*map(record, [b' {"a": 1}', b"1.10", b"{oops", b""])) == {
        "_value": [None, "1.10", "{oops", ""],
        "a": [1, None, None, None],
    }
    assert cells_of(*map(record, [b"\0\1", b"\xff", b"ok"])) == {
        "_value": [None, None, "ok"],
        "_value_bytes": [b"\0\1", b"\xff", b"ok"],
    }


def looped():
    loop = []
    loop.append(loop)
    return cbor(loop, value_sharing=True)


def doubled():
    value = []
    for _ in range(60):
        value = [value, value]
    return cbor(value, value_sharing=True)


@pytest.mark.parametrize(
    "bad",
    [
        record(b"{oops", JSON),
        record(b'{"a": "\\ud800", "b": NaN}', JSON),
        record(b'{"a": %s}' % (b"1" * 5000), JSON),
        record(b"[" * 500 + b"]" * 500, JSON),
        record(b"[" * 50_000, JSON),
        record(b"\xff", TEXT),
        record(b"\xa1", CBOR),
        cbor(10**5000),
        looped(),
        doubled(),
    ],
    ids=range(10),
)
def test_a_value_that_will_not_decode_is_kept_as_it_is(bad):
    with closing(Table()) as table:
        table.add([cbor({}), bad])
        assert (table.undecodable, table.first_undecodable) == (1, bad)
    ((kept,),) = cells_of(bad).values()
    assert (kept.encode() if isinstance(kept, str) else kept) == bad.raw_value


def test_keys_that_are_not_text_and_missing_timestamps():
    table = tabled(record(b"{}", key=b"a", timestamp_ms=-1), record(b"{}", key=b"\xff"), record(b"{}"))
    assert table["_key"].to_pylist() == ["a", None, None]
    assert table["_key_bytes"].to_pylist() == [b"a", b"\xff", None]
    assert table["_timestamp"].is_null().to_pylist() == [True, False, False]


def test_headers_are_kept_in_order_unless_they_only_say_how_to_decode():
    plain, traced = cells_of(record(b"{}", JSON), record(b"{}", (("h", b"1"), ("h", b"\xff"))))["_headers"]
    assert plain is None
    assert json.loads(traced) == [{"name": "h", "value": "1"}, {"name": "h", "value_base64": "/w=="}]


def test_fields_whose_names_clash_get_others_whichever_comes_first():
    fields = {"_offset": 1, "_offset_2": 2, "Id": 3, "id": 4, "_VALUE": 5, "": 6, "a\0b": 7}
    renamed = {"_offset_3": [1], "_offset_2": [2], "Id_2": [3], "id": [4], "_VALUE_2": [5], "_2": [6], "a_b_2": [7]}
    assert cells_of(cbor(fields)) == cells_of(cbor(dict(reversed(fields.items())))) == renamed


def test_a_table_is_only_so_wide_and_its_empty_cells_count_towards_a_batch():
    with closing(Table()) as table:
        table.add([cbor({f"f{n}": n}) for n in range(MAX_FIELDS)])
        assert len(next(table.batches(MAX_FIELDS))) * MAX_FIELDS * 8 <= MAX_BATCH_BYTES
        with pytest.raises(TooWideError, match="with 'more', the values have over 2,000 different fields"):
            table.add([cbor({"more": 1})])
    with pytest.raises(TooWideError, match="name is over 1,000 characters"):
        tabled(cbor({"x" * 1001: 1}))
