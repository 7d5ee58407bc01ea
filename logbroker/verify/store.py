"""Checking a single node's metadata, and getting out of a damaged file what is still in it."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from logbroker.metadata import sqlite
from logbroker.metadata.sqlite import HEAD, SCHEMA_VERSION, STORE_FILE, TABLES, Row
from logbroker.partition.disk import Disk
from logbroker.partition.scanning import CHUNK_BYTES
from logbroker.verify.survey import opened
from logbroker.wire.cbor import NewerFormat

JOURNAL = f"{STORE_FILE}-journal"
_PAGE_COUNT = slice(28, 32)
_FAILURES = sqlite3.Error, UnicodeError, MemoryError


@dataclass
class Contents:
    rows: dict[str, Row] = field(default_factory=dict)
    """Those that are intact."""
    problem: str | None = None
    is_complete: bool = False
    broken_keys: set[str] = field(default_factory=set)
    """As they read now."""


def examine(disk: Disk, root: Path) -> Contents:
    """Works on a copy, since merely opening a database may roll a journal back. Raises NewerFormat."""
    with TemporaryDirectory(prefix="lb-verify-") as scratch:
        path = Path(scratch, STORE_FILE)
        if not _copy(disk, root / STORE_FILE, path):
            return Contents(problem="is missing")
        _copy(disk, root / JOURNAL, Path(scratch, JOURNAL))
        version = 0
        with suppress(*_FAILURES), closing(sqlite3.connect(path)) as database:
            (version,) = database.execute("PRAGMA user_version").fetchone()
            rows = sqlite.read_rows(database)
            if version == SCHEMA_VERSION:
                database.execute(f"PRAGMA user_version={version}")  # A damaged header can forbid writing.
                return Contents(rows, is_complete=True)
        found = _salvage(path, Path(scratch, "blank"))
    if version > SCHEMA_VERSION and not found.is_complete:
        raise NewerFormat(version, SCHEMA_VERSION)
    return found


def write(path: Path, rows: Iterable[Row], revision: int) -> None:
    """Durable on return, but for the file's name."""
    with closing(sqlite3.connect(path.absolute())) as database:  # SQLite takes "file:..." for a URI.
        path.chmod(0o600)
        database.executescript("PRAGMA synchronous=FULL; PRAGMA fullfsync=ON;")
        sqlite.create(database, rows, revision)


def _copy(disk: Disk, source: Path, target: Path) -> bool:
    with opened(disk, source) as file:
        if file:
            with target.open("wb") as copy:
                copy.writelines(file.read(at, CHUNK_BYTES) for at in range(0, file.size(), CHUNK_BYTES))
        return file is not None


def _salvage(path: Path, blank: Path) -> Contents:
    """The first page says only what every store's does, so a new store's takes its place."""
    write(blank, (), 0)
    with closing(sqlite3.connect(blank)) as database:
        page = bytearray(blank.read_bytes()[: database.execute("PRAGMA page_size").fetchone()[0]])
    page[_PAGE_COUNT] = bytes(4)  # SQLite then goes by the file's size.
    path.with_name(JOURNAL).unlink(missing_ok=True)
    with path.open("r+b") as file:
        file.write(page)
    found = Contents(problem="is damaged")
    for table in TABLES:
        rows = {}
        for row in _rows_of(path, table):
            if row.is_intact:
                rows[row.key] = row
            elif isinstance(row.key, str):
                found.broken_keys.add(row.key)
        if sqlite.is_complete(rows):
            return Contents(rows, found.problem, is_complete=True)
        found.rows |= {key: row for key, row in rows.items() if row.revision >= found.rows.get(key, row).revision}
    found.is_complete = sqlite.is_complete(found.rows)
    found.broken_keys -= {HEAD, *found.rows}
    return found


def _rows_of(path: Path, table: str) -> Iterator[Row]:
    """From both ends, as far as each can be read. Damage can make a circle of the pages, so the count is bounded."""
    for order in ("ASC", "DESC"):
        with suppress(*_FAILURES), closing(sqlite3.connect(path)) as database:
            database.text_factory = lambda text: text.decode(errors="replace")
            query = f"SELECT * FROM {table} ORDER BY key {order} LIMIT ?"
            yield from map(Row._make, database.execute(query, (path.stat().st_size // 8,)))
