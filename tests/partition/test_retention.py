import random

import pytest

from logbroker.replication import searching
from logbroker.wire import kernel
from logbroker.wire.batch import build_batch
from logbroker.wire.errors import KafkaError
from tests.support.disk import SimulatedDisk
from tests.support.local import batch_of
from tests.support.logs import hosting

BATCH_BYTES = len(batch_of(b"v"))


def base_offsets(disk):
    return [int(path.stem) for path in disk.files(".log")]


async def test_segments_roll_by_size_and_by_age():
    disk = SimulatedDisk()
    async with hosting(disk, segment_bytes=3 * BATCH_BYTES, segment_ms=1000) as host:
        for wait_ms in (0, 0, 0, 0, 999, 1):
            host.now_ms += wait_ms
            await host.store(batch_of(b"v"))
    assert base_offsets(disk) == [0, 3, 5]


async def test_retention_goes_by_arrival_so_a_backfill_stays():
    disk = SimulatedDisk()
    async with hosting(disk, segment_bytes=1, retention_ms=1000) as host:
        await host.store(batch_of(b"from 1970", timestamp=5))
        host.now_ms += 1000
        await host.store(batch_of(b"also from 1970", timestamp=5))
        await host.log.tend()
        assert host.log.start_offset == 0
        host.now_ms += 1
        await host.log.tend()
        assert await host.values() == [b"also from 1970"]
    assert base_offsets(disk) == [1]


async def test_retention_by_size_leaves_at_least_the_limit():
    async with hosting(SimulatedDisk(), segment_bytes=2 * BATCH_BYTES, retention_bytes=4 * BATCH_BYTES) as host:
        for _ in range(9):
            await host.store(batch_of(b"v"))
        await host.log.tend()
        assert (host.log.start_offset, host.log.size) == (4, 5 * BATCH_BYTES)


async def test_offsets_and_producers_outlive_every_record():
    disk = SimulatedDisk()
    batch = batch_of(b"a", b"b", timestamp=1, producer_id=1, producer_epoch=0, base_sequence=0)
    async with hosting(disk, retention_ms=1000) as host:
        await host.store(batch)
        host.now_ms += 2000
        await host.log.tend()
        assert host.log.size == 0
    async with hosting(disk.after_power_cut(random.Random(0))) as host:
        assert await host.store(batch) == 0
        assert await host.store(batch_of(b"c")) == 2
        assert await host.values() == [b"c"]


async def test_a_trim_frees_a_disk_that_has_no_room_for_its_checkpoint():
    disk = SimulatedDisk()
    async with hosting(disk, segment_bytes=1) as host:
        for _ in range(3):
            await host.store(batch_of(bytes(5000)))
        disk.capacity = disk.used_bytes
        await host.replica.trim(2)
    async with hosting(disk) as host:
        assert (host.log.start_offset, base_offsets(disk)) == (2, [2])


@pytest.mark.parametrize("failing", [("write", ".new"), ("remove", ".log")])
async def test_a_trim_that_failed_is_finished_unaided(failing):
    def fail(action, path):
        if (action, path.suffix) == failing:
            raise OSError("no")

    disk = SimulatedDisk()
    async with hosting(disk, segment_bytes=1) as host:
        await host.store(batch_of(b"a"))
        await host.store(batch_of(b"b", b"c"))
        disk.on_step = fail
        with pytest.raises(KafkaError):
            await host.replica.trim(2)
        disk.on_step = None
        await host.log.tend()
        assert base_offsets(disk) == [1]
    async with hosting(disk) as host:
        assert await host.values() == [b"c"]


async def test_the_greatest_timestamp_after_a_trim_inside_a_batch_takes_few_passes(monkeypatch):
    passes, find = [], kernel.find_timestamp
    monkeypatch.setattr(kernel, "find_timestamp", lambda *arguments: passes.append(1) or find(*arguments))
    async with hosting(SimulatedDisk()) as host:
        await host.store(build_batch([(timestamp, None, b"", ()) for timestamp in (9999, *range(1000))]))
        await host.replica.trim(1)
        assert await searching.find_by_time(host.replica, None) == (1000, 999)
    assert len(passes) < 70
