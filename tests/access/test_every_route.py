"""Walks the handler table, our own calls and the HTTP routes: each refuses an anonymous and an ungranted caller."""

import json
from contextlib import suppress
from dataclasses import replace

import pytest
import trio
from msgspec import inspect, structs
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect as open_web_socket

from logbroker.metadata.model import QUEUES_TOPIC
from logbroker.server import table
from logbroker.server.access import rules
from logbroker.server.call import OwnRoute, Route
from logbroker.server.handlers.own import OWN_ROUTES
from logbroker.tools.http.app import build_app
from logbroker.tools.http.door import HttpConfig
from logbroker.tools.http.login import OPEN_PATHS
from logbroker.wire import cbor
from logbroker.wire.acls import DENIALS
from logbroker.wire.errors import ErrorCode
from logbroker.wire.frames import write_request
from logbroker.wire.messages.cluster import ApiVersionsRequest, DescribeClusterRequest
from logbroker.wire.messages.groups import HeartbeatRequest
from logbroker.wire.messages.logins import SaslAuthenticateRequest, SaslHandshakeRequest
from logbroker.wire.own import BODY_VERSION, OwnRequest, read_body
from tests.access import samples
from tests.access.conftest import PASSWORD
from tests.access.samples import codes_in, denials_in
from tests.support.gateway import open_web
from tests.support.local import ADMIN_PASSWORD, connect

BEFORE_LOGIN = {ApiVersionsRequest, SaslHandshakeRequest, SaslAuthenticateRequest, "peer.hello", "peer.prove"}
"""What it takes to log in, or to prove the cluster's secret."""
FOR_ANY_USER = {DescribeClusterRequest}
"""It has only the brokers' addresses, as Metadata does."""
OWN_LISTINGS = "queue.find", "lag.measure"


@pytest.fixture
async def names(world):
    """Of the things that the broker then has."""
    admin, names = world.admin, samples.Names(b"")
    await admin.create_queue(names.queue, topics=names.topic)
    async with admin.producer(transactional_id=names.transactional_id) as producer, producer.transaction():
        await producer.send(names.topic, "a secret")
    await admin.reset_group(names.group, "latest", topic=names.topic)
    await admin.grant("secret-user", "read", topic=names.topic)
    await admin.describe_queue(names.queue)  # So that it has stored its first state.
    return names._replace(topic_id=world.broker.cluster.topic(names.topic).id)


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
    """A title, a request and a version for everything that the broker serves, but for the exceptions above."""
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


def is_listing(title, request):
    return request in samples.listings() or title.endswith(" of all") or type(request) in FOR_ANY_USER


async def served_to_the_ungranted(world, names):
    served = {}
    async with world.raw(await world.user()) as wire:
        before = await state_of(world.broker)
        for title, request, version in entries(names):
            reply = await wire.call(request, version)
            if is_listing(title, request) or title in ("DescribeLogDirsRequest v1", "DescribeLogDirsRequest v2"):
                is_refused = "secret" not in repr(reply)  # These have no error code, or need none.
            else:
                is_refused = codes_in(reply) and set(codes_in(reply)) <= set(DENIALS.values())
                is_named = b"secret" in write_request(request, version, 0, "")  # Else it went by an id.
                is_refused = is_refused and (is_named or "secret" not in repr(reply))
            if not is_refused or await state_of(world.broker) != before:
                served[title] = reply
    return served


async def test_only_logging_in_is_open():
    routes = {route.request_type: route for route in table.ROUTES} | OWN_ROUTES
    assert {key for key, route in routes.items() if route.rule.before_login} == BEFORE_LOGIN | {OwnRequest}


async def test_every_entry_refuses_an_anonymous_caller(world, names):
    before, served = await state_of(world.broker), set()
    for title, request, version in entries(names):
        async with connect(world.broker) as wire:
            with suppress(trio.BrokenResourceError):
                if (reply := await wire.call(request, version)) and codes_in(reply) != [
                    ErrorCode.CLUSTER_AUTHORIZATION_FAILED
                ]:
                    served.add(title)
    assert served == set()
    assert await state_of(world.broker) == before


async def test_every_entry_refuses_an_ungranted_caller(world, names):
    assert await served_to_the_ungranted(world, names) == {}


async def test_the_same_requests_are_served_to_a_user_who_is_granted_everything(world, names):
    """Else the walks would prove nothing. No ACL makes a user a broker."""
    async with world.raw(await world.user("admin")) as wire:
        walk = sorted(entries(names), key=lambda entry: not is_listing(*entry[:2]))
        for title, request, version in (entry for entry in walk if entry[2] == entry[1].api.newest):
            reply = await wire.call(request, version)
            is_for_peers = title in OWN_ROUTES and OWN_ROUTES[title].rule.peers_only
            assert bool(denials_in(reply)) == is_for_peers, title
            if is_listing(title, request) and type(request) not in FOR_ANY_USER:
                assert "secret" in repr(reply), title


