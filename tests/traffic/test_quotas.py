"""Quotas on whole brokers, on the simulation's clock."""

import pytest
import trio

from logbroker.replication.switchboard import Switchboard
from logbroker.server.admission.sharing import TellLoad
from logbroker.wire.errors import ErrorCode
from logbroker.wire.frames import write_request
from logbroker.wire.messages.cluster import ApiVersionsRequest
from logbroker.wire.refusal import read_refusal
from tests.replication.stories import create
from tests.simulation.world import simulated
from tests.support.local import batch_of, fetch_request, produce_request

TEN = batch_of(*[bytes(90)] * 10, timestamp=1)


async def limit(world, client_id="test", **limits):
    async with world.client() as lb:
        await lb.set_quota(client_id=client_id, **limits)
    await world.until(lambda: all(machine.broker.cluster.quotas for machine in world.machines.values()))


@pytest.mark.parametrize("version", [3, 12])
@pytest.mark.parametrize("limits", [{"producer_byte_rate": len(TEN)}, {"producer_record_rate": 10}])
@simulated(brokers=1, seeds=1)
async def test_the_reply_comes_at_once_and_the_next_write_waits(world, version, limits):
    await create(world, replicas=(1,))
    await limit(world, **limits)
    async with world.wire(world[1]) as wire:
        began = trio.current_time()
        reply = await wire.call(produce_request("t", batch_of(*[bytes(90)] * 60, timestamp=1)), version)
        assert reply.responses[0].partition_responses[0].error_code == 0
        assert reply.throttle_time_ms == pytest.approx(5000, rel=0.1)
        assert (await wire.call(ApiVersionsRequest(), 0)).api_keys
        assert trio.current_time() - began < 1
        await wire.call(produce_request("t", TEN), version)
        assert trio.current_time() - began == pytest.approx(reply.throttle_time_ms / 1000, abs=0.3)
    assert world[1].broker.traffic.figures().throttled_s == pytest.approx(6, rel=0.1)


@pytest.mark.parametrize("refuse", [False, True])
@simulated(brokers=1, seeds=1)
async def test_a_producer_that_gets_no_replies_is_held_to_the_rate_and_loses_nothing(world, refuse):
    await create(world, replicas=(1,))
    await limit(world, producer_record_rate=10, refuse=refuse)
    async with world.wire(world[1]) as wire:
        began = trio.current_time()
        for _ in range(12):
            await wire.send(produce_request("t", TEN, acks=0))
        await world.until(lambda: len(world[1].values("t")) == 120)
        assert trio.current_time() - began == pytest.approx(10, abs=0.3)


@simulated(brokers=1, seeds=1)
async def test_lifting_a_quota_ends_the_wait(world):
    await create(world, replicas=(1,))
    await limit(world, producer_byte_rate=1)
    async with world.wire(world[1]) as wire, world.client() as lb:
        await wire.produce("t", TEN)
        held = await wire.send(produce_request("t", batch_of(bytes(100_000), timestamp=1)))
        await lb.set_quota(client_id="another", producer_byte_rate=1)
        await trio.sleep(5)
        assert (len(world[1].values("t")), world[1].broker.traffic.figures().request_bytes) == (10, 0)
        await lb.delete_quota(client_id="test")
        with trio.fail_after(1):
            assert (await wire.produced(held)).base_offset == 10


@simulated(brokers=1, seeds=1)
async def test_a_request_that_is_throttled_halfway_in_gives_up_memory_that_others_need(world):
    await create(world, replicas=(1,))
    await limit(world, consumer_byte_rate=1)
    budget, large = world[1].broker.traffic.requests.budget_for(100_000), batch_of(bytes(100_000), timestamp=1)
    budget.total, frame = 150_000, write_request(produce_request("t", large), 12, 99, "test")
    async with world.wire(world[1]) as holder, world.wire(world[1]) as other:
        fetching = await holder.send(fetch_request("t", {0: 0}, max_wait_ms=30_000))
        await holder.stream.send_all(frame[:-1])
        await world.until(lambda: budget.used)
        await other.produce("t", TEN)
        assert (await holder.receive(fetching)).throttle_time_ms > 100_000
        await holder.stream.send_all(frame[-1:])
        await trio.sleep(20)
        assert budget.used
        with trio.fail_after(5):
            assert (await other.produce("t", large)).base_offset == 10
        assert await holder.is_hung_up()


