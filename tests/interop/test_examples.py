"""Runs the pages that have a slow example, whole, in a clone. The rules are in `tests/docs/test_examples.py`."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.docs.clone import make_clone
from tests.docs.pages import pages_with, read_examples
from tests.docs.running import run_examples
from tests.support import kafka, peers

PAGES = pages_with(slow=True)
# The one change to what a page says. A whole `make bench` takes many minutes, so each is cut to a tiny trial, and to
# one row where the page names none.
SMALL_BENCH = """
case "$1 $2" in
    "bench " | "bench ARGS=--"*) set -- bench "ARGS=produce ${2#ARGS=} --scale 0.01 --runs 1" ;;
    "bench "*) set -- bench "$2 --scale 0.01 --runs 1" ;;
esac
"""


def write_program(path, command, prelude=""):
    path.write_text(f'#!/bin/sh\n{prelude}exec {shlex.join(command)} "$@"\n')
    path.chmod(0o755)


@pytest.mark.timeout(1300)
@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_the_whole_page_runs(path, tmp_path):
    blocks = read_examples(path)
    code = "".join(block.code for block in blocks if block.slow)
    clone, programs, home = make_clone(tmp_path / "work"), tmp_path / "environment/bin", tmp_path / "home"
    if "pip install" in code:
        subprocess.run([sys.executable, "-m", "venv", programs.parent], check=True)
    programs.mkdir(parents=True, exist_ok=True)
    for tool in re.findall(r"\bkafka-([a-z-]+)\.sh", code):
        write_program(programs / f"kafka-{tool}.sh", kafka.java_command(kafka.TOOLS[tool]))
    if "kcat" in code:
        write_program(programs / "kcat", peers.kcat_command())
    if "make" in code:
        write_program(programs / "make", [peers.require("make")], SMALL_BENCH)
        (clone / ".peers").symlink_to(peers.PEERS)
    for settings in (".pip", ".config/pip", ".cache/pip", ".config/go", ".cache/go-build", "go", ".m2"):
        if (Path.home() / settings).exists():  # The developer's package indexes and caches still apply.
            (home / settings).parent.mkdir(parents=True, exist_ok=True)
            (home / settings).symlink_to(Path.home() / settings)
    pins = {"PIP_CONSTRAINT": os.fspath(clone / "requirements/test.txt")}
    run_examples(blocks, tmp_path, programs=[programs], env=pins, timeout_s=1200)
