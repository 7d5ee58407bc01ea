import pytest
import trio

import logbroker
from logbroker.server.admission.backlog import gate, patience
from logbroker.wire import queue_calls as calls
from logbroker.wire.errors import ErrorCode
from logbroker.wire.jobs import Verdict
from tests.backlog.steps import (
    BYTES,
    GROUPS,
    POLICY,
    RECORDS,
    TRY_AGAIN,
    commit,
    create,
    describe,
    records,
    refusal_in,
    send,
    spans,
    until_held,
    write,
)
from tests.queues import steps as queues
from tests.simulation.world import simulated
from tests.support.local import produce_request

story = simulated(brokers=1, seeds=1)


def producer(sequence):
    return {"producer_id": 7, "producer_epoch": 0, "base_sequence": sequence}


@story
async def test_a_refusal_names_the_limit_and_the_slowest_group(world):
    await create(world, {RECORDS: 10}, partitions=2)
    assert (await write(world, 6)).error_code == (await write(world, 4, partition=1)).error_code == 0
    assert "holds 10 records and no group has committed" in refusal_in(await write(world, 1)).detail
    await commit(world, "latest", "quick")
    await commit(world, 1, "slow")
    refusal = refusal_in(await write(world, 3))
    assert (refusal.why, refusal.detail) == (
        "backlog",
        "group 'slow' is 8 records behind in topic 't'; 3 more would pass lb.backlog.max.records=10",
    )
    assert (await write(world, 2)).error_code == 0
    assert await spans(world) == [(0, 8), (0, 4)]
    async with world.client() as lb:
        await lb.delete_group("slow")
    assert (await write(world, 8)).error_code == 0


@story
async def test_only_the_named_groups_count_and_from_before_their_first_commit(world):
    await create(world, {RECORDS: 5, GROUPS: "writers"})
    await commit(world, 0, "curious")
    await write(world, 5)
    assert "group 'writers' is 5 records" in refusal_in(await write(world, 1)).detail
    await commit(world, 5)
    assert (await write(world, 5)).error_code == 0


@story
async def test_bytes_count_by_whole_batches_as_stored(world):
    size = len(records(10, b"x" * 1000))
    await create(world, {BYTES: 20 * size})
    for _ in range(20):
        assert (await write(world, 10, value=b"x" * 1000)).error_code == 0
    await commit(world, 59)
    for _ in range(5):
        assert (await write(world, 10, value=b"x" * 1000)).error_code == 0
    assert f"is {20 * size:,} bytes behind" in refusal_in(await write(world, 1)).detail


@story
async def test_the_retry_after_comes_from_the_slowest_groups_pace(world):
    await create(world, {RECORDS: 100})
    await commit(world, 0)
    await write(world, 100)
    assert refusal_in(await write(world, 50)).retry_after_s is None
    await trio.sleep(5)
    await commit(world, 10)
    assert refusal_in(await write(world, 50)).retry_after_s == pytest.approx(40 / 2, rel=0.2)


@pytest.mark.parametrize("policy", ["reject", "block"])
@story
async def test_the_retry_of_a_stored_batch_is_never_refused(world, policy):
    await create(world, {RECORDS: 5, POLICY: policy})
    await write(world, 5, **producer(0))
    assert (await write(world, 5, **producer(0))).base_offset == 0
    async with world.client() as lb:
        await lb.close_topic("t", "no more")
    assert (await write(world, 5, **producer(0))).base_offset == 0
    assert refusal_in(await write(world, 1, **producer(5))).why == "closed"


@story
async def test_a_batch_held_twice_is_stored_once_and_acknowledged_twice(world):
    await create(world, {RECORDS: 5, POLICY: "block"})
    await write(world, 5, **producer(0))
    async with world.wire(world[1]) as first, world.wire(world[1]) as second:
        sent = [(wire, await send(wire, 5, **producer(5))) for wire in (first, second)]
        await commit(world, 5)
        assert [(await wire.produced(each)).base_offset for wire, each in sent] == [5, 5]
    assert await spans(world) == [(0, 10)]


@story
async def test_a_small_batch_does_not_overtake_its_producers_refused_one(world):
    await create(world, {RECORDS: 5})
    await write(world, 3)
    async with world.wire(world[1]) as wire:
        sent = [await send(wire, 4, **producer(0)), await send(wire, 1, **producer(4))]
        refusal_in(await wire.produced(sent[0]))
        assert (await wire.produced(sent[1])).error_code == ErrorCode.OUT_OF_ORDER_SEQUENCE_NUMBER


