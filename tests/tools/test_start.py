"""`lb --help` and `lb serve` are quick because of what they do not import."""

import re
import subprocess
import sys
import tomllib

from tests.support.peers import ROOT
from tests.support.process import BrokerProcess

EVERY_HELP = """
import sys
before = set(sys.modules)
import typer
from logbroker.tools import cli, commands

def show(command, words):
    sys.argv = ["lb", *words, "--help"]
    try:
        cli.main()
    except SystemExit as end:
        assert not end.code
    for name, below in getattr(command, "commands", {}).items():
        show(below, [*words, name])

show(typer.main.get_command(commands.app), [])
print(*set(sys.modules) - before, file=sys.stderr)
"""
SLOW_IN_THE_STANDARD_LIBRARY = {"asyncio", "email", "sqlite3", "ssl"}
TYPER = {"typer", "annotated_doc", "shellingham", "typing_extensions"}
HEAVY = {
    *("typer", "pydantic", "rich", "httpx", "hypercorn", "starlette", "prometheus_client", "re2", "pyarrow", "asyncio"),
    *("logbroker.tools.commands", "logbroker.client.client", "logbroker.backup", "logbroker.verify"),
}


def test_no_help_imports_more_than_typer_and_the_commands():
    done = subprocess.run([sys.executable, "-c", EVERY_HELP], capture_output=True, text=True, check=True)
    assert "Usage: lb group reset" in done.stdout
    modules = done.stderr.split()
    light = (sys.stdlib_module_names - SLOW_IN_THE_STANDARD_LIBRARY) | TYPER
    assert {name.partition(".")[0] for name in modules} - light == {"logbroker"}
    assert {name.split(".")[1] for name in modules if name.startswith("logbroker.")} == {"tools"}


def test_a_broker_starts_without_the_heavy_modules(tmp_path):
    with BrokerProcess(tmp_path, http_port=0, env={"PYTHONPROFILEIMPORTTIME": "1"}) as broker:
        before_listening = broker.log.partition("is listening")[0]
    loaded = set(re.findall(r"(?m)^import time:.*\| +(\S+)$", before_listening))
    assert {"trio", "logbroker.broker"} <= loaded
    assert not loaded & HEAVY


def test_the_version_is_the_packages(lb):
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert lb("--version").stdout == f"lb {version}\n"
