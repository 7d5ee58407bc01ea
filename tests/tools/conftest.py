import os
import subprocess
import sys
import uuid

import pytest

from logbroker.tools import cli
from tests.support.process import BrokerProcess


class Command:
    """`lb` as a user runs it, pointed at one broker."""

    def __init__(self, bootstrap):
        self.bootstrap = bootstrap
        self._children = []

    def start(self, *arguments, **streams):
        environment = {name: value for name, value in os.environ.items() if not name.startswith("LB_")}
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE) | streams
        command = [sys.executable, "-m", "logbroker.tools", *map(str, arguments)]
        child = subprocess.Popen(command, env=environment | {"LB_BOOTSTRAP": self.bootstrap}, text=True, **streams)
        self._children.append(child)
        return child

    def __call__(self, *arguments, stdin="", status=0):
        child = self.start(*arguments)
        stdout, stderr = child.communicate(stdin, timeout=60)
        assert (child.returncode, "Traceback" in stderr) == (status, False), stderr
        return subprocess.CompletedProcess(arguments, status, stdout, stderr)

    def close(self):
        for child in self._children:
            with child:
                child.kill()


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

    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["lb", *map(str, arguments)])
        with pytest.raises(SystemExit) as end:
            cli.main()
        stdout, stderr = capfd.readouterr()
        assert (end.value.code or 0) == status, stderr
        return subprocess.CompletedProcess(arguments, status, stdout, stderr)

    return run


@pytest.fixture
def name():
    """A topic or group name that no other test uses."""
    return f"tools-{uuid.uuid4().hex[:12]}"
