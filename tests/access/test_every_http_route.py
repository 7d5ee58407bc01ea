"""Walks the HTTP routes. Each needs a case here, which says how it refuses a user who has been granted nothing."""

import json

import trio
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect as open_web_socket

from logbroker.tools.http.app import build_app
from logbroker.tools.http.door import HttpConfig
from logbroker.tools.http.login import OPEN_PATHS
from tests.access.steps import PASSWORD
from tests.support.gateway import open_web
from tests.support.local import ADMIN_PASSWORD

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
