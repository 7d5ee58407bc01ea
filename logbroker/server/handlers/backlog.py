"""Our own calls about backlogs."""

from functools import partial

from logbroker.server.access import rules
from logbroker.server.admission.backlog.peer_calls import PEER_CALLS
from logbroker.server.call import Call, Later, OwnRoute, responding, switchboard_routes
from logbroker.wire.acls import Operation, Resource
from logbroker.wire.backlog_calls import CountDropped
from logbroker.wire.own import OwnResponse


async def count_dropped(call: Call, body: CountDropped) -> Later[OwnResponse]:
    return responding(partial(call.backlogs.count_dropped, call.cluster.topic(body.topic)))


OWN_ROUTES = [
    OwnRoute(CountDropped, count_dropped, rules.named(Operation.DESCRIBE, Resource.TOPIC, "topic")),
    *switchboard_routes(*PEER_CALLS),
]
