"""Counting the jobs in one partition, and those ahead of one of them."""

from weakref import WeakKeyDictionary

import trio

from logbroker.coordinators.queues import sorting
from logbroker.coordinators.queues.cache import READ_AHEAD_BYTES, Chunks
from logbroker.coordinators.queues.chunk import Chunk
from logbroker.coordinators.queues.policy import Policy
from logbroker.coordinators.queues.runs import State
from logbroker.coordinators.queues.source import Source
from logbroker.wire.queue_calls import PartitionLoad, Place

_BLOCK_OFFSETS = 4096


class Census:
    """With a pattern, the backlog has to be read to be counted. That is done once, a little more on each request.

    What is not read by a request's deadline counts in full.
    """

    def __init__(self, chunks: Chunks) -> None:
        self._chunks = chunks
        self._blocks: WeakKeyDictionary[Source, tuple[str, dict[int, int]]] = WeakKeyDictionary()

    async def load(self, source: Source, before: int | None, now_ms: int, deadline_s: float) -> PartitionLoad:
        """With `before`, fresh jobs count only up to that offset. Raises KafkaError."""
        jobs = await source.loaded()
        counts, due, start = list(jobs.runs.counts), jobs.runs.count_timed(now_ms), jobs.start_offset
        if before is None:
            before = source.leader.high_watermark
        else:
            counts[State.FRESH] = sum(
                max(0, min(run.last + 1, before) - run.first) for run in jobs.runs.in_state(State.FRESH)
            )
        unread = await self.count(source, jobs.policy, jobs.next_offset, before, deadline_s)
        waiting, delayed = due + counts[State.FRESH] + unread, counts[State.TIMED] - due
        return PartitionLoad(
            source.topic.name, source.leader.index, start, waiting, delayed, counts[State.HELD], counts[State.DYING]
        )

    async def place(self, source: Source, offset: int, now_ms: int, deadline_s: float) -> Place:
        """Within the partition, and with a wait only if the job is delayed."""
        jobs = await source.loaded()
        run = next(jobs.runs.between(offset, offset), None)
        if run is None and offset < jobs.next_offset:
            return Place("settled")
        if run is None or run.state == State.FRESH:
            return Place("waiting", (await self.load(source, offset, now_ms, deadline_s)).waiting)
        if run.state != State.TIMED:
            return Place("running" if run.state == State.HELD else "settled")
        if run.time_ms > now_ms:
            return Place("delayed", 0, (run.time_ms - now_ms) / 1000)
        return Place("waiting", jobs.runs.count_timed(run.time_ms - 1))

    async def count(self, source: Source, policy: Policy, first: int, stop: int, deadline_s: float) -> int:
        """The records between two offsets that are jobs for the queue. Raises KafkaError."""
        first, stop = max(first, source.leader.log_start_offset), min(stop, source.leader.high_watermark)
        if not policy.match or first >= stop:
            return await self.count_all(source, first, stop)
        pattern, blocks = self._blocks.get(source, ("", {}))
        blocks = {start: count for start, count in blocks.items() if start >= first and pattern == policy.match}
        self._blocks[source] = policy.match, blocks
        total, chunk, stable_offset = 0, Chunk(0, 0), source.leader.stable_offset
        while first < stop:
            if chunk.first <= first < chunk.stop:  # Blocks with no record are passed over.
                reached = min(stop - 1, chunk.next_record(first))
                first = max(first, reached - reached % _BLOCK_OFFSETS)
            start, end = first, min(stop, first - first % _BLOCK_OFFSETS + _BLOCK_OFFSETS)
            is_whole, count = end - start == _BLOCK_OFFSETS, 0
            if is_whole and start in blocks:
                count = blocks[start]
            elif trio.current_time() > deadline_s:
                return total + await self._count_late(source, blocks, start, stop)
            else:
                while first < end:
                    if not chunk.first <= first < chunk.stop:
                        chunk = await self._chunks.read(source.leader, first, READ_AHEAD_BYTES, keep=False)
                    count += len(sorting.matching(chunk.between(first, end - 1), policy))
                    first = chunk.stop
                    await trio.lowlevel.checkpoint()
                if is_whole and end <= stable_offset:
                    blocks[start] = count
            total, first = total + count, end
        return total

    async def count_all(self, source: Source, first: int, stop: int) -> int:
        """Whatever their keys. Raises KafkaError."""
        return (await self._chunks.stretch(source.leader, first, stop)).records

    async def _count_late(self, source: Source, blocks: dict[int, int], first: int, stop: int) -> int:
        """Each stretch between the blocks that are known counts in full."""
        total = 0
        for start in sorted(start for start in blocks if first <= start <= stop - _BLOCK_OFFSETS):
            total += blocks[start] + (await self.count_all(source, first, start) if first < start else 0)
            first = start + _BLOCK_OFFSETS
        return total + await self.count_all(source, first, stop)
