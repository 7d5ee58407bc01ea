"""Our client in a cluster that loses a broker. Times are simulated, so they are exact and can be asserted."""

from itertools import pairwise

import pytest
import trio

import logbroker
from logbroker.client.client import open_client
from logbroker.client.cluster import Cluster, TopicPartition
from logbroker.client.connection import Address
from logbroker.wire.messages.cluster import MetadataRequest
from logbroker.wire.messages.groups import FindCoordinatorRequest
from tests.client.steps import committed, fill, values_of
from tests.replication.stories import create, next_leader, store
from tests.simulation.network import Interface
from tests.simulation.world import PORT, simulate, simulated


async def freeze(world, machine):
    machine.freeze()


async def isolate(world, machine):
    world.isolate(machine)


async def isolate_from_peers(world, machine):
    world.isolate(machine, from_store=False)


FAULTS = {
    "stopped": (lambda world, machine: machine.stop(), 0.5),
    "killed": (lambda world, machine: machine.kill(), 1.5),
    "without power": (lambda world, machine: machine.cut_power(), 7),
    "frozen": (freeze, 7),
    "cut off": (isolate, 7),
    "cut off from its peers": (isolate_from_peers, 7),
}


def longest_pause_s(times):
    return max(later - earlier for earlier, later in pairwise([*times, trio.current_time()]))


async def write_steadily(lb, times):
    async with lb.producer() as producer:
        while True:
            await (await producer.send("t", len(times))).wait()
            times.append(trio.current_time())
            await trio.sleep(0.1)


async def coordinator_of(world, group):
    async with world.wire(world[1]) as wire:
        return world[(await wire.call(FindCoordinatorRequest(group), 3)).node_id]


@pytest.mark.parametrize("fault", FAULTS)
@simulated()
async def test_writing_and_reading_go_on_soon_after_the_leader_is(world, fault):
    strike, limit_s = FAULTS[fault]
    await create(world)
    written, read = [], {}

    async def follow(lb):
        async with lb.replay("t", follow=True) as records:
            async for record in records:
                assert record.value == record.offset == len(read)
                read[record.value] = trio.current_time()

    # Two clients, so that the reader learns nothing from the writer. Both first ask the broker that is to fail.
    async with world.client("writer") as writer, world.client("reader") as reader, trio.open_nursery() as nursery:
        nursery.start_soon(write_steadily, writer, written)
        nursery.start_soon(follow, reader)
        await trio.sleep(1 + world.random.random())
        await strike(world, world[1])
        await trio.sleep(8)
        assert longest_pause_s(written) <= limit_s
        assert longest_pause_s(read.values()) <= limit_s
        nursery.cancel_scope.cancel()


@pytest.mark.parametrize("fault", FAULTS)
@simulated(seeds=2)
async def test_a_commit_goes_through_soon_after_the_coordinator_is(world, fault):
    strike, limit_s = FAULTS[fault]
    async with world.client() as lb:
        await fill(lb, "t", range(3))
        async with lb.consumer("t", group="g") as consumer:
            assert (await anext(consumer)).value == 0
            await consumer.commit()
            await strike(world, await coordinator_of(world, "g"))
            with trio.fail_after(limit_s):
                assert (await anext(consumer)).value == 1
                await consumer.commit()
        assert await committed(lb, "g") == [2]


@simulated()
async def test_an_idle_member_leaves_a_coordinator_that_is_cut_off(world):
    """That coordinator answers every heartbeat, while its successor would let the member's session run out."""
    async with world.client() as lb:
        await lb.create_topic("t", partitions=1)
        async with lb.consumer("t", group="g", session_timeout=10):
            await trio.sleep(1)  # Past its first commit, which would find the cut.
            members = (await lb.describe_group("g")).members
            world.isolate(old := await coordinator_of(world, "g"))
            await trio.sleep(25)
            world.cut(["observer"], [old.host])
            async with world.client("observer") as observer:
                assert len(members) == 1
                assert (await observer.describe_group("g")).members == members


