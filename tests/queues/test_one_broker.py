"""What the broker promises of a queue, in simulated time."""

from itertools import pairwise

import pytest
import trio

from logbroker.wire import jobs as names
from logbroker.wire import queue_calls as calls
from logbroker.wire.batch import build_batch
from logbroker.wire.errors import ErrorCode, KafkaError
from logbroker.wire.jobs import Verdict
from logbroker.wire.topic_names import QUEUES_TOPIC
from tests.queues.steps import admin, counts, create, dead_letters, put, worker
from tests.simulation.world import simulated

alone = simulated(brokers=1, seeds=1)
NOT_HELD = [ErrorCode.INVALID_RECORD_STATE]


@alone
async def test_one_batch_is_spread_over_workers_and_each_job_is_settled_alone(world):
    await create(world)
    await put(world, b"a", b"b", b"c")
    async with worker(world, "one") as one, worker(world, "two") as two:
        first, rest = await one.take(1), await two.take()
        assert [job.value for job in first + rest] == [b"a", b"b", b"c"]
        assert await two.settle(first) == NOT_HELD
        assert await two.settle(rest[1:]) == [0]
        assert await counts(world) == (0, 0, 2)


@alone
async def test_an_idle_worker_is_woken_by_the_append(world):
    await create(world)
    async with worker(world) as idle, trio.open_nursery() as nursery:
        assert await idle.take(wait_s=0) == []
        nursery.start_soon(put, world, b"a")
        with trio.fail_after(0.5):
            assert await idle.values(wait_s=60) == [b"a"]


@alone
async def test_a_lock_lasts_while_it_is_renewed_and_then_expires(world):
    await create(world, {calls.VISIBILITY_MS: 5000})
    await put(world, b"a")
    async with worker(world, "slow") as slow, worker(world, "other") as other:
        held = await slow.take()
        for _ in range(3):
            assert await other.take(wait_s=4) == []
            assert await slow.settle(held, Verdict.RENEW) == [0]
        renewed_at = trio.current_time()
        (job,) = await other.take(wait_s=60)
        assert (job.attempt, round(trio.current_time() - renewed_at)) == (2, 5)
        assert await slow.settle(held) == NOT_HELD


@alone
async def test_a_pause_of_the_broker_expires_no_lock(world):
    await create(world, {calls.VISIBILITY_MS: 5000})
    await put(world, b"a")
    async with worker(world) as patient:
        held = await patient.take()
        world[1].freeze()
        await trio.sleep(3.5)
        world[1].thaw()
        await trio.sleep(0.5)
        assert await patient.settle(held, Verdict.RENEW) == [0]
        await trio.sleep(3)
        world[1].freeze()
        await trio.sleep(3.5)
        world[1].thaw()
        await trio.sleep(0.5)
        assert await patient.settle(held) == [0]


@alone
async def test_a_job_that_kills_its_workers_is_freed_at_once_and_runs_out_of_attempts(world):
    await create(world, {calls.ATTEMPTS: 3})
    await put(world, b"poison", key="k", headers={"mine": "kept"})
    for attempt in (1, 2, 3):
        async with worker(world, f"victim{attempt}") as victim:
            assert [job.attempt for job in await victim.take(wait_s=0.2)] == [attempt]
    await trio.sleep(0.2)
    (letter,) = await dead_letters(world)
    facts = dict(letter.headers)
    assert (letter.key, letter.value, facts["mine"]) == ("k", b"poison", b"kept")
    wanted = (
        names.DEAD_QUEUE,
        names.DEAD_TOPIC,
        names.DEAD_PARTITION,
        names.DEAD_OFFSET,
        names.DEAD_ATTEMPTS,
        names.DEAD_ERROR,
    )
    assert [facts[name] for name in wanted] == [b"q", b"q", b"0", b"0", b"3", b"its worker went away"]
    assert await counts(world) == (0, 0, 0)


@alone
async def test_retries_double_up_to_the_cap_and_end_with_the_last_error(world):
    await create(world, {calls.ATTEMPTS: 6, calls.MAX_RETRY_AFTER_MS: 5000})
    await put(world, b"a")
    times = []
    async with worker(world) as failing:
        while jobs := await failing.take(wait_s=10):
            times.append(trio.current_time())
            await failing.settle(jobs, Verdict.RELEASE, f"failure {jobs[0].attempt}")
    for (earlier, later), wait_s in zip(pairwise(times), [1, 2, 4, 5, 5], strict=True):
        assert wait_s <= later - earlier <= 1.1 * wait_s + 0.05
    assert dict((await dead_letters(world))[0].headers)[names.DEAD_ERROR] == b"failure 6"


