import pytest

from tests.support.browser import open_browser
from tests.support.kafka import KafkaProcess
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
