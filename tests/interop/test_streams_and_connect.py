"""Kafka Streams and Kafka Connect, exactly once, on three real brokers of which one is killed as they work."""

import json
import re
import shutil
import time
from collections import Counter, defaultdict
from contextlib import closing
from random import Random
from urllib.request import ProxyHandler, Request, build_opener

import pytest
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from logbroker.wire.messages.transaction_admin import ListTransactionsRequest
from tests.support import peers
from tests.support.cluster import ClusterProcess
from tests.support.kafka import SMALL_JVM, java_command
from tests.support.ports import free_ports
from tests.support.process import ServerProcess
from tests.support.raw import RawConnection
from tests.support.waiting import wait_until

pytestmark = pytest.mark.timeout(600)
PARTITIONS = 3
PATIENCE_S = 120


class JavaProcess(ServerProcess):
    def __init__(self, main_class, arguments, ready, folder):
        super().__init__(0)
        flags = [*SMALL_JVM, f"-Djava.io.tmpdir={folder}"]  # A killed JVM leaves its native libraries there.
        self._command = [*java_command(main_class, peers.java_client_classpath(), flags), *arguments]
        self._ready = ready

    def start(self):
        self._launch(self._command, self._ready)

    def __exit__(self, *failure):
        super().__exit__(*failure)
        print(self.log)


@pytest.fixture
def cluster(tmp_path):
    with ClusterProcess(tmp_path) as running:
        yield running
    print(running.log)
    assert "Traceback" not in running.log


def create_topics(cluster, **partitions):
    admin = AdminClient({"bootstrap.servers": cluster.bootstrap, "log_level": 2})
    for created in admin.create_topics([NewTopic(name, count, 3) for name, count in partitions.items()]).values():
        created.result()


def coordinator_of_an_open_transaction(cluster):
    for broker in filter(lambda broker: broker.running, cluster.brokers.values()):
        with RawConnection(broker.bootstrap) as connection:
            if connection.call(ListTransactionsRequest(["Ongoing"])).transaction_states:
                return broker
    return None


def work_until(feed, condition, what):
    """Keeps input coming, so that whatever the test does next falls in the middle of the work."""

    def step():
        feed()
        time.sleep(0.02)
        return condition()

    return wait_until(step, what, PATIENCE_S)


def committed_reader(cluster, topic, **settings):
    consumer = Consumer(
        {"bootstrap.servers": cluster.bootstrap, "group.id": "test", "enable.auto.commit": False, "log_level": 2}
        | {"isolation.level": "read_committed", **settings}
    )
    consumer.assign([TopicPartition(topic, index, OFFSET_BEGINNING) for index in range(PARTITIONS)])
    return closing(consumer)


def stored_count(cluster, topic):
    """How many committed records the topic has now."""
    count = ends = 0
    with committed_reader(cluster, topic, **{"enable.partition.eof": True, "fetch.wait.max.ms": 10}) as reader:
        while ends < PARTITIONS:
            if (message := reader.poll(1)) is None:
                continue
            if message.error() is None:
                count += 1
            elif message.error().code() == KafkaError._PARTITION_EOF:
                reader.pause([TopicPartition(topic, message.partition())])
                ends += 1
    return count


class Words:
    """What went into the word count, and each committed count that came out, in order."""

    def __init__(self, cluster, reader):
        self.sent, self.counts = Counter(), defaultdict(list)
        self._producer = Producer({"bootstrap.servers": cluster.bootstrap, "enable.idempotence": True, "log_level": 2})
        self._reader, self._random = reader, Random(0)

    def feed(self):
        words = [f"word{self._random.randrange(40)}" for _ in range(5)]
        self._producer.produce("lines", " ".join(words), partition=self._random.randrange(PARTITIONS))
        self.sent.update(words)

    def counted(self):
        for message in self._reader.consume(10_000, 0):
            if not message.error():
                self.counts[message.key().decode()].append(int(message.value()))
        return sum(map(len, self.counts.values()))

    def work_on(self):
        """Until some words are counted that were not yet sent when this began."""
        goal = self.sent.total() + 200
        work_until(self.feed, lambda: self.counted() >= goal, "more counts")

    def finish(self):
        assert self._producer.flush(PATIENCE_S) == 0

        def is_complete():
            self.counted()
            return all(max(self.counts[word], default=0) >= total for word, total in self.sent.items())

        wait_until(is_complete, "the last counts", PATIENCE_S)


