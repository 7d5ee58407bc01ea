"""What a leader does with a move that an admin has begun."""

import trio

from logbroker.replication import rules
from tests.replication.stories import create, limit_rate, move, readable, store, until_identical
from tests.simulation.world import simulated


@simulated(brokers=5)
async def test_a_partition_moves_away_from_its_leader_under_load(world):
    await create(world)
    written = [b"first"]
    await store(world, *written)
    await move(world, (4, 5, 3))
    while world.state("t").replicas != (4, 5, 3):
        written.append(b"%d" % len(written))
        await store(world, written[-1])
    await until_identical(world, (3, 4, 5))
    await world.until(lambda: world.leader_of("t") is world[4])
    assert await readable(world) == written
    assert world[1].segments("t") == world[2].segments("t") == {}


@simulated(brokers=4, seeds=1)
async def test_a_move_is_copied_at_the_limited_rate_and_holds_up_no_write(world):
    await create(world)
    await store(world, *[bytes(20_000)] * 50)
    await limit_rate(world, 100_000)
    began = trio.current_time()
    await move(world, (1, 2, 4))
    while world.state("t").adding:
        with trio.fail_after(0.6):
            await store(world, b"live")
        await trio.sleep(0.1)
    assert 8 < trio.current_time() - began < 12


@simulated(brokers=4, seeds=1)
async def test_a_move_can_be_called_off(world):
    await create(world)
    await store(world, *[bytes(20_000)] * 5)
    await limit_rate(world, 1)
    await move(world, (4,))
    await trio.sleep(5)
    await move(world, rules.settled_replicas(world.state("t")))
    await until_identical(world)
    await world.until(lambda: world[4].segments("t") == {})
    assert world.state("t").replicas == (1, 2, 3)


@simulated(brokers=4)
async def test_a_move_of_a_relaxed_topic_leaves_old_records_synced(world):
    await create(world, {"lb.sync": "interval"}, replicas=(1, 2))
    await store(world, b"old" * 2000)
    await trio.sleep(100)
    await move(world, (3, 4))
    await world.until(lambda: world[1].segments("t") == world[2].segments("t") == {})
    for node in (3, 4):
        await world[node].cut_power()
    assert world[3].values("t") == world[4].values("t") == [b"old" * 2000]


@simulated(brokers=4)
async def test_a_sole_replica_that_has_restarted_gains_followers(world):
    await create(world, replicas=(1,))
    await store(world, b"a")
    await world[1].kill()
    await world[1].start()
    assert world.state("t").leader_epoch == 0
    await move(world, (1, 2, 3))
    await until_identical(world)
    assert world[3].values("t") == [b"a"]


@simulated(brokers=4)
async def test_a_broker_that_was_replaced_while_down_removes_its_copy(world):
    await create(world)
    await store(world, b"a")
    await world[3].kill()
    await move(world, (1, 2, 4))
    await until_identical(world, (1, 2, 4))
    await world[3].start()
    assert world[3].segments("t") == {}