@story
async def test_a_batch_above_the_whole_limit_is_rejected_or_waits_for_an_empty_backlog(world):
    await create(world, {RECORDS: 5})
    refusal = refusal_in(await write(world, 6))
    assert refusal.is_about_size
    assert "6 records can never fit" in refusal.detail
    await write(world, 1)
    async with world.client() as lb:
        await lb.configure_topic("t", {POLICY: "block"})
    refusal_in(await write(world, 6), TRY_AGAIN)
    await commit(world, 1)
    assert (await write(world, 6)).error_code == 0
    refusal_in(await write(world, 1), TRY_AGAIN)


@story
async def test_the_held_are_served_in_order_and_hold_up_nobody_else(world):
    await create(world, {RECORDS: 5, POLICY: "block"})
    await create(world, {}, topic="other")
    await commit(world, 0)
    await write(world, 4)
    async with world.wire(world[1]) as large, world.wire(world[1]) as small:
        first = await send(large, 4)
        await trio.sleep(0.1)
        second = await send(small, 1)
        assert (await write(world, 1, topic="other")).error_code == 0
        assert await spans(world) == [(0, 4)]
        await commit(world, 4)
        assert [(await large.produced(first)).base_offset, (await small.produced(second)).base_offset] == [4, 8]


@pytest.mark.parametrize("idempotent", [False, True])
@story
async def test_those_behind_a_batch_that_was_held_too_long_go_back_with_it(world, idempotent):
    await create(world, {RECORDS: 5, POLICY: "block"})
    await write(world, 4)
    batches = [(2, 0), (1, 2), (1, 3)]

    async def send_all(wire):
        sent = [await send(wire, n, timestamp=at, **(producer(at) if idempotent else {})) for n, at in batches]
        return [await wire.produced(each) for each in sent]

    async with world.wire(world[1]) as wire:
        began = trio.current_time()
        answers = await send_all(wire)
        assert [each.error_code for each in answers] == [TRY_AGAIN] * 3
        assert "lb.backlog.max.records=5" in refusal_in(answers[0], TRY_AGAIN).detail
        assert patience.HOLD_S <= trio.current_time() - began < patience.HOLD_S + 0.5
        await commit(world, 4)
        await trio.sleep(0.1)  # The clients' own pause before a retry.
        assert [each.base_offset for each in await send_all(wire)] == [4, 6, 7]


@story
async def test_a_connection_that_carries_other_topics_is_barely_held(world):
    await create(world, {RECORDS: 1, POLICY: "block"})
    await create(world, {}, topic="other")
    await write(world, 1)
    async with world.wire(world[1]) as wire:
        began = trio.current_time()
        sent = [await send(wire, 1, topic) for topic in ("other", "t", "other")]
        assert [(await wire.produced(each)).error_code for each in sent] == [0, TRY_AGAIN, 0]
        assert trio.current_time() - began < patience.HOLD_S / 4


@story
async def test_past_the_budget_for_held_requests_a_batch_goes_back_at_once(world, monkeypatch):
    monkeypatch.setattr(gate, "MAX_HELD_BYTES", 50_000)
    await create(world, {RECORDS: 1, POLICY: "block"})
    await write(world, 1)
    async with world.wire(world[1]) as wire:
        held = await send(wire, 1, value=b"x" * 30_000)
        await trio.sleep(0.2)
        refusal_in(await write(world, 1, value=b"x" * 30_000), TRY_AGAIN)
        await commit(world, 1)
        assert (await wire.produced(held)).base_offset == 1


@story
async def test_without_acknowledgements_a_batch_is_held_for_longer(world):
    await create(world, {RECORDS: 1, POLICY: "block"})
    await write(world, 1)
    async with world.wire(world[1]) as wire:
        await wire.send(produce_request("t", records(1), acks=0))
        await trio.sleep(5 * patience.HOLD_S)
        assert await spans(world) == [(0, 1)]
        await commit(world, 1)
        await until_held(world, 2)


@pytest.mark.parametrize("event", ["stop", "close", "lift", "delete"])
@story
async def test_a_hold_ends_as_soon_as_its_cause_does(world, event):
    await create(world, {RECORDS: 1, POLICY: "block"})
    await write(world, 1)
    async with world.client() as lb, world.wire(world[1]) as first, world.wire(world[1]) as second:
        sent = [(wire, await send(wire, 1)) for wire in (first, second)]
        await trio.sleep(0.2)
        began = trio.current_time()
        step, code = {
            "stop": (world[1].stop, TRY_AGAIN),
            "close": (lambda: lb.close_topic("t", "enough"), ErrorCode.POLICY_VIOLATION),
            "lift": (lambda: lb.configure_topic("t", {RECORDS: None}), 0),
            "delete": (lambda: lb.delete_topic("t"), ErrorCode.NOT_LEADER_OR_FOLLOWER),
        }[event]
        world.nursery.start_soon(step)
        assert [(await wire.produced(each)).error_code for wire, each in sent] == [code, code]
        assert trio.current_time() - began < patience.HOLD_S / 4


