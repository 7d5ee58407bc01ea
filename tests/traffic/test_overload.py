"""Storms and overloaded brokers, on the simulation's clock."""

from contextlib import AsyncExitStack

import pytest
import trio

from logbroker.server.admission import memory, pressure
from logbroker.server.admission.memory import ByteBudget, UnreadReplies
from logbroker.wire.errors import ErrorCode
from logbroker.wire.refusal import read_refusal
from tests.replication.stories import create
from tests.simulation.world import simulated
from tests.support.local import batch_of, connect, eventually, fetch_request, local_broker, produce_request

QUIET = batch_of(b"quiet", timestamp=1)


def heavy(sequence):
    return batch_of(bytes(300_000), timestamp=1, producer_id=7, producer_epoch=0, base_sequence=sequence)


def fill_memory(machine, share):
    machine.broker.traffic._resident_bytes = lambda: share * 2**30


async def until_pressure(world, machine, level):
    await world.until(lambda: machine.broker.traffic.figures().pressure == level)


@simulated(brokers=1, seeds=1)
async def test_the_heaviest_is_slowed_then_shed_and_everybody_else_goes_on(world):
    await create(world, replicas=(1,))
    async with world.wire(world[1]) as storm, world.wire(world[1]) as quiet:
        assert (await storm.call(produce_request("t", heavy(0)))).throttle_time_ms == 0
        fill_memory(world[1], 0.8)
        await until_pressure(world, world[1], 1)
        assert (await storm.call(produce_request("t", heavy(1)))).throttle_time_ms > 0

        fill_memory(world[1], 0.95)
        await until_pressure(world, world[1], 2)
        sent = [await storm.send(produce_request("t", heavy(sequence))) for sequence in (1, 2, 3)]
        retried, *shed = [await storm.produced(each) for each in sent]
        assert retried.base_offset == 1
        for answer in shed:
            refusal = read_refusal(answer.error_code, answer.error_message)
            assert (refusal.code, refusal.why, refusal.retry_after_s) == (ErrorCode.NOT_ENOUGH_REPLICAS, "overload", 1)
            assert "lb.memory.budget.bytes" in refusal.detail
        assert (await quiet.call(produce_request("t", QUIET))).throttle_time_ms == 0
        assert await quiet.values("t") == [bytes(300_000)] * 2 + [b"quiet"]
        assert world[1].broker.traffic.figures().shed_batches == 2

        fill_memory(world[1], 0.1)
        await until_pressure(world, world[1], 0)
        assert (await storm.produce("t", heavy(2))).base_offset == 3
    assert sum("this broker is" in line for line in world.journal) == 2


async def write_until(wire, sequence, condition):
    """Returns the reply that met it, and the next sequence."""
    for _ in range(40):
        reply = await wire.call(produce_request("t", heavy(sequence)))
        answer = reply.responses[0].partition_responses[0]
        sequence += not answer.error_code
        if condition(reply, answer):
            return answer, sequence
        await trio.sleep(0.5)
    raise AssertionError(reply)


@simulated(seeds=1)
async def test_a_leader_sheds_for_its_follower_and_stops_when_that_has_gone(world):
    await create(world)
    async with world.client() as lb:
        await lb.create_topic("elsewhere", partitions=3, replicas=1)
    own = next(each for each in range(3) if world.state("elsewhere", each).leader == 1)
    fill_memory(world[3], 0.95)
    async with world.wire(world[1]) as storm:
        answer, sequence = await write_until(storm, 0, lambda _, answer: answer.error_code)
        assert "broker 3 is shedding" in answer.error_message
        assert (await storm.produce("elsewhere", heavy(0), own)).error_code == 0
        assert world.is_healthy()
        await world[3].kill()
        await write_until(storm, sequence, lambda reply, answer: not answer.error_code and not reply.throttle_time_ms)


@pytest.mark.parametrize("replicas", [(1,), (1, 2, 3)])
@simulated(seeds=1)
async def test_a_nearly_full_disk_sheds_only_what_no_other_replica_could_take_over(world, replicas):
    await create(world, replicas=replicas)
    world[1].disk.space = lambda _: (2**40, 150 * 2**20)
    await until_pressure(world, world[1], 2)
    async with world.wire(world[1]) as storm:
        reply = await storm.call(produce_request("t", heavy(0)))
        assert reply.throttle_time_ms > 0
        assert ("nearly full" in (reply.responses[0].partition_responses[0].error_message or "")) == (replicas == (1,))
    async with world.wire(world[1]) as quiet:
        assert (await quiet.produce("t", QUIET)).error_code == 0


@simulated(brokers=1, seeds=1)
async def test_a_disk_that_falls_behind_sheds_and_what_was_taken_waits_for_its_sync(world, monkeypatch):
    monkeypatch.setattr(pressure, "UNSYNCED_BYTES", pressure.UNSYNCED_BYTES._replace(slow_from=2**19, shed_from=2**20))
    await create(world, replicas=(1,))
    async with world.wire(world[1]) as storm, world.wire(world[1]) as late:
        world[1].disk.hold()
        taken = [await storm.send(produce_request("t", heavy(sequence))) for sequence in range(4)]
        await until_pressure(world, world[1], 2)
        assert (
            "shedding its heaviest producers, as its disk is behind"
            in (await late.produce("t", heavy(4))).error_message
        )
        assert await late.values("t") == []
        world[1].disk.resume()
        assert [(await storm.produced(each)).base_offset for each in taken] == [0, 1, 2, 3]
        await until_pressure(world, world[1], 0)
        assert (await late.produce("t", heavy(4))).base_offset == 4


