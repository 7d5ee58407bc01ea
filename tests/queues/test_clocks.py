"""Locks and waits when clocks are wrong, or the broker is slow."""

import pytest
import trio

from logbroker.wire import jobs as names
from logbroker.wire import queue_calls as calls
from logbroker.wire.jobs import Verdict
from tests.queues.steps import counts, create, dead_letters, put, worker
from tests.replication.stories import next_leader
from tests.simulation.world import simulated

alone = simulated(brokers=1, seeds=1)
HOUR_MS = 3_600_000


@pytest.mark.parametrize("jump_ms", [HOUR_MS, -HOUR_MS])
@alone
async def test_a_jump_of_the_clock_neither_ends_a_lock_nor_makes_it_endless(world, jump_ms):
    await create(world, {calls.VISIBILITY_MS: 10_000})
    await put(world, b"a")
    async with worker(world, "holder") as holder, worker(world, "other") as other:
        await holder.take()
        world[1].clock_offset_ms = jump_ms
        assert await other.take(wait_s=9) == []
        assert await other.values(wait_s=10) == [b"a"]


@pytest.mark.parametrize("verdict", [Verdict.RELEASE, Verdict.RETURN])
@alone
async def test_a_clock_that_is_put_back_does_not_strand_a_retry(world, verdict):
    await create(world)
    await put(world, b"delayed", headers={names.NOT_BEFORE: str(world.now_ms() + 2 * HOUR_MS)})
    await put(world, b"a")
    world[1].clock_offset_ms = HOUR_MS
    async with worker(world) as each:
        await each.settle(await each.take(), verdict)
        world[1].clock_offset_ms = 0
        assert await each.values(wait_s=3) == [b"a"]
    assert await counts(world) == (0, 1, 0)


@alone
async def test_a_clock_that_is_put_back_does_not_strand_combined_jobs(world):
    await create(world, {calls.COMBINE_MS: 2000})
    world[1].clock_offset_ms = HOUR_MS
    await put(world, b"a1", key="a")
    await trio.sleep(0.1)
    world[1].clock_offset_ms = 0
    await put(world, b"a2", key="a")
    async with worker(world) as each:
        assert await each.values(wait_s=5) == [b"a2"]
        await put(world, b"b1", b"b2", key="b")  # The log's times of arrival never go back.
        assert await each.values(wait_s=5) == [b"b2"]


@pytest.mark.parametrize("skew_ms", [HOUR_MS, -HOUR_MS])
@simulated(seeds=1)
async def test_a_new_leader_with_another_clock_keeps_locks_and_makes_retries(world, skew_ms):
    await create(world, {calls.RETRY_AFTER_MS: 5000})
    await put(world, b"held", b"failed")
    old = world.leader_of("q")
    for machine in world.machines.values():
        machine.clock_offset_ms = 0 if machine is old else skew_ms
    async with worker(world, machine=old) as before:
        held, failed = await before.take(wait_s=10)
        await before.settle([failed], Verdict.RELEASE)
        await old.stop()
    new = await next_leader(world, old, "q")
    async with worker(world, "other", new) as other, worker(world, machine=new) as after:
        assert await other.values(wait_s=15) == [b"failed"]
        assert await after.settle([held]) == [0]


@alone
async def test_a_lock_that_ran_out_while_the_only_broker_was_down_is_over(world):
    await create(world)
    await put(world, b"a")
    async with worker(world) as each:
        await each.take()
        await world[1].kill()
    await trio.sleep(40)
    await world[1].start()
    async with worker(world, "other") as other:
        assert await other.values(wait_s=5) == [b"a"]


@alone
async def test_a_pause_that_ends_just_after_a_lock_does_not_expire_it(world):
    await create(world, {calls.VISIBILITY_MS: 5000})
    await put(world, b"a")
    async with worker(world) as patient:
        held = await patient.take()
        await trio.sleep(0.1)
        world[1].freeze()
        await trio.sleep(5.2)
        world[1].thaw()
        await trio.sleep(0.1)
        assert await patient.settle(held) == [0]


@alone
async def test_a_lock_runs_from_when_the_job_leaves_and_not_while_a_slow_disk_holds_it_back(world):
    await create(world, {calls.VISIBILITY_MS: 500, calls.ATTEMPTS: 2})
    await put(world, b"a")
    assert await counts(world) == (1, 0, 0)
    world[1].disk.delay = lambda: 1.4
    got = []

    async def work(name):
        async with worker(world, name) as each:
            jobs = await each.take(wait_s=4)
            await trio.sleep(0.4)
            got.extend(zip([job.attempt for job in jobs], await each.settle(jobs), strict=True))

    async with trio.open_nursery() as nursery:
        nursery.start_soon(work, "one")
        nursery.start_soon(work, "two")
    assert got == [(1, 0)]
    assert await dead_letters(world) == []
