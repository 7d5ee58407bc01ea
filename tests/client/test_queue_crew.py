"""A worker's locks, size and share of a cluster. These run in simulated time, where minutes cost nothing."""

import pytest
import trio

import logbroker
from logbroker.client.connection import Connection
from logbroker.client.errors import UnavailableError
from logbroker.server import connection
from logbroker.wire.jobs import Verdict
from logbroker.wire.own import read_body
from logbroker.wire.queue_calls import Acknowledgement, SettleJobs
from tests.client.queue_steps import counts, letters, put_all, worked, working
from tests.simulation.world import simulate, simulated


class Sleeper:
    """A handler whose job's value is how long it takes."""

    def __init__(self):
        self.started, self.ended, self.cancelled = [], [], []

    async def __call__(self, job):
        self.started.append(job)
        try:
            await trio.sleep(job.value)
        except trio.Cancelled:
            self.cancelled.append(job)
            raise
        self.ended.append(job)


def attempts(jobs):
    return [job.attempt for job in jobs]


def told(world, words):
    return any(words in line for line in world.journal)


def spoil_first_settling(monkeypatch, fault):
    """`fault` is given the step that sends the request and reads its reply."""
    call, faults = Connection.call, [fault]

    def spoiled(self, request):
        is_due = faults and getattr(request, "name", None) == SettleJobs.name
        return faults.pop()(lambda: call(self, request)) if is_due else call(self, request)

    monkeypatch.setattr(Connection, "call", spoiled)


async def spread_queue(lb, **settings):
    await lb.create_topic("q", partitions=3)
    await lb.create_queue("q", **settings)
    return lb.queue("q")


@simulated(seeds=1, brokers=1)
async def test_a_job_keeps_its_lock_and_its_connection_however_long_it_runs(world, monkeypatch):
    monkeypatch.setattr(connection, "IDLE_TIMEOUT_S", 8)
    async with world.client() as lb:
        await lb.create_queue("q", visibility=20)
        await lb.queue("q").put(70)
        await lb.queue("q").work(handler := Sleeper(), until_empty=True)
        assert attempts(handler.started) == attempts(handler.ended) == [1]


@simulated(seeds=1, brokers=1)
async def test_stopping_finishes_what_it_can_and_releases_the_rest(world):
    async with world.client() as lb:
        await lb.create_queue("q", retry_after=0)
        queue, handler = lb.queue("q"), Sleeper()
        await put_all(queue, [3, 100, 0])
        async with working(queue, handler, workers=2, grace=5):
            await world.until(lambda: len(handler.started) == 2)
            stopped_at = trio.current_time()
        assert 5 <= trio.current_time() - stopped_at < 6
        assert [job.value for job in handler.ended] == [3]
        assert sorted((job.value, job.attempt) for job in await worked(queue)) == [(0, 1), (100, 2)]


@simulated(seeds=1, brokers=1)
async def test_a_job_that_comes_while_stopping_is_given_back_unused(world):
    async with world.client() as lb:
        queue, handler = lb.queue("q"), Sleeper()
        await queue.put(0)
        async with working(queue, handler):
            await world.until(lambda: handler.ended)
            await trio.sleep(0.2)
            world.nursery.start_soon(queue.put, 1)
        assert len(handler.started) == 1
        assert attempts(await worked(queue)) == [1]


@simulated(seeds=2, brokers=1)
async def test_a_worker_that_is_cut_off_stops_before_another_starts(world):
    async with world.client("near") as near, world.client("far") as far:
        await near.create_queue("q", visibility=3)
        await near.queue("q").put(100)
        async with working(far.queue("q"), handler := Sleeper()):
            await world.until(lambda: handler.started)
            await trio.sleep(2)
            world.cut(["far"], [world[1].host])
            seen = []

            async def take_over(job):
                seen.append((job.attempt, len(handler.cancelled)))

            await near.queue("q").work(take_over, until_empty=True)
            assert seen == [(2, 1)]
            assert told(world, "lost the lock on job q:0:0")
            world.heal()
            await near.queue("q").put(0)
            await world.until(lambda: handler.ended)


