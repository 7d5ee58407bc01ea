"""What requests and replies may hold, and what a broker that is short of memory still does."""

import gc
import random
import tracemalloc
import weakref
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
import trio
import trio.testing

from logbroker.metadata import queues, quotas, topics
from logbroker.partition import producers
from logbroker.replication.admission import FEW_PRODUCERS
from logbroker.server import connection, incoming, outgoing
from logbroker.server.admission import growth, memory, pending, reclaiming
from logbroker.server.link import Link
from logbroker.wire.compression import Codec, compress
from logbroker.wire.errors import ErrorCode
from logbroker.wire.frames import SIZE, write_request
from logbroker.wire.messages.cluster import MetadataRequest
from logbroker.wire.messages.consumer_groups import ConsumerGroupHeartbeatRequest
from logbroker.wire.messages.groups import FindCoordinatorRequest
from logbroker.wire.messages.offsets import OffsetCommitRequest
from logbroker.wire.messages.produce import InitProducerIdRequest
from logbroker.wire.messages.quotas import AlterClientQuotasRequest as Quotas
from logbroker.wire.messages.quotas import EntityPart
from logbroker.wire.messages.share_groups import ShareGroupHeartbeatRequest
from logbroker.wire.messages.topics import DeleteTopicsRequest
from logbroker.wire.queue_calls import CreateQueue
from tests.limits.swollen import every_array, swollen
from tests.support.forging import forged
from tests.support.local import (
    batch_of,
    connect,
    create_request,
    eventually,
    fetch_request,
    first_batch_of,
    local_broker,
    produce_request,
)


def wide_fetch(**options):
    request = fetch_request("t", {0: 0}, **options)
    request.topics[0].partitions *= 1000
    return request


async def with_coordinators(wire):
    topic_id = (await wire.create("t", 2)).topic_id
    for key_type in (0, 1):
        await wire.call(FindCoordinatorRequest(key_type=key_type, coordinator_keys=["t"]))
    return topic_id


@pytest.mark.lengthy
async def test_no_array_of_any_request_makes_a_reply_larger_than_it_is_charged(tmp_path, caplog):
    async with local_broker(tmp_path) as broker, connect(broker) as wire:
        topic_id, count = await with_coordinators(wire), 300
        for request_type, version, path in sorted(every_array(), key=lambda each: each[0] is DeleteTopicsRequest):
            for text, distinct in (("t", False), ("t", True), ("x" * 5000, True)):
                frame = write_request(
                    swollen(request_type, version, path, count, text, topic_id, distinct), version, 1, ""
                )
                await wire.stream.send_all(frame)
                size = len(await wire._exactly(SIZE.unpack(await wire._exactly(SIZE.size))[0]))
                charge = pending._DEARER.get(request_type, pending.ELEMENT_BYTES)
                assert size < len(frame) + count * charge, (request_type, path, len(text))
        await eventually(lambda: broker.traffic.pending.budget.used == 0)
    assert not [record for record in caplog.records if record.levelname == "ERROR"]


@pytest.mark.parametrize("ends", ["holder", "waiter"])
async def test_heavy_requests_wait_for_memory_and_light_ones_do_not(tmp_path, monkeypatch, caplog, ends):
    async with local_broker(tmp_path) as broker, connect(broker) as light, connect(broker) as holder:
        await light.create("t", 2)
        budget = broker.traffic.pending.budget
        monkeypatch.setattr(budget, "resize", lambda _: None)
        monkeypatch.setattr(pending, "MAX_WAIT_S", 0.2 if ends == "waiter" else 60)
        budget.total = 100_000
        await holder.send(wide_fetch(max_wait_ms=100_000))
        await eventually(lambda: budget.used > budget.total)
        async with connect(broker) as waiter:
            waiting = await waiter.send(wide_fetch())
            await eventually(lambda: budget.is_wanted)
            assert (await light.produce("t", batch_of(bytes(100_000)), partition=1)).error_code == 0
            if ends == "waiter":
                assert await waiter.is_hung_up()
                assert "for the memory that unanswered requests hold" in caplog.text
            else:
                monkeypatch.setattr(pending, "PENDING_PATIENCE_S", 0)
                broker.traffic.pending.close_overdue()
                assert await holder.is_hung_up()
                assert (await waiter.receive(waiting)).responses
        await holder.stream.aclose()
        await eventually(lambda: budget.used == 0)


