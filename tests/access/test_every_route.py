"""Walks the handler table and our own calls: each refuses an anonymous and an ungranted caller, and changes nothing."""

from contextlib import suppress
from dataclasses import replace

import pytest
import trio
from msgspec import inspect

from logbroker.metadata.model import QUEUES_TOPIC
from logbroker.server import table
from logbroker.server.access import rules
from logbroker.server.call import OwnRoute, Route
from logbroker.server.handlers.own import OWN_ROUTES
from logbroker.wire import cbor
from logbroker.wire.acls import DENIALS
from logbroker.wire.errors import ErrorCode
from logbroker.wire.frames import write_request
from logbroker.wire.messages.cluster import ApiVersionsRequest, DescribeClusterRequest
from logbroker.wire.messages.groups import HeartbeatRequest
from logbroker.wire.messages.logins import SaslAuthenticateRequest, SaslHandshakeRequest
from logbroker.wire.own import BODY_VERSION, OwnRequest, read_body
from tests.access import samples
from tests.access.samples import codes_in, denials_in
from tests.support.local import connect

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
    monkeypatch.setitem(OWN_ROUTES, "cluster-status", replace(OWN_ROUTES["cluster-status"], rule=rules.LOGGED_IN))
    served = await served_to_the_ungranted(world, names)
    assert {title.partition(" ")[0] for title in served} == {"HeartbeatRequest", "cluster-status"}
