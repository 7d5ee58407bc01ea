"""All the logs of one data folder, and what they share: open files, the syncer, free space and threads."""

import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

import trio

from logbroker.partition import rewinding
from logbroker.partition.compaction import Compactor
from logbroker.partition.disk import Disk
from logbroker.partition.files import OpenFiles
from logbroker.partition.folder import SET_ASIDE, DataFolder, PartitionId
from logbroker.partition.headroom import Headroom
from logbroker.partition.inventory import Inventory
from logbroker.partition.log import Log
from logbroker.partition.recovery import LogState, recover
from logbroker.partition.rewinding import Prefix
from logbroker.partition.scanning import Damage
from logbroker.partition.settings import LogSettings
from logbroker.partition.space import FreeSpace
from logbroker.partition.syncer import Syncer
from logbroker.wire.cbor import NewerFormat

logger = logging.getLogger(__name__)
T = TypeVar("T")

TEND_EVERY_S = 1
_READ_THREADS = 8
_DECOMPRESS_THREADS = 2
_UPKEEP_TASKS = 4


class WantedLog(NamedTuple):
    settings: LogSettings
    leader_epoch: int
    """No stored batch can be from a later one."""


class Storage:
    """The calls that open, close, rewind or remove logs must not run at the same time."""

    def __init__(self, disk: Disk, folder: DataFolder, wall_clock: Callable[[], int], max_open_files: int) -> None:
        self.disk = disk
        self.folder = folder
        self.wall_clock = wall_clock
        self.files = OpenFiles(disk, max_open_files)
        self.syncer = Syncer(self.files)
        self.space = FreeSpace(disk, folder.path)
        self.headroom = Headroom()
        self.removed_logs = 0
        self._inventory = Inventory(disk, folder)
        self._logs: dict[PartitionId, Log] = {}
        self._reads = trio.CapacityLimiter(_READ_THREADS)
        self._decompressions = trio.CapacityLimiter(_DECOMPRESS_THREADS)
        self._troubled: set[Log] = set()
        self._compactor = Compactor(self.files, wall_clock)

    async def open(self, wanted: Mapping[PartitionId, WantedLog]) -> dict[PartitionId, Log | Exception]:
        """Recovers or creates each log. One that cannot be opened gives the reason, and spoils no other."""
        for partition in wanted:
            await self.close_log(partition)
        opened: dict[PartitionId, Log | Exception] = {}
        for partition, state in (await self.disk.offload(partial(self._recover, wanted, self.wall_clock()))).items():
            if isinstance(state, Exception):
                opened[partition] = state
            else:
                folder, settings = self.folder.folder_of(partition), wanted[partition].settings
                log = Log(folder, state, settings, self.files, self.syncer, self.wall_clock)
                opened[partition] = self._logs[partition] = log
        return opened

    async def close_log(self, partition: PartitionId) -> None:
        if log := self._logs.pop(partition, None):
            await log.retire()
            self._troubled.discard(log)

    async def remove(self, partitions: Sequence[PartitionId]) -> None:
        """Deletes the partitions' folders. Raises OSError."""
        for partition in partitions:
            await self.close_log(partition)
            self.removed_logs += 1
            await self.disk.offload(partial(self._remove_folder, partition))
        if partitions:
            await self.disk.offload(partial(self.disk.sync_folder, self.folder.folder_of(partitions[0]).parent))
            await self.disk.offload(partial(self._inventory.discard, partitions))

    async def truncate(self, partition: PartitionId, offset: int) -> None:
        """Like the two calls below, it closes the log, for `open` to recover. Raises OSError and Damage."""
        if (log := self._logs.get(partition)) is None:
            return
        if offset < max(log.first_offset, log.cleaning.compacted_offset):  # Only an election with loss goes so far.
            cause = "lies wholly past" if offset < log.first_offset else "was compacted past the end of"
            logger.warning("%s %s the leader's log, and is now %s", log.folder, cause, await self.set_aside(partition))
            return
        await self._close_for_change(partition)
        segments, kept, transactions = log.segments(), log.prefix(offset), log.transactions.snapshot()
        state = log.start_offset, log.committed_offset, transactions, log.cleaning
        await self.disk.offload(partial(rewinding.truncate, self.files, segments, kept, *state))

    async def skip_to(self, partition: PartitionId, skipped: Prefix) -> None:
        if partition not in self._logs:
            return
        await self._close_for_change(partition)
        await self.disk.offload(partial(rewinding.skip_to, self.files, self.folder.folder_of(partition), skipped))

    async def set_aside(self, partition: PartitionId) -> Path:
        """Returns where the files are now. The log starts again as a new one."""
        with suppress(OSError):
            await self._close_for_change(partition)
        folder = self.folder.folder_of(partition)
        place = self.folder.path / SET_ASIDE / f"{folder.name}-{self.wall_clock()}"
        await self.disk.offload(partial(rewinding.set_aside, self.files, folder, place))
        await self.disk.offload(partial(self._inventory.discard, [partition]))
        return place

    def is_all_synced(self) -> bool:
        return all(log.synced_offset == log.end_offset and not log.failure for log in self._logs.values())

    async def _close_for_change(self, partition: PartitionId) -> None:
        if log := self._logs.get(partition):
            log.era.ended = True
            try:
                await log.flush()
            finally:
                await self.close_log(partition)

    async def read(self, work: Callable[[], T]) -> T:
        async with self._reads:
            return await self.disk.offload(work)

    async def decompress(self, work: Callable[[], T]) -> T:
        """For work that may hold a whole decompressed batch: few run at once, which bounds their memory."""
        async with self._decompressions:
            return await self.disk.offload(work)

    async def run(self) -> None:
        """Syncs, tends and compacts the logs until cancelled."""
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self.syncer.run)
            while True:
                await trio.sleep(TEND_EVERY_S)
                await self._for_each_log(Log.tend)
                self._compactor.start_due(self._logs.values(), nursery)

    def close(self) -> None:
        """Closes every file, synced or not. `run` must have ended."""
        for log in self._logs.values():
            log.close("the broker has stopped")
        self.files.close()

    async def checkpoint(self) -> None:
        """Makes all that was written durable, and the next start quick. `run` must still be running."""
        await self._for_each_log(Log.checkpoint)

    async def _for_each_log(self, upkeep: Callable[[Log], Awaitable[None]]) -> None:
        remaining = iter(list(self._logs.values()))

        async def work_through() -> None:
            for number, log in enumerate(remaining, 1):
                try:
                    await upkeep(log)
                except OSError as error:
                    if log not in self._troubled and not log.failure:
                        logger.error("%s: upkeep failed, and will be tried again: %s", log.folder, error)
                    self._troubled.add(log)
                else:
                    self._troubled.discard(log)
                if number % 500 == 0:
                    await trio.lowlevel.checkpoint()

        async with trio.open_nursery() as nursery:
            for _ in range(min(_UPKEEP_TASKS, len(self._logs))):
                nursery.start_soon(work_through)

    def _recover(self, wanted: Mapping[PartitionId, WantedLog], now_ms: int) -> dict[PartitionId, LogState | Exception]:
        states: dict[PartitionId, LogState | Exception] = {}
        for partition, (_, leader_epoch) in wanted.items():
            try:
                folder, existed = self.folder.folder_of(partition), partition in self._inventory
                states[partition] = recover(self.files, folder, existed, leader_epoch, now_ms)
            except (OSError, Damage, NewerFormat) as error:
                states[partition] = error
        new = [p for p, state in states.items() if isinstance(state, LogState) and p not in self._inventory]
        try:
            self._inventory.add(new)
        except OSError as error:
            states |= dict.fromkeys(new, error)
        return states

    def _remove_folder(self, partition: PartitionId) -> None:
        folder = self.folder.folder_of(partition)
        try:
            names = self.disk.names(folder)
        except FileNotFoundError:
            return
        for name in names:
            self.files.remove(folder / name)
        self.disk.remove(folder)
