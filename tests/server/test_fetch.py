"""Long polls, budgets, and stored bytes on their way to the socket."""

import os
import random
import socket
from contextlib import AsyncExitStack

import pytest
import trio

from logbroker.server import outgoing
from logbroker.wire.errors import ErrorCode
from logbroker.wire.frames import write_request
from logbroker.wire.messages.fetch import ListOffsetsRequest
from logbroker.wire.messages.topics import DeleteTopicsRequest
from tests.support.local import batch_of, connect, eventually, fetch_request, local_broker, produce_request, values_in

FOR_EVER_MS = 10**6


def only_partition(response):
    return response.responses[0].partitions[0]


async def test_an_append_wakes_a_parked_fetch(producer, consumer, replica):
    parked = await consumer.send(fetch_request("t", {1: 0, 0: 0}, max_wait_ms=FOR_EVER_MS))
    await eventually(lambda: replica.watchers)
    await producer.produce("t", batch_of(b"a"))
    assert [values_in(p.records) for p in (await consumer.receive(parked)).responses[0].partitions] == [[], [b"a"]]
    assert not replica.watchers


async def test_one_record_wakes_twenty_consumers(simulated, producer, replica):
    async with AsyncExitStack() as stack:
        consumers = [await stack.enter_async_context(connect(simulated)) for _ in range(20)]
        parked = {each: await each.send(fetch_request("t", {0: 0}, max_wait_ms=FOR_EVER_MS)) for each in consumers}
        await eventually(lambda: len(replica.watchers) == 20)
        await producer.produce("t", batch_of(b"a"))
        for each, sent in parked.items():
            assert values_in(only_partition(await each.receive(sent)).records) == [b"a"]


async def test_min_bytes_is_waited_for(producer, consumer, replica):
    await producer.produce("t", batch_of(b"small"))
    parked = await consumer.send(fetch_request("t", {0: 0}, max_wait_ms=FOR_EVER_MS, min_bytes=1000))
    await eventually(lambda: replica.watchers)
    await producer.produce("t", batch_of(b"still small"))
    await producer.produce("t", batch_of(bytes(1000)))
    assert len(values_in(only_partition(await consumer.receive(parked)).records)) == 3
    assert len(values_in((await consumer.fetch("t", 0, max_wait_ms=10, min_bytes=10**6)).records)) == 3


async def test_an_append_during_a_cold_read_is_not_missed(simulated, disk, producer, consumer):
    await producer.create("relaxed", settings={"lb.sync": "interval"})
    await producer.produce("relaxed", batch_of(b"old"))
    log = simulated.replicas.leader(simulated.cluster.topic("relaxed"), 0).log
    log.forget_tail()
    disk.hold()
    parked = await consumer.send(fetch_request("relaxed", {0: 0}, max_wait_ms=FOR_EVER_MS, min_bytes=500))
    await trio.testing.wait_all_tasks_blocked(0.01)
    await producer.produce("relaxed", batch_of(bytes(500)))
    disk.resume()
    assert len(values_in(only_partition(await consumer.receive(parked)).records)) == 2


async def test_deleting_the_topic_wakes_a_parked_fetch(producer, consumer, replica):
    parked = await consumer.send(fetch_request("t", {0: 0}, max_wait_ms=FOR_EVER_MS))
    await eventually(lambda: replica.watchers)
    await producer.call(DeleteTopicsRequest([DeleteTopicsRequest.Topic("t")]))
    assert only_partition(await consumer.receive(parked)).error_code == ErrorCode.NOT_LEADER_OR_FOLLOWER


async def test_hanging_up_unparks_a_fetch(consumer, replica):
    await consumer.send(fetch_request("t", {0: 0}, max_wait_ms=FOR_EVER_MS))
    await eventually(lambda: replica.watchers)
    await consumer.stream.aclose()
    await eventually(lambda: not replica.watchers)


async def test_a_fetch_never_overtakes_the_produce_before_it(disk, producer, replica):
    disk.hold()
    sent = await producer.send(produce_request("t", batch_of(b"a")))
    fetch = await producer.send(fetch_request("t", {0: 0}))
    await eventually(lambda: replica.watchers)
    disk.resume()
    await producer.produced(sent)
    assert values_in(only_partition(await producer.receive(fetch)).records) == [b"a"]


