"""A queue with lanes and a rate on three real brokers, through a kill and a stop."""

import trio

import logbroker
from logbroker.client.background import plain_nursery
from tests.client.queue_steps import counts, letters, working
from tests.support.cluster import ClusterProcess
from tests.support.local import eventually

JOBS = 240
HOPELESS = set(range(0, JOBS, 20))


async def test_each_job_ends_done_or_dead_though_brokers_go_away(tmp_path):
    done, may_fail = set(), trio.Event()

    async def handle(job):
        if job.value in HOPELESS:
            await may_fail.wait()  # So that it is held while the brokers go.
            raise logbroker.Reject("hopeless")
        done.add(job.value)
        return job.value * 2

    with ClusterProcess(tmp_path) as cluster, trio.fail_after(90):
        async with logbroker.connect(cluster.bootstrap) as lb:
            for lane in (lanes := ["live", "backfill"]):
                await lb.create_topic(lane, partitions=3)
            await lb.create_queue("q", topics=lanes, rate=100, visibility=3, attempts=20)
            queue = lb.queue("q")

            async def put(number):
                await queue.put(number, key=str(number), topic=lanes[number % 3 > 0])

            async def put_and_await(numbers):
                enough = len(done) + len(numbers) // 4
                async with plain_nursery() as nursery:
                    for number in numbers:
                        nursery.start_soon(put, number)
                await eventually(lambda: len(done) >= enough)

            async with working(queue, handle, workers=16), working(queue, handle, workers=(0, 4)):
                await put_and_await(range(JOBS // 2))
                cluster.brokers[1].kill()
                await trio.to_thread.run_sync(cluster.brokers[1].start)
                await put_and_await(range(JOBS // 2, JOBS))
                await trio.to_thread.run_sync(cluster.brokers[2].stop)
                may_fail.set()
                assert await queue.call(JOBS, timeout=60) == 2 * JOBS
                await queue.work(handle, until_empty=True)
            assert done == set(range(JOBS + 1)) - HOPELESS
            assert {(letter.value, letter.error) for letter in await letters(queue)} == {
                (number, "Reject: hopeless") for number in HOPELESS
            }
            assert (await counts(lb, "q"))[:3] == (0, 0, 0)
