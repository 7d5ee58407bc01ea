"""The rows of the result. Rows that name the same workload share its runs."""

from collections.abc import Callable
from dataclasses import dataclass

from bench.contenders import CONFLUENT, PEER, Contender
from bench.idle import Idle
from bench.topic import Run
from bench.workloads import Consume, FromPython, Latency, Produce, Queue, Replicated, Start, Unbatched, Workload


@dataclass(frozen=True)
class Figure:
    unit: str
    of: Callable[[Run], float]
    is_rate: bool = False  # More is better, and CPU per record means something.


RATE = Figure("records/s", lambda run: run.records / run.elapsed_s, is_rate=True)
TIME = Figure("s", lambda run: run.elapsed_s)
P99 = Figure("ms", lambda run: 1e3 * run.p99_s)
CPU = Figure("% of a core", lambda run: 100 * run.broker_cpu_s / run.elapsed_s)
MEMORY = Figure("MB", lambda run: run.resident_bytes / 1e6)


@dataclass(frozen=True)
class Row:
    name: str
    work: str
    target: float | None
    figure: Figure
    workload: Workload
    peer: Contender = PEER
    or_worse: Workload | None = None  # The row shows this one instead if our advantage in it is less.

    @property
    def workloads(self) -> list[Workload]:
        return [self.workload, self.or_worse] if self.or_worse else [self.workload]


_BATCHED = Produce(3_000_000, 8, "relaxed")
_SEND, _ITERATE = FromPython("async", "produce"), FromPython("async", "iterate")

ROWS = [
    Row("produce", "Batched, 8 partitions, relaxed", 1.0, RATE, _BATCHED),
    Row(
        "produce-durable",
        "16 KB batches, 64 partitions, durable",
        2.0,
        RATE,
        Produce(500_000, 64, "durable", ("-batch-bytes=16384",)),
    ),
    Row(
        "produce-defaults",
        "Batched, 8 partitions, lz4; ours syncs and Kafka does not",
        0.8,
        RATE,
        Produce(2_000_000, 8, "default", ("-codec=lz4",)),
    ),
    Row("consume", "Replay of 1 GB from the start, 8 partitions", 1.0, RATE, Consume(5_000_000, 8)),
    Row("unbatched", "One record a request, 32 connections, durable", 1.0, RATE, Unbatched(20_000, 8, "durable")),
    Row("unbatched-relaxed", "The same, relaxed", None, RATE, Unbatched(30_000, 8, "relaxed")),
    Row("latency-p99", "Send to receive at 1,000 records a second, durable", 1.0, P99, Latency(3_000, 8)),
    Row("replicated", "Batched, three brokers, three replicas, durable", 1.0, RATE, Replicated(500_000, 8)),
    Row(
        "queue",
        "Jobs taken and accepted by a Java share consumer, 8 partitions, durable",
        1.0,
        RATE,
        Queue(1_000_000, 8),
    ),
    Row("start", "Launch to the first acknowledged record, empty folder", 10, TIME, Start()),
    Row("memory", "Resident memory after `produce`", 5, MEMORY, _BATCHED),
    Row(
        "client", "Our client against confluent-kafka: the worse of the next two", 1.0, RATE, _SEND, CONFLUENT, _ITERATE
    ),
    Row(
        "client-produce", "A call from Python for each record, 8 partitions, lz4, durable", None, RATE, _SEND, CONFLUENT
    ),
    Row("client-consume", "The same, reading in a group", None, RATE, _ITERATE, CONFLUENT),
    Row("client-lists", "The same, in lists of 1,000", None, RATE, FromPython("async", "lists"), CONFLUENT),
    Row(
        "client-blocking",
        "As `client`, through `logbroker.blocking`",
        None,
        RATE,
        FromPython("blocking", "produce"),
        CONFLUENT,
        FromPython("blocking", "iterate"),
    ),
    Row("idle", "20 consumers parked on an empty topic", None, CPU, Idle(20)),
]
