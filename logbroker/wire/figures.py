"""What one broker counts of its own work, and our own call that fetches it. Counting costs nothing per record."""

from bisect import bisect_left

import msgspec

from logbroker.wire.own import OwnCall

LATENCY_BOUNDS_S = (0.0005, 0.001, 0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0)


class Latencies(msgspec.Struct):
    counts: list[int] = msgspec.field(default_factory=lambda: [0] * (len(LATENCY_BOUNDS_S) + 1))
    """How many were over the bound before and up to each bound, and last, how many were over them all."""
    sum_s: float = 0.0

    def note(self, seconds: float) -> None:
        self.counts[bisect_left(LATENCY_BOUNDS_S, seconds)] += 1
        self.sum_s += seconds


class TopicCounts(msgspec.Struct):
    """Of the partitions that this broker has led since it started. Replication is not counted."""

    records_in: int = 0
    bytes_in: int = 0
    records_out: int = 0
    bytes_out: int = 0
    refused: dict[str, int] = {}
    """Batches, by why."""
    dead_letters: dict[str, int] = {}
    """By queue."""

    def note_in(self, records: int, size_bytes: int) -> None:
        self.records_in += records
        self.bytes_in += size_bytes

    def note_out(self, records: int, size_bytes: int) -> None:
        self.records_out += records
        self.bytes_out += size_bytes


class PartitionCounts(msgspec.Struct):
    """Each partition is counted by one broker, so that these add up over the cluster."""

    led: int = 0
    under_replicated: int = 0
    under_minimum: int = 0
    offline: int = 0


class Load(msgspec.Struct):
    pressure: int
    loop_delay_s: float
    request_bytes: int
    request_budget_bytes: int
    unread_reply_bytes: int
    unsynced_bytes: int
    memory_budget_bytes: int
    throttled_s: float


class BrokerFigures(msgspec.Struct):
    node_id: int
    speaks_for_cluster: bool
    """No broker with a lower id answers, so this one reports what belongs to none in particular."""
    brokers_down: int
    topics: dict[str, TopicCounts]
    log_bytes: dict[str, int]
    """By topic, of the replicas here."""
    dropped: list[tuple[str, int, int]]
    """Topic, partition and records ever dropped, for those led here that may drop any."""
    partitions: PartitionCounts
    requests: dict[str, int]
    connections: int
    load: Load
    produce: Latencies
    sync: Latencies
    disk_bytes: int | None
    disk_free_bytes: int | None
    reaches_store: bool
    failed_logins: int = 0


class MeasureBroker(OwnCall[BrokerFigures]):
    """The figures of the very broker that is asked."""

    name = "broker.measure"


class RollCall(OwnCall[None]):
    """Between brokers. The answer is that there is one."""

    name = "broker.roll-call"
