"""Every metric, declared once. The scrape, the manual's table and the checks of the rules all come from here."""

from collections.abc import Callable, Iterable, Mapping
from importlib import metadata
from typing import Literal, NamedTuple, TypeAlias

from logbroker.wire.figures import BrokerFigures, Latencies, TopicCounts
from logbroker.wire.lag_calls import Lag

PREFIX = "logbroker_"
_VERSION = metadata.version("logbroker")

Kind: TypeAlias = Literal["counter", "gauge", "histogram"]
Series: TypeAlias = tuple[tuple[str, ...], float | Latencies | None]
"""Its labels' values, and its own. With None it is left out."""


class Scrape(NamedTuple):
    broker: BrokerFigures
    process: Mapping[str, float]
    lag: list[Lag] | None
    """None if it was not measured."""
    certificate_expires_s: float | None = None


class Metric(NamedTuple):
    name: str
    kind: Kind
    labels: tuple[str, ...]
    meaning: str
    read: Callable[[Scrape], Iterable[Series]]


def _metric(name: str, labels: tuple[str, ...], meaning: str, read: Callable[[Scrape], Iterable[Series]]) -> Metric:
    return Metric(PREFIX + name, "counter" if name.endswith("_total") else "gauge", labels, meaning, read)


def _of_broker(name: str, meaning: str, value: Callable[[BrokerFigures], float | None]) -> Metric:
    return _metric(name, (), meaning, lambda scrape: [((), value(scrape.broker))])


def _of_topics(name: str, meaning: str, value: Callable[[TopicCounts], int]) -> Metric:
    return _metric(name, ("topic",), meaning, lambda s: (((t,), value(each)) for t, each in s.broker.topics.items()))


def _within_topics(name: str, label: str, meaning: str, values: Callable[[TopicCounts], Mapping[str, int]]) -> Metric:
    def read(scrape: Scrape) -> Iterable[Series]:
        for topic, counts in scrape.broker.topics.items():
            yield from (((topic, key), value) for key, value in values(counts).items())

    return _metric(name, ("topic", label), meaning, read)


def _by(name: str, label: str, meaning: str, values: Callable[[BrokerFigures], Mapping[str, int]]) -> Metric:
    return _metric(name, (label,), meaning, lambda s: (((key,), value) for key, value in values(s.broker).items()))


def _of_groups(name: str, meaning: str, value: Callable[[Lag], float | None]) -> Metric:
    labels = "group", "topic", "kind"
    return _metric(name, labels, meaning, lambda s: (((g.group, g.topic, g.kind), value(g)) for g in s.lag or ()))


def _histogram(name: str, meaning: str, value: Callable[[BrokerFigures], Latencies]) -> Metric:
    return Metric(PREFIX + name, "histogram", (), meaning, lambda scrape: [((), value(scrape.broker))])


def _of_process(name: str, meaning: str) -> Metric:
    return _metric(name, (), meaning, lambda scrape: [((), scrape.process.get(name))])


