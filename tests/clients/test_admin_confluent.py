"""confluent-kafka's admin calls."""

from contextlib import closing

import pytest
from confluent_kafka import (
    ConsumerGroupState,
    ConsumerGroupTopicPartitions,
    KafkaException,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import (
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    NewPartitions,
    NewTopic,
    OffsetSpec,
)

from tests.clients.drivers import Record, confluent
from tests.clients.stories import one_per_partition, take
from tests.support.outside import committed, partition_count, unique
from tests.support.waiting import wait_until


def result(futures):
    (future,) = futures.values()
    return future.result()


def refusal(futures):
    with pytest.raises(KafkaException) as raised:
        result(futures)
    return raised.value.args[0].name()


def test_a_topic_is_created_grown_and_deleted(admin):
    name = unique("topic")
    result(admin.create_topics([NewTopic(name, 5)], validate_only=True))
    result(admin.create_topics([NewTopic(name, 2)]))
    assert refusal(admin.create_topics([NewTopic(name, 2)])) == "TOPIC_ALREADY_EXISTS"

    result(admin.create_partitions([NewPartitions(name, 4)]))
    assert refusal(admin.create_partitions([NewPartitions(name, 3)])) == "INVALID_PARTITIONS"
    wait_until(lambda: partition_count(admin, name) == 4, "four partitions")
    described = result(admin.describe_topics(TopicCollection([name])))
    assert [(p.id, len(p.isr)) for p in described.partitions] == [(0, 1), (1, 1), (2, 1), (3, 1)]

    result(admin.delete_topics([name]))
    wait_until(lambda: partition_count(admin, name) == 0, "the topic to go")
    assert refusal(admin.delete_topics([name])) == "UNKNOWN_TOPIC_OR_PART"


@pytest.mark.parametrize(
    ("new_topic", "error"),
    [
        (NewTopic("no spaces", 1), "TOPIC_EXCEPTION"),
        (NewTopic("too-many-copies", 1, 3), "INVALID_REPLICATION_FACTOR"),
        (NewTopic("misspelt", 1, config={"retension.ms": "1"}), "INVALID_CONFIG"),
    ],
)
def test_a_bad_topic_is_refused(admin, new_topic, error):
    assert refusal(admin.create_topics([new_topic])) == error
    assert partition_count(admin, new_topic.topic) == 0


def test_a_setting_is_changed_and_reset(admin, topic):
    def retention():
        entry = result(admin.describe_configs([ConfigResource("topic", topic)]))["retention.ms"]
        return entry.value, entry.is_default

    def alter(operation, value):
        change = ConfigEntry("retention.ms", value, incremental_operation=operation)
        return admin.incremental_alter_configs([ConfigResource("topic", topic, incremental_configs=[change])])

    assert retention() == ("604800000", True)
    result(alter(AlterConfigOpType.SET, "60000"))
    assert refusal(alter(AlterConfigOpType.SET, "soon")) == "INVALID_CONFIG"
    wait_until(lambda: retention() == ("60000", False), "the new value")
    result(alter(AlterConfigOpType.DELETE, None))
    wait_until(lambda: retention() == ("604800000", True), "the default")


def test_offsets_are_listed_and_records_trimmed(admin, bootstrap, topic):
    def offset(spec):
        return result(admin.list_offsets({TopicPartition(topic, 0): spec})).offset

    times = [10, 20, 30, 90, 50]
    confluent.produce(bootstrap, topic, [Record(None, b"v", partition=0, timestamp_ms=time) for time in times])
    assert [offset(OffsetSpec.earliest()), offset(OffsetSpec.max_timestamp()), offset(OffsetSpec.latest())] == [0, 3, 5]
    assert result(admin.delete_records([TopicPartition(topic, 0, 2)])).low_watermark == 2
    assert [offset(OffsetSpec.earliest()), offset(OffsetSpec.for_timestamp(10))] == [2, 2]


def test_the_cluster_is_one_broker_that_is_also_its_controller(admin, bootstrap):
    cluster = admin.describe_cluster().result()
    assert [f"{node.host}:{node.port}" for node in cluster.nodes] == [bootstrap]
    assert cluster.controller.id == cluster.nodes[0].id
    assert cluster.cluster_id == admin.list_topics(timeout=10).cluster_id


def test_a_group_is_described_moved_and_deleted(admin, bootstrap, topic, group):
    def states():
        return [entry.state for entry in admin.list_consumer_groups().result().valid if entry.group_id == group]

    rewind = [ConsumerGroupTopicPartitions(group, [TopicPartition(topic, 1, 0)])]
    confluent.produce(bootstrap, topic, one_per_partition(b"v"))
    with closing(confluent.Member(bootstrap, topic, group)) as member:
        take(member, 3)
        member.commit()
        assert states() == [ConsumerGroupState.STABLE]
        (described,) = result(admin.describe_consumer_groups([group])).members
        assert sorted(entry.partition for entry in described.assignment.topic_partitions) == [0, 1, 2]
        assert refusal(admin.delete_consumer_groups([group])) == "NON_EMPTY_GROUP"

    wait_until(lambda: states() == [ConsumerGroupState.EMPTY], "the group to be empty")
    result(admin.alter_consumer_group_offsets(rewind))
    assert committed(admin, group) == {0: 1, 1: 0, 2: 1}
    result(admin.delete_consumer_groups([group]))
    assert states() == []
    assert committed(admin, group) == {}
