from itertools import count

import httpx
import pytest

import logbroker.blocking
from tests.support.process import BrokerProcess

_numbers = count()


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """One `lb serve` for all the tests that keep to a `name` of their own."""
    arguments = ["--http-allow-origin", "https://app.example.org", "--http-allow-host", "broker.example.org"]
    with BrokerProcess(tmp_path_factory.mktemp("http"), http_port=0, arguments=arguments) as broker:
        yield broker
        assert broker.stop() == 0
    assert "Traceback" not in broker.log, broker.log


@pytest.fixture(scope="module")
def web(served):
    with httpx.Client(base_url=served.http, timeout=60, trust_env=False) as client:
        yield client


@pytest.fixture(scope="module")
def lb(served):
    with logbroker.blocking.connect(served.bootstrap) as client:
        yield client


@pytest.fixture
def name():
    return f"name-{next(_numbers)}"
