import os
from datetime import UTC, datetime
from time import time_ns

import pytest
import trio
import trio.testing

import logbroker
from logbroker.client import background
from logbroker.wire.messages.produce import InitProducerIdRequest, ProduceRequest
from tests.client.steps import FaultyNetwork, replayed, values_of
from tests.support.local import eventually


@pytest.mark.parametrize("encoding", ["cbor", "json"])
async def test_values_come_back_as_they_were_sent(lb, name, encoding):
    sent = [b"\xff\x00", "żółw", {"kw": 1520.5, "tags": [1, None]}, 7, None, b"", ""]
    async with lb.producer(encoding=encoding) as producer:
        for value in sent:
            await producer.send(name, value)
    records = await replayed(lb, name)
    assert [record.value for record in records] == sent
    assert [record.raw_value for record in records[:2]] == [b"\xff\x00", "żółw".encode()]
    assert records[2].headers == (("content-type", f"application/{encoding}".encode()),)


@pytest.mark.parametrize("compression", ["none", "gzip", "snappy", "lz4", "zstd"])
async def test_a_receipt_says_where_the_record_is(lb, name, compression):
    await lb.create_topic(name, partitions=3)
    time = datetime.now(UTC).replace(microsecond=6000)
    async with lb.producer(compression=compression) as producer:
        receipts = [await producer.send(name, n, key=f"k{n}", timestamp=time, headers={"a": "b"}) for n in range(50)]
        places = [await receipt.wait() for receipt in receipts]
    records = sorted(await replayed(lb, name), key=lambda record: record.value)
    assert places == [logbroker.Stored(name, record.partition, record.offset) for record in records]
    assert (records[7].key, records[7].timestamp, records[7].headers[-1]) == ("k7", time, ("a", b"b"))


async def test_records_share_requests_under_load_and_a_lone_one_leaves_unasked(bootstrap, name):
    network = FaultyNetwork()
    async with network.connect(bootstrap) as lb, lb.producer() as producer:
        await producer.send(name, b"alone")
        await eventually(lambda: producer.stored == 1)
        for _ in range(20_000):
            await producer.send(name, b"x")
    assert producer.stored == 20_001
    assert network.count(ProduceRequest) < 200


async def test_records_without_a_key_reach_every_partition(lb, name):
    await lb.create_topic(name, partitions=4)
    async with lb.producer() as producer:
        for _ in range(100):
            await producer.send(name, bytes(1000))
    assert {record.partition for record in await replayed(lb, name)} == {0, 1, 2, 3}


async def test_a_retry_after_a_lost_reply_stores_nothing_twice(bootstrap, name):
    network = FaultyNetwork()
    network.faults[ProduceRequest] = ["lose reply", None, "lose reply", "lose reply"]
    async with network.connect(bootstrap) as lb:
        async with lb.producer() as producer:
            offsets = [(await (await producer.send(name, n)).wait()).offset for n in range(3)]
        assert offsets == await values_of(lb, name) == [0, 1, 2]
    assert network.count(ProduceRequest) == 6


async def test_after_a_record_in_doubt_the_next_is_not_taken_for_its_repeat(bootstrap, lb, name):
    await lb.create_topic(name)
    network = FaultyNetwork()
    network.faults[ProduceRequest] = ["lose reply"] * 100
    async with network.connect(bootstrap, timeout_s=1) as flaky, flaky.producer() as producer:
        await producer.send(name, "first")
        with pytest.raises(logbroker.DeliveryError, match="1 record may not have been stored") as failure:
            await producer.flush()
        network.faults.clear()
        await producer.send(name, "second")
    assert failure.value.in_doubt
    assert await values_of(lb, name) == ["first", "second"]
    assert network.count(InitProducerIdRequest) == 2


async def test_a_record_that_is_too_large_fails_alone(lb, name):
    await lb.create_topic(name, settings={"max.message.bytes": 5000})
    sent = [os.urandom(6000 if n == 11 else 1000) for n in range(20)]
    receipts = []

    async def send_all():
        async with lb.producer() as producer, trio.open_nursery() as nursery:

            async def send(value):
                try:
                    receipts.append((value, await (await producer.send(name, value)).wait()))
                except logbroker.DeliveryError as error:
                    receipts.append((value, error))

            for value in sent:
                nursery.start_soon(send, value)

    with pytest.raises(logbroker.DeliveryError, match="1 record was not stored") as failure:
        await send_all()
    assert failure.value.__cause__.name == "MESSAGE_TOO_LARGE"
    assert not failure.value.in_doubt
    stored = await values_of(lb, name)
    assert sorted(stored) == sorted(sent[:11] + sent[12:])
    assert all(stored[place.offset] == value for value, place in receipts if value != sent[11])
    assert isinstance(dict(receipts)[sent[11]], logbroker.DeliveryError)


async def test_a_caller_who_ignores_receipts_hears_of_a_failure_from_a_later_send(lb, name):
    await lb.create_topic(name, settings={"max.message.bytes": 1000})
    async with lb.producer() as producer:
        await producer.send(name, os.urandom(2000))

        async def keep_sending():
            while True:
                await producer.send(name, b"small")
                await trio.sleep(0.005)

        with trio.fail_after(20), pytest.raises(logbroker.DeliveryError, match="a record was not stored"):
            await keep_sending()
        with pytest.raises(logbroker.DeliveryError, match="1 record was not stored"):
            await producer.flush()


