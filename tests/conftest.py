import logging
import signal

import pytest
from hypothesis import HealthCheck, settings

from logbroker.wire import kernel
from tests.support.etcd import EtcdProcess
from tests.support.local import connect, local_broker
from tests.support.process import BrokerProcess

# Seeded, and never timed: a busy machine must not change the outcome.
settings.register_profile("quick", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def own_log_levels():
    """`lb serve` sets them for the rest of its process, and some tests run it in this one."""
    levels = {logger: logger.level for logger in map(logging.getLogger, ("logbroker", "logbroker.serve"))}
    yield
    for logger, level in levels.items():
        logger.setLevel(level)


@pytest.fixture
def broker_process(tmp_path):
    """A fresh `lb serve`. What it printed is shown if the test fails."""
    with BrokerProcess(tmp_path / "data") as broker:
        yield broker
    print(broker.log)


@pytest.fixture(scope="session")
def etcd(tmp_path_factory):
    """One etcd for all the tests that leave it running and keep to a `new_prefix()`."""
    with EtcdProcess(tmp_path_factory.mktemp("etcd")) as running:
        yield running


@pytest.fixture
async def broker(tmp_path):
    """A fresh broker in the test's own event loop."""
    async with local_broker(tmp_path / "data") as running:
        yield running


@pytest.fixture
async def wire(broker):
    async with connect(broker) as connection:
        yield connection


def pytest_configure():
    """Under `nohup` or `&` these are ignored, which children would inherit. A handler is not inherited."""
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        if signal.getsignal(number) is signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


def pytest_report_header():
    return f"kernel: {'compiled' if kernel.COMPILED else 'Python twin'}"


def pytest_sessionfinish(session):
    """A skipped test proves nothing, so it fails the run."""
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if reporter.stats.get("skipped") or reporter.stats.get("xfailed"):
        reporter.write_line("\nA test was skipped, which counts as a failure.", red=True)
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