@simulated(seeds=3, brokers=1)
async def test_a_broken_connection_cancels_the_attempt_and_the_next_is_settled_by_itself(world):
    async with world.client() as lb:
        await lb.queue("q").put(5)
        async with working(lb.queue("q"), handler := Sleeper(), workers=2):
            await world.until(lambda: handler.started)
            world.network.break_connections("client")
            await trio.sleep(2)
            assert (attempts(handler.cancelled), await counts(lb, "q")) == ([1], (0, 0, 1, 0))
        assert (attempts(handler.ended), await counts(lb, "q")) == ([2], (0, 0, 0, 0))


@pytest.mark.parametrize("trouble", ["late", "repeated"])
@simulated(seeds=1, brokers=1)
async def test_an_older_attempts_verdict_never_settles_a_newer_one(world, monkeypatch, trouble):
    async def arrive_late(send):
        await trio.sleep(4)
        return await send()

    async def arrive_twice(send):
        await send()
        await trio.sleep(0.5)
        await send()
        raise UnavailableError("the reply was lost")

    async def handle(job):
        if job.attempt == 1:
            raise logbroker.Reject if trouble == "late" else OSError
        await sleeper(job)

    async with world.client() as lb:
        await lb.create_queue("q", visibility=3, retry_after=0)
        await lb.queue("q").put(4)
        spoil_first_settling(monkeypatch, arrive_late if trouble == "late" else arrive_twice)
        sleeper = Sleeper()
        await lb.queue("q").work(handle, until_empty=True)
        assert (attempts(sleeper.ended), await counts(lb, "q")) == ([2], (0, 0, 0, 0))


@simulated(seeds=1, brokers=1)
async def test_a_pause_of_the_broker_past_the_time_out_of_a_request_frees_no_job(world):
    async with world.client(timeout_s=10) as lb:
        await lb.create_queue("q", visibility=120)
        await lb.queue("q").put(40)
        async with working(lb.queue("q"), handler := Sleeper(), workers=2):
            await world.until(lambda: handler.started)
            world[1].freeze()
            await trio.sleep(14)
            world[1].thaw()
            await world.until(lambda: handler.ended)
        assert attempts(handler.started) == [1]


@pytest.mark.parametrize("fault", ["kill", "cut_power", "stop", "isolate"])
@simulated(seeds=1)
async def test_jobs_run_once_through_a_failover(world, fault):
    async with world.client() as lb:
        queue, handler = lb.queue("q"), Sleeper()
        await put_all(queue, [1, 2, 45])
        async with working(queue, handler, workers=4):
            await world.until(lambda: len(handler.started) == 3)
            old = world.leader_of("q")
            world.isolate(old) if fault == "isolate" else await getattr(old, fault)()
            await queue.put(0)
            await world.until(lambda: len(handler.ended) == 4)
        assert attempts(handler.started) == [1] * 4
        assert await counts(lb, "q") == (0, 0, 0, 0)


@simulated(seeds=1)
async def test_a_call_is_answered_through_a_failover(world):
    async def double(job):
        await trio.sleep(job.value)
        return 2 * job.value

    async with world.client() as lb, working(lb.queue("q"), double), trio.open_nursery() as nursery:
        assert await lb.queue("q").call(0, timeout=30) == 0
        nursery.start_soon(world.leader_of("q").kill)
        assert await lb.queue("q").call(3, timeout=60) == 6


@simulated(seeds=1)
async def test_a_backlog_on_every_broker_is_taken_evenly_and_no_faster_than_it_starts(world):
    async with world.client() as lb:
        queue, handler = await spread_queue(lb), Sleeper()
        await queue.fan_out(2, map(str, range(60)))
        async with working(queue, handler, workers=2):
            while len(handler.ended) < 18:
                assert (await lb.describe_queue("q")).running <= 2
                await trio.sleep(0.3)
        assert min([job.partition for job in handler.ended].count(each) for each in range(3)) >= 4


@simulated(seeds=1)
async def test_jobs_beyond_the_slots_are_given_back_and_the_highest_lane_starts_first(world):
    async with world.client() as lb:
        await lb.create_topic("low", partitions=3)
        await lb.create_topic("high", partitions=3)
        await lb.create_queue("q", topics=["high", "low"])
        queue, handler = lb.queue("q"), Sleeper()
        for first_takes, total in [(5, 3), (0.6, 6)]:
            async with working(queue, handler), lb.producer() as producer:
                await trio.sleep(2.1)  # It is idle, so it has just asked every broker for a job.
                for partition, (topic, takes) in enumerate([("low", first_takes), ("low", 0), ("high", 0)]):
                    leader = next(n for n in range(3) if world.leader_of(topic, n) is world[partition + 1])
                    await (await producer.send(topic, takes, partition=leader)).wait()
                    await trio.sleep(0.1)
                assert await counts(lb, "q") == (0, 0, 3, 0)
                if first_takes == 5:
                    await trio.sleep(2)
                    assert await counts(lb, "q") == (2, 0, 1, 0)
                await world.until(lambda total=total: len(handler.ended) >= total)
        assert [job.topic for job in handler.ended[3:]] == ["low", "high", "low"]
        assert attempts(handler.started) == [1] * 6


