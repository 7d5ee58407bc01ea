import pytest

from tests.support.kafka import KafkaProcess
from tests.support.outside import *  # noqa: F403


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
