"""`kill -9` under load, again and again, with confluent-kafka as the witness."""

import random
import threading

from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition

from logbroker.wire.batch import read_records, split_batches
from tests.support.local import BY_NAME, create_request, fetch_request
from tests.support.process import BrokerProcess
from tests.support.raw import RawConnection
from tests.support.waiting import wait_until

PARTITIONS = 4
KILLS = 8
MAX_RECORDS = 2_000_000
QUICK = {"reconnect.backoff.ms": 10, "reconnect.backoff.max.ms": 50, "retry.backoff.ms": 10, "log_level": 0}


class Load:
    """An idempotent producer going flat out, and a stream of synchronous offset commits."""

    def __init__(self, bootstrap):
        self.acknowledged = {}
        self.failures = []
        self.sent = self.committed = 0
        self._settings = {"bootstrap.servers": bootstrap, **QUICK}
        self._stop = threading.Event()
        self._threads = [threading.Thread(target=work, daemon=True) for work in (self._produce, self._commit)]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        for thread in self._threads:
            thread.join(60)

    def _delivered(self, error, message):
        if error:
            self.failures.append(error)
        else:
            self.acknowledged[message.partition(), message.offset()] = message.value()

    def _produce(self):
        producer = Producer(self._settings | {"enable.idempotence": True, "linger.ms": 1, "batch.num.messages": 50})
        while not self._stop.is_set() and self.sent < MAX_RECORDS:
            if len(producer) < 2000:
                value = b"%09d" % self.sent + bytes(300)
                producer.produce("t", value, partition=self.sent % PARTITIONS, on_delivery=self._delivered)
                self.sent += 1
            else:
                producer.poll(0.01)
        producer.flush(50)

    def _commit(self):
        consumer = Consumer(self._settings | {"group.id": "g", "enable.auto.commit": False})
        while not self._stop.is_set():
            try:
                (result,) = consumer.commit(offsets=[TopicPartition("t", 0, self.committed + 1)], asynchronous=False)
            except KafkaException:
                continue
            self.committed += result.error is None
        consumer.close()


def stored_records(bootstrap):
    found = {}
    with RawConnection(bootstrap) as connection:
        for partition in range(PARTITIONS):
            offset = 0
            while (
                records := connection.call(fetch_request("t", {partition: offset}), BY_NAME)
                .responses[0]
                .partitions[0]
                .records
            ):
                for header, batch in split_batches(records):
                    found |= {(partition, record[0]): record[3] for record in read_records(header, batch)}
                    offset = header.next_offset
    return found


def committed_offset(bootstrap):
    """Asked of a broker that no client knows of, so that no later commit can cover for a lost one."""
    consumer = Consumer({"bootstrap.servers": bootstrap, "group.id": "g", **QUICK})
    try:
        return consumer.committed([TopicPartition("t", 0)], timeout=30)[0].offset
    finally:
        consumer.close()


def test_no_acknowledged_record_or_offset_is_lost_or_doubled(broker_process):
    with RawConnection(broker_process.bootstrap) as connection:
        connection.call(create_request("t", PARTITIONS, {"segment.bytes": 2**20}))
    noise = random.Random(0)
    with Load(broker_process.bootstrap) as load:
        for _ in range(KILLS):
            records, commits = len(load.acknowledged) + noise.randrange(1000, 9000), load.committed + 3
            wait_until(lambda: len(load.acknowledged) > records and load.committed > commits, "load")  # noqa: B023
            promised = load.committed
            broker_process.kill()
            with BrokerProcess(broker_process.data_dir) as unlisted:
                assert promised <= committed_offset(unlisted.bootstrap) <= load.committed + 1
            broker_process.start()

    assert (load.failures, len(load.acknowledged)) == ([], load.sent)
    stored = stored_records(broker_process.bootstrap)
    assert stored == load.acknowledged
    for (partition, offset), value in stored.items():
        assert int(value[:9]) == offset * PARTITIONS + partition