@simulated(seeds=1, brokers=1)
async def test_a_crew_grows_with_the_backlog_and_shrinks_when_idle(world):
    async with world.client() as lb:
        queue, handler = lb.queue("q"), Sleeper()
        async with working(queue, handler, workers=(1, 32)):
            await queue.put(8)
            await trio.sleep(3)
            assert queue.workers == 1
            await queue.fan_out(2, map(str, range(100)))
            await trio.sleep(0.5)
            assert (queue.workers, len(handler.started), await counts(lb, "q")) == (32, 32, (69, 0, 32, 0))
            await world.until(lambda: len(handler.ended) == 101)
            await world.until(lambda: queue.workers == 1, timeout_s=5)
        assert queue.workers == 0


@simulated(seeds=1)
async def test_until_empty_waits_for_retries_and_for_other_workers(world):
    async def fail(job):
        raise OSError("down")

    async with world.client() as lb:
        queue, other = await spread_queue(lb, attempts=3, retry_after=2), Sleeper()
        await queue.put(15)
        async with working(queue, other):
            await world.until(lambda: other.started)
            await queue.fan_out(0, ["a", "b", "c"])
            await queue.work(fail, until_empty=True)
            assert len(other.ended) == 1
        assert [letter.attempts for letter in await letters(queue)] == [3, 3, 3]
        assert await queue.redrive() == 3
        assert sorted(job.target for job in await worked(queue)) == ["a", "b", "c"]


@simulated(seeds=1, brokers=1)
async def test_a_put_follows_settings_that_another_client_changes(world):
    async with world.client() as lb, world.client("admin") as admin:
        await lb.queue("q").put(0)
        await admin.configure_queue("q", topics=["new", "q"])
        await trio.sleep(1.1)
        assert (await lb.queue("q").put(1)).id == "new:0:0"


def test_the_same_seed_gives_the_same_story():
    async def story(world):
        async def handle(job):
            events.append((trio.current_time(), job.partition, job.offset))

        async with world.client() as lb:
            queue, events = await spread_queue(lb), []
            async with working(queue, handle, workers=(1, 4)):
                await queue.fan_out(None, map(str, range(30)))
                await queue.call(None, timeout=30)
            return events

    assert simulate(1, story) == simulate(1, story) != []


@simulated(seeds=1, brokers=1)
async def test_neighbours_are_settled_as_one_range_and_a_lost_lock_in_it_spoils_no_other(world, monkeypatch):
    call, ranges = Connection.call, []

    async def taking_one_back_first(self, request):
        if getattr(request, "name", None) == SettleJobs.name:
            body = read_body(request.body, SettleJobs)
            ranges.append([(said.first, said.last) for _, _, said in body.entries])
            if len(ranges) == 1:
                entry = (*body.entries[0][:2], Acknowledgement(2, 2, Verdict.RELEASE))
                await call(self, SettleJobs("q", body.worker, [entry]).request())
        return await call(self, request)

    monkeypatch.setattr(Connection, "call", taking_one_back_first)
    async with world.client() as lb:
        await lb.create_queue("q")
        await put_all(lb.queue("q"), range(5))
        ran, together = [], trio.Event()

        async def handler(job):
            ran.append((job.offset, job.attempt))
            if len(ran) == 5:
                together.set()
                await trio.lowlevel.checkpoint()
            else:
                await together.wait()

        await lb.queue("q").work(handler, workers=5, until_empty=True)
        assert ranges[:2] == [[(0, 4)], [(offset, offset) for offset in range(5)]]
        assert sorted(ran) == [(0, 1), (1, 1), (2, 1), (2, 2), (3, 1), (4, 1)]
        assert sum("lost the lock" in line for line in world.journal) == 1
