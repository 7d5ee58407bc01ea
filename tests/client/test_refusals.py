"""What our client does when a real broker turns its records away, or slows it down."""

import copy
import re

import pytest
import trio

import logbroker
from logbroker.client.connection import Connection
from logbroker.wire.messages.produce import ProduceRequest
from tests.client.steps import FaultyNetwork, values_of
from tests.simulation.world import simulated
from tests.support.local import eventually

LIMIT = "lb.backlog.max.records"


async def test_every_way_of_writing_raises_the_refusal(lb, name):
    await lb.create_queue(name)
    await lb.configure_topic(name, {"lb.closed": "moved to v2"})
    queue, errors = lb.queue(name), []

    async def note(awaitable):
        with pytest.raises(logbroker.RefusedError) as refused:
            await awaitable
        errors.append(refused.value)

    async def produce():
        async with lb.producer() as producer:
            await note((await producer.send(name, 1)).wait())
            await note(producer.flush())
            await producer.send(name, 2)
            await eventually(lambda: producer._tally.unheard)
            await note(producer.send(name, 3))

    await note(produce())
    await note(queue.put(1))
    await note(queue.call(1, timeout=30))
    await note(queue.fan_out(1, ["a", "b"]))
    errors.append(copy.copy(errors[0]))
    assert [(e.why, e.reason, e.retry_after, e.in_doubt) for e in errors] == [
        ("closed", "moved to v2", None, False)
    ] * 8
    assert "stopped with 0 of its jobs stored" in str(errors[-2])


async def test_what_was_queued_behind_a_refused_batch_is_not_stored_after_a_gap(lb, name):
    await lb.create_topic(name, settings={"lb.backlog.max.bytes": 1_500_000})
    async with lb.producer(compression="none") as producer:
        await (await producer.send(name, bytes(600_000))).wait()
        await producer.send(name, bytes(999_900))
        await producer.send(name, b"would fit" * 20)
        with pytest.raises(logbroker.RefusedError, match="2 records were not stored"):
            await producer.flush()
        await producer.send(name, b"once told")
    assert await values_of(lb, name) == [bytes(600_000), b"once told"]


async def test_a_batch_larger_than_the_whole_limit_is_split(lb, name):
    await lb.create_topic(name, settings={LIMIT: 10})
    async with lb.producer() as producer:
        await (await producer.send(name, 0)).wait()
        intake = producer._intake
        for n in range(1, 33):  # With no checkpoint, so that they form one batch.
            intake.try_queue(name, *intake.prepare(n, None, None, None), None)
        with pytest.raises(logbroker.RefusedError, match="24 records were not stored"):
            await producer.flush()
    assert await values_of(lb, name) == list(range(9))


async def test_a_refusal_after_an_attempt_in_doubt_stays_in_doubt(bootstrap, lb, name):
    await lb.create_topic(name, settings={"lb.closed": "no"})
    network = FaultyNetwork()
    network.faults[ProduceRequest] = ["lose reply"]
    async with network.connect(bootstrap) as flaky, flaky.producer() as producer:
        await producer.send(name, 1)
        with pytest.raises(logbroker.RefusedError, match="may not have been stored") as refused:
            await producer.flush()
    assert refused.value.in_doubt


@simulated(brokers=1, seeds=1)
async def test_a_blocked_producer_goes_on_when_there_is_room_and_else_is_refused_at_its_time_out(world):
    async with world.client(timeout_s=20) as lb, lb.producer() as producer:
        await lb.create_topic("t", settings={LIMIT: 1, "lb.backlog.policy": "block"})
        await (await producer.send("t", 0)).wait()
        began = trio.current_time()
        await producer.send("t", "never")
        with pytest.raises(logbroker.RefusedError) as refused:
            await producer.flush()
        assert (refused.value.why, refused.value.in_doubt) == ("backlog", False)
        assert 20 <= trio.current_time() - began < 60

        receipt = await producer.send("t", 1)
        await trio.sleep(18)  # Past the first attempt.
        await lb.trim_topic("t", "latest")
        assert (await receipt.wait()).offset == 1


@simulated(brokers=1, seeds=1)
async def test_a_blocked_producer_finds_room_that_comes_before_the_brokers_estimate(world):
    async with world.client(timeout_s=600) as lb, lb.producer(compression="none") as producer:
        await lb.create_topic("t", settings={"lb.backlog.max.bytes": 50_000, "lb.backlog.policy": "block"})
        await lb.reset_group("g", 0, topic="t")
        for _ in range(100):
            await (await producer.send("t", bytes(400))).wait()
        await trio.sleep(10)
        await lb.reset_group("g", 1, topic="t")
        receipt = await producer.send("t", bytes(40_000))
        await world.until(lambda: any(re.search(r"retry after \d{3}", line) for line in world.journal))
        await lb.reset_group("g", "latest", topic="t")
        with trio.fail_after(3):
            assert (await receipt.wait()).offset == 100


@simulated(brokers=1, seeds=1)
async def test_a_put_that_is_held_holds_up_no_other_queue(world):
    async with world.client() as lb, trio.open_nursery() as nursery:
        await lb.create_queue("full")
        await lb.configure_topic("full", {LIMIT: 1, "lb.backlog.policy": "block"})
        await lb.queue("full").put(0)
        nursery.start_soon(lb.queue("full").put, 1)
        await trio.sleep(1)
        with trio.fail_after(2):
            await lb.queue("other").put(0)
        nursery.cancel_scope.cancel()


@simulated(brokers=1, seeds=1)
async def test_a_throttle_longer_than_the_time_out_fails_no_record_and_delays_no_other_call(world, monkeypatch):
    produces, muted, call = [], {}, Connection.call

    async def noting(connection, request):
        began = trio.current_time()
        assert began >= muted.get(connection, began)  # Our broker would answer some kinds, but Kafka would not.
        reply = await call(connection, request)
        if isinstance(request, ProduceRequest):
            muted[connection] = trio.current_time() + reply.throttle_time_ms / 1000 - 0.001
            produces.append((began, muted[connection]))
        return reply

    monkeypatch.setattr(Connection, "call", noting)
    async with world.client("slow", timeout_s=3) as lb, lb.producer(compression="none") as producer:
        await lb.create_topic("t")
        await lb.set_quota(client_id="slow", producer_byte_rate=1000)
        await (await producer.send("t", bytes(20_000))).wait()
        await producer.send("t", b"next")
        with trio.fail_after(1):
            await lb.describe_topic("t")
    (began, muted_until), (next_began, _) = produces
    assert began + 6 < muted_until <= next_began
