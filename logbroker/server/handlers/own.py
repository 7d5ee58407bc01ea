"""Our own calls, which share one API key."""

from logbroker.server.access import rules
from logbroker.server.call import Call, Later, OwnRoute, Route
from logbroker.server.handlers import admin, backlog, backup, figures, group_settings, lag, peers, queues, quotas
from logbroker.wire.cbor_cost import count_items
from logbroker.wire.errors import ErrorCode, KafkaError
from logbroker.wire.own import OwnRequest, OwnResponse, read_body

OWN_ROUTES: dict[str, OwnRoute] = {
    route.call_type.name: route
    for module in (admin, backlog, backup, figures, group_settings, lag, peers, queues, quotas)
    for route in module.OWN_ROUTES
}


async def own(call: Call, request: OwnRequest) -> OwnResponse | Later[OwnResponse] | None:
    if (route := OWN_ROUTES.get(request.name)) is None:
        raise KafkaError(ErrorCode.UNSUPPORTED_VERSION, f"this broker has no call {request.name[:100]!r}")
    route.rule.admit(call)
    if len(request.body) > route.max_body_bytes:
        raise KafkaError(ErrorCode.INVALID_REQUEST, f"{request.name} takes at most {route.max_body_bytes} bytes")
    if not call.peer.is_proved:
        try:
            count_items(request.body)
        except ValueError as error:
            raise KafkaError(ErrorCode.INVALID_REQUEST, f"{request.name}: {error}") from None
    body = read_body(request.body, route.call_type)
    if route.rule.check:
        route.rule.check(call, body)
    return await route.handler(call, body)


# Each call has a rule of its own. It overlaps because a nudge must get past the call that it ends.
ROUTES = [Route(OwnRequest, own, rules.BEFORE_LOGIN, overlaps=True)]
