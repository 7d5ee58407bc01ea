import pytest

from tests.support.local import connect, local_broker
from tests.support.process import BrokerProcess


@pytest.fixture
def broker_process(tmp_path):
    """A fresh `lb serve`. What it printed is shown if the test fails."""
    with BrokerProcess(tmp_path / "data") as broker:
        yield broker
    print(broker.log)


@pytest.fixture
async def broker(tmp_path):
    """A fresh broker in the test's own event loop."""
    async with local_broker(tmp_path / "data") as running:
        yield running


@pytest.fixture
async def wire(broker):
    async with connect(broker) as connection:
        yield connection
