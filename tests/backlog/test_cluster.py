"""Limits over three brokers, each of which leads one partition."""

from contextlib import suppress

import pytest
import trio

from logbroker.server.admission.backlog.peer_calls import Compare
from logbroker.wire import queue_calls as calls
from logbroker.wire.errors import ErrorCode
from logbroker.wire.topic_names import GROUPS_TOPIC
from tests.backlog.steps import (
    FINAL,
    POLICY,
    RECORDS,
    TRY_AGAIN,
    commit,
    create,
    describe,
    records,
    refusal_in,
    spans,
    until_held,
    write,
)
from tests.queues import steps as queues
from tests.simulation.world import simulated
from tests.support.local import produce_request


async def fill(world, topic="t", sizes=(1, 2, 7)):
    """Writes to every partition at once, until each has had even one record refused for good."""

    async def write_until_refused(partition):
        largest = max(sizes)
        while largest:
            with suppress(trio.BrokenResourceError, OSError), trio.move_on_after(5):
                size = min(largest, world.random.choice(sizes))
                if (await write(world, size, partition, topic)).error_code == FINAL:
                    largest = size - 1
            await trio.sleep(world.random.uniform(0, 0.01))

    with trio.fail_after(120):
        async with trio.open_nursery() as nursery:
            for partition in (0, 1, 2) * 2:
                nursery.start_soon(write_until_refused, partition)


async def stored(world, topic="t"):
    return sum(end for _, end in await spans(world, topic))


@simulated()
async def test_racing_leaders_fill_the_limit_exactly(world):
    await create(world, {RECORDS: 100}, partitions=3)
    assert len({world.leader_of("t", n) for n in range(3)}) == 3
    await commit(world, 0)
    await fill(world)
    assert await stored(world) == 100
    await commit(world, "latest")
    await fill(world)
    assert await stored(world) == 200


@simulated(seeds=1)
async def test_max_waiting_holds_over_the_cluster(world):
    await create(world, {}, partitions=3, topic="q")
    await queues.create(world, {calls.MAX_WAITING: 50})
    await fill(world, "q")
    assert await queues.counts(world) == (50, 0, 0)


@pytest.mark.parametrize("fault", ["kill", "cut_power", "stop"])
@simulated(seeds=1)
async def test_the_limit_holds_through_a_failover(world, fault):
    await create(world, {RECORDS: 200}, partitions=3)
    await commit(world, 0)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(fill, world)
        await world.until(lambda: len(world[1].values("t")) > 15)
        await getattr(world.leader_of("t"), fault)()
    assert await stored(world) == 200


@simulated(seeds=1)
async def test_one_leader_can_use_all_the_room_that_others_have_claimed(world):
    await create(world, {RECORDS: 100}, partitions=3)
    for partition in (1, 2):
        await write(world, 1, partition)
    assert (await write(world, 98)).error_code == 0
    refusal_in(await write(world, 1, 1))


@simulated(seeds=1)
async def test_brokers_seldom_ask_far_from_the_limit_and_never_at_rest(world):
    await create(world, {RECORDS: 100_000}, partitions=3)
    asked = []
    for machine in world.machines.values():
        answers = machine.broker.queues._switchboard.answers
        answers[Compare] = lambda call, answer=answers[Compare]: asked.append(call) or answer(call)
    began = trio.current_time()
    for _ in range(100):
        assert (await write(world, 10)).error_code == 0
    await trio.sleep(0.5)
    assert 0 < len(asked) <= 2 * (trio.current_time() - began + 1) < 50
    asked.clear()
    await trio.sleep(10)
    assert not asked


@simulated(seeds=1)
async def test_a_coordinator_that_is_away_makes_the_topic_neither_empty_nor_full(world):
    await create(world, {RECORDS: 10})
    await write(world, 10)
    await commit(world, 10, "quick")
    leader = world.leader_of("t")
    for name in "abcdefgh":
        await commit(world, 4, name)
    await world.until(world.is_healthy)
    await write(world, 1)
    away = next(each for each in world.machines.values() if each is not leader)
    assert any(world.state(GROUPS_TOPIC, n).leader == away.id for n in range(16))
    away.freeze()
    async with world.wire(leader) as wire:

        async def outcome(count):  # With acks=1, as the frozen broker is a follower too.
            return (await wire.produced(await wire.send(produce_request("t", records(count), acks=1)))).error_code

        await trio.sleep(2.1)
        assert await outcome(3) == ErrorCode.NONE
        assert await outcome(1) in (TRY_AGAIN, FINAL)


@simulated(seeds=1)
async def test_drops_are_shared_out_and_their_count_survives_a_failover(world):
    await create(world, {RECORDS: 30, POLICY: "drop-oldest"}, partitions=3)
    async with trio.open_nursery() as nursery:
        for partition, count in enumerate((60, 30)):
            nursery.start_soon(write, world, count, partition)
    await until_held(world, 30)
    await trio.sleep(2)
    assert (await spans(world), (await describe(world)).dropped) == ([(40, 60), (20, 30), (0, 0)], 60)
    old = world.leader_of("t")
    await old.wipe()
    await world.until(lambda: world.leader_of("t") not in (None, old))
    await write(world, 5)
    await until_held(world, 30)
    await old.start()
    await world.until(lambda: world.is_healthy() and world.leader_of("t") is old)
    assert (await describe(world)).dropped == 65