@pytest.mark.parametrize("is_wanted", [False, True])
async def test_a_request_behind_unanswered_ones_keeps_its_memory_until_wanted(tmp_path, monkeypatch, caplog, is_wanted):
    monkeypatch.setattr(connection, "PENDING_PATIENCE_S", 0)
    monkeypatch.setattr(connection, "MAX_UNANSWERED_REQUESTS", 1)
    async with local_broker(tmp_path) as broker, connect(broker) as other, connect(broker) as holder:
        await other.create("t", 2)
        budget, large = broker.traffic.requests.budget_for(100_000), batch_of(bytes(100_000))
        budget.total = 150_000
        fetching = await holder.send(fetch_request("t", {0: 0}, max_wait_ms=300_000))
        behind = await holder.send(produce_request("t", large, partition=1))
        await eventually(lambda: budget.used)
        with trio.fail_after(30):
            assert (await other.produce("t", large if is_wanted else batch_of(b"small"))).error_code == 0
        assert (await holder.receive(fetching)).responses
        if is_wanted:
            assert await holder.is_hung_up()
            assert "behind its unanswered ones" in caplog.text
        else:
            assert (await holder.produced(behind)).error_code == 0
        assert len(await other.values("t", 1)) == (not is_wanted)


async def test_at_the_ceiling_the_oldest_unread_reply_goes_at_once():
    replies, closed, size = memory.UnreadReplies(), [], memory.UNREAD_CEILING_BYTES // 2
    with replies.holding(size, lambda: closed.append(1)), replies.holding(size, lambda: closed.append(2)):
        assert closed == []
        with replies.holding(1, lambda: closed.append(3)):
            assert (closed, replies.bytes) == ([1], size + 1)
    assert replies.bytes == 0


async def test_replies_copied_in_small_steps_are_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "UNREAD_BUDGET_BYTES", -1)
    async with local_broker(tmp_path) as broker, connect(broker) as wire:
        await wire.create("t", 600)
        await wire.produce("t", batch_of(value := bytes(range(250)) * 100))
        assert await wire.values("t") == [value]
        assert len((await wire.call(MetadataRequest(None))).topics[0].partitions) == 600


async def test_a_small_request_that_trickles_is_dropped_and_an_idle_connection_is_not(tmp_path, monkeypatch):
    monkeypatch.setattr(incoming, "STALL_TIMEOUT_S", 0.1)
    async with local_broker(tmp_path) as broker, connect(broker) as idle, connect(broker) as slow:
        await slow.stream.send_all(SIZE.pack(10_000))
        with pytest.raises(trio.BrokenResourceError):  # noqa: PT012 - it fails at whichever byte comes after the end.
            for _ in range(5000):
                await slow.stream.send_all(b"x")
                await trio.sleep(0.01)
        assert (await idle.call(MetadataRequest([]))).brokers


@pytest.mark.parametrize("is_peer", [False, True])
async def test_only_a_peer_is_read_while_clients_hold_all_the_memory_for_requests(autojump_clock, is_peer):
    requests, (ours, theirs) = memory.RequestMemory(), trio.testing.memory_stream_pair()
    for budget in requests.budgets:
        await budget.take(budget.total)
    frames = incoming.FrameReader(Link(ours), requests, trio.lowlevel.checkpoint, SimpleNamespace(is_proved=is_peer))
    await theirs.send_all(SIZE.pack(100_000) + bytes(100_000))
    with trio.move_on_after(60) as patience:
        assert await frames.next_frame() == bytes(100_000)
    frames.release()
    assert (patience.cancelled_caught, requests.demand) == (not is_peer, 1)


