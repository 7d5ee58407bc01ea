import uuid
from functools import partial

import pytest

from tests.support.command import Command, run_lb_here
from tests.support.process import BrokerProcess


@pytest.fixture(scope="session")
def shared_broker(tmp_path_factory):
    with BrokerProcess(tmp_path_factory.mktemp("tools") / "data") as broker:
        yield broker


@pytest.fixture
def lb(request):
    """Talks to the test's `broker_process` if it has one, else to a shared broker."""
    own = "broker_process" in request.fixturenames
    command = Command(request.getfixturevalue("broker_process" if own else "shared_broker").bootstrap)
    yield command
    command.close()


@pytest.fixture
def quick_lb(lb, capfd, monkeypatch):
    """`lb` in the test's own process, which saves starting one. It is for commands that read no stdin."""
    monkeypatch.setenv("LB_BOOTSTRAP", lb.bootstrap)
    return partial(run_lb_here, capfd)


@pytest.fixture
def name():
    """A topic or group name that no other test uses."""
    return f"tools-{uuid.uuid4().hex[:12]}"
