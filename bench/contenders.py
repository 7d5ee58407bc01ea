"""The two sides of a row, and the topic setting that makes each keep a given promise."""

import uuid
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal

from tests.support.cluster import ClusterProcess
from tests.support.kafka import STOCK_JVM, KafkaProcess
from tests.support.ports import free_ports
from tests.support.process import BrokerProcess

Broker = BrokerProcess | KafkaProcess
Durability = Literal["durable", "relaxed", "default"]

_NODES = (1, 2, 3)
# By default a deleted topic's files stay for a minute, and their removal would fall into a later run.
_PROMPT_DELETION = {"log.segment.delete.delay.ms": "500", "log.initial.task.delay.ms": "0"}


@dataclass(frozen=True)
class Cluster:
    brokers: list[Broker]
    other_pids: tuple[int, ...] = ()  # Of what else it needs to run, whose cost counts as the brokers'.

    @property
    def bootstrap(self) -> str:
        return ",".join(broker.bootstrap for broker in self.brokers)

    @property
    def pids(self) -> list[int]:
        return [*(broker.pid for broker in self.brokers), *self.other_pids]


@contextmanager
def _our_cluster(folder: Path) -> Iterator[Cluster]:
    with ClusterProcess(folder, len(_NODES), http_ports=[0] * len(_NODES)) as cluster:
        yield Cluster(list(cluster.brokers.values()), tuple(member.pid for member in cluster.etcd.members))


def _kafka(folder: Path) -> KafkaProcess:
    return KafkaProcess(folder, settings=_PROMPT_DELETION, jvm_flags=STOCK_JVM)


@contextmanager
def _kafka_cluster(folder: Path) -> Iterator[Cluster]:
    """Each node is a broker and a controller."""
    ports, cluster = iter(free_ports(2 * len(_NODES))), uuid.uuid4()
    data, quorum = ({node: next(ports) for node in _NODES} for _ in range(2))

    def prepare(node: int) -> KafkaProcess:
        settings = _PROMPT_DELETION | {
            "node.id": str(node),
            "listeners": f"PLAINTEXT://127.0.0.1:{data[node]},CONTROLLER://127.0.0.1:{quorum[node]}",
            "controller.quorum.voters": ",".join(f"{voter}@127.0.0.1:{port}" for voter, port in quorum.items()),
        }
        own = folder / f"broker-{node}"
        return KafkaProcess(own, port=data[node], settings=settings, jvm_flags=STOCK_JVM, cluster=cluster)

    with ExitStack() as running:
        with ThreadPoolExecutor() as threads:  # None is ready before a majority runs.
            brokers: list[Broker] = list(threads.map(running.enter_context, list(threads.map(prepare, _NODES))))
        yield Cluster(brokers)


@dataclass(frozen=True, eq=False)
class Contender:
    name: str
    prepare: Callable[[Path], Broker]  # In an empty folder; `with` starts it.
    setting: Mapping[Durability, str]
    cluster: Callable[[Path], AbstractContextManager[Cluster]] = _our_cluster
    compiles: bool = False  # As it runs, so that it needs a long warm-up.


OURS = Contender(
    "logbroker", partial(BrokerProcess, http_port=0), {"durable": "", "relaxed": "lb.sync=interval", "default": ""}
)
PEER = Contender(
    "Kafka", _kafka, {"durable": "flush.messages=1", "relaxed": "", "default": ""}, _kafka_cluster, compiles=True
)
CONFLUENT = replace(OURS, name="confluent-kafka")
"""The peer of our client, and so on our broker too."""
NATS, REDIS = replace(OURS, name="NATS JetStream"), replace(OURS, name="Redis Streams")
"""Names for the other side of `workloads.Beside`."""
