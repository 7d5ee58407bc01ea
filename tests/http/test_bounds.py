"""Slow, silent and greedy callers. Where a limit is shortened or a fault planted, the gateway runs in our loop."""

import json
import socket
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass

import httpx
import pytest
import trio
from websockets.exceptions import ConnectionClosed

import logbroker
from logbroker.client.cluster import Cluster
from logbroker.client.errors import UnavailableError
from logbroker.server.network import Address, TcpNetwork
from logbroker.tools.http import health, limits
from logbroker.tools.http.callers import Caller
from logbroker.tools.http.door import Door, HttpConfig, LocalBroker
from logbroker.tools.http.line import Unsent
from logbroker.tools.http.seats import Seats
from tests.http.talk import error_of, events, post, raw, read_to_end, stream, until, values, web_socket

pytestmark = pytest.mark.lengthy

RECORDS, RECORD_BYTES = 2000, 4000


def fill(lb, topic):
    with lb.producer() as producer:
        for number in range(RECORDS):
            producer.send(topic, f"{number:<{RECORD_BYTES}}")


@pytest.mark.parametrize("kind", ["events", "socket"])
def test_a_slow_reader_is_paused_and_not_buffered(served, web, lb, name, kind):
    """Once the log is gone, all that the reader can still get is what was buffered for it anywhere."""
    fill(lb, name)
    path = f"/v1/topics/{name}/stream"
    with ExitStack() as stack:
        if kind == "events":
            slow = events(stack.enter_context(web.stream("GET", path)))
        else:
            small = raw(served.http_port, "", receive_bytes=2**16)
            slow = map(json.loads, stack.enter_context(web_socket(web, path, max_queue=1, sock=small, close_timeout=0)))
        with stream(kind, web, name) as fast:
            assert len(values(*until(fast, RECORDS))) == RECORDS
        lb.trim_topic(name, "latest")
        pages = [next(slow)]
        while not pages[-1]["lost"]:
            pages.append(next(slow))
    got = [int(value) for value in values(*pages)]
    assert got == list(range(len(got)))
    assert len(got) * RECORD_BYTES < 2**20
    assert pages[-1]["lost"] == [{"partition": 0, "first": len(got), "last": RECORDS - 1}]


def test_past_the_budget_the_longest_waiting_reply_goes():
    unsent, dropped = Unsent(100), []
    with unsent.holding(40, lambda: dropped.append("first")), unsent.holding(40, lambda: dropped.append("second")):
        assert not dropped
        with unsent.holding(40, lambda: dropped.append("third")):
            assert dropped == ["first"]
    with unsent.holding(50, lambda: dropped.append("fourth")), unsent.holding(50, lambda: None):
        assert dropped == ["first"]


def test_a_web_socket_takes_no_large_or_compressed_message(web, name):
    post(web, name, 1)
    with web_socket(web, f"/v1/topics/{name}/stream?from=latest") as connection:
        assert "sec-websocket-extensions" not in connection.response.headers
        connection.recv(60)
        connection.send("x" * 2000)
        with pytest.raises(ConnectionClosed):
            connection.recv(60)


@pytest.mark.parametrize(
    ("request_text", "status"),
    [
        ("GET /healthz HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\nUpgrade: h2c\r\n\r\n", b"200"),
        ("GET /healthz HTTP/1.0\r\n\r\n", b"200"),
        ("GET / HTTP/1.1\r\nHost: localhost\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n", b"400"),
        ("GET /healthz HTTP/1.1\r\nHost: localhost\r\nX: " + "x" * limits.HEAD_BYTES, b"431"),
        ("\x00\x00\x00\x10not HTTP\r\n\r\n", b"400"),
    ],
    ids=["h2c", "1.0", "handshake", "head", "noise"],
)
def test_odd_requests_are_answered_and_closed(served, request_text, status):
    assert read_to_end(raw(served.http_port, request_text)).split()[1] == status


def test_a_body_of_unstated_length_is_cut_off_too(web, name):
    reply = web.post(f"/v1/topics/{name}/records", content=(bytes(2**16) for _ in range(40)))
    assert error_of(reply) == (413, "too_large")


@asynccontextmanager
async def gateway(broker, connections=64):
    bound = await TcpNetwork().listen(Address("127.0.0.1", 0))
    door = Door(HttpConfig("127.0.0.1", bound.port, False, frozenset(), frozenset()), bound.listeners, connections)
    door.admit(LocalBroker(broker.advertised, broker.dial, lambda: broker.cluster.revision))
    async with trio.open_nursery() as nursery:
        nursery.start_soon(door.run)
        async with httpx.AsyncClient(base_url=f"http://127.0.0.1:{bound.port}", timeout=60, trust_env=False) as web:
            yield web
        nursery.cancel_scope.cancel()


