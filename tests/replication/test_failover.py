"""Losing a broker, in each way that one can be lost. Times are simulated, so they are exact and can be asserted."""

from functools import partial

import pytest
import trio

from logbroker.metadata.model import NOBODY
from logbroker.wire.errors import ErrorCode
from logbroker.wire.messages.topics import DeleteRecordsRequest
from logbroker.wire.topic_names import GROUPS_TOPIC
from tests.replication.stories import create, next_leader, produce, readable, store, until_identical
from tests.simulation.world import simulated
from tests.support.local import batch_of, produce_request

FAULTS = {
    "killed": (lambda world, machine: machine.kill(), 1.5),
    "without power": (lambda world, machine: machine.cut_power(), 7),
    "frozen": (lambda world, machine: machine.freeze(), 7),
    "cut off": (lambda world, machine: world.isolate(machine), 7),
    "cut off from its peers": (lambda world, machine: world.isolate(machine, from_store=False), 7),
    "unheard by its peers": (lambda world, m: world.cut([m.host], ["broker1", "broker2", "broker3"], False), 7),
}


@pytest.mark.parametrize("victim", [1, 2], ids=["leader", "follower"])
@pytest.mark.parametrize("fault", FAULTS)
@simulated()
async def test_writes_go_on_soon_after_a_broker_is(world, fault, victim):
    await create(world)
    await store(world, b"before")
    strike, limit_s = FAULTS[fault]
    with trio.fail_after(limit_s):
        if striking := strike(world, world[victim]):
            await striking
        if victim == 1:
            await next_leader(world, world[1])
        await store(world, b"after")
    assert await readable(world) == [b"before", b"after"]
    world.heal()
    world[victim].thaw() if world[victim].running else await world[victim].start()
    await until_identical(world)
    await world.until(lambda: world.leader_of("t") is world[1])


@simulated()
async def test_a_returning_leader_drops_what_only_it_had(world):
    await create(world)
    await store(world, b"shared")
    world.isolate(world[1])
    assert (await produce(world, world[1], b"orphan", acks=1)).base_offset == 1
    await next_leader(world, world[1])
    await store(world, b"kept")
    world.heal()
    await until_identical(world)
    assert world[1].values("t") == [b"shared", b"kept"]


@simulated()
async def test_a_waiting_write_does_not_succeed_because_others_fill_its_offset(world):
    await create(world)
    world.isolate(world[1])
    async with world.wire(world[1]) as wire:
        sent = await wire.send(produce_request("t", batch_of(b"orphan", timestamp=1)))
        await next_leader(world, world[1])
        await store(world, b"one", b"two")
        world.heal()
        answer = await wire.produced(sent)
    assert (answer.error_code, answer.base_offset) == (ErrorCode.REQUEST_TIMED_OUT, -1)


@simulated()
async def test_divergence_that_takes_two_rounds_to_find(world):
    """Each of two brokers ends with records of an epoch that the other has never seen."""
    await create(world, {"min.insync.replicas": 2}, replicas=(1, 2))
    world.isolate(world[1], from_store=False)
    for machine, value in [(world[1], b"a"), (world[2], b"b"), (world[1], b"c"), (world[2], b"d")]:
        other = world[3 - machine.id]
        await other.kill()
        if not machine.running:
            await machine.start()
        await world.until(lambda: world.leader_of("t") is machine)  # noqa: B023
        assert (await produce(world, machine, value, acks=1)).error_code == ErrorCode.NONE
    assert (world[1].values("t"), world[2].values("t")) == ([b"a", b"c"], [b"b", b"d"])
    world.heal()
    await world[1].start()
    await until_identical(world, (1, 2))
    assert world[1].values("t") == [b"b", b"d"]


@simulated()
async def test_a_retry_is_recognised_by_the_next_leader(world):
    await create(world)
    producer = {"producer_id": 5, "producer_epoch": 0}
    for sequence in range(3):
        await store(world, b"%d" % sequence, base_sequence=sequence, **producer)
    await world[1].kill()
    assert await store(world, b"1", base_sequence=1, **producer) == 1
    assert await readable(world) == [b"0", b"1", b"2"]


@simulated()
async def test_a_batch_that_was_cut_off_is_not_taken_for_a_duplicate(world):
    await create(world)
    producer = {"producer_id": 5, "producer_epoch": 0}
    await store(world, b"0", base_sequence=0, **producer)
    world.isolate(world[1])
    for sequence in range(1, 6):
        await produce(world, world[1], b"%d" % sequence, timeout_ms=10, base_sequence=sequence, **producer)
    await next_leader(world, world[1])
    await store(world, b"other")
    world.heal()
    await world.until(lambda: world.state("t").leader_epoch > 1 and world.leader_of("t") is world[1])
    overtaking = await produce(world, world[1], b"3", base_sequence=3, **producer)
    assert overtaking.error_code == ErrorCode.OUT_OF_ORDER_SEQUENCE_NUMBER
    assert await store(world, b"1", base_sequence=1, **producer) == 2
    assert await readable(world) == [b"0", b"other", b"1"]


