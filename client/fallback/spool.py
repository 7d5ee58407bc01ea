"""The spool as the event loop sees it: its file is used from a thread, by one task at a time."""

import sqlite3
from collections import Counter
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import TypeVar

import trio

from logbroker.client.errors import SpoolError
from logbroker.client.fallback.parts import Part
from logbroker.client.fallback.spool_file import Aside, Counts, NoRoom, SpoolFile
from logbroker.wire.cbor import NewerFormat

T = TypeVar("T")


class SpoolFullError(SpoolError):
    """Nothing was written."""


class Spool:
    """The calls raise SpoolError. One that is cancelled has changed nothing."""

    def __init__(self, folder: Path, file: SpoolFile, counts: dict[str, Counts]) -> None:
        self.folder = folder
        self.waiting = Counter({topic: each.waiting for topic, each in counts.items()})
        """Records by the topic that they were sent to."""
        self.set_aside = sum(each.set_aside for each in counts.values())
        self.changed = trio.lowlevel.ParkingLot()
        self._file = file
        self._turn = trio.Lock()
        self._is_closed = False

    async def append(self, topic: str, parts: Sequence[Part]) -> None:
        await self._change(topic, partial(self._file.append, topic, parts))

    async def front(self, topic: str) -> tuple[list[Part], list[int]]:
        async with self._turn:
            parts, damaged = await self._run(partial(self._file.front, topic))
            if not parts and not damaged:  # A commit that reported a failure may have been made all the same.
                self._count(topic, Counts(-self.waiting[topic]))
        return parts, damaged

    async def replace(
        self, topic: str, old: Sequence[int], new: Sequence[Part], aside: Sequence[tuple[Part, str]]
    ) -> None:
        await self._change(topic, partial(self._file.replace, topic, old, new, aside))

    async def put_aside(self, topic: str, rows: Sequence[int], reason: str) -> None:
        await self._change(topic, partial(self._file.set_aside, rows, reason))

    async def last_row(self) -> int:
        async with self._turn:
            return await self._run(self._file.last_row)

    async def next_aside(self, after: int, until: int) -> Aside | None:
        async with self._turn:
            return await self._run(partial(self._file.next_aside, after, until))

    async def remove_aside(self, aside: Aside) -> None:
        await self._change(aside.topic, partial(self._file.remove_aside, aside.row))

    async def shrink(self) -> None:
        async with self._turn:
            await self._run(self._file.shrink)

    async def close(self) -> None:
        with trio.CancelScope(shield=True):
            async with self._turn:
                self._is_closed = True
                self.changed.unpark_all()
                await trio.to_thread.run_sync(self._file.close)

    async def _change(self, topic: str, work: Callable[[], Counts]) -> None:
        async with self._turn:
            self._count(topic, await self._run(work))

    def _count(self, topic: str, change: Counts) -> None:
        self.waiting[topic] = max(0, self.waiting[topic] + change.waiting)
        self.set_aside = max(0, self.set_aside + change.set_aside)
        self.changed.unpark_all()

    async def _run(self, work: Callable[[], T]) -> T:
        if self._is_closed:
            raise trio.ClosedResourceError("the producer's block has ended")
        return await _in_thread(self.folder, work)


@asynccontextmanager
async def open_spool(folder: Path, max_bytes: int) -> AsyncIterator[Spool]:
    def open_file() -> Spool:
        file = SpoolFile(folder, max_bytes)
        try:
            return Spool(folder, file, file.count())
        except BaseException:
            file.close()
            raise

    spool = await _in_thread(folder, open_file)
    try:
        yield spool
    finally:
        await spool.close()


async def _in_thread(folder: Path, work: Callable[[], T]) -> T:
    try:
        return await trio.to_thread.run_sync(work)
    except (NoRoom, sqlite3.Error, OSError, NewerFormat) as error:
        code = getattr(error, "sqlite_errorcode", None)
        if isinstance(error, NoRoom) or code == sqlite3.SQLITE_FULL:
            raise SpoolFullError(f"the spool in {folder} is full: {error}") from error
        problem = "another producer has it open; give each its own folder" if code == sqlite3.SQLITE_BUSY else error
        raise SpoolError(f"cannot use the spool in {folder}: {problem}") from error
