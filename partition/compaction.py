"""Compacting logs: choosing them, and running a pass in short steps, between which a log may be trimmed or closed."""

import logging
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import TypeVar

import trio

from logbroker.partition.cleaning import Cleaning
from logbroker.partition.draft import Draft, remove_draft
from logbroker.partition.files import OpenFiles
from logbroker.partition.log import Log
from logbroker.partition.rebatching import Rebatcher
from logbroker.partition.scanning import REPAIR_ADVICE, Damage, is_damage
from logbroker.partition.segment import Segment, SegmentView
from logbroker.partition.sifting import Cursor, Sifter
from logbroker.partition.space import room_for_compaction

logger = logging.getLogger(__name__)
T = TypeVar("T")

RETRY_S = 30
_SMALL_LOG_BYTES = 64 * 2**20
_COMMIT_WAIT_S = 5
_POLL_S = 0.05


class _Overtaken(Exception):
    """The log has changed in a way that ends this pass. What it has swapped in so far stands."""


class Compactor:
    """Small logs have a lane of their own, so that a coordinator's does not grow while a large one is compacted."""

    def __init__(self, files: OpenFiles, wall_clock: Callable[[], int]) -> None:
        self._files = files
        self._wall_clock = wall_clock
        self._lanes: tuple[list[Log], list[Log]] = [], []
        self._failed: dict[Log, tuple[float, str]] = {}
        """When to try again, and what went wrong."""

    def start_due(self, logs: Iterable[Log], nursery: trio.Nursery) -> None:
        idle = [lane for lane in self._lanes if not lane]
        busy, now = {log for lane in self._lanes for log in lane}, trio.current_time()
        self._failed = {log: failure for log, failure in self._failed.items() if not log.failure}
        for log in logs:
            if log.settings.compaction and log not in busy and log.due_for_compaction():
                lane = self._lanes[log.size > _SMALL_LOG_BYTES]
                if any(lane is each for each in idle) and now >= self._failed.get(log, (now, ""))[0]:
                    lane.append(log)
        for lane in filter(None, idle):
            nursery.start_soon(self._work_through, lane)

    async def _work_through(self, lane: list[Log]) -> None:
        for log in lane:
            try:
                await compact(self._files, log, self._wall_clock)
                self._failed.pop(log, None)
            except (OSError, Damage) as error:
                if not log.failure:
                    self._note_failure(log, error)
        lane.clear()

    def _note_failure(self, log: Log, error: Exception) -> None:
        if str(error) != self._failed.get(log, (0, ""))[1]:
            cause = f"{error}. {REPAIR_ADVICE}" if is_damage(error) else error
            logger.error("%s: compaction failed, and will be tried again: %s", log.folder, cause)
        self._failed[log] = trio.current_time() + RETRY_S, str(error)
        if is_damage(error):
            log.on_damage(error)


async def compact(files: OpenFiles, log: Log, wall_clock: Callable[[], int]) -> None:
    """Runs one pass, if one is due. On OSError and Damage the log is as good as it was."""
    if segments := log.due_for_compaction():
        try:
            await _Pass(files, log, segments, wall_clock).run()
        except (_Overtaken, OSError, Damage) as error:
            with suppress(OSError):
                await log.offload(partial(remove_draft, files.disk, log.folder))
            if not isinstance(error, _Overtaken):
                raise


class _Pass:
    """Goes from the oldest segment on, so a record is always gone before the tombstone or marker that cancels it."""

    def __init__(self, files: OpenFiles, log: Log, segments: list[Segment], wall_clock: Callable[[], int]) -> None:
        assert log.settings.compaction
        self._disk = files.disk
        self._log = log
        self._segments = [segment.view() for segment in segments]
        self._began_ms = {segment.base_offset: segment.first_arrival_ms for segment in segments}
        self._wall_clock = wall_clock
        self._settings = log.settings
        self._seen_offset = log.end_offset
        first_tombstone = log.cleaning.first_tombstone(log.settings.compaction, wall_clock())
        self._sifter = Sifter(files, log, self._segments, first_tombstone)

    async def run(self) -> None:
        await self._make_certain()
        sifter = self._sifter
        for segment in self._segments:
            if sifter.dirty_offset < segment.end.offset <= sifter.stop_offset:
                cursor = await self._step(segment, partial(sifter.first_dirty, segment))
                while not cursor.is_done:
                    await self._step(segment, partial(sifter.map_keys, cursor))
        remaining = [segment for segment in reversed(self._segments) if segment.end.offset <= sifter.stop_offset]
        while remaining:
            if remaining[-1].end.offset <= self._log.first_offset:
                remaining.pop()
            else:
                await self._replace_some(remaining)

    async def _make_certain(self) -> None:
        """The pass goes by later batches and markers too, so neither a truncation nor a power cut may take those."""
        deadline = trio.current_time() + _COMMIT_WAIT_S
        while self._log.committed_offset < self._seen_offset:
            if self._log.failure or trio.current_time() > deadline:
                raise _Overtaken
            await trio.sleep(_POLL_S)
        await self._log.checkpoint(always=True)  # Nor may recovery start inside a segment that is replaced.

    async def _replace_some(self, remaining: list[SegmentView]) -> None:
        """Makes one segment of the next few, which are the last in the list."""
        log, sifter, first = self._log, self._sifter, remaining[-1]
        if await self._step(first, partial(room_for_compaction, self._disk, log.folder)) < 2 * first.end.position:
            await log.remove_replaced(at_once=True)
        draft = Draft(self._disk, log.folder, first.start.offset)
        out = Rebatcher(first.start.offset, self._settings.max_batch_bytes, draft.add)
        while True:
            cursor = Cursor(last := remaining.pop(), last.start)
            while not cursor.is_done:
                await self._step(first, partial(sifter.sift, cursor, out))
            if not remaining or not self._may_merge(draft, remaining[-1]):
                break
        await self._step(first, out.finish)

        def cleaned(before: Cleaning) -> Cleaning:
            clean_offset, first_tombstone = (
                min(last.end.offset, at) for at in (sifter.clean_offset, sifter.first_tombstone)
            )
            return before.after(clean_offset, first_tombstone, sifter.last_tombstone, self._wall_clock())

        if not await log.swap_in(draft, last.end.arrival_ms, cleaned):
            raise _Overtaken

    def _may_merge(self, draft: Draft, following: SegmentView) -> bool:
        settings = self._settings
        if settings.retention_ms is not None:
            # A segment expires with its last record, so one that kept taking in later ones never would.
            span_ms = following.end.arrival_ms - self._began_ms[draft.segment.base_offset]
            if span_ms > min(settings.segment_ms, settings.retention_ms):
                return False
        return draft.segment.size < settings.segment_bytes // 2

    async def _step(self, needed: SegmentView, work: Callable[[], T]) -> T:
        log = self._log

        def checked() -> T:
            # No trim can run during a step, so this holds throughout.
            if log.first_offset > needed.start.offset or log.settings.compaction != self._settings.compaction:
                raise _Overtaken
            return work()

        return await log.offload(checked)
