"""The store's contract, and the view built on it."""

import sqlite3
from contextlib import aclosing, closing, suppress
from random import Random

import pytest

from logbroker.metadata.cluster import Cluster
from logbroker.metadata.ids import ProducerIdSource
from logbroker.metadata.model import PRODUCER_IDS_KEY, Broker, ProducerIds
from logbroker.metadata.sqlite import SqliteStore
from logbroker.metadata.store import StoreError
from logbroker.wire import cbor


@pytest.fixture
async def store(tmp_path):
    async with aclosing(SqliteStore(tmp_path / "store")) as opened:
        yield opened


@pytest.fixture
async def cluster(store, nursery):
    view = Cluster(store, Broker(1, "localhost", 9092), Random(0))
    await view.load()
    nursery.start_soon(view.run)
    return view


async def test_a_swap_happens_whole_or_not_at_all(store):
    first = await store.swap({"a": 0}, {"a": b"1", "b": b"1"})
    assert await store.swap({"a": first, "b": 0}, {"a": b"2", "b": b"2"}) is None
    second = await store.swap({"a": first, "b": first}, {"a": None, "c": b""})
    assert await store.load() == (second, {"b": (b"1", first), "c": (b"", second)})
    assert await store.next_changes() == (second, {"a": (None, second), "b": (b"1", first), "c": (b"", second)})


async def test_revisions_go_on_rising_after_a_reopening(tmp_path, store):
    await store.swap({}, {"a": b"1"})
    deleted_at = await store.swap({}, {"a": None})
    await store.aclose()
    async with aclosing(SqliteStore(tmp_path / "store")) as reopened:
        assert await reopened.swap({"a": 0}, {"a": b"2"}) > deleted_at


async def test_a_newer_schema_is_refused(tmp_path, store):
    with closing(sqlite3.connect(tmp_path / "store")) as database:
        database.execute("PRAGMA user_version=2")
    with pytest.raises(StoreError, match="format 2"):
        await store.load()


async def test_a_change_is_planned_again_when_another_came_first(store, cluster, monkeypatch):
    swap = store.swap

    async def lose_the_race(expected, values):
        monkeypatch.undo()
        await swap({}, {PRODUCER_IDS_KEY: cbor.pack(ProducerIds(5000), 1)})
        return await swap(expected, values)

    monkeypatch.setattr(store, "swap", lose_the_race)
    assert await ProducerIdSource(cluster, lambda: 0).take() == 5000


async def test_producer_ids_do_not_repeat_after_an_old_backup_is_restored(store, cluster):
    source = ProducerIdSource(cluster, lambda: 70)
    taken = [await source.take() for _ in range(1500)]
    await cluster.change(lambda: {PRODUCER_IDS_KEY: None})
    taken.append(await ProducerIdSource(cluster, lambda: 75).take())
    assert taken == sorted(set(taken))


async def test_no_flipped_bit_changes_what_is_loaded(tmp_path, store):
    for value in (b"3000", b"-1"):
        await store.swap({}, {"topics/t": value, f"topics/{value}": value})
    expected = (await store.load()).entries
    files = {path.name: path.read_bytes() for path in tmp_path.iterdir()}  # As a killed process leaves them.
    await store.aclose()
    for name, content in files.items():
        for at in Random(0).sample([at for at, byte in enumerate(content) if byte], 60):
            for other, intact in files.items():
                (tmp_path / other).write_bytes(intact)
            (tmp_path / name).write_bytes(content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :])
            async with aclosing(SqliteStore(tmp_path / "store")) as reopened:
                with suppress(StoreError):
                    assert (await reopened.load()).entries == expected
