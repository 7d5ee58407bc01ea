"""Outside clients and ours against brokers that have TLS, client certificates and logins all on."""

import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import httpx
import pytest
from confluent_kafka import Producer

from logbroker.blocking import connect
from tests.chaos.trial import on_trial
from tests.http.talk import events
from tests.support import peers
from tests.support.cluster import ClusterProcess
from tests.support.kafka import run_tool
from tests.support.local import ADMIN_PASSWORD
from tests.support.logins import user_request
from tests.support.process import BrokerProcess
from tests.support.secured import Secured
from tests.support.waiting import wait_until

MECHANISMS = "PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    return Secured(tmp_path_factory.mktemp("certificates"))


def kcat(broker, settings, *arguments, stdin=""):
    command = [*peers.kcat_command(), "-b", broker.bootstrap, *(f"-X{key}={value}" for key, value in settings.items())]
    return subprocess.run([*command, *arguments], input=stdin, capture_output=True, text=True, timeout=60, check=False)


def test_each_client_logs_in_over_tls(secured, tmp_path):
    with BrokerProcess(tmp_path / "data", **secured.serving) as broker:
        with connect(broker.bootstrap, **secured.ours()) as lb:
            lb.create_topic("t", partitions=1)
            with lb.producer() as producer:
                producer.send("t", "ours")
        for mechanism in MECHANISMS:
            settings = secured.librdkafka(mechanism=mechanism)
            producer = Producer({"bootstrap.servers": broker.bootstrap, **settings})
            producer.produce("t", f"confluent {mechanism}")
            assert producer.flush(30) == 0
            kcat(broker, settings, "-P", "-t", "t", stdin=f"kcat {mechanism}\n").check_returncode()
        expected = ["ours", *(f"{client} {each}" for each in MECHANISMS for client in ("confluent", "kcat"))]
        assert kcat(broker, secured.librdkafka(), "-C", "-t", "t", "-e").stdout.splitlines() == expected

        # The Java client uses SCRAM in the failover below.
        (file := tmp_path / "java").write_text(
            "".join(f"{k}={v}\n" for k, v in secured.java(mechanism="PLAIN").items())
        )
        reading = "--topic", "t", "--partition", "0", "--offset", "0", "--max-messages", len(expected)
        read = run_tool("console-consumer", "--bootstrap-server", broker.bootstrap, "--command-config", file, *reading)
        assert read.stdout.splitlines() == expected

        no_certificate = {k: v for k, v in secured.librdkafka().items() if not k.startswith(("ssl.cert", "ssl.key"))}
        assert "certificate required" in kcat(broker, no_certificate, "-L", "-m", "1").stderr
        assert "wrong user name or password" in kcat(broker, secured.librdkafka(password="no"), "-L", "-m", "1").stderr
        assert "Traceback" not in broker.log
        assert ADMIN_PASSWORD not in broker.log


@pytest.mark.timeout(300)
def test_a_cluster_fails_over_and_loses_nothing_acknowledged(secured, tmp_path):
    stop, acknowledged = threading.Event(), {"ours": {}, "http": {}}

    def write_with_our_client():
        with lb.producer() as producer:
            while not stop.wait(0.02):
                stored = producer.send("ours", number := len(acknowledged["ours"])).wait()
                acknowledged["ours"][stored.partition, stored.offset] = number

    def write_over_http():
        """Through a broker that is never killed, and that leads only some of the partitions."""
        options = {"verify": secured.context, "auth": ("admin", ADMIN_PASSWORD), "timeout": 60, "trust_env": False}
        with httpx.Client(base_url=cluster.brokers[3].http, **options) as web:
            while not stop.wait(0.02):
                number = len(acknowledged["http"])
                reply = web.post("/v1/topics/http/records", json={"value": number, "partition": number % 3})
                if reply.status_code not in (503, 504):
                    acknowledged["http"][number % 3, reply.raise_for_status().json()["offset"]] = number

    with (
        ClusterProcess(tmp_path, http_ports=(0, 0, 0), **secured.serving) as cluster,
        on_trial(cluster, java=True, secured=secured) as trial,
        connect(cluster.bootstrap, **secured.ours()) as lb,
        ThreadPoolExecutor() as threads,
    ):
        for topic in acknowledged:
            lb.create_topic(topic, partitions=3)
        writers = [threads.submit(write) for write in (write_with_our_client, write_over_http)]
        try:
            for node in 1, 2:
                trial.kill(node)
                goals = {topic: len(stored) + 6 for topic, stored in acknowledged.items()}
                wait_until(lambda goals=goals: all(len(acknowledged[t]) >= goals[t] for t in goals), "more writes")
        finally:
            stop.set()
            for writer in writers:
                writer.result()
        for topic, stored in acknowledged.items():
            with lb.replay(topic) as records:
                assert stored.items() <= {(each.partition, each.offset): each.value for each in records}.items()
        check_that_a_stream_ends_with_its_password(secured, cluster, lb, trial)
    assert ADMIN_PASSWORD not in cluster.log


def check_that_a_stream_ends_with_its_password(secured, cluster, lb, trial):
    """Through a broker other than the leader, which hears of the change by itself."""
    trial.ask(1, user_request("reader", "first"))
    lb.grant("reader", "read", topic="http")
    leader = lb.describe_topic("http").partitions[0].leader
    other = next(each for node, each in cluster.brokers.items() if node != leader)
    options = {"verify": secured.context, "auth": ("reader", "first"), "timeout": 60, "trust_env": False}
    with httpx.Client(base_url=other.http, params={"partition": 0, "from": "latest"}, **options) as web:
        wait_until(lambda: web.get("/v1/topics/http/records").status_code == 200, "the grant to arrive")
        with web.stream("GET", "/v1/topics/http/stream") as reply:
            next(pages := events(reply))
            trial.ask(1, user_request("reader", "second"))
            assert [page["error"] for page in islice(pages, 4) if "error" in page] == ["unauthorized"]