@simulated(brokers=1, seeds=1)
async def test_requests_that_pile_up_for_memory_are_shed_and_small_ones_pass_them(world):
    await create(world, replicas=(1,))
    async with world.client() as lb:
        await lb.create_topic("full", settings={"lb.backlog.max.records": 1, "lb.backlog.policy": "block"})
    world[1].broker.traffic.requests.budget_for(len(heavy(0))).total = 400_000
    async with world.wire(world[1]) as quiet, AsyncExitStack() as stack:
        await quiet.produce("full", QUIET)  # Each request for it now keeps its memory for as long as it is held.
        storm = [await stack.enter_async_context(world.wire(world[1])) for _ in range(16)]
        answers = []

        async def write(wire):
            answers.append(await wire.produce("full", heavy(0)))

        async with trio.open_nursery() as nursery:
            for wire in storm:
                nursery.start_soon(write, wire)
            await until_pressure(world, world[1], 1)
            assert (await quiet.produce("t", QUIET)).error_code == 0
            assert len(answers) < len(storm)
        assert sum("as requests are waiting for memory" in each.error_message for each in answers) > len(storm) / 2
        await until_pressure(world, world[1], 0)
        assert (world[1].broker.traffic.figures().request_bytes, await quiet.values("full")) == (0, [b"quiet"])


@simulated(brokers=1, seeds=1)
async def test_a_loop_that_stays_behind_is_overload(world):
    await create(world, replicas=(1,))
    for _ in range(8):
        world[1].freeze()
        await trio.sleep(2.5)
        world[1].thaw()
        await trio.sleep(0.01)
    figures = world[1].broker.traffic.figures()
    assert figures.pressure == 2
    assert figures.loop_delay_s > 1
    await until_pressure(world, world[1], 0)


@simulated(brokers=1, seeds=1)
async def test_a_quiet_write_does_not_wait_for_the_storms_sync_and_keeps_the_next_one_small(world):
    await create(world, replicas=(1,), partitions=2)
    disk, traffic = world[1].disk, world[1].broker.traffic
    async with world.wire(world[1]) as storm, world.wire(world[1]) as quiet:
        delays = [0.2]
        disk.delay = lambda: delays.pop() if delays else 0
        slow = await storm.send(produce_request("t", heavy(0)))
        await world.until(lambda: not delays)
        assert (await quiet.produce("t", QUIET, partition=1)).error_code == 0
        assert traffic.figures().unsynced_bytes == len(heavy(0))
        await storm.produced(slow)

        peaks = []
        disk.delay = lambda: peaks.append(traffic.figures().unsynced_bytes) or 0.2
        for sequences in (range(1, 13), range(13, 25)):
            peaks.clear()
            for each in [await storm.send(produce_request("t", heavy(sequence))) for sequence in sequences]:
                assert (await storm.produced(each)).error_code == 0
            # Once the quiet one has been silent for a while, the storm has the broker to itself again.
            assert (max(peaks) <= 2 * 2**20) == (sequences.start == 1)
            await trio.sleep(5)
    assert traffic.figures().unsynced_bytes == 0


async def test_those_who_wait_for_memory_count_until_they_give_up(autojump_clock):
    budget = ByteBudget(10)
    await budget.take(8)
    with trio.move_on_after(2):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(budget.take, 5)
            await trio.sleep(1)
            assert (budget.used, budget.awaited) == (8, 5)
    assert (budget.used, budget.awaited) == (8, 0)


async def test_only_old_unread_replies_beyond_the_budget_cost_their_connection(autojump_clock):
    replies, closed, size = UnreadReplies(), [], memory.UNREAD_BUDGET_BYTES // 2
    with replies.holding(size, lambda: closed.append(1)), replies.holding(size, lambda: closed.append(2)):
        with replies.holding(size, lambda: closed.append(3)):
            replies.close_overdue()
        await trio.sleep(60)
        replies.close_overdue()
        assert closed == []
        with replies.holding(size, lambda: closed.append(4)):
            replies.close_overdue()
    assert (closed, replies.bytes) == ([1], 0)


async def test_a_client_that_does_not_read_is_dropped_when_its_memory_is_needed(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(memory, "UNREAD_BUDGET_BYTES", 1)
    monkeypatch.setattr(memory, "UNREAD_PATIENCE_S", 0)
    async with local_broker(tmp_path) as broker, connect(broker) as first, connect(broker) as second:
        await first.create("t")
        await first.produce("t", batch_of(bytes(10**6)))
        for wire in (first, second):
            for _ in range(60):
                await wire.send(fetch_request("t", {0: 0}))
        await eventually(lambda: "does not read its replies" in caplog.text)
        await first.stream.aclose()
        await second.stream.aclose()
        await eventually(lambda: broker.traffic.figures().unread_reply_bytes == 0)
