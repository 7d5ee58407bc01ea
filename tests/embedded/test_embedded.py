"""A broker in the caller's process."""

import os
import signal
import socket
import sqlite3
import threading
from contextlib import closing

import confluent_kafka
import pytest
import trio

import logbroker
from logbroker import blocking
from logbroker.partition.disk import LocalDisk
from logbroker.partition.folder import Identity
from logbroker.partition.sealed import write_sealed
from logbroker.server.listener import Server
from logbroker.server.network import TcpNetwork
from tests.client.steps import fill, values_of
from tests.support.process import BrokerProcess
from tests.support.programs import output_of, program
from tests.support.waiting import wait_until


async def stored_in(folder, topic="t"):
    async with logbroker.embedded(folder) as lb:
        return await values_of(lb, topic)


async def refusal(folder, **options):
    with pytest.raises(logbroker.LogbrokerError) as caught:
        async with logbroker.embedded(folder, **options):
            pass
    assert "logbroker broker" not in [thread.name for thread in threading.enumerate()]
    return str(caught.value).removeprefix("the embedded broker cannot start: ").splitlines()


async def test_lb_serve_opens_the_same_folder_and_back(tmp_path):
    async with logbroker.embedded(tmp_path / "new/data") as lb:
        assert type(lb) is logbroker.Client
        await fill(lb, "t", ["embedded"])
    with BrokerProcess(tmp_path / "new/data") as broker:
        async with logbroker.connect(broker.bootstrap) as lb:
            await fill(lb, "t", ["served"])
        assert broker.stop() == 0
    assert "WARNING" not in broker.log
    assert await stored_in(tmp_path / "new/data") == ["embedded", "served"]


async def test_a_client_that_blocks_the_callers_loop_is_served(tmp_path):
    async with logbroker.embedded(tmp_path) as lb:
        producer = confluent_kafka.Producer({"bootstrap.servers": lb.bootstrap, "log_level": 0})
        producer.produce("t", b"outside")
        assert producer.flush(30) == 0
        assert await values_of(lb, "t") == [b"outside"]


async def test_several_run_at_once_and_a_port_can_be_used_again(tmp_path):
    async with logbroker.embedded(tmp_path / "a") as one, logbroker.embedded(tmp_path / "b") as other:
        await fill(one, "t", [1])
        assert await other.list_topics() == []
    async with logbroker.embedded(tmp_path / "a", listen=one.bootstrap) as again:
        assert (again.bootstrap, await values_of(again, "t")) == (one.bootstrap, [1])


async def test_a_relative_path_outlasts_a_change_of_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    async with logbroker.embedded("data") as lb:
        os.chdir("data")
        await fill(lb, "t", [1])
    assert await stored_in(tmp_path / "data") == [1]


@pytest.mark.parametrize("error", [ValueError("mine"), logbroker.LogbrokerError("mine"), SystemExit(3)], ids=repr)
async def test_an_exception_comes_out_as_itself(tmp_path, error):
    async def work():
        async with logbroker.embedded(tmp_path) as lb, lb.producer() as producer:
            await producer.send("t", 1)
            raise error

    with pytest.raises(type(error)) as caught:
        await work()
    assert caught.value is error
    assert await stored_in(tmp_path) == [1]


async def test_cancellation_stops_it_in_good_order(tmp_path):
    with trio.CancelScope() as scope:
        async with logbroker.embedded(tmp_path) as lb, lb.producer() as producer:
            await producer.send("t", 1)
            scope.cancel()
            await trio.sleep_forever()
    assert scope.cancelled_caught
    assert await stored_in(tmp_path) == [1]


async def test_cancellation_while_it_starts_frees_the_folder(tmp_path):
    for delay_s in (0, 0.001, 0.002, 0.004, 0.008, 0.016):
        with trio.move_on_after(delay_s):
            async with logbroker.embedded(tmp_path):
                await trio.sleep_forever()
    async with logbroker.embedded(tmp_path) as lb:
        assert await lb.list_topics() == []