@pytest.mark.parametrize("cold", [False, True])
async def test_a_busy_partition_does_not_starve_those_named_after_it(broker, wire, cold):
    await wire.create("t", partitions=3)
    for replica in broker.replicas.led(broker.cluster.topic("t")):
        for _ in range(4):
            await wire.produce("t", batch_of(bytes(1000)), replica.index)
        if cold:
            replica.log.forget_tail()
    offsets = dict.fromkeys(range(3), 0)
    for _ in range(6):
        for answer in (await wire.call(fetch_request("t", offsets, max_bytes=10))).responses[0].partitions:
            offsets[answer.partition_index] += len(values_in(answer.records))
    assert offsets == {0: 2, 1: 2, 2: 2}


@pytest.mark.parametrize("real_disk", [True, False], ids=["sendfile", "copy"])
async def test_large_batches_arrive_whole(tmp_path, disk, monkeypatch, real_disk):
    sendfile, sent_bytes = os.sendfile, []
    monkeypatch.setattr(os, "sendfile", lambda *arguments: sent_bytes.append(sendfile(*arguments)) or sent_bytes[-1])
    values = [random.Random(size).randbytes(size) for size in (900_000, 10, outgoing.SENDFILE_FROM_BYTES, 700_000)]
    async with local_broker(tmp_path, None if real_disk else disk) as broker, connect(broker) as wire:
        await wire.create("t", partitions=len(values))
        for partition, value in enumerate(values):
            await wire.produce("t", batch_of(value), partition)
        answers = (await wire.call(fetch_request("t", dict.fromkeys(range(4), 0)))).responses[0].partitions
    assert [values_in(answer.records) for answer in answers] == [[value] for value in values]
    assert sum(sent_bytes) == real_disk * sum(len(answers[index].records) for index in (0, 2, 3))


async def test_a_reply_under_way_survives_the_deletion_of_its_segment(broker, wire):
    await wire.create("t")
    values = [random.Random(seed).randbytes(10**6) for seed in range(30)]
    for value in values:
        await wire.produce("t", batch_of(value))
    async with connect(broker) as slow:
        slow.stream.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**18)
        sent = await slow.send(fetch_request("t", {0: 0}, partition_max_bytes=2**26))
        await trio.lowlevel.wait_readable(slow.stream.socket)
        await wire.call(DeleteTopicsRequest([DeleteTopicsRequest.Topic("t")]))
        assert broker.replicas.storage.folder.partitions() == []
        assert values_in(only_partition(await slow.receive(sent)).records) == values


async def test_clients_that_do_not_read_hold_few_files_open(tmp_path):
    async with local_broker(tmp_path, max_descriptors=128) as broker, AsyncExitStack() as stack:
        wire = await stack.enter_async_context(connect(broker))
        await wire.create("t", partitions=20, settings={"max.message.bytes": 10**7, "lb.sync": "interval"})
        value, stalled = bytes(6 * 2**20), {}
        for partition in range(20):
            await wire.produce("t", batch_of(value), partition)
        await broker.replicas.storage.checkpoint()
        for partition in range(20):
            slow = await stack.enter_async_context(connect(broker))
            slow.stream.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**18)
            stalled[slow] = await slow.send(fetch_request("t", {partition: 0}))
            await trio.lowlevel.wait_readable(slow.stream.socket)
        assert broker.replicas.storage.files.leased_share == 0.5
        for slow, sent in stalled.items():
            assert values_in(only_partition(await slow.receive(sent)).records) == [value]


async def test_a_produce_does_not_overtake_the_question_before_it(wire):
    await wire.create("t", settings={"lb.sync": "interval"})
    latest = ListOffsetsRequest(-1, topics=[ListOffsetsRequest.Topic("t", [ListOffsetsRequest.Partition(0, -1, -1)])])
    await wire.stream.send_all(
        write_request(latest, 6, 1, "") + write_request(produce_request("t", batch_of(b"a")), 9, 2, "")
    )
    assert (await wire.receive((ListOffsetsRequest, 6, 1))).topics[0].partitions[0].offset == 0
