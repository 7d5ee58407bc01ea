"""Hands fetched records to the caller, and knows which of them have been processed."""

from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from dataclasses import dataclass, replace
from typing import Self

import trio

from logbroker.client.background import YIELD_EVERY_S, quick_clock
from logbroker.client.cluster import Cluster, TopicPartition
from logbroker.client.errors import LogbrokerError
from logbroker.client.fetcher import NO_END, Chunk, Fetcher
from logbroker.client.offsets import Offsets
from logbroker.client.record import Record
from logbroker.wire.schema import Uuid


@dataclass
class _Holding:
    topic_id: Uuid
    processed: int
    """The offset before which all is processed."""
    end: int
    flowing: bool = False


class Inbox:
    """What was handed out is in hand until the caller asks for more; then it is processed."""

    def __init__(self, keep: Callable[[Record], bool] | None = None, uncommitted: bool = False) -> None:
        self.reads_uncommitted = uncommitted
        self._keep = keep
        self._fetcher: Fetcher
        self._now: Callable[[], float]
        self._failure: Exception | None = None
        self._changed = trio.lowlevel.ParkingLot()
        self._holdings: dict[TopicPartition, _Holding] = {}
        self._is_whole = False
        """Whether the reader may end once it has read what is held."""
        self._chunk: Chunk | None = None
        self._gap_in_hand = False
        # Counts within the chunk's records: _processed <= _handed, and nothing is handed out from _available on.
        self._records: list[Record] = []
        self._processed = self._handed = self._available = 0
        self._handed_before: Counter[TopicPartition] = Counter()
        self._yield_at = 0.0

    @property
    def in_hand(self) -> TopicPartition | None:
        """The partition of which something is handed out and not processed."""
        return self._chunk.partition if self._chunk and (self._processed < self._handed or self._gap_in_hand) else None

    @property
    def is_waiting_to_finish(self) -> bool:
        return not self._is_whole and self._is_all_processed()

    def open(self, cluster: Cluster, starts: Offsets, ends: Mapping[TopicPartition, int] | None) -> Fetcher:
        """For a fixed set of partitions; None for `ends` is for ever. The caller runs the fetcher."""
        fetcher = self.open_empty(cluster, lambda _: False)
        for each, start in starts.items():
            self.add(each, cluster.topic(each.topic).topic_id, start, NO_END if ends is None else ends[each])
            self.set_flowing(each, True)
        self.finish()
        return fetcher

    def open_empty(self, cluster: Cluster, excuses: Callable[[LogbrokerError], bool]) -> Fetcher:
        self._now = quick_clock()
        self._fetcher = Fetcher(cluster, self._changed.unpark_all, excuses, self.reads_uncommitted)
        return self._fetcher

    def add(self, partition: TopicPartition, topic_id: Uuid, start: int, end: int) -> None:
        """Nothing of it is handed out until it is set flowing."""
        self._holdings[partition] = _Holding(topic_id, start, end)
        self._is_whole = False

    def set_flowing(self, partition: TopicPartition, flowing: bool) -> None:
        holding = self._holdings[partition]
        if flowing and not holding.flowing:
            self._fetcher.add(partition, holding.topic_id, self.next_to_hand_out(partition), holding.end)
        elif holding.flowing and not flowing:
            self._fetcher.remove(partition)
            if self._chunk and self._chunk.partition == partition:
                self._available = 0
        holding.flowing = flowing
        self._changed.unpark_all()

    def seek(self, partition: TopicPartition, offset: int) -> None:
        holding = self._holdings[partition]
        flowing = holding.flowing
        self.remove(partition)
        self.add(partition, holding.topic_id, offset, holding.end)
        self.set_flowing(partition, flowing)

    def remove(self, partition: TopicPartition) -> None:
        self.set_flowing(partition, False)
        if self._chunk and self._chunk.partition == partition:
            self._hold(None)
        del self._holdings[partition]

    def finish(self) -> None:
        """Says that no more partitions are to come."""
        self._is_whole = True
        self._changed.unpark_all()

    def expect_more(self) -> None:
        """Takes back `finish`."""
        self._is_whole = False

    def halt(self, failure: Exception) -> None:
        """Hands out nothing more, and raises `failure` from now on."""
        self._available = 0
        self._failure = self._failure or failure
        self._changed.unpark_all()

    def check_open(self) -> None:
        if self._failure:
            raise self._failure

    def mark_processed(self) -> None:
        self._processed, self._gap_in_hand = self._handed, False
        self._changed.unpark_all()

    def progress(self) -> Offsets:
        """For each partition, the offset before which all is processed."""
        self._note_progress()
        return {each: holding.processed for each, holding in self._holdings.items()}

    def next_to_hand_out(self, partition: TopicPartition) -> int:
        if self._chunk and self._chunk.partition == partition:
            return self._chunk.offset_after(self._handed)
        return self._holdings[partition].processed

    def handed_out(self, partition: TopicPartition) -> int:
        """How many of its records, ever."""
        is_current = self._chunk and self._chunk.partition == partition
        return self._handed_before[partition] + (self._handed if is_current else 0)

    async def changed(self) -> None:
        await self._changed.park()

    def record_at_hand(self) -> Record | None:
        """`next_record`, if that would not wait; else None, and nothing has changed. It needs no event loop."""
        if self._handed >= self._available:
            return None
        self._processed = self._handed
        self._handed += 1
        return self._records[self._processed]

    async def next_record(self) -> Record:
        self._processed = self._handed
        if (self._handed >= self._available or self._now() >= self._yield_at) and not await self._fill():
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
            self.check_open()
            if self._take():
                if not self._available:
                    await trio.lowlevel.checkpoint()
            elif self._is_whole and self._is_all_processed():
                return False
            else:
                self._changed.unpark_all()  # This may have been the last of it.
                await self._changed.park()
        self._yield_at = self._now() + YIELD_EVERY_S
        return True

    def _take(self) -> bool:
        try:
            chunk = self._fetcher.take()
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
        if self._chunk:
            self._handed_before[self._chunk.partition] += self._handed
        self._chunk, self._records, self._gap_in_hand = chunk, chunk.records if chunk else [], False
        self._processed, self._handed, self._available = 0, 0, len(self._records)

    def _note_progress(self) -> None:
        if self._chunk and not self._gap_in_hand:
            self._holdings[self._chunk.partition].processed = self._chunk.offset_after(self._processed)

    def _is_all_processed(self) -> bool:
        if self.in_hand or self._handed < self._available or not self._fetcher.is_drained:
            return False
        return all(held.flowing or self.next_to_hand_out(each) >= held.end for each, held in self._holdings.items())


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
