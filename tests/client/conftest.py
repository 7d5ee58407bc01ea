import uuid
from functools import partial

import pytest

import logbroker
from logbroker.client import member, subscription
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


@pytest.fixture
def quick_heartbeats(monkeypatch):
    monkeypatch.setattr(member, "HEARTBEAT_EVERY_S", 0.03)
    monkeypatch.setattr(subscription, "TOPIC_CHECK_EVERY_S", 0.03)


@pytest.fixture(params=["consumer", "classic"])
def protocol(request):
    return request.param


@pytest.fixture
def join(lb, name, protocol, quick_heartbeats):
    """`lb.consumer` for the test's own group, under each protocol in turn."""
    return partial(lb.consumer, group=name, protocol=protocol)
