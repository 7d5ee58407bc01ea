"""Walks the handler table and our own calls: each refuses an anonymous and an ungranted caller."""

from contextlib import suppress
from dataclasses import replace

import pytest
import trio
from msgspec import structs

from logbroker.server import table
from logbroker.server.access import rules
from logbroker.server.call import OwnRoute, Route
from logbroker.server.handlers.own import OWN_ROUTES
from logbroker.wire.acls import DENIALS
from logbroker.wire.errors import ErrorCode
from logbroker.wire.frames import write_request
from logbroker.wire.messages.groups import HeartbeatRequest
from logbroker.wire.own import OwnRequest
from tests.access import samples
from tests.access.entries import BEFORE_LOGIN, FOR_ANY_USER, entries, state_of
from tests.access.samples import codes_in, denials_in
from tests.support.local import connect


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
