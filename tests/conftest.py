import pytest

from tests.support.process import BrokerProcess


@pytest.fixture
def broker_process(tmp_path):
    """A fresh `lb serve`. What it printed is shown if the test fails."""
    with BrokerProcess(tmp_path / "data") as broker:
        yield broker
    print(broker.log)
