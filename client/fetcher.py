"""Fetching partitions ahead of the reader, within a bound."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import starmap

import trio

from logbroker.client.background import in_background
from logbroker.client.cluster import Cluster, TopicPartition, by_topic
from logbroker.client.connection import Address
from logbroker.client.dispatch import Dispatcher, Lane
from logbroker.client.errors import BrokerError, LogbrokerError, OffsetOutOfRangeError, UnavailableError, refusal
from logbroker.client.offsets import READ_COMMITTED, READ_UNCOMMITTED, find_offsets
from logbroker.client.record import Record
from logbroker.wire.batch import CONTROL, TRANSACTIONAL, BatchHeader, read_in_pieces, split_batches
from logbroker.wire.errors import ErrorCode, KafkaError
from logbroker.wire.messages.fetch import FetchRequest, FetchResponse
from logbroker.wire.schema import Spliced, Uuid

MAX_WAIT_MS = 500
MAX_PARTITION_BYTES = 2**20
MAX_FETCH_BYTES = 4 * 2**20
PREFETCH_BYTES = 4 * 2**20
"""No fetch starts while this much waits unread. It waits as it came, and is decompressed a batch at a time."""
NO_END = 2**63
QUIET_CHECK_EVERY_S = 1.5
_CHUNK_RECORDS = 500
_CHUNK_BYTES = 2**20
_PIECE_RECORDS = 1000
"""More at once would leave the processor's cache before they are read, and live to be walked by the collector."""


@dataclass(frozen=True)
class Chunk:
    """A run of one partition's records, or the news that a run is missing. Reading goes on at `next_offset`."""

    partition: TopicPartition
    records: list[Record]
    next_offset: int
    gap: OffsetOutOfRangeError | None = None

    def offset_after(self, count: int) -> int:
        """Where reading goes on after that many of the records."""
        return self.records[count].offset if count < len(self.records) else self.next_offset


class Cursor(Lane):
    def __init__(self, partition: TopicPartition, topic_id: Uuid, offset: int, end: int) -> None:
        super().__init__(partition)
        self.topic_id = topic_id
        """A topic that is deleted and made again has another, so its records cannot be mistaken for these."""
        self.offset = offset
        self.end = end
        self.log_end: int | None = None
        """As of the last answer."""
        self.removed = False

    @property
    def has_work(self) -> bool:
        return self.offset < self.end and not self.removed


