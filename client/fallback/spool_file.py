"""The spool's stored format: one SQLite file. Every call blocks, and a change is synced before it returns."""

import errno
import os
import shutil
import sqlite3
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import lz4.block
import msgspec

from logbroker.client.fallback.parts import Part, Stamp
from logbroker.client.outbox import MAX_BATCH_BYTES
from logbroker.wire.cbor import NewerFormat
from logbroker.wire.checksum import crc32c
from logbroker.wire.schema import NewRecord

FILE_NAME = "spool.sqlite3"
VERSION = 1
APPLICATION_ID = int.from_bytes(b"lbsp")
DISK_RESERVE_BYTES = 8 * 2**20
"""Draining writes too, so new records leave it this much of the disk."""
_MAX_ROWS_AT_ONCE = 5000
_LOOSE, _PLACED, _SET_ASIDE = range(3)

# Not WAL: one damaged byte in that file silently undoes every later commit. A journal that persists also keeps its
# room on a full disk.
_PRAGMAS = """
    PRAGMA journal_mode=PERSIST; PRAGMA synchronous=FULL; PRAGMA fullfsync=ON; PRAGMA secure_delete=OFF;
    PRAGMA journal_size_limit=4194304;
"""
_SCHEMA = f"""
    BEGIN;
    CREATE TABLE parts (
        id INTEGER PRIMARY KEY AUTOINCREMENT, state INTEGER NOT NULL, reason TEXT, crc INTEGER NOT NULL,
        topic TEXT NOT NULL, destination TEXT NOT NULL, partition INTEGER NOT NULL, records INTEGER NOT NULL,
        size INTEGER NOT NULL, body BLOB NOT NULL
    );
    CREATE INDEX in_turn ON parts (state, topic, id);
    PRAGMA application_id={APPLICATION_ID};
    PRAGMA user_version={VERSION};
    COMMIT;
"""
_CHECKED = "topic, destination, partition, records, size, body"


class _Body(NamedTuple):
    topic_id: bytes
    limit: int
    stamp: Stamp | None
    entries: list[tuple[NewRecord, int | None]]


_encode = msgspec.msgpack.encode
_decode = msgspec.msgpack.Decoder(_Body).decode


class NoRoom(Exception):
    """Nothing was written."""


class Aside(NamedTuple):
    row: int
    topic: str
    reason: str
    part: Part | None
    """None if it is damaged."""


class Counts(NamedTuple):
    """Of records, or of the change in them."""

    waiting: int = 0
    set_aside: int = 0