async def test_a_send_that_would_fit_an_open_batch_tells_of_an_earlier_failure_too(lb, name, monkeypatch):
    monkeypatch.setattr("logbroker.client.producer.YIELD_EVERY_S", 1000)
    async with lb.producer() as producer:
        await producer.send(name, b"opens the batch", key="k")
        producer._intake.tally.unheard = logbroker.DeliveryError("an earlier one was lost")
        with pytest.raises(logbroker.DeliveryError, match="an earlier one was lost"):
            await producer.send(name, b"would fit", key="k")
    assert await values_of(lb, name) == [b"opens the batch"]


async def test_a_full_buffer_makes_send_wait_and_a_cancelled_send_queues_nothing(bootstrap, lb, name):
    network = FaultyNetwork()
    queued = 0
    async with network.connect(bootstrap) as flaky, flaky.producer(buffer_bytes=10_000) as producer:
        await (await producer.send(name, b"first")).wait()
        network.down = True
        async with trio.open_nursery() as nursery:

            async def flood():
                nonlocal queued
                for _ in range(100):
                    await producer.send(name, bytes(1000))
                    queued += 1

            nursery.start_soon(flood)
            await trio.testing.wait_all_tasks_blocked()
            nursery.cancel_scope.cancel()
        network.down = False
    assert 5 <= queued <= 10
    assert len(await replayed(lb, name)) == 1 + queued


async def test_leaving_by_an_exception_or_a_cancellation_still_stores_what_was_sent(lb, name):
    async def fail_after_sending():
        async with lb.producer() as producer:
            await producer.send(name, "before the error")
            raise KeyError("the caller's own")

    with pytest.raises(KeyError):
        await fail_after_sending()
    with trio.CancelScope() as scope:
        async with lb.producer() as producer:
            await producer.send(name, "before the cancellation")
            scope.cancel()
            await trio.sleep_forever()
    assert await values_of(lb, name) == ["before the error", "before the cancellation"]
    with pytest.raises(trio.ClosedResourceError):
        await producer.send(name, "too late")


async def test_a_cancelled_producer_does_not_wait_long_for_a_silent_broker(bootstrap, name, monkeypatch, caplog):
    monkeypatch.setattr(background, "GRACE_S", 0.05)
    network = FaultyNetwork()
    network.faults[ProduceRequest] = ["hang"]
    async with network.connect(bootstrap, timeout_s=600) as lb, trio.open_nursery() as nursery:

        async def produce():
            async with lb.producer() as producer:
                await producer.send(name, "stuck")

        nursery.start_soon(produce)
        await eventually(lambda: network.count(ProduceRequest))
        cancelled_at = trio.current_time()
        nursery.cancel_scope.cancel()
    assert trio.current_time() - cancelled_at < 10
    assert "1 record may not have been stored" in caplog.text


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"value": object()}, TypeError, "cannot be stored as CBOR"),
        ({"key": 7}, TypeError, "a key is str or bytes"),
        ({"timestamp": 1.5}, TypeError, "milliseconds"),
        ({"timestamp": datetime(1969, 1, 1, tzinfo=UTC)}, ValueError, "1970"),
        ({"headers": {"a": 1}}, TypeError, "header's value"),
        ({"headers": {"\ud800": "a"}}, ValueError, "surrogate"),
        ({"partition": 1}, ValueError, "partitions 0 to 0, not 1"),
        ({"topic": "no spaces"}, logbroker.BrokerError, "topic no spaces: invalid topic"),
    ],
)
async def test_a_bad_record_is_refused_by_send_and_harms_no_other(lb, name, arguments, error, message):
    async with lb.producer() as producer:
        await producer.send(name, "good")
        with pytest.raises(error, match=message):
            await producer.send(**{"topic": name, "value": "bad", **arguments})
    assert await values_of(lb, name) == ["good"]


async def test_a_producer_recovers_when_its_topic_is_made_again_with_fewer_partitions(lb, name, monkeypatch):
    monkeypatch.setattr("logbroker.client.dispatch.MISSING_TOPIC_PATIENCE_S", 0.5)
    await lb.create_topic(name, partitions=4)
    async with lb.producer() as producer:
        await (await producer.send(name, "old", partition=0)).wait()
        await lb.delete_topic(name)
        await lb.create_topic(name, partitions=1)
        await producer.send(name, "lost", partition=3)
        with pytest.raises(logbroker.DeliveryError, match="1 record was not stored"):
            await producer.flush()
        for n in range(20):
            await producer.send(name, n, key=str(n))
    assert await values_of(lb, name) == list(range(20))


async def test_keyed_bytes_keep_their_order_across_batches_and_a_small_buffer(lb, name):
    await lb.create_topic(name, partitions=2)
    sent, began_ms = [(f"k{n % 7}", b"%5000d" % n) for n in range(1000)], time_ns() // 10**6
    async with lb.producer(buffer_bytes=2_500_000) as producer:
        receipts = []
        for n, (key, value) in enumerate(sent):
            receipts.append(await producer.send(name, value, key=key if n % 2 else key.encode()))
            assert producer._tally.buffered_bytes <= 2_500_000
        places = [await receipt.wait() for receipt in receipts]
    records = {(record.partition, record.offset): record for record in await replayed(lb, name)}
    found = [records.pop((place.partition, place.offset)) for place in places]
    assert ([(record.key, record.value) for record in found], records) == (sent, {})
    assert all(began_ms <= record.timestamp_ms <= time_ns() // 10**6 and not record.headers for record in found)
    assert all(a.partition == b.partition and a.offset < b.offset for a, b in zip(found, found[7:], strict=False))
