"""The lag of queues, on simulated brokers."""

import pytest
import trio

from logbroker.wire.jobs import NOT_BEFORE, Verdict
from tests.lag.steps import about, fill, lag_of, settled_lag
from tests.queues.steps import put, worker
from tests.simulation.world import simulated


@simulated(brokers=1, seeds=1)
async def test_a_job_is_not_late_until_it_is_due(world):
    async with world.client() as lb:
        await lb.create_queue("q", topics="t", retry_after=100, max_retry_after=100)
        await fill(lb, 1, timestamp=world.now_ms(), headers={NOT_BEFORE: b"%d" % (world.now_ms() + 100_000)})
        await trio.sleep(90)
        assert ((lag := await lag_of(lb, "q")).kind, lag.state, lag.depth, lag.age_s) == ("queue", "idle", 0, 0)
        await trio.sleep(30)
        assert ((lag := await lag_of(lb, "q")).depth, lag.age_s, lag.event_age_s) == about(1, 20, 120)
        async with worker(world) as hand:
            jobs = await hand.take()
            assert ((lag := await lag_of(lb, "q")).depth, lag.age_s, lag.members) == (1, 0, 1)
            await hand.settle(jobs, Verdict.RELEASE)
        await trio.sleep(90)
        assert (await lag_of(lb, "q")).depth == 0
        await trio.sleep(90)
        assert (await lag_of(lb, "q")).state == "stalled"


@simulated(brokers=1, seeds=1)
async def test_a_job_whose_worker_died_keeps_its_age(world):
    async with world.client() as lb:
        await lb.create_queue("q", topics="t")
        await fill(lb, 1)
        async with worker(world) as hand:
            await hand.take(wait_s=5)
            await trio.sleep(19)
        await trio.sleep(1)
        assert ((lag := await lag_of(lb, "q")).depth, lag.age_s) == about(1, 20)


@simulated(brokers=1, seeds=1)
async def test_a_partition_that_waits_its_turn_is_not_stuck_but_a_starved_lane_is(world):
    async with world.client() as lb:
        await lb.create_topic("t", partitions=2)
        await lb.create_queue("q", topics=["t", "u"])
        for partition in (0, 1):
            await fill(lb, 100, partition=partition)
            await trio.sleep(2)
        await put(world, b"low", topic="u")
        async with worker(world) as hand:
            for _ in range(70):
                await hand.values(1)
                await trio.sleep(1)
            high, low = await lb.lag("q")
        assert (high.state, high.depth, low.state, low.depth) == ("draining", 130, "stalled", 1)
        assert (high.out_per_s, high.eta_s) == about(1, 130)
        await trio.sleep(7)
        high, _ = await lb.lag("q")
        assert (high.state, high.eta_s, high.members) == ("falling-behind", None, 0)


@simulated(brokers=1, seeds=1)
async def test_only_matching_records_count(world):
    async with world.client() as lb:
        await lb.create_queue("q", topics="t", match="yes")
        await fill(lb, 80, key="no")
        await trio.sleep(5)
        await fill(lb, 20, key="yes")
        await trio.sleep(3)
        assert ((lag := await lag_of(lb, "q")).depth, lag.in_per_s, lag.age_s) == about(20, 2, 3)


@pytest.mark.parametrize("fault", ["stop", "kill"])
@simulated(seeds=1)
async def test_a_new_leader_knows_the_pace_and_the_losses(world, fault):
    async with world.client() as lb:
        await lb.create_queue("q", topics="t")
        await fill(lb, 3000)
        await lb.trim_topic("t", 1500)
        assert ((lag := await lag_of(lb, "q")).depth, lag.lost) == (1500, 1500)
        async with worker(world, machine=world.leader_of("t")) as hand:
            for _ in range(20):
                await trio.sleep(1)
                await hand.values(10)
        await getattr(world.leader_of("t"), fault)()
        lag = await settled_lag(lb, "q")
        assert (lag.state, lag.depth, lag.lost) == ("draining", 1300, 1500)
        assert (lag.out_per_s,) == about(10)
