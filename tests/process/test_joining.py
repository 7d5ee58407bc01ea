"""`lb serve --etcd` as an admin meets it: joining a cluster, and being kept out of the wrong one."""

import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

from tests.support.cluster import ClusterProcess
from tests.support.command import run_lb
from tests.support.etcd import EtcdProcess
from tests.support.local import BY_NAME, batch_of, create_request, fetch_request, produce_request, values_in
from tests.support.ports import free_ports
from tests.support.process import LB, BrokerProcess, lb_environment
from tests.support.raw import RawConnection
from tests.support.waiting import wait_until

pytestmark = pytest.mark.lengthy


def lb(broker, *arguments, stdin=""):
    return run_lb(*arguments, "--bootstrap", broker.bootstrap, stdin=stdin).stdout


def store_a_record(broker):
    with RawConnection(broker.bootstrap) as connection:
        assert not connection.call(create_request("orders")).topics[0].error_code
        reply = connection.call(produce_request("orders", batch_of(b"kept")), BY_NAME)
        assert not reply.responses[0].partition_responses[0].error_code


def stored_values(broker):
    with RawConnection(broker.bootstrap) as connection:
        return values_in(connection.call(fetch_request("orders", {0: 0}), BY_NAME).responses[0].partitions[0].records)


def serve_arguments(folder, *flags):
    return ["serve", "--http=off", "--listen", "127.0.0.1:0", "--data-dir", folder, *flags]


def error_in(log):
    """The cause and the advice, which must be the last that a broker says."""
    assert "Traceback" not in log, log
    cause, advice = log.splitlines()[-2:]
    assert cause.startswith("error: "), log
    return f"{cause} {advice}"


def refusal(folder, *flags, status=1, **env):
    return error_in(run_lb(*serve_arguments(folder, *flags), status=status, **env).stderr)


def exit_status(broker):
    wait_until(lambda: not broker.running, "the broker to stop by itself")
    return broker.stop()


@contextmanager
def records_untouched(folder):
    def segments():
        return {
            path: content for path in folder.rglob("*") if path.is_file() and b"kept" in (content := path.read_bytes())
        }

    before = segments()
    assert before
    yield
    assert segments() == before


@pytest.mark.parametrize("node_id", [1, 7])
def test_a_single_node_becomes_a_cluster_with_its_topics_and_offsets(broker_process, etcd, tmp_path, node_id):
    lb(broker_process, "produce", "orders", stdin="first\nsecond\n")
    assert lb(broker_process, "consume", "orders", "--group", "billing", "-n", "1") == "first\n"
    assert broker_process.stop() == 0
    with ClusterProcess(tmp_path, 0, etcd=etcd) as cluster:
        cluster.add(node_id, data_dir=broker_process.data_dir)
        newcomer = cluster.add()
        lb(newcomer, "produce", "orders", stdin="third\n")
        assert lb(newcomer, "consume", "orders", "--group", "billing") == "second\nthird\n"


def test_a_folder_is_kept_out_of_all_but_its_own_place(etcd, tmp_path):
    with (
        ClusterProcess(tmp_path / "ours", 1, etcd=etcd) as ours,
        ClusterProcess(tmp_path / "theirs", 1, etcd=etcd) as theirs,
    ):
        broker = ours.brokers[1]
        store_a_record(broker)
        assert broker.stop() == 0
        with records_untouched(folder := broker.data_dir):
            assert "and etcd holds cluster" in refusal(folder, *theirs.flags(1))
            assert "Pass that cluster's --etcd" in refusal(folder)
            assert "Pass --node-id 1" in refusal(folder, *ours.flags(2))
            assert "has lost its keys" in refusal(folder, *ours.flags(1), "--etcd-prefix", "unused")
        broker.start()
        assert stored_values(broker) == [b"kept"]
        assert theirs.brokers[1].running


def test_a_duplicate_node_id_leaves_the_first_broker_alone(etcd, tmp_path):
    with ClusterProcess(tmp_path, 1, etcd=etcd) as cluster:
        first = cluster.brokers[1]
        store_a_record(first)
        # Only the wait for a dead process's entry to lapse is made shorter.
        impatient = (
            "import logbroker.metadata.membership as m, logbroker.tools.cli as c; m.TAKEN_PATIENCE_S = 2; c.main()"
        )
        command = [sys.executable, "-c", impatient, *serve_arguments(tmp_path / "twin", *cluster.flags(1))]
        twin = subprocess.run(command, capture_output=True, text=True, timeout=60, env=lb_environment())
        assert twin.returncode == 1
        assert f"node id 1 is in use by the broker at {first.bootstrap}" in error_in(twin.stderr)
        assert stored_values(first) == [b"kept"]


