"""Checking the batches that a replaying reader will want next, while it is busy with the last."""

import logging
import math
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple, TypeAlias

import trio

from logbroker.partition.reading import ColdReader, HotReader, Slice
from logbroker.partition.scanning import Damage
from logbroker.partition.storage import Storage
from logbroker.replication.leader import Leader
from logbroker.replication.watchlist import Wanted

logger = logging.getLogger(__name__)

FROM_BYTES = 256 * 1024
"""After a smaller reply, the trip to a thread would cost more than it hides."""
FRESH_FOR_S = 1
"""An older check is made again, as the pages may have left the cache."""


class _Place(NamedTuple):
    """Two reads of one place find the same batches."""

    replica: Leader
    generation: int
    offset: int
    max_bytes: int
    stable_only: bool


_Guess: TypeAlias = tuple[_Place, HotReader | ColdReader, int]
"""With the offset at which the reader stops."""


class ReadAhead:
    """For one connection. It remembers only places in files. An error is left for the fetch itself to meet."""

    def __init__(self, storage: Storage, nursery: trio.Nursery) -> None:
        self._storage = storage
        self._nursery = nursery
        self._checked: dict[_Place, tuple[Slice, float]] = {}
        self._running: trio.Event | None = None
        self._last_reply_at = -math.inf

    async def finish(self) -> None:
        """Not a trio checkpoint unless a check is under way."""
        if self._running is not None:
            await self._running.wait()

    def take(self, part: Wanted) -> Slice | None:
        """What a read for it would find, if that has just been checked."""
        if not self._checked or part.replica.log.failure:  # A failed sync may have dropped the pages.
            return None
        found, began = self._checked.pop(_place(part, part.offset), (None, -math.inf))
        return found if trio.current_time() - began < FRESH_FOR_S else None

    def follow(self, behind: Sequence[Wanted], max_bytes: int) -> None:
        """Call for a reply of `FROM_BYTES` or more, with its partitions in the order of their next turns."""
        now = trio.current_time()
        keeps_pace, self._last_reply_at = now - self._last_reply_at < FRESH_FOR_S, now
        self._checked = {place: its for place, its in self._checked.items() if now - its[1] < FRESH_FOR_S}
        if keeps_pace and (guesses := [guess for part in behind if (guess := _guess(part))]):
            self._running = trio.Event()
            self._nursery.start_soon(self._run, guesses, max_bytes, self._running)

    async def _run(self, guesses: Sequence[_Guess], max_bytes: int, running: trio.Event) -> None:
        began = trio.current_time()
        try:
            for place, found in await self._storage.read(partial(_check, guesses, max_bytes)):
                self._checked[place] = found, began
        except Exception:  # This task is the listener's, and would take every connection with it.
            logger.exception("cannot read ahead")
        finally:
            self._running = None
            running.set()


def _place(part: Wanted, offset: int) -> _Place:
    return _Place(part.replica, part.replica.log.generation, offset, part.max_bytes, part.stable_only)


def _guess(part: Wanted) -> _Guess | None:
    offset = part.records.next_offset if part.records else part.offset
    if part.error or offset >= part.stop_offset:
        return None
    return _place(part, offset), part.replica.log.reader(offset, part.stop_offset), part.stop_offset


def _check(guesses: Sequence[_Guess], max_bytes: int) -> list[tuple[_Place, Slice]]:
    checked: list[tuple[_Place, Slice]] = []
    for place, reader, stop_offset in guesses:
        with suppress(OSError, Damage):
            if found := reader.find(max(0, min(place.max_bytes, max_bytes)), at_least_one=True):
                if found.next_offset < stop_offset:  # Or more may have come by the time that it is asked for.
                    checked.append((place, found))
                if (max_bytes := max_bytes - found.size) <= 0:
                    break
    return checked
