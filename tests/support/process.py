"""Brokers as child processes."""

import os
import re
import signal
import subprocess
import sys
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

from tests.support.waiting import wait_until

LB = (sys.executable, "-m", "logbroker.tools")


def inherited() -> dict[str, str]:
    """The environment, from any thread: pytest removes a variable after each test, perhaps during the copy."""
    return {name: value for name in list(os.environ) if (value := os.environ.get(name)) is not None}


def lb_environment(**variables: str) -> dict[str, str]:
    """The developer's own LB_* variables must not configure a test's broker or command."""
    return {name: value for name, value in inherited().items() if not name.startswith("LB_")} | variables


class ServerProcess(ABC):
    """A child that says when it is ready. It can be stopped and started again, and `with` never leaves it running."""

    def __init__(self, port: int) -> None:
        self.port = port
        self._child: subprocess.Popen[bytes]
        self._output = tempfile.TemporaryFile("a+b")  # noqa: SIM115 - the log is still read after the child is gone.

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def __del__(self) -> None:
        self._output.close()

    @property
    def bootstrap(self) -> str:
        return f"127.0.0.1:{self.port}"

    @property
    def pid(self) -> int:
        return self._child.pid

    @property
    def running(self) -> bool:
        return self._child.poll() is None

    @property
    def log(self) -> str:
        """All that the server has printed, over all its starts."""
        descriptor = self._output.fileno()
        return os.pread(descriptor, os.fstat(descriptor).st_size, 0).decode(errors="replace")

    @abstractmethod
    def start(self) -> None:
        """Returns once the server takes requests. Raises, with its output, if it exits or stays silent."""

    def stop(self, timeout_s: float = 30) -> int:
        """Sends SIGTERM and returns the exit status."""
        self._child.terminate()
        return self._child.wait(timeout_s)

    def kill(self) -> None:
        """Sends SIGKILL, also to a server that runs under a wrapper such as strace."""
        if self.running:
            os.killpg(self.pid, signal.SIGKILL)
            self._child.wait()

    def _launch(self, command: Sequence[str], ready: str, env: Mapping[str, str] | None = None) -> re.Match[str]:
        earlier = len(self.log)
        self._child = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=self._output, stderr=self._output, env=env, process_group=0
        )

        def announcement() -> re.Match[str] | None:
            if not self.running:
                raise RuntimeError(f"the server exited with status {self._child.returncode}")
            return re.search(ready, self.log[earlier:])

        try:
            return wait_until(announcement, "the server to start", timeout_s=90)
        except BaseException as error:
            self.kill()
            error.add_note(self.log[earlier:])
            raise


class BrokerProcess(ServerProcess):
    """`lb serve` on loopback. Port 0 picks a free port, which later starts keep.

    It serves HTTP only if given an `http_port`, and `.http` is then its base URL.
    """

    def __init__(
        self,
        data_dir: Path,
        *,
        port: int = 0,
        http_port: int | None = None,
        arguments: Sequence[str] = (),
        prefix: Sequence[str] = (),
        env: Mapping[str, str] | None = None,
        max_open_files: int | None = None,
    ) -> None:
        super().__init__(port)
        self.data_dir = data_dir
        self.http_port = http_port
        self._scheme = "https" if "--tls-cert" in arguments else "http"
        limit = ["sh", "-c", f'ulimit -n {max_open_files} && exec "$@"', "sh"] if max_open_files else []
        self._command = [*limit, *prefix, *LB, "serve", *arguments]
        self._env = lb_environment(**env or {})

    @property
    def http(self) -> str:
        assert self.http_port, "pass http_port=0 for a broker that serves HTTP"
        return f"{self._scheme}://127.0.0.1:{self.http_port}"

    def start(self) -> None:
        command = [*self._command, "--data-dir", str(self.data_dir), "--listen", self.bootstrap]
        command += ["--http", "off" if self.http_port is None else f"127.0.0.1:{self.http_port}"]
        ready = self._launch(command, r"listening on \S+:(\d+) .*?(?:https?://\S+:(\d+).*)?\n", self._env)
        self.port, self.http_port = int(ready[1]), ready[2] and int(ready[2])
