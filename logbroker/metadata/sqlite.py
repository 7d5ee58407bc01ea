"""The metadata store of a single node: one SQLite file."""

import sqlite3
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from operator import xor
from pathlib import Path
from typing import TypeVar

import cbor2
import trio
from crc32c import crc32c

from logbroker.metadata.store import Changes, Entry, StoreError, Swap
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
    """Held keys live only in memory, so that a broker can start on a full disk."""

    is_reachable = True

    def __init__(self, path: Path) -> None:
        self._path = path
        self._database: sqlite3.Connection | None = None
        self._turn = trio.Lock()
        self._revision = 0
        self._held: dict[str, Entry] = {}
        self._unseen: dict[str, Entry] = {}
        self._changed = trio.Event()

    async def load(self) -> Changes:
        def read(database: sqlite3.Connection) -> dict[str, Entry]:
            rows = database.execute("SELECT key, value, revision FROM entries").fetchall()
            head, checksum = database.execute("SELECT revision, checksum FROM head").fetchone() or (0, None)
            if _checksum(rows) != checksum:
                raise sqlite3.DatabaseError("its contents do not match their checksum")
            self._revision = max(self._revision, head)
            return {key: Entry(value, revision) for key, value, revision in rows}

        async with self._turn:
            entries = await self._run(read)
            self._unseen = {}
            return Changes(self._revision, entries | self._held)

    async def next_changes(self) -> Changes:
        while not self._unseen:
            self._changed = trio.Event()
            await self._changed.wait()
        changes, self._unseen = Changes(self._revision, self._unseen), {}
        return changes

    async def swap_each(self, swaps: Sequence[Swap]) -> list[int | None]:
        def write(database: sqlite3.Connection) -> list[int | None]:
            revision = self._revision + 1
            with database:
                database.execute("UPDATE head SET revision = ?", (revision,))
                return [revision if self._try(database, swap, revision) else None for swap in swaps]

        async with self._turn:
            revisions = await self._run(write)
            self._publish(
                {k: v for swap, won in zip(swaps, revisions, strict=True) if won for k, v in swap.values.items()}
            )
            return revisions

    async def hold(self, key: str, value: bytes, expected: int) -> int | None:
        async with self._turn:
            if self._held.get(key, Entry(None, 0)).revision != expected:
                return None
            self._publish({key: value})
            self._held[key] = Entry(value, self._revision)
            return self._revision

    async def keep_held(self) -> None:
        await trio.sleep_forever()

    async def release(self) -> None:
        async with self._turn:
            self._publish(dict.fromkeys(self._held))
            self._held = {}

    async def aclose(self) -> None:
        with trio.CancelScope(shield=True):
            async with self._turn:
                if self._database is not None:
                    await self._run(sqlite3.Connection.close)

    def _try(self, database: sqlite3.Connection, swap: Swap, revision: int) -> bool:
        for key, expected in swap.expected.items():
            row = database.execute("SELECT value, revision FROM entries WHERE key = ?", (key,)).fetchone()
            if (row or self._held.get(key, (None, 0)))[1] != expected:
                return False
        (checksum,) = database.execute("SELECT checksum FROM head").fetchone()
        for key, value in swap.values.items():
            checksum ^= _checksum(database.execute("SELECT * FROM entries WHERE key = ?", (key,)))
            if value is None:
                database.execute("DELETE FROM entries WHERE key = ?", (key,))
            else:
                database.execute("REPLACE INTO entries VALUES (?, ?, ?)", (key, value, revision))
                checksum ^= _checksum([(key, value, revision)])
        database.execute("UPDATE head SET checksum = ?", (checksum,))
        return True

    def _publish(self, values: dict[str, bytes | None]) -> None:
        if values:
            self._revision += 1
            self._unseen |= {key: Entry(value, self._revision) for key, value in values.items()}
            self._changed.set()

    async def _run(self, work: Callable[[sqlite3.Connection], T]) -> T:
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
