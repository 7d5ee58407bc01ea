"""Reading a log into chunks, of which a broker keeps a few at hand for all its queues."""

from collections import OrderedDict
from collections.abc import Iterable
from contextlib import suppress
from functools import partial

from logbroker.coordinators.queues.chunk import Chunk
from logbroker.partition.aborts import Abort, Aborts
from logbroker.partition.counting import Stretch, Unseen, as_aborts
from logbroker.partition.scanning import Damage
from logbroker.partition.storage import Storage
from logbroker.replication.leader import Leader
from logbroker.replication.stocktaking import stretches
from logbroker.wire import batch as batches
from logbroker.wire.compression import OutputTooLarge
from logbroker.wire.errors import ErrorCode, KafkaError

CACHE_BYTES = 24 * 2**20
READ_AHEAD_BYTES = 256 * 2**10
READ_BACK_BYTES = 16 * 2**10
"""For a retry, whose neighbours are most likely settled."""
_CHUNKS_PER_LOG = 8
_INLINE_BYTES = 256 * 2**10
_INLINE_BATCHES = 512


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
        if len(data) <= _INLINE_BYTES and len(stored) <= _INLINE_BATCHES:
            with suppress(OutputTooLarge):
                chunk = _decode(offset, stored, unseen, 2 * _INLINE_BYTES, whole_first=False)
        chunk = chunk or await self._storage.decompress(
            partial(_decode, offset, stored, unseen, 4 * max_bytes, whole_first=True)
        )
        chunk.arrivals = arrivals
        if keep and not leader.closed:
            # One that filled the cache would be pushed out by any other, and be decoded again for each few jobs.
            if chunk.size_bytes > CACHE_BYTES // 4:
                chunk.narrow(offset, CACHE_BYTES // 4)
            self._keep(leader, chunk)
        return chunk

    async def stretch(self, leader: Leader, first: int, stop: int) -> Stretch:
        """How many records the chunks between two offsets would hold, without reading them. Raises KafkaError."""
        return (await stretches(self._storage, leader, [first], stop))[first]

    def forget(self, leader: Leader) -> None:
        self._memory_bytes -= sum(chunk.size_bytes for chunk in self._by_log.pop(leader, []))

    async def _aborts_within(self, leader: Leader, aborts: Aborts, offset: int, stop: int) -> list[Abort]:
        find = partial((aborts := aborts.since(offset)).within, self._storage.disk, leader.log.folder, offset, stop)
        try:
            return await self._storage.read(find) if aborts.shelves else find()
        except (OSError, Damage) as error:
            leader.check_in_range(offset)
            raise leader.report_read_error(error) from error

    def _keep(self, leader: Leader, chunk: Chunk) -> None:
        self._memory_bytes += chunk.size_bytes
        if len(kept := self._by_log.pop(leader, [])) >= _CHUNKS_PER_LOG:
            self._memory_bytes -= kept.pop(0).size_bytes
        self._by_log[leader] = [*kept, chunk]
        while self._memory_bytes > CACHE_BYTES:
            oldest, chunks = next(iter(self._by_log.items()))
            if chunks[0] is chunk:
                break
            self._memory_bytes -= chunks.pop(0).size_bytes
            if not chunks:
                del self._by_log[oldest]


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
            chunk.add(header, batch, None if whole_first else max_bytes)
        if chunk.size_bytes >= max_bytes:
            break
    return chunk
