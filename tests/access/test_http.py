"""The HTTP routes act as their caller. That each refuses the wrong one is in `test_every_http_route.py`."""

import base64
import json
from contextlib import aclosing
from types import SimpleNamespace

import pytest
import trio
import trio.testing
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from logbroker.client import users
from logbroker.client.client import cluster_of
from logbroker.replication.peer_calls import Guest, Prove
from logbroker.replication.peer_connection import PeerConnection
from logbroker.tools.http import login
from logbroker.tools.http.errors import HttpError
from logbroker.tools.http.tokens import Cursor
from logbroker.wire.errors import KafkaError
from logbroker.wire.figures import RollCall
from tests.access.steps import PASSWORD
from tests.http.talk import error_of, values
from tests.support import local
from tests.support.gateway import events, open_web
from tests.support.logins import add_user

RECORDS = "/v1/topics/t/records"


@pytest.fixture
async def web(world):
    await world.admin.create_topic("t", partitions=1)
    async with open_web(world.broker) as opened:
        yield opened


async def send(world, value):
    async with world.admin.producer() as producer:
        await producer.send("t", value)


def basic(text):
    return "Basic " + base64.b64encode(text).decode()


async def test_a_bad_login_is_refused_alike_and_logged_without_the_password(world, web, caplog):
    user = await world.user()
    wrong = await web.client((user, "guessed-wrong"), "127.0.0.2").get("/")
    unknown = await web.client(("nobody", PASSWORD), "127.0.0.3").get("/")
    assert (wrong.status_code, wrong.text) == (401, unknown.text)
    assert wrong.headers["www-authenticate"].startswith("Basic ")
    assert f"failed login from 127.0.0.2: wrong password for user {user!r}" in caplog.text
    for header in "Bearer guessed-wrong", "Basic guessed-wrong", "Basic", basic(b"x"), basic(b"\xff:x"), b"Basic \xe9":
        reply = await web.client().get("/", headers={"authorization": header})
        assert error_of(reply) == (401, "unauthorized")
        assert "guessed-wrong" not in reply.text + caplog.text
    assert (await web.client((user, PASSWORD)).get("/console/user")).json() == {"user": user}


async def test_a_password_may_hold_colons_and_any_letters(world, web):
    await add_user(world.wire, "zoë", "a:b:ß")
    assert (await web.client(("zoë", "a:b:ß")).get("/console/user")).json() == {"user": "zoë"}


async def test_a_login_lasts_for_one_request_and_not_for_its_connection(world, web):
    client = web.client()
    assert (await client.get("/v1/topics", auth=(await world.user(), PASSWORD))).status_code == 200
    assert (await client.get("/v1/topics")).status_code == 401


async def test_what_needs_no_login_tells_nothing(web):
    stranger = web.client()
    assert (await stranger.get("/healthz")).json() == {"status": "alive"}
    assert (await stranger.get("/readyz")).json() == {"status": "ready"}
    for path in "/no-such-route", "/healthz/", "/healthz/%2e%2e/metrics", "/healthz%2F..%2Fmetrics", "/v1/topics/no":
        assert (await stranger.get(path)).status_code == 401
    asked = await stranger.options(RECORDS, headers={"origin": "https://app.example.org"})
    assert (asked.status_code, asked.content) == (204, b"")
    assert "authorization" in asked.headers["access-control-allow-headers"]


async def test_a_starting_broker_lets_nobody_in_and_has_a_browser_try_again():
    async with open_web(None) as web:
        assert error_of(await web.client().get("/")) == (503, "starting")
        resumed = {"last-event-id": str(Cursor(bytes(16), None, (0,)))}
        reply = await web.client().get("/v1/topics/t/stream", headers=resumed)
        assert (reply.status_code, "retry: 1000" in reply.text) == (200, True)


@pytest.mark.parametrize(("host", "is_local"), [("::1", True), ("::ffff:127.0.0.1", True), ("192.0.2.1", False)])
def test_a_password_from_another_machine_needs_tls(host, is_local):
    login.check_private(SimpleNamespace(host=host, is_encrypted=True))
    try:
        login.check_private(SimpleNamespace(host=host, is_encrypted=False))
    except HttpError as error:
        refusal = error.reply()
    else:
        refusal = None
    assert (refusal is None) == is_local
    assert is_local or (refusal.status_code, "www-authenticate" in refusal.headers) == (403, False)


async def test_rules_see_the_callers_address(world, web, caplog):
    user = await world.user("produce", topic="t")
    await world.admin.grant(user, "write", topic="t", host="127.0.0.2", deny=True)
    assert (await web.client((user, PASSWORD), "127.0.0.3").post(RECORDS, json={"value": 1})).status_code == 200
    denied = await web.client((user, PASSWORD), "127.0.0.2").post(RECORDS, json={"value": 2})
    assert error_of(denied) == (403, "denied")
    assert f"user {user!r} at 127.0.0.2" in caplog.text


