"""A queue at its bounds, and without a part that it needs."""

from random import Random
from unittest.mock import patch

import pytest
import trio

from logbroker.coordinators.queues import cache
from logbroker.coordinators.queues import dead_letters as burying
from logbroker.coordinators.queues import jobs as rules
from logbroker.coordinators.queues.jobs import Arrival, Jobs
from logbroker.coordinators.queues.policy import Policy
from logbroker.coordinators.queues.runs import State
from logbroker.coordinators.queues.source import Source
from logbroker.wire import jobs as names
from logbroker.wire import queue_calls as calls
from logbroker.wire.batch import build_batch
from logbroker.wire.jobs import Verdict
from logbroker.wire.queue_calls import Acknowledgement
from tests.queues.steps import admin, counts, create, dead_letters, put, worker
from tests.simulation.world import simulated

alone = simulated(brokers=1, seeds=1)


async def dying(world):
    return sum(each.dying for each in (await admin(world, calls.MeasureQueue("q"))).partitions)


@alone
async def test_a_full_queue_reads_on_once_jobs_are_settled_and_loses_none(world):
    with patch.object(rules, "MAX_STATE_BYTES", 10_000):
        await create(world, {calls.RETRY_AFTER_MS: 60_000})
        values = [b"%d" % number for number in range(2300)]
        await put(world, *values)
        failed, done = 0, []
        async with worker(world) as each:
            while jobs := await each.take(500):
                failed += len(jobs)
                await each.settle(jobs, Verdict.RELEASE)
            assert 0 < failed < len(values)
            assert await counts(world) == (len(values) - failed, failed, 0)
            await trio.sleep(70)
            while more := await each.values(500):
                done += more
    assert sorted(done) == sorted(values)


@alone
async def test_a_reply_waits_for_reading_ahead_only_if_jobs_are_running_low(world):
    reads, read_on = set(), Source.read_on

    async def noted(source, now_ms):
        reads.add((source.jobs.runs.counts[State.FRESH] < 500, source.is_storing))
        await read_on(source, now_ms)

    await create(world)
    await put(world, *[b"job"] * 9000)
    async with worker(world) as each:
        await each.values(1)
        with patch.object(Source, "read_on", noted):
            for count in (400, 400, 400, 400, 2800, 400):
                assert await each.values(count)
    assert reads >= {(False, False), (True, True)}
    assert (False, True) not in reads


def test_jobs_that_are_alike_cannot_outgrow_the_ledger_when_they_fail_one_by_one():
    with patch.object(rules, "MAX_STATE_BYTES", limit := 20_000):
        jobs = Jobs(Policy(5, 1000, 60_000, 60_000), Random(0), 0)
        while not jobs.is_full and (first := jobs.next_offset) < 5000:
            jobs.admit([Arrival(first, first + 99, 0, not_before_ms=1_800_000_000_000)], first + 100, 0)
            jobs.take_changes()
        for offset in range(jobs.next_offset):
            jobs.hand_out(b"w", offset, offset, 1, 1_800_000_000_000, 1_800_000_000_000)
            jobs.acknowledge(b"w", [Acknowledgement(offset, offset, Verdict.RELEASE)], 1_800_000_000_000)
        assert jobs.take_changes().size_bytes <= 2 * limit


def test_errors_are_kept_in_an_endless_stream_of_dead_letters_but_do_not_pile_up_without_end():
    def reject(offset):
        jobs.admit([Arrival(offset, offset, 0)], offset + 1, 0)
        jobs.hand_out(b"w", offset, offset, 1, 0, 0)
        jobs.acknowledge(b"w", [Acknowledgement(offset, offset, Verdict.REJECT, f"{offset:1000}")], 0)
        return next(jobs.runs.between(offset, offset)).note

    jobs = Jobs(Policy(5, 1000, 0, 0), Random(0), 0)
    for offset in range(5000):
        assert reject(offset) == b"%1000d" % offset
        jobs.note_buried(0, offset - 1)
    with patch.object(rules, "MAX_STATE_BYTES", limit := 20_000):
        assert sum(len(reject(offset)) for offset in range(5000, 5100)) < 2 * limit
    assert jobs.runs.counts[State.DYING] == 101


@simulated(seeds=1)
async def test_jobs_wait_for_a_dead_letter_topic_that_is_away_and_hold_up_no_others(world):
    async with world.client() as lb:
        await lb.create_topic("q.dead", replicas=1)
    await create(world)
    away = world.leader_of("q.dead")
    await away.stop()
    await put(world, b"bad", b"good")
    async with worker(world, machine=world.leader_of("q")) as each:
        assert await each.settle(await each.take(1, wait_s=10), Verdict.REJECT, "no good") == [0]
        assert await each.values() == [b"good"]
        assert await each.take(wait_s=40) == []
        assert await dying(world) == 1
    await away.start()
    await trio.sleep(10)
    assert await dying(world) == 0
    assert [(e.value, dict(e.headers)[names.DEAD_ERROR]) for e in await dead_letters(world)] == [(b"bad", b"no good")]


