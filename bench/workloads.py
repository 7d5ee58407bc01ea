"""The work that is timed, and the order in which the two brokers do it."""

import os
import sys
import tempfile
import time
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from bench.contenders import OURS, PEER, Contender, Durability
from bench.topic import Run, Topic

Runs = Generator[Run, None, None]


class Workload(Protocol):
    @property
    def warm_ups(self) -> int:
        """How many runs come before those that count."""

    def runs(self, contender: Contender, folder: Path, scale: float) -> Runs:
        """Does one more run each time it is asked. Closing it stops the broker."""


@dataclass(frozen=True)
class Produce:
    records: int
    partitions: int
    durability: Durability
    flags: tuple[str, ...] = ()
    warm_ups: int = 2

    def runs(self, contender: Contender, folder: Path, scale: float) -> Runs:
        records = round(self.records * scale)
        with contender.prepare(folder) as broker:
            while True:
                topic = Topic(broker, self.partitions, contender.setting[self.durability])
                run = topic.produce(records, *self.flags)
                topic.consume(records)
                topic.delete()
                yield run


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


def alternate(workload: Workload, parent: Path, count: int, scale: float) -> tuple[list[Run], list[Run]]:
    """Our runs and the peer's, taken in turns so that a change in the machine's load reaches both."""
    with (
        tempfile.TemporaryDirectory(dir=parent) as our_folder,
        tempfile.TemporaryDirectory(dir=parent) as peer_folder,
        closing(workload.runs(OURS, Path(our_folder), scale)) as ours,
        closing(workload.runs(PEER, Path(peer_folder), scale)) as peer,
    ):
        print(workload, file=sys.stderr)
        counted = []
        for turn in range(-workload.warm_ups, count):
            pair = next(ours), next(peer)
            label = "warm-up" if turn < 0 else f"run {turn + 1}"
            print(f"  {label}: {pair[0].elapsed_s:.2f} s against {pair[1].elapsed_s:.2f} s", file=sys.stderr)
            if turn >= 0:
                counted.append(pair)
    return [pair[0] for pair in counted], [pair[1] for pair in counted]