def test_ctrl_c_comes_out_as_itself(tmp_path):
    source = """
        async def main():
            async with logbroker.embedded(folder) as lb:
                async with lb.producer() as producer:
                    await producer.send("t", 1)
                    say("running")
                    await trio.sleep_forever()
        trio.run(main)
    """
    with program(source, folder=str(tmp_path)) as user:
        user.ctrl_c_at("running")
        status, _, errors = user.finish()
    assert (status, errors.splitlines()[-1]) == (-signal.SIGINT, "KeyboardInterrupt")
    assert trio.run(stored_in, tmp_path) == [1]


def test_a_second_ctrl_c_does_not_wait_for_a_stuck_broker(tmp_path):
    source = """
        from logbroker.server.listener import Server
        Server.stop_taking_requests = lambda _: say("stuck") or threading.Event().wait()

        async def main():
            async with logbroker.embedded(folder):
                say("running")
                await trio.sleep_forever()
        trio.run(main)
    """
    with program(source, folder=str(tmp_path)) as user:
        user.ctrl_c_at("running")
        user.ctrl_c_at("stuck")
        assert user.finish()[0] == -signal.SIGINT


async def test_a_locked_folder(broker_process):
    cause = f"cannot use {broker_process.data_dir}: another broker (pid {broker_process.pid}) holds its lock"
    assert await refusal(broker_process.data_dir) == [cause, "Stop that broker, or pass another path."]


async def test_a_second_broker_in_one_folder_leaves_the_first_its_lock(tmp_path):
    async with logbroker.embedded(tmp_path) as lb:
        for _ in range(2):
            with pytest.raises(logbroker.LogbrokerError, match=rf"pid {os.getpid()}\) holds its lock"):
                await stored_in(tmp_path)
        await fill(lb, "t", [1])


async def test_a_newer_folder(tmp_path):
    write_sealed(LocalDisk(), tmp_path / "identity", {"laid out": "another way"}, version=2)
    cause = f"cannot use {tmp_path}: it is in format 2, and this release reads up to format 1"
    assert await refusal(tmp_path) == [cause, "Upgrade logbroker, or pass another path."]


async def test_newer_metadata(tmp_path):
    with closing(sqlite3.connect(tmp_path / "metadata.sqlite3")) as database:
        database.execute("PRAGMA user_version=99")
    cause, advice = await refusal(tmp_path)
    assert "format 99" in cause
    assert advice.startswith("Upgrade logbroker")


async def test_a_clusters_folder(tmp_path):
    write_sealed(LocalDisk(), tmp_path / "identity", Identity(b"i" * 16, "cluster", shared_store=True), version=1)
    assert (await refusal(tmp_path))[1] == "Open it with `lb serve`. Pass that cluster's --etcd."


def test_an_unwritable_folder(tmp_path):
    source = """
        try:
            blocking.embedded(folder).__enter__()
        except logbroker.LogbrokerError as error:
            say(error)
    """
    (folder := tmp_path / "data").mkdir(mode=0o555)
    # Root writes anywhere, until it gives up that right.
    prefix = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    assert output_of(source, prefix, folder=str(folder)) == [
        f"the embedded broker cannot start: cannot use {folder}: permission denied",
        "Pass a path that this user can write to, on a disk with room.",
    ]


