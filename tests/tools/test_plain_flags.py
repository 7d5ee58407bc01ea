"""`lb serve` reads a plain command line without typer. It must never read one otherwise than typer would."""

import os
from random import Random

import pytest
import typer

from logbroker.tools import commands
from logbroker.tools.serving.flags import DECLARED, KINDS, Flags, option
from logbroker.tools.serving.reading import read_plain

SERVE = typer.main.get_command(commands.app).commands["serve"]
TEXTS = ["", " ", "x", "a=b", " x ", "é", "\udcff", "~/x", "-", "--auth", "--", "-h", "a//b/", "good.toml", "bad.toml"]
NUMBERS = ["0", "1", "007", "-1", "+1", "1_0", "1.0", "\u0661", str(2**31 - 1), str(2**31), "9" * 5000]
TRUTHS = ["true", "TRUE", "False", "1", "0", "yes", "off", "2"]


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for flag in DECLARED.values():
        monkeypatch.delenv(flag.variable, raising=False)
    (tmp_path / "good.toml").write_text('data-dir = "d"\nauth = true\nno_auth = false\nnode-id = 3\nrack = "r"')
    (tmp_path / "bad.toml").write_text("node-id = -3")


def by_typer(arguments):
    return Flags(**SERVE.make_context("serve", list(arguments)).params)


def test_a_flag_wins_over_a_variable_and_that_over_the_file(monkeypatch):
    monkeypatch.setenv("LB_RACK", "variable")
    monkeypatch.setenv("LB_NODE_ID", "4")
    arguments = ["--config", "good.toml", "--node-id=5"]
    flags = read_plain(arguments, os.environ)
    assert (flags.node_id, flags.rack, flags.auth, str(flags.data_dir)) == (5, "variable", True, "d")
    assert flags == by_typer(arguments)


def test_a_file_that_can_be_read_only_once_is_left_unread():
    reading, writing = os.pipe()
    with open(reading) as pipe:
        os.write(writing, b"auth = 1")
        os.close(writing)
        assert read_plain(["--config", f"/dev/fd/{reading}"], {}) is None
        assert pipe.read() == "auth = 1"


def test_whatever_it_reads_typer_reads_alike():
    random, read = Random(1), 0

    def text_for(name):
        return random.choice({int: NUMBERS, bool: TRUTHS}.get(KINDS[name], TEXTS) if random.random() < 0.9 else TEXTS)

    for _ in range(2000):
        names, arguments = [*DECLARED, "config", "node_id"], []
        for name in random.choices(names, k=random.randrange(4)):
            flag, text = option(name), text_for(name)
            arguments += random.choice([[flag, text], [f"{flag}={text}"], [flag]])
        with pytest.MonkeyPatch.context() as patch:
            for name in random.choices(names, k=random.randrange(3)):
                patch.setenv(DECLARED[name].variable, text_for(name))
            if flags := read_plain(arguments, os.environ):
                read += 1
                assert flags == by_typer(arguments), arguments
    assert 200 < read < 1800