@simulated()
async def test_below_the_minimum_nothing_is_committed(world):
    await create(world)
    await store(world, b"a", producer_id=5, producer_epoch=0, base_sequence=0)
    await world[2].kill()
    await world[3].kill()
    await world.until(lambda: world.state("t").in_sync == (1,))
    await trio.sleep(0.1)
    refused = await produce(world, world[1], b"refused")
    assert refused.error_code == ErrorCode.NOT_ENOUGH_REPLICAS
    assert "min.insync.replicas is 2" in refused.error_message
    gap = await produce(world, world[1], b"behind a refused one", producer_id=5, producer_epoch=0, base_sequence=2)
    assert gap.error_code == ErrorCode.NOT_ENOUGH_REPLICAS
    assert (await produce(world, world[1], b"unseen", acks=1)).base_offset == 1
    assert await readable(world) == [b"a"]
    await world[3].start()
    await world.until(lambda: world.state("t").in_sync == (1, 3))
    assert await readable(world) == [b"a", b"unseen"]


@simulated()
async def test_a_follower_that_left_last_takes_over_from_a_leader_whose_disk_died(world):
    await create(world)
    await world[3].kill()
    await store(world, b"a")
    await world[2].kill()
    await world.until(lambda: world.state("t").in_sync == (1,))
    await world[1].wipe()
    await world[1].start()
    await world[3].start()
    await trio.sleep(20)
    assert world.state("t").leader == NOBODY
    await world[2].start()
    await until_identical(world)
    assert await readable(world) == [b"a"]


@simulated()
async def test_with_no_candidate_the_partition_stays_offline_and_says_how_far_each_copy_goes(world):
    await create(world, {"min.insync.replicas": 1})
    await store(world, b"a")
    await world[2].kill()
    await world[3].kill()
    await store(world, b"only on 1")
    await world[1].kill()
    await world[2].start()
    await trio.sleep(30)
    state = world.state("t")
    assert (state.leader, state.candidates, state.ends) == (NOBODY, (1,), {2: (0, 1)})
    assert (await produce(world, world[2], b"no")).error_message == "t-0 has no leader: it waits for brokers [1]"
    await world[1].start()
    assert await readable(world) == [b"a", b"only on 1"]


@pytest.mark.parametrize("sync", ["always", "interval"])
@simulated(seeds=8)
async def test_a_power_cut_on_all_brokers(world, sync):
    await create(world, {"lb.sync": sync, "flush.ms": 1000})
    await store(world, b"old")
    await trio.sleep(2)
    values = [b"%d" % number * 300 for number in range(10)]
    await store(world, *values)
    for machine in world.machines.values():
        await machine.cut_power()
    for machine in world.random.sample(list(world.machines.values()), 3):
        await machine.start()
        longest = max((other.values("t") for other in world.machines.values() if other.running), key=len)
    await until_identical(world)
    assert await readable(world) == ([b"old", *values] if sync == "always" else longest)
    assert longest[0] == b"old"


@simulated()
async def test_a_relaxed_replica_that_lost_power_does_not_lead_before_one_that_did_not(world):
    await create(world, {"lb.sync": "interval", "flush.ms": 10**6})
    await store(world, b"x" * 5000)
    await world[2].kill()
    await world[3].kill()
    await world[1].cut_power()
    await world[1].start()
    await trio.sleep(20)
    assert world.state("t").leader == NOBODY
    await world[3].start()
    await world.until(lambda: len(world.state("t").in_sync) == 2)
    assert await readable(world) == [b"x" * 5000]


@simulated()
async def test_leaders_keep_serving_while_the_store_is_away(world):
    await create(world)
    before = world.state("t")
    world.network.dark.add("store")
    async with world.client() as lb, lb.producer() as producer:
        for number in range(30):
            with trio.fail_after(0.5):
                await (await producer.send("t", b"%d" % number)).wait()
            await trio.sleep(1)
    world.heal()
    await trio.sleep(10)
    assert world.state("t") == before


