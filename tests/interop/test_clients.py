"""The Java client, franz-go, Sarama, KafkaJS and kcat, with their default settings.

The programs in `peers/` share one command line, and carry a record as a line of key, tab and value:

    produce BOOTSTRAP TOPIC CODEC          sends stdin; the codec `default` sets none
    consume BOOTSTRAP TOPIC GROUP COUNT    prints that many records, commits and leaves; a new group starts earliest
"""

import subprocess
import sys

import pytest

from tests.support import peers
from tests.support.kafka import java_command
from tests.support.outside import PARTITIONS, committed, unique
from tests.support.stored import CODECS, fullest_batch, stored_batches


def run(command, lines=()):
    stdin = "".join(f"{line}\n" for line in lines)
    done = subprocess.run(command, input=stdin, stdout=subprocess.PIPE, stderr=sys.stderr, text=True, timeout=60)
    done.check_returncode()
    return done.stdout.splitlines()


class Program:
    def __init__(self, command):
        self._command = command  # A function, so that only the peers in use are built.

    def produce(self, bootstrap, topic, lines, codec="default"):
        run([*self._command(), "produce", bootstrap, topic, codec], lines)

    def consume(self, bootstrap, topic, group, count):
        return run([*self._command(), "consume", bootstrap, topic, group, str(count)])


class Kcat:
    def produce(self, bootstrap, topic, lines, codec="default"):
        compression = [] if codec == "default" else ["-z", codec]
        run([*peers.kcat_command(), "-b", bootstrap, "-P", "-t", topic, "-K", "\t", *compression], lines)

    def consume(self, bootstrap, topic, group, count):
        options = ["-G", group, "-X", "auto.offset.reset=earliest", "-c", str(count), "-K", "\t"]
        return run([*peers.kcat_command(), "-b", bootstrap, *options, topic])


CLIENTS = {
    "java": Program(lambda: java_command("JavaPeer", peers.java_client_classpath())),
    "franz-go": Program(lambda: [peers.go_program(peers.SOURCES / "franz")]),
    "sarama": Program(lambda: [peers.go_program(peers.SOURCES / "sarama")]),
    "kafkajs": Program(peers.kafkajs_command),
    "kcat": Kcat(),
}


def readings(numbers):
    return [f"turbine-{n % 20:02}\treading {n}: {'steady ' * 30}end" for n in numbers]


def by_key(lines):
    """The sort is stable, so equal results mean that each key's records came in order."""
    return sorted(lines, key=lambda line: line.split("\t")[0])


@pytest.mark.parametrize("name", CLIENTS)
def test_a_group_resumes_from_its_commit(name, bootstrap, admin, topic, group):
    client = CLIENTS[name]
    for lines in readings(range(2000)), readings(range(2000, 2500)):
        client.produce(bootstrap, topic, lines)
        assert by_key(client.consume(bootstrap, topic, group, len(lines))) == by_key(lines)
        ends = {p: sum(batch.record_count for batch in stored_batches(bootstrap, topic, p)) for p in range(PARTITIONS)}
        assert committed(admin, group) == ends


# KafkaJS has only gzip built in.
@pytest.mark.parametrize(
    ("name", "codec"),
    [(name, codec) for name in CLIENTS for codec in CODECS[1:] if name != "kafkajs" or codec == "gzip"],
)
def test_a_compressed_batch_is_stored_compressed(name, codec, bootstrap, topic, group):
    client, lines = CLIENTS[name], readings(range(1000))
    client.produce(bootstrap, topic, lines, codec)
    assert fullest_batch(bootstrap, topic, PARTITIONS).codec == codec
    assert by_key(client.consume(bootstrap, topic, group, len(lines))) == by_key(lines)


def test_each_client_reads_what_all_the_others_wrote(bootstrap, topic):
    written = []
    for name, client in CLIENTS.items():
        lines = [f"{name}-{line}" for line in readings(range(100))]
        client.produce(bootstrap, topic, lines, "gzip")
        written += lines
    for name, client in CLIENTS.items():
        assert by_key(client.consume(bootstrap, topic, unique(name), len(written))) == by_key(written), name
