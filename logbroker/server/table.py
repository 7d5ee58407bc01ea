"""The handler table: all that the broker serves, and so all that it advertises."""

from logbroker.server.call import Call, Disconnect, Outcome, Route
from logbroker.server.handlers import (
    acls,
    cluster,
    configs,
    consumer_groups,
    fetch,
    groups,
    logins,
    metadata,
    moves,
    offsets,
    own,
    produce,
    quotas,
    share_fetch,
    share_groups,
    share_offsets,
    topics,
    transaction_admin,
    transaction_offsets,
    transactions,
)
from logbroker.wire.errors import ErrorCode, KafkaError
from logbroker.wire.frames import RequestHeader
from logbroker.wire.messages.cluster import ApiVersionsRequest, ApiVersionsResponse
from logbroker.wire.schema import Message, response_type

_MODULES = (
    cluster, configs, consumer_groups, fetch, groups, metadata, moves, offsets, own, produce, quotas, share_fetch,
    share_groups, share_offsets, topics, transaction_admin, transaction_offsets, transactions, logins, acls,
)  # fmt: skip
ROUTES: list[Route] = sorted((r for module in _MODULES for r in module.ROUTES), key=lambda r: r.request_type.api.key)
_BY_KEY = {route.request_type.api.key: route for route in ROUTES}


def route_for(header: RequestHeader) -> Route:
    """Raises Disconnect for what is not served: no reply could be understood. ApiVersions alone has one."""
    if (route := _BY_KEY.get(header.key)) is None:
        raise Disconnect(f"API key {header.key} is not served")
    api = route.request_type.api
    if header.version < api.oldest or (header.version > api.newest and route.request_type is not ApiVersionsRequest):
        name = route.request_type.__name__
        raise Disconnect(f"{name} is served in versions {api.oldest} to {api.newest}, not {header.version}")
    return route


async def serve(route: Route, call: Call, request: Message) -> Outcome:
    """The one way to a handler. Raises KafkaError."""
    route.rule.admit(call)
    if route.rule.check:
        route.rule.check(call, request)
    return await route.handler(call, request)


def unsupported_api_versions() -> ApiVersionsResponse:
    """To be sent in version 0, which every client can read."""
    return ApiVersionsResponse(ErrorCode.UNSUPPORTED_VERSION, cluster.advertise([_BY_KEY[ApiVersionsRequest.api.key]]))


def refusal(route: Route, error: KafkaError) -> Message:
    """The response that refuses a whole request."""
    response: type[Message] = response_type(route.request_type)
    fields = {"error_code": error.code, "error_message": error.message}
    if "error_code" not in response.__struct_fields__:
        raise Disconnect(f"{response.__name__} has no place for the error: {error}")
    return response(**{name: value for name, value in fields.items() if name in response.__struct_fields__})