async def test_a_long_wait_is_not_blamed_for_the_memory_that_quick_requests_hold(autojump_clock):
    requests, closed = pending.PendingRequests(), []
    joiner, poller = (pending.Account(requests, lambda _, name=name: closed.append(name)) for name in "jp")
    joiner.charge(2000)
    await trio.sleep(pending.PENDING_PATIENCE_S)
    poller.refund(0, trio.current_time())
    poller.charge(requests.budget.total + 1)
    requests.waiting = 1
    requests.close_overdue()
    assert closed == []
    await trio.sleep(pending.PENDING_PATIENCE_S)
    requests.close_overdue()
    assert closed == ["p"]


async def test_a_thousand_readers_of_long_replies_stay_within_the_budget():
    replies = memory.UnreadReplies()
    with ExitStack() as stack:
        for _ in range(1000):
            size = outgoing.CROWDED_COPY_BYTES if replies.is_crowded else outgoing.COPY_BYTES
            stack.enter_context(replies.holding(size, lambda: None))
        assert 1000 * outgoing.CROWDED_COPY_BYTES < replies.bytes < memory.UNREAD_BUDGET_BYTES


async def test_when_memory_is_short_a_consumer_can_still_restart(tmp_path, monkeypatch):
    monkeypatch.setattr(growth, "FEW_MEMBERS", 2)
    resident = [0]
    async with local_broker(tmp_path, resident_bytes=lambda: resident[0]) as broker, connect(broker) as wire:
        await with_coordinators(wire)

        async def join(member, instance=None, epoch=0):
            beat = ConsumerGroupHeartbeatRequest("g", member, epoch, instance, None, 1000, ["t"], topic_partitions=[])
            return (await wire.call(beat)).error_code

        async def work(member):
            return (await wire.call(ShareGroupHeartbeatRequest("q", member, 0, None, ["t"]))).error_code

        offsets = [OffsetCommitRequest.Topic("t", partitions=[OffsetCommitRequest.Partition()])]
        await wire.call(OffsetCommitRequest("g", topics=offsets), 8)
        assert [await join("a", "static"), await work("a")] == [0, 0]
        resident[0] = 0.81 * 2**30
        later = ErrorCode.COORDINATOR_LOAD_IN_PROGRESS
        assert [await join("b"), await work("b"), await join("c"), await work("c")] == [0, 0, later, later]
        assert [await join("a", "static", epoch=-2), await join("a2", "static")] == [0, 0]


async def test_when_memory_is_short_newcomers_are_refused_and_the_rest_carry_on(tmp_path):
    resident = [0]
    async with local_broker(tmp_path, resident_bytes=lambda: resident[0]) as broker, connect(broker) as wire:
        await with_coordinators(wire)

        async def codes(name, producer_id):
            offsets = [OffsetCommitRequest.Topic("t", partitions=[OffsetCommitRequest.Partition()])]
            member = ConsumerGroupHeartbeatRequest("g", name, 0, None, None, 1000, ["t"], topic_partitions=[])
            return [
                (await wire.call(OffsetCommitRequest(name, topics=offsets), 8)).topics[0].partitions[0].error_code,
                (await wire.call(member)).error_code,
                (await wire.call(ShareGroupHeartbeatRequest(f"q-{name}", name, 0, None, ["t"]))).error_code,
                (await wire.call(InitProducerIdRequest(name, 1000))).error_code,
                (await wire.produce("t", first_batch_of(producer_id))).error_code,
            ]

        for producer_id in range(FEW_PRODUCERS):
            await wire.produce("t", first_batch_of(producer_id))
        assert await codes("old", 0) == [0] * 5
        resident[0] = 0.81 * 2**30
        assert await codes("old", 0) == [0] * 5
        assert await codes("new", 99) == [ErrorCode.COORDINATOR_LOAD_IN_PROGRESS] * 4 + [ErrorCode.NOT_ENOUGH_REPLICAS]
        (answer,) = (await wire.call(create_request("new"))).topics
        assert (answer.error_code, "lb.memory.budget.bytes" in answer.error_message) == (
            ErrorCode.POLICY_VIOLATION,
            True,
        )
        assert (await wire.produce("t", first_batch_of(99), partition=1)).error_code == 0
        resident[0] = 0
        assert await codes("new", 99) == [0] * 5


