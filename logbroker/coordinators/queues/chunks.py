"""Stretches of a log as records, of which a broker keeps a few at hand for all its queues.

Jobs go out in batches of their own, so one stored batch can be spread over many workers without being sent to each.
"""

from bisect import bisect_left, bisect_right
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from operator import itemgetter

from logbroker.coordinators.queues.runs import Run
from logbroker.partition.aborts import Abort, Aborts
from logbroker.partition.counting import Stretch, Unseen, as_aborts
from logbroker.partition.scanning import Damage
from logbroker.partition.storage import Storage
from logbroker.replication.leader import Leader
from logbroker.replication.stocktaking import stretches
from logbroker.wire import batch as batches
from logbroker.wire import kernel
from logbroker.wire.compression import OutputTooLarge
from logbroker.wire.errors import ErrorCode, KafkaError
from logbroker.wire.jobs import COUNT, number_in
from logbroker.wire.schema import Headers, NewRecord, StoredRecord

CACHE_BYTES = 24 * 2**20
READ_AHEAD_BYTES = 128 * 2**10
READ_BACK_BYTES = 16 * 2**10
"""For a retry, whose neighbours are most likely settled."""
_CHUNKS_PER_LOG = 8
_INLINE_BYTES = 256 * 2**10
_RECORD_MEMORY_BYTES = 250

_offset = itemgetter(0)


@dataclass(eq=False)
class Chunk:
    """All the records from `first` to just before `stop`. Markers and uncommitted records leave gaps."""

    first: int
    stop: int
    records: list[StoredRecord] = field(default_factory=list)
    arrivals: Sequence[tuple[int, int]] = ()
    """Offsets, each with the time at which the records from there on arrived."""
    size_bytes: int = 0

    def between(self, first: int, last: int) -> list[StoredRecord]:
        return self.records[
            bisect_left(self.records, first, key=_offset) : bisect_right(self.records, last, key=_offset)
        ]

    def next_record(self, offset: int) -> int:
        """The offset of the first record from there on, or `stop`. A repair can leave a gap of billions."""
        at = bisect_left(self.records, offset, key=_offset)
        return self.records[at][0] if at < len(self.records) else self.stop

    def reach(self, first: int, max_bytes: int, max_records: int) -> int:
        """The last offset of the gapless records from `first` on that fit, which is at least one if it is there."""
        at = bisect_left(self.records, first, key=_offset)
        places = range(at, min(len(self.records), at + max_records))
        count = bisect_right(places, first - at, key=lambda place: self.records[place][0] - place)
        if self.size_bytes > max_bytes:
            for fitting in range(count):
                max_bytes -= size_of(*self.records[at + fitting][2:])
                if max_bytes < 0:
                    return first + max(fitting, 1) - 1
        return first + count - 1


def size_of(key: bytes | None, value: bytes | None, headers: Headers) -> int:
    return 16 + len(key or b"") + len(value or b"") + sum(len(name) + len(content or b"") for name, content in headers)


def chunk_of_one(offset: int, batch: bytes) -> Chunk:
    """Raises KafkaError unless the batch starts with a sound record."""
    records = [record for each in batches.split_batches(batch) for record in batches.read_records(*each)]
    return Chunk(offset, offset + 1, [(offset, *record[1:]) for record in records[:1]], size_bytes=len(batch))


def writes_in_each(dead: Iterable[tuple[int, bytes]]) -> list[int]:
    """Checks the jobs that a client wants revived, and says how many writes each stands for. Raises KafkaError."""
    counts, room_bytes = [], batches.MAX_DECOMPRESSED_BYTES
    for offset, batch in dead:
        try:
            ((header, view),) = batches.split_batches(batch)
            if offset < 0 or header.size != len(batch) or not batches.crc_matches(header, view):
                raise ValueError
            kernel.check_records(data := batches.records_bytes(header, view, room_bytes), 1)
        except ValueError:
            raise KafkaError(ErrorCode.INVALID_REQUEST, "a job to revive needs an offset and one record") from None
        except OutputTooLarge:
            message = f"the jobs of one call decompress to at most {batches.MAX_DECOMPRESSED_BYTES:,} bytes"
            raise KafkaError(ErrorCode.MESSAGE_TOO_LARGE, message) from None
        room_bytes -= len(data)
        counts.append(number_in(kernel.parse_records(data, 0, 0)[0][4], COUNT) or 0)
    return counts


def records_of(chunk: Chunk, run: Run) -> Iterator[tuple[int, NewRecord]]:
    """As a worker sees them."""
    for offset, timestamp_ms, key, value, headers in chunk.between(run.first, run.last):
        if run.writes:
            headers = (*(header for header in headers if header[0] != COUNT), (COUNT, b"%d" % run.writes))
        yield offset, (timestamp_ms, key, value, headers)


def batch_for(chunk: Chunk, run: Run, leader_epoch: int) -> bytearray:
    if run.writes:
        records = [record for _, record in records_of(chunk, run)]
    else:
        records = [record[1:] for record in chunk.between(run.first, run.last)]
    batch = batches.build_batch(records)
    batches.place(batches.read_header(batch), memoryview(batch), run.first, leader_epoch)
    return batch


