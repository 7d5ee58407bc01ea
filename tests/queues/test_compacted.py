"""A queue over a compacted topic."""

from logbroker.wire.jobs import Verdict
from tests.queues.steps import counts, create, put, worker
from tests.replication.stories import EAGER
from tests.simulation.world import simulated
from tests.support.compacted import log_on


@simulated(brokers=1, seeds=1)
async def test_a_job_that_compaction_removes_is_dropped_whether_or_not_it_has_been_tried(world):
    async with world.client() as client:
        await client.create_topic("q", partitions=1, settings=EAGER)
    await create(world)
    await put(world, b"tried", key=b"a")
    async with worker(world) as one:
        assert await one.settle(await one.take(), Verdict.RELEASE) == [0]
    for key, value in (b"b", b"untried"), (b"a", b"a2"), (b"c", b"c1"), (b"b", b"b2"):
        await put(world, value, key=key)
    await world.until(lambda: log_on(world[1], "q").cleaning.clean_offset == 5)
    await world[1].stop()
    await world[1].start()
    async with worker(world) as one:
        jobs = await one.take(wait_s=10) + await one.take(wait_s=10)
        assert [job.value for job in jobs] == [b"a2", b"c1", b"b2"]
        await one.settle(jobs)
    assert await counts(world) == (0, 0, 0)
