"""The work that is timed, and the order in which the two brokers do it."""

import os
import sys
import tempfile
import time
from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Protocol

from bench.contenders import CONFLUENT, NATS, OURS, Broker, Cluster, Contender, Durability
from bench.other_systems import Nats, Redis
from bench.python_load import Action
from bench.topic import Run, Sending, Topic

Runs = Generator[Run, None, None]

_COMPILING_REQUESTS = 150_000
"""The JVM compiles by counts of calls, which unsynced requests reach soonest."""


class Workload(Protocol):
    @property
    def warm_ups(self) -> int:
        """How many runs come before those that count."""

    def runs(self, contender: Contender, folder: Path, scale: float) -> Runs:
        """Does one more run each time it is asked. Closing it stops the broker."""


def _send_once(
    brokers: Broker | Cluster, partitions: int, setting: str, action: Sending, records: int, *flags: str
) -> Run:
    """To a new topic, which is then counted back and deleted."""
    topic = Topic(brokers, partitions, setting)
    run = topic.send(action, records, *flags)
    topic.consume(records)
    topic.delete()
    return run


@dataclass(frozen=True)
class Produce:
    records: int
    partitions: int
    durability: Durability
    flags: tuple[str, ...] = ()
    warm_ups: int = 2

    def runs(self, contender: Contender, folder: Path, scale: float) -> Runs:
        setting, records = contender.setting[self.durability], round(self.records * scale)
        with contender.prepare(folder) as broker:
            while True:
                yield _send_once(broker, self.partitions, setting, "produce", records, *self.flags)


@dataclass(frozen=True)
class Unbatched:
    records: int
    partitions: int
    durability: Durability
    warm_ups: int = 2

    def runs(self, contender: Contender, folder: Path, scale: float) -> Runs:
        setting, records = contender.setting[self.durability], round(self.records * scale)
        with contender.prepare(folder) as broker:
            if contender.compiles:
                _send_once(broker, self.partitions, "", "unbatched", round(_COMPILING_REQUESTS * scale))
            while True:
                yield _send_once(broker, self.partitions, setting, "unbatched", records)


@dataclass(frozen=True)
class Beside:
    """Our side does `work`, and NATS or Redis the nearest that its own load tool can."""

    work: Produce | Unbatched
    records: int
    connections: int
    in_flight: int
    warm_ups: int = 1

    def runs(self, contender: Contender, folder: Path, scale: float) -> Runs:
        if contender is OURS:
            yield from self.work.runs(contender, folder, scale)
        records = max(1, round(self.records * scale / self.in_flight)) * self.in_flight  # Redis sends only whole ones.
        with (Nats if contender is NATS else Redis)(folder, self.work.durability == "durable") as system:
            while True:
                run = system.send(records, self.connections, self.in_flight)
                os.sync()
                yield run


@dataclass(frozen=True)
class Latency:
    records: int
    partitions: int
    warm_ups: int = 1

    def runs(self, contender: Contender, folder: Path, scale: float) -> Runs:
        setting, records = contender.setting["durable"], round(self.records * scale)
        with contender.prepare(folder) as broker:
            if contender.compiles:
                _send_once(broker, self.partitions, "", "unbatched", round(_COMPILING_REQUESTS * scale))
                _send_once(broker, self.partitions, setting, "latency", 10 * records, "-rate=3000")
            while True:
                yield _send_once(broker, self.partitions, setting, "latency", records, "-rate=1000")


@dataclass(frozen=True)
class Replicated:
    records: int
    partitions: int
    warm_ups: int = 16  # Three JVMs on shared cores are slow to level off.

    def runs(self, contender: Contender, folder: Path, scale: float) -> Runs:
        setting, records = f"{contender.setting['durable']} min.insync.replicas=2", round(self.records * scale)
        with contender.cluster(folder) as cluster:
            while True:
                yield _send_once(cluster, self.partitions, setting, "produce", records)


@dataclass(frozen=True)
class Consume:
    records: int
    partitions: int
    warm_ups: int = 2

    def runs(self, contender: Contender, folder: Path, scale: float) -> Runs:
        records = round(self.records * scale)
        with contender.prepare(folder) as broker:
            topic = Topic(broker, self.partitions, contender.setting["relaxed"])
            topic.produce(records)
            os.sync()
            while True:
                yield topic.consume(records)


@dataclass(frozen=True)
class Queue:
    records: int
    partitions: int
    warm_ups: int = 2

    def runs(self, contender: Contender, folder: Path, scale: float) -> Runs:
        records = round(self.records * scale)
        with contender.prepare(folder) as broker:
            topic = Topic(broker, self.partitions, contender.setting["relaxed"])
            topic.produce(records, "-batch-bytes=16384")
            os.sync()
            while True:
                yield topic.work_off(records, contender.setting["durable"])


@dataclass(frozen=True)
class FromPython:
    api: Literal["async", "blocking"]
    action: Action
    records: int = 1_000_000
    partitions: int = 8
    warm_ups: int = 1

    def runs(self, contender: Contender, folder: Path, scale: float) -> Runs:
        client, records = contender.name if contender is CONFLUENT else self.api, round(self.records * scale)
        with contender.prepare(folder) as broker:
            while self.action == "produce":
                topic = Topic(broker, self.partitions, "")
                run = topic.from_python(client, self.action, records)
                topic.consume(records)
                topic.delete()
                yield run
            topic = Topic(broker, self.partitions, "")
            topic.produce(records, "-codec=lz4")
            while True:
                yield topic.from_python(client, self.action, records)


@dataclass(frozen=True)
class Start:
    warm_ups: int = 1  # Brings the programs into the page cache.

    def runs(self, contender: Contender, folder: Path, scale: float) -> Runs:
        while True:
            broker = contender.prepare(Path(tempfile.mkdtemp(dir=folder)))
            launched = time.perf_counter()
            with broker:
                topic = Topic(broker, 1, contender.setting["default"])
                run = topic.produce(1)
                elapsed_s = time.perf_counter() - launched
                topic.consume(1)
            yield replace(run, elapsed_s=elapsed_s)


def alternate(
    workload: Workload, contenders: Sequence[Contender], parent: Path, count: int, scale: float
) -> list[list[Run]]:
    """Each contender's runs, taken in turns so that a change in the machine's load reaches all."""
    print(workload, file=sys.stderr)
    with ExitStack() as stack:
        sides = []
        for contender in contenders:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=parent)))
            sides.append(stack.enter_context(closing(workload.runs(contender, folder, scale))))
            for _ in range(workload.warm_ups if contender.compiles else min(workload.warm_ups, 1)):
                _take(sides[-1], f"{contender.name}, warm-up")
        turns = [
            [
                _take(side, f"{contender.name}, run {turn + 1}")
                for contender, side in zip(contenders, sides, strict=True)
            ]
            for turn in range(count)
        ]
    return [list(runs) for runs in zip(*turns, strict=True)]


def _take(side: Runs, label: str) -> Run:
    run = next(side)
    cpu = f"CPU {run.broker_cpu_s:.2f} s in the broker and {run.client_cpu_s:.2f} s in the client"
    waits = f"; median {1e3 * run.median_s:.2f} ms, p99 {1e3 * run.p99_s:.2f} ms" if run.p99_s else ""
    print(f"  {label}: {run.elapsed_s:.2f} s, {cpu}{waits}", file=sys.stderr)
    return run