@alone
async def test_jobs_that_wait_for_a_retry_or_a_time_hold_up_nothing(world):
    await create(world, {calls.RETRY_AFTER_MS: 3_600_000})
    await put(world, b"later", headers={names.NOT_BEFORE: str(world.now_ms() + 20_000)})
    await put(world, *[b"fails"] * 5000, b"next")
    async with worker(world) as each:
        while (jobs := await each.take(1000))[-1].value != b"next":
            await each.settle(jobs, Verdict.RELEASE)
        await each.settle(jobs[:-1], Verdict.RELEASE)
        await each.settle(jobs[-1:])
        assert await counts(world) == (0, 5001, 0)
        assert await each.values(wait_s=15) == []
        assert await each.values(wait_s=15) == [b"later"]


@alone
async def test_a_job_that_is_given_back_keeps_its_attempt_and_its_place(world):
    await create(world)
    await put(world, b"a", b"b")
    async with worker(world) as each:
        await each.settle(await each.take(1), Verdict.RETURN)
        assert [(job.value, job.attempt) for job in await each.take(1)] == [(b"a", 1)]


@pytest.mark.parametrize("fault", ["stop", "cut_power"])
@alone
async def test_all_that_was_confirmed_survives_a_restart(world, fault):
    await create(world, {calls.RETRY_AFTER_MS: 20_000, calls.VISIBILITY_MS: 60_000})
    await put(world, b"done", b"failed", b"held", b"fresh")
    async with worker(world) as before:
        done, failed, held = await before.take(3)
        await before.settle([done])
        await before.settle([failed], Verdict.RELEASE)
        failed_at = trio.current_time()
        await getattr(world[1], fault)()
    await world[1].start()
    async with worker(world, "other") as other, worker(world) as after:
        assert await other.values(wait_s=10) == [b"fresh"]
        assert await after.settle([held]) == [0]
        assert [(job.value, job.attempt) for job in await other.take(wait_s=60)] == [(b"failed", 2)]
        assert 19.9 < trio.current_time() - failed_at < 22.1


@alone
async def test_a_lower_lane_gets_only_what_is_left(world):
    await create(world, lanes=["live", "backfill"])
    await put(world, *[b"old"] * 3, topic="backfill")
    await put(world, *[b"new"] * 2, topic="live")
    async with worker(world) as each:
        served = [await each.values(1) for _ in range(3)]
        await put(world, b"newer", topic="live")
        served += [await each.values(1) for _ in range(3)]
    assert served == [[b"new"], [b"new"], [b"old"], [b"newer"], [b"old"], [b"old"]]


@alone
async def test_each_queue_on_a_topic_gets_its_own_copy_of_what_matches(world):
    patterns = {"alarms": "farm.*.alarm", "farms": "farm.#", "all": ""}
    for name, pattern in patterns.items():
        await create(world, {calls.MATCH: pattern}, ["events"], name)
    keys = ["farm.1.alarm", "farm", "farm.1.2.alarm", "barn.1.alarm", None]
    for key in keys:
        await put(world, str(key), topic="events", key=key)
    for name, wanted in {"alarms": keys[:1], "farms": keys[:3], "all": keys}.items():
        assert await counts(world, name) == (len(wanted), 0, 0)
        async with worker(world, queue=name) as each:
            assert await each.values() == [str(key).encode() for key in wanted]


@alone
async def test_a_backlog_is_counted_by_the_pattern(world):
    await create(world, {calls.MATCH: "odd"})
    async with world.client() as lb, lb.producer() as producer:
        for number in range(20_000):
            await producer.send("q", b"", key="odd" if number % 2 else "even")
    assert await counts(world) == (10_000, 0, 0)
    assert await admin(world, calls.FindPlace("q", "q", 0, 15_001)) == calls.Place("waiting", 7500, None)


@pytest.mark.parametrize("restart", [False, True])
@alone
async def test_writes_to_a_key_within_the_window_become_one_job(world, restart):
    await create(world, {calls.COMBINE_MS: 10_000})
    await put(world, b"a1", b"a2", key="a")
    await put(world, b"b1", key="b")
    await trio.sleep(2)
    if restart:
        await world[1].cut_power()
        await world[1].start()
    await put(world, b"a3", key="a")
    async with worker(world) as each:
        assert await each.take(wait_s=0) == []
        await trio.sleep(12)
        await put(world, b"a4", key="a")
        assert sorted((job.value, job.headers[names.COUNT]) for job in await each.take()) == [
            (b"a3", b"3"),
            (b"b1", b"1"),
        ]
        assert [(job.value, job.headers[names.COUNT]) for job in await each.take(wait_s=15)] == [(b"a4", b"1")]


