"""confluent-kafka under quotas and overload."""

from functools import partial

import pytest
from confluent_kafka import Consumer, KafkaError, Producer, TopicPartition

from logbroker import blocking
from tests.clients.crew import CONFLUENT, Crew
from tests.support.waiting import wait_until
from tests.traffic.outside import VALUES, shed_and_recover


def limit(bootstrap, client_id, **limits):
    with blocking.connect(bootstrap) as lb:
        lb.set_quota(client_id=client_id, **limits)


def open_producer(bootstrap, topic, **settings):
    producer = Producer({"bootstrap.servers": bootstrap, "client.id": topic, "log_level": 2, **settings})
    producer.list_topics(topic, timeout=30)
    return producer


def send(producer, topic, values):
    """Returns each one's error, or None."""
    errors = []
    for value in values:
        producer.produce(topic, value, partition=0, on_delivery=lambda error, _: errors.append(error))
    assert producer.flush(60) == 0
    return errors


@pytest.mark.parametrize("idempotent", [True, False])
def test_a_producer_and_a_consumer_are_told_of_their_throttle_and_miss_nothing(bootstrap, topic, idempotent):
    limit(bootstrap, topic, producer_byte_rate=100_000, consumer_byte_rate=100_000)
    values, written, read = [bytes([number]) * 60_000 for number in range(3)], [], []
    settings = {"enable.idempotence": idempotent, "batch.num.messages": 2, "throttle_cb": written.append}
    assert send(open_producer(bootstrap, topic, **settings), topic, values) == [None] * 3
    assert any(event.throttle_time for event in written)

    consumer = Consumer(
        {"bootstrap.servers": bootstrap, "client.id": topic, "group.id": topic, "throttle_cb": read.append}
    )
    consumer.assign([TopicPartition(topic, 0, 0)])
    assert [wait_until(lambda: consumer.consume(1, 0.1), "a record")[0].value() for _ in values] == values
    consumer.close()
    assert any(event.throttle_time for event in read)


@pytest.mark.parametrize("idempotent", [True, False])
def test_a_refused_producer_goes_on_once_the_quota_is_lifted(bootstrap, topic, idempotent):
    limit(bootstrap, topic, producer_record_rate=0.001, refuse=True)
    producer = open_producer(bootstrap, topic, **{"enable.idempotence": idempotent})
    assert send(producer, topic, [b"first"]) == [None]
    assert [error.code() for error in send(producer, topic, [b"refused"])] == [KafkaError.POLICY_VIOLATION]
    with blocking.connect(bootstrap) as lb:
        lb.delete_quota(client_id=topic)
        assert send(producer, topic, [b"last"]) == [None]
        with lb.replay(topic) as records:
            assert [record.raw_value for record in records] == [b"first", b"last"]


def test_a_share_consumer_is_held_by_its_quota_and_no_other(bootstrap, tmp_path):
    with Crew(bootstrap, tmp_path, CONFLUENT) as crew:
        crew.create()
        limit(bootstrap, "held", consumer_byte_rate=1)
        crew.put(*(f"accept:{number}" for number in range(20)))
        crew.hire("held")
        (first,) = crew.await_entries("took", 1)
        crew.hire("free")
        taken = crew.await_entries("took", 20)
        assert [entry for entry in taken if entry.worker == "held"] == [first]


@pytest.mark.lengthy
def test_shed_batches_are_sent_again_and_stored_once(broker_process):
    def send_all(idempotent, topic):
        producer = open_producer(broker_process.bootstrap, topic, **{"enable.idempotence": idempotent})
        assert send(producer, topic, VALUES) == [None] * len(VALUES)

    ordered, unordered = shed_and_recover(broker_process, partial(send_all, True), partial(send_all, False))
    assert ordered == sorted(unordered) == VALUES
