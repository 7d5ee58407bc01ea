"""Fixtures for tests that drive a broker through outside clients only.

Such a test is right if real Kafka passes it: set `TEST_BOOTSTRAP=HOST:PORT` to aim it at a broker of your own.
"""

import os
import uuid

import pytest
from confluent_kafka import ConsumerGroupTopicPartitions
from confluent_kafka.admin import AdminClient, NewTopic

from tests.support.process import BrokerProcess
from tests.support.waiting import wait_until

__all__ = ["admin", "bootstrap", "group", "module_broker", "topic"]

PARTITIONS = 3


@pytest.fixture(scope="module")
def module_broker(tmp_path_factory):
    with BrokerProcess(tmp_path_factory.mktemp("broker") / "data") as broker:
        yield broker


@pytest.fixture
def bootstrap(request):
    if other := os.environ.get("TEST_BOOTSTRAP"):
        yield other
        return
    broker = request.getfixturevalue("module_broker")
    earlier = len(broker.log)
    yield broker.bootstrap
    log = broker.log[earlier:]
    print(log)
    # Clients reconnect and retry in silence, which would hide a handler's crash.
    assert "Traceback" not in log


@pytest.fixture
def admin(bootstrap):
    # Quiet, because it cannot be closed and would complain when the broker stops.
    return AdminClient({"bootstrap.servers": bootstrap, "log_level": 2})


@pytest.fixture
def topic(admin):
    """The name of a new, empty topic with `PARTITIONS` partitions."""
    name = unique("topic")
    admin.create_topics([NewTopic(name, PARTITIONS)])[name].result()
    wait_until(lambda: partition_count(admin, name) == PARTITIONS, "the new topic")
    return name


@pytest.fixture
def group():
    return unique("group")


def unique(prefix):
    return f"{prefix}-{uuid.uuid4().hex[:12]}"


def partition_count(admin, topic):
    """0 if there is no such topic. Lists them all, because asking for one by name may create it."""
    found = admin.list_topics(timeout=10).topics.get(topic)
    return len(found.partitions) if found else 0


def committed(admin, group):
    """A group's committed offsets in its one topic, by partition."""
    reply = admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group)])[group].result()
    return {entry.partition: entry.offset for entry in reply.topic_partitions}
