from confluent_kafka import Consumer, Producer, TopicPartition

from tests.clients.drivers import Record, given


def produce(bootstrap, topic, records, *, codec=None, acks=None, idempotent=None):
    settings = {"compression.type": codec, "acks": acks, "enable.idempotence": idempotent}
    producer = Producer({"bootstrap.servers": bootstrap, **given(settings)})
    producer.list_topics(topic, timeout=10)  # Or it may idle for a second before it looks the topic up.
    reports = {}
    for index, record in enumerate(records):
        producer.produce(
            topic,
            key=record.key,
            value=record.value,
            headers=list(record.headers),
            on_delivery=lambda _, message, index=index: reports.update({index: message}),
            **given({"partition": record.partition, "timestamp": record.timestamp_ms}),
        )
    assert producer.flush(30) == 0
    assert [message.error() for message in reports.values() if message.error()] == []
    return [(message.partition(), message.offset()) for _, message in sorted(reports.items())]


class Member:
    def __init__(self, bootstrap, topic, group, *, instance_id=None, cooperative=False, heartbeat_ms=None):
        settings = {
            "bootstrap.servers": bootstrap,
            "group.id": group,
            "auto.offset.reset": "earliest",
            "group.instance.id": instance_id,
            "partition.assignment.strategy": "cooperative-sticky" if cooperative else None,
            "heartbeat.interval.ms": heartbeat_ms,
        }
        self.revoked = []
        self._topic = topic
        self._consumer = Consumer(given(settings))
        self._consumer.subscribe([topic], on_revoke=lambda _, lost: self.revoked.extend(p.partition for p in lost))

    def poll(self):
        messages = self._consumer.consume(1000, timeout=0.02)
        assert [message.error() for message in messages if message.error()] == []
        return [
            Record(m.key(), m.value(), tuple(m.headers() or ()), m.partition(), m.timestamp()[1], m.offset())
            for m in messages
        ]

    def assignment(self):
        return {entry.partition for entry in self._consumer.assignment()}

    def commit(self):
        self._consumer.commit(asynchronous=False)

    def offset_at(self, partition, timestamp_ms):
        (found,) = self._consumer.offsets_for_times([TopicPartition(self._topic, partition, timestamp_ms)], timeout=10)
        return None if found.offset == -1 else found.offset

    def close(self):
        self._consumer.close()
