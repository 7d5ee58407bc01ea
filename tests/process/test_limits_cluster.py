"""Backlog limits and quotas over three real brokers, each of which leads one partition."""

import pytest
from confluent_kafka import KafkaError, Producer

from logbroker import blocking
from logbroker.wire.errors import ErrorCode
from tests.support.cluster import ClusterProcess
from tests.support.local import batch_of, produce_request
from tests.support.outside import unique
from tests.support.raw import RawConnection
from tests.support.waiting import wait_until

pytestmark = pytest.mark.lengthy

LIMIT = 90


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with ClusterProcess(tmp_path_factory.mktemp("limits")) as cluster:
        yield cluster
        assert "Traceback" not in cluster.log


@pytest.fixture
def lb(cluster):
    with blocking.connect(cluster.bootstrap) as lb:
        yield lb


def create(cluster, lb, settings):
    """Returns once every broker has the topic, and all that was changed before it."""
    lb.create_topic(topic := unique("limited"), partitions=3, settings=settings)
    for broker in cluster.brokers.values():
        producer = Producer({"bootstrap.servers": broker.bootstrap})
        wait_until(lambda asked=producer: topic in asked.list_topics(timeout=30).topics, "the topic to be known")
    assert len({each.leader for each in lb.describe_topic(topic).partitions}) == 3
    return topic


class Numbers:
    """Sends each number to partition `number % 3`, in a batch of its own."""

    def __init__(self, cluster, topic):
        settings = {"bootstrap.servers": cluster.bootstrap, "client.id": topic, "log_level": 2}
        self.producer = Producer(settings | {"batch.num.messages": 1})
        self.topic, self.accepted, self.errors = topic, set(), set()

    def queue(self, numbers):
        for number in numbers:
            self.producer.produce(self.topic, str(number), partition=number % 3, on_delivery=self._note)

    def send(self, numbers):
        self.queue(numbers)
        assert self.producer.flush(60) == 0

    def await_accepted(self, count):
        def has_enough():
            self.producer.poll(0)
            return len(self.accepted) >= count

        wait_until(has_enough, f"{count} acknowledgements", 60)

    def _note(self, error, message):
        self.errors.add(error.code()) if error else self.accepted.add(int(message.value()))


def stored(lb, topic):
    with lb.replay(topic) as records:
        return sorted(int(record.value) for record in records)


def test_the_leaders_together_take_just_the_limit(cluster, lb):
    numbers = Numbers(cluster, topic := create(cluster, lb, {"lb.backlog.max.records": LIMIT}))
    for round_ in (1, 2):
        lb.reset_group("writers", "latest", topic=topic)
        numbers.send(range(1000 * round_, 1000 * round_ + 2 * LIMIT))
        assert (len(numbers.accepted), numbers.errors) == (round_ * LIMIT, {KafkaError.POLICY_VIOLATION})
    assert stored(lb, topic) == sorted(numbers.accepted)


def test_a_blocked_producer_never_passes_the_limit_and_loses_nothing(cluster, lb):
    topic = create(cluster, lb, {"lb.backlog.max.records": LIMIT, "lb.backlog.policy": "block"})
    lb.reset_group("writers", "earliest", topic=topic)
    numbers = Numbers(cluster, topic)
    numbers.queue(range(3 * LIMIT))
    for round_ in (1, 2, 3):
        numbers.await_accepted(round_ * LIMIT)
        assert len(stored(lb, topic)) == round_ * LIMIT
        lb.reset_group("writers", "latest", topic=topic)
    assert (stored(lb, topic), numbers.errors) == (list(range(3 * LIMIT)), set())


def test_the_oldest_are_dropped_down_to_the_limit_and_counted(cluster, lb):
    topic = create(cluster, lb, {"lb.backlog.max.records": LIMIT, "lb.backlog.policy": "drop-oldest"})
    Numbers(cluster, topic).send(range(3 * LIMIT))
    wait_until(lambda: lb.describe_topic(topic).dropped >= 2 * LIMIT, "the drops")
    assert (len(stored(lb, topic)), lb.describe_topic(topic).dropped) == (LIMIT, 2 * LIMIT)


def test_a_quota_that_is_used_up_at_one_broker_is_used_up_at_all(cluster, lb):
    lb.set_quota(client_id="raw", producer_record_rate=0.001, refuse=True)
    topic = create(cluster, lb, {})
    leaders = [cluster.brokers[each.leader] for each in lb.describe_topic(topic).partitions]

    def outcome(partition, batch):
        with RawConnection(leaders[partition].bootstrap) as connection:
            reply = connection.call(produce_request(topic, batch, partition), version=12)
        return reply.responses[0].partition_responses[0].error_code

    wait_until(lambda: outcome(0, batch_of(b"0")) == ErrorCode.NONE, "the first write")
    never_stored = batch_of(b"1")[:-1] + b"?"  # So that asking uses none of the quota.
    for partition in range(3):
        wait_until(lambda at=partition: outcome(at, never_stored) == ErrorCode.POLICY_VIOLATION, "the debt to be known")
        assert outcome(partition, batch_of(b"1")) == ErrorCode.POLICY_VIOLATION
    assert stored(lb, topic) == [0]