async def test_an_entry_with_no_rule_or_no_check_is_caught(world, names, monkeypatch):
    for kind, (key, handler) in {Route: (HeartbeatRequest, print), OwnRoute: (OwnRequest, print)}.items():
        with pytest.raises(TypeError, match="rule"):
            kind(key, handler)
    key = HeartbeatRequest.api.key
    monkeypatch.setitem(table._BY_KEY, key, replace(table._BY_KEY[key], rule=rules.IN_HANDLER))
    monkeypatch.setitem(
        OWN_ROUTES, "cluster-status", structs.replace(OWN_ROUTES["cluster-status"], rule=rules.LOGGED_IN)
    )
    served = await served_to_the_ungranted(world, names)
    assert {title.partition(" ")[0] for title in served} == {"HeartbeatRequest", "cluster-status"}


# The HTTP routes. Each needs an entry here, which says how it refuses a user who has been granted nothing.

OPEN, PUBLIC, FILTERED, DENIED = "needs no login", "holds no data", "is a list to filter", "is denied"
HTTP_CASES = {
    "GET /healthz": OPEN,
    "GET /readyz": OPEN,
    "GET /": PUBLIC,
    "GET /console/{name}": PUBLIC,
    "GET /console/user": PUBLIC,
    "GET /v1/topics": FILTERED,
    "GET /v1/queues": FILTERED,
    "GET /v1/lag": FILTERED,
    "GET /metrics": DENIED,
    "GET /v1/cluster": DENIED,
    "GET /v1/topics/{topic}": DENIED,
    "GET /v1/topics/{topic}/keys": DENIED,
    "GET /v1/topics/{topic}/records": DENIED,
    "POST /v1/topics/{topic}/records": DENIED,
    "GET /v1/topics/{topic}/stream": DENIED,
    "WEBSOCKET /v1/topics/{topic}/stream": DENIED,
    "GET /v1/queues/{queue}": DENIED,
    "GET /v1/queues/{queue}/dead": DENIED,
    "POST /v1/queues/{queue}/jobs": DENIED,
    "GET /v1/queues/{queue}/jobs/{ticket}": DENIED,
    "POST /v1/queues/{queue}/take": DENIED,
    "POST /v1/queues/{queue}/ack": DENIED,
}


def http_table():
    """From the app itself, so that a route added in any way is in it."""
    app = build_app(None, HttpConfig("", 0, False, frozenset(), frozenset()))
    return {f"{verb} {r.path}" for r in app.routes for verb in getattr(r, "methods", {"WEBSOCKET"}) - {"HEAD"}}


def test_every_http_route_has_a_case():
    assert http_table() == HTTP_CASES.keys()
    assert {entry.split()[1] for entry, case in HTTP_CASES.items() if case == OPEN} == OPEN_PATHS


async def ask_over_http(web, client, login, verb, path, body):
    """The status and the body, which for a stream that opens is left unread."""
    if verb != "WEBSOCKET":
        async with client.stream(verb, path, json=body, auth=login) as reply:
            is_stream = reply.headers.get("content-type") == "text/event-stream"
            return reply.status_code, b"" if is_stream else await reply.aread()

    def shake_hands():
        try:
            with open_web_socket(
                f"ws://{':'.join(login) + '@' if login else ''}127.0.0.1:{web.port}{path}", proxy=None
            ):
                return 200, b""
        except InvalidStatus as error:
            return error.response.status_code, error.response.body

    return await trio.to_thread.run_sync(shake_hands)


async def test_every_http_route_refuses_a_stranger_and_an_ungranted_user(world):
    await world.admin.create_topic("hidden-topic")
    await world.admin.create_queue("hidden-queue")
    tickets = [await world.admin.queue("hidden-queue").put(number) for number in range(3)]
    ungranted, admin = (await world.user(), PASSWORD), ("admin", ADMIN_PASSWORD)
    async with open_web(world.broker) as web:
        client = web.client()
        (job,) = (await client.post("/v1/queues/hidden-queue/take?wait=10", auth=admin)).json()["jobs"]
        bodies = {"records": {"value": 1}, "jobs": {"value": 1}, "ack": {"receipt": job["receipt"]}}
        for entry in sorted(http_table()):
            case, (verb, pattern) = HTTP_CASES[entry], entry.split()
            path = pattern.format(topic="hidden-topic", queue="hidden-queue", ticket=tickets[2].id, name="main.js")
            body = bodies.get(path.rpartition("/")[2]) if verb == "POST" else None
            stranger, user, allowed = [
                await ask_over_http(web, client, login, verb, path, body) for login in (None, ungranted, admin)
            ]
            assert allowed[0] == 200, (entry, allowed)  # So the others are refused for who they are.
            assert stranger[0] == (200 if case == OPEN else 401), (entry, stranger)
            assert b"hidden" not in stranger[1], entry
            if case == DENIED:
                assert (user[0], json.loads(user[1])["error"]) == (403, "denied"), (entry, user)
            elif case == FILTERED:
                assert (user[0], json.loads(user[1]), b"hidden" in allowed[1]) == (200, [], True), (entry, user)
            else:
                assert (user[0], b"hidden-" in allowed[1]) == (200, False), (entry, user)
