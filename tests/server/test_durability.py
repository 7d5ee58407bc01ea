"""What an acknowledgement promises, while the disk is slow, full or failing."""

import errno
import itertools
import random
import select
from dataclasses import replace

import pytest
import trio

from logbroker.server.handlers import acknowledging
from logbroker.wire.errors import RETRIABLE, ErrorCode
from logbroker.wire.messages.produce import InitProducerIdRequest
from logbroker.wire.messages.topics import DeleteRecordsRequest, DeleteTopicsRequest
from tests.support.disk import SimulatedDisk
from tests.support.local import batch_of, connect, eventually, fetch_request, local_broker, produce_request, values_in


def numbered(sequence, value=None):
    return batch_of(value or b"%d" % sequence, producer_id=9, producer_epoch=0, base_sequence=sequence)


def has_replied(wire):
    return bool(select.select([wire.stream.socket], [], [], 0)[0])


@pytest.mark.parametrize("acks", [1, -1])
async def test_nobody_hears_of_a_record_before_its_sync(disk, producer, consumer, replica, acks):
    disk.hold()
    sent = await producer.send(produce_request("t", batch_of(b"a"), acks=acks))
    await eventually(lambda: replica.log_end_offset == 1)
    early = await consumer.fetch("t", 0)
    assert (early.high_watermark, len(early.records)) == (0, 0)
    assert (await consumer.fetch("t", 1)).error_code == ErrorCode.NONE
    assert (await consumer.offset("t", -1)).offset == 0
    assert not has_replied(producer)
    disk.resume()
    assert (await producer.produced(sent)).base_offset == 0
    assert values_in((await consumer.fetch("t", 0)).records) == [b"a"]


async def test_a_retry_is_answered_only_once_the_first_copy_is_synced(disk, producer, consumer, replica):
    disk.hold()
    await producer.send(produce_request("t", numbered(0)))
    await eventually(lambda: replica.log_end_offset == 1)
    retry = await consumer.send(produce_request("t", numbered(0)))
    await eventually(lambda: len(replica.watchers) == 2)
    assert not has_replied(consumer)
    disk.resume()
    assert (await consumer.produced(retry)).base_offset == 0
    assert await consumer.values("t") == [b"0"]


async def test_requests_that_arrive_during_a_sync_share_the_next(disk, producer, replica):
    syncs = []
    disk.hold()
    disk.on_step = lambda action, path: syncs.append(path) if (action, path.suffix) == ("sync", ".log") else None
    sent = [await producer.send(produce_request("t", numbered(sequence))) for sequence in range(100)]
    await eventually(lambda: replica.log_end_offset == 100)
    disk.resume()
    assert [(await producer.produced(each)).base_offset for each in sent] == list(range(100))
    assert len(syncs) <= 2


async def test_interval_replies_first_and_syncs_soon(simulated, disk, producer):
    await producer.create("relaxed", settings={"lb.sync": "interval", "flush.ms": 20})
    log = simulated.replicas.leader(simulated.cluster.topic("relaxed"), 0).log
    disk.hold()
    assert (await producer.produce("relaxed", batch_of(b"a"))).base_offset == 0
    assert (await producer.values("relaxed"), log.synced_offset) == ([b"a"], 0)
    disk.resume()
    await eventually(lambda: log.synced_offset == 1, timeout_s=10)


async def test_a_client_that_hangs_up_cancels_its_reply_and_not_its_append(simulated, disk, consumer, replica):
    disk.hold()
    async with connect(simulated) as leaver:
        for sequence in range(3):
            await leaver.send(produce_request("t", numbered(sequence)))
    await eventually(lambda: replica.log_end_offset == 3 and not replica.watchers)
    disk.resume()
    await eventually(lambda: replica.high_watermark == 3)
    assert await consumer.values("t") == [b"0", b"1", b"2"]


