"""The `lb_broker` fixture, in suites that know nothing of this one."""

import os
import subprocess
import sys
from textwrap import dedent


def run_suite(folder, source, before_pytest=""):
    (folder / "test_user.py").write_text(dedent(source))
    (scratch := folder / "scratch").mkdir()
    start = f"{before_pytest}\nimport pytest; raise SystemExit(pytest.main(['-q', '-Werror::pytest.PytestWarning']))"
    env = os.environ | {"TMPDIR": str(scratch)}
    result = subprocess.run([sys.executable, "-c", start], cwd=folder, env=env, capture_output=True, text=True)
    assert not list(scratch.glob("lb_broker*"))
    assert [path.name for path in folder.iterdir() if path.is_file()] == ["test_user.py"]
    return result.stdout + result.stderr


def test_each_test_gets_a_fresh_broker_whatever_its_client_and_loop(tmp_path):
    source = """
        import asyncio, socket, threading
        import aiokafka, confluent_kafka, logbroker, pytest

        left_connected = []

        def test_plain(lb_broker):
            settings = {"bootstrap.servers": lb_broker.bootstrap, "log_level": 0}
            producer = confluent_kafka.Producer(settings)
            producer.produce("t", b"plain")
            assert producer.flush(30) == 0
            consumer = confluent_kafka.Consumer(settings | {"group.id": "g"})
            consumer.assign([confluent_kafka.TopicPartition("t", 0, 0)])
            assert consumer.poll(30).value() == b"plain"
            host, port = lb_broker.bootstrap.split(":")
            left_connected.extend([socket.create_connection((host, port)), producer, consumer])

        def test_the_broker_is_gone():
            assert "logbroker broker" not in [thread.name for thread in threading.enumerate()]
            with left_connected[0] as connection, pytest.raises(ConnectionError):
                if not connection.recv(1):
                    raise ConnectionError
            left_connected.clear()

        def test_asyncio(lb_broker):
            async def main():
                async with aiokafka.AIOKafkaProducer(bootstrap_servers=lb_broker.bootstrap) as producer:
                    return await producer.send_and_wait("t", b"asyncio")
            assert asyncio.run(main()).offset == 0

        @pytest.mark.trio
        async def test_trio(lb_broker):
            async with logbroker.connect(lb_broker.bootstrap) as lb:
                assert await lb.list_topics() == []
    """
    report = run_suite(tmp_path, source)
    assert "4 passed" in report, report


def test_a_suite_that_does_not_use_it_loads_only_the_plugin(tmp_path):
    source = """
        import sys

        def test_start(pytestconfig):
            assert pytestconfig.pluginmanager.has_plugin("logbroker")
            loaded = sorted(name for name in sys.modules if name.startswith("logbroker"))
            assert loaded == ["logbroker", "logbroker.tools", "logbroker.tools.pytest_plugin"]
            assert not {"trio", "msgspec", "cbor2", "cramjam", "typer", "rich", "sqlite3"} & set(sys.modules)

        def test_our_modules_are_not_rewritten():
            import logbroker.broker
            assert "@pytest_ar" in globals()
            assert "@pytest_ar" not in vars(logbroker.broker)
    """
    others = "import os; os.environ['PYTEST_ADDOPTS'] = '-p no:trio -p no:anyio -p no:hypothesispytest'"
    report = run_suite(tmp_path, source, before_pytest=others)
    assert "2 passed" in report, report


def test_a_broker_that_fails_is_an_error_and_not_a_hang(tmp_path):
    source = """
        import pytest, threading
        from logbroker.server.listener import Server

        @pytest.fixture
        def fault(monkeypatch):
            async def run(server, listeners):
                raise ZeroDivisionError("a bug")
            monkeypatch.setattr(Server, "run", run)

        def test_it(fault, lb_broker):
            for thread in threading.enumerate():
                if thread.name == "logbroker broker":
                    thread.join()
    """
    report = run_suite(tmp_path, source, before_pytest="import logbroker")
    assert "1 error" in report, report
    assert "LogbrokerError: the embedded broker stopped: ZeroDivisionError: a bug" in report
