"""DuckDB, Polars and pandas, reading a blocking replay directly."""

from datetime import UTC, date, datetime
from decimal import Decimal

import duckdb
import pandas
import polars
import pytest

import logbroker.blocking
from logbroker.client import table

NOON = datetime(2026, 1, 5, 12, tzinfo=UTC)
VALUES = [
    {"zip": "00501", "kw": 1, "Kw": True, "price": Decimal("19.99"), "day": date(2026, 1, 5), "blob": b"\xff"},
    {"zip": 7, "kw": 2.5, "Kw": False, "price": 2**64, "day": date(2026, 1, 6), "blob": b""},
]
ROWS = [
    {"_offset": 0, "zip": "00501", "kw": 1.0, "Kw_2": True, "price": Decimal("19.99"), "blob": b"\xff"},
    {"_offset": 1, "zip": "7", "kw": 2.5, "Kw_2": False, "price": 2**64, "blob": b""},
]


@pytest.fixture
def client(bootstrap, name, monkeypatch):
    monkeypatch.setattr(table, "MAX_BATCH_BYTES", 1)  # A batch for each record.
    with logbroker.blocking.connect(bootstrap) as client:
        client.create_topic(name, partitions=1, settings={"retention.ms": -1})
        with client.producer() as producer:
            for value in VALUES:
                producer.send(name, value, timestamp=NOON)
        yield client


def test_duckdb_queries_a_replay_as_often_as_it_likes(client, name):
    with client.replay(name) as records, duckdb.connect() as database:
        database.register("records", records)
        rows = database.sql(f"SELECT {', '.join(ROWS[0])} FROM records").fetchall()
        assert [dict(zip(ROWS[0], row, strict=True)) for row in rows] == ROWS
        assert database.sql("SELECT day, epoch(_timestamp) FROM records LIMIT 1").fetchall() == [
            (date(2026, 1, 5), NOON.timestamp())
        ]
        assert database.sql("SELECT count(*) FROM records AS a, records AS b").fetchall() == [(4,)]


def test_polars_reads_a_replay(client, name):
    with client.replay(name) as records:
        frame = polars.DataFrame(records)
    assert frame.select(*ROWS[0]).to_dicts() == ROWS
    assert frame.select("_timestamp", "day").row(0) == (NOON, date(2026, 1, 5))


def test_pandas_reads_a_replay(client, name):
    with client.replay(name) as records:
        frame = pandas.DataFrame.from_arrow(records)
    assert frame[list(ROWS[0])].to_dict("records") == ROWS
    assert frame["_timestamp"][0] == NOON


def count_with_duckdb(records):
    with duckdb.connect() as database:
        return database.sql("SELECT count(*) FROM records").fetchall()


@pytest.mark.parametrize("read", [count_with_duckdb, polars.DataFrame, pandas.DataFrame.from_arrow])
def test_removed_records_are_an_error_and_not_a_shorter_table(client, name, read):
    client.trim_topic(name, 1)
    with client.replay(name, since=0) as records, pytest.raises(Exception, match="were removed before being read"):
        read(records)