def test_keys_deleted_under_a_running_broker(etcd, tmp_path):
    with ClusterProcess(tmp_path, 1, etcd=etcd) as cluster:
        broker = cluster.brokers[1]
        store_a_record(broker)
        with records_untouched(broker.data_dir):
            etcd.call("kv/deleterange", key=f"{cluster.prefix}:".encode(), range_end=f"{cluster.prefix};".encode())
            assert exit_status(broker) == 1
        assert "no longer holds cluster" in error_in(broker.log)


def test_an_etcd_that_is_wiped_under_a_running_broker(tmp_path):
    with ClusterProcess(tmp_path, 1) as cluster:
        broker = cluster.brokers[1]
        store_a_record(broker)
        with records_untouched(broker.data_dir):
            cluster.etcd.restore()
            assert exit_status(broker) == 1
        assert "has lost its keys" in error_in(broker.log)


def test_an_etcd_restored_from_a_snapshot_stops_a_broker_and_keeps_it_stopped(tmp_path):
    with ClusterProcess(tmp_path, 1) as cluster:
        broker = cluster.brokers[1]
        cluster.etcd.snapshot()
        store_a_record(broker)
        with records_untouched(broker.data_dir):
            cluster.etcd.restore()
            assert exit_status(broker) == 1
            assert "restored from a snapshot" in error_in(broker.log)
            for _ in range(20):  # A lease that lapses raises etcd's revision too, as does any other user of it.
                cluster.etcd.call("kv/put", key="b3RoZXI=")
            assert "restored from a snapshot" in refusal(broker.data_dir, *cluster.flags(1))


@contextmanager
def waiting_broker(folder, url):
    with open(log := folder / "log", "w") as output:
        command = [*LB, *serve_arguments(folder / "data", "--node-id", "1", "--etcd", url)]
        broker = subprocess.Popen(command, stderr=output, env=lb_environment())
    try:
        wait_until(lambda: f"waiting for etcd: {url}: connection refused" in log.read_text(), "the warning")
        yield broker, log
    finally:
        broker.kill()
        broker.wait()


def test_a_broker_waits_for_etcd(tmp_path):
    etcd = EtcdProcess(tmp_path / "etcd")
    with waiting_broker(tmp_path, etcd.url) as (_, log), etcd:
        wait_until(lambda: "listening on" in log.read_text(), "the broker to start")
        assert log.read_text().count("waiting for etcd") == 1


@pytest.mark.parametrize("stop_signal", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_ends_the_wait(tmp_path, stop_signal):
    with waiting_broker(tmp_path, f"http://127.0.0.1:{free_ports(1)[0]}") as (broker, log):
        broker.send_signal(stop_signal)
        assert broker.wait(30) == 0
        assert log.read_text().endswith("stopped\n")


def test_tls_and_a_password_from_a_config_file_and_variables(tmp_path):
    with EtcdProcess(tmp_path / "etcd", tls=True, password="correct horse") as etcd:
        settings = f"node-id = 5\netcd = '{etcd.url}'\netcd-ca = '{etcd.ca}'\netcd-user = 'root'"
        (config := tmp_path / "lb.toml").write_text(settings)
        flags, env = ["--config", str(config)], {"LB_ETCD_CERT": str(etcd.cert), "LB_ETCD_KEY": str(etcd.key)}
        error = refusal(tmp_path / "data", *flags, **env, LB_ETCD_PASSWORD="wrong horse")
        assert "authentication failed" in error
        assert "horse" not in error
        with BrokerProcess(tmp_path / "data", arguments=flags, env=env | {"LB_ETCD_PASSWORD": etcd.password}):
            assert etcd.call("kv/range", key=b"logbroker:brokers/5")["kvs"][0]["lease"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--etcd http://127.0.0.1:1", "needs a --node-id"),
        ("--node-id 1 --etcd http://root:horse@127.0.0.1:1", "each URL must be"),
        ("--node-id 1 --etcd http://127.0.0.1:1 --etcd-prefix a:b", "--etcd-prefix"),
        ("--node-id 1 --etcd http://127.0.0.1:1 --etcd-ca ca.pem", "only with https"),
        ("--node-id 1 --etcd http://127.0.0.1:1 --etcd-user root", "LB_ETCD_PASSWORD"),
        ("--etcd-prefix orders", "mean nothing without it"),
    ],
)
def test_bad_usage(tmp_path, flags, cause):
    error = refusal(tmp_path, *flags.split(), status=2)
    assert cause in error
    assert "horse" not in error
