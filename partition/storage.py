"""All the logs of one data folder, and what they share: open files, the syncer, free space and threads."""

import logging
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import TypeVar

import trio

from logbroker.partition.disk import Disk
from logbroker.partition.files import OpenFiles
from logbroker.partition.folder import DataFolder, PartitionId
from logbroker.partition.log import Log
from logbroker.partition.recovery import LogState, recover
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


class Storage:
    def __init__(self, disk: Disk, folder: DataFolder, wall_clock: Callable[[], int], max_open_files: int) -> None:
        self.disk = disk
        self.folder = folder
        self.wall_clock = wall_clock
        self.files = OpenFiles(disk, max_open_files)
        self.syncer = Syncer(disk, max_unsynced_logs=max(1, max_open_files // 2))
        self.space = FreeSpace(disk, folder.path)
        self._logs: dict[PartitionId, Log] = {}
        self._reads = trio.CapacityLimiter(_READ_THREADS)
        self._decompressions = trio.CapacityLimiter(_DECOMPRESS_THREADS)
        self._troubled: set[Log] = set()

    async def open(self, wanted: Mapping[PartitionId, LogSettings]) -> dict[PartitionId, Log | Exception]:
        """Recovers or creates each log. One that cannot be opened gives the reason, and spoils no other."""
        now_ms = self.wall_clock()

        def recover_one(partition: PartitionId) -> LogState | Exception:
            try:
                return recover(self.files, self.folder.folder_of(partition), now_ms)
            except (OSError, Damage, NewerFormat) as error:
                return error

        states = await self.disk.offload(lambda: {partition: recover_one(partition) for partition in wanted})
        opened: dict[PartitionId, Log | Exception] = {}
        for partition, state in states.items():
            if isinstance(state, Exception):
                opened[partition] = state
            else:
                log = Log(
                    self.folder.folder_of(partition), state, wanted[partition], self.files, self.syncer, self.wall_clock
                )
                opened[partition] = self._logs[partition] = log
        return opened

    async def remove(self, partition: PartitionId) -> None:
        """Deletes a partition's folder. Raises OSError."""
        if log := self._logs.pop(partition, None):
            await log.retire()
            self._troubled.discard(log)
        await self.disk.offload(partial(self._remove_folder, partition))

    async def read(self, work: Callable[[], T]) -> T:
        async with self._reads:
            return await self.disk.offload(work)

    async def decompress(self, work: Callable[[], T]) -> T:
        """For work that may hold a whole decompressed batch: few run at once, which bounds their memory."""
        async with self._decompressions:
            return await self.disk.offload(work)

    async def run(self) -> None:
        """Syncs and tends the logs until cancelled."""
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self.syncer.run)
            while True:
                await trio.sleep(TEND_EVERY_S)
                await self._for_each_log(Log.tend)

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

    def _remove_folder(self, partition: PartitionId) -> None:
        folder = self.folder.folder_of(partition)
        try:
            names = self.disk.names(folder)
        except FileNotFoundError:
            return
        for name in names:
            self.files.remove(folder / name)
        self.disk.remove(folder)
        self.disk.sync_folder(folder.parent)