async def begin(web, text, source="127.0.0.1"):
    return await trio.to_thread.run_sync(raw, web.base_url.port, text, 4096, source)


async def rest_of(connection):
    return await trio.to_thread.run_sync(read_to_end, connection)


async def first_status(ask, wanted):
    with trio.fail_after(60):
        while (reply := await ask()).status_code != wanted:  # noqa: ASYNC110
            await trio.sleep(0.02)
    return reply


def upload(sent_bytes):
    return "POST /v1/topics/t/records HTTP/1.1\r\nHost: localhost\r\nContent-Length: 900000\r\n\r\n" + "x" * sent_bytes


async def test_half_sent_requests_time_out_and_store_nothing(broker, monkeypatch):
    for limit in ("HEAD_S", "BODY_S", "LINGER_S"):
        monkeypatch.setattr(limits, limit, 0.5)
    async with gateway(broker) as web:
        head, body = await begin(web, "GET /healthz HTTP/1.1\r\nHo"), await begin(web, upload(10))
        assert await rest_of(head) == b""
        assert (await rest_of(body)).split()[1] == b"408"
    assert "t" not in broker.cluster.topics


async def test_large_bodies_share_a_budget_that_small_ones_escape(broker, monkeypatch):
    monkeypatch.setattr(limits, "BODIES_BYTES", 50_000)
    async with gateway(broker) as web:
        with await begin(web, upload(45_000)):
            refusal = await first_status(lambda: web.post("/v1/topics/t/records", content=bytes(9000)), 503)
            assert (refusal.json()["error"], refusal.headers["retry-after"]) == ("overload", "1")
            assert (await web.post("/v1/topics/t/records", content=bytes(8000))).status_code == 200
        await first_status(lambda: web.post("/v1/topics/t/records", content=bytes(49_000)), 200)


async def test_streams_leave_connections_for_the_rest_and_those_are_bounded(broker):
    async with gateway(broker, connections=8) as web:
        await web.post("/v1/topics/t/records", json={"value": 1})
        with ExitStack() as stack:
            for _ in range(6):
                reader = stack.enter_context(await begin(web, "GET /v1/topics/t/stream HTTP/1.0\r\n\r\n"))
                assert (await trio.to_thread.run_sync(reader.recv, 12)).endswith(b"200")
            assert error_of(await web.get("/v1/topics/t/stream")) == (503, "overload")
            assert (await web.post("/v1/topics/t/records", json={"value": 2})).status_code == 200
            stack.enter_context(await begin(web, ""))
            assert b"retry-after" in await rest_of(await begin(web, "GET /healthz HTTP/1.0\r\n\r\n"))
        await first_status(lambda: web.get("/v1/topics/t/records?wait=1"), 200)


@dataclass(eq=False)
class Sitter:
    host: str
    is_owed_reply: bool = False
    is_dropped: bool = False

    def drop(self):
        self.is_dropped = True


def test_a_host_keeps_every_seat_until_others_want_their_share():
    seats, hog = Seats(8), [Sitter("a", is_owed_reply=number < 2) for number in range(8)]
    assert all(map(seats.take, hog))
    assert not seats.take(Sitter("a"))
    assert [seats.take(Sitter("b")) for _ in range(5)] == [True] * 4 + [False]
    assert [each.is_dropped for each in hog] == [False] * 2 + [True] * 4 + [False] * 2
    seats.leave(hog[2])
    assert not seats.take(Sitter("b"))
    assert [seats.take(Sitter(host)) for host in "cdefg"] == [True] * 4 + [False]  # Each keeps a quarter.


@pytest.mark.parametrize(("held", "count"), [("", 8), ("GET /v1/topics/t/stream HTTP/1.0\r\n\r\n", 6)])
async def test_one_host_cannot_keep_the_others_out(broker, held, count):
    async with gateway(broker, connections=8) as web:
        await rest_of(await begin(web, "POST /v1/topics/t/records HTTP/1.0\r\n\r\n"))
        with ExitStack() as stack:
            for _ in range(count):
                hog = stack.enter_context(await begin(web, held, source="127.0.0.2"))
                assert not held or (await trio.to_thread.run_sync(hog.recv, 12)).endswith(b"200")
            assert (await web.get("/v1/topics/t/records?wait=1")).status_code == 200


