"""Hands fetched records to the caller, and knows which of them have been processed."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from dataclasses import replace
from typing import Self

import trio
from trio import current_time

from logbroker.client.background import YIELD_EVERY_S
from logbroker.client.cluster import Cluster, TopicPartition
from logbroker.client.errors import LogbrokerError
from logbroker.client.fetcher import Chunk, Fetcher
from logbroker.client.offsets import Offsets
from logbroker.client.record import Record


class Inbox:
    """What was handed out is in hand until the caller asks for more; then it is processed."""

    def __init__(self, keep: Callable[[Record], bool] | None = None) -> None:
        self._keep = keep
        self._fetcher: Fetcher | None = None
        self._failure: Exception | None = None
        self._changed = trio.lowlevel.ParkingLot()
        self._offsets: Offsets = {}
        self._chunk: Chunk | None = None
        self._gap_in_hand = False
        # Counts within the chunk's records: _processed <= _handed, and nothing is handed out from _available on.
        self._records: list[Record] = []
        self._processed = self._handed = self._available = 0
        self._yield_at = 0.0

    @property
    def in_hand(self) -> bool:
        return self._processed < self._handed or self._gap_in_hand

    def open(self, cluster: Cluster, starts: Offsets, ends: Mapping[TopicPartition, int] | None) -> Fetcher:
        """Starts over with these partitions. The caller runs the fetcher."""
        self._offsets = dict(starts)
        self._hold(None)
        self._fetcher = Fetcher(cluster, starts, ends, self._changed.unpark_all)
        self._changed.unpark_all()
        return self._fetcher

    def halt(self, failure: Exception | None = None) -> None:
        """Hands out nothing more until the next `open`; or, with a `failure`, raises that from now on."""
        self._fetcher, self._available = None, 0
        self._failure = self._failure or failure
        self._changed.unpark_all()

    def mark_processed(self) -> None:
        self._processed, self._gap_in_hand = self._handed, False
        self._changed.unpark_all()

    def progress(self) -> Offsets:
        """For each partition, the offset before which all is processed."""
        self._note_progress()
        return dict(self._offsets)

    async def wait_until_processed(self) -> None:
        while self.in_hand:
            await self._changed.park()

    async def next_record(self) -> Record:
        self._processed = self._handed
        if (self._handed >= self._available or current_time() >= self._yield_at) and not await self._fill():
            raise StopAsyncIteration
        self._handed += 1
        return self._records[self._handed - 1]

    async def next_batch(self, max_records: int) -> list[Record]:
        if not await self._fill():
            return []
        batch = self._records[self._handed : self._handed + max_records]
        self._handed += len(batch)
        return batch

    async def _fill(self) -> bool:
        """Waits until there is a record to hand out. False is the end."""
        self.mark_processed()
        await trio.lowlevel.checkpoint()
        while self._handed >= self._available:
            if self._failure:
                raise self._failure
            if self._fetcher and self._take_from(self._fetcher):
                if not self._available:
                    await trio.lowlevel.checkpoint()
            elif self._fetcher and self._fetcher.finished:
                return False
            else:
                await self._changed.park()
        self._yield_at = current_time() + YIELD_EVERY_S
        return True

    def _take_from(self, fetcher: Fetcher) -> bool:
        try:
            chunk = fetcher.take()
        except LogbrokerError as error:
            self.halt(error)
            raise
        if chunk is None:
            return False
        self._note_progress()
        self._hold(replace(chunk, records=list(filter(self._keep, chunk.records))) if self._keep else chunk)
        if chunk.gap:
            self._gap_in_hand = True
            raise chunk.gap
        return True

    def _hold(self, chunk: Chunk | None) -> None:
        self._chunk, self._records = chunk, chunk.records if chunk else []
        self._processed, self._handed, self._available = 0, 0, len(self._records)

    def _note_progress(self) -> None:
        if self._chunk and not self._gap_in_hand:
            rest = self._records[self._processed : self._processed + 1]
            self._offsets[self._chunk.partition] = rest[0].offset if rest else self._chunk.next_offset


class Reader:
    """Records, in order within each partition, for one task to read. A cancelled read loses none."""

    def __init__(self, inbox: Inbox) -> None:
        self._inbox = inbox

    def __aiter__(self) -> Self:
        return self

    def __anext__(self) -> Awaitable[Record]:
        return self._inbox.next_record()

    async def next_batch(self, max_records: int = 1000) -> list[Record]:
        """Waits for one record and returns those at hand, all from one partition. Empty is the end."""
        if max_records < 1:
            raise ValueError(f"max_records is at least 1, not {max_records}")
        return await self._inbox.next_batch(max_records)

    async def batches(self, max_records: int = 1000) -> AsyncIterator[list[Record]]:
        while batch := await self.next_batch(max_records):
            yield batch
