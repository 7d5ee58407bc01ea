"""Keeps one of the programs of `bank.py` running. TRANSFERS_SEED varies what it does."""

import json
import os
import subprocess
import sys

from tests.support import bank
from tests.support.peers import ROOT

SEED = int(os.environ.get("TRANSFERS_SEED", 0))


class Clerk:
    """One transactional id, and the processes that hold it in turn."""

    def __init__(self, folder, client, role, bootstrap, number):
        self._name = f"{role}-{number}"
        self._command = [sys.executable, "-m", "tests.support.bank", client, role, bootstrap, self._name]
        self._reports = folder / f"{self._name}.out"
        self._lives = 0

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        self._lives += 1
        with self._reports.open("ab") as reports:
            life = f"{SEED}/{self._name}/{self._lives}"
            self._child = subprocess.Popen([*self._command, life], cwd=ROOT, stdout=reports)

    def kill(self):
        self._child.kill()
        self._child.wait()

    def keep_running(self):
        if (status := self._child.poll()) is not None:
            assert status == bank.FENCED, f"{self._name} failed"
            self.start()

    def committed(self):
        return [name for line in self._reports.read_text().split("\n")[:-1] for name in json.loads(line)]
