"""The rows of the result. Rows that name the same workload share its runs."""

from collections.abc import Callable
from dataclasses import dataclass

from bench.contenders import CONFLUENT, NATS, PEER, REDIS, Contender
from bench.idle import Idle
from bench.machine import Limits
from bench.topic import Run
from bench.workloads import Beside, Consume, FromPython, Latency, Produce, Queue, Replicated, Start, Unbatched, Workload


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
class Limit:
    name: str
    share: Callable[[float, Limits], float]  # Of it that a row's figure comes to.


_RECORD_MB = 222e-6  # With its key and framing.
WRITES = Limit("sequential write", lambda rate, most: rate * _RECORD_MB / most.write_mb_per_s)
SYNCED_WRITES = Limit("synced write", lambda rate, most: rate * _RECORD_MB / most.synced_write_mb_per_s)
THRICE = Limit("synced write", lambda rate, most: SYNCED_WRITES.share(3 * rate, most))
LOOPBACK = Limit("loopback", lambda rate, most: rate * _RECORD_MB / most.loopback_mb_per_s)
SMALL_SYNCS = Limit("a sync for each", lambda rate, most: rate * most.small_sync_us / 1e6)
A_SYNC = Limit("the best, one sync", lambda ms, most: most.small_sync_us / 1e3 / ms)


@dataclass(frozen=True)
class Row:
    name: str
    work: str
    target: float | None
    figure: Figure
    workload: Workload
    peer: Contender = PEER
    or_worse: Workload | None = None  # The row shows this one instead if our advantage in it is less.
    limit: Limit | None = None

    @property
    def workloads(self) -> list[Workload]:
        return [self.workload, self.or_worse] if self.or_worse else [self.workload]


_BATCHED, _SINGLY = Produce(3_000_000, 8, "relaxed"), Unbatched(20_000, 8, "durable")
_BATCHED_BESIDE, _SINGLY_BESIDE = Beside(_BATCHED, 500_000, 1, 1000), Beside(_SINGLY, 20_000, 32, 1)
_SMALL_BATCHES = Produce(500_000, 64, "durable", ("-batch-bytes=16384",))
_COMPRESSED = Produce(2_000_000, 8, "default", ("-codec=lz4",))
_SEND, _ITERATE = FromPython("async", "produce"), FromPython("async", "iterate")
_BLOCKING_SEND, _BLOCKING_ITERATE = FromPython("blocking", "produce"), FromPython("blocking", "iterate")

ROWS = [
    Row("produce", "Batched, 8 partitions, relaxed", 1.0, RATE, _BATCHED, limit=WRITES),
    Row("produce-durable", "16 KB batches, 64 partitions, durable", 2.0, RATE, _SMALL_BATCHES, limit=SYNCED_WRITES),
    Row("produce-defaults", "Batched, 8 partitions, lz4; ours syncs and Kafka does not", 0.8, RATE, _COMPRESSED),
    Row("consume", "Replay of 1 GB from the start, 8 partitions", 1.0, RATE, Consume(5_000_000, 8), limit=LOOPBACK),
    Row("unbatched", "One record a request, 32 connections, durable", 1.0, RATE, _SINGLY, limit=SMALL_SYNCS),
    Row("latency-p99", "Send to receive at 1,000 records a second, durable", 1.0, P99, Latency(3_000, 8), limit=A_SYNC),
    Row("replicated", "Batched, three brokers and replicas, durable", 1.0, RATE, Replicated(500_000, 8), limit=THRICE),
    Row("queue", "Jobs done by a Java share consumer, 8 partitions, durable", 1.0, RATE, Queue(1_000_000, 8)),
    Row("start", "Launch to the first acknowledged record, empty folder", 10, TIME, Start()),
    Row("memory", "Resident memory after `produce`", 5, MEMORY, _BATCHED),
    Row("client", "The worse of the next two", 1.0, RATE, _SEND, CONFLUENT, _ITERATE),
    Row("client-produce", "A call from Python for each record, lz4, durable", None, RATE, _SEND, CONFLUENT),
    Row("client-consume", "The same, reading in a group", None, RATE, _ITERATE, CONFLUENT),
    Row("client-lists", "The same, in lists of 1,000", None, RATE, FromPython("async", "lists"), CONFLUENT),
    Row("client-blocking", "`client` without `async`", None, RATE, _BLOCKING_SEND, CONFLUENT, _BLOCKING_ITERATE),
    Row("unbatched-relaxed", "`unbatched`, relaxed", None, RATE, Unbatched(30_000, 8, "relaxed")),
    Row("idle", "20 consumers parked on an empty topic", None, CPU, Idle(20)),
    Row("produce-nats", "As `produce`", None, RATE, _BATCHED_BESIDE, NATS),
    Row("produce-redis", "As `produce`", None, RATE, _BATCHED_BESIDE, REDIS),
    Row("unbatched-nats", "As `unbatched`", None, RATE, _SINGLY_BESIDE, NATS),
    Row("unbatched-redis", "As `unbatched`", None, RATE, _SINGLY_BESIDE, REDIS),
]
