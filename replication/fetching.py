"""Reading many partitions for one fetch: within its budget, fairly, and waiting until there is enough."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path
from typing import TypeAlias

import trio

from logbroker.partition.aborts import Abort, Aborts
from logbroker.partition.reading import ColdReader, HotReader, Slice, needs_thread
from logbroker.partition.scanning import Damage
from logbroker.partition.storage import Storage
from logbroker.replication.leader import Leader
from logbroker.wire.errors import KafkaError

_REMEMBERED_TURNS = 20_000


@dataclass(slots=True)
class Wanted:
    """One partition of a fetch, and the answer for it."""

    replica: Leader
    offset: int
    max_bytes: int
    stable_only: bool = False
    high_watermark: int = -1
    stable_offset: int = -1
    records: Slice | None = None
    error: KafkaError | None = None
    read_error: OSError | Damage | None = None
    aborts: Sequence[Abort] = ()
    """With `stable_only`, those that reach into `records`."""
    is_hollow: bool = False
    """Compaction has left no record in the batches of `records`."""
    has_passed_trim: bool = False
    """It asked for an offset before the log's start, and has missed no committed record. `offset` has been moved."""

    @property
    def stop_offset(self) -> int:
        return self.stable_offset if self.stable_only else self.high_watermark


_Read: TypeAlias = tuple[Wanted, HotReader | ColdReader, Aborts | None]


class Fetcher:
    """Serves one connection. When the budget cannot cover every partition, the one served longest ago goes first."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._turns = count(1)
        self._last_turn: dict[Path, int] = {}
        self._hurried = False
        self._woken = trio.Event()

    def hurry(self) -> None:
        """Ends the wait of this fetch and of any later one."""
        self._hurried = True
        self._wake()

    async def fetch(self, wanted: Sequence[Wanted], min_bytes: int, max_bytes: int, max_wait_s: float) -> None:
        """Fills in each answer."""
        deadline = trio.current_time() + max_wait_s
        while not await self._read(wanted, min_bytes, max_bytes):
            if self._hurried or trio.current_time() >= deadline or not await self._wait(wanted, deadline):
                if min_bytes > 1:
                    await self._read(wanted, 0, max_bytes)
                break
        if len(self._last_turn) > _REMEMBERED_TURNS:
            self._last_turn.clear()
        for part in sorted((part for part in wanted if part.records), key=self._turn_of):
            assert part.records
            part.replica.counts.note_out(part.records.next_offset - part.offset, part.records.size)
            self._last_turn[part.replica.log.folder] = next(self._turns)

    def _turn_of(self, part: Wanted) -> int:
        return self._last_turn.get(part.replica.log.folder, 0)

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
        behind = sorted(_behind(wanted), key=self._turn_of)
        reads = [_plan_read(part) for part in behind]
        has_shelves = any(aborts and aborts.shelves for _, _, aborts in reads)
        if has_shelves or needs_thread((reader, part.max_bytes) for part, reader, _ in reads):
            await self._storage.read(partial(_share_out, reads, max_bytes, nothing_yet))
            for part in behind:
                _in_range(part)  # Retention may have passed it meanwhile.
        else:
            _share_out(reads, max_bytes, nothing_yet)
        for part in behind:
            if part.read_error and not part.error:
                part.error = part.replica.report_read_error(part.read_error)
        return behind

    async def _wait(self, wanted: Sequence[Wanted], deadline: float) -> bool:
        """Whether there is any reason to read again."""
        self._woken = trio.Event()
        wake = self._wake
        for part in wanted:
            part.replica.watchers[wake] = None
        try:
            # Checked after registering: an append during the read would otherwise go unnoticed.
            if all(part.replica.high_watermark == part.high_watermark and not part.replica.closed for part in wanted):
                with trio.move_on_at(deadline):
                    await self._woken.wait()
                return self._woken.is_set()
            return True
        finally:
            for part in wanted:
                part.replica.watchers.pop(wake, None)

    def _wake(self) -> None:
        self._woken.set()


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


def _plan_read(part: Wanted) -> _Read:
    log = part.replica.log
    aborts = log.transactions.aborts.since(part.offset) if part.stable_only else None
    return part, log.reader(part.offset, part.stop_offset), aborts


def _share_out(reads: Sequence[_Read], max_bytes: int, nothing_yet: bool) -> None:
    """A reply's first batch goes out whole whatever the limits, or its consumer could never pass it."""
    for part, reader, aborts in reads:
        part.records = None
        budget = max(0, min(part.max_bytes, max_bytes))
        try:
            if (budget or nothing_yet) and (found := reader.find(budget, nothing_yet)):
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
