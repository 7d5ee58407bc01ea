"""NATS JetStream and Redis Streams, each driven by its own load tool with one stream."""

import csv
import json
import resource
import subprocess
import tempfile
from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path

import psutil

from bench.python_load import KEY_BYTES, VALUE_BYTES
from bench.topic import Run, cpu_s
from tests.support import peers
from tests.support.ports import free_ports
from tests.support.process import ServerProcess

_STREAM = "bench"


class OtherSystem(ServerProcess):
    """A durable one syncs before it acknowledges."""

    def __init__(self, folder: Path, durable: bool) -> None:
        super().__init__(*free_ports(1))
        self._folder, self._durable = folder, durable

    def send(self, records: int, connections: int, in_flight: int) -> Run:
        """To a new stream, which is then counted back and deleted. `in_flight` is for each connection."""
        before_s, client_before_s = cpu_s(self.pid), _children_cpu_s()
        elapsed_s = self._load(records, connections, in_flight)
        spent_s = _children_cpu_s() - client_before_s, cpu_s(self.pid) - before_s
        run = Run(records, elapsed_s, *spent_s, psutil.Process(self.pid).memory_info().rss)
        if (stored := self._count_and_delete()) != records:
            raise RuntimeError(f"the stream holds {stored:,} records, not {records:,}")
        return run

    @abstractmethod
    def _load(self, records: int, connections: int, in_flight: int) -> float:
        """The seconds that the tool says it took."""

    @abstractmethod
    def _count_and_delete(self) -> int: ...


class Nats(OtherSystem):
    def start(self) -> None:
        server = peers.published_go_program("nats-server", "github.com/nats-io/nats-server/v2", "v2.15.3")
        storage = {"store_dir": str(self._folder)} | ({"sync_interval": "always"} if self._durable else {})
        (config := self._folder / "nats.conf").write_text(json.dumps({"listen": self.bootstrap, "jetstream": storage}))
        self._launch([str(server), "--config", str(config)], "Server is ready")

    def _load(self, records: int, connections: int, in_flight: int) -> float:
        way = ["async", f"--batch={in_flight}"] if in_flight > 1 else ["sync"]
        work = [f"--msgs={records}", f"--clients={connections}", f"--size={KEY_BYTES + VALUE_BYTES}"]
        with tempfile.NamedTemporaryFile("r") as figures:
            output = ["--no-progress", f"--csv={figures.name}"]
            self._tool("bench", "js", "pub", *way, *work, *output, "--create", f"--stream={_STREAM}", "readings")
            return max(float(row["DurationSecs"]) for row in csv.DictReader(figures))

    def _count_and_delete(self) -> int:
        count: int = json.loads(self._tool("stream", "info", "--json", _STREAM))["state"]["messages"]
        self._tool("stream", "rm", "--force", _STREAM)
        return count

    def _tool(self, *arguments: str) -> str:
        tool = peers.published_go_program("nats", "github.com/nats-io/natscli/nats", "v0.5.0")
        return _output([str(tool), "--no-context", f"--server={self.bootstrap}", *arguments])


class Redis(OtherSystem):
    def start(self) -> None:
        place = ["--bind", "127.0.0.1", "--port", str(self.port), "--dir", str(self._folder)]
        log = ["--save", "", "--appendonly", "yes", "--appendfsync", "always" if self._durable else "everysec"]
        self._launch([*peers.redis_command("redis-server"), *place, *log], "Ready to accept connections")

    def _load(self, records: int, connections: int, in_flight: int) -> float:
        work = ["-n", str(records), "-c", str(connections), "-P", str(in_flight), "--csv"]
        figures = self._tool("redis-benchmark", *work, "XADD", _STREAM, "*", "k" * KEY_BYTES, "v" * VALUE_BYTES)
        (row,) = csv.DictReader(figures.splitlines())
        return records / float(row["rps"])

    def _count_and_delete(self) -> int:
        count = int(self._tool("redis-cli", "XLEN", _STREAM))
        self._tool("redis-cli", "DEL", _STREAM)
        return count

    def _tool(self, program: str, *arguments: str) -> str:
        return _output([*peers.redis_command(program), "-h", "127.0.0.1", "-p", str(self.port), *arguments])


def _output(command: Sequence[str]) -> str:
    done = subprocess.run(command, capture_output=True, text=True, check=False, timeout=300)
    if done.returncode:
        raise peers.PeerError(f"{' '.join(command)} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def _children_cpu_s() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
