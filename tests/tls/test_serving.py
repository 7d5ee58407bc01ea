"""`lb serve` and the other commands under TLS, the HTTP port, and brokers calling each other."""

import json
from contextlib import ExitStack
from datetime import UTC, datetime

import httpx
import pytest
from websockets.sync.client import connect

from logbroker.client.tls import TlsError
from logbroker.server.network import TcpNetwork
from logbroker.server.tls.certificates import Certificates, TlsFiles
from logbroker.server.tls.network import TlsNetwork
from logbroker.tools.failure import BadFlag, Failure
from logbroker.tools.serving.checks import plan
from logbroker.tools.serving.flags import Flags
from logbroker.tools.tls_variables import tls_from_variables
from tests.http.talk import error_of, events, poll, post, values
from tests.support.certificates import Authority
from tests.support.command import run_lb
from tests.support.process import BrokerProcess
from tests.support.waiting import wait_until

EXPIRY = datetime(2999, 1, 1, tzinfo=UTC)


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """With room for 16 HTTP connections. The authority for clients has not signed the broker's own certificate."""
    ours, theirs = Authority(folder := tmp_path_factory.mktemp("tls")), Authority(folder, "clients")
    arguments = theirs.flags(ours.issue("broker", not_after=EXPIRY), "required")
    with BrokerProcess(folder / "data", http_port=0, arguments=arguments, max_open_files=256) as broker:
        yield broker, ours, theirs.issue("client")
        assert broker.stop() == 0
    assert "Traceback" not in broker.log, broker.log


@pytest.fixture
def web(served):
    broker, ca, client = served
    with httpx.Client(base_url=broker.http, verify=ca.context(client), timeout=60, trust_env=False) as opened:
        yield opened


def test_records_streams_and_metrics_go_over_https(served, web):
    broker, ca, client = served
    post(web, "t", large := "x" * 500_000)
    assert values(poll(web, "t")) == [large]
    with web.stream("GET", "/v1/topics/t/stream") as reply:
        pages = events(reply)
        assert values(next(pages), next(pages)) == [large]
    with connect(f"wss://127.0.0.1:{broker.http_port}/v1/topics/t/stream", ssl=ca.context(client), proxy=None) as ws:
        assert values(*(json.loads(ws.recv(60)) for _ in range(2))) == [large]
    lines = dict(line.rsplit(" ", 1) for line in web.get("/metrics").text.splitlines())
    assert float(lines["logbroker_tls_expiry_time_seconds"]) == EXPIRY.timestamp()


def test_the_http_port_takes_neither_plain_http_nor_a_client_without_its_certificate(served):
    broker, ca, _ = served
    plain = httpx.get(f"http://127.0.0.1:{broker.http_port}/v1/topics", trust_env=False)
    assert (plain.status_code, plain.json()["message"]) == (400, "this port speaks only TLS; use https://")
    with pytest.raises(httpx.TransportError, match="certificate required"):
        httpx.get(f"{broker.http}/v1/topics", verify=ca.context(), trust_env=False)


def test_a_full_http_port_says_so_over_tls(served, web):
    broker, ca, client = served
    options = {"base_url": broker.http, "verify": ca.context(client), "trust_env": False}
    with ExitStack() as stack:
        replies = [stack.enter_context(httpx.Client(**options)).get("/healthz") for _ in range(17)]
    assert error_of(replies[-1]) == (503, "overload")
    wait_until(lambda: web.get("/healthz").status_code == 200, "room")


def test_commands_read_their_variables_and_advise(served):
    broker, ca, client = served
    files = {"LB_TLS_CA": str(ca.file), "LB_TLS_CERT": str(client.cert), "LB_TLS_KEY": str(client.key)}
    run_lb("topic", "list", LB_BOOTSTRAP=broker.bootstrap, **files)
    plain = run_lb("topic", "list", status=1, LB_BOOTSTRAP=broker.bootstrap, LB_TLS="false", **files)
    assert "For TLS, set LB_TLS=true" in plain.stderr


def test_a_broker_with_a_bad_pair_does_not_start(ca, tmp_path):
    flags = ca.flags(ca.issue("one")._replace(key=ca.issue("other").key))
    done = run_lb("serve", "--data-dir", tmp_path / "data", "--listen", "127.0.0.1:0", "--http=off", *flags, status=1)
    assert len(done.stderr.splitlines()) == 2
    assert "other.key: it is not the key of" in done.stderr


@pytest.mark.parametrize(
    ("given", "problem"),
    [
        (("c", None, None, "none"), "it needs --tls-key"),
        ((None, "k", None, "none"), "mean nothing without it"),
        ((None, None, None, "required"), "mean nothing without it"),
        (("c", "k", None, "optional"), "it needs --tls-ca"),
        (("c", "k", "a", "yes"), "is not one of"),
    ],
)
def test_flags_that_do_not_go_together_are_refused(given, problem):
    cert, key, ca, client_certs = given
    with pytest.raises(BadFlag, match=problem):
        plan(Flags(tls_cert=cert, tls_key=key, tls_ca=ca, tls_client_certs=client_certs))


@pytest.mark.parametrize(
    ("name", "problem"), [("LB_TLS", "LB_TLS is 'x'"), ("LB_TLS_KEY", "without LB_TLS_CERT"), ("LB_TLS_CA", "read x")]
)
def test_bad_variables_are_refused(name, problem, monkeypatch):
    monkeypatch.setenv(name, "x")
    with pytest.raises(Failure) as caught:
        tls_from_variables()
    assert problem in caught.value.cause


async def test_a_broker_checks_another_by_authority_and_name(ca, stranger, secure_broker, caplog):
    def calling_as(authority):
        files = TlsFiles(*authority.issue("caller"), authority.file)
        return TlsNetwork(TcpNetwork(), Certificates(files, "127.0.0.1", has_peers=True))

    async with secure_broker(ca.issue("broker", "127.0.0.1")) as (broker, _):
        port = broker.listening.port
        await (await calling_as(ca).connect("127.0.0.1", port)).aclose()
        for authority, host, fault in (stranger, "127.0.0.1", "unknown authority"), (ca, "localhost", "not valid for"):
            with pytest.raises(TlsError, match=fault):
                await calling_as(authority).connect(host, port)
            assert f"cannot reach the broker at {host}:{port}: TLS failed" in caplog.text
    with pytest.raises(ConnectionRefusedError):  # By which a failover knows that a broker has gone.
        await calling_as(ca).connect("127.0.0.1", port)
