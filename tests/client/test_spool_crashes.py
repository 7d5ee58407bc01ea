"""A spool outlives its process. These producers are blocking ones, in processes of their own."""

import random
import re
import subprocess
import sys
from contextlib import contextmanager

import pytest

from logbroker import blocking
from tests.support.process import BrokerProcess
from tests.support.waiting import wait_until

DEVICE = """
import os, sys
from logbroker import blocking

bootstrap, folder, run, rounds = sys.argv[1:]
with blocking.connect(bootstrap, offline_ok=True) as lb, lb.producer(spool=folder, fall_back_after=0.1) as producer:
    for round in range(int(rounds)):
        for n in range(round * 20, round * 20 + 20):
            producer.send("readings", [int(run), n, os.urandom(2000)], key=f"turbine-{n % 5}")
        producer.flush()
        os.write(1, b"safe %d\\n" % (n + 1))
    os.write(1, b"sent\\n")
    producer.drain()
"""


@contextmanager
def device(broker, folder, run, rounds, prefix=()):
    command = [*prefix, sys.executable, "-c", DEVICE, broker.bootstrap, folder, str(run), str(rounds)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
        try:
            yield child
        finally:
            child.kill()


def stored_count(lb):
    return sum(partition.end_offset for partition in lb.describe_topic("readings").partitions)


@pytest.mark.parametrize("kills", [1, pytest.param(5, marks=pytest.mark.lengthy)])
def test_a_spool_survives_kill_9_while_it_fills_and_while_it_drains(tmp_path, kills):
    folder, safe = tmp_path / "spool", {}

    def run_and_kill(is_time):
        with device(broker, folder, run := len(safe), 2000) as child:
            lines = [child.stdout.readline()]
            while not is_time(lines):
                lines.append(child.stdout.readline())
                assert lines[-1], "the producer ended by itself"
            child.kill()
            safe[run] = int(re.findall(r"\d+", "".join(lines) + child.stdout.read())[-1])

    with BrokerProcess(tmp_path / "data") as broker:
        with blocking.connect(broker.bootstrap) as lb:
            lb.create_topic(
                "readings", partitions=3, settings={"max.message.bytes": 50_000}
            )  # For a drain of many steps.
        broker.kill()
        for _ in range(kills):
            run_and_kill(lambda lines, rounds=random.randrange(40, 60): len(lines) >= rounds)
        broker.start()
        with blocking.connect(broker.bootstrap) as lb:
            for _ in range(kills):
                run_and_kill(lambda _, before=stored_count(lb): stored_count(lb) > before)
            with lb.producer(spool=folder) as producer:
                producer.drain(timeout=60)
            with lb.replay("readings") as replay:
                found = [(record.partition, *record.value[:2]) for record in replay]

    for partition in range(3):
        in_order = [each[1:] for each in found if each[0] == partition]
        assert in_order == sorted(set(in_order))
    kept = {each[1:] for each in found}
    assert len(kept) == len(found)
    assert kept >= {(run, n) for run, count in safe.items() for n in range(count)}


@pytest.mark.lengthy
def test_nothing_is_called_safe_or_sent_before_it_is_synced(tmp_path):
    """`kill -9` spares the page cache and a power cut does not, so this reads the system calls."""
    folder, trace = tmp_path / "new" / "spool", tmp_path / "trace"
    calls = "trace=pwrite64,write,sendto,fsync,fdatasync"
    with BrokerProcess(tmp_path / "data") as broker:
        broker.kill()
        with device(broker, folder, 0, 3, ["strace", "-f", "--seccomp-bpf", "-qqy", "-e", calls, "-o", trace]) as child:
            assert [child.stdout.readline() for _ in range(4)][-1] == "sent\n"
            broker.start()
            wait_until(lambda: child.poll() is not None, "the drain", 90)
            assert child.returncode == 0

    unsynced, synced, promises = set(), set(), []
    for call, path, rest in re.findall(r"^\d+ +(\w+)\(\d+<([^>]*)>(.*)", trace.read_text(), re.MULTILINE):
        is_produce = call == "sendto" and re.match(r', "(\\\d{1,3}|\\?.){4}\\0\\0\\0\\f', rest)
        if call == "pwrite64" and path.startswith(str(folder)):
            unsynced.add(path)
        elif call in ("fsync", "fdatasync"):
            unsynced.discard(path)
            synced.add(path)
        elif is_produce or rest.startswith(', "safe'):
            promises.append("produce" if is_produce else "safe")
            assert not unsynced
            assert synced >= {str(each) for each in (tmp_path, folder.parent, folder, folder / "spool.sqlite3")}
    assert promises[:4] == ["safe", "safe", "safe", "produce"]
