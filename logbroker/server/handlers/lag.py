"""Our own calls about lag."""

from functools import partial
from typing import Any

from logbroker.coordinators.lag.peer_calls import LAG_CALLS
from logbroker.server.access import rules
from logbroker.server.call import Call, Later, OwnRoute, responding, switchboard_routes
from logbroker.wire.lag_calls import CountBehind, MeasureLag
from logbroker.wire.own import OwnCall, OwnResponse


async def measure(call: Call, body: OwnCall[Any]) -> Later[OwnResponse]:
    return responding(partial(call.switchboard.answer, body))


OWN_ROUTES = [
    OwnRoute(MeasureLag, measure, rules.IN_HANDLER, max_body_bytes=2**16),
    OwnRoute(CountBehind, measure, rules.IN_HANDLER, max_body_bytes=2**20),
    *switchboard_routes(*LAG_CALLS),
]
