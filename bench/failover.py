"""How long a stock client's writes pause when their leader goes away. There is no peer here, only targets."""

import os
import signal
import sys
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

from confluent_kafka import ElectionType, KafkaError, KafkaException, Producer
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from bench.results import PauseResult
from tests.support.cluster import ClusterProcess
from tests.support.process import BrokerProcess
from tests.support.waiting import wait_until

# With its defaults, librdkafka waits a minute for a frozen broker.
_IMPATIENT = {
    "socket.timeout.ms": "2000",
    "socket.connection.setup.timeout.ms": "2000",
    "topic.metadata.refresh.interval.ms": "1000",
}
# It sends a request for each partition, and with idempotence only five at a time, which would be most of the figure.
_PIPELINED = {"enable.idempotence": "false"}
_REPLICAS = [1, 2, 3]
_PATIENCE_S = 120


@dataclass(frozen=True)
class Fault:
    name: str
    work: str
    target_s: float | None
    strike: signal.Signals
    partitions: int = 1
    client: Mapping[str, str] = field(default_factory=dict)
    max_runs: int = 5


FAULTS = [
    Fault("kill", "The leader gets SIGKILL", 1.5, signal.SIGKILL),
    Fault("freeze", "The leader gets SIGSTOP", 7, signal.SIGSTOP, client=_IMPATIENT),
    Fault("stop", "The leader gets SIGTERM", None, signal.SIGTERM),
    Fault("kill-many", "The leader of 1,000 partitions gets SIGKILL", 5, signal.SIGKILL, 1000, _PIPELINED, max_runs=3),
]


class _Writer:
    """Writes in rounds: a record to every partition, and the next round once all are acknowledged."""

    def __init__(self, bootstrap: str, topic: str, partitions: int, client: Mapping[str, str]) -> None:
        self._producer = Producer(
            {"bootstrap.servers": bootstrap, "enable.idempotence": "true", "log_level": 0, **client}
        )
        self._topic = topic
        self._partitions = partitions
        self._rounds = 0

    def round_s(self) -> float:
        """Raises unless each record is stored once, right behind the one before."""
        answers: list[KafkaError | int | None] = []
        began = time.perf_counter()
        for partition in range(self._partitions):
            self._producer.produce(
                self._topic, bytes(200), partition=partition, on_delivery=lambda e, m: answers.append(e or m.offset())
            )
        self._producer.flush(_PATIENCE_S)
        elapsed_s = time.perf_counter() - began
        if answers != [self._rounds] * self._partitions:
            raise RuntimeError(f"{len(answers)} answers, not all of offset {self._rounds}: {set(map(str, answers))}")
        self._rounds += 1
        return elapsed_s


def measure(fault: Fault, parent: Path, runs: int, scale: float) -> PauseResult:
    partitions = max(1, round(fault.partitions * scale))
    with tempfile.TemporaryDirectory(dir=parent) as folder, ClusterProcess(Path(folder)) as cluster:
        admin = AdminClient({"bootstrap.servers": cluster.brokers[3].bootstrap, "log_level": 0})
        wait_until(lambda: len(admin.list_topics(timeout=_PATIENCE_S).brokers) == len(_REPLICAS), "the brokers to meet")
        topic = NewTopic(fault.name, partitions, replica_assignment=[_REPLICAS] * partitions)
        admin.create_topics([topic])[fault.name].result()
        writer = _Writer(cluster.bootstrap, fault.name, partitions, fault.client)
        pauses = []
        for run in range(min(runs, fault.max_runs)):
            wait_until(lambda: _restore_leader(admin, fault.name), "broker 1 to lead again", _PATIENCE_S)
            usual_s = min(writer.round_s(), writer.round_s())
            pauses.append(_longest_round_s(writer, cluster.brokers[1], fault.strike))
            print(f"{fault.name}, run {run + 1}: {pauses[-1]:.2f} s; a round took {usual_s:.3f} s", file=sys.stderr)
    return PauseResult(fault.name, fault.work, median(pauses), fault.target_s, pauses)


def _longest_round_s(writer: _Writer, leader: BrokerProcess, strike: signal.Signals) -> float:
    os.kill(leader.pid, strike)
    rounds = [writer.round_s()]
    deadline = time.monotonic() + _PATIENCE_S
    while strike == signal.SIGTERM and leader.running:
        if time.monotonic() > deadline:
            raise TimeoutError("the leader did not stop")
        rounds.append(writer.round_s())
    rounds.append(writer.round_s())
    leader.kill()
    leader.start()
    return max(rounds)


def _restore_leader(admin: AdminClient, topic: str) -> bool:
    """Whether broker 1 leads every partition, with all in sync. Asking for that spares the wait for its own return."""
    time.sleep(0.2)
    partitions = admin.list_topics(topic, timeout=_PATIENCE_S).topics[topic].partitions.values()
    if not partitions or any(len(partition.isrs) < len(_REPLICAS) for partition in partitions):
        return False
    if all(partition.leader == _REPLICAS[0] for partition in partitions):
        return True
    with suppress(KafkaException):
        admin.elect_leaders(ElectionType.PREFERRED).result()
    return False
