"""Topics and settings across restarts and crashes. What Kafka defines is in the differential test."""

from random import Random

import pytest
import trio

from logbroker.replication import hosting
from logbroker.wire.errors import ErrorCode
from logbroker.wire.messages.cluster import MetadataRequest
from logbroker.wire.messages.configs import IncrementalAlterConfigsRequest as Alter
from logbroker.wire.messages.topics import CreatePartitionsRequest, DeleteTopicsRequest
from tests.support.local import batch_of, connect, create_request, eventually, local_broker

TOPIC, BROKER = 2, 4
DELETE_T = DeleteTopicsRequest([DeleteTopicsRequest.Topic("t")])


async def set_setting(wire, resource_type, name, setting, value):
    request = Alter([Alter.Resource(resource_type, name, [Alter.Config(setting, 0, str(value))])])
    assert (await wire.call(request)).responses[0].error_code == ErrorCode.NONE


async def test_topics_and_settings_survive_a_restart(tmp_path):
    async with local_broker(tmp_path) as broker, connect(broker) as wire:
        await wire.create("t", settings={"max.message.bytes": 200})
        await wire.call(CreatePartitionsRequest([CreatePartitionsRequest.Topic("t", 3)]))
        await set_setting(wire, BROKER, "", "num.partitions", 5)
        before = await wire.call(MetadataRequest())
    async with local_broker(tmp_path) as broker, connect(broker) as wire:
        after = await wire.call(MetadataRequest())
        assert (after.cluster_id, after.topics) == (before.cluster_id, before.topics)
        assert (await wire.produce("t", batch_of(bytes(200)), 2)).error_code == ErrorCode.MESSAGE_TOO_LARGE
        assert len((await wire.call(MetadataRequest([MetadataRequest.Topic(name="new")]))).topics[0].partitions) == 5


@pytest.mark.parametrize("target", [(TOPIC, "t", "retention.ms"), (BROKER, "", "log.retention.ms")])
async def test_changed_retention_takes_effect_unaided(producer, replica, target):
    await producer.produce("t", batch_of(b"a"))
    await set_setting(producer, *target, 1)
    await eventually(lambda: replica.log_start_offset == 1)
    assert (await producer.fetch("t", 0)).error_code == ErrorCode.OFFSET_OUT_OF_RANGE


async def test_a_topic_created_again_inherits_nothing(disk, producer):
    batch = batch_of(b"a", producer_id=1, producer_epoch=0, base_sequence=0)
    await producer.produce("t", batch_of(b"old"))
    await producer.produce("t", batch)
    await producer.call(DELETE_T)
    assert disk.files(".log") == {}
    await producer.create("t")
    assert (await producer.produce("t", batch)).base_offset == 0
    assert await producer.values("t") == [b"a"]


async def test_a_deletion_cut_short_by_a_crash_is_finished_at_the_next_start(tmp_path, disk):
    with trio.CancelScope() as crash:
        async with local_broker(tmp_path, disk) as broker, connect(broker) as wire:
            await wire.create("t", partitions=3)
            disk.on_step = lambda action, _: crash.cancel() if action == "remove" else None
            await wire.call(DELETE_T)
    disk.on_step = None
    assert disk.files(".log")
    async with local_broker(tmp_path, disk) as broker:
        assert (disk.files(".log"), broker.cluster.topics, broker.cluster.deleted_topics) == ({}, {}, {})


async def test_no_power_cut_brings_back_the_folder_of_a_deleted_topic(producer, replica, disk):
    await producer.produce("t", batch_of(b"a"))
    await producer.call(DELETE_T)
    assert not any(replica.log.folder in disk.after_power_cut(Random(seed)).entries for seed in range(20))


async def test_a_folder_that_no_topic_owns_is_left_alone(tmp_path, caplog):
    async with local_broker(tmp_path):
        (stray := tmp_path / "partitions" / f"{'ab' * 16}-0").mkdir()
    async with local_broker(tmp_path):
        assert stray.exists()
    assert "belongs to no topic" in caplog.text


async def test_a_damaged_partition_is_offline_and_says_why(tmp_path, caplog):
    async with local_broker(tmp_path) as broker, connect(broker) as wire:
        await wire.create("t", partitions=2)
        for partition in (0, 1):
            await wire.produce("t", batch_of(b"a"), partition)
    (segment,) = tmp_path.glob("partitions/*-0/*.log")
    segment.write_bytes(damaged := segment.read_bytes()[:-1])
    async with local_broker(tmp_path) as broker, connect(broker) as wire:
        refused = await wire.produce("t", batch_of(b"b"))
        assert refused.error_code == (await wire.fetch("t", 0)).error_code == ErrorCode.KAFKA_STORAGE_ERROR
        assert f"t-0 is offline: {segment}" in refused.error_message
        assert await wire.values("t", partition=1) == [b"a"]
    assert segment.read_bytes() == damaged
    assert "t-0 is offline" in caplog.text


async def test_clients_that_race_to_create_a_topic_get_the_same_one(broker):
    async with connect(broker) as first, connect(broker) as second:
        sent = [(wire, await wire.send(MetadataRequest([MetadataRequest.Topic(name="t")]))) for wire in (first, second)]
        assert {(await wire.receive(each)).topics[0].topic_id for wire, each in sent} == {broker.cluster.topic("t").id}


async def test_an_unknown_setting_is_refused_with_the_nearest(wire):
    (answer,) = (await wire.call(create_request("t", settings={"retension.ms": 5}))).topics
    assert answer.error_code == ErrorCode.INVALID_CONFIG
    assert "did you mean retention.ms?" in answer.error_message


async def test_partitions_that_open_in_several_steps_all_take_records(wire, monkeypatch):
    monkeypatch.setattr(hosting, "_OPEN_AT_ONCE", 2)
    await wire.create("t", partitions=5)
    for partition in range(5):
        await wire.produce("t", batch_of(b"a"), partition)
        assert await wire.values("t", partition=partition) == [b"a"]
