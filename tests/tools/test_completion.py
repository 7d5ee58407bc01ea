"""Tab completion, mostly as typed into a real bash."""

import os
import pty
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import trio
import typer

import logbroker
from logbroker.tools.commands import app
from logbroker.tools.completion.answer import answer
from logbroker.tools.completion.scripts import WANTS_FILES
from tests.support.process import LB, BrokerProcess
from tests.support.waiting import wait_until

COMMAND = typer.main.get_command(app)
ODD_GROUPS = ["$(touch ran)", "`touch ran`", "a b;c:d=e", 'it\'s "zü"!x\\', "~", "*", "w$HOME"]
UNUSABLE_GROUPS = ["x\ntouch ran", "x\x1b[2J", "--yes"]


@pytest.fixture(scope="module")
def bootstrap(tmp_path_factory):
    async def fill():
        async with logbroker.connect(broker.bootstrap) as lb:
            await lb.create_topic("readings")
            await lb.create_queue("emails")
            for group in ["reports", *ODD_GROUPS, *UNUSABLE_GROUPS]:
                await lb.reset_group(group, "earliest", topic="readings")

    with BrokerProcess(tmp_path_factory.mktemp("completion") / "data") as broker:
        trio.run(fill)
        yield broker.bootstrap


@pytest.fixture(scope="module")
def bash(bootstrap, tmp_path_factory):
    """Types keys and Enter into a bash that has the completion installed. Returns the arguments that `lb` then gets."""
    home = tmp_path_factory.mktemp("home")
    (home / "my rows.csv").touch()
    (home / "bin").mkdir()
    # Completion goes to the real `lb`. A finished line is only recorded.
    (home / "bin/lb").write_text(
        f'#!/bin/sh\n[ "$1" = __complete ] && exec "{sys.executable}" -m logbroker.tools "$@"\n'
        "printf '%s\\0' \"$@\" > ~/got.part && mv ~/got.part ~/got\n"
    )
    (home / "bin/lb").chmod(0o755)
    env = {"HOME": str(home), "PATH": f"{home}/bin:{os.defpath}", "LB_BOOTSTRAP": bootstrap, "SHELL": "/bin/bash"}
    env |= {"TERM": "dumb", "LC_ALL": "C.UTF-8", "PYTHONDONTWRITEBYTECODE": "1"}
    subprocess.run([*LB, "--install-completion"], env=env, check=True)
    keyboard, terminal = pty.openpty()
    os.set_blocking(keyboard, False)
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    screen = bytearray()

    def shows(text):
        try:
            screen.extend(os.read(keyboard, 65536))
        except BlockingIOError:
            return text in screen

    def enter(keys):
        wait_until(lambda: shows(b"ready> "), "the prompt")
        screen.clear()
        os.write(keyboard, f"{keys}\n".encode())
        wait_until((got := home / "got").exists, f"`lb` to run after {keys!r}")
        arguments = got.read_text().split("\0")[:-1]
        got.unlink()
        assert not (home / "ran").exists()
        return arguments

    with (home / ".bashrc").open("a") as startup:
        startup.write("PS1='ready> '\n")
    with subprocess.Popen(["bash", "-i"], cwd=home, env=env, start_new_session=True, **streams) as shell:
        yield enter
        shell.kill()
    os.close(keyboard)
    os.close(terminal)


@pytest.mark.parametrize(
    ("keys", "arguments"),
    [
        ("lb topi\tdes\trea\t--def\t", ["topic", "describe", "readings", "--defaults"]),
        ("lb produce t my\t--format ts\t", ["produce", "t", "my rows.csv", "--format", "tsv"]),
        ("lb consume t --group=rep\t--from ea\t", ["consume", "t", "--group=reports", "--from", "earliest"]),
        ("lb group describe a\\ b\\;c:\t", ["group", "describe", "a b;c:d=e"]),
        ("lb group describe 'a b\t", ["group", "describe", "a b;c:d=e"]),
        ('lb group describe "w\t"', ["group", "describe", "w"]),
        ("lb group describe w$\t", ["group", "describe", "w$HOME"]),
        ("lb queue set em\t--unset vis\t", ["queue", "set", "emails", "--unset", "visibility"]),
        ("lb work em\t--unt\t-- my\t", ["work", "emails", "--until-empty", "--", "my rows.csv"]),
        ("lb group describe x\t", ["group", "describe", "x"]),
    ],
)
def test_tab_in_bash(bash, keys, arguments):
    assert bash(keys) == arguments


@pytest.mark.parametrize("group", ODD_GROUPS[:-1])
def test_a_name_from_the_broker_stays_text_in_bash(bash, group):
    first = group[0] if group[0].isalpha() else f"\\{group[0]}"
    assert bash(f"lb group delete {first}\t") == ["group", "delete", group]


def test_names_that_no_quoting_makes_safe_are_left_out(bootstrap, capsys):
    assert answer(COMMAND, f"lb group delete -b {bootstrap} ") == 0
    assert sorted(capsys.readouterr().out.splitlines()) == sorted(["reports", *ODD_GROUPS])


@pytest.mark.parametrize("broker", ["absent", "mute", "misspelt"])
def test_without_a_broker_nothing_is_said(broker, capfd, monkeypatch):
    monkeypatch.setattr("logbroker.tools.completion.candidates._PATIENCE_S", 0.2)
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if broker == "mute":
            server.listen()
        port = "oops" if broker == "misspelt" else server.getsockname()[1]
        assert answer(COMMAND, f"lb consume --bootstrap=127.0.0.1:{port} ") == 0
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("line", ["lb export t ", "lb serve --data-dir ", "lb serve --config=a", "lb consume t > "])
def test_file_names_are_left_to_the_shell(line):
    assert answer(COMMAND, line) == WANTS_FILES


def test_installing_twice_adds_one_line_and_keeps_the_rest(lb, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for variable in ("ZDOTDIR", "XDG_DATA_HOME"):
        monkeypatch.delenv(variable, raising=False)
    (tmp_path / ".zshrc").write_bytes(b"# caf\xe9")
    for _ in range(2):
        lb("--install-completion", "--shell", "zsh")
    mine, added = (tmp_path / ".zshrc").read_bytes().splitlines()
    assert mine == b"# caf\xe9"
    assert Path(added.decode().removeprefix("source ")).read_text() == lb("--show-completion", "--shell", "zsh").stdout
    assert "--shell bash, zsh or fish" in lb("--show-completion", "--shell", "csh", status=1).stderr
