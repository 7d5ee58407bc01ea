"""`lb` in a shell that is set up in some less usual way."""

import os

import pytest
import typer

from logbroker.tools.commands import app
from logbroker.tools.completion.candidates import candidates


def test_with_stderr_closed_a_whole_file_is_stored_and_no_note_reaches_stdout(lb, name):
    child = lb.start("produce", name, "--format", "lines", preexec_fn=lambda: os.close(2))

    stdout, _ = child.communicate("one\ntwo\nthree\n", timeout=60)

    assert (child.returncode, stdout) == (0, f"Stored 3 records in {name}.\n")


@pytest.mark.parametrize("line", ["backup", "restore", "verify", "produce t", "export t", "serve --tls-cert"])
def test_tab_leaves_every_path_to_the_shell(line):
    assert candidates(typer.main.get_command(app), line.split(), "") is None