async def test_a_users_quota_holds_whatever_the_client_id(world, web):
    user, other = await world.user("produce", topic="t"), await world.user("produce", topic="t")
    await world.admin.set_quota(user=user, producer_record_rate=1, refuse=True)
    many = {"records": [{"value": 1}] * 500}
    await web.client((user, PASSWORD)).post(RECORDS, json=many)
    assert error_of(await web.client((user, PASSWORD)).post(RECORDS, json=many)) == (429, "quota")
    again = await web.client((user, PASSWORD)).post(RECORDS, json=many, params={"client_id": "new"})
    assert error_of(again) == (429, "quota")
    assert (await web.client((other, PASSWORD)).post(RECORDS, json=many)).status_code == 200


async def test_nothing_that_one_user_was_given_serves_another(world, web):
    await world.admin.create_queue("q")
    await world.admin.queue("q").put("job")
    await send(world, "secret")
    reader = await world.user("consume", topic="t", queue="q")
    ours, theirs = web.client((reader, PASSWORD)), web.client((await world.user(), PASSWORD))
    page = (await ours.get(RECORDS)).json()
    assert values(page) == ["secret"]
    (job,) = (await ours.post("/v1/queues/q/take", params={"wait": 10})).json()["jobs"]
    assert {each["name"] for each in (await ours.get("/v1/topics")).json()} >= {"t", "q"}

    async with ours.stream("GET", "/v1/topics/t/stream"):  # The same address and client id, while a fetch is parked.
        assert error_of(await theirs.get(RECORDS, params={"cursor": page["cursor"], "wait": 5})) == (403, "denied")
        assert error_of(await theirs.post("/v1/queues/q/ack", json={"receipt": job["receipt"]})) == (403, "denied")
        assert error_of(await theirs.post("/v1/queues/q/jobs", json={"value": 1, "key": "k"})) == (403, "denied")
        assert (await theirs.get("/v1/topics")).json() == []
    assert (await ours.post("/v1/queues/q/ack", json={"receipt": job["receipt"]})).status_code == 200


ENDINGS = {
    "revoked": (lambda world, user: world.admin.revoke(user, "read", topic="t"), "denied"),
    "new password": (lambda world, user: add_user(world.wire, user, "another"), "unauthorized"),
    "deleted": (lambda world, user: users.delete(cluster_of(world.admin), user), "unauthorized"),
}


@pytest.mark.parametrize(("end", "code"), ENDINGS.values(), ids=ENDINGS)
async def test_open_streams_and_polls_end_when_the_right_does(world, web, end, code):
    client = web.client(((user := await world.user("read", topic="t")), PASSWORD))
    headers = {"authorization": basic(f"{user}:{PASSWORD}".encode())}
    address = f"ws://127.0.0.1:{web.port}/v1/topics/t/stream"

    def rest_of(socket):
        with socket:
            try:
                while True:
                    yield json.loads(socket.recv(10))
            except ConnectionClosed:
                return

    async def poll():
        assert (await client.get(RECORDS, params={"wait": 60, "from": "latest"})).json()["error"] == code

    socket = await trio.to_thread.run_sync(lambda: connect(address, additional_headers=headers, proxy=None))
    with trio.fail_after(10):  # Less than a heartbeat: they end because of the change.
        async with (
            client.stream("GET", "/v1/topics/t/stream") as reply,
            aclosing(events(reply)) as pages,
            trio.open_nursery() as nursery,
        ):
            nursery.start_soon(poll)
            await anext(pages)
            await trio.testing.wait_all_tasks_blocked(0.05)
            await end(world, user)
            assert [page.get("error") async for page in pages] == [code]
    assert [page.get("error") for page in await trio.to_thread.run_sync(list, rest_of(socket))] == [None, code]


async def test_more_users_than_are_kept_are_all_served_within_bounds(world):
    async with open_web(world.broker, connections=8) as web:
        user = await world.user()
        for number in range(2, 30):
            async with web.client((user, PASSWORD), f"127.0.0.{number}") as client:
                assert (await client.get("/v1/topics")).status_code == 200


async def test_only_a_broker_can_speak_for_a_user_and_then_has_only_that_users_rights(world):
    broker, user = world.broker, await world.user()
    guest = Guest("admin", "127.0.0.1", [keys.salt for keys in broker.logins.keys_of("admin")])
    async with local.connect(broker) as stranger:
        with pytest.raises(KafkaError, match="does not prove"):
            (claim := Prove(bytes(32), False, guest)).result(await stranger.call(claim.request()))

    async def as_guest(guest):
        connection = PeerConnection(await broker.dial(*broker.advertised), lambda: None)
        try:
            await connection.authenticate(broker.cluster, broker.cluster.node_id, False, guest)
            await connection.send(RollCall())
            RollCall().result(await connection.receive())
        finally:
            await connection.close()

    with pytest.raises(KafkaError, match="only this cluster's brokers"):
        await as_guest(guest)
    for unknown in Guest(user, "127.0.0.1", guest.salts), Guest("nobody", "127.0.0.1", []):
        with pytest.raises(KafkaError, match="does not have that user"):
            await as_guest(unknown)
