"""One partition on its leader: appends, the high watermark, and those who wait for it."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

import trio

from logbroker.partition import timestamps, validation
from logbroker.partition.log import Log
from logbroker.partition.producers import StoredBatch
from logbroker.partition.scanning import Damage
from logbroker.partition.segment import SegmentView
from logbroker.partition.settings import LogSettings
from logbroker.partition.storage import Storage
from logbroker.partition.timestamps import Found
from logbroker.replication.read_errors import ReadErrors
from logbroker.wire.batch import BatchHeader, read_header
from logbroker.wire.compression import OutputTooLarge
from logbroker.wire.errors import ErrorCode, KafkaError

# Up to these sizes a check takes about a millisecond at most, and is cheaper than the trip to a thread.
_INLINE_BATCH_BYTES = 2 * 2**20
_INLINE_DECOMPRESSED_BYTES = 256 * 1024


class Replica:
    def __init__(self, storage: Storage, log: Log, index: int, leader_epoch: int) -> None:
        self.log = log
        self.index = index
        self.leader_epoch = leader_epoch
        self.high_watermark = log.synced_offset
        self.closed = False
        self.watchers: dict[Callable[[], None], None] = {}
        """Each is called when the high watermark moves, the log fails or the replica closes."""
        self.read_errors = ReadErrors()
        self._storage = storage
        log.on_sync = self._advance
        log.retention_limit = lambda: self.high_watermark

    @property
    def log_start_offset(self) -> int:
        return self.log.start_offset

    @property
    def log_end_offset(self) -> int:
        return self.log.end_offset

    def configure(self, settings: LogSettings) -> None:
        self.log.configure(settings)
        self._advance()

    def close(self) -> None:
        self.closed = True
        self._wake()

    def check_epoch(self, client_epoch: int) -> None:
        """Fences a client whose idea of the leader epoch, if it has one, is not ours."""
        if client_epoch not in (-1, self.leader_epoch):
            behind = client_epoch < self.leader_epoch
            raise KafkaError(ErrorCode.FENCED_LEADER_EPOCH if behind else ErrorCode.UNKNOWN_LEADER_EPOCH)

    async def append(self, header: BatchHeader, batch: memoryview, refused_sequence: int | None) -> StoredBatch:
        """Checks and stores a client's batch, or finds the copy that is stored. Wait for `committed` either way."""
        # Before any limit: refusing the retry of a stored batch would tell the producer that it was not stored.
        if duplicate := self.log.producers.find_duplicate(header):
            validation.check_crc(header, batch)
            return duplicate
        await self._check(header, batch)
        await self._storage.syncer.wait_for_room()
        # Nothing below waits. The same batch may have come in on another connection meanwhile.
        if header.producer_id >= 0:
            if duplicate := self.log.producers.find_duplicate(header):
                return duplicate
            self.log.producers.check_order(header, refused_sequence)
        self._storage.space.take(len(batch))
        self._write(header, batch)
        return StoredBatch(header.base_sequence, header.record_count, header.base_offset, header.max_timestamp)

    def append_own(self, batch: bytearray) -> int:
        """Stores a batch that the broker built, and returns the offset after it. It may use the disk reserve."""
        self._write(read_header(batch), memoryview(batch))
        return self.log.end_offset

    async def committed(self, next_offset: int) -> None:
        """Waits until all before `next_offset` is committed. On KafkaError it may or may not be stored."""
        while self.high_watermark < next_offset:
            if self.closed or self.log.failure:
                cause = self.log.failure or "the partition is no longer led here"
                raise KafkaError(ErrorCode.REQUEST_TIMED_OUT, f"the records may or may not be stored: {cause}")
            moved = trio.Event()
            self.watchers[moved.set] = None
            try:
                await moved.wait()
            finally:
                del self.watchers[moved.set]

    async def read(self, offset: int, max_bytes: int) -> bytes:
        """Whole committed batches from the one that holds `offset`, at least one if there is any."""
        self.check_in_range(offset)
        if offset >= self.high_watermark:
            return b""
        reader = self.log.reader(offset, self.high_watermark)

        def read() -> bytes:
            found = reader.find(max_bytes, at_least_one=True)
            return found.read() if found else b""

        try:
            return await self._storage.read(read)
        except (OSError, Damage) as error:
            self.check_in_range(offset)
            raise self.read_errors.report(error) from error

    def check_in_range(self, offset: int) -> None:
        if self.closed:
            raise KafkaError(ErrorCode.NOT_LEADER_OR_FOLLOWER)
        if not self.log.start_offset <= offset <= self.log.end_offset:
            message = f"offset {offset} is outside {self.log.start_offset} to {self.high_watermark}"
            raise KafkaError(ErrorCode.OFFSET_OUT_OF_RANGE, message)

    async def find_by_time(self, timestamp: int | None) -> Found | None:
        """The first committed record at or after `timestamp`; with None, the one with the greatest timestamp."""
        while True:
            start_offset, segments = self.log.start_offset, self.log.segments()
            try:
                found = await self._storage.decompress(partial(self._search, segments, start_offset, timestamp))
            except (OSError, Damage) as error:
                if start_offset == self.log.start_offset:
                    raise self.read_errors.report(error) from error
            else:
                if found:
                    await self.committed(found.offset + 1)
                return found

    async def trim(self, offset: int) -> None:
        """Drops the committed records before `offset`, durably."""
        if not 0 <= offset <= self.high_watermark:
            message = f"cannot trim to offset {offset}: the partition ends at {self.high_watermark}"
            raise KafkaError(ErrorCode.OFFSET_OUT_OF_RANGE, message)
        try:
            await self.log.trim(offset)
        except OSError as error:
            raise KafkaError(ErrorCode.KAFKA_STORAGE_ERROR, f"the trim failed: {error.strerror or error}") from error

    def _search(self, segments: list[SegmentView], start_offset: int, timestamp: int | None) -> Found | None:
        if timestamp is None:
            return timestamps.first_with_greatest(self._storage.files, segments, start_offset)
        return timestamps.first_at_or_after(self._storage.files, segments, start_offset, timestamp)

    async def _check(self, header: BatchHeader, batch: memoryview) -> None:
        limit = self.log.settings.max_decompressed_bytes
        check = partial(validation.check_batch, header, batch, self.log.settings, self._storage.wall_clock())
        try:
            if len(batch) <= (_INLINE_DECOMPRESSED_BYTES if header.codec else _INLINE_BATCH_BYTES):
                with suppress(OutputTooLarge):
                    return check(min(limit, _INLINE_DECOMPRESSED_BYTES))
            await self._storage.decompress(partial(check, limit))
        except OutputTooLarge:
            message = f"the batch decompresses to more than this topic's max.decompressed.message.bytes ({limit})"
            raise KafkaError(ErrorCode.MESSAGE_TOO_LARGE, message) from None

    def _write(self, header: BatchHeader, batch: memoryview) -> None:
        if self.closed:
            raise KafkaError(ErrorCode.NOT_LEADER_OR_FOLLOWER)
        self.log.append(header, batch, self.leader_epoch)
        if not self.log.settings.sync_always:
            self._advance()

    def _advance(self) -> None:
        log = self.log
        reached = log.synced_offset if log.settings.sync_always or log.failure else log.end_offset
        if reached > self.high_watermark or log.failure:
            self.high_watermark = max(self.high_watermark, reached)
            self._wake()

    def _wake(self) -> None:
        for watcher in self.watchers:
            watcher()
