import re

import pytest

from tests.support.browser import open_browser
from tests.support.kafka import KafkaProcess, run_tool
from tests.support.outside import *  # noqa: F403
from tests.support.process import BrokerProcess


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    """One real Kafka for the whole run: use topic and group names of your own."""
    quick = {
        "share.coordinator.state.topic.num.partitions": "2",
        "transaction.state.log.num.partitions": "2",
        "transaction.abort.timed.out.transaction.cleanup.interval.ms": "200",
    }
    with KafkaProcess(tmp_path_factory.mktemp("kafka"), settings=quick, scram=True) as process:
        yield process


@pytest.fixture(scope="module")
def browser():
    with open_browser() as browser:
        yield browser


@pytest.fixture
def own_broker(tmp_path):
    """It serves HTTP, and the test may stop it."""
    with BrokerProcess(tmp_path / "data", http_port=0) as broker:
        yield broker


@pytest.fixture
def tool(bootstrap):
    """Runs a command line such as `topics --list` against the broker, and returns its stdout."""

    def run(command_line, **options):
        name, *arguments = command_line.split()
        done = run_tool(name, *arguments, "--bootstrap-server", bootstrap, **options)
        if options.get("check", True):
            # Several tools report a failure only in words, and exit 0.
            assert not re.search("Exception|Error", done.stdout + done.stderr), done
            return done.stdout
        return done.stdout + done.stderr

    return run
