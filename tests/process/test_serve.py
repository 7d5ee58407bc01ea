"""`lb serve` as an admin meets it: starting, failing to start, and stopping."""

import os
import signal
import socket
import subprocess
from contextlib import suppress

import pytest

from logbroker.partition.disk import LocalDisk
from logbroker.partition.sealed import write_sealed
from logbroker.wire.messages.cluster import MetadataRequest
from tests.support.local import BY_NAME, batch_of, create_request, fetch_request, produce_request, values_in
from tests.support.process import LB, BrokerProcess, lb_environment
from tests.support.raw import RawConnection
from tests.support.waiting import wait_until


def refusal(*arguments, status=1, prefix=()):
    """The cause that a failing start gives. With its advice, that must be all that it says."""
    command = [*prefix, *LB, "serve", "--http=off", "--listen", "127.0.0.1:0", *arguments]
    result = subprocess.run(command, env=lb_environment(), capture_output=True, text=True, timeout=60)
    assert (result.returncode, result.stdout) == (status, "")
    assert len(result.stderr.splitlines()) <= 2, result.stderr
    return result.stderr.splitlines()[0]


def files_of(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != "lock"}


def test_a_busy_port(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        cause = refusal("--data-dir", tmp_path / "data", "--listen", address)
    assert cause == f"error: cannot listen on {address}: address already in use"
    assert not (tmp_path / "data").exists()


def test_a_locked_folder(broker_process):
    cause = refusal("--data-dir", broker_process.data_dir)
    assert (
        cause
        == f"error: cannot use {broker_process.data_dir}: another broker (pid {broker_process.pid}) holds its lock"
    )


def test_a_newer_format(tmp_path):
    write_sealed(LocalDisk(), tmp_path / "identity", {"laid out": "another way"}, version=2)
    before = files_of(tmp_path)
    cause = refusal("--data-dir", tmp_path)
    assert cause == f"error: cannot use {tmp_path}: it is in format 2, and this release reads up to format 1"
    assert files_of(tmp_path) == before


def test_an_unwritable_folder(tmp_path):
    (folder := tmp_path / "data").mkdir(mode=0o555)
    # Root writes anywhere, until it gives up that right.
    prefix = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    assert refusal("--data-dir", folder, prefix=prefix) == f"error: cannot use {folder}: permission denied"


def test_a_file_in_place_of_the_folder(tmp_path):
    (file := tmp_path / "data").touch()
    assert refusal("--data-dir", file) == f"error: cannot use {file}: not a directory"


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("metadata.sqlite3", None, "its metadata is missing"),
        ("metadata.sqlite3", b"x" * 5000, "metadata.sqlite3: file is not a database"),
        ("identity", None, "it holds partitions but no identity file"),
        ("identity", b"x" * 50, "its identity file is damaged"),
    ],
    ids=["no metadata", "bad metadata", "no identity", "bad identity"],
)
def test_a_folder_that_lost_what_it_is_keeps_its_records(broker_process, name, content, cause):
    with RawConnection(broker_process.bootstrap) as connection:
        connection.call(create_request("t"))
        connection.call(produce_request("t", batch_of(b"only copy")), BY_NAME)
    broker_process.stop()
    folder = broker_process.data_dir
    (folder / name).write_bytes(content) if content else (folder / name).unlink()
    before = files_of(folder / "partitions")
    assert f"error: cannot use {folder}: {cause}" in refusal("--data-dir", folder)
    assert files_of(folder / "partitions") == before


def test_beyond_loopback_takes_no_auth(tmp_path):
    assert "beyond loopback" in refusal("--data-dir", tmp_path, "--listen", "0.0.0.0:0")


@pytest.mark.parametrize("flags", [("--listen", "9092"), ("--listen", "h:70000"), ("--advertise", "0.0.0.0:9092")])
def test_a_bad_address_is_bad_usage(tmp_path, flags):
    assert flags[0] in refusal("--data-dir", tmp_path, *flags, status=2)


@pytest.mark.parametrize(
    ("text", "cause"), [("data-dri = 'x'", "no setting 'data-dri'"), ("listen = 1", "text"), ("=", "not valid TOML")]
)
def test_a_bad_config_file(tmp_path, text, cause):
    (config := tmp_path / "lb.toml").write_text(text)
    assert cause in refusal("--data-dir", tmp_path, "--config", config)


@pytest.mark.parametrize(
    ("flags", "env", "host"),
    [
        ((), {}, "file"),
        ((), {"LB_ADVERTISE": "env:1"}, "env"),
        (("--advertise", "flag:1"), {"LB_ADVERTISE": "env:1"}, "flag"),
    ],
)
def test_a_flag_beats_a_variable_which_beats_the_config_file(tmp_path, flags, env, host):
    (config := tmp_path / "lb.toml").write_text("advertise = 'file:1'")
    with (
        BrokerProcess(tmp_path / "data", arguments=["--config", str(config), *flags], env=env) as broker,
        RawConnection(broker.bootstrap) as connection,
    ):
        assert connection.call(MetadataRequest()).brokers[0].host == host


@pytest.mark.parametrize("stop_signal", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_finishes_and_answers_the_writes_in_flight(broker_process, stop_signal):
    values = [b"%d" % number * 100 for number in range(2000)]
    acknowledged = []
    with RawConnection(broker_process.bootstrap) as connection:
        connection.call(create_request("t"))
        sent = [connection.send(produce_request("t", batch_of(value)), BY_NAME) for value in values]
        os.kill(broker_process.pid, stop_signal)
        with suppress(ConnectionError):
            for each in sent:
                acknowledged.append(connection.receive(each).responses[0].partition_responses[0].base_offset)
    wait_until(lambda: not broker_process.running, "the broker to exit")
    assert broker_process.stop() == 0
    broker_process.start()
    with RawConnection(broker_process.bootstrap) as connection:
        fetched = connection.call(fetch_request("t", {0: 0}, partition_max_bytes=2**25), BY_NAME)
    assert acknowledged == list(range(len(acknowledged)))
    assert values_in(fetched.responses[0].partitions[0].records) == values[: len(acknowledged)]
    assert "ERROR" not in broker_process.log
