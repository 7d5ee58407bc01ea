"""Stock clients that write, read and commit while a real cluster suffers, and tell a History all that they hear."""

import json
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition

from tests.support.history import History
from tests.support.kafka import java_command
from tests.support.waiting import wait_until

TOPIC, GROUP, PARTITIONS = "t", "g", 6
MAX_RECORDS = 100_000
"""For each producer, which sends at most 500 a second."""

# By default librdkafka waits a minute for a silent broker, and five for news of a leader.
IMPATIENT = {
    "socket.timeout.ms": 2000,
    "socket.connection.setup.timeout.ms": 2000,
    "topic.metadata.refresh.interval.ms": 1000,
    "reconnect.backoff.max.ms": 500,
    "retry.backoff.max.ms": 200,
    "log_level": 0,
}


class Workload:
    """Two idempotent producers, a group of two members that commit each step, and a reader outside any group."""

    def __init__(self, bootstrap, java=False, secured=None):
        self.history = History()
        self.failures = []
        """Writes that failed, and whatever else no client should have been told."""
        self._bootstrap = bootstrap
        self._settings = {"bootstrap.servers": bootstrap, **IMPATIENT, **(secured.librdkafka() if secured else {})}
        self._java_login = secured.java() if secured else {}
        self._producers = [partial(self._produce, "a"), partial(self._produce, "b"), *[self._produce_from_java] * java]
        # For each partition, the offset after the last one that was acknowledged, read and committed.
        self._written, self._read, self._committed = ([0] * PARTITIONS for _ in range(3))
        self._tasks = []
        self._stop_writing, self._stop_reading = threading.Event(), threading.Event()

    @contextmanager
    def running(self):
        """Leaving the block waits until all that was sent is acknowledged, read and committed."""
        with ThreadPoolExecutor(8) as threads:
            try:
                writers = [threads.submit(work) for work in self._producers]
                self._tasks = writers + [threads.submit(work) for work in (self._follow, self._consume, self._consume)]
                self.await_progress()
                yield self
                self._stop_writing.set()
                for writer in writers:
                    writer.result()
                self._await_readers(list(self._written))
            finally:
                self._stop_writing.set()
                self._stop_reading.set()
        for task in self._tasks:
            task.result()

    def await_writes(self, records=30):
        """Waits until each partition has taken that many more."""
        self._await("writes", self._written, [end + records for end in self._written])

    def await_progress(self):
        """Waits until each partition has taken new records, and they were read and committed."""
        self.await_writes()
        self._await_readers(list(self._written))

    def committed_offsets(self):
        """As the cluster tells a new client."""
        consumer = Consumer(self._settings | {"group.id": GROUP})
        try:
            found = consumer.committed([TopicPartition(TOPIC, index) for index in range(PARTITIONS)], timeout=30)
            return {(GROUP, each.partition): each.offset for each in found}
        finally:
            consumer.close()

    def _await_readers(self, ends):
        self._await("reads", self._read, ends)
        self._await("commits", self._committed, ends)

    def _await(self, what, offsets, goals):
        def reached():
            for task in self._tasks:
                if task.done():
                    task.result()
            assert not self.failures
            return all(offset >= goal for offset, goal in zip(offsets, goals, strict=True))

        try:
            wait_until(reached, f"{what} up to {goals}", 60)
        except TimeoutError as error:
            error.add_note(f"they came to {offsets}")
            raise

    def _produce(self, name):
        producer = Producer(self._settings | {"enable.idempotence": True, "message.timeout.ms": 90_000})
        for number in range(MAX_RECORDS):
            if self._stop_writing.wait(0.002):
                break
            value, partition = f"{name}.{number}".encode().ljust(200), number % PARTITIONS
            self.history.sent(partition, name, value)
            producer.produce(TOPIC, value, partition=partition, on_delivery=self._delivered)
            producer.poll(0)
        while producer.flush(0.1) and not self._stop_reading.is_set():
            pass

    def _delivered(self, error, message):
        if error:
            self.failures.append(error)
        else:
            self._acknowledged(message.partition(), message.offset(), message.value())

    def _acknowledged(self, partition, offset, value):
        self.history.acknowledged(value, offset)
        self._written[partition] = max(self._written[partition], offset + 1)

    def _produce_from_java(self):
        """Kafka's own witness, which prints what became of each record, and on SIGTERM waits for the last."""
        settings = {"retries": 2**31 - 1, "enable.idempotence": "true", "request.timeout.ms": 2000, **self._java_login}
        command = java_command("org.apache.kafka.tools.VerifiableProducer")
        command += ["--bootstrap-server", self._bootstrap, "--topic", TOPIC, "--repeating-keys", "100"]
        command += ["--max-messages", str(MAX_RECORDS), "--throughput", "300", "--command-config", "/dev/stdin"]
        pipe = subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as child:
            threading.Thread(target=lambda: self._stop_writing.wait() and child.terminate()).start()
            child.stdin.write("".join(f"{name}={value}\n" for name, value in settings.items()))
            child.stdin.close()
            events = [json.loads(line) for line in child.stdout]
        self.failures += [event for event in events if event["name"] == "producer_send_error"]
        stored = [event for event in events if event["name"] == "producer_send_success"]
        assert stored, events[-5:]
        for event in sorted(stored, key=lambda event: int(event["value"])):
            self.history.sent(event["partition"], "java", event["value"].encode())
            self._acknowledged(event["partition"], event["offset"], event["value"].encode())

    def _follow(self):
        with self._consumer("unused", "error") as consumer:
            consumer.assign([TopicPartition(TOPIC, index, 0) for index in range(PARTITIONS)])
            while not self._stop_reading.is_set():
                for message in self._poll(consumer):
                    assert message.offset() == self._read[message.partition()], "the reader skipped or went back"
                    self._read[message.partition()] += 1

    def _consume(self):
        positions = {}
        with self._consumer(GROUP, "earliest") as consumer:
            consumer.subscribe([TOPIC], on_revoke=lambda *_: positions.clear())
            while not self._stop_reading.is_set():
                for message in self._poll(consumer):
                    positions[message.partition()] = message.offset() + 1
                for index in self._commit(consumer, positions):
                    del positions[index]

    def _commit(self, consumer, positions):
        """Returns the partitions whose commit was acknowledged."""
        offsets = [TopicPartition(TOPIC, index, offset) for index, offset in positions.items()]
        receipts = {index: self.history.committing(GROUP, index, offset) for index, offset in positions.items()}
        try:
            results = consumer.commit(offsets=offsets, asynchronous=False) if offsets else []
        except KafkaException:
            return []  # The group is rebalancing or its coordinator is moving.
        committed = [result.partition for result in results if not result.error]
        for index in committed:
            receipts[index]()
            self._committed[index] = max(self._committed[index], positions[index])
        return committed

    @contextmanager
    def _consumer(self, group, reset):
        own = {"group.id": group, "auto.offset.reset": reset, "enable.auto.commit": False, "heartbeat.interval.ms": 500}
        consumer = Consumer(self._settings | own)
        try:
            yield consumer
        finally:
            consumer.close()

    def _poll(self, consumer):
        """What comes in a tenth of a second. One at a time, because a batch could span a rebalance."""
        deadline = time.monotonic() + 0.1
        while time.monotonic() < deadline and (message := consumer.poll(0.1)) is not None:
            if message.error():
                self.failures.append(message.error())
            else:
                self.history.read(message.partition(), message.offset(), message.value())
                yield message
