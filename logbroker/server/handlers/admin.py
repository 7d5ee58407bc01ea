"""Our own calls behind `lb cluster`."""

from logbroker.server.access import rules
from logbroker.server.admin import elections, moves
from logbroker.server.admin.status import cluster_status
from logbroker.server.call import Call, OwnRoute
from logbroker.wire.acls import Operation
from logbroker.wire.admin_calls import Drain, ElectStale, Rebalance, Status, Undrain
from logbroker.wire.own import OwnResponse, respond


async def status(call: Call, body: Status) -> OwnResponse:
    return respond(cluster_status(call.cluster, call.replicas))


async def drain(call: Call, body: Drain) -> OwnResponse:
    planned = await moves.drain(call.cluster, body.node, body.rate)
    call.audit(f"began to drain broker {body.node}")
    return respond(planned)


async def undrain(call: Call, body: Undrain) -> OwnResponse:
    await moves.undrain(call.cluster, body.node)
    call.audit(f"put broker {body.node} back in use")
    return respond(None)


async def rebalance(call: Call, body: Rebalance) -> OwnResponse:
    planned = await moves.rebalance(call.cluster, call.replicas.storage.disk, body.dry_run, body.rate, body.replicas)
    if not body.dry_run:
        call.audit(f"began to rebalance, moving {len(planned)} partitions")
    return respond(planned)


async def elect_stale(call: Call, body: ElectStale) -> OwnResponse:
    name = body.topic, body.partition
    elected, errors = await elections.elect_stale(call.cluster, [name], body.dry_run)
    if errors:
        raise errors[name]
    if not body.dry_run:
        call.audit(f"elected a stale replica to lead partition {body.partition} of topic {body.topic!r}")
    return respond(elected[name])


OWN_ROUTES = [
    OwnRoute(Status, status, rules.cluster(Operation.DESCRIBE)),
    OwnRoute(Drain, drain, rules.cluster(Operation.ALTER)),
    OwnRoute(Undrain, undrain, rules.cluster(Operation.ALTER)),
    OwnRoute(Rebalance, rebalance, rules.cluster(Operation.ALTER)),
    OwnRoute(ElectStale, elect_stale, rules.cluster(Operation.ALTER)),
]
