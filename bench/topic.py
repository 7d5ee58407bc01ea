"""A topic on a running broker, driven by the Go client in `load/`."""

import os
import subprocess
import uuid
from dataclasses import dataclass
from pathlib import Path

import msgspec
import psutil

from bench.contenders import Broker
from tests.support import kafka, peers
from tests.support.waiting import wait_until


@dataclass(frozen=True)
class Run:
    """What one timed piece of work cost."""

    records: int
    elapsed_s: float
    client_cpu_s: float
    broker_cpu_s: float
    resident_bytes: int


class _ClientCost(msgspec.Struct):
    elapsed_s: float
    cpu_s: float


def cpu_s(pid: int) -> float:
    times = psutil.Process(pid).cpu_times()
    return times.user + times.system


def load_program() -> Path:
    return peers.go_program(Path(__file__).parent / "load")


class Topic:
    def __init__(self, broker: Broker, partitions: int, setting: str) -> None:
        self._broker = broker
        self.name = f"bench-{uuid.uuid4().hex[:8]}"
        self._load("create", f"-partitions={partitions}", f"-setting={setting}")

    def produce(self, records: int, *flags: str) -> Run:
        return self._load("produce", *flags, records=records)

    def consume(self, records: int) -> Run:
        """Reads the topic from its start, and raises unless it holds exactly that many records."""
        return self._load("consume", records=records)

    def work_off(self, records: int, state_setting: str) -> Run:
        """As a new queue, with the Java share consumer. It raises unless each record comes exactly once."""
        source = Path(__file__).parent / "share/ShareLoad.java"
        java = kafka.java_command(str(source), flags=("-Xmx512m", "-XX:+UseSerialGC"))
        return self._timed([*java, self._broker.bootstrap, self.name, str(records), state_setting], records)

    def delete(self) -> None:
        """Leaves the disk no work to do during the next run."""
        self._load("delete")
        wait_until(lambda: not any(self._broker.data_dir.glob(f"{self.name}-*")), "Kafka to remove the files", 120)
        os.sync()

    def _load(self, action: str, *flags: str, records: int = 0) -> Run:
        target = [f"-bootstrap={self._broker.bootstrap}", f"-topic={self.name}", f"-records={records}"]
        return self._timed([str(load_program()), *target, *flags, action], records)

    def _timed(self, command: list[str], records: int) -> Run:
        before = cpu_s(self._broker.pid)
        output = subprocess.check_output(command)
        broker_cpu_s = cpu_s(self._broker.pid) - before
        client = msgspec.json.decode(output, type=_ClientCost)
        process = psutil.Process(self._broker.pid)
        return Run(records, client.elapsed_s, client.cpu_s, broker_cpu_s, process.memory_info().rss)
