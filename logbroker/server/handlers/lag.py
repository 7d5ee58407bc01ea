"""Our own calls about lag."""

from functools import partial

from logbroker.coordinators.lag.peer_calls import LAG_CALLS
from logbroker.server.access import rules
from logbroker.server.access.topics import may_describe, topic_with_id
from logbroker.server.call import Call, Later, OwnRoute, responding, switchboard_routes
from logbroker.wire.acls import Operation, Resource
from logbroker.wire.lag_calls import CountBehind, Lag, MeasureLag
from logbroker.wire.own import OwnResponse


async def measure(call: Call, body: MeasureLag) -> Later[OwnResponse]:
    async def shown_rows() -> list[Lag]:
        rows = [row for row in await call.switchboard.answer(body) if may_describe(call, row.topic)]
        return [row for row in rows if call.may(Operation.DESCRIBE, Resource.GROUP, row.group)]

    if body.group is not None:
        call.require(Operation.DESCRIBE, Resource.GROUP, body.group)
    return responding(shown_rows)


async def count_behind(call: Call, body: CountBehind) -> Later[OwnResponse]:
    topic_with_id(call, Operation.DESCRIBE, body.topic_id)
    return responding(partial(call.switchboard.answer, body))


OWN_ROUTES = [
    OwnRoute(MeasureLag, measure, rules.IN_HANDLER, max_body_bytes=2**16),
    OwnRoute(CountBehind, count_behind, rules.IN_HANDLER, max_body_bytes=2**20),
    *switchboard_routes(*LAG_CALLS),
]
