"""A spool outlives its process. These producers are blocking ones, in processes of their own."""

import os
import random
import re
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

from logbroker import blocking
from tests.support.process import BrokerProcess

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
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, process_group=0) as child:
        try:
            yield child
        finally:
            if child.poll() is None:
                os.killpg(child.pid, signal.SIGKILL)


def stored_count(lb):
    return sum(partition.end_offset for partition in lb.describe_topic("readings").partitions)


@pytest.mark.parametrize("kills", [1, pytest.param(5, marks=pytest.mark.lengthy)])
def test_a_spool_survives_kill_9_while_it_fills_and_while_it_drains(tmp_path, kills):
    folder, safe = tmp_path / "spool", {}

    def run_and_kill(progress, goal):
        with device(broker, folder, run := len(safe), 2000) as child:
            lines = [child.stdout.readline()]
            while progress(lines) < goal:
                lines.append(child.stdout.readline())
                assert lines[-1], "the producer ended by itself"
            child.kill()
            safe[run] = int(re.findall(r"\d+", "".join(lines) + child.stdout.read())[-1])

    with BrokerProcess(tmp_path / "data") as broker:
        with blocking.connect(broker.bootstrap) as lb:
            # Small batches, for a drain of many steps.
            lb.create_topic("readings", partitions=3, settings={"max.message.bytes": 50_000})
        broker.kill()
        for lines in random.Random(0).choices(range(40, 60), k=kills):
            run_and_kill(len, lines)
        broker.start()
        with blocking.connect(broker.bootstrap) as lb:
            for _ in range(kills):
                run_and_kill(lambda _: stored_count(lb), stored_count(lb) + 1)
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
