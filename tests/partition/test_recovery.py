"""What a restart reads, what it cuts, and what it refuses to touch."""

import random

import pytest

from logbroker.partition.scanning import Damage
from logbroker.replication import searching
from logbroker.wire.errors import ErrorCode, KafkaError
from tests.support.disk import SimulatedDisk
from tests.support.local import batch_of
from tests.support.logs import START_MS, hosting

VALUES = [b"%04d" % number * 2500 for number in range(30)]
BATCH_BYTES = len(batch_of(VALUES[0]))
TEN_BATCHES = {"segment_bytes": 10 * BATCH_BYTES}


async def three_segments(checkpoint_after):
    disk = SimulatedDisk()
    async with hosting(disk, **TEN_BATCHES) as host:
        for number, value in enumerate(VALUES, 1):
            await host.store(batch_of(value, timestamp=number, producer_id=5, producer_epoch=0, base_sequence=number))
            if number == checkpoint_after:
                await host.log.checkpoint()
    return disk


def nth(disk, suffix, number):
    return list(disk.files(suffix).items())[number]


def contents(disk):
    return {path: bytes(inode.cached) for path, inode in disk.files(".log").items()}


@pytest.mark.parametrize("checkpoint_after", [30, 27])
async def test_recovery_reads_only_what_follows_the_checkpoint(checkpoint_after):
    disk = await three_segments(checkpoint_after)
    disk.bytes_read.clear()
    async with hosting(disk) as host:
        assert disk.bytes_read.get(".log", 0) // BATCH_BYTES == 30 - checkpoint_after
        assert await host.values() == VALUES


async def test_a_torn_tail_is_cut_and_said_so(caplog):
    disk = await three_segments(checkpoint_after=25)
    nth(disk, ".log", 2)[1].cached += batch_of(b"torn")[:-1]
    async with hosting(disk) as host:
        assert await host.store(batch_of(b"next")) == 30
        assert await host.values() == [*VALUES, b"next"]
    assert "torn bytes at offset 30" in caplog.text


@pytest.mark.parametrize(
    "byte", [7, 11, 12, 15, 16, 500], ids=["offset", "length", "low epoch", "high epoch", "magic", "records"]
)
async def test_damage_to_the_last_acknowledged_batch_is_not_taken_for_a_torn_tail(byte):
    disk = await three_segments(checkpoint_after=25)
    nth(disk, ".log", 2)[1].cached[9 * BATCH_BYTES + byte] ^= 0x80
    before = contents(disk)
    with pytest.raises(Damage, match=r"00000000000000000020\.log is damaged at offset 29"):
        await hosting(disk).__aenter__()
    assert contents(disk) == before


@pytest.mark.parametrize("checkpoint_after", [30, 5])
@pytest.mark.parametrize("number", [1, 2])
@pytest.mark.parametrize("loss", ["shortened", "removed"])
async def test_a_lost_or_shortened_segment_is_damage(checkpoint_after, number, loss):
    disk = await three_segments(checkpoint_after)
    path, inode = nth(disk, ".log", number)
    if loss == "removed":
        disk.remove(path)
    else:
        del inode.cached[-BATCH_BYTES:]
    before = contents(disk)
    with pytest.raises(Damage):
        await hosting(disk).__aenter__()
    assert contents(disk) == before


@pytest.mark.parametrize("byte", [7, 11, 15, 500], ids=["offset", "length", "epoch", "records"])
async def test_damage_before_the_checkpoint_is_never_served(byte, caplog):
    disk = await three_segments(checkpoint_after=30)
    nth(disk, ".log", 0)[1].cached[2 * BATCH_BYTES + byte] ^= 1
    async with hosting(disk) as host:
        assert len(await host.replica.read(0, 2**20)) == 2 * BATCH_BYTES
        with pytest.raises(KafkaError) as refusal:
            await host.replica.read(2, 2**20)
        assert refusal.value.code == ErrorCode.CORRUPT_MESSAGE
        assert await host.values(4) == VALUES[4:]
    assert "00000000000000000000.log is damaged at offset 2" in caplog.text


async def test_a_damaged_batch_does_not_hide_the_next():
    disk = await three_segments(checkpoint_after=30)
    nth(disk, ".log", 0)[1].cached[BATCH_BYTES + 500] ^= 1
    async with hosting(disk) as host:
        assert await host.values(2) == VALUES[2:]


@pytest.mark.parametrize("harm", ["removed", "flipped"])
@pytest.mark.parametrize("suffix", [".index", ""], ids=["indexes", "checkpoint"])
async def test_derived_files_are_rebuilt_or_done_without(suffix, harm):
    for seed in range(10):
        disk = await three_segments(checkpoint_after=25)
        for path, inode in disk.files(suffix).items():
            if "partitions" in path.parts and harm == "removed":
                disk.remove(path)
            elif "partitions" in path.parts:
                inode.cached[random.Random(seed).randrange(len(inode.cached))] ^= 1
        async with hosting(disk) as host:
            for offset in range(30):
                assert await searching.find_by_time(host.replica, offset + 1) == (offset, offset + 1)
            assert await host.values(13) == VALUES[13:]
            retry = batch_of(VALUES[27], producer_id=5, producer_epoch=0, base_sequence=28)
            assert await host.store(retry) == 27


async def test_arrival_times_survive_a_kill():
    disk = SimulatedDisk()
    async with hosting(disk) as host:
        for seconds in (0, 0.5, 5, 60):
            host.now_ms = START_MS + int(seconds * 1000)
            await host.store(batch_of(b"v", timestamp=1))
    async with hosting(disk, now_ms=START_MS + 10**9) as host:
        (segment,) = host.log.segments()
        arrivals = [segment.search(host.storage.files, lambda e, o=o: e.offset <= o).arrival_ms for o in range(4)]
        assert [arrival - START_MS for arrival in arrivals] == [0, 0, 5000, 60_000]


async def test_the_leader_epoch_history_survives_a_kill():
    disk = SimulatedDisk()
    for epoch in (0, 3, 4):
        async with hosting(disk, leader_epoch=epoch) as host:
            await host.store(batch_of(b"a", b"b"))
            if epoch == 3:
                await host.log.checkpoint()
    async with hosting(disk, leader_epoch=4) as host:
        assert [host.log.epochs.end_of(epoch, 6) for epoch in range(5)] == [(0, 2), (0, 2), (0, 2), (3, 4), (4, 6)]
        assert await host.values() == [b"a", b"b"] * 3


@pytest.mark.parametrize("folder_too", [True, False])
async def test_a_lost_partition_does_not_start_again_from_zero(folder_too):
    disk = await three_segments(checkpoint_after=None)
    folder = nth(disk, ".log", 0)[0].parent
    for path in [folder / name for name in disk.names(folder)] + [folder] * folder_too:
        disk.remove(path)
    with pytest.raises(Damage, match="is missing" if folder_too else "has lost its segments"):
        await hosting(disk).__aenter__()


async def test_with_no_record_of_what_was_synced_nothing_is_cut():
    disk = await three_segments(checkpoint_after=None)
    for path in disk.files(".index"):
        disk.remove(path)
    nth(disk, ".log", 0)[1].cached[500] ^= 1
    before = contents(disk)
    for _ in range(2):
        with pytest.raises(Damage):
            await hosting(disk).__aenter__()
    assert contents(disk) == before
