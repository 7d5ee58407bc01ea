"""What only the SQLite store has to get right: its file."""

import sqlite3
from contextlib import aclosing, closing, suppress
from pathlib import Path
from random import Random

import pytest

from logbroker.metadata.sqlite import SqliteStore
from logbroker.metadata.store import StoreError
from tests.support.stores import swap


@pytest.fixture
async def store(tmp_path):
    async with aclosing(SqliteStore(tmp_path / "store")) as opened:
        yield opened


async def test_revisions_go_on_rising_after_a_reopening(tmp_path, store):
    await swap(store, {}, {"a": b"1"})
    deleted_at = await swap(store, {}, {"a": None})
    await store.aclose()
    async with aclosing(SqliteStore(tmp_path / "store")) as reopened:
        await reopened.load()
        assert await swap(reopened, {"a": 0}, {"a": b"2"}) > deleted_at


@pytest.mark.parametrize("name", [":memory:", "file:store", "file:store?mode=memory"])
async def test_a_name_that_means_something_to_sqlite_is_only_a_name(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    async with aclosing(SqliteStore(Path(name))) as store:
        await swap(store, {}, {"a": b"1"})
    async with aclosing(SqliteStore(tmp_path / name)) as reopened:
        assert (await reopened.load()).entries["a"].value == b"1"


async def test_a_newer_schema_is_refused(tmp_path, store):
    with closing(sqlite3.connect(tmp_path / "store")) as database:
        database.execute("PRAGMA user_version=2")
    with pytest.raises(StoreError, match="format 2"):
        await store.load()


async def test_no_flipped_bit_changes_what_is_loaded(tmp_path, store):
    for value in (b"3000", b"-1"):
        await swap(store, {}, {"topics/t": value, f"topics/{value}": value})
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