@simulated()
async def test_a_hint_is_followed_without_asking_for_metadata(world):
    await create(world)
    await world[1].stop()
    keys = []

    async def dial(host, port):
        stream = await Interface(world.network, "client").connect(host, port)
        send_all = stream.send_all
        stream.send_all = lambda data: keys.append(int.from_bytes(data[4:6])) or send_all(data)
        return stream

    async with open_client(f"broker2:{PORT}", dial, "test", 60) as lb, lb.producer() as producer:
        await (await producer.send("t", "before")).wait()
        await world[1].start()
        await world.until(lambda: world.leader_of("t") is world[1])
        await trio.sleep(0.1)
        keys.clear()
        assert (await (await producer.send("t", "after")).wait()).offset == 1
        assert keys
        assert MetadataRequest.api.key not in keys


@simulated()
async def test_a_stale_broker_at_the_head_of_the_list_misleads_nobody(world):
    await create(world)
    world.isolate(world[1])
    await next_leader(world, world[1])
    await trio.sleep(10)
    async with world.client("admin") as admin:
        with trio.fail_after(15):
            await admin.create_topic("new", partitions=1, replicas=2)
    async with world.client() as lb:
        with trio.fail_after(3):
            assert await values_of(lb, "new") == []
            await fill(lb, "t", ["through"])
            assert await values_of(lb, "t") == ["through"]


@simulated()
async def test_stale_metadata_does_not_bring_back_an_old_leader(world):
    await create(world)
    world.isolate(world[1])
    stale, new = Address("broker1", PORT), Address((await next_leader(world, world[1])).host, PORT)
    cluster, partition = (
        Cluster([stale], Interface(world.network, "client").connect, "test", 60),
        TopicPartition("t", 0),
    )
    await cluster.refresh(["t"])
    assert cluster.leader(partition) == stale
    await cluster.check_leaders([new], [partition])
    (topic,) = await cluster.refresh(["t"])
    assert (topic.partitions[0].leader_id, cluster.leader(partition)) == (1, new)


@simulated()
async def test_a_frozen_broker_at_the_head_of_the_list_costs_a_moment(world):
    world[1].freeze()
    with trio.fail_after(1):
        async with world.client() as lb:
            assert await lb.list_topics() == []


@simulated()
async def test_a_deleted_topic_is_gone_though_a_stale_broker_still_has_it(world):
    await create(world)
    world.isolate(world[3])
    async with world.client() as lb:
        await lb.delete_topic("t")
        with pytest.raises(logbroker.BrokerError, match="topic t does not exist"):
            await lb.describe_topic("t")


@simulated()
async def test_a_write_waits_out_a_want_of_replicas_and_is_stored_once(world):
    await create(world, {"min.insync.replicas": 3})
    async with world.client() as lb, lb.producer() as producer:
        await world[3].kill()
        receipt = await producer.send("t", "once")
        await trio.sleep(40)
        assert producer.stored == 0
        await world[3].start()
        with trio.fail_after(3):
            await receipt.wait()
        assert await values_of(lb, "t") == ["once"]


@simulated()
async def test_a_replay_waits_until_a_new_leader_knows_where_the_log_ends(world):
    await create(world)
    await store(world, b"one", b"two")
    world.cut(["broker3"], ["broker2"], both_ways=False)  # The new leader hears nothing of how far its follower is.
    await world[1].kill()
    await next_leader(world, world[1])
    async with world.client() as lb, trio.open_nursery() as nursery:

        async def heal_later():
            await trio.sleep(1)
            world.heal()

        nursery.start_soon(heal_later)
        assert await values_of(lb, "t") == [b"one", b"two"]


def test_a_seed_replays_the_client_exactly():
    async def story(world):
        await create(world)
        times = []
        async with world.client() as lb:
            with trio.move_on_after(8):
                world[1].freeze()
                await write_steadily(lb, times)
        return times

    assert simulate(7, story) == simulate(7, story) != []