class Fetcher:
    """Calls `notify` when there is news. An error that `excuses` accepts is retried until its partition is removed."""

    def __init__(
        self,
        cluster: Cluster,
        notify: Callable[[], object],
        excuses: Callable[[LogbrokerError], bool],
        uncommitted: bool = False,
    ) -> None:
        self._uncommitted = uncommitted
        self._cluster = cluster
        self._notify = notify
        self._excuses = excuses
        self._cursors: dict[TopicPartition, Cursor] = {}
        self._dispatcher = Dispatcher(cluster, self._fetch, self._give_up)
        self._fetched: deque[tuple[Cursor, int, Iterator[Chunk]]] = deque()
        self._fetched_bytes = 0
        self._room = trio.lowlevel.ParkingLot()
        self._long_polls: dict[Address, trio.CancelScope] = {}
        self._failure: LogbrokerError | None = None

    @property
    def is_drained(self) -> bool:
        return not self._fetched and not any(cursor.has_work for cursor in self._cursors.values())

    def add(self, partition: TopicPartition, topic_id: Uuid, start: int, end: int) -> None:
        """Reads from `start` to just before `end`."""
        cursor = self._cursors[partition] = Cursor(partition, topic_id, start, 0 if self._failure else end)
        self._dispatcher.offer(cursor)
        with suppress(BrokerError, KeyError):  # Its leader may be holding a request for the others, for nothing.
            self._long_polls[self._cluster.leader(partition)].cancel()

    def remove(self, partition: TopicPartition) -> None:
        """What was fetched of it and not yet taken is dropped."""
        self._cursors.pop(partition).removed = True

    async def run(self) -> None:
        async with in_background(self._check_quiet_partitions):
            await self._dispatcher.run()

    def take(self) -> Chunk | None:
        """The next chunk, if one has arrived. Raises the error that stopped the fetching, once all before it is out."""
        while self._fetched:
            cursor, size, chunks = self._fetched[0]
            if not cursor.removed and (chunk := next(chunks, None)):
                return chunk
            self._fetched.popleft()
            self._fetched_bytes -= size
            self._room.unpark_all()
        if self._failure:
            raise self._failure
        return None

    async def _check_quiet_partitions(self) -> None:
        """A leader that is cut off does not know that it was replaced, and goes on saying that nothing is new."""
        asked = None
        while True:
            before = [(cursor, cursor.offset) for cursor in self._cursors.values()]
            await trio.sleep(QUIET_CHECK_EVERY_S)
            quiet = [cursor.partition for cursor, offset in before if cursor.has_work and cursor.offset == offset]
            if quiet and not self._cluster.is_one_broker and (others := self._cluster.others(asked, 1)):
                (asked,) = others
                await self._cluster.check_leaders(others, quiet)

    def _give_up(self, failed: Cursor, error: LogbrokerError) -> None:
        if failed.removed or self._excuses(error):
            return
        self._failure = self._failure or error
        for cursor in self._cursors.values():
            cursor.end = 0
        self._notify()

    async def _fetch(self, leader: Address, cursors: list[Cursor]) -> dict[Cursor, LogbrokerError]:
        while self._fetched_bytes >= PREFETCH_BYTES:
            await self._room.park()
        if not (cursors := [cursor for cursor in cursors if cursor.has_work]):
            return {}
        # Only a request that is likely to be held may be dropped for a new partition, or adding could starve reading.
        is_idle = all(cursor.log_end is not None and cursor.offset >= cursor.log_end for cursor in cursors)
        ids = {cursor.partition.topic: cursor.topic_id for cursor in cursors}
        asked = by_topic((cursor.partition, _ask_for(cursor)) for cursor in cursors)
        request = FetchRequest(
            max_wait_ms=0 if any(cursor.log_end is None for cursor in cursors) else MAX_WAIT_MS,
            min_bytes=1,
            max_bytes=MAX_FETCH_BYTES,
            isolation_level=READ_UNCOMMITTED if self._uncommitted else READ_COMMITTED,
            topics=[FetchRequest.Topic(name, ids[name], partitions) for name, partitions in asked],
        )
        partitions = [each.partition for each in cursors]
        with trio.CancelScope() as scope:
            self._long_polls[leader] = scope if is_idle else trio.CancelScope()
            reply = await self._cluster.call_leader(leader, partitions, request, MAX_WAIT_MS / 1000)
        if scope.cancelled_caught:
            return {}
        if reply.error_code:
            raise refusal(reply.error_code, f"fetching from {leader}")
        names = {topic_id: name for name, topic_id in ids.items()}
        answers = {
            (t.topic or names.get(t.topic_id), p.partition_index): p for t in reply.responses for p in t.partitions
        }
        failed: dict[Cursor, LogbrokerError] = {}
        for cursor in cursors:
            try:
                if cursor.has_work and (answer := answers.get(cursor.partition)):
                    self._cluster.note_hint(cursor.partition, answer.current_leader, reply.node_endpoints)
                    await self._accept(cursor, answer)
            except LogbrokerError as error:
                failed[cursor] = error
        return failed

    async def _accept(self, cursor: Cursor, answer: FetchResponse.Partition) -> None:
        if answer.error_code == ErrorCode.OFFSET_OUT_OF_RANGE:
            await self._step_over_gap(cursor)
            return
        if answer.error_code:
            raise refusal(answer.error_code, str(cursor.partition), needs="read")
        cursor.log_end = answer.high_watermark if self._uncommitted else answer.last_stable_offset
        if not answer.records or isinstance(answer.records, Spliced):
            return
        try:
            batches = [each for each in split_batches(answer.records) if each[0].next_offset > cursor.offset]
        except KafkaError as error:
            raise refusal(error.code, str(cursor.partition), error.message) from None
        if batches:
            chunks = read_chunks(
                cursor.partition, batches, answer.aborted_transactions or [], cursor.offset, cursor.end
            )
            self._queue(cursor, len(answer.records), chunks)
            cursor.offset = batches[-1][0].next_offset

    async def _step_over_gap(self, cursor: Cursor) -> None:
        partition, offset = cursor.partition, cursor.offset
        (start,) = (await find_offsets(self._cluster, [partition], "earliest")).values()
        (end,) = (await find_offsets(self._cluster, [partition], "latest", self._uncommitted)).values()
        if start <= offset <= end:
            raise UnavailableError(f"{partition}: the leader both has and lacks offset {offset}")
        if offset < start:
            cursor.offset, problem = (
                start,
                f"the records from here to offset {start - 1} were removed before being read",
            )
        else:
            cursor.offset, problem = end, f"the log ends before this, at offset {end}"
        gap = OffsetOutOfRangeError(*partition, offset, problem)
        self._queue(cursor, 0, iter([Chunk(partition, [], cursor.offset, gap)]))

    def _queue(self, cursor: Cursor, size: int, chunks: Iterator[Chunk]) -> None:
        self._fetched.append((cursor, size, chunks))
        self._fetched_bytes += size
        self._notify()


def _ask_for(cursor: Cursor) -> FetchRequest.Partition:
    index = cursor.partition.partition
    return FetchRequest.Partition(index, fetch_offset=cursor.offset, partition_max_bytes=MAX_PARTITION_BYTES)


def read_chunks(
    partition: TopicPartition,
    batches: list[tuple[BatchHeader, memoryview]],
    aborted: list[FetchResponse.AbortedTransaction],
    start: int,
    end: int,
) -> Iterator[Chunk]:
    """The records from `start` to `end`, less transaction markers and what was aborted."""
    make = partial(Record, *partition)
    upcoming = sorted(aborted, key=lambda transaction: -transaction.first_offset)
    aborting: set[int] = set()
    records: list[Record] = []
    size = 0
    for header, batch in batches:
        while upcoming and upcoming[-1].first_offset < header.next_offset:
            aborting.add(upcoming.pop().producer_id)
        if header.attributes & CONTROL:
            aborting.discard(header.producer_id)
        elif not (header.attributes & TRANSACTIONAL and header.producer_id in aborting):
            try:
                batch_bytes, pieces = read_in_pieces(header, batch, _PIECE_RECORDS)
            except KafkaError as error:
                yield Chunk(partition, records, max(start, header.base_offset))
                raise BrokerError(error.code, f"{partition}: {error}") from None
            size += batch_bytes
            for stored in pieces:
                if header.base_offset < start or header.next_offset > end:
                    stored = [record for record in stored if start <= record[0] < end]
                if stored and len(records) >= _CHUNK_RECORDS:
                    yield Chunk(partition, records, stored[0][0])
                    records = []
                records += starmap(make, stored)
        if len(records) >= _CHUNK_RECORDS or size >= _CHUNK_BYTES or header is batches[-1][0]:
            yield Chunk(partition, records, min(header.next_offset, end))
            records, size = [], 0
