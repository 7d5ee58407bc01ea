"""A topic on a running broker, driven by the Go client in `load/`."""

import os
import subprocess
import sys
import uuid
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal

import msgspec
import psutil

from bench.contenders import Broker, Cluster
from tests.support import kafka, peers
from tests.support.waiting import wait_until

Sending = Literal["produce", "unbatched", "latency"]
"""The Go client's ways to send: in batches, one record a request, or at a fixed rate to a waiting consumer."""


@dataclass(frozen=True)
class Run:
    """What one timed piece of work cost."""

    records: int
    elapsed_s: float
    client_cpu_s: float
    broker_cpu_s: float
    resident_bytes: int
    median_s: float = 0  # Of the records' latencies, where they were timed.
    p99_s: float = 0


class _ClientCost(msgspec.Struct):
    elapsed_s: float
    cpu_s: float
    median_s: float = 0
    p99_s: float = 0


def cpu_s(pid: int) -> float:
    times = psutil.Process(pid).cpu_times()
    return times.user + times.system


@cache
def load_program() -> Path:
    return peers.go_program(Path(__file__).parent / "load")


class Topic:
    def __init__(self, brokers: Broker | Cluster, partitions: int, setting: str) -> None:
        """It has a replica on every broker."""
        self._cluster = brokers if isinstance(brokers, Cluster) else Cluster([brokers])
        self.name = f"bench-{uuid.uuid4().hex[:8]}"
        replicas = len(self._cluster.brokers)
        self._load("create", f"-partitions={partitions}", f"-replicas={replicas}", f"-setting={setting}")

    def produce(self, records: int, *flags: str) -> Run:
        return self._load("produce", *flags, records=records)

    def send(self, action: Sending, records: int, *flags: str) -> Run:
        return self._load(action, *flags, records=records)

    def consume(self, records: int) -> Run:
        """Reads the topic from its start, and raises unless it holds exactly that many records."""
        return self._load("consume", records=records)

    def work_off(self, records: int, state_setting: str) -> Run:
        """As a new queue, with the Java share consumer. It raises unless each record comes exactly once."""
        source = Path(__file__).parent / "share/ShareLoad.java"
        java = kafka.java_command(str(source), flags=("-Xmx512m", "-XX:+UseSerialGC"))
        return self._timed([*java, self._cluster.bootstrap, self.name, str(records), state_setting], records)

    def from_python(self, client: str, action: str, records: int) -> Run:
        arguments = [client, action, self._cluster.bootstrap, self.name, str(records)]
        return self._timed([sys.executable, str(Path(__file__).parent / "python_load.py"), *arguments], records)

    def delete(self) -> None:
        """Leaves the disk no work to do during the next run."""
        self._load("delete")
        for broker in self._cluster.brokers:
            self._await_removal(broker.data_dir)
        os.sync()

    def _await_removal(self, data_dir: Path) -> None:
        wait_until(lambda: not any(data_dir.glob(f"{self.name}-*")), "Kafka to remove the files", 120)

    def _load(self, action: str, *flags: str, records: int = 0) -> Run:
        target = [f"-bootstrap={self._cluster.bootstrap}", f"-topic={self.name}", f"-records={records}"]
        return self._timed([str(load_program()), *target, *flags, action], records)

    def _timed(self, command: list[str], records: int) -> Run:
        pids = self._cluster.pids
        before = sum(map(cpu_s, pids))
        output = subprocess.check_output(command)
        broker_cpu_s = sum(map(cpu_s, pids)) - before
        client = msgspec.json.decode(output, type=_ClientCost)
        resident_bytes = sum(psutil.Process(pid).memory_info().rss for pid in pids)
        return Run(records, client.elapsed_s, client.cpu_s, broker_cpu_s, resident_bytes, client.median_s, client.p99_s)
