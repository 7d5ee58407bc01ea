"""Followers that fall behind, start from nothing, fail, or find their copy damaged."""

import errno

import pytest
import trio

from logbroker.metadata.model import NOBODY
from logbroker.wire.errors import ErrorCode
from logbroker.wire.messages.topics import DeleteRecordsRequest, DeleteTopicsRequest
from tests.replication.stories import create, damage, next_leader, produce, readable, store, until_identical
from tests.simulation.world import simulated
from tests.support.disk import SimulatedFile

SMALL_SEGMENTS = {"segment.ms": 4000}
PRODUCER = {"producer_id": 5, "producer_epoch": 0}


async def write_slowly(world, count):
    """Over several segments and index entries."""
    values = [b"%d" % number * 9000 for number in range(count)]
    for value in values:
        await store(world, value)
        await trio.sleep(world.random.choice([0, 0.3, 1.2]))
    return values


async def trim(world, offset, expected=ErrorCode.NONE):
    asked = DeleteRecordsRequest.Topic("t", [DeleteRecordsRequest.Partition(0, offset)])
    async with world.wire(world.leader_of("t")) as wire:
        assert (await wire.call(DeleteRecordsRequest([asked]))).topics[0].partitions[0].error_code == expected


@simulated()
async def test_segments_and_arrival_times_are_the_same_on_live_and_late_followers(world):
    world[2].clock_offset_ms = world[3].clock_offset_ms = 10**9
    await create(world, SMALL_SEGMENTS)
    await world[3].kill()
    await write_slowly(world, 30)
    await trio.sleep(100)
    await world[3].start()
    await until_identical(world)
    await trio.sleep(1)
    assert len(world[1].segments("t")) > 2
    assert len({tuple(world[node].segments("t", suffix=".index").items()) for node in (1, 2, 3)}) == 1


@pytest.mark.parametrize("loss", ["wipe", "kill"])
@pytest.mark.parametrize("trimmed_to", [21, 31])
@simulated()
async def test_a_follower_starts_where_the_trimmed_leader_does_and_knows_the_producers(world, loss, trimmed_to):
    await create(world, SMALL_SEGMENTS)
    await getattr(world[2], loss)()
    await store(world, b"early", base_sequence=0, **PRODUCER)
    values = await write_slowly(world, 30)
    await trim(world, trimmed_to)
    await world[2].start()
    await until_identical(world)
    await world[1].kill()
    assert await next_leader(world, world[1]) is world[2]
    assert await store(world, b"early", base_sequence=0, **PRODUCER) == 0
    assert await readable(world) == values[trimmed_to - 1 :]


@simulated()
async def test_an_empty_segment_that_the_next_leader_never_began_is_dropped(world):
    await create(world, SMALL_SEGMENTS)
    await store(world, b"a")
    world[1].clock_offset_ms = 5000
    world[1].disk.fail_next("write", ".log")
    assert (await produce(world, world[1], b"refused")).error_code == ErrorCode.KAFKA_STORAGE_ERROR
    assert len(world[1].segments("t")) == 2
    await world[1].kill()
    await store(world, b"b")
    await world[1].start()
    await until_identical(world)


@simulated()
async def test_an_acknowledged_trim_holds_on_the_next_leader(world):
    await create(world)
    await store(world, b"a", b"b", b"c")
    await trim(world, 2)
    await world[1].cut_power()
    await next_leader(world, world[1])
    assert await readable(world) == [b"c"]


@simulated()
async def test_retention_goes_by_the_leaders_clock_and_reaches_every_copy(world):
    world[2].clock_offset_ms = 10**9
    await create(world, {"retention.ms": 20_000})
    await store(world, b"a")
    await trio.sleep(15)
    assert world[2].values("t") == [b"a"]
    await world.until(lambda: not world[1].values("t"))
    await until_identical(world)
    assert await store(world, b"b") == 1


@pytest.mark.parametrize("victim", [1, 2], ids=["leader", "follower"])
@simulated()
async def test_a_copy_found_damaged_at_a_start_is_set_aside_and_fetched_again(world, victim):
    await create(world)
    await store(world, b"a" * 500, b"b")
    await world[victim].kill()
    damage(world[victim])
    await world[victim].start()
    await until_identical(world)
    assert await readable(world) == [b"a" * 500, b"b"]
    assert [path.parts[2] for path in world[victim].disk.files(".log")] == ["partitions", "set-aside"]


@simulated()
async def test_a_reader_who_meets_damage_is_served_by_another_copy(world):
    await create(world, SMALL_SEGMENTS)
    values = await write_slowly(world, 20)
    await trio.sleep(70)
    damage(world[1])
    async with world.client() as lb, lb.replay("t") as records:
        assert [record.value async for record in records] == values
    await until_identical(world)


