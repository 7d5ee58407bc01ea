"""`lb --help` is quick because of what it does not import."""

import subprocess
import sys
import tomllib

from tests.support.peers import ROOT

EVERY_HELP = """
import sys
before = set(sys.modules)
import typer
from logbroker.tools import cli

def show(command, words):
    sys.argv = ["lb", *words, "--help"]
    try:
        cli.main()
    except SystemExit as end:
        assert not end.code
    for name, below in getattr(command, "commands", {}).items():
        show(below, [*words, name])

show(typer.main.get_command(cli.app), [])
print(*set(sys.modules) - before, file=sys.stderr)
"""
SLOW_IN_THE_STANDARD_LIBRARY = {"asyncio", "email", "sqlite3", "ssl"}
TYPER = {"typer", "annotated_doc", "shellingham", "typing_extensions"}


def test_no_help_imports_more_than_typer_and_the_commands():
    done = subprocess.run([sys.executable, "-c", EVERY_HELP], capture_output=True, text=True, check=True)
    assert "Usage: lb group reset" in done.stdout
    modules = done.stderr.split()
    light = (sys.stdlib_module_names - SLOW_IN_THE_STANDARD_LIBRARY) | TYPER
    assert {name.partition(".")[0] for name in modules} - light == {"logbroker"}
    assert {name.split(".")[1] for name in modules if name.startswith("logbroker.")} == {"tools"}


def test_the_version_is_the_packages(lb):
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert lb("--version").stdout == f"lb {version}\n"
