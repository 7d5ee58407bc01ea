"""kafka-python's admin calls."""

from contextlib import closing

import pytest
from kafka import KafkaAdminClient, OffsetAndMetadata, OffsetSpec, TopicPartition, errors
from kafka.admin import ConfigResource, MemberToRemove

from tests.clients.drivers import Record, kafka_python
from tests.clients.stories import one_per_partition, take
from tests.support.outside import unique
from tests.support.waiting import wait_until


@pytest.fixture
def client(bootstrap):
    with closing(KafkaAdminClient(bootstrap_servers=bootstrap)) as client:
        yield client


def test_a_topic_is_created_grown_and_deleted(client):
    name = unique("topic")
    (created,) = client.create_topics({name: {"num_partitions": 2}}, wait_for_metadata=True)["topics"]
    assert (created["num_partitions"], created["replication_factor"]) == (2, 1)
    assert client.describe_topics([name])[0]["topic_id"] == created["topic_id"]
    with pytest.raises(errors.TopicAlreadyExistsError):
        client.create_topics([name])

    client.create_partitions({name: 4})
    wait_until(lambda: len(client.describe_topics([name])[0]["partitions"]) == 4, "four partitions")
    client.delete_topics([name])
    wait_until(lambda: name not in client.list_topics(), "the topic to go")


def test_a_setting_is_changed_and_reset(client, topic):
    def changed():
        settings = client.describe_configs([ConfigResource("TOPIC", topic)])["topic"][topic]
        return {name: setting["value"] for name, setting in settings.items()}

    client.alter_configs([ConfigResource("TOPIC", topic, {"retention.ms": "60000", "retention.bytes": "4096"})])
    wait_until(lambda: changed() == {"retention.ms": "60000", "retention.bytes": "4096"}, "the new values")
    client.reset_configs([ConfigResource("TOPIC", topic, ["retention.ms"])])
    wait_until(lambda: changed() == {"retention.bytes": "4096"}, "the default")


def test_records_take_room_and_are_trimmed(client, bootstrap, topic):
    first = TopicPartition(topic, 0)
    kafka_python.produce(bootstrap, topic, [Record(None, bytes(1000), partition=0)] * 5)
    (broker,) = client.describe_log_dirs()
    (usage,) = [entry for entry in broker["log_dirs"][0]["topics"] if entry["name"] == topic]
    sizes = {entry["partition_index"]: entry["partition_size"] for entry in usage["partitions"]}
    assert 5000 < sizes[0] < 6000
    assert sizes[1] == 0

    assert client.delete_records({first: 2})[first]["low_watermark"] == 2
    assert client.list_partition_offsets({first: OffsetSpec.EARLIEST})[first].offset == 2
    with pytest.raises(errors.OffsetOutOfRangeError):
        client.delete_records({first: 6})


def test_the_cluster_is_one_broker_that_is_also_its_controller(client, bootstrap):
    cluster = client.describe_cluster()
    brokers = {broker["broker_id"]: f"{broker['host']}:{broker['port']}" for broker in cluster["brokers"]}
    assert brokers == {cluster["controller_id"]: bootstrap}


def test_a_group_is_described_emptied_edited_and_deleted(client, bootstrap, topic, group):
    def states():
        return [entry["group_state"] for entry in client.list_groups() if entry["group_id"] == group]

    kafka_python.produce(bootstrap, topic, one_per_partition(b"v"))
    with closing(kafka_python.Member(bootstrap, topic, group, instance_id="static")) as member:
        take(member, 3)
        member.commit()
    assert states() == ["Stable"]  # A static member keeps its place when it closes.
    assert [member["group_instance_id"] for member in client.describe_groups([group])[group]["members"]] == ["static"]
    client.remove_group_members(group, [MemberToRemove(group_instance_id="static")])
    assert states() == ["Empty"]

    client.alter_group_offsets(group, {TopicPartition(topic, 0): OffsetAndMetadata(0, "rewound", -1)})
    client.delete_group_offsets(group, [TopicPartition(topic, 1)])
    offsets = client.list_group_offsets(group)[group]
    assert {key.partition: (at.offset, at.metadata) for key, at in offsets.items()} == {0: (0, "rewound"), 2: (1, "")}
    assert client.delete_groups([group]) == {group: "OK"}
    assert states() == []