def test_streams_counts_each_word_once(cluster, tmp_path):
    create_topics(cluster, lines=PARTITIONS, counts=PARTITIONS)
    settings = {
        "application.id": "count",
        "bootstrap.servers": cluster.bootstrap,
        "processing.guarantee": "exactly_once_v2",
        "state.dir": tmp_path / "state",
        "statestore.cache.max.bytes": 0,  # So that every count is sent.
        "group.instance.id": "only",  # So that a restart need not wait for the old session to end.
        "topic.max.compaction.lag.ms": 1000,
    }
    arguments = [f"{name}={value}" for name, value in settings.items()]
    with (
        committed_reader(cluster, "counts") as reader,
        JavaProcess("WordCount", arguments, "state RUNNING", tmp_path) as app,
    ):
        words = Words(cluster, reader)

        def is_compacted(factor):
            return words.counted() > factor * stored_count(cluster, "count-totals-changelog")

        words.work_on()
        work_until(words.feed, lambda: is_compacted(2), "the changelog's compaction")
        work_until(words.feed, lambda: coordinator_of_an_open_transaction(cluster), "a transaction").kill()
        words.work_on()

        work_until(words.feed, lambda: coordinator_of_an_open_transaction(cluster), "a transaction")
        app.kill()
        shutil.rmtree(tmp_path / "state")
        wait_until(lambda: is_compacted(1), "the new leaders' compaction", PATIENCE_S)
        app.start()
        words.work_on()
        words.finish()

    assert words.counts == {word: list(range(1, total + 1)) for word, total in words.sent.items()}
    assert sum(map(int, re.findall(r"^restored (\d+)", app.log, re.MULTILINE))) >= len(words.sent)


class Connect(JavaProcess):
    """One worker in distributed mode."""

    def __init__(self, cluster, folder):
        (port,) = free_ports(1)
        self._url = f"http://127.0.0.1:{port}"
        settings = {
            "bootstrap.servers": cluster.bootstrap,
            "group.id": "connect",
            "listeners": self._url,
            "rest.advertised.host.name": "127.0.0.1",
            "plugin.discovery": "service_load",
            "exactly.once.source.support": "enabled",
            "consumer.isolation.level": "read_committed",
            "offset.flush.interval.ms": 500,
            "offset.storage.partitions": PARTITIONS,
            "status.storage.partitions": PARTITIONS,
            **{f"{kind}.storage.topic": f"connect-{kind}" for kind in ("config", "offset", "status")},
            **{f"{part}.converter": "org.apache.kafka.connect.json.JsonConverter" for part in ("key", "value")},
        }
        properties = folder / "connect.properties"
        properties.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
        super().__init__("org.apache.kafka.connect.cli.ConnectDistributed", [str(properties)], "^", folder)

    def start(self):
        super().start()
        wait_until(self._is_healthy, "Connect to start", PATIENCE_S)

    def ask(self, path, body=None):
        data = None if body is None else json.dumps(body).encode()
        request = Request(self._url + path, data, {"Content-Type": "application/json"})
        with build_opener(ProxyHandler({})).open(request, timeout=PATIENCE_S) as reply:
            return json.load(reply)

    def add(self, name, kind, **settings):
        self.ask("/connectors", {"name": name, "config": {"connector.class": kind, **settings}})

    def _is_healthy(self):
        assert self.running, self.log
        try:
            return self.ask("/health")
        except OSError:
            time.sleep(0.2)
            return False


def test_connect_copies_a_file_in_and_out(cluster, tmp_path):
    create_topics(cluster, copied=1)
    original, copy = tmp_path / "original.txt", tmp_path / "copy.txt"
    original.touch()
    copy.touch()
    random = Random(0)

    def feed():
        with original.open("a") as file:
            file.writelines(f"{random.randbytes(20).hex()}\n" for _ in range(10))

    def work_on():
        size = original.stat().st_size
        work_until(feed, lambda: copy.stat().st_size > size, "more of the copy")

    with Connect(cluster, tmp_path) as connect:
        exactly_once = {"exactly.once.support": "required", "transaction.boundary": "interval"}
        connect.add("in", "FileStreamSource", file=str(original), topic="copied", **exactly_once)
        connect.add("out", "FileStreamSink", file=str(copy), topics="copied")
        work_on()
        work_until(feed, lambda: coordinator_of_an_open_transaction(cluster), "a transaction").kill()
        work_on()

        # The new task fences the old one, and goes on from the position that its last transaction stored.
        connect.ask("/connectors/in/restart?includeTasks=true", {})
        work_on()
        work_on()
        wait_until(lambda: copy.stat().st_size >= original.stat().st_size, "the rest of the copy", PATIENCE_S)
        statuses = [entry["status"] for entry in connect.ask("/connectors?expand=status").values()]

    assert copy.read_text().splitlines() == original.read_text().splitlines()
    assert [task["state"] for status in statuses for task in status["tasks"]] == ["RUNNING"] * 2