@pytest.mark.parametrize("acks", [1, -1])
async def test_each_write_to_a_stuck_disk_times_out_at_its_own_time(disk, producer, replica, monkeypatch, acks):
    monkeypatch.setattr(acknowledging, "_ONE_REPLICA_TIMEOUT_S", 0)
    await producer.produce("t", batch_of(b"a"))  # Its time-out of 30 s has set the connection's timer.
    disk.hold()
    began, sent = trio.current_time(), {}
    for timeout_ms in 50, 300:
        request = produce_request("t", batch_of(b"b"), acks=acks)
        request.timeout_ms = timeout_ms
        sent[timeout_ms] = await producer.send(request)
    with trio.fail_after(20):
        for timeout_ms, each in sent.items():
            assert (await producer.produced(each)).error_code == ErrorCode.REQUEST_TIMED_OUT
            assert trio.current_time() - began >= timeout_ms / 1000
    assert not replica.watchers
    assert not replica.own_watchers


async def test_a_failed_sync_stops_that_partitions_writes_and_nothing_else(disk, producer, caplog):
    await producer.produce("t", numbered(0))
    disk.fail_next("sync", ".log")
    unknown = await producer.produce("t", numbered(1))
    assert unknown.error_code == ErrorCode.REQUEST_TIMED_OUT
    assert "may or may not be stored: a sync failed (Input/output error)" in unknown.error_message
    assert (await producer.produce("t", numbered(1))).error_code == ErrorCode.REQUEST_TIMED_OUT
    assert (await producer.produce("t", numbered(2))).error_code == ErrorCode.KAFKA_STORAGE_ERROR
    assert await producer.values("t") == [b"0"]
    assert (await producer.produce("t", batch_of(b"x"), partition=1)).error_code == ErrorCode.NONE
    assert "takes no writes until the broker is restarted" in caplog.text


async def test_a_full_disk_refuses_writes_serves_reads_and_recovers(disk, producer):
    await producer.produce("t", numbered(0))
    disk.capacity = disk.used_bytes + 30  # Room for part of a batch.
    sent = [await producer.send(produce_request("t", numbered(sequence))) for sequence in (1, 2)]
    refused, behind = [await producer.produced(each) for each in sent]
    assert (refused.error_code, behind.error_code) == (ErrorCode.KAFKA_STORAGE_ERROR,) * 2
    assert "No space left" in refused.error_message
    assert (await producer.produce("t", numbered(0))).base_offset == 0
    assert await producer.values("t") == [b"0"]
    disk.capacity = 2**40
    assert [(await producer.produce("t", numbered(sequence))).base_offset for sequence in (1, 2)] == [1, 2]
    assert await producer.values("t") == [b"0", b"1", b"2"]


@pytest.mark.parametrize("way_out", ["trim", "delete"])
async def test_the_reserve_leaves_room_to_free_the_disk(disk, producer, way_out):
    await producer.create("other")
    disk.capacity = 2**20
    while (answer := await producer.produce("t", batch_of(bytes(20_000)))).error_code == ErrorCode.NONE:
        pass
    assert "disk is full" in answer.error_message
    assert disk.free_bytes > 50_000
    if way_out == "trim":
        await producer.call(
            DeleteRecordsRequest([DeleteRecordsRequest.Topic("t", [DeleteRecordsRequest.Partition(0, -1)])])
        )
    else:
        await producer.call(DeleteTopicsRequest([DeleteTopicsRequest.Topic("t")]))
    assert (await producer.produce("other", batch_of(bytes(20_000)))).error_code == ErrorCode.NONE


@pytest.mark.parametrize("refusal", ["a write error", "an unknown topic"])
async def test_a_new_producers_second_batch_does_not_overtake_its_refused_first(disk, producer, refusal):
    if refusal == "a write error":
        await producer.create("new")
        disk.fail_next("write", ".log", errno.ENOSPC)
    first = await producer.produce("new", numbered(0))
    assert first.error_code in RETRIABLE
    if refusal == "an unknown topic":
        await producer.create("new")
    # Those that can have been in flight are told to try again. A gap that lasts is a real one.
    behind = [(await producer.produce("new", numbered(sequence))).error_code for sequence in range(1, 7)]
    assert behind == [first.error_code] * 5 + [ErrorCode.OUT_OF_ORDER_SEQUENCE_NUMBER]
    assert [(await producer.produce("new", numbered(sequence))).base_offset for sequence in (0, 1)] == [0, 1]


async def test_a_stored_batchs_retry_is_not_refused_by_a_limit_lowered_since(producer, replica):
    await producer.produce("t", numbered(0, bytes(5000)))
    replica.log.configure(replace(replica.log.settings, max_batch_bytes=100))
    assert (await producer.produce("t", numbered(0, bytes(5000)))).base_offset == 0
    assert (await producer.produce("t", numbered(1, bytes(5000)))).error_code == ErrorCode.MESSAGE_TOO_LARGE