SECTIONS: dict[str, list[Metric]] = {
    "Groups and queues": [
        _of_groups("group_lag_age_seconds", "Since the oldest unprocessed record arrived", lambda g: g.age_s),
        _of_groups("group_lag_records", "Records that are not yet processed", lambda g: g.depth),
        _of_groups("group_catch_up_seconds", "Until none is left at these rates; absent if never", lambda g: g.eta_s),
        _of_groups("group_lost_records", "Records that were removed before they were processed", lambda g: g.lost),
        _of_groups("group_members", "Consumers or workers", lambda g: g.members),
        _of_groups(
            "group_unavailable_partitions", "Partitions left out of these figures", lambda g: len(g.unavailable)
        ),
        _metric(
            "group_state",
            ("group", "topic", "kind", "state"),
            "1, with the present state as a label",
            lambda s: (((g.group, g.topic, g.kind, g.state), 1) for g in s.lag or ()),
        ),
        _metric(
            "lag_measured",
            (),
            "1 if this scrape has the lag, and 0 if it could not be measured",
            lambda s: [((), s.lag is not None)],
        ),
    ],
    "Topics": [
        _of_topics("records_in_total", "Records stored as leader, without repeats", lambda t: t.records_in),
        _of_topics("in_bytes_total", "Their batches' size, as sent", lambda t: t.bytes_in),
        _of_topics("records_out_total", "Records given to consumers and workers", lambda t: t.records_out),
        _of_topics("out_bytes_total", "Their batches' size", lambda t: t.bytes_out),
        _within_topics("refused_batches_total", "why", "Batches refused, counting each try", lambda t: t.refused),
        _metric(
            "dropped_records_total",
            ("topic", "partition"),
            "Records that drop-oldest has ever dropped, from the partition's leader",
            lambda s: (((topic, str(index)), count) for topic, index, count in s.broker.dropped),
        ),
        _within_topics("dead_letters_total", "queue", "Jobs set aside as dead letters", lambda t: t.dead_letters),
        _by("log_size_bytes", "topic", "The segments of the replicas on this broker", lambda b: b.log_bytes),
    ],
    "The cluster": [
        _of_broker("partitions_led", "Partitions that this broker leads", lambda b: b.partitions.led),
        _of_broker(
            "partitions_under_replicated",
            "Of those, with a replica out of sync",
            lambda b: b.partitions.under_replicated,
        ),
        _of_broker(
            "partitions_under_min_in_sync",
            "Of those, too few in sync for acks=all",
            lambda b: b.partitions.under_minimum,
        ),
        _of_broker("partitions_offline", "Partitions that cannot be read or written", lambda b: b.partitions.offline),
        _of_broker(
            "brokers_down",
            "Brokers that are neither running nor drained",
            lambda b: b.brokers_down if b.speaks_for_cluster else None,
        ),
        _of_broker("metadata_store_reachable", "1, or 0 while etcd is away", lambda b: b.reaches_store),
    ],
    "Load": [
        _of_broker("pressure_level", "0 is calm, 1 slows the heaviest producers, 2 sheds", lambda b: b.load.pressure),
        _of_broker("event_loop_delay_seconds", "How late the event loop runs", lambda b: b.load.loop_delay_s),
        _of_broker("throttled_seconds_total", "Waits imposed by quotas and pressure", lambda b: b.load.throttled_s),
        _of_broker("request_memory_bytes", "Requests being read or handled", lambda b: b.load.request_bytes),
        _of_broker("request_memory_budget_bytes", "The limit on those", lambda b: b.load.request_budget_bytes),
        _of_broker("unread_reply_bytes", "Replies that wait for their readers", lambda b: b.load.unread_reply_bytes),
        _of_broker("unsynced_bytes", "Written, but not yet on disk", lambda b: b.load.unsynced_bytes),
        _of_broker("memory_budget_bytes", "What resident memory should stay in", lambda b: b.load.memory_budget_bytes),
    ],
    "The broker": [
        _metric("info", ("node", "version"), "Always 1", lambda s: [((str(s.broker.node_id), _VERSION), 1)]),
        _by("requests_total", "api", "Requests by Kafka's name; our own calls are all Own", lambda b: b.requests),
        _of_broker("connections", "On the Kafka port, from clients and other brokers", lambda b: b.connections),
        _of_broker("failed_logins_total", "On both ports", lambda b: b.failed_logins),
        _histogram("produce_duration_seconds", "From reading a Produce until its reply is ready", lambda b: b.produce),
        _histogram("sync_duration_seconds", "A round of syncs that replies wait for", lambda b: b.sync),
        _of_broker("disk_size_bytes", "The data folder's file system", lambda b: b.disk_bytes),
        _of_broker("disk_free_bytes", "What is left of it", lambda b: b.disk_free_bytes),
        _metric(
            "tls_expiry_time_seconds",
            (),
            "When the certificate in use expires, or one that signed it, since 1970; absent without TLS",
            lambda s: [((), s.certificate_expires_s)],
        ),
        _of_process("process_resident_memory_bytes", "Resident memory"),
        _of_process("process_cpu_seconds_total", "User and system time"),
        _of_process("process_open_fds", "Open files and sockets"),
        _of_process("process_max_fds", "The limit on those"),
        _of_process("process_start_time_seconds", "When the broker started, since 1970"),
    ],
}
METRICS = [metric for section in SECTIONS.values() for metric in section]
