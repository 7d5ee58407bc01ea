import pytest
import trio

from logbroker import BrokerError, Move
from logbroker.metadata.placement import Load
from logbroker.wire.errors import ErrorCode
from tests.admin.steps import configure, in_step, layout, lose, moving, reassign, shown
from tests.replication.stories import create, readable, store, until_identical
from tests.simulation.world import simulated

RATE = "leader.replication.throttled.rate"


@simulated(brokers=4, seeds=1)
async def test_any_broker_moves_a_partition_off_its_leader(world):
    await create(world)
    await store(world, b"a", b"b")
    assert await reassign(world, [4, 2, 3], node=4) == 0
    await until_identical(world, (2, 3, 4))
    assert (layout(world, "t"), await readable(world)) == ([(4, 2, 3)], [b"a", b"b"])
    await world.until(lambda: not world[1].segments("t"))


@simulated(brokers=4, seeds=1)
async def test_a_move_is_listed_until_it_is_called_off(world):
    await create(world)
    await lose(world, 4)
    assert await reassign(world, [1, 2, 4]) == 0
    assert await moving(world) == [([1, 2, 4, 3], [4], [3])]
    assert await reassign(world, None) == 0
    await world.until(world.is_healthy)
    await in_step(world)
    assert (await moving(world), layout(world, "t")) == ([], [(1, 2, 3)])
    assert await reassign(world, None) == ErrorCode.NO_REASSIGNMENT_IN_PROGRESS
    assert await reassign(world, [1, 2], allow_replication_factor_change=False) == ErrorCode.INVALID_REPLICATION_FACTOR


@simulated(brokers=4, seeds=1)
async def test_a_dead_broker_is_drained_and_gets_nothing_until_that_is_undone(world):
    await create(world, partitions=2)
    await store(world, b"a")
    await lose(world, 3)
    async with world.client() as lb:
        await world.until(lambda: all(world.state("t", index).in_sync == (1, 2) for index in (0, 1)))
        await in_step(world)
        status = await lb.cluster_status()
        assert [(p.partition, p.in_sync) for p in status.under_replicated] == [(0, [1, 2]), (1, [1, 2])]
        assert [(b.state, b.replicas, b.leaders) for b in status.brokers[::2]] == [("running", 2, 2), ("down", 2, 0)]
        assert await lb.drain_broker(3) == [Move("t", index, [1, 2, 3], [1, 2, 4]) for index in (0, 1)]
        await until_identical(world, (1, 2, 4))
        await world[3].start()
        await in_step(world)
        await lb.create_topic("later", partitions=4)
        assert Load(layout(world, "later")).replicas == {1: 4, 2: 4, 4: 4}
        assert await reassign(world, [1, 2, 3]) == ErrorCode.INVALID_REPLICA_ASSIGNMENT
        await lb.undrain_broker(3)
        assert await reassign(world, [1, 2, 3]) == 0


@simulated(seeds=1)
async def test_a_refusal_changes_nothing(world):
    await create(world)
    await lose(world, 3)
    async with world.client() as lb:
        for call, words in [
            (lambda: lb.drain_broker(2, rate=5), "broker 2's replica of topic t, partition 0 has nowhere to go"),
            (lambda: lb.drain_broker(9), "there is no broker 9"),
            (lambda: lb.undrain_broker(9), "there is no broker 9"),
            (lambda: lb.rebalance(rate=5), "broker 3 is not running"),
        ]:
            with pytest.raises(BrokerError, match=words):
                await call()
        with pytest.raises(ValueError, match="above 0"):
            await lb.rebalance(rate=0)
        status = await lb.cluster_status()
    assert (status.moving, status.move_rate, any(b.drained for b in status.brokers)) == ([], 50_000_000, False)


@simulated(seeds=1)
async def test_a_drain_keeps_to_its_rate_and_can_be_called_off(world):
    await create(world, replicas=(1, 2))
    await store(world, *[bytes(100_000)] * 10)
    assert await configure(world, RATE, "999999999", name="1") == 0
    async with world.client() as lb:
        await lb.drain_broker(2, rate=100_000)
        assert await shown(world, RATE) == "100000"
        status = await lb.cluster_status()
        assert ([(p.adding, p.removing) for p in status.moving], status.under_replicated) == ([([3], [2])], [])
        await lb.undrain_broker(2)
        await world.until(world.is_healthy)
        assert layout(world, "t") == [(1, 2)]
        began = trio.current_time()
        await lb.drain_broker(2)
        await until_identical(world, (1, 3))
        assert trio.current_time() - began > 4


@simulated(seeds=1)
async def test_rebalancing_gives_a_new_broker_its_share_of_each_topic(world):
    async with world.client() as lb:
        for name in "tu":
            await lb.create_topic(name, partitions=4)
        await world.add_broker()
        await in_step(world)
        before = layout(world, "t")
        planned = await lb.rebalance(dry_run=True)
        assert layout(world, "t") == before
        assert await lb.rebalance() == planned
        assert sorted(move.topic for move in planned if 4 in move.new) == list("tttuuu")
        states = [(name, index) for name in "tu" for index in range(4)]
        await world.until(
            lambda: world.is_healthy() and all(world.state(*s).leader == world.state(*s).replicas[0] for s in states)
        )
        await in_step(world)
        assert [(b.replicas, b.leaders) for b in (await lb.cluster_status()).brokers] == [(6, 2)] * 4
        assert await lb.rebalance() == []


@simulated(seeds=1)
async def test_raising_the_rate_speeds_up_a_move_at_once(world):
    await create(world, replicas=(1, 2))
    await store(world, *[bytes(100_000)] * 3)
    async with world.client() as lb:
        await lb.drain_broker(2, rate=100)
        await world.until(lambda: world[3].values("t"))
        await lb.drain_broker(2, rate=10**8)
    await world.until(world.is_healthy, timeout_s=5)


@simulated(brokers=5, seeds=1)
async def test_calling_off_a_redirected_move_restores_the_first_replicas(world):
    await create(world)
    await lose(world, 4)
    await lose(world, 5)
    for target in ([1, 2, 4], [1, 2, 5], None):
        assert await reassign(world, target) == 0
    await world.until(world.is_healthy)
    assert layout(world, "t") == [(1, 2, 3)]