@alone
async def test_a_deleted_dead_letter_topic_is_made_again(world):
    await create(world)
    await put(world, b"bad")
    async with world.client() as lb, worker(world) as each:
        await lb.delete_topic("q.dead")
        await each.settle(await each.take(), Verdict.REJECT)
    await trio.sleep(2)
    assert [letter.value for letter in await dead_letters(world)] == [b"bad"]


@alone
async def test_dead_letters_go_in_bounded_batches_wherever_their_bytes_are(world):
    await create(world)
    await put(world, *[b""] * 30, key=b"k" * 50_000, headers={"h": b"h" * 50_000})
    with patch.object(burying, "build_batch", wraps=build_batch) as building:
        async with worker(world) as each:
            await each.settle(await each.take(), Verdict.REJECT)
        await trio.sleep(2)
    assert len(await dead_letters(world)) == 30
    assert max(len(call.args[0]) for call in building.call_args_list) <= 11


@pytest.mark.parametrize("culprit", ["dead_letters.Bury", "scribe.Write"])
@alone
async def test_a_bug_in_a_queues_task_does_not_take_the_broker_down(world, culprit):
    await create(world)
    await put(world, b"bad")
    async with worker(world) as each:
        jobs, package = await each.take(), "logbroker.coordinators.queues"
        with patch(f"{package}.{culprit}", side_effect=ValueError), patch("logging.Logger.handle") as log:
            await each.settle(jobs, Verdict.REJECT)
            await world.until(lambda: any(call.args[0].exc_info for call in log.call_args_list))
        await trio.sleep(2)
        await each.settle(jobs, Verdict.REJECT)
    await trio.sleep(60)
    assert [letter.value for letter in await dead_letters(world)] == [b"bad"]


@alone
async def test_a_full_disk_lets_jobs_be_worked_off_and_holds_back_only_dead_letters(world):
    await create(world)
    await put(world, b"bad", b"good")
    assert await counts(world) == (2, 0, 0)
    disk = world[1].disk
    with patch.object(disk, "space", lambda _: (2**30, 2**20)):
        await world[1].kill()  # So that it looks at the disk afresh.
        await world[1].start()
        async with worker(world) as each:
            assert await each.settle(await each.take(1, wait_s=5), Verdict.REJECT) == [0]
            assert await each.values() == [b"good"]
        await trio.sleep(5)
        assert await dying(world) == 1
    await trio.sleep(5)
    assert [letter.value for letter in await dead_letters(world)] == [b"bad"]


@alone
async def test_a_disk_with_no_room_at_all_confirms_nothing_and_uses_up_no_attempts(world):
    await create(world, {calls.ATTEMPTS: 2, calls.VISIBILITY_MS: 1000})
    await put(world, b"a")
    assert await counts(world) == (1, 0, 0)
    disk = world[1].disk
    disk.capacity = disk.used_bytes
    async with worker(world) as each:
        for _ in range(4):
            assert await each.take(wait_s=5) == []
        disk.capacity = 2**40
        assert [(job.value, job.attempt) for job in await each.take(wait_s=30)] == [(b"a", 1)]


@simulated(brokers=4, seeds=2)
async def test_losing_the_ledgers_broker_alone_costs_no_lock_and_no_attempt(world):
    await create(world, lanes=(topics := ["q", "r"]))
    await counts(world)
    home = world[await world[1].broker.queues.home.locate(world[1].broker.cluster.queue("q").id)]
    topic = next(each for each in topics if world.leader_of(each) is not home)
    await put(world, b"done", b"held", b"fresh", topic=topic)
    async with worker(world, machine=world.leader_of(topic)) as each:
        done, held = await each.take(2, wait_s=10)
        await home.cut_power()
        assert await each.settle([done]) == [0]
        assert [(job.value, job.attempt) for job in await each.take(wait_s=10)] == [(b"fresh", 1)]
        assert await each.settle([held]) == [0]


@alone
async def test_a_batch_far_larger_than_the_cache_is_not_decoded_for_each_take(world):
    await create(world)
    await create(world, name="other")
    values = [b"%d" % number for number in range(4000)]
    async with world.wire(world[1]) as wire:
        assert (await wire.produce("q", build_batch([(1, None, value, ()) for value in values]))).error_code == 0
        got, decoding = [], patch.object(cache, "_decode", wraps=cache._decode)
        with patch.object(cache, "CACHE_BYTES", 100_000), decoding as decode:
            await world[1].kill()
            await world[1].start()
            async with worker(world) as each, worker(world, queue="other") as other, world.wire(world[1]) as wire:
                while more := await each.values(50, wait_s=5):
                    got += more
                    await wire.produce("other", build_batch([(1, None, b"x", ())]))
                    assert await other.values() == [b"x"]
    assert got == values
    assert sum(call.args[1][0][0].record_count > 1 for call in decode.call_args_list) < 30
