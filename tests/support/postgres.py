"""A real PostgreSQL, which listens only on a socket in a private folder."""

import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tests.support.peers import require
from tests.support.waiting import wait_until


@contextmanager
def postgres() -> Iterator[str]:
    """Gives its connection string."""
    debians = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    programs = (debians[-1] if debians else Path(require("initdb")).resolve()).parent
    # Not in pytest's folder, which another user cannot enter, and whose path is too long for a socket.
    with tempfile.TemporaryDirectory(prefix="lb-postgres-") as folder, tempfile.TemporaryFile() as output:
        options: dict[str, Any] = {"cwd": folder, "stdout": output, "stderr": output, "stdin": subprocess.DEVNULL}
        if os.geteuid() == 0:  # It refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            shutil.chown(folder, nobody.pw_uid, nobody.pw_gid)
            options |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}

        def said() -> str:
            return os.pread(output.fileno(), 2**20, 0).decode(errors="replace")

        def is_ready() -> bool:
            assert server.poll() is None, said()
            return "ready to accept connections" in said()

        initdb = [programs / "initdb", "-D", "data", "-U", "test", "-A", "trust", "-E", "UTF8", "--no-locale", "-N"]
        assert subprocess.run(initdb, **options).returncode == 0, said()
        settings = ["-c", "listen_addresses=", "-c", "fsync=off", "-c", "deadlock_timeout=50ms", "-p", "5432"]
        with subprocess.Popen([programs / "postgres", "-D", "data", "-k", folder, *settings], **options) as server:
            try:
                wait_until(is_ready, "PostgreSQL to start", timeout_s=90)
                yield f"host={folder} port=5432 user=test dbname=postgres"
            finally:
                server.send_signal(signal.SIGQUIT)