@pytest.mark.parametrize("version", ["1.0", "1.1"])
def test_a_caller_that_closes_its_half_is_answered_unless_it_would_wait(served, name, version):
    def ask(line, body=""):
        head = f"{line} HTTP/{version}\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
        (connection := raw(served.http_port, head + body)).shutdown(socket.SHUT_WR)
        return read_to_end(connection)

    assert ask(f"POST /v1/topics/{name}/records", "hello").endswith(b'{"partition":0,"offset":0}\n')
    assert b'"value":"hello"' in ask(f"GET /v1/topics/{name}/records")
    assert ask(f"GET /v1/topics/{name}/records?from=latest&wait=50") == b""


async def test_posts_ask_for_the_layout_only_when_it_may_have_changed(broker, monkeypatch):
    real, asked = Cluster.refresh, []

    async def refresh(cluster, topics, create=False):
        asked.append(create)
        return await real(cluster, topics, create)

    async def store(**record):
        return (await web.post("/v1/topics/t/records", json={"value": 1, **record})).json()

    monkeypatch.setattr("logbroker.tools.http.callers._LAYOUT_S", 600)
    monkeypatch.setattr(Cluster, "refresh", refresh)
    async with gateway(broker) as web, logbroker.connect(str(broker.advertised)) as lb:
        for _ in range(3):  # Making the topic and a producer id both change the metadata.
            await store()
        asked.clear()
        assert (await store(), asked) == ({"partition": 0, "offset": 3}, [])
        await lb.grow_topic("t", 2)
        assert await store(partition=1) == {"partition": 1, "offset": 0}
        await lb.delete_topic("t")
        assert await store() == {"partition": 0, "offset": 0}


async def test_a_reconnecting_browser_is_not_given_a_status_that_would_end_it(broker, monkeypatch):
    monkeypatch.setattr(limits, "WAITING_SHARE", 0)
    async with gateway(broker) as web:
        await web.post("/v1/topics/t/records", json={"value": 1})
        cursor = (await web.get("/v1/topics/t/records")).json()["cursor"]
        assert error_of(await web.get("/v1/topics/t/stream")) == (503, "overload")
        reply = await web.get("/v1/topics/t/stream", headers={"last-event-id": cursor})
        assert (reply.status_code, reply.headers["content-type"]) == (200, "text/event-stream")
        assert reply.text.startswith(f'event: failure\nid: {cursor}\nretry: 1000\ndata: {{"error":"overload"')
        assert error_of(await web.get("/v1/topics/u/stream", headers={"last-event-id": cursor})) == (404, "not_found")


def test_a_bad_topic_name_is_told_the_rule(web):
    assert "a name is 1 to 249 ASCII letters" in web.post("/v1/topics/a b/records", json={"value": 1}).json()["message"]


async def test_a_reader_that_never_reads_is_dropped(broker, monkeypatch):
    monkeypatch.setattr(limits, "STALL_S", 1)
    monkeypatch.setattr(limits, "WAITING_SHARE", 1 / 64)
    async with gateway(broker) as web:
        await web.post("/v1/topics/t/records", content=b"x" * 900_000)
        with await begin(web, "GET /v1/topics/t/stream HTTP/1.0\r\n\r\n") as reader:
            assert (await trio.to_thread.run_sync(reader.recv, 12)).endswith(b"200")
            await first_status(lambda: web.get("/v1/topics/t/records?from=latest&wait=1ms"), 200)  # Its place is free.
            assert len(await rest_of(reader)) < 900_000


async def test_a_bug_in_a_route_costs_one_request(broker, monkeypatch, caplog):
    monkeypatch.setattr(health, "json_reply", lambda _: {}["secret"])
    async with gateway(broker) as web:
        reply = await web.get("/healthz")
        assert (error_of(reply), "secret" in reply.text, "secret" in caplog.text) == ((500, "internal"), False, True)
        assert (await web.get("/v1/topics")).status_code == 200


@pytest.mark.parametrize(("lost_replies", "status"), [(2, 200), (10**6, 504)])
async def test_a_lost_answer_stores_once_and_doubt_is_told(broker, monkeypatch, lost_replies, status):
    real, calls = Caller.call, []

    async def lossy(*arguments):
        calls.append(await real(*arguments))
        if len(calls) <= lost_replies:
            raise UnavailableError("lost the connection")
        return calls[-1]

    async with gateway(broker) as web:
        await web.post("/v1/topics/t/records", json={"value": 1})
        with monkeypatch.context() as fault:
            fault.setattr(Caller, "call", lossy)
            fault.setattr(limits, "BROKER_S", 1 if status == 504 else 60)
            reply = await web.post("/v1/topics/t/records", json={"value": 2})
        assert (reply.status_code, reply.json().get("error", "in_doubt")) == (status, "in_doubt")
        assert values((await web.get("/v1/topics/t/records?from=1&wait=30")).json()) == [2]