class SpoolFile:
    """The calls raise sqlite3.Error or OSError. While it is open, SQLite's lock keeps any other user out."""

    def __init__(self, folder: Path, max_bytes: int) -> None:
        self._folder = folder
        self._max_bytes = max_bytes
        _make_folder(folder)
        self._database = sqlite3.connect(folder / FILE_NAME, timeout=0, check_same_thread=False)
        try:
            self._set_up()
        except BaseException:
            self._database.close()
            raise

    def close(self) -> None:
        self._database.close()

    def count(self) -> dict[str, Counts]:
        sums = f"sum(records * (state != {_SET_ASIDE})), sum(records * (state = {_SET_ASIDE}))"
        rows = self._database.execute(f"SELECT topic, {sums} FROM parts GROUP BY topic")
        return {topic: Counts(waiting, set_aside) for topic, waiting, set_aside in rows}

    def append(self, topic: str, parts: Sequence[Part]) -> Counts:
        """All or none. Raises NoRoom."""
        rows = [_row(topic, part) for part in parts]
        size = sum(len(row[-1]) for row in rows)
        used = (self._pragma("page_count") - self._pragma("freelist_count")) * self._pragma("page_size")
        if used + size > self._max_bytes:
            raise NoRoom(f"it holds {used:,} bytes of the {self._max_bytes:,} that `spool_bytes` allows")
        if shutil.disk_usage(self._folder).free < size + DISK_RESERVE_BYTES:
            raise NoRoom(os.strerror(errno.ENOSPC).lower())
        with self._database:
            for part, row in zip(parts, rows, strict=True):
                self._write(None, _PLACED if part.topic_id else _LOOSE, None, row)
        return Counts(sum(len(part.entries) for part in parts))

    def front(self, topic: str) -> tuple[list[Part], list[int]]:
        """What is to be sent next, all for one destination; or else the rows there that are damaged.

        Placed parts come first, the oldest of each partition. They are older than any loose record of that partition.
        """
        which = "FROM parts WHERE state = ? AND topic = ?"
        oldest = f"SELECT destination {which} ORDER BY id LIMIT 1"
        placed = f"SELECT min(id) {which} AND destination = ({oldest}) GROUP BY partition"
        ids = [row for (row,) in self._database.execute(placed, (_PLACED, topic) * 2)]
        if not ids:
            total, loose = 0, f"SELECT id, size {which} ORDER BY id LIMIT {_MAX_ROWS_AT_ONCE}"
            with closing(self._database.execute(loose, (_LOOSE, topic))) as rows:
                for row, size in rows:
                    if (total := total + size) > MAX_BATCH_BYTES and ids:
                        break
                    ids.append(row)
        parts = {row: self._read(row) for row in ids}
        damaged = [row for row, part in parts.items() if part is None]
        return [] if damaged else [part for part in parts.values() if part], damaged

    def replace(self, topic: str, old: Sequence[int], new: Sequence[Part], aside: Sequence[tuple[Part, str]]) -> Counts:
        """In one step. A new part that has a `row` keeps it, and so its turn; the others are given one."""
        removed = 0
        with self._database:
            for row in old:
                removed += self._remove(row)
            for part in new:
                part.row = self._write(part.row, _PLACED, None, _row(topic, part))
            for part, reason in aside:
                self._write(None, _SET_ASIDE, reason, _row(topic, part))
        return Counts(sum(len(part.entries) for part in new) - removed, sum(len(part.entries) for part, _ in aside))

    def set_aside(self, rows: Sequence[int], reason: str) -> Counts:
        with self._database:
            for row in rows:
                self._database.execute("UPDATE parts SET state = ?, reason = ? WHERE id = ?", (_SET_ASIDE, reason, row))
            moved = sum(map(self._records_in, rows))
        return Counts(-moved, moved)

    def last_row(self) -> int:
        return self._database.execute("SELECT max(id) FROM parts").fetchone()[0] or 0

    def next_aside(self, after: int, until: int) -> Aside | None:
        query = "SELECT id, topic, reason FROM parts NOT INDEXED WHERE id > ? AND id <= ? AND state = ? ORDER BY id"
        found = self._database.execute(f"{query} LIMIT 1", (after, until, _SET_ASIDE)).fetchone()
        return Aside(found[0], found[1], found[2], self._read(found[0])) if found else None

    def remove_aside(self, row: int) -> Counts:
        with self._database:
            return Counts(0, -self._remove(row))

    def shrink(self) -> None:
        """Gives the free pages back to the file system, once they are many."""
        if self._pragma("freelist_count") * self._pragma("page_size") > DISK_RESERVE_BYTES:
            self._database.executescript("PRAGMA incremental_vacuum")

    def _set_up(self) -> None:
        self._database.text_factory = lambda raw: raw.decode(errors="replace")  # The CRC finds the damage.
        self._database.execute("PRAGMA locking_mode=EXCLUSIVE")
        version, application = self._pragma("user_version"), self._pragma("application_id")
        is_new = not self._pragma("schema_version")
        if not is_new and application != APPLICATION_ID:
            raise sqlite3.DatabaseError(f"{FILE_NAME} is some other program's database")
        if version > VERSION:
            raise NewerFormat(version, VERSION)
        if is_new:
            self._database.executescript(f"PRAGMA auto_vacuum=INCREMENTAL; {_PRAGMAS} {_SCHEMA}")
        else:
            # A write takes the lock for good, and syncs what a killed process may have left in the page cache.
            self._database.executescript(f"{_PRAGMAS} PRAGMA user_version={VERSION};")

    def _pragma(self, name: str) -> int:
        return int(self._database.execute(f"PRAGMA {name}").fetchone()[0])

    def _records_in(self, row: int) -> int:
        return sum(count for (count,) in self._database.execute("SELECT records FROM parts WHERE id = ?", (row,)))

    def _remove(self, row: int) -> int:
        count = self._records_in(row)
        self._database.execute("DELETE FROM parts WHERE id = ?", (row,))
        return count

    def _write(self, row: int | None, state: int, reason: str | None, checked: tuple[Any, ...]) -> int | None:
        insert = f"INSERT INTO parts (id, state, reason, crc, {_CHECKED}) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
        return self._database.execute(insert, (row, state, reason, crc32c(_encode(checked)), *checked)).lastrowid

    def _read(self, row: int) -> Part | None:
        crc, *checked = self._database.execute(f"SELECT crc, {_CHECKED} FROM parts WHERE id = ?", (row,)).fetchone()
        if crc32c(_encode(checked)) != crc:  # SQLite checks nothing that it stores.
            return None
        _, destination, partition, _, size, packed = checked
        topic_id, limit, stamp, entries = _decode(lz4.block.decompress(packed, uncompressed_size=size))
        numbered = [(record, named, number) for number, (record, named) in enumerate(entries)]
        return Part(numbered, destination, topic_id, partition, limit, stamp, stamp is not None, row)


def _row(topic: str, part: Part) -> tuple[Any, ...]:
    body = _encode(_Body(part.topic_id, part.limit, part.stamp, [entry[:2] for entry in part.entries]))
    packed = lz4.block.compress(body, store_size=False)
    return topic, part.destination, part.partition, len(part.entries), len(body), packed


def _make_folder(folder: Path) -> None:
    """SQLite syncs the folder that holds its file, but not the entries that lead to that folder."""
    if folder.is_dir():
        return
    _make_folder(folder.parent)
    folder.mkdir(0o700, exist_ok=True)
    parent = os.open(folder.parent, os.O_RDONLY)
    try:
        os.fsync(parent)
    finally:
        os.close(parent)