@pytest.mark.parametrize("seed", range(3))
async def test_records_idempotence_and_producer_ids_survive_a_power_cut(tmp_path, seed):
    disk = SimulatedDisk()
    async with local_broker(tmp_path, disk, wall_clock=lambda: 2**41) as broker, connect(broker) as wire:
        await wire.create("t")
        first_id = (await wire.call(InitProducerIdRequest())).producer_id
        for sequence in range(3):
            await wire.produce("t", numbered(sequence))
        disk = disk.after_power_cut(random.Random(seed))
    async with local_broker(tmp_path, disk, wall_clock=lambda: 2**41 - 5000) as broker, connect(broker) as wire:
        assert (await wire.call(InitProducerIdRequest())).producer_id > first_id
        assert [(await wire.produce("t", numbered(sequence))).base_offset for sequence in (1, 3)] == [1, 3]
        assert await wire.values("t") == [b"0", b"1", b"2", b"3"]


async def test_stopping_answers_the_writes_in_flight_and_wakes_parked_fetches(tmp_path, disk, nursery):
    async def serve(task_status):
        async with local_broker(tmp_path, disk) as broker:
            task_status.started(broker)
            await stop.wait()

    stop = trio.Event()
    broker = await nursery.start(serve)
    async with connect(broker) as producer, connect(broker) as consumer:
        await producer.create("t", partitions=2)
        written, empty = broker.replicas.led(broker.cluster.topic("t"))
        disk.hold()
        sent = await producer.send(produce_request("t", batch_of(b"a")))
        parked = await consumer.send(fetch_request("t", {1: 0}, max_wait_ms=10**6))
        await eventually(lambda: written.watchers and empty.watchers)
        stop.set()
        assert (await consumer.receive(parked)).responses[0].partitions[0].error_code == ErrorCode.NONE
        disk.resume()
        assert (await producer.produced(sent)).base_offset == 0
        assert await producer.is_hung_up()


async def test_unsynced_partitions_do_not_pile_up_open_files(tmp_path, disk):
    async with local_broker(tmp_path, disk, max_descriptors=64) as broker, connect(broker) as wire:
        await wire.create("wide", partitions=100, settings={"lb.sync": "interval", "flush.ms": 10**6})
        for partition in range(100):
            assert (await wire.produce("wide", batch_of(b"a"), partition)).error_code == ErrorCode.NONE
    assert disk.most_open_files <= 64 // 4 + 2
    assert disk.open_files == 0


async def test_a_producer_that_rolls_at_every_batch_does_not_pile_up_open_files(tmp_path, disk):
    seconds = itertools.count(2**41, 1000)
    async with local_broker(tmp_path, disk, max_descriptors=64, wall_clock=seconds.__next__) as broker:
        async with connect(broker) as wire:
            await wire.create("t", settings={"lb.sync": "interval", "flush.ms": 10**6, "segment.ms": 1})
            for offset in range(100):
                assert (await wire.produce("t", batch_of(b"a"))).base_offset == offset
        assert len(disk.files(".log")) == 100
    assert disk.most_open_files <= 64 // 4 + 2


async def test_running_out_of_descriptors_is_not_a_failed_sync(disk, producer):
    disk.fail_next("sync_folder", "", errno.EMFILE)
    assert [(await producer.produce("t", numbered(sequence))).base_offset for sequence in (0, 1)] == [0, 1]
    assert disk.on_step is None


async def test_pages_dropped_after_a_failed_sync_are_not_served(simulated, disk, producer):
    await producer.create("relaxed", settings={"lb.sync": "interval", "flush.ms": 0})
    log = simulated.replicas.leader(simulated.cluster.topic("relaxed"), 0).log
    disk.fail_next("sync", ".log")
    await producer.produce("relaxed", batch_of(b"x" * 2000))
    await eventually(lambda: log.failure)
    disk.entries[log.segments()[0].path].cached[512:1024] = bytes(512)
    assert (await producer.fetch("relaxed", 0)).error_code == ErrorCode.CORRUPT_MESSAGE
