"""Our own call behind `/metrics`."""

from collections import Counter
from contextlib import suppress
from functools import partial

from msgspec import convert
from msgspec.structs import replace

from logbroker.metadata import settings
from logbroker.server.access import rules
from logbroker.server.access.topics import may_describe
from logbroker.server.admin.status import cluster_status
from logbroker.server.admission.backlog.limits import value_of
from logbroker.server.call import Call, Later, OwnRoute, responding
from logbroker.wire.acls import Operation, Resource
from logbroker.wire.admin_calls import ClusterStatus
from logbroker.wire.figures import BrokerFigures, Load, MeasureBroker, PartitionCounts, RollCall, TopicCounts
from logbroker.wire.own import OwnResponse, respond

_ROLL_CALL_S = 1


async def measure(call: Call, body: MeasureBroker) -> Later[OwnResponse]:
    return responding(partial(_figures, call))


async def roll_call(call: Call, body: RollCall) -> OwnResponse:
    return respond(None)


async def _figures(call: Call) -> BrokerFigures:
    cluster, replicas, meters, storage = call.cluster, call.replicas, call.meters, call.replicas.storage
    # They are asked, since the store's list of brokers stands still while the store is away.
    seniors = {
        node: RollCall() for node, each in cluster.brokers.items() if node < cluster.node_id and not each.stopping
    }
    speaks = not await call.switchboard.ask_each(seniors, _ROLL_CALL_S)
    disk_bytes = free_bytes = None
    with suppress(OSError):
        disk_bytes, free_bytes = storage.disk.space(storage.folder.path)
    log_bytes: Counter[str] = Counter()
    for (topic_id, _), replica in replicas.hosted.items():
        if (topic := cluster.topics_by_id.get(topic_id)) and may_describe(call, topic.name):
            log_bytes[topic.name] += replica.log.size
    status, apis = cluster_status(cluster, replicas), [route.request_type for route in call.routes]
    return BrokerFigures(
        node_id=cluster.node_id,
        speaks_for_cluster=speaks,
        brokers_down=sum(each.state == "down" and not each.drained for each in status.brokers),
        topics=_topic_counts(call, [name for name in cluster.topics if name in log_bytes]),
        log_bytes=dict(log_bytes),
        dropped=_dropped(call),
        partitions=_partition_counts(call, status, speaks),
        requests={api.__name__.removesuffix("Request"): meters.requests[api.api.key] for api in apis},
        connections=meters.connections,
        failed_logins=call.logins.failures,
        load=convert(call.traffic.figures()._asdict(), Load),
        produce=meters.produce,
        sync=storage.syncer.latencies,
        disk_bytes=disk_bytes,
        disk_free_bytes=free_bytes,
        reaches_store=cluster.store.is_reachable,
    )


def _topic_counts(call: Call, names: list[str]) -> dict[str, TopicCounts]:
    """A queue's dead letters are there from 0, or Prometheus would not see the first as an increase."""
    counts = {name: call.replicas.counts_of(call.cluster.topics[name].id) for name in names}
    shown = {name: replace(each, dead_letters={}) for name, each in counts.items()}
    for queue in call.cluster.queues.values():
        for name in counts.keys() & queue.topics if call.may(Operation.DESCRIBE, Resource.GROUP, queue.name) else ():
            shown[name].dead_letters[queue.name] = counts[name].dead_letters.get(queue.name, 0)
    return shown


def _dropped(call: Call) -> list[tuple[str, int, int]]:
    topics = (each for each in call.cluster.topics.values() if value_of(each, settings.BACKLOG_POLICY) == "drop-oldest")
    topics = (each for each in topics if may_describe(call, each.name))
    return [(topic.name, each.index, each.log.dropped_records) for topic in topics for each in call.replicas.led(topic)]


def _partition_counts(call: Call, status: ClusterStatus, speaks: bool) -> PartitionCounts:
    cluster, me = call.cluster, call.cluster.node_id
    short = [each for each in status.under_replicated if each.leader == me]
    states = (cluster.partition(cluster.topics[each.topic].id, each.partition) for each in status.offline)
    return PartitionCounts(
        led=sum(each.leaders for each in status.brokers if each.id == me),
        under_replicated=len(short),
        under_minimum=sum(len(each.in_sync) < each.min_in_sync for each in short),
        # One that has a leader is offline because that cannot use its copy, which only that broker knows.
        offline=sum(speaks or cluster.leader_of(state) is not None for state in states),
    )


OWN_ROUTES = [
    OwnRoute(MeasureBroker, measure, rules.cluster(Operation.DESCRIBE)),
    OwnRoute(RollCall, roll_call, rules.PEERS),
]
