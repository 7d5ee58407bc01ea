"""aiokafka's admin calls, which use older versions of the requests than the other clients do."""

import asyncio
from contextlib import closing

import pytest
from aiokafka import TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewPartitions, NewTopic, RecordsToDelete
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from tests.clients.drivers import aio
from tests.clients.stories import one_per_partition, take
from tests.support.outside import unique
from tests.support.waiting import wait_until


@pytest.fixture
def call(bootstrap):
    async def on_a_new_client(method, *arguments):
        client = AIOKafkaAdminClient(bootstrap_servers=bootstrap)
        try:
            await client.start()
            return await getattr(client, method)(*arguments)
        finally:
            await client.close()

    return lambda method, *arguments: asyncio.run(on_a_new_client(method, *arguments))


def test_a_topic_is_created_grown_and_deleted(call):
    name = unique("topic")
    assert call("create_topics", [NewTopic(name, 2, 1)]).topic_errors == [(name, 0, None)]
    assert call("create_partitions", {name: NewPartitions(4)}).topic_errors == [(name, 0, None)]
    wait_until(lambda: name in call("list_topics"), "the topic")
    wait_until(lambda: len(call("describe_topics", [name])[0]["partitions"]) == 4, "four partitions")
    assert call("delete_topics", [name]).topic_error_codes == [(name, 0)]
    wait_until(lambda: name not in call("list_topics"), "the topic to go")


def test_altering_settings_replaces_them_all(call, topic):
    def retention():
        (reply,) = call("describe_configs", [ConfigResource(ConfigResourceType.TOPIC, topic)])
        values = {name: value for name, value, *_ in reply.resources[0][-1]}
        return values["retention.ms"], values["retention.bytes"]

    call("alter_configs", [ConfigResource(ConfigResourceType.TOPIC, topic, {"retention.ms": "60000"})])
    wait_until(lambda: retention() == ("60000", "-1"), "the first change")
    call("alter_configs", [ConfigResource(ConfigResourceType.TOPIC, topic, {"retention.bytes": "4096"})])
    wait_until(lambda: retention() == ("604800000", "4096"), "the second change")


def test_records_are_trimmed(call, bootstrap, topic):
    aio.produce(bootstrap, topic, one_per_partition(b"v") * 3)
    first = TopicPartition(topic, 0)
    assert call("delete_records", {first: RecordsToDelete(2)}) == {first: 2}


def test_the_cluster_is_one_broker_that_is_also_its_controller(call, bootstrap):
    cluster = call("describe_cluster")
    brokers = {broker["node_id"]: f"{broker['host']}:{broker['port']}" for broker in cluster["brokers"]}
    assert brokers == {cluster["controller_id"]: bootstrap}


def test_a_group_is_listed_and_described_with_its_offsets(call, bootstrap, topic, group):
    aio.produce(bootstrap, topic, one_per_partition(b"v"))
    with closing(aio.Member(bootstrap, topic, group)) as member:
        take(member, 3)
        member.commit()
        assert (group, "consumer") in call("list_consumer_groups")
        (reply,) = call("describe_consumer_groups", [group])
        error, name, state, _, assignor, members, *_ = reply.groups[0]
        assert (error, name, state, assignor, len(members)) == (0, group, "Stable", "roundrobin", 1)
    offsets = call("list_consumer_group_offsets", group)
    assert {key.partition: at.offset for key, at in offsets.items()} == {0: 1, 1: 1, 2: 1}