@story
async def test_only_what_the_slowest_group_missed_counts_as_dropped(world):
    await create(world, {RECORDS: 10, POLICY: "drop-oldest"})
    await write(world, 8)
    await commit(world, 5)
    assert (await write(world, 22)).error_code == 0
    await until_held(world, 10)
    await trio.sleep(1)
    await world[1].cut_power()
    await world[1].start()
    assert (await spans(world), (await describe(world)).dropped) == ([(20, 30)], 15)


@story
async def test_dropping_by_bytes_keeps_the_newest_batches_that_fit(world):
    await create(world, {BYTES: 3 * len(records(10, b"x" * 1000)), POLICY: "drop-oldest"})
    for _ in range(12):
        await write(world, 10, value=b"x" * 1000)
    await until_held(world, 30)
    await write(world, 50, value=b"x" * 1000)
    await until_held(world, 50)
    assert (await spans(world), (await describe(world)).dropped) == ([(120, 170)], 120)


@story
async def test_a_running_job_outlives_its_dropped_record(world):
    await create(world, {RECORDS: 3, POLICY: "drop-oldest"})
    await queues.create(world, lanes=["t"])
    await queues.put(world, b"0", b"1", topic="t")
    async with queues.worker(world) as worker:
        running = await worker.take(1)
        await queues.put(world, b"2", b"3", b"4", b"5", topic="t")
        await until_held(world, 3)
        assert await worker.values() == [b"3", b"4", b"5"]
        assert await worker.settle(running) == [0]
    assert await queues.counts(world) == (0, 0, 0)


@story
async def test_a_queue_counts_as_a_group_of_its_topic(world):
    await create(world, {RECORDS: 3})
    await queues.create(world, lanes=["t"])
    await write(world, 3)
    async with queues.worker(world) as worker:
        jobs = await worker.take()
        assert "queue 'q' is 3 records behind" in refusal_in(await write(world, 1)).detail
        await worker.settle(jobs[1:])
        assert (await write(world, 2)).error_code == 0
        refusal_in(await write(world, 1))


@story
async def test_max_waiting_covers_all_lanes_and_not_what_is_running(world):
    await queues.create(world, {calls.MAX_WAITING: 3}, lanes=["high", "low"])
    await write(world, 2, topic="high")
    await write(world, 1, topic="low")
    for lane in ("high", "low"):
        detail = refusal_in(await write(world, 1, topic=lane)).detail
        assert detail == "queue 'q' has 3 jobs waiting; 1 more would pass max-waiting=3"
    async with queues.worker(world) as worker:
        assert len(await worker.take(2)) == 2
        assert (await write(world, 2, topic="low")).error_code == 0
        refusal_in(await write(world, 1, topic="high"))


@story
async def test_records_that_are_not_a_queues_jobs_do_not_fill_it(world):
    await queues.create(world, {calls.MAX_WAITING: 2, calls.MATCH: "wanted"})
    await queues.put(world, b"job", key="wanted")
    for _ in range(5):
        await queues.put(world, b"no job", key="other")
    await queues.put(world, b"job", key="wanted")
    with pytest.raises(logbroker.RefusedError, match="2 jobs waiting"):
        await queues.put(world, b"job", key="wanted")


@story
async def test_dead_letters_pass_a_closed_and_full_topic(world):
    await create(world, {RECORDS: 1, "lb.closed": "no"}, topic="q.dead")
    await queues.create(world)
    await queues.put(world, b"a", b"b")
    async with queues.worker(world) as worker:
        await worker.settle(await worker.take(), Verdict.REJECT)
    await until_held(world, 2, "q.dead")


@story
async def test_a_waiting_ticket_learns_why_its_topic_is_closed(world):
    async with world.client() as lb:
        ticket = await lb.queue("seats").put("row 1")
        await lb.close_topic("seats", "sold out")
        with pytest.raises(logbroker.RefusedError) as refused:
            await lb.queue("seats").put("row 2")
        assert (refused.value.why, refused.value.reason) == ("closed", "sold out")
        place = await ticket.position()
        assert (place.state, place.closed, (await lb.describe_topic("seats")).closed) == ("waiting", *["sold out"] * 2)
        await lb.open_topic("seats")
        await lb.queue("seats").put("row 2")
        assert (await ticket.position()).closed is None
        with pytest.raises(ValueError, match="takes a reason"):
            await lb.close_topic("seats", " ")
