"""A queue over several brokers, in simulated time."""

from bisect import bisect_left

import pytest
import trio

from logbroker.coordinators.queues.peer_calls import PEER_CALLS
from logbroker.wire import queue_calls as calls
from logbroker.wire.errors import ErrorCode
from logbroker.wire.jobs import Verdict
from logbroker.wire.own import OwnRequest
from tests.queues.steps import counts, create, dead_letters, put, worker
from tests.replication.stories import next_leader
from tests.simulation.world import simulated


@pytest.mark.parametrize("fault", ["stop", "kill", "cut_power"])
@simulated(seeds=2)
async def test_a_new_leader_knows_every_job(world, fault):
    await create(world, {calls.RETRY_AFTER_MS: 20_000})
    await put(world, b"done", b"failed", b"held", b"fresh")
    old = world.leader_of("q")
    async with worker(world, machine=old) as before:
        done, failed, held = await before.take(3, wait_s=10)
        await before.settle([done])
        await before.settle([failed], Verdict.RELEASE)
        await getattr(old, fault)()
    new = await next_leader(world, old, "q")
    async with worker(world, "other", new) as other, worker(world, machine=new) as after:
        assert await other.values(wait_s=15) == [b"fresh"]
        assert await after.settle([held], Verdict.REJECT) == [0]
        assert [(job.value, job.attempt) for job in await other.take(wait_s=60)] == [(b"failed", 2)]
    assert [letter.value for letter in await dead_letters(world)] == [b"held"]


@simulated(seeds=2)
async def test_a_deposed_leader_hands_out_nothing_and_confirms_nothing(world):
    await create(world)
    await put(world, b"a", b"b")
    old = world.leader_of("q")
    async with worker(world, "stale", old) as stale:
        held = await stale.take(1, wait_s=10)
        world.isolate(old)
        async with worker(world, "fresh", await next_leader(world, old, "q")) as fresh:
            assert await fresh.values(wait_s=20) == [b"b"]
        assert await stale.take() == []
        assert await stale.settle(held) != [0]


@simulated(seeds=2)
async def test_the_rate_holds_over_all_brokers(world):
    async with world.client() as lb:
        await lb.create_topic("q", partitions=3)
    await create(world, {calls.RATE: 100})
    for partition in range(3):
        await put(world, *[b"x"] * (100 + 100 * partition), partition=partition)
    times = []

    async def work(machine):
        async with worker(world, f"w{machine.id}", machine) as each:
            while jobs := await each.take(20, wait_s=3):
                times.extend([trio.current_time()] * len(jobs))
                await each.settle(jobs)

    async with trio.open_nursery() as nursery:
        for machine in world.machines.values():
            nursery.start_soon(work, machine)
    assert await counts(world) == (0, 0, 0)
    assert max(bisect_left(times, time + 1) - at for at, time in enumerate(times)) <= 100
    assert times[-1] - times[0] < 6.5


@simulated(seeds=2)
async def test_a_higher_lane_on_another_broker_is_heeded_within_a_second(world):
    await create(world, lanes=["live", "backfill"])
    assert world.leader_of("live") is not world.leader_of("backfill")
    await put(world, *[b"old"] * 500, topic="backfill")
    served = []

    async def work(topic):
        async with worker(world, topic, world.leader_of(topic)) as each:
            while True:
                if await each.values(1, wait_s=30):
                    served.append((topic, trio.current_time()))
                await trio.sleep(0.05)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(work, "live")
        nursery.start_soon(work, "backfill")
        await trio.sleep(2)
        await put(world, *[b"new"] * 100, topic="live")
        await trio.sleep(10)
        nursery.cancel_scope.cancel()
    live, backfill = ([time for each, time in served if each == topic] for topic in ("live", "backfill"))
    assert len(live) == 100
    assert backfill[0] < live[0]
    assert not [time for time in backfill if live[0] + 1 < time < live[-2]]
    assert [time for time in backfill if live[-1] < time < live[-1] + 1]


@simulated(seeds=1)
async def test_a_backfill_gets_the_rate_that_a_trickle_of_live_work_leaves(world):
    served = []

    async def work(machine):
        async with worker(world, f"w{machine.id}", machine) as each:
            while True:
                served.extend(await each.values(20, wait_s=30))

    async with world.client() as lb, lb.producer() as producer:
        for lane in (lanes := ["live", "backfill"]):
            await lb.create_topic(lane, partitions=3)
        await create(world, {calls.RATE: 100}, lanes)
        for partition in range(3):
            await put(world, *[b"old"] * 300, topic="backfill", partition=partition)
        async with trio.open_nursery() as nursery:
            for machine in world.machines.values():
                nursery.start_soon(work, machine)
            for number in range(150):
                await producer.send("live", b"new", partition=number % 3)
                await trio.sleep(1 / 30)
            nursery.cancel_scope.cancel()
    assert served.count(b"new") >= 140
    assert len(served) >= 0.85 * 500


async def test_a_client_cannot_make_a_brokers_call(wire):
    for call in PEER_CALLS:
        assert (await wire.call(OwnRequest(call.name), 0)).error_code == ErrorCode.CLUSTER_AUTHORIZATION_FAILED
