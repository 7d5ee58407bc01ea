"""The end of a log that grows: writing batches, syncing them, and finding them again. `log.py` adds the upkeep."""

import logging
from bisect import bisect_right
from collections.abc import Callable, Sequence
from pathlib import Path

import trio

from logbroker.partition import retention
from logbroker.partition.files import OpenFiles
from logbroker.partition.reading import ColdReader, Era, HotReader, Tail
from logbroker.partition.recovery import LogState
from logbroker.partition.scanning import checked_headers
from logbroker.partition.segment import SegmentView
from logbroker.partition.settings import LogSettings
from logbroker.partition.sync_round import SyncJob
from logbroker.partition.syncer import Syncer
from logbroker.partition.writer import UnknownContents, Writer
from logbroker.wire.batch import COMPACTED, TRANSACTIONAL, BatchHeader, place
from logbroker.wire.errors import ErrorCode, KafkaError
from logbroker.wire.markers import read_marker

logger = logging.getLogger(__name__)

_POSTPONE_S = 0.1


class GrowingLog:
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
        self.transactions = state.transactions
        self.epochs = state.epochs
        self.cleaning = state.cleaning
        self.start_offset = state.log_start_offset
        self.end_offset = self.synced_offset = state.segments[-1].end.offset
        self.failure: str | None = None
        """Why the log takes no more writes. What was synced can still be read."""
        self.on_sync: Callable[[], None] = lambda: None
        """Called when `synced_offset` or `failure` may have changed."""
        self.on_failure: Callable[[], None] = lambda: None
        self.era = Era()
        self._segments = state.segments
        self._files = files
        self._syncer = syncer
        self._wall_clock = wall_clock
        self._writer = Writer(files, folder, state.segments)
        self._tail = Tail(self._segments[-1])
        self._tail_started = trio.current_time()
        self._bytes_since_checkpoint = 0
        self._syncs_begun = self._syncs_finished = self._last_good_sync = 0
        self._sync_finished = trio.lowlevel.ParkingLot()
        self._index_error: OSError | None = None

    @property
    def size(self) -> int:
        return sum(segment.size for segment in self._segments)

    @property
    def first_offset(self) -> int:
        """Where the first segment begins, which a trim may have left before the log's start."""
        return self._segments[0].base_offset

    @property
    def has_just_rolled(self) -> bool:
        return len(self._segments) > 1 and not self._segments[-1].size

    @property
    def safe_offset(self) -> int:
        """What lies before it is as safe here as `lb.sync` promises."""
        return self.synced_offset if self.settings.sync_always or self.failure else self.end_offset

    def configure(self, settings: LogSettings) -> None:
        self.settings = settings
        if self.synced_offset < self.end_offset:
            self.sync_soon()

    def append(self, header: BatchHeader, batch: memoryview, leader_epoch: int) -> None:
        """Writes a checked batch, giving it its offsets in `header` too. On KafkaError it is not stored."""
        now_ms = self._wall_clock()
        place(header, batch, self.end_offset, leader_epoch)
        self._write(batch, retention.should_roll(self._segments[-1], len(batch), self.settings, now_ms))
        self._note(header, batch, now_ms)

    def append_copies(
        self, batches: memoryview, leader_epoch: int, arrivals: Sequence[tuple[int, int]], starts_segment: bool
    ) -> None:
        """Writes the leader's next batches as they are. On KafkaError none is stored."""
        headers = checked_headers(batches, self.end_offset, self.epochs.latest, leader_epoch)
        self._write(batches, roll=starts_segment and self._segments[-1].size > 0)
        for header in headers:
            at = bisect_right(arrivals, header.next_offset - 1, key=lambda arrival: arrival[0])
            self._note(header, batches, arrivals[max(0, at - 1)][1])
            batches = batches[header.size :]

    def reader(self, offset: int, stop_offset: int) -> HotReader | ColdReader:
        """For the batches from the one that holds `offset` up to `stop_offset`, a later boundary between batches.

        The reader can be used from any thread, and must be used off the event loop if it `needs_thread`.
        """
        return self._tail.reader(self._files, self.era, self.epochs, offset, stop_offset) or ColdReader(
            self._files, self.era, self._segments[self._segment_number(offset)].view(), self.epochs, offset, stop_offset
        )

    def recent_since(self, time_ms: int) -> int | None:
        """The offset from which all arrived at `time_ms` or later, or None if only the index can tell."""
        if all(segment.end.arrival_ms < time_ms for segment in self._segments[-2:]):
            return self.end_offset
        return self._tail.first_since(time_ms, self.first_offset)

    def forget_tail(self) -> None:
        """Sends reads of all that is written so far to a thread, as it may have left the page cache."""
        self._tail, self._tail_started = Tail(self._segments[-1]), trio.current_time()

    def segments(self) -> list[SegmentView]:
        return [segment.view() for segment in self._segments]

    async def flush(self) -> None:
        """Returns once all that was written before the call is synced. Raises OSError if it never will be."""
        awaited = self._syncs_begun + 1
        self.sync_soon()
        while self._last_good_sync < awaited and not self.failure:
            await self._sync_finished.park()
        if self.failure:
            raise OSError(self.failure)

    def sync_soon(self) -> None:
        self._syncer.schedule(self, 0, self.settings.sync_always)

    async def next_sync(self) -> None:
        """Waits for a sync that is due anyway, or for the log to close."""
        await self._sync_finished.park()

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

    def close(self, reason: str) -> None:
        self.failure = reason
        self._writer.abandon()
        self._sync_finished.unpark_all()

    def _write(self, batches: memoryview, roll: bool) -> None:
        if self.failure:
            raise KafkaError(ErrorCode.KAFKA_STORAGE_ERROR, self.failure)
        settings = self.settings
        self._syncer.schedule(self, 0 if settings.sync_always else settings.flush_ms / 1000, settings.sync_always)
        try:
            if roll:
                self._roll()
            self._writer.write(self._segments[-1], batches)
        except OSError as error:
            raise KafkaError(ErrorCode.KAFKA_STORAGE_ERROR, f"the broker cannot write: {error.strerror}") from error
        except UnknownContents as error:
            self._fail(f"a write failed and could not be taken back ({error})")
            raise KafkaError(ErrorCode.REQUEST_TIMED_OUT, self.failure) from error
        self._bytes_since_checkpoint += len(batches)
        self._syncer.note_written(self, len(batches))

    def _note(self, header: BatchHeader, batch: memoryview, arrival_ms: int) -> None:
        active, marker = self._segments[-1], None
        active.note(header, arrival_ms)
        if header.attributes & TRANSACTIONAL:
            self.transactions.note(header, marker := read_marker(header, batch))
        if header.attributes & COMPACTED:
            self.cleaning = self.cleaning.reaching(header.next_offset)
        self.producers.note(header, arrival_ms, marker)
        self.epochs = self.epochs.noting(header.leader_epoch, header.base_offset)
        self.end_offset = header.next_offset
        self._tail.note(active.end)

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
        self.on_failure()
