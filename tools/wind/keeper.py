"""Runs a broker in a temporary folder until stdin closes, and then removes both.

It is a process of its own, so that this happens even if the demo is killed. The broker's log is its stdout.
"""

import os
import signal
import subprocess
import sys
import tempfile


def main() -> None:
    for stop in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(stop, lambda *_: sys.exit(1))
    # The user's LB_* variables could make it join their cluster.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("LB_")}
    with tempfile.TemporaryDirectory(prefix="lb-demo-") as folder:
        serve = ["serve", "--data-dir", folder, "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0"]
        command = [sys.executable, "-P", "-m", "logbroker.tools", *serve]
        with subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=sys.stdout, env=environment) as broker:
            try:
                os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # So that the log ends if the broker does.
                sys.stdin.buffer.read()
            finally:
                broker.kill()


if __name__ == "__main__":
    main()
