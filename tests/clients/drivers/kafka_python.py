from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from kafka import ConsumerRebalanceListener, KafkaConsumer, KafkaProducer, TopicPartition
from kafka.coordinator.assignors.cooperative_sticky import CooperativeStickyAssignor

from tests.clients.drivers import Poller, given


def produce(bootstrap, topic, records, *, codec=None, acks=None, idempotent=None):
    settings = given({"compression_type": codec, "acks": acks, "enable_idempotence": idempotent})
    with closing(KafkaProducer(bootstrap_servers=bootstrap, **settings)) as producer:
        futures = [producer.send(topic, r.value, r.key, list(r.headers), r.partition, r.timestamp_ms) for r in records]
        receipts = [future.get(timeout=30) for future in futures]
    return [(receipt.partition, receipt.offset) for receipt in receipts]


class Member(ConsumerRebalanceListener):
    def __init__(self, bootstrap, topic, group, *, instance_id=None, cooperative=False, heartbeat_ms=None):
        settings = {
            "group_instance_id": instance_id,
            "partition_assignment_strategy": [CooperativeStickyAssignor] if cooperative else None,
            "heartbeat_interval_ms": heartbeat_ms,
        }
        self.revoked = []
        self._topic = topic
        self._consumer = KafkaConsumer(
            bootstrap_servers=bootstrap, group_id=group, auto_offset_reset="earliest", **given(settings)
        )
        self._consumer.subscribe([topic], listener=self)
        # If it joins before it knows the topic it must join twice, and short polls can lose the second answer.
        self._consumer.partitions_for_topic(topic)
        self._closing = False
        self._thread = ThreadPoolExecutor(1)
        self.poll = Poller(lambda: self._thread.submit(self._next_records)).poll

    def on_partitions_revoked(self, revoked):
        self.revoked.extend(entry.partition for entry in revoked)

    def on_partitions_assigned(self, assigned):
        pass

    def assignment(self):
        return {entry.partition for entry in self._consumer.assignment()}

    def commit(self):
        self._consumer.commit()

    def offset_at(self, partition, timestamp_ms):
        (found,) = self._consumer.offsets_for_times({TopicPartition(self._topic, partition): timestamp_ms}).values()
        return found and found.offset

    def close(self):
        self._closing = True
        self._thread.shutdown()
        self._consumer.close()

    def _next_records(self):
        # No pause between polls: the client forgets a join that completes outside one.
        while not (records := self._consumer.poll(timeout_ms=250)) and not self._closing:
            pass
        return records