async def test_deleted_partitions_are_freed_when_memory_is_short_even_those_opened_at_the_start(tmp_path, monkeypatch):
    monkeypatch.setattr(reclaiming, "EVERY_S", 0)
    resident = [0]
    async with local_broker(tmp_path, resident_bytes=lambda: resident[0]) as broker, connect(broker) as wire:
        await wire.create("t")
        await wire.produce("t", batch_of(b"v"))
        log = weakref.ref(broker.replicas.leader(broker.cluster.topic("t"), 0).log)
        gc.freeze()
        try:
            resident[0] = 0.81 * 2**30
            await wire.call(DeleteTopicsRequest(topic_names=["t"]), 5)
            await eventually(lambda: log() is None)
        finally:
            gc.unfreeze()


async def test_a_full_partition_keeps_its_producers_until_they_have_been_silent(tmp_path, monkeypatch):
    monkeypatch.setattr(producers, "MAX_PRODUCERS", 2)
    now_ms = [10**12]
    async with local_broker(tmp_path, wall_clock=lambda: now_ms[0]) as broker, connect(broker) as wire:
        await wire.create("t")
        answers = [await wire.produce("t", first_batch_of(each)) for each in (1, 2, 3, 1)]
        assert [answer.base_offset for answer in answers] == [0, 1, -1, 0]
        now_ms[0] += producers.PROTECTED_MS
        assert (await wire.produce("t", first_batch_of(3))).base_offset == 2


@pytest.mark.parametrize("limit", ["MAX_TOPICS", "MAX_CLUSTER_PARTITIONS"])
async def test_a_cluster_past_a_limit_opens_and_serves_but_does_not_grow(tmp_path, monkeypatch, limit):
    async with local_broker(tmp_path) as broker, connect(broker) as wire:
        for name in "abc":
            await wire.create(name)
    monkeypatch.setattr(topics, limit, 2)
    async with local_broker(tmp_path) as broker, connect(broker) as wire:
        assert (await wire.produce("c", batch_of(b"v"))).error_code == 0
        (answer,) = (await wire.call(create_request("d"))).topics
        assert (answer.error_code, "limited to 2" in answer.error_message) == (ErrorCode.POLICY_VIOLATION, True)
        assert (await wire.call(FindCoordinatorRequest(coordinator_keys=["g"]))).coordinators[0].error_code == 0


async def test_queues_and_quotas_are_counted(tmp_path, monkeypatch):
    monkeypatch.setattr(queues, "MAX_QUEUES", 1)
    monkeypatch.setattr(quotas, "MAX_QUOTAS", 1)
    async with local_broker(tmp_path) as broker, connect(broker) as wire:
        for name, code in (("a", 0), ("b", ErrorCode.POLICY_VIOLATION)):
            assert (await wire.call(CreateQueue(name).request())).error_code == code
            entry = Quotas.Entry([EntityPart("client-id", name)], [Quotas.Op("producer_byte_rate", 1000)])
            assert (await wire.call(Quotas([entry]))).entries[0].error_code == code


@pytest.mark.parametrize("fault", ["too large", "bomb", "broken", "bad records", "no topic"])
async def test_a_refused_batch_is_freed_at_once_and_not_by_the_collector(tmp_path, fault):
    noise, zeros = random.Random(0).randbytes(2**20), bytes(9 * 2**20)
    squeezed = compress(Codec.GZIP, noise + (zeros if fault == "bomb" else zeros[: 2**22]))
    batch = forged(batch_of(b"", codec=Codec.GZIP), squeezed[:-1] if fault == "broken" else squeezed)
    settings = {"max.decompressed.message.bytes": 2**23, "max.message.bytes": 1000 if fault == "too large" else 2**21}
    async with local_broker(tmp_path) as broker, connect(broker) as wire:
        await wire.create("t", settings=settings)
        gc.disable()
        tracemalloc.start()
        try:
            for _ in range(5):
                assert (await wire.produce("u" if fault == "no topic" else "t", batch)).error_code
            await wire.call(MetadataRequest([]))
            held_bytes, _ = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
            gc.enable()
    assert held_bytes < 2 * len(batch)