@simulated(brokers=1, seeds=1)
async def test_a_refusal_says_when_to_return_and_spares_the_retry_of_a_stored_batch(world):
    def batch(sequence):
        return batch_of(*[b"v"] * 30, timestamp=1, producer_id=7, producer_epoch=0, base_sequence=sequence)

    await create(world, replicas=(1,))
    await limit(world, producer_record_rate=10, refuse=True)
    async with world.wire(world[1]) as wire:
        assert (await wire.call(produce_request("t", batch(0)))).throttle_time_ms == 0
        answer = await wire.produce("t", batch(30))
        refusal = read_refusal(answer.error_code, answer.error_message)
        assert (refusal.code, refusal.why) == (ErrorCode.POLICY_VIOLATION, "quota")
        assert refusal.detail == "client 'test' may write 10 records a second"
        assert (await wire.produce("t", batch(0))).base_offset == 0
        assert len(world[1].values("t")) == 30
        await trio.sleep(refusal.retry_after_s)
        assert (await wire.produce("t", batch(30))).base_offset == 30


@pytest.mark.parametrize("nodes", [(2,), (1, 2, 3)])
@simulated(seeds=1)
async def test_the_cluster_grants_a_rate_once_however_it_is_spread(world, nodes):
    async with world.client() as lb:
        await lb.create_topic("t", partitions=3, replicas=1)
    await world.until(world.is_healthy)
    await limit(world, "*", producer_record_rate=50)
    stored = dict.fromkeys(nodes, 0)

    async def write(node):
        partition = next(each for each in range(3) if world.state("t", each).leader == node)
        async with world.wire(world[node]) as wire:
            while True:
                assert (await wire.produce("t", TEN, partition)).error_code == 0
                stored[node] += 10

    with trio.move_on_after(20):
        async with trio.open_nursery() as nursery:
            for node in nodes:
                nursery.start_soon(write, node)
    assert 1000 <= sum(stored.values()) <= 1200
    assert min(stored.values()) > 700 / len(nodes)


@simulated(seeds=1)
async def test_brokers_tell_each_other_only_what_is_news(world, monkeypatch):
    async def answer(self, call, original=Switchboard.answer):
        told.extend([call] * isinstance(call, TellLoad))
        return await original(self, call)

    told = []
    monkeypatch.setattr(Switchboard, "answer", answer)
    await create(world)
    async with world.wire(world[1]) as wire:
        await wire.produce("t", TEN)
        await limit(world, producer_record_rate=100)
        await wire.produce("t", TEN)
    await trio.sleep(10)
    assert [list(call.charges_s.values()) for call in told] == [[0.1], [0.1]]


@pytest.mark.parametrize("version", [4, 12])
@simulated(brokers=1, seeds=1)
async def test_a_fetch_over_the_quota_is_empty_and_the_one_after_the_wait_is_not(world, version):
    await create(world, replicas=(1,))
    await limit(world, consumer_byte_rate=len(TEN) // 5)
    async with world.wire(world[1]) as first, world.wire(world[1]) as second:
        for _ in range(3):
            await first.produce("t", TEN)
        began, request = trio.current_time(), fetch_request("t", {0: 0})
        served, empty = await first.call(request, version), await second.call(request, version)
        assert len(served.responses[0].partitions[0].records) == len(TEN)
        assert empty.responses == []
        assert [served.throttle_time_ms, empty.throttle_time_ms] == pytest.approx([4000, 4000], rel=0.1)
        for wire in (first, second):
            assert (await wire.call(request, version)).responses[0].partitions[0].records
            assert trio.current_time() - began == pytest.approx(4, abs=0.5)


@pytest.mark.parametrize("reader", ["replay", "queue"])
@simulated(brokers=1, seeds=1)
async def test_our_readers_get_everything_at_the_rate(world, reader):
    await create(world, replicas=(1,))
    await limit(world, "client", consumer_byte_rate=len(TEN))
    seen = []

    async def note(record):
        seen.append(record.offset)

    async with world.wire(world[1]) as wire, world.client() as lb:
        await lb.create_queue("q", topics="t")
        for _ in range(10):
            await wire.produce("t", TEN)
        began = trio.current_time()
        if reader == "queue":
            await lb.queue("q").work(note, workers=10, until_empty=True)
        else:
            async with lb.replay("t") as records:
                seen = [record.offset async for record in records]
    assert sorted(seen) == list(range(100))
    assert 7 < trio.current_time() - began < 20