async def test_a_busy_port(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        cause, advice = await refusal(tmp_path / "data", listen=address)
    assert cause == f"cannot listen on {address}: address already in use"
    assert advice == "Stop whatever uses that address, or pass another `listen`."
    assert not (tmp_path / "data").exists()


async def test_beyond_loopback_takes_no_auth(tmp_path, monkeypatch):
    asked, listen = [], TcpNetwork.listen

    async def on_loopback_instead(network, address):
        asked.append(str(address))
        return await listen(network, address._replace(host="127.0.0.1"))

    monkeypatch.setattr(TcpNetwork, "listen", on_loopback_instead)
    monkeypatch.setattr(socket, "gethostname", lambda: "localhost")
    cause, advice = await refusal(tmp_path, listen="0.0.0.0:0")
    assert cause == "will not listen on 0.0.0.0:0: it is beyond loopback, and nobody would need to log in"
    assert advice.startswith("Pass no_auth=True")
    assert asked == []
    async with logbroker.embedded(tmp_path, listen="0.0.0.0:0", no_auth=True) as lb:
        assert lb.bootstrap.startswith("localhost:")
        await fill(lb, "t", [1])
    assert asked == ["0.0.0.0:0"]


@pytest.mark.parametrize(
    ("path", "listen"), [("", "127.0.0.1:0"), ("a\0", "127.0.0.1:0"), ("a", ":0"), ("a", "127.0.0.1:0,127.0.0.1:0")]
)
def test_bad_arguments(path, listen):
    with pytest.raises(ValueError, match=r"cannot be the path|not a broker's address|on one address"):
        logbroker.embedded(path, listen=listen)


@pytest.fixture
def fault(monkeypatch):
    """Setting it makes the broker fail."""
    struck, run = threading.Event(), Server.run

    async def run_until_struck(server, listeners):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(run, server, listeners)
            await trio.to_thread.run_sync(struck.wait, abandon_on_cancel=True)
            struck.clear()
            raise ZeroDivisionError("a bug")

    monkeypatch.setattr(Server, "run", run_until_struck)
    return struck


DEATH = "the embedded broker stopped: ZeroDivisionError: a bug"


async def test_a_broker_that_dies_cancels_the_block(tmp_path, fault, caplog):
    async def work():
        async with logbroker.embedded(tmp_path, timeout=1000) as lb, lb.consumer(pattern="t", group="g"):
            await fill(lb, "t", [1])
            fault.set()
            await trio.sleep_forever()

    with pytest.raises(logbroker.LogbrokerError, match=DEATH) as caught:
        await work()
    assert isinstance(caught.value.__cause__, ZeroDivisionError)
    assert DEATH in caplog.text
    assert await stored_in(tmp_path) == [1]


@pytest.mark.parametrize("then", ["waits", "leaves"])
def test_a_blocking_caller_hears_that_the_broker_died(tmp_path, fault, caplog, then):
    def work():
        with blocking.embedded(tmp_path, timeout=1000) as lb:
            lb.create_topic("t")
            with lb.consumer("t", group="g") as consumer:
                fault.set()
                if then == "waits":
                    next(consumer)
                wait_until(lambda: DEATH in caplog.text, "the broker to die")

    with pytest.raises(logbroker.LogbrokerError, match=DEATH):
        work()


def test_it_leaves_the_process_as_it_found_it(tmp_path):
    source = """
        import gc, logging, resource

        def state():
            # trio keeps its idle workers for ten seconds, for whoever needs one next.
            threads = [thread for thread in threading.enumerate() if not thread.name.startswith("Trio thread")]
            return threads, sorted(os.listdir("/dev/fd")), *settings()

        def settings():
            return (
                [signal.getsignal(number) for number in signal.valid_signals()], signal.set_wakeup_fd(-1),
                logging.root.level, logging.root.handlers[:], resource.getrlimit(resource.RLIMIT_NOFILE),
                gc.isenabled(), gc.get_threshold(), gc.get_freeze_count(), sys.getswitchinterval(), os.getcwd(),
            )

        gc.disable()  # What only the collector would close has leaked.
        before = state()
        with blocking.embedded(folder) as lb:
            with lb.producer() as producer:
                producer.send("t", 1)
            with lb.consumer("t", group="g") as consumer:
                next(consumer)
            assert settings() == before[2:]
        assert state() == before, (state(), before)
        say("the same")
    """
    assert output_of(source, folder=str(tmp_path)) == ["the same"]


def test_a_forked_child_that_lives_on_keeps_neither_the_folder_nor_the_port(tmp_path):
    source = """
        import multiprocessing, warnings
        warnings.simplefilter("ignore", DeprecationWarning)  # Of forking with threads.
        with blocking.embedded(folder) as lb:
            pool = multiprocessing.get_context("fork").Pool(1)
            pool.apply(int)
        with pool, blocking.embedded(folder, listen=lb.bootstrap) as again:
            say(again.list_topics())
    """
    assert output_of(source, folder=str(tmp_path)) == ["[]"]
