"""Reading many partitions for one fetch: within its budget, fairly, and waiting until there is enough."""

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import count
from pathlib import Path
from typing import TypeAlias

import trio

from logbroker.partition.aborts import Aborts
from logbroker.partition.reading import INLINE_CHECK_BYTES, ColdReader, HotReader, Slice
from logbroker.partition.scanning import Damage
from logbroker.partition.storage import Storage
from logbroker.replication import read_ahead
from logbroker.replication.read_ahead import ReadAhead
from logbroker.replication.watchlist import Wanted, Watchlist
from logbroker.wire.errors import KafkaError

_REMEMBERED_TURNS = 20_000

_Read: TypeAlias = tuple[Wanted, HotReader | ColdReader, Aborts | None, Slice | None]
"""The last is what was checked ahead."""


class Fetcher:
    """Serves one connection. When the budget cannot cover every partition, the one served longest ago goes first."""

    def __init__(self, storage: Storage, ahead: ReadAhead | None = None) -> None:
        self._storage = storage
        self._ahead = ahead
        self._turns = count(1)
        self._last_turn: dict[Path, int] = {}
        self._hurried = False
        self._watchlist: Watchlist | None = None

    def hurry(self) -> None:
        """Ends the wait of this fetch and of any later one."""
        self._hurried = True
        if self._watchlist:
            self._watchlist.wake()

    async def fetch(self, watchlist: Watchlist, min_bytes: int, max_bytes: int, max_wait_s: float) -> Iterable[Wanted]:
        """Fills in the answers of the parts that are stirred, now or during the wait, and returns those."""
        deadline, self._watchlist = trio.current_time() + max_wait_s, watchlist
        if self._ahead:
            await self._ahead.finish()
        seen = watchlist.take_stirred()
        wanted = list(seen)
        while not await self._read(wanted, min_bytes, max_bytes):
            wanted = [part for part in wanted if not part.is_idle]
            if self._hurried or trio.current_time() >= deadline or not await watchlist.wait(deadline):
                if min_bytes > 1:
                    await self._read(wanted, 0, max_bytes)
                break
            seen |= (stirred := watchlist.take_stirred())
            wanted = list(dict.fromkeys(wanted) | stirred)
        self._note_served(wanted, max_bytes)
        return seen

    def _note_served(self, wanted: Sequence[Wanted], max_bytes: int) -> None:
        if len(self._last_turn) > _REMEMBERED_TURNS:
            self._last_turn.clear()
        size = 0
        for part in self._in_turn([part for part in wanted if part.records]):
            assert part.records
            part.replica.counts.note_out(part.records.next_offset - part.offset, part.records.size)
            self._last_turn[part.replica.log.folder] = next(self._turns)
            size += part.records.size
        if self._ahead and size >= read_ahead.FROM_BYTES:
            self._ahead.follow(self._in_turn([part for part in wanted if not part.is_idle]), max_bytes)

    def _in_turn(self, parts: list[Wanted]) -> list[Wanted]:
        if len(parts) > 1:
            parts.sort(key=lambda part: self._last_turn.get(part.replica.log.folder, 0))
        return parts

    async def _read(self, wanted: Sequence[Wanted], min_bytes: int, max_bytes: int) -> bool:
        """Whether the answers are worth sending."""
        if min_bytes > 1 and _is_too_little(wanted, min(min_bytes, max_bytes)):
            return False
        behind = await self._find(wanted, max_bytes, nothing_yet=True)
        # KafkaJS never gets past a reply of empty batches, and librdkafka takes a few of them for too large a record.
        while hollow := [part for part in behind if _skip_if_hollow(part)]:
            taken = sum(part.records.size for part in behind if part.records)
            await self._find(hollow, max_bytes - taken, nothing_yet=not taken)
        return (
            sum(part.records.size for part in behind if part.records) >= min_bytes
            or any(part.error for part in wanted)
            # More is there than one reply can take, so waiting would add nothing.
            or any(not part.records or part.records.next_offset < part.stop_offset for part in behind)
        )

    async def _find(self, wanted: Sequence[Wanted], max_bytes: int, nothing_yet: bool) -> list[Wanted]:
        """Returns those that have something to read, whether or not there was room for it."""
        if not (behind := self._in_turn(_behind(wanted))):
            return behind
        reads = [self._plan_read(part) for part in behind]
        if _needs_thread(reads, max_bytes):
            await self._storage.read(partial(_share_out, reads, max_bytes, nothing_yet))
            for part in behind:
                _in_range(part)  # Retention may have passed it meanwhile.
        else:
            _share_out(reads, max_bytes, nothing_yet)
        for part in behind:
            if part.read_error and not part.error:
                part.error = part.replica.report_read_error(part.read_error)
        return behind

    def _plan_read(self, part: Wanted) -> _Read:
        log = part.replica.log
        aborts = log.transactions.aborts.since(part.offset) if part.stable_only else None
        return part, log.reader(part.offset, part.stop_offset), aborts, self._ahead.take(part) if self._ahead else None


