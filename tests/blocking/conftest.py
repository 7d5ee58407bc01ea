import pytest

from logbroker import blocking


@pytest.fixture
def lb(lb_broker):
    with blocking.connect(lb_broker.bootstrap, timeout=20) as client:
        yield client
