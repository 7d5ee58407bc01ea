import pytest

from tests.support.kafka import KafkaProcess
from tests.support.outside import *  # noqa: F403


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    """One real Kafka for the whole run: use topic and group names of your own."""
    quick_to_create = {"share.coordinator.state.topic.num.partitions": "2"}
    with KafkaProcess(tmp_path_factory.mktemp("kafka"), settings=quick_to_create) as process:
        yield process
