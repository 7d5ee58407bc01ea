"""Running `lb`, as a child process or in the test's own."""

import subprocess
import sys
from unittest.mock import patch

import pytest

from logbroker.tools import cli
from tests.support.process import LB, lb_environment


def run_lb(*arguments, stdin="", status=0, **variables):
    """It must end with `status`, and with no traceback."""
    command, env = [*LB, *map(str, arguments)], lb_environment(**variables)
    done = subprocess.run(command, input=stdin, env=env, capture_output=True, text=True, timeout=90)
    assert (done.returncode, "Traceback" in done.stderr) == (status, False), done.stderr
    return done


def run_lb_here(capfd, *arguments, status=0):
    """In this process, which saves starting one. It has the test's own variables and stdin."""
    with patch.object(sys, "argv", ["lb", *map(str, arguments)]), pytest.raises(SystemExit) as end:
        cli.main()
    stdout, stderr = capfd.readouterr()
    assert (end.value.code or 0) == status, stdout + stderr
    return subprocess.CompletedProcess(arguments, status, stdout, stderr)


def printed(done):
    return done.stdout + done.stderr


class Command:
    """`lb` as a user runs it, pointed at one broker. Closing it kills what was started."""

    def __init__(self, bootstrap):
        self.bootstrap = bootstrap
        self._children = []

    def __call__(self, *arguments, **options):
        return run_lb(*arguments, **options, LB_BOOTSTRAP=self.bootstrap)

    def start(self, *arguments, **streams):
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE) | streams
        env = lb_environment(LB_BOOTSTRAP=self.bootstrap)
        self._children.append(child := subprocess.Popen([*LB, *map(str, arguments)], env=env, text=True, **streams))
        return child

    def close(self):
        for child in self._children:
            with child:
                child.kill()
