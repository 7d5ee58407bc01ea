"""Replay as Arrow. What becomes of each kind of value is in test_table.py."""

import os
import sys
from datetime import UTC, datetime

import pyarrow
import pytest
import trio

import logbroker
from logbroker.client import table
from tests.client.steps import fill


async def arrow_table(records, **options):
    batches = [batch async for batch in records.arrow_batches(**options)]
    return pyarrow.Table.from_batches(batches, await records.arrow_schema())


async def test_every_batch_has_the_fields_and_types_that_the_last_record_needs(lb, name):
    await fill(lb, name, [{"n": 1}] * 4 + [{"n": 1.5, "late": "x"}])
    async with lb.replay(name) as records:
        schema = await records.arrow_schema()
        batches = [batch async for batch in records.arrow_batches(max_records=2)]
    assert schema == pyarrow.schema(
        {
            "_partition": pyarrow.int32(),
            "_offset": pyarrow.int64(),
            "_timestamp": pyarrow.timestamp("ms", "UTC"),
            "_key": pyarrow.string(),
            "n": pyarrow.float64(),
            "late": pyarrow.string(),
        }
    )
    assert [(len(batch), batch.schema) for batch in batches] == [(2, schema), (2, schema), (1, schema)]
    assert batches[-1].select(["_offset", "n", "late"]).to_pylist() == [{"_offset": 4, "n": 1.5, "late": "x"}]


async def test_several_topics_are_told_apart(lb, name):
    noon = datetime(2026, 1, 5, 12, tzinfo=UTC)
    async with lb.producer() as producer:
        for topic in (name, f"{name}-b"):
            await lb.create_topic(topic, partitions=1, settings={"retention.ms": -1})
            await producer.send(topic, {}, key="k", timestamp=noon)
    async with lb.replay([name, f"{name}-b"]) as records:
        assert (await arrow_table(records)).sort_by("_topic").to_pylist() == [
            {"_topic": topic, "_partition": 0, "_offset": 0, "_timestamp": noon, "_key": "k"}
            for topic in (name, f"{name}-b")
        ]


async def test_large_records_make_short_batches(lb, name):
    await fill(lb, name, [{"blob": os.urandom(table.MAX_BATCH_BYTES * 2 // 5)} for _ in range(5)])
    async with lb.replay(name) as records:
        assert [len(batch) async for batch in records.arrow_batches()] == [2, 2, 1]


async def test_the_batches_outlive_the_topic_and_can_be_read_again(lb, name):
    await fill(lb, name, [{"n": 1}, {"n": 2}])
    async with lb.replay(name) as records:
        await records.arrow_schema()
        await lb.delete_topic(name)
        for _ in range(2):
            assert (await arrow_table(records))["n"].to_pylist() == [1, 2]
        with pytest.raises(RuntimeError, match="has been read as Arrow"):
            await anext(records)


async def test_removed_records_are_reported_and_asking_again_gives_the_rest(lb, name):
    await fill(lb, name, [{"n": n} for n in range(4)])
    await lb.trim_topic(name, 2)
    async with lb.replay(name, since=0) as records:
        with pytest.raises(logbroker.OffsetOutOfRangeError, match="to offset 1 were removed"):
            await arrow_table(records)
        assert (await arrow_table(records))["n"].to_pylist() == [2, 3]


async def test_a_cancelled_reading_loses_no_record(lb, name, monkeypatch):
    await fill(lb, name, [{"n": n} for n in range(6)], partitions=3)
    scope, add = trio.CancelScope(), table.Table.add
    monkeypatch.setattr(table.Table, "add", lambda *arguments: (add(*arguments), scope.cancel()))
    async with lb.replay(name) as records:
        with scope:
            await records.arrow_schema()
        assert scope.cancelled_caught
        assert sorted((await arrow_table(records))["n"].to_pylist()) == list(range(6))


async def test_a_table_that_lost_records_to_an_error_is_never_served(lb, name, monkeypatch):
    monkeypatch.setattr(table, "MAX_FIELDS", 1)
    await fill(lb, name, [{"a": 1}, {"b": 2}])
    async with lb.replay(name) as records:
        for _ in range(2):
            with pytest.raises(logbroker.LogbrokerError, match="offset 1: with 'b', the values have over 1 different"):
                await records.arrow_schema()


async def test_an_empty_replay_has_a_schema_and_no_batch(lb, name):
    await fill(lb, name, [])
    async with lb.replay(name) as records:
        empty = await arrow_table(records)
    assert (len(empty), empty.column_names) == (0, ["_partition", "_offset", "_timestamp", "_key"])


async def test_what_cannot_work_says_why(lb, name, monkeypatch):
    await fill(lb, name, [1, 2])
    async with lb.replay(name, follow=True) as records:
        with pytest.raises(ValueError, match="follows the log has no Arrow schema"):
            await records.arrow_schema()
    async with lb.replay(name) as records:
        with pytest.raises(ValueError, match="at least 1"):
            await arrow_table(records, max_records=0)
        await anext(batches := records.arrow_batches(1))
    for late in (batches.__anext__, records.arrow_schema):
        with pytest.raises(trio.ClosedResourceError):
            await late()

    monkeypatch.setitem(sys.modules, "pyarrow", None)
    monkeypatch.delitem(sys.modules, "logbroker.client.arrow")
    monkeypatch.delattr("logbroker.client.arrow")
    async with lb.replay(name) as records:
        with pytest.raises(ImportError, match="pip install pyarrow"):
            await records.arrow_schema()
        assert (await anext(records)).value == 1
