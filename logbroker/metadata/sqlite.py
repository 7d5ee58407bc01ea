"""The metadata store of a single node: one SQLite file."""

import sqlite3
import struct
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import reduce
from operator import xor
from pathlib import Path
from typing import NamedTuple, TypeVar

import cbor2
import trio

from logbroker.metadata.store import Changes, Entry, StoreError, Swap
from logbroker.wire.cbor import NewerFormat
from logbroker.wire.checksum import crc32c

T = TypeVar("T")

STORE_FILE = "metadata.sqlite3"
SCHEMA_VERSION = 1
TABLES = "entries", "spare"
"""Each has every row, on pages of its own, so that either can stand in for the other in a repair."""
HEAD = ""
"""The key of a row with the store's revision. Its value is the version and the XOR of the other rows' checksums."""
_HEAD_VALUE = struct.Struct(">HI")
# Not WAL: one damaged byte in that file silently undoes every later commit. A journal that persists also keeps its
# room on a full disk.
_PRAGMAS = """
    PRAGMA locking_mode=EXCLUSIVE; PRAGMA journal_mode=PERSIST; PRAGMA synchronous=FULL; PRAGMA fullfsync=ON;
"""
_COLUMNS = "key TEXT PRIMARY KEY, value BLOB NOT NULL, revision INTEGER NOT NULL, checksum INTEGER NOT NULL"
_SCHEMA = [f"CREATE TABLE {table} ({_COLUMNS}) WITHOUT ROWID" for table in TABLES]


class Row(NamedTuple):
    """SQLite checks nothing that it stores, and one changed byte of a retention setting could delete a topic."""

    key: str
    value: bytes
    revision: int
    checksum: int

    @classmethod
    def of(cls, key: str, value: bytes, revision: int) -> "Row":
        return cls(key, value, revision, crc32c(cbor2.dumps((key, value, revision))))

    @property
    def is_intact(self) -> bool:
        return self == Row.of(*self[:3])


def head_of(rows: Iterable[Row], revision: int) -> Row:
    return _head(reduce(xor, (row.checksum for row in rows if row.key != HEAD), 0), revision)


def is_complete(rows: Mapping[str, Row]) -> bool:
    """Whether these intact rows are all that there were."""
    return HEAD in rows and rows[HEAD] == head_of(rows.values(), rows[HEAD].revision)


def create(database: sqlite3.Connection, rows: Iterable[Row] = (), revision: int = 0) -> None:
    rows = list(rows)
    with database:
        database.execute("BEGIN")
        for statement in _SCHEMA:
            database.execute(statement)
        _put(database, [*rows, head_of(rows, revision)])
        database.execute(f"PRAGMA user_version={SCHEMA_VERSION}")


def read_rows(database: sqlite3.Connection) -> dict[str, Row]:
    """Raises sqlite3.Error and UnicodeError unless the whole file is sound."""
    rows, spare = (list(map(Row._make, database.execute(f"SELECT * FROM {table}"))) for table in TABLES)
    by_key = {row.key: row for row in rows if row.is_intact}
    if rows != spare or len(by_key) != len(rows) or not is_complete(by_key):
        raise sqlite3.DatabaseError("its rows do not match their checksums")
    schema = [statement for (statement,) in database.execute("SELECT sql FROM sqlite_master")]
    if schema != _SCHEMA or database.execute("PRAGMA integrity_check(1)").fetchone() != ("ok",):
        raise sqlite3.DatabaseError("its pages do not fit together")
    return by_key


def _head(checksum: int, revision: int) -> Row:
    return Row.of(HEAD, _HEAD_VALUE.pack(SCHEMA_VERSION, checksum), revision)


def _get(database: sqlite3.Connection, key: str) -> Row | None:
    found, spare = (database.execute(f"SELECT * FROM {table} WHERE key = ?", (key,)).fetchone() for table in TABLES)
    if found != spare or (found and not Row(*found).is_intact) or (key == HEAD and not found):
        raise sqlite3.DatabaseError(f"the row for {key!r} is damaged")
    return Row(*found) if found else None


def _put(database: sqlite3.Connection, rows: Sequence[Row]) -> None:
    for table in TABLES:
        database.executemany(f"REPLACE INTO {table} VALUES (?, ?, ?, ?)", rows)


class SqliteStore:
    """Held keys live only in memory, so that a broker can start on a full disk."""

    is_reachable = True

    def __init__(self, path: Path | None) -> None:
        """With no path, nothing is stored."""
        self._path = path and path.absolute()  # SQLite takes a name that begins with "file:" for a URI.
        self._database: sqlite3.Connection | None = None
        self._turn = trio.Lock()
        self._revision = 0
        self._held: dict[str, Entry] = {}
        self._unseen: dict[str, Entry] = {}
        self._changed = trio.Event()

    async def load(self) -> Changes:
        def read(database: sqlite3.Connection) -> dict[str, Entry]:
            rows = read_rows(database)
            self._revision = max(self._revision, rows.pop(HEAD).revision)
            return {key: Entry(row.value, row.revision) for key, row in rows.items()}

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
        rows = {key: _get(database, key) for key in {HEAD, *swap.expected, *swap.values}}
        for key, expected in swap.expected.items():
            if (rows[key] or self._held.get(key, Entry(None, 0))).revision != expected:
                return False
        head = rows[HEAD]
        assert head
        new = [Row.of(key, value, revision) for key, value in swap.values.items() if value is not None]
        changed = [*new, *filter(None, map(rows.get, swap.values))]
        checksum = reduce(xor, (row.checksum for row in changed), _HEAD_VALUE.unpack(head.value)[1])
        for table in TABLES:
            gone = [(key,) for key, value in swap.values.items() if value is None]
            database.executemany(f"DELETE FROM {table} WHERE key = ?", gone)
        _put(database, [*new, _head(checksum, revision)])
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
            raise StoreError(f"{self._path.name if self._path else 'metadata'}: {error}") from error

    def _open(self) -> sqlite3.Connection:
        if self._path:
            with suppress(OSError):  # It exists, or SQLite will say what is wrong.
                self._path.touch(0o600, exist_ok=False)  # It holds the cluster's secret and the users' keys.
        database = self._database = sqlite3.connect(self._path or ":memory:", check_same_thread=False)
        (version,) = database.execute("PRAGMA user_version").fetchone()
        if version > SCHEMA_VERSION:
            raise NewerFormat(version, SCHEMA_VERSION)
        database.executescript(_PRAGMAS)
        if not version:
            create(database)
        return database
