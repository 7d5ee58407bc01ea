"""One partition's commit log."""

import logging
from bisect import bisect_right
from collections.abc import Callable
from functools import partial
from pathlib import Path

import trio

from logbroker.partition import retention
from logbroker.partition.checkpoint import Checkpoint, write_checkpoint
from logbroker.partition.files import OpenFiles
from logbroker.partition.reading import ColdReader, HotReader, Tail
from logbroker.partition.recovery import LogState, remove_segment
from logbroker.partition.segment import Segment, SegmentView
from logbroker.partition.settings import LogSettings
from logbroker.partition.syncer import Syncer
from logbroker.partition.writer import SyncJob, UnknownContents, Writer
from logbroker.wire.batch import BatchHeader, place
from logbroker.wire.errors import ErrorCode, KafkaError

logger = logging.getLogger(__name__)

CHECKPOINT_EVERY_BYTES = 64 * 2**20
CHECKPOINT_EVERY_S = 15
_TAIL_LIFETIME_S = 60
_POSTPONE_S = 0.1


class Log:
    """Appends are synchronous, so that nothing can come between a write and its bookkeeping."""

    def __init__(
        self,
        folder: Path,
        state: LogState,
        settings: LogSettings,
        files: OpenFiles,
        syncer: Syncer,
        wall_clock: Callable[[], int],
    ) -> None:
        self.folder = folder
        self.settings = settings
        self.producers = state.producers
        self.epochs = state.epochs
        self.start_offset = self._stored_start_offset = state.log_start_offset
        self.end_offset = self.synced_offset = state.segments[-1].end.offset
        self.failure: str | None = None
        """Why the log takes no more writes. What was synced can still be read."""
        self.on_sync: Callable[[], None] = lambda: None
        """Called when `synced_offset` or `failure` may have changed."""
        self.retention_limit: Callable[[], int] = lambda: self.synced_offset
        """The offset from which retention must leave everything."""
        self._segments = state.segments
        self._files = files
        self._syncer = syncer
        self._wall_clock = wall_clock
        self._writer = Writer(files, folder, state.segments)
        self._tail = Tail(self._segments[-1])
        self._tail_started = self._checkpoint_time = trio.current_time()
        self._checkpoint_offset = state.checkpoint_offset
        self._bytes_since_checkpoint = 0
        self._syncs_begun = self._syncs_finished = self._last_good_sync = 0
        self._dropped: list[Segment] = []
        self._sync_finished = trio.lowlevel.ParkingLot()
        self._index_error: OSError | None = None
        self._upkeep = trio.Lock()

    @property
    def size(self) -> int:
        return sum(segment.size for segment in self._segments)

    def configure(self, settings: LogSettings) -> None:
        self.settings = settings
        if self.synced_offset < self.end_offset:
            self._syncer.schedule(self, 0, settings.sync_always)

    def append(self, header: BatchHeader, batch: memoryview, leader_epoch: int) -> None:
        """Writes a checked batch, giving it its offsets in `header` too. On KafkaError it is not stored."""
        if self.failure:
            raise KafkaError(ErrorCode.KAFKA_STORAGE_ERROR, self.failure)
        settings, now_ms = self.settings, self._wall_clock()
        self._syncer.schedule(self, 0 if settings.sync_always else settings.flush_ms / 1000, settings.sync_always)
        place(header, batch, self.end_offset, leader_epoch)
        try:
            if retention.should_roll(self._segments[-1], len(batch), settings, now_ms):
                self._roll()
            self._writer.write(self._segments[-1], batch)
        except OSError as error:
            raise KafkaError(ErrorCode.KAFKA_STORAGE_ERROR, f"the broker cannot write: {error.strerror}") from error
        except UnknownContents as error:
            self._fail(f"a write failed and could not be taken back ({error})")
            raise KafkaError(ErrorCode.REQUEST_TIMED_OUT, self.failure) from error
        active = self._segments[-1]
        active.note(header, now_ms)
        self.producers.note(header, now_ms)
        self.epochs = self.epochs.noting(leader_epoch, header.base_offset)
        self.end_offset = header.next_offset
        self._tail.note(self.end_offset, active.size)
        self._bytes_since_checkpoint += len(batch)

    def reader(self, offset: int, stop_offset: int) -> HotReader | ColdReader:
        """For the batches from the one that holds `offset` up to `stop_offset`, a later boundary between batches.

        The reader can be used from any thread, and must be used off the event loop if it `blocks`.
        """
        return self._tail.reader(self._files, offset, stop_offset) or ColdReader(
            self._files, self._segments[self._segment_number(offset)].view(), self.epochs, offset, stop_offset
        )

    def forget_tail(self) -> None:
        """Sends reads of all that is written so far to a thread, as it may have left the page cache."""
        self._tail, self._tail_started = Tail(self._segments[-1]), trio.current_time()

    def segments(self) -> list[SegmentView]:
        return [segment.view() for segment in self._segments]

    async def flush(self) -> None:
        """Returns once all that was written before the call is synced. Raises OSError if it never will be."""
        awaited = self._syncs_begun + 1
        self._syncer.schedule(self, 0, self.settings.sync_always)
        while self._last_good_sync < awaited and not self.failure:
            await self._sync_finished.park()
        if self.failure:
            raise OSError(self.failure)

    def begin_sync(self) -> SyncJob:
        self._syncs_begun += 1
        if self.failure:
            self._writer.abandon()
        return self._writer.begin_sync(self.end_offset)

    def finish_sync(self, job: SyncJob) -> None:
        self._syncs_finished += 1
        self._writer.finish_sync(job)
        self._index_error = job.index_error
        if job.postponed:
            self._syncer.schedule(self, _POSTPONE_S, self.settings.sync_always)
        elif job.sync_error:
            # Never tried again: the kernel may have dropped the pages, and would then report success.
            self._fail(f"a sync failed ({job.sync_error.strerror})")
        elif not self.failure:
            self.synced_offset, self._last_good_sync = job.end_offset, self._syncs_finished
            self.on_sync()
        self._sync_finished.unpark_all()

    async def trim(self, offset: int) -> None:
        """Drops the records before `offset`, durably. Raises OSError if that could not be made durable."""
        async with self._upkeep:
            await self._trim(offset)

    async def tend(self) -> None:
        """Does whatever upkeep is due: retention, and a checkpoint. Not a trio checkpoint if none is."""
        if self.failure:
            return
        now, now_ms = trio.current_time(), self._wall_clock()
        if now - self._tail_started > _TAIL_LIFETIME_S:
            self.forget_tail()
            self.producers.expire(now_ms)
        retained = retention.retained_from(self._segments, self.settings, now_ms, self.retention_limit())
        if max(retained, self.start_offset) > self._stored_start_offset or self._dropped:
            await self.trim(max(retained, self.start_offset))
        elif self._bytes_since_checkpoint >= CHECKPOINT_EVERY_BYTES or now - self._checkpoint_time > CHECKPOINT_EVERY_S:
            await self.checkpoint()

    async def checkpoint(self) -> None:
        """Syncs, and spares the next recovery from reading anything written so far. Raises OSError."""
        stale = self.end_offset > self._checkpoint_offset or self.start_offset > self._stored_start_offset
        if stale and not self.failure:
            async with self._upkeep:
                await self._checkpoint()

    async def retire(self) -> None:
        """Returns once nothing will touch the log's files again, so that they can be removed."""
        async with self._upkeep:
            self.close("the partition was deleted")
            while self._syncs_finished < self._syncs_begun:
                await self._sync_finished.park()

    def close(self, reason: str) -> None:
        self.failure = reason
        self._writer.abandon()

    def _segment_number(self, offset: int) -> int:
        return max(0, bisect_right(self._segments, offset, key=lambda segment: segment.base_offset) - 1)

    def _roll(self) -> None:
        self._segments.append(self._writer.create(self.end_offset))
        self.forget_tail()

    def _fail(self, cause: str) -> None:
        self.failure = f"{cause}; this partition takes no writes until the broker is restarted"
        logger.error("%s: %s", self.folder, self.failure)
        self.forget_tail()  # Its pages may be dropped unwritten, so every read must check.
        self.on_sync()

    async def _trim(self, offset: int) -> None:
        if self.failure:
            raise OSError(self.failure)
        if offset <= self._stored_start_offset and not self._dropped:
            return
        if offset == self.end_offset and self._segments[-1].size:
            self._roll()  # An empty segment stays, and its name keeps the offsets from starting over.
        await self.flush()
        self.start_offset = max(self.start_offset, offset)
        dropped = self._segments[: self._segment_number(offset)]
        del self._segments[: len(dropped)]
        for segment in dropped:
            self._writer.forget(segment)
        self._dropped += dropped
        try:
            await self._checkpoint()
        except OSError:
            # On a full disk, the room for the checkpoint has to come from these segments.
            await self._remove_dropped()
            await self._checkpoint()
        else:
            await self._remove_dropped()

    async def _remove_dropped(self) -> None:
        while self._dropped:
            await self._files.disk.offload(partial(remove_segment, self._files, self._dropped[0]))
            del self._dropped[0]

    async def _checkpoint(self) -> None:
        active = self._segments[-1]
        checkpoint = Checkpoint(
            self.start_offset,
            active.base_offset,
            active.end,
            active.view().entry_count,
            self.epochs.starts,
            self.producers.snapshot(),
        )
        changed = self._segments[self._segment_number(self._checkpoint_offset - 1) :]
        indexes = [segment.index_path for segment in changed if segment.size]
        self._checkpoint_time, self._bytes_since_checkpoint = trio.current_time(), 0
        await self.flush()
        if self._index_error:
            raise self._index_error

        def store() -> None:
            for path in indexes:
                with self._files.lease(path) as index_file:
                    index_file.sync()
            write_checkpoint(self._files.disk, self.folder, checkpoint)

        await self._files.disk.offload(store)
        self._checkpoint_offset, self._stored_start_offset = checkpoint.point.offset, checkpoint.log_start_offset
