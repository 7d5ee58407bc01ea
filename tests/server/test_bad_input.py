"""Bad input costs its own request or connection, and stores nothing."""

import random
import select
from contextlib import AsyncExitStack

import pytest
import trio

from logbroker.server import connection, incoming, listener, table
from logbroker.wire.batch import HEADER_BYTES
from logbroker.wire.compression import Codec, compress
from logbroker.wire.errors import ErrorCode
from logbroker.wire.frames import SIZE, write_request
from logbroker.wire.messages.cluster import ApiVersionsRequest, MetadataRequest
from logbroker.wire.messages.topics import CreateTopicsRequest
from tests.support.forging import forged
from tests.support.local import batch_of, connect, eventually, fetch_request, local_broker, produce_request


def bad_batches(codec):
    good = batch_of(b"a", b"b", codec=codec)
    plain = bytes(batch_of(b"a", b"b")[HEADER_BYTES:])
    yield good[:-1] + bytes([good[-1] ^ 1]), ErrorCode.CORRUPT_MESSAGE
    yield forged(good[:], record_count=3, last_offset_delta=2), ErrorCode.INVALID_RECORD
    yield forged(good[:], record_count=1, last_offset_delta=0), ErrorCode.INVALID_RECORD
    yield forged(good[:], record_count=2**31 - 1, last_offset_delta=2**31 - 2), ErrorCode.INVALID_RECORD
    yield forged(good[:], last_offset_delta=1000), ErrorCode.INVALID_RECORD
    yield forged(good[:], attributes=codec | 0x20), ErrorCode.INVALID_RECORD
    yield forged(good, compress(codec, plain[:-1])), ErrorCode.INVALID_RECORD
    yield forged(good, compress(codec, plain[: len(plain) // 2] * 2)), ErrorCode.INVALID_RECORD
    yield forged(good, b"not what the codec writes"), ErrorCode.INVALID_RECORD
    yield good + good, ErrorCode.INVALID_RECORD


@pytest.mark.parametrize("codec", Codec, ids=lambda codec: codec.name)
async def test_a_bad_batch_is_refused_with_its_cause(producer, replica, codec):
    for batch, expected in bad_batches(codec):
        answer = await producer.produce("t", batch)
        assert (answer.error_code, answer.base_offset) == (expected, -1)
        assert answer.error_message
    assert replica.log.size == 0
    assert (await producer.produce("t", batch_of(b"a", codec=codec))).base_offset == 0


@pytest.mark.parametrize("codec", [Codec.GZIP, Codec.LZ4, Codec.ZSTD], ids=lambda codec: codec.name)
async def test_a_compression_bomb_is_refused_and_a_large_batch_is_not(producer, replica, codec):
    bomb = forged(batch_of(b"", codec=codec), compress(codec, bytes(129 * 2**20)))
    answer = await producer.produce("t", bomb)
    assert "max.decompressed.message.bytes" in answer.error_message
    assert (answer.error_code != 0, replica.log.size) == (True, 0)
    assert (await producer.produce("t", batch_of(bytes(5 * 2**20), codec=codec))).base_offset == 0


async def test_the_headers_maximum_timestamp_is_not_trusted(producer):
    await producer.produce("t", forged(batch_of(b"a", timestamp=500), max_timestamp=-1))
    await producer.produce("t", forged(batch_of(b"b", timestamp=100), max_timestamp=900))
    assert [(await producer.offset("t", timestamp)).offset for timestamp in (400, 600, -3)] == [0, -1, 0]
    assert await producer.values("t") == [b"a", b"b"]


async def test_acks_0_gets_no_reply_and_an_error_closes_the_connection(producer, replica):
    await producer.send(produce_request("t", batch_of(b"a"), acks=0))
    assert (await producer.call(MetadataRequest([]))).brokers
    await producer.send(produce_request("missing", batch_of(b"b"), acks=0))
    assert await producer.is_hung_up()
    assert replica.log_end_offset == 1


def framed(body):
    return SIZE.pack(len(body)) + body


GOOD = bytes(write_request(produce_request("t", batch_of(b"a", timestamp=1)), 12, 1, "test"))
BAD_FRAMES = {
    "negative size": SIZE.pack(-5),
    "oversized": SIZE.pack(incoming.MAX_REQUEST_BYTES + 1),
    "HTTP": b"GET / HTTP/1.1\r\n\r\n",
    "no header": framed(b"\0\0"),
    "unknown key": framed(b"\x7f\x00" + GOOD[6:]),
    "too old": framed(b"\0\0\0\2" + GOOD[8:]),
    "too new": framed(b"\0\0\0\x63" + GOOD[8:]),
    "cut short": framed(GOOD[4:-5]),
}


@pytest.mark.parametrize("name", BAD_FRAMES)
async def test_a_bad_frame_costs_its_connection_after_earlier_replies(producer, consumer, caplog, name):
    sent = await producer.send(produce_request("t", batch_of(b"earlier")))
    await producer.stream.send_all(BAD_FRAMES[name] + GOOD)
    assert (await producer.produced(sent)).base_offset == 0
    assert await producer.is_hung_up()
    assert await consumer.values("t") == [b"earlier"]
    assert [record.levelname for record in caplog.records] == ["WARNING"]


async def test_no_mangled_request_is_an_unexpected_error(simulated, consumer, caplog):
    noise = random.Random(0)
    for route in table.ROUTES:
        api = route.request_type.api
        for version in range(api.oldest, api.newest + 1):
            frame = write_request(route.request_type(), version, 1, "")
            for _ in range(3):
                async with connect(simulated) as wire:
                    await wire.stream.send_all(frame + SIZE.pack(0))  # So that even a request with no reply ends.
                    await wire.is_hung_up()
                frame = bytearray(framed(frame[4:14] + bytes(noise.choices(b"\0\0\0\1\2t\xff", k=60))))
    assert [record.getMessage() for record in caplog.records if record.levelname == "ERROR"] == []
    assert await consumer.values("t") == []


async def test_frames_may_arrive_in_any_pieces(producer):
    values = [b"x" * size for size in (1, 16_300, 16_400, 5, 200_000, 5)]
    requests = [produce_request("t", batch_of(value)) for value in values]
    stream = b"".join(write_request(request, 12, number, "test") for number, request in enumerate(requests))
    noise = random.Random(0)
    while stream:
        size = noise.choice([1, 3, 100, 9000, 40_000])
        await producer.stream.send_all(stream[:size])
        await trio.testing.wait_all_tasks_blocked()
        stream = stream[size:]
    for number, request in enumerate(requests):
        assert (await producer.produced((type(request), 12, number))).base_offset == number
    assert await producer.values("t") == values


async def test_a_request_above_the_usual_size_is_served(producer):
    await producer.create("big", settings={"max.message.bytes": 10**7})
    assert (await producer.produce("big", batch_of(bytes(5 * 2**20)))).base_offset == 0


async def test_stalled_huge_requests_hold_up_nobody_and_are_dropped(simulated, producer, monkeypatch):
    monkeypatch.setattr(incoming, "STALL_TIMEOUT_S", 0.2)
    monkeypatch.setattr(incoming, "LOOK_EVERY_S", 0.1)
    async with connect(simulated) as first, connect(simulated) as second, connect(simulated) as third:
        for wire in (first, second, third):
            await wire.stream.send_all(SIZE.pack(incoming.MAX_REQUEST_BYTES))
        assert (await producer.produce("t", batch_of(bytes(500_000)))).base_offset == 0
        assert [await wire.is_hung_up() for wire in (first, second, third)] == [True] * 3


async def test_a_connection_stops_being_read_while_too_much_is_unanswered(disk, producer, replica):
    disk.hold()
    limit = connection.MAX_UNANSWERED_REQUESTS
    sent = [await producer.send(produce_request("t", batch_of(b"a"))) for _ in range(limit + 20)]
    await eventually(lambda: replica.log_end_offset >= limit)
    await trio.testing.wait_all_tasks_blocked(0.01)
    assert replica.log_end_offset == limit
    disk.resume()
    assert [(await producer.produced(each)).base_offset for each in sent] == list(range(limit + 20))


async def test_an_idle_connection_is_closed_but_not_one_that_awaits_a_reply(tmp_path, monkeypatch):
    monkeypatch.setattr(listener, "SWEEP_EVERY_S", 0.01)
    async with local_broker(tmp_path) as broker, connect(broker) as wire:
        await wire.create("t")
        parked = await wire.send(fetch_request("t", {0: 0}, max_wait_ms=300))
        await eventually(lambda: broker.replicas.leader(broker.cluster.topic("t"), 0).watchers)
        monkeypatch.setattr(connection, "IDLE_TIMEOUT_S", 0.05)
        assert (await wire.receive(parked)).responses
        assert await wire.is_hung_up()


async def test_a_handlers_bug_costs_one_connection(producer, consumer, replica, monkeypatch, caplog):
    monkeypatch.setattr(replica, "check_in_range", lambda _: 1 / 0)
    with pytest.raises(trio.BrokenResourceError):
        await consumer.fetch("t", 0)
    assert "ZeroDivisionError" in caplog.text
    assert (await producer.call(ApiVersionsRequest(), version=0)).api_keys


async def test_senders_that_hold_the_memory_budget_give_way_to_one_that_waits(simulated, producer, monkeypatch):
    monkeypatch.setattr(incoming, "LOOK_EVERY_S", 0.1)
    monkeypatch.setattr(incoming, "STALL_TIMEOUT_S", 10**6)
    async with AsyncExitStack() as stack:
        for _ in range(64):
            await (await stack.enter_async_context(connect(simulated))).stream.send_all(SIZE.pack(2 * 2**20))
        await trio.testing.wait_all_tasks_blocked(0.001)
        assert (await producer.produce("t", batch_of(bytes(500_000)))).base_offset == 0


async def test_a_costly_admin_request_does_not_hold_up_other_clients(producer, consumer):
    topics = [CreateTopicsRequest.Topic(f"t{number}", 1000, 1) for number in range(200)]
    sent = await producer.send(CreateTopicsRequest(topics, validate_only=True))
    await consumer.call(ApiVersionsRequest(), version=0)
    assert not select.select([producer.stream.socket], [], [], 0)[0]
    assert {answer.error_code for answer in (await producer.receive(sent)).topics} == {0}
