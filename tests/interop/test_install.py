"""Fresh installs, outside the checkout, taken through the README's first screen."""

import csv
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack

import pytest

from tests.docs.clone import make_clone
from tests.support.process import ServerProcess
from tests.support.waiting import wait_until

pytestmark = pytest.mark.timeout(600)


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


class InstalledBroker(ServerProcess):
    def __init__(self, lb, data_dir):
        super().__init__(0)
        self._command = [lb, "serve", "--http=127.0.0.1:0", "--data-dir", data_dir, "--listen"]

    def start(self):
        self.port = int(self._launch([*self._command, self.bootstrap], r"listening on \S+:(\d+)\D")[1])


def install(clone, source, compiler):
    environment, env = clone.parent / "environment", os.environ | ({} if compiler else {"CC": "/no/such/compiler"})
    if source == "wheel":
        run(sys.executable, "-m", "build", cwd=clone, env=env)  # By way of the source distribution.
        (package,) = clone.glob("dist/*.whl")
    else:
        package = f"git+{clone.as_uri()}"
    run(sys.executable, "-m", "venv", environment)
    run(environment / "bin/pip", "install", "--constraint", clone / "requirements/run.txt", package, env=env)
    return environment


@pytest.mark.parametrize("compiler", [True, False], ids=["compiled", "no compiler"])
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_readme_works_from_a_fresh_install(tmp_path, source, compiler):
    clone = make_clone(tmp_path / "clone")
    environment = install(clone, source, compiler)
    (site,) = environment.glob("lib/*/site-packages")
    assert not {"client", "tools", "partition", "replication", "tests", "bench"} & set(os.listdir(site))
    shutil.copytree(clone / "examples", tmp_path / "examples")
    with (tmp_path / "examples/readings.csv").open() as file:
        expected = sorted((row["turbine"], row["time"], float(row["kw"])) for row in csv.DictReader(file))
    first_screen = (clone / "README.md").read_text().partition("\n## ")[0]
    lines = re.findall(r"^lb (?!serve)(.*)", first_screen, re.MULTILINE)
    shutil.rmtree(clone)
    lb = environment / "bin/lb"
    # The last exports to Parquet. `test_examples.py` runs it, with the extra that these installs leave out.
    create, follow, produce, describe, replay, _ = ([lb, *shlex.split(line, comments=True)] for line in lines)

    def rows(text):
        return sorted((row["turbine"], row["time"], row["kw"]) for row in map(json.loads, text.splitlines()))

    with InstalledBroker(lb, tmp_path / "data") as broker, ExitStack() as stack:
        assert broker.log.count("slow path") == (not compiler)
        options = {"cwd": tmp_path, "env": os.environ | {"LB_BOOTSTRAP": broker.bootstrap}}
        run(*create, **options)
        members = [stack.enter_context(subprocess.Popen(follow, stdout=subprocess.PIPE, **options)) for _ in range(2)]
        for member in members:
            stack.callback(member.kill)

        def offsets():
            result = subprocess.run([*describe, "--json"], capture_output=True, **options)
            return json.loads(result.stdout)["offsets"] if result.returncode == 0 else []

        wait_until(lambda: len({offset["member"] for offset in offsets()} - {None}) == 2, "both members to own a share")
        run(*produce, **options)
        wait_until(lambda: sum(offset["committed"] or 0 for offset in offsets()) == len(expected), "the commits")
        for member in members:
            member.send_signal(signal.SIGINT)
        shares = [rows(member.communicate(timeout=30)[0]) for member in members]
        assert all(shares)
        assert sorted(shares[0] + shares[1]) == expected
        assert not {row[0] for row in shares[0]} & {row[0] for row in shares[1]}
        broker.kill()
        broker.start()
        assert rows(run(*replay, **options)) == expected
