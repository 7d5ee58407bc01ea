import uuid

import pytest

import logbroker
from tests.support.process import BrokerProcess


@pytest.fixture(scope="session")
def bootstrap(tmp_path_factory):
    """One broker for the tests that do not stop it."""
    with BrokerProcess(tmp_path_factory.mktemp("client") / "data") as broker:
        yield broker.bootstrap


@pytest.fixture
def name():
    """A topic or group name that no other test uses."""
    return f"client-{uuid.uuid4().hex[:12]}"


@pytest.fixture
async def lb(bootstrap):
    async with logbroker.connect(bootstrap, timeout=20) as client:
        yield client
