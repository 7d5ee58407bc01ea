"""One partition's commit log, and its upkeep: trims, checkpoints and the swaps of compaction."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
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
from logbroker.partition.growing import GrowingLog
from logbroker.partition.recovery import LogState, remove_segment
from logbroker.partition.rewinding import Prefix
from logbroker.partition.scanning import Damage
from logbroker.partition.segment import Segment
from logbroker.partition.settings import LogSettings
from logbroker.partition.syncer import Syncer

T = TypeVar("T")

CHECKPOINT_EVERY_BYTES = 64 * 2**20
CHECKPOINT_EVERY_S = 15
_TAIL_LIFETIME_S = 60
KEEP_REPLACED_S = 30
"""For the reads and replies that were under way when a segment was compacted."""
_HURRIED_KEEP_S = 1


class Log(GrowingLog):
    """Whatever removes or replaces its files takes turns under one lock. Appends and reads never wait for that."""

    def __init__(
        self,
        folder: Path,
        state: LogState,
        settings: LogSettings,
        files: OpenFiles,
        syncer: Syncer,
        wall_clock: Callable[[], int],
    ) -> None:
        super().__init__(folder, state, settings, files, syncer, wall_clock)
        self.stored_start_offset = state.log_start_offset
        self.generation = max(segment.generation for segment in state.segments)
        """Rises whenever compaction replaces segments."""
        self.dropped_records = state.dropped_records
        """How many a backlog limit has ever had trimmed unprocessed. It is stored and copied with the start offset."""
        self.blank_offsets = state.blank_offsets
        """So many just before the start are known to have held no committed record."""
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
        self._stored_committed_offset = self.committed_offset
        self._compaction_holds = 0
        self._replaced: list[tuple[float, Segment]] = []
        """Each with the time of its swap."""
        self._has_stale_shelves = False
        self._trimming_to: list[int] = []
        self._checkpoint_offset = state.checkpoint_offset
        self._dropped: list[Segment] = []
        self._upkeep = trio.Lock()
        self._checkpoint_time = trio.current_time()

    @property
    def doomed_before(self) -> int:
        """The start offset, once any trim that is under way has ended."""
        return max([self.start_offset, *self._trimming_to])

    @property
    def lost_before(self) -> int:
        """A reader of committed records at this offset or later has missed none by a trim."""
        return self.start_offset - self.blank_offsets

    def prefix(self, offset: int, edition: Edition | None = None) -> Prefix:
        epochs, producers = self.epochs.before(offset), self.producers.before(offset)
        return Prefix(offset, epochs, producers, self.dropped_records, edition, self.cleaning.repair)

    def stock(self, offset: int, with_open: bool) -> Stock | None:
        """For counting from `offset` on, with or without open transactions. None if each offset there is a record."""
        ongoing = () if with_open else as_aborts(self.transactions.open)
        if not (ongoing or any(segment.end.vacant for segment in self._segments[self._segment_number(offset) :])):
            return None
        compacted_offset = self.cleaning.compacted_offset
        return Stock(self._files, self.folder, self.segments(), self.transactions.aborts, ongoing, compacted_offset)

    async def trim(self, offset: int, may_roll: bool = True, dropped_records: int = 0) -> None:
        """Drops the records before `offset`, durably, or raises OSError. `dropped_records` is the new total, if any."""
        self._trimming_to.append(offset)
        try:
            async with self._upkeep:
                await self._trim(offset, may_roll, dropped_records)
        finally:
            self._trimming_to.remove(offset)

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

    def _check_open(self) -> None:
        if self.failure:
            raise OSError(self.failure)

    def _compactable_offset(self) -> float:
        limit = self.limit_compaction()
        return 0 if self._compaction_holds or limit < self.cleaning.compacted_offset else limit

    async def _trim(self, offset: int, may_roll: bool, dropped_records: int) -> None:
        self._check_open()
        if offset <= self.stored_start_offset and not self._dropped:
            return
        if may_roll and offset == self.end_offset and self._segments[-1].size:
            self._roll()  # An empty segment stays, and its name keeps the offsets from starting over.
        await self.flush()
        if offset > self.start_offset:
            self.blank_offsets, self.start_offset = await self._blank_offsets_before(offset), offset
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

    async def _blank_offsets_before(self, offset: int) -> int:
        """A consumer's committed offset often rests on a marker, and must not be out of range once that is gone."""
        start = self.start_offset
        if stock := self.stock(start, with_open=True):
            with suppress(OSError, Damage):
                first = await self._files.disk.offload(partial(stock.after_last_record, start, offset))
                return offset - (first if first > start else self.lost_before)
        return 0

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
            blank_offsets=self.blank_offsets,
        )
        changed = self._segments[self._segment_number(self._checkpoint_offset - 1) :]
        indexes = [segment.index_path for segment in changed if segment.size]
        has_new_index = any(s.size and s.base_offset >= max(1, self._checkpoint_offset) for s in changed)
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
            if has_new_index:  # Or a power cut could keep the checkpoint's name and lose the index's.
                self._files.disk.sync_folder(self.folder)
            write_checkpoint(self._files.disk, self.folder, checkpoint)
            if removes_shelves:
                aborts.remove_other_shelves(self._files.disk, self.folder, checkpoint.transactions.shelves)

        await self._files.disk.offload(store)
        self._checkpoint_offset, self.stored_start_offset = checkpoint.point.offset, checkpoint.log_start_offset
        self._stored_committed_offset = checkpoint.committed_offset
        self._has_stale_shelves &= not removes_shelves