def _behind(wanted: Sequence[Wanted]) -> list[Wanted]:
    for part in wanted:
        part.high_watermark, part.stable_offset = part.replica.high_watermark, part.replica.stable_offset
    return [part for part in wanted if _in_range(part) and part.offset < part.stop_offset]


def _is_too_little(wanted: Sequence[Wanted], min_bytes: int) -> bool:
    """Told without reading, or a fetch that waits for many small writes would check them all again at each."""
    for part in _behind(wanted):
        reader = part.replica.log.reader(part.offset, part.stop_offset)
        if isinstance(reader, ColdReader) or (size := reader.size_within(min_bytes + part.max_bytes)) > part.max_bytes:
            return False
        min_bytes -= size
        if min_bytes <= 0 or reader.positions[0] + size < reader.positions[-1]:
            return False
    return min_bytes > 0 and not any(part.error for part in wanted)


def _in_range(part: Wanted) -> bool:
    log = part.replica.log
    if part.stable_only and log.lost_before <= part.offset < log.start_offset:
        part.offset, part.has_passed_trim, part.records, part.read_error = log.start_offset, True, None, None
    try:
        part.replica.check_in_range(part.offset)
    except KafkaError as error:
        part.error, part.records = error, None
        return False
    return True


def _skip_if_hollow(part: Wanted) -> bool:
    if not (part.is_hollow and part.records and part.records.next_offset < part.stop_offset):
        return False
    part.offset, part.records = part.records.next_offset, None
    return True


def _needs_thread(reads: Sequence[_Read], max_bytes: int) -> bool:
    checked_bytes = unchecked_bytes = 0
    for part, reader, aborts, checked in reads:
        if aborts and aborts.shelves:
            return True
        if checked and checked.size <= part.max_bytes:
            checked_bytes += checked.size
        elif isinstance(reader, ColdReader):
            return True
        else:
            unchecked_bytes += reader.size_within(part.max_bytes)
    # What was checked ahead is read again if it does not fit.
    return unchecked_bytes > INLINE_CHECK_BYTES or (checked_bytes > 0 and checked_bytes + unchecked_bytes > max_bytes)


def _share_out(reads: Sequence[_Read], max_bytes: int, nothing_yet: bool) -> None:
    """A reply's first batch goes out whole whatever the limits, or its consumer could never pass it."""
    for part, reader, aborts, checked in reads:
        part.records = None
        budget = max(0, min(part.max_bytes, max_bytes))
        try:
            found = checked if checked and checked.size <= budget else None
            if found or ((budget or nothing_yet) and (found := reader.find(budget, nothing_yet))):
                if aborts:
                    folder = part.replica.log.folder
                    part.aborts = aborts.within(reader.files.disk, folder, part.offset, found.next_offset)
                part.is_hollow = part.offset < part.replica.log.cleaning.compacted_offset and found.is_hollow()
                part.records = found
        except (OSError, Damage) as error:
            part.read_error = error
        if part.records:
            max_bytes -= part.records.size
            nothing_yet = False