@alone
async def test_retention_waits_for_the_last_unsettled_job(world):
    async with world.client() as lb:
        await lb.create_topic("q", settings={"retention.ms": 1000, "segment.ms": 100})
        await create(world, {calls.VISIBILITY_MS: 600_000})
        for value in (b"a", b"b", b"c"):
            await put(world, value)
            await trio.sleep(0.2)

        async def start_offset():
            await trio.sleep(4)
            return (await lb.describe_topic("q")).partitions[0].start_offset

        assert await start_offset() == 0
        async with worker(world) as each:
            first, second, third = await each.take()
            await each.settle([first, third])
            assert await start_offset() == 1
            await each.settle([second])
            assert await start_offset() == 3


@alone
async def test_jobs_that_an_admin_trims_are_passed_over(world):
    await create(world)
    await put(world, b"a", b"b", b"c")
    async with world.client() as lb, worker(world) as each:
        await lb.trim_topic("q", 2)
        assert await each.values() == [b"c"]


@pytest.mark.parametrize("trimmed", [False, True])
@alone
async def test_a_revived_job_returns_to_that_queue_alone(world, trimmed):
    spec = await create(world)
    await create(world, lanes=["q"], name="other")
    await put(world, b"a")
    async with worker(world) as each, worker(world, queue="other") as other, world.client() as lb:
        assert await other.values() == [b"a"]
        await each.settle(jobs := await each.take(), Verdict.REJECT)
        await trio.sleep(0.2)
        if trimmed:
            await lb.trim_topic("q", "latest")
        for _ in range(2):
            await admin(
                world,
                calls.ReviveJobs(spec.name, jobs[0].topic_id, 0, [(0, bytes(build_batch([(1, None, b"a", ())])))]),
            )
        assert await other.take() == []
    await world[1].cut_power()
    await world[1].start()
    async with worker(world) as each:
        assert [(job.offset, job.value, job.attempt) for job in await each.take(wait_s=10)] == [(0, b"a", 1)]


@alone
async def test_a_job_knows_its_place_and_its_wait(world):
    await create(world, {calls.RATE: 10}, lanes=["live", "q"])
    await put(world, *[b"x"] * 100)
    await put(world, *[b"x"] * 30, topic="live")
    assert await admin(world, calls.FindPlace("q", "q", 0, 50)) == calls.Place("waiting", 80, None)
    async with worker(world) as each:
        for _ in range(40):
            await each.values(1)
        place = await admin(world, calls.FindPlace("q", "q", 0, 50))
        assert (place.ahead, round(place.wait_s)) == (40, 4)
        await each.take(1)
        states = [(await admin(world, calls.FindPlace("q", "q", 0, offset))).state for offset in (9, 10, 11)]
        assert states == ["settled", "running", "waiting"]


@alone
async def test_a_deleted_queue_leaves_nothing_for_its_namesake(world):
    await create(world)
    await put(world, b"a")
    async with worker(world) as each:
        assert await each.values() == [b"a"]
        with pytest.raises(KafkaError, match="still has workers"):
            await admin(world, calls.DeleteQueue("q"))
    await trio.sleep(0.1)
    await admin(world, calls.DeleteQueue("q"))
    await create(world)
    await trio.sleep(61)
    assert len(world[1].broker.queues.home._runtime.names()) == 1, QUEUES_TOPIC
    async with worker(world) as each:
        assert await each.values() == [b"a"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (calls.CreateQueue("a b"), "is not a topic name"),
        (calls.CreateQueue("q", ["a", "a"]), "each named once"),
        (calls.CreateQueue("q", ["q.dead"]), "cannot both feed"),
        (calls.CreateQueue("q", ["__consumer_offsets"]), "the broker's own"),
        (calls.CreateQueue("q", settings={calls.DEAD_LETTER: "__share_group_state"}), "the broker's own"),
        (calls.CreateQueue("q", settings={calls.MATCH: "farm*"}), "stand alone"),
        (calls.CreateQueue("q", settings={calls.ATTEMPTS: "0"}), "from 1 to"),
        (calls.CreateQueue("q", settings={"lb.rates": "1"}), "did you mean lb.rate"),
        (calls.TakeJobs("q", "w", 1), "queue 'q' does not exist"),
    ],
)
@alone
async def test_what_makes_no_sense_is_refused_and_creates_nothing(world, call, message):
    with pytest.raises(KafkaError, match=message):
        await admin(world, call)
    assert (world[1].broker.cluster.queues, world[1].broker.cluster.topics) == ({}, {})


@alone
async def test_a_take_keeps_to_the_partition_of_the_oldest_job_while_that_has_more(world):
    async with world.client() as lb:
        await lb.create_topic("t", partitions=2)
        await lb.create_queue("q", topics="t")
    for number in range(6):
        await put(world, b"%d" % number, topic="t", partition=number % 2)
        await trio.sleep(2)
    async with worker(world) as hand:
        assert await hand.values(2) == [b"0", b"2"]
        assert await hand.values(4) == [b"1", b"3", b"5", b"4"]
