"""One partition on a simulated disk, with no broker around it."""

from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path

import trio

from logbroker.metadata.model import PartitionState
from logbroker.metadata.setting import Layers
from logbroker.partition.folder import DataFolder, PartitionId
from logbroker.partition.storage import Storage, WantedLog
from logbroker.replication.leader import Leader, Surroundings
from logbroker.replication.log_settings import log_settings
from logbroker.wire.batch import read_header, read_records, split_batches

PARTITION = PartitionId(b"t" * 16, 0)
NO_SURROUNDINGS = Surroundings(*[lambda *_: None] * len(Surroundings._fields))
START_MS = 1_800_000_000_000


def settings_with(**changes):
    return replace(log_settings(Layers({}, {}, {})), **changes)


class Host:
    """Stands where a broker process would. A new Host on the same disk is a restart after `kill -9`."""

    def __init__(self, disk, now_ms=START_MS):
        self.disk = disk
        self.now_ms = now_ms
        folder = DataFolder(disk, Path("/data"), b"s" * 16)
        folder.close()
        self.storage = Storage(disk, folder, lambda: self.now_ms, max_open_files=8)
        self.replica = None

    async def open(self, settings, leader_epoch=0):
        log = (await self.storage.open({PARTITION: WantedLog(settings, leader_epoch)}))[PARTITION]
        if isinstance(log, Exception):
            raise log
        self.replica = Leader(self.storage, log, 0, PartitionState((1,), (1,), 1, leader_epoch), 1, NO_SURROUNDINGS)

    @property
    def log(self):
        return self.replica.log

    @asynccontextmanager
    async def syncing(self):
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self.storage.syncer.run)
                yield self
                nursery.cancel_scope.cancel()
        except ExceptionGroup as group:
            raise group.exceptions[0] from None

    async def append(self, batch, serial=None):
        return await self.replica.append(read_header(batch), memoryview(bytearray(batch)), None, serial=serial)

    async def store(self, batch, serial=None):
        stored = await self.append(batch, serial)
        await self.replica.committed(stored.base_offset + stored.record_count)
        return stored.base_offset

    async def records(self, offset=None, max_bytes=2**20):
        """Each committed record from `offset` on, as (offset, timestamp, value)."""
        offset, found = self.log.start_offset if offset is None else offset, []
        while data := await self.replica.read(offset, max_bytes):
            for header, batch in split_batches(data):
                found += [(r[0], r[1], r[3]) for r in read_records(header, batch) if r[0] >= offset]
                offset = header.next_offset
        return found

    async def values(self, offset=None):
        return [value for _, _, value in await self.records(offset)]


@asynccontextmanager
async def hosting(disk, now_ms=START_MS, leader_epoch=0, **settings):
    host = Host(disk, now_ms)
    await host.open(settings_with(**settings), leader_epoch)
    async with host.syncing():
        yield host
