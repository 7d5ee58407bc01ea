"""A cluster of real processes on loopback. `make cluster` runs this module."""

import signal
import sys
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

from tests.support.etcd import EtcdProcess, new_prefix
from tests.support.peers import ROOT, PeerError
from tests.support.process import BrokerProcess


class ClusterProcess:
    """Brokers 1 to `size`, on `etcd` if that is given and running, or else on an etcd of their own.

    `racks` and `ports` are those of the first brokers, in order. `with` leaves nothing of its own running.
    """

    def __init__(
        self,
        folder: Path,
        size: int = 3,
        *,
        etcd: EtcdProcess | None = None,
        prefix: str | None = None,
        racks: Sequence[str] = (),
        ports: Sequence[int] = (),
        http_ports: Sequence[int] = (),
        arguments: Sequence[str] = (),
        env: Mapping[str, str] | None = None,
    ) -> None:
        self.folder = folder
        self.etcd = etcd or EtcdProcess(folder / "etcd")
        self.prefix = prefix or new_prefix()
        self.brokers: dict[int, BrokerProcess] = {}
        self._http_ports = dict(enumerate(http_ports, 1))
        self._arguments, self._env = list(arguments), env
        self._owns_etcd = etcd is None
        self._first = [
            (node, dict(enumerate(racks, 1)).get(node), dict(enumerate(ports, 1)).get(node, 0))
            for node in range(1, size + 1)
        ]
        self._running = ExitStack()

    def __enter__(self) -> Self:
        try:
            if self._owns_etcd:
                self._running.enter_context(self.etcd)
            with ThreadPoolExecutor() as threads:
                started = [threads.submit(self.add, node, rack=rack, port=port) for node, rack, port in self._first]
            for start in started:
                start.result()
        except BaseException:
            self._running.close()
            raise
        self.brokers = dict(sorted(self.brokers.items()))
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        self._running.close()
        if failure not in (None, GeneratorExit):
            print(self.log)

    @property
    def bootstrap(self) -> str:
        return ",".join(broker.bootstrap for broker in self.brokers.values())

    @property
    def log(self) -> str:
        return "".join(f"--- broker {node}\n{broker.log}" for node, broker in self.brokers.items())

    def flags(self, node_id: int) -> list[str]:
        """What makes `lb serve` a broker of this cluster."""
        return ["--node-id", str(node_id), "--etcd", self.etcd.url, "--etcd-prefix", self.prefix]

    def add(
        self, node_id: int | None = None, *, rack: str | None = None, port: int = 0, data_dir: Path | None = None
    ) -> BrokerProcess:
        """Starts one more broker, by default with the next node id."""
        node_id = max(self.brokers, default=0) + 1 if node_id is None else node_id
        arguments = self.flags(node_id) + self._arguments + (["--rack", rack] if rack else [])
        data_dir = data_dir or self.folder / f"broker-{node_id}"
        http_port = self._http_ports.get(node_id)
        broker = BrokerProcess(data_dir, port=port, http_port=http_port, arguments=arguments, env=self._env)
        self.brokers[node_id] = self._running.enter_context(broker)
        return broker


def main() -> None:
    folder = ROOT / "data-cluster"
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, signal.default_int_handler)
    try:
        # Not etcd's usual ports, which an installed one may have.
        with (
            suppress(KeyboardInterrupt),
            EtcdProcess(folder / "etcd", ports=(9079, 9080)) as etcd,
            ClusterProcess(
                folder, etcd=etcd, prefix="logbroker", ports=(9092, 9093, 9094), http_ports=(9292, 9293, 9294)
            ) as cluster,
        ):
            _show(cluster)
            with suppress(KeyboardInterrupt):
                signal.pause()
            with ThreadPoolExecutor() as threads:
                threads.map(BrokerProcess.stop, cluster.brokers.values())
    except (PeerError, RuntimeError) as error:
        sys.exit("\n".join([f"error: {error}", *getattr(error, "__notes__", ())]))


def _show(cluster: ClusterProcess) -> None:
    print(f"etcd is on {cluster.etcd.url}, and all data is in {cluster.folder}")
    for node, broker in cluster.brokers.items():
        print(f"broker {node} is on {broker.bootstrap} (pid {broker.pid}), and on {broker.http}")
    print(
        "In another terminal, try:",
        f"source {Path(sys.executable).parent}/activate",
        f"export LB_BOOTSTRAP={cluster.bootstrap}",
        "echo hello | lb produce greetings",
        f"kill -9 {cluster.brokers[1].pid}",
        "lb cluster status",
        "lb consume greetings",
        sep="\n  ",
    )
    print("Ctrl-C stops them all.", flush=True)


if __name__ == "__main__":
    main()
