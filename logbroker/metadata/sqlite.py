"""The metadata store of a single node: one SQLite file."""

import sqlite3
from collections.abc import Callable, Iterable, Mapping
from functools import reduce
from operator import xor
from pathlib import Path
from typing import TypeVar

import cbor2
import trio
from crc32c import crc32c

from logbroker.metadata.store import Changes, Entry, StoreError
from logbroker.wire.cbor import NewerFormat

T = TypeVar("T")

SCHEMA_VERSION = 1
# Not WAL: one damaged byte in that file silently undoes every later commit. A journal that persists also keeps its
# room on a full disk.
_PRAGMAS = """
    PRAGMA locking_mode=EXCLUSIVE; PRAGMA journal_mode=PERSIST; PRAGMA synchronous=FULL; PRAGMA fullfsync=ON;
"""
_SCHEMA = f"""
    BEGIN;
    CREATE TABLE entries (key TEXT PRIMARY KEY, value BLOB NOT NULL, revision INTEGER NOT NULL) WITHOUT ROWID;
    CREATE TABLE head (revision INTEGER NOT NULL, checksum INTEGER NOT NULL);
    INSERT INTO head VALUES (0, 0);
    PRAGMA user_version={SCHEMA_VERSION};
    COMMIT;
"""


def _checksum(rows: Iterable[tuple[str, bytes, int]]) -> int:
    """SQLite checks nothing that it stores, and one changed byte of a retention setting could delete a topic."""
    return reduce(xor, (crc32c(cbor2.dumps(row)) for row in rows), 0)


class SqliteStore:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._database: sqlite3.Connection | None = None
        self._turn = trio.Lock()
        self._unseen = Changes(0, {})
        self._changed = trio.Event()

    async def load(self) -> Changes:
        def read(database: sqlite3.Connection) -> Changes:
            rows = database.execute("SELECT key, value, revision FROM entries").fetchall()
            head, checksum = database.execute("SELECT revision, checksum FROM head").fetchone() or (0, None)
            if _checksum(rows) != checksum:
                raise sqlite3.DatabaseError("its contents do not match their checksum")
            return Changes(head, {key: Entry(value, revision) for key, value, revision in rows})

        return await self._run(read)

    async def next_changes(self) -> Changes:
        await self._changed.wait()
        changes, self._unseen, self._changed = self._unseen, Changes(0, {}), trio.Event()
        return changes

    async def swap(self, expected: Mapping[str, int], values: Mapping[str, bytes | None]) -> int | None:
        def write(database: sqlite3.Connection) -> int | None:
            with database:
                for key, revision in expected.items():
                    row = database.execute("SELECT revision FROM entries WHERE key = ?", (key,)).fetchone()
                    if (row[0] if row else 0) != revision:
                        return None
                head, checksum = database.execute("SELECT revision + 1, checksum FROM head").fetchone()
                for key, value in values.items():
                    checksum ^= _checksum(database.execute("SELECT * FROM entries WHERE key = ?", (key,)))
                    if value is None:
                        database.execute("DELETE FROM entries WHERE key = ?", (key,))
                    else:
                        database.execute("REPLACE INTO entries VALUES (?, ?, ?)", (key, value, head))
                        checksum ^= _checksum([(key, value, head)])
                database.execute("UPDATE head SET revision = ?, checksum = ?", (head, checksum))
                return int(head)

        if (revision := await self._run(write)) is not None:
            entries = {key: Entry(value, revision) for key, value in values.items()}
            self._unseen = Changes(revision, self._unseen.entries | entries)
            self._changed.set()
        return revision

    async def aclose(self) -> None:
        with trio.CancelScope(shield=True):
            if self._database is not None:
                await self._run(sqlite3.Connection.close)

    async def _run(self, work: Callable[[sqlite3.Connection], T]) -> T:
        async with self._turn:
            try:
                return await trio.to_thread.run_sync(lambda: work(self._database or self._open()))
            except (sqlite3.Error, UnicodeError, NewerFormat) as error:
                raise StoreError(f"{self._path.name}: {error}") from error

    def _open(self) -> sqlite3.Connection:
        database = self._database = sqlite3.connect(self._path, check_same_thread=False)
        (version,) = database.execute("PRAGMA user_version").fetchone()
        if version > SCHEMA_VERSION:
            raise NewerFormat(version, SCHEMA_VERSION)
        database.executescript(_PRAGMAS if version else _PRAGMAS + _SCHEMA)
        return database