@simulated()
async def test_a_damaged_leader_gives_way_to_an_eligible_replica_that_cannot_copy_past_the_damage(world):
    await create(world, replicas=(1, 2))
    await store(world, b"a")
    await world[2].kill()
    await produce(world, world[1], b"uncommitted" * 50, acks=1)
    await trio.sleep(70)
    damage(world[1], at=300)
    await world[2].start()
    await until_identical(world, (1, 2))
    assert await readable(world) == [b"a"]


@simulated()
async def test_the_last_copy_that_could_lead_is_not_set_aside(world):
    await create(world, {"min.insync.replicas": 1})
    await world[2].kill()
    await world[3].kill()
    await store(world, b"a" * 500)
    await world[1].kill()
    damage(world[1])
    before = world[1].segments("t")
    for machine in world.machines.values():
        await machine.start()
    await trio.sleep(30)
    assert (world.state("t").leader, world.state("t").candidates) == (NOBODY, (1,))
    assert world[1].segments("t") == before


@pytest.mark.parametrize("victim", [1, 2], ids=["leader", "follower"])
@simulated()
async def test_a_broker_whose_sync_fails_steps_aside(world, victim):
    await create(world)
    world[victim].disk.fail_next("sync", ".log")
    async with world.client() as lb, lb.producer() as producer:
        for value in (b"a", b"b"):
            with trio.fail_after(3):
                await (await producer.send("t", value)).wait()
    await trio.sleep(10)
    assert victim not in world.state("t").in_sync
    await world[victim].stop()
    await world[victim].start()
    await until_identical(world)
    assert await readable(world) == [b"a", b"b"]


@simulated()
async def test_a_follower_with_a_full_disk_falls_out_and_returns_unaided(world):
    def refuse(action, path):
        if action == "write":
            raise OSError(errno.ENOSPC, "No space left on device")

    await create(world)
    await store(world, b"a")
    world[2].disk.on_step = refuse
    await store(world, b"b")
    assert world.state("t").in_sync == (1, 3)
    world[2].disk.on_step = None
    await until_identical(world)


@simulated(seeds=1)
async def test_a_broker_that_was_down_removes_a_deleted_topic_when_it_returns(world):
    await create(world, partitions=120)
    await world[3].kill()
    async with world.wire(world[1]) as wire:
        await wire.call(DeleteTopicsRequest([DeleteTopicsRequest.Topic("t")]))
    await world.until(lambda: not world[2].disk.files(".log"))
    await world[3].start()
    assert world[3].disk.files(".log") == {}
    await world.until(lambda: not any(key.startswith(("partitions/", "deleted/")) for key in world.store.entries))


@simulated()
async def test_a_bad_sector_on_the_leader_is_damage_too(world, monkeypatch):
    def read(file, position, size):
        if file._inode is bad:
            raise OSError(errno.EIO, "Input/output error")
        return real_read(file, position, size)

    await create(world)
    await store(world, b"a")
    await trio.sleep(70)
    (bad,), real_read = world[1].files("t").values(), SimulatedFile.read
    with monkeypatch.context() as patch:
        patch.setattr(SimulatedFile, "read", read)
        async with world.client() as lb, lb.replay("t") as records:
            assert [record.value async for record in records] == [b"a"]
        await world.until(lambda: bad not in world[1].files("t").values())
    await until_identical(world)


@pytest.mark.parametrize("trouble", ["hangs", "is full"])
@simulated()
async def test_a_leader_gives_way_when_its_disk(world, trouble):
    await create(world)
    await trio.sleep(11)
    if trouble == "hangs":
        world[1].max_disk_delay_s = 100_000
    else:
        world[1].disk.capacity = world[1].disk.used_bytes
    async with world.client() as lb, lb.producer() as producer:
        for _ in range(3):
            with trio.fail_after(7):
                await (await producer.send("t", b"a")).wait()
    assert await readable(world) == [b"a"] * 3


@simulated()
async def test_a_damaged_copy_is_not_set_aside_on_the_word_of_a_wiped_one(world):
    await create(world, replicas=(1, 2))
    await store(world, b"a" * 500)
    await trio.sleep(20)
    for node in (1, 2):
        await world[node].cut_power()
    damage(world[1], at=8)
    world[1].disk.remove(next(path for path in world[1].disk.files("") if path.name == "checkpoint"))
    before = world[1].segments("t")
    await world[2].wipe()
    await trio.sleep(10)
    world[2].launch()
    while "brokers/2" not in world.store.entries:
        await world.store.changed.wait()
    world[2].freeze()
    await world[1].start()
    world[2].thaw()
    await trio.sleep(20)
    assert (world.state("t").leader, world[1].segments("t")) == (NOBODY, before)


@simulated()
async def test_a_trim_is_refused_while_a_replica_that_could_lead_would_miss_it(world):
    await create(world, replicas=(1, 2))
    await store(world, b"a")
    await world[2].kill()
    await world.until(lambda: world.state("t").eligible)
    await trio.sleep(0.1)
    await trim(world, 1, expected=ErrorCode.NOT_ENOUGH_REPLICAS)
    assert await readable(world) == [b"a"]