class Chunks:
    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._by_log: OrderedDict[Leader, list[Chunk]] = OrderedDict()
        """The most recently used last, both here and in each list."""
        self._memory_bytes = 0

    def at_hand(self, leader: Leader, offset: int) -> Chunk | None:
        for chunk in reversed(kept := self._by_log.get(leader, [])):
            if chunk.first <= offset < chunk.stop:
                kept.remove(chunk)
                kept.append(chunk)
                self._by_log.move_to_end(leader)
                return chunk
        return None

    async def read(self, leader: Leader, offset: int, max_bytes: int, keep: bool = True) -> Chunk:
        """The chunk that holds an offset. One to `keep` ends by the stable offset. Raises KafkaError."""
        if chunk := self.at_hand(leader, offset):
            return chunk
        if keep and offset >= leader.stable_offset:
            raise KafkaError(ErrorCode.OFFSET_NOT_AVAILABLE)
        # Taken with no wait before the read is planned, so that they tell the fate of every batch in it.
        stop = leader.stable_offset if keep else leader.high_watermark
        aborts, ongoing = leader.log.transactions.aborts, as_aborts(leader.log.transactions.open)
        data, arrivals = await leader.read_timed(offset, max_bytes)
        stored = [each for each in batches.split_batches(data) if each[0].base_offset < stop]
        if any(header.attributes & batches.TRANSACTIONAL for header, _ in stored):
            ongoing += await self._aborts_within(leader, aborts, offset, stored[-1][0].next_offset)
        unseen = Unseen(ongoing)
        chunk = None
        if len(data) <= _INLINE_BYTES:
            with suppress(OutputTooLarge):
                chunk = _decode(offset, stored, unseen, _INLINE_BYTES, whole_first=False)
        chunk = chunk or await self._storage.decompress(
            partial(_decode, offset, stored, unseen, 8 * max_bytes, whole_first=True)
        )
        chunk.arrivals = arrivals
        if keep and not leader.closed:
            self._keep(leader, chunk := _cut_to_fit(chunk, offset))
        return chunk

    async def stretch(self, leader: Leader, first: int, stop: int) -> Stretch:
        """How many records the chunks between two offsets would hold, without reading them. Raises KafkaError."""
        return (await stretches(self._storage, leader, [first], stop))[first]

    def forget(self, leader: Leader) -> None:
        self._memory_bytes -= sum(map(_memory, self._by_log.pop(leader, [])))

    async def _aborts_within(self, leader: Leader, aborts: Aborts, offset: int, stop: int) -> list[Abort]:
        find = partial((aborts := aborts.since(offset)).within, self._storage.disk, leader.log.folder, offset, stop)
        try:
            return await self._storage.read(find) if aborts.shelves else find()
        except (OSError, Damage) as error:
            leader.check_in_range(offset)
            raise leader.report_read_error(error) from error

    def _keep(self, leader: Leader, chunk: Chunk) -> None:
        self._memory_bytes += _memory(chunk)
        if len(kept := self._by_log.pop(leader, [])) >= _CHUNKS_PER_LOG:
            self._memory_bytes -= _memory(kept.pop(0))
        self._by_log[leader] = [*kept, chunk]
        while self._memory_bytes > CACHE_BYTES:
            oldest, chunks = next(iter(self._by_log.items()))
            if chunks[0] is chunk:
                break
            self._memory_bytes -= _memory(chunks.pop(0))
            if not chunks:
                del self._by_log[oldest]


def _memory(chunk: Chunk) -> int:
    return chunk.size_bytes + _RECORD_MEMORY_BYTES * len(chunk.records)


def _cut_to_fit(chunk: Chunk, offset: int) -> Chunk:
    """One that filled the cache would be pushed out by any other, and be decoded again for each few jobs."""
    if _memory(chunk) <= (room_bytes := CACHE_BYTES // 4):
        return chunk
    part = Chunk(offset, chunk.stop, arrivals=chunk.arrivals)
    for record in chunk.between(offset, chunk.stop):
        if _memory(part) >= room_bytes:
            part.stop = record[0]
            break
        part.records.append(record)
        part.size_bytes += size_of(*record[2:])
    return part


def _decode(
    offset: int,
    stored: Iterable[tuple[batches.BatchHeader, memoryview]],
    unseen: Unseen,
    max_bytes: int,
    whole_first: bool,
) -> Chunk:
    """Stops once it has `max_bytes`. Without `whole_first`, a batch that decompresses to more raises OutputTooLarge."""
    chunk = Chunk(offset, offset)
    for header, batch in stored:
        chunk.first, chunk.stop = min(chunk.first, header.base_offset), header.next_offset
        if header not in unseen:
            records, size_bytes = batches.read_sized_records(header, batch, None if whole_first else max_bytes)
            chunk.records += records
            chunk.size_bytes += size_bytes
        if chunk.size_bytes >= max_bytes:
            break
    return chunk
