"""The broker that is measured, and the steps that the parts share."""

import os
import re
import signal
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any, Protocol, cast

import psutil

from logbroker.wire.messages.fetch import ListOffsetsRequest
from logbroker.wire.messages.produce import ProduceRequest
from logbroker.wire.messages.topics import CreateTopicsRequest
from logbroker.wire.schema import Buffer, Request, ResponseT
from tests.support.process import BrokerProcess
from tests.support.raw import RawConnection

Figures = Iterator[tuple[str, float]]
LATEST = -1
PRODUCE_VERSION = 12
"""The last that names topics."""


class Wire(Protocol):
    def call(self, request: Request[ResponseT], version: int | None = None) -> ResponseT: ...

    def send(self, request: Request[Any], version: int | None = None) -> object: ...

    def receive(self, sent: object) -> Any: ...

    def receive_frame(self) -> bytes: ...

    def close(self) -> None: ...


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def median_ms(work: Callable[[], object], times: int) -> float:
    return 1000 * median(seconds(work) for _ in range(times))


def expect(found: object, wanted: object, what: str) -> None:
    if found != wanted:
        raise RuntimeError(f"{what}: {found!r:.200} instead of {wanted!r:.200}")


def produce_request(topic: str, indexes: Iterable[int], batch: Buffer) -> ProduceRequest:
    batches = [ProduceRequest.Partition(index, batch) for index in indexes]
    return ProduceRequest(None, -1, 60_000, [ProduceRequest.Topic(topic, partition_data=batches)])


class Subject(BrokerProcess):
    """One broker with default settings, and a connection to it."""

    def __init__(self, folder: Path, idle_s: float) -> None:
        super().__init__(folder, prefix=[sys.executable, "-P", str(Path(__file__).with_name("watched.py"))])
        self.idle_s = idle_s
        self.wire: Wire

    def start(self) -> None:
        super().start()
        os.kill(self.pid, signal.SIGUSR2)
        self.wire = self.connect()

    def kill(self) -> None:
        super().kill()
        if hasattr(self, "wire"):
            self.wire.close()

    def connect(self) -> Wire:
        return cast(Callable[[str, int], Wire], RawConnection)(self.bootstrap, 120)

    def create(self, topic: str, partitions: int) -> None:
        (answer,) = self.wire.call(CreateTopicsRequest([CreateTopicsRequest.Topic(topic, partitions, 1)])).topics
        expect(answer.error_code, 0, f"creating {topic}")

    def produce(self, request: ProduceRequest) -> None:
        (answer,) = self.wire.call(request, PRODUCE_VERSION).responses
        expect({each.error_code for each in answer.partition_responses}, {0}, "producing")

    def offsets(self, topic: str, indexes: Iterable[int], timestamp: int = LATEST) -> list[int]:
        asked = [ListOffsetsRequest.Partition(index, timestamp=timestamp) for index in indexes]
        (answer,) = self.wire.call(ListOffsetsRequest(-1, 0, [ListOffsetsRequest.Topic(topic, asked)], 60_000)).topics
        return [each.offset for each in answer.partitions]

    def restart(self, check: Callable[[], None]) -> Figures:
        """Timed until `check` has found everything again."""
        self.kill()
        yield "Restart after SIGKILL, s", seconds(self.start) + seconds(check)

    def cpu_s(self, work: Callable[[], object]) -> float:
        # Linux's clock for another process. The usual count is in ticks of 10 ms, too coarse for an idle broker.
        clock = ~self.pid << 3 | 2
        before = time.clock_gettime(clock)
        work()
        return time.clock_gettime(clock) - before

    def idle(self) -> Figures:
        yield "Idle, % of a core", 100 * self.cpu_s(partial(time.sleep, self.idle_s)) / self.idle_s

    def memory(self) -> Figures:
        yield "Resident memory, MB", psutil.Process(self.pid).memory_info().rss / 1e6

    def pauses(self) -> Figures:
        for kind, name in ("collection", "Longest garbage collection, ms"), ("turn", "Longest turn of the loop, ms"):
            yield name, 1000 * max(map(float, re.findall(rf"longest {kind}: ([0-9.]+)", self.log)), default=0)