@simulated()
async def test_nothing_moves_when_every_brokers_entry_has_lapsed_and_returns(world):
    await create(world)
    before = world.state("t")
    world.cut([machine.host for machine in world.machines.values()], ["store"])
    await world.until(lambda: not any(key.startswith("brokers/") for key in world.store.entries))
    await store(world, b"a")
    world.heal()
    await trio.sleep(10)
    assert not any("in-sync" in line for line in world.journal)
    assert world.state("t") == before


@simulated()
async def test_a_broker_with_a_new_disk_outwaits_its_old_entry_through_an_outage_of_the_store(world):
    await world[1].wipe()
    world[1].launch()
    await trio.sleep(1)
    world.network.dark.add("store")
    await trio.sleep(60)
    world.heal()
    await world.until(lambda: world[1].broker)


@simulated()
async def test_a_leader_that_lost_the_store_learns_from_its_followers_that_it_is_deposed(world):
    await create(world)
    world.cut(["broker1"], ["store"])
    new = await next_leader(world, world[1])
    await trio.sleep(0.1)
    answer = await produce(world, world[1], b"late")
    assert (answer.error_code, answer.current_leader.leader_id) == (ErrorCode.NOT_LEADER_OR_FOLLOWER, new.id)


@simulated()
async def test_a_deposed_leader_does_not_call_a_later_offset_out_of_range(world):
    await create(world)
    world.isolate(world[1])
    await next_leader(world, world[1])
    await store(world, b"a", b"b")
    async with world.wire(world[1]) as stale, world.wire(world.leader_of("t")) as current:
        assert (await stale.fetch("t", 2)).error_code == ErrorCode.OFFSET_NOT_AVAILABLE
        assert (await current.fetch("t", 3)).error_code == ErrorCode.OFFSET_OUT_OF_RANGE


@simulated()
async def test_a_new_leader_does_not_show_an_end_that_goes_back(world):
    await create(world)
    await store(world, b"a")
    world[3].freeze()
    await world[1].kill()
    async with world.wire(await next_leader(world, world[1])) as wire:
        assert (await wire.offset("t", -1)).error_code == ErrorCode.OFFSET_NOT_AVAILABLE
        assert (await wire.fetch("t", 1)).error_code == ErrorCode.NONE
        for offset in (1, -1):
            trim = DeleteRecordsRequest([DeleteRecordsRequest.Topic("t", [DeleteRecordsRequest.Partition(0, offset)])])
            assert (await wire.call(trim)).topics[0].partitions[0].error_code == ErrorCode.OFFSET_NOT_AVAILABLE
        world[3].thaw()
        await trio.sleep(0.5)
        assert (await wire.offset("t", -1)).offset == 1


@simulated()
async def test_a_follower_that_is_cut_off_does_not_take_over(world):
    await create(world)
    world.isolate(world[2], from_store=False)
    await trio.sleep(30)
    assert (world.state("t").leader, world.state("t").leader_epoch) == (1, 0)


@simulated()
async def test_after_a_pause_of_its_own_a_broker_blames_nobody(world):
    await create(world)
    await store(world, b"a")
    before = world.state("t")
    world.network.dark.add("store")  # So that no lease lapses.
    for machine in world.machines.values():
        machine.freeze()
    await trio.sleep(30)
    world.heal()
    for machine in world.machines.values():
        machine.thaw()
    await trio.sleep(10)
    assert world.state("t") == before


@simulated()
async def test_a_rolling_restart_under_load_fails_and_doubles_no_write(world):
    async def write():
        while not done:
            # Not idempotent, and retried only when told that it was not stored.
            await store(world, value := b"%d" % len(written))
            written.append(value)
            await trio.sleep(0.05)

    await create(world)
    written, done = [], False
    async with trio.open_nursery() as nursery:
        nursery.start_soon(write)
        for machine in world.machines.values():
            await machine.stop()
            assert machine.id not in world.state("t").in_sync
            await machine.start()
            await world.until(lambda: world.is_healthy() and world.leader_of("t") is world[1])
        done = True
    assert await readable(world) == written


@simulated()
async def test_a_group_keeps_its_offsets_when_its_coordinator_is_lost(world):
    def has_left_the_groups_topic(node):
        return all(node not in world.state(GROUPS_TOPIC, index).in_sync for index in range(16))

    await create(world)
    seen = []
    for number, machine in enumerate(world.machines.values()):
        await store(world, b"%d" % number)
        async with world.client() as lb, lb.consumer("t", group="g", follow=False) as consumer:
            seen += [record.value async for record in consumer]
        await machine.wipe()
        await world.until(partial(has_left_the_groups_topic, machine.id))
        async with world.client() as lb:
            assert (await lb.describe_group("g")).offsets[0].committed == number + 1
        await machine.start()
        await world.until(world.is_healthy)
    assert seen == [b"0", b"1", b"2"]
