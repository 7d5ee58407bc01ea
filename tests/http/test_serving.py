"""The HTTP port through a broker's life, alone and in a cluster."""

import json
import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import httpx
import pytest
from websockets.exceptions import ConnectionClosed

import logbroker.blocking
from logbroker.broker import Config
from logbroker.server.network import Address
from logbroker.tools.http.door import HttpConfig
from logbroker.tools.serving.running import _open_door
from tests.http.talk import error_of, poll, post, raw, stream, until, values, web_socket
from tests.support.cluster import ClusterProcess
from tests.support.command import run_lb
from tests.support.etcd import EtcdProcess
from tests.support.ports import free_ports
from tests.support.process import BrokerProcess
from tests.support.waiting import wait_until


def client(url):
    return httpx.Client(base_url=url, timeout=60, trust_env=False)


def refusal(folder, *flags, status=1, **variables):
    return run_lb("serve", "--listen", "127.0.0.1:0", "--data-dir", folder, *flags, status=status, **variables).stderr


@pytest.mark.lengthy
def test_bad_addresses_and_origins_stop_the_start(tmp_path):
    (tmp_path / "lb.toml").write_text('http = "off "')
    with socket.create_server(("127.0.0.1", 0)) as busy:
        address = f"127.0.0.1:{busy.getsockname()[1]}"
        assert f"cannot serve HTTP on {address}: address already in use" in refusal(tmp_path, LB_HTTP=address)
    assert "beyond loopback" in refusal(tmp_path, "--http", "0.0.0.0:0")
    assert "is not HOST:PORT" in refusal(tmp_path, "--config", tmp_path / "lb.toml", status=2)
    assert "is not an origin" in refusal(tmp_path, "--http", "127.0.0.1:0", "--http-allow-origin", "*", status=2)


async def test_a_busy_default_port_is_done_without(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        web = HttpConfig(*busy.getsockname(), True, frozenset(), frozenset())
        _, door, news = await _open_door(Config(tmp_path, Address("127.0.0.1", 0)), web)
    assert (door, "cannot serve HTTP" in str(news)) == (None, True)


@pytest.mark.lengthy
def test_it_loads_late_finds_its_own_broker_and_stops_with_streams_open(tmp_path):
    # Nothing answers at the advertised address, as when only a NAT leads from it to here.
    with socket.socket() as unreachable, ExitStack() as stack:
        unreachable.bind(("127.0.0.1", 0))
        arguments = ["--advertise", f"127.0.0.1:{unreachable.getsockname()[1]}"]
        broker = BrokerProcess(tmp_path, http_port=0, arguments=arguments, env={"PYTHONPROFILEIMPORTTIME": "1"})
        web = stack.enter_context(client(stack.enter_context(broker).http))
        assert not any(module in broker.log for module in ("hypercorn", "starlette"))
        assert web.get("/readyz").json() == {"status": "ready"}
        assert "hypercorn" in broker.log
        post(web, "t", "x" * 900_000)
        stalled = stack.enter_context(raw(broker.http_port, "GET /v1/topics/t/stream HTTP/1.0\r\n\r\n", 4096))
        stalled.recv(1)
        events = stack.enter_context(stream("events", web, "t"))
        cursor = until(events, 1)[-1]["cursor"]
        connection = stack.enter_context(web_socket(web, "/v1/topics/t/stream?from=latest"))
        connection.recv(60)

        os.kill(broker.pid, signal.SIGTERM)
        assert next(events)["error"] == json.loads(connection.recv(60))["error"] == "stopping"
        with pytest.raises(ConnectionClosed, match="1013"):
            connection.recv(60)
        with suppress(httpx.TransportError):  # The stalled reader keeps the broker for only a few seconds.
            assert error_of(web.get("/readyz")) == (503, "stopping")
        wait_until(lambda: not broker.running, "the broker to stop")
        assert broker.stop() == 0
        assert "Traceback" not in broker.log

        broker.start()
        post(web, "t", "after")
        assert values(poll(web, "t", cursor=cursor)) == ["after"]


@pytest.mark.lengthy
def test_a_broker_that_waits_for_etcd_is_alive_and_not_ready(tmp_path):
    etcd, (port,) = EtcdProcess(tmp_path / "etcd"), free_ports(1)
    broker = BrokerProcess(tmp_path / "data", http_port=port, arguments=["--node-id", "1", "--etcd", etcd.url])

    def is_alive():
        with suppress(httpx.TransportError):
            return web.get("/healthz").is_success

    with ThreadPoolExecutor() as threads, client(broker.http) as web:
        starting = threads.submit(broker.start)
        try:
            wait_until(is_alive, "the HTTP port")
            assert error_of(web.get("/readyz")) == error_of(web.get("/v1/topics")) == (503, "starting")
            with etcd:
                starting.result()
                assert web.get("/readyz").status_code == 200
        finally:
            broker.kill()


@pytest.mark.lengthy
def test_any_broker_serves_any_cursor_or_receipt_through_a_crash(tmp_path, etcd):
    with ClusterProcess(tmp_path, etcd=etcd, http_ports=(0, 0, 0)) as cluster, ExitStack() as stack:
        one, two, three = (stack.enter_context(client(each.http)) for each in cluster.brokers.values())
        lb = stack.enter_context(logbroker.blocking.connect(cluster.bootstrap))
        for topic in ("t", "live", "late"):
            lb.create_topic(topic, partitions=3, replicas=3)
        lb.create_queue("q", topics=["live", "late"], visibility="5m", attempts=1)

        def put(lane, partitions):
            records = [{"value": lane, "partition": partition} for partition in partitions]
            assert two.post(f"/v1/queues/q/jobs?lane={lane}", json={"records": records}).status_code == 200

        def take(web):
            (job,) = web.post("/v1/queues/q/take?wait=30").json()["jobs"]
            return job

        with ThreadPoolExecutor() as threads:
            waiting = threads.submit(take, one)
            wait_until(lambda: lb.describe_queue("q").workers == 3, "a take at every leader")
            put("late", range(3))  # Each hands one out, and two must go back with their only attempt unused.
            jobs = [waiting.result()]
        wait_until(lambda: lb.describe_queue("q").running == 1, "the others to go back")
        put("live", [1])
        jobs += [take(one) for _ in range(3)]
        assert [job["value"] for job in jobs] == ["late", "live", "late", "late"]

        for number in range(9):
            post(one, "t", number, partition=number % 3)
        with stream("socket", one, "t", limit=4) as pages:
            first = until(pages, 4)
        with stream("events", two, "t", first[-1]["cursor"]) as pages:
            cluster.brokers[1].kill()
            for number in range(9, 18):
                post(three, "t", number, partition=number % 3)
            rest = until(pages, 14)
        assert sorted(values(*first, *rest)) == list(range(18))
        for job in jobs:
            assert three.post("/v1/queues/q/ack", json={"receipt": job["receipt"]}).status_code == 200
    assert "Traceback" not in cluster.log
