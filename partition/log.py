"""One partition's commit log."""

import logging
import math
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TypeVar

import trio
from msgspec.structs import replace

from logbroker.partition import aborts, cleaning, retention
from logbroker.partition.checkpoint import Checkpoint, write_checkpoint
from logbroker.partition.cleaning import Cleaning, Edition
from logbroker.partition.counting import Stock, as_aborts
from logbroker.partition.draft import Draft
from logbroker.partition.files import OpenFiles
from logbroker.partition.reading import ColdReader, Era, HotReader, Tail
from logbroker.partition.recovery import LogState, remove_segment
from logbroker.partition.rewinding import Prefix
from logbroker.partition.scanning import checked_headers
from logbroker.partition.segment import Segment, SegmentView
from logbroker.partition.settings import LogSettings
from logbroker.partition.syncer import Syncer
from logbroker.partition.writer import SyncJob, UnknownContents, Writer
from logbroker.wire.batch import COMPACTED, TRANSACTIONAL, BatchHeader, place
from logbroker.wire.errors import ErrorCode, KafkaError
from logbroker.wire.markers import read_marker

logger = logging.getLogger(__name__)
T = TypeVar("T")

CHECKPOINT_EVERY_BYTES = 64 * 2**20
CHECKPOINT_EVERY_S = 15
_TAIL_LIFETIME_S = 60
_POSTPONE_S = 0.1
KEEP_REPLACED_S = 30
"""For the reads and replies that were under way when a segment was compacted."""
_HURRIED_KEEP_S = 1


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
        self.transactions = state.transactions
        self.epochs = state.epochs
        self.cleaning = state.cleaning
        self.generation = max(segment.generation for segment in state.segments)
        """Rises whenever compaction replaces segments."""
        self.start_offset = self.stored_start_offset = state.log_start_offset
        self.end_offset = self.synced_offset = state.segments[-1].end.offset
        self.dropped_records = state.dropped_records
        """How many a backlog limit has ever had trimmed unprocessed. It is stored and copied with the start offset."""
        self.failure: str | None = None
        """Why the log takes no more writes. What was synced can still be read."""
        self.on_sync: Callable[[], None] = lambda: None
        """Called when `synced_offset` or `failure` may have changed."""
        self.on_failure: Callable[[], None] = lambda: None
        self.on_trim: Callable[[], None] = lambda: None
        self.on_damage: Callable[[Exception], None] = lambda _: None
        """For what compaction finds. Other readers report it themselves."""
        self.committed_offset = max(state.committed_offset, self.start_offset, self.cleaning.compacted_offset)
        """The high watermark, as far as it is known here. Retention leaves everything from there on."""
        self.applies_retention = False
        """Only the leader's log does. The others follow its start, and so stay the same as it."""
        self.limit_retention: Callable[[int], int] = lambda offset: offset
        """Given the offset before which retention would remove all, says how far it may go."""
        self.limit_compaction: Callable[[], float] = lambda: math.inf
        """The offset of the hindmost follower that compaction must not overtake."""
        self.era = Era()
        self._stored_committed_offset = self.committed_offset
        self._compaction_holds = 0
        self._replaced: list[tuple[float, Segment]] = []
        """Each with the time of its swap."""
        self._has_stale_shelves = False
        self._trimming_to = 0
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

    @property
    def first_offset(self) -> int:
        """Where the first segment begins, which a trim may have left before the log's start."""
        return self._segments[0].base_offset

    @property
    def doomed_before(self) -> int:
        """The start offset, once any trim that is under way has ended."""
        return max(self.start_offset, self._trimming_to)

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

    def prefix(self, offset: int, edition: Edition | None = None) -> Prefix:
        return Prefix(offset, self.epochs.before(offset), self.producers.before(offset), self.dropped_records, edition)

    def reader(self, offset: int, stop_offset: int) -> HotReader | ColdReader:
        """For the batches from the one that holds `offset` up to `stop_offset`, a later boundary between batches.

        The reader can be used from any thread, and must be used off the event loop if it `blocks`.
        """
        return self._tail.reader(self._files, self.era, offset, stop_offset) or ColdReader(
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

    def stock(self, offset: int, with_open: bool) -> Stock | None:
        """For counting from `offset` on, with or without open transactions. None if each offset there is a record."""
        ongoing = () if with_open else as_aborts(self.transactions.open)
        if not (ongoing or any(segment.end.vacant for segment in self._segments[self._segment_number(offset) :])):
            return None
        compacted_offset = self.cleaning.compacted_offset
        return Stock(self._files, self.folder, self.segments(), self.transactions.aborts, ongoing, compacted_offset)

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

    async def trim(self, offset: int, may_roll: bool = True, dropped_records: int = 0) -> None:
        """Drops the records before `offset`, durably, or raises OSError. `dropped_records` is the new total, if any."""
        self._trimming_to = max(self._trimming_to, offset)
        async with self._upkeep:
            await self._trim(offset, may_roll, dropped_records)

    async def tend(self) -> None:
        """Does whatever upkeep is due: retention, and a checkpoint. Not a trio checkpoint if none is."""
        if self.failure:
            return
        now, now_ms = trio.current_time(), self._wall_clock()
        if now - self._tail_started > _TAIL_LIFETIME_S:
            self.forget_tail()
            self.producers.expire(now_ms)
        if self._replaced and now - self._replaced[0][0] >= KEEP_REPLACED_S:
            await self.remove_replaced()
        compaction = self.settings.compaction
        if (
            compaction
            and not self.failure
            and cleaning.is_overdue(self._segments[-1], self.cleaning, compaction, now_ms)
        ):
            self._roll()  # The active segment is never compacted.
        retained = self.start_offset
        if self.applies_retention:
            retained_from = partial(retention.retained_from, self._segments, self.settings, now_ms)
            if (expired := retained_from(self.committed_offset)) > retained:
                retained = max(retained, retained_from(self.limit_retention(expired)))
        if retained > self.stored_start_offset or self._dropped:
            await self.trim(retained, may_roll=self.applies_retention)
        elif self._bytes_since_checkpoint >= CHECKPOINT_EVERY_BYTES or now - self._checkpoint_time > CHECKPOINT_EVERY_S:
            await self.checkpoint()

    async def checkpoint(self, always: bool = False) -> None:
        """Syncs, and spares the next recovery from reading anything written so far. Raises OSError."""
        stored = self._checkpoint_offset, self.stored_start_offset, self._stored_committed_offset
        if (always or (self.end_offset, self.start_offset, self.committed_offset) != stored) and not self.failure:
            async with self._upkeep:
                await self._checkpoint()

    def due_for_compaction(self) -> list[Segment]:
        if self.failure or not self.settings.compaction or len(self._segments) < 2:
            return []
        stop_offset = int(min(self.transactions.stable_offset(self.committed_offset), self._compactable_offset()))
        settings, now_ms = self.settings.compaction, self._wall_clock()
        return cleaning.due_segments(self._segments[:-1], stop_offset, self.cleaning, settings, now_ms)

    @contextmanager
    def holding_compaction(self) -> Iterator[None]:
        """For a reader who must not miss the tombstone of a record that it has read."""
        self._compaction_holds += 1
        try:
            yield
        finally:
            self._compaction_holds -= 1

    async def offload(self, work: Callable[[], T]) -> T:
        """Runs brief work on the log's files, during which it is neither trimmed nor retired. Raises OSError."""
        async with self._upkeep:
            self._check_open()
            return await self._files.disk.offload(work)

    async def swap_in(self, draft: Draft, last_arrival_ms: int, cleaned: Callable[[Cleaning], Cleaning]) -> bool:
        """Puts a compacted segment in the place of those that it covers, if it still may. Raises OSError and Damage."""
        disk, new = self._files.disk, draft.segment
        async with self._upkeep:
            self._check_open()
            if new.base_offset < self.first_offset or new.end.offset > self._compactable_offset():
                return False
            shelves = await disk.offload(
                partial(self.transactions.aborts.shelves_from, disk, self.folder, new.end.offset)
            )
            await disk.offload(partial(draft.publish, self.generation + 1, last_arrival_ms))
            covered = slice(self._segment_number(new.base_offset), self._segment_number(new.end.offset))
            for segment in self._segments[covered]:
                self._writer.forget(segment)
                self._replaced.append((trio.current_time(), segment))
            self._segments[covered], self.generation, self._has_stale_shelves = [new], new.generation, True
            self.transactions.forget_compacted(new.end.offset, shelves)
            self.cleaning = cleaned(self.cleaning).reaching(new.end.offset)
            self._writer.note_new_name()
            await self._checkpoint()
        return True

    async def remove_replaced(self, at_once: bool = False) -> None:
        """Removes the files that compaction has replaced and that no reader should still want. Raises OSError."""
        if self._replaced:
            await trio.sleep(_HURRIED_KEEP_S if at_once else 0)
            latest = trio.current_time() - (0 if at_once else KEEP_REPLACED_S)
            async with self._upkeep:
                await self._remove_replaced(lambda swapped_at, _: swapped_at <= latest)
                await self._checkpoint()

    async def retire(self) -> None:
        """Returns once nothing will touch the log's files again, so that they can be changed."""
        async with self._upkeep:
            self.close("the log is closed")
            while self._syncs_finished < self._syncs_begun:
                await self._sync_finished.park()

    def close(self, reason: str) -> None:
        self.failure = reason
        self._writer.abandon()
        self._sync_finished.unpark_all()

    def _check_open(self) -> None:
        if self.failure:
            raise OSError(self.failure)

    def _compactable_offset(self) -> float:
        limit = self.limit_compaction()
        return 0 if self._compaction_holds or limit < self.cleaning.compacted_offset else limit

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

    async def _trim(self, offset: int, may_roll: bool, dropped_records: int) -> None:
        self._check_open()
        if offset <= self.stored_start_offset and not self._dropped:
            return
        if may_roll and offset == self.end_offset and self._segments[-1].size:
            self._roll()  # An empty segment stays, and its name keeps the offsets from starting over.
        await self.flush()
        self.start_offset = max(self.start_offset, offset)
        self.dropped_records = max(self.dropped_records, dropped_records)
        dropped = self._segments[: self._segment_number(offset)]
        del self._segments[: len(dropped)]
        for segment in dropped:
            self._writer.forget(segment)
        self._dropped += dropped
        self.committed_offset = max(self.committed_offset, self.start_offset)
        self.on_trim()
        try:
            await self._checkpoint()
        except OSError:
            # On a full disk, the room for the checkpoint has to come from these segments.
            await self._remove_dropped()
            await self._checkpoint()
        else:
            await self._remove_dropped()

    async def _remove_replaced(self, is_due: Callable[[float, Segment], bool]) -> None:
        if due := [each for each in self._replaced if is_due(*each)]:
            await self.flush()  # What replaced them must have a durable name.
        for each in due:
            await self._files.disk.offload(partial(remove_segment, self._files, each[1]))
            self._replaced.remove(each)

    async def _remove_dropped(self) -> None:
        # These first, or they would count again once what covers them is gone.
        await self._remove_replaced(lambda _, segment: segment.base_offset < self.first_offset)
        while self._dropped:
            await self._files.disk.offload(partial(remove_segment, self._files, self._dropped[0]))
            del self._dropped[0]

    async def _shelve_aborts(self) -> None:
        """Only those that no truncation should reach."""
        self.transactions.settle(self.committed_offset)
        self.transactions.forget_before(self.start_offset)
        while len(recent := self.transactions.aborts.recent[: aborts.ABORTS_PER_SHELF]) == aborts.ABORTS_PER_SHELF:
            if recent[-1].marker_offset >= self.committed_offset:
                break
            disk = self._files.disk
            self.transactions.note_shelved(await disk.offload(partial(aborts.write_shelf, disk, self.folder, recent)))

    async def _checkpoint(self) -> None:
        self._check_open()
        await self._shelve_aborts()
        active = self._segments[-1]
        checkpoint = Checkpoint(
            self.start_offset,
            active.base_offset,
            active.end,
            active.view().entry_count,
            self.epochs.starts,
            self.producers.snapshot(),
            transactions=self.transactions.snapshot(),
            dropped_records=self.dropped_records,
            cleaning=self.cleaning,
        )
        changed = self._segments[self._segment_number(self._checkpoint_offset - 1) :]
        indexes = [segment.index_path for segment in changed if segment.size]
        self._checkpoint_time, self._bytes_since_checkpoint = trio.current_time(), 0
        await self.flush()
        if self._index_error:
            raise self._index_error
        checkpoint = replace(checkpoint, committed_offset=min(self.committed_offset, checkpoint.point.offset))
        is_trimmed = checkpoint.log_start_offset > self.stored_start_offset
        removes_shelves = (is_trimmed or self._has_stale_shelves) and not self._replaced

        def store() -> None:
            for path in indexes:
                with self._files.lease(path) as index_file:
                    index_file.sync()
            write_checkpoint(self._files.disk, self.folder, checkpoint)
            if removes_shelves:
                aborts.remove_other_shelves(self._files.disk, self.folder, checkpoint.transactions.shelves)

        await self._files.disk.offload(store)
        self._checkpoint_offset, self.stored_start_offset = checkpoint.point.offset, checkpoint.log_start_offset
        self._stored_committed_offset = checkpoint.committed_offset
        self._has_stale_shelves &= not removes_shelves
