"""A request for each entry of the handler table and each of our own calls, and all that one could change."""

from msgspec import inspect

from logbroker.server import table
from logbroker.server.handlers.own import OWN_ROUTES
from logbroker.wire import cbor
from logbroker.wire.messages.cluster import ApiVersionsRequest, DescribeClusterRequest
from logbroker.wire.messages.logins import SaslAuthenticateRequest, SaslHandshakeRequest
from logbroker.wire.own import BODY_VERSION, OwnRequest, read_body
from logbroker.wire.topic_names import QUEUES_TOPIC
from tests.access import samples

BEFORE_LOGIN = {ApiVersionsRequest, SaslHandshakeRequest, SaslAuthenticateRequest, "peer.hello", "peer.prove"}
"""What it takes to log in, or to prove the cluster's secret."""
FOR_ANY_USER = {DescribeClusterRequest}
"""It has only the brokers' addresses, as Metadata does."""
OWN_LISTINGS = "queue.find", "lag.measure"


async def state_of(broker):
    """What a request could change. A queue writes its log when it likes, so the queue itself is asked."""
    stored = {key: value for key, value in broker.cluster.entries().items() if not key.startswith("nodes/")}
    logs = {key: each.log for key, each in broker.replicas.hosted.items()}
    ends = {key: (log.start_offset, log.end_offset) for key, log in logs.items()}
    ends = {key: at for key, at in ends.items() if broker.cluster.topics_by_id[key[0]].name != QUEUES_TOPIC}
    return stored, ends, [await broker.queues.survey.measure(queue) for queue in broker.cluster.queues.values()]


def own_request(route, names):
    """With a plausible value for each field, so that a new call is walked too."""
    known = {"queue": names.queue, "topic": names.topic, "topic_id": names.topic_id, "group": names.group}

    def value(kind, name=None):
        match kind:
            case _ if name in known:
                return known[name]
            case inspect.StructType() | inspect.NamedTupleType():
                fields = {each.name: value(each.type, each.name) for each in kind.fields if each.required}
                return fields if isinstance(kind, inspect.StructType) and not kind.array_like else [*fields.values()]
            case inspect.UnionType():
                return value(kind.types[0])
            case inspect.LiteralType():
                return kind.values[0]
            case inspect.BytesType():
                return bytes(kind.min_length or 0)
            case inspect.IntType():
                return 1 if name in ("node", "max_jobs") else kind.ge or 0
        blanks = {inspect.StrType: "text", inspect.BoolType: False, inspect.ListType: [], inspect.DictType: {}}
        return blanks[type(kind)]

    if route.rule.peers_only:  # Its body must not even be read.
        return OwnRequest(route.call_type.name, b"\xff")
    kind = inspect.type_info(route.call_type)
    body = cbor.pack(value(kind) | {f.name: known[f.name] for f in kind.fields if f.name in known}, BODY_VERSION)
    return read_body(body, route.call_type).request()


def entries(names):
    """A title, a request and a version for everything that the broker serves, except logging in."""
    given = [*samples.requests(names), *samples.listings()]
    for route in table.ROUTES:
        kind = route.request_type
        if kind not in BEFORE_LOGIN | {OwnRequest}:
            own = [kind()] if kind in FOR_ANY_USER else [each for each in given if type(each) is kind]
            assert own, f"add a {kind.__name__} to tests/access/samples.py"
            for version in range(kind.api.oldest, kind.api.newest + 1):
                yield from ((f"{kind.__name__} v{version}", request, version) for request in own)
    for name, route in OWN_ROUTES.items():
        if name not in BEFORE_LOGIN:
            yield name, own_request(route, names), 0
        if name in OWN_LISTINGS:
            yield f"{name} of all", route.call_type().request(), 0
