"""The runner of examples fails when it should."""

import re

import pytest

from tests.docs.pages import PageError, read_examples
from tests.docs.running import matches, run_examples


def fenced(language, code):
    return f"```{language}\n{code}\n```\n"


@pytest.fixture
def read(tmp_path):
    def read(*parts):
        (tmp_path / "page.md").write_text("\n".join(parts))
        return read_examples(tmp_path / "page.md")

    return read


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (fenced("", "ls"), "must be fenced and labelled"),
        (fenced("bash", "ls"), "not 'bash'"),
        (fenced("python skip", "1"), "not 'python skip'"),
        ("- item\n\n  ~~~console\n  ls\n  ~~~", "not 'console'"),
        ("Try:\n\n    ls", "must be fenced and labelled"),
        ("<pre>ls</pre>", "inside HTML"),
        (fenced("text", "lb topic list"), "looks like an example"),
        (fenced("json", "{oops}"), "not valid json"),
        (fenced("python", "# worker.py\n1 / 0"), "no example below it uses worker.py"),
        (fenced("sh", "lb topic list -b broker.example.org:9092"), "not on loopback"),
    ],
)
def test_nothing_hides_an_example(read, text, complaint):
    with pytest.raises(PageError, match=re.escape(complaint)):
        read(text)


@pytest.mark.parametrize(
    ("parts", "complaint"),
    [
        ([fenced("sh", "true"), fenced("sh", "false | cat\ntrue")], "page.md:5 failed"),
        ([fenced("sh", "exit 0"), fenced("sh", "true")], "page.md:1 failed"),
        ([fenced("python", "def test_it():\n    assert False")], "1 failed"),
        ([fenced("sh", "echo one"), fenced("text", "two")], "but the page shows"),
        ([fenced("sh", "echo error: no"), fenced("text", "error: no")], "was to fail"),
        ([fenced("sh", "lb consume t --follow --oops")], "another terminal, failed"),
    ],
)
def test_a_broken_example_fails(read, tmp_path, parts, complaint):
    with pytest.raises(PageError, match=complaint):
        run_examples(read(*parts), tmp_path)


def test_the_default_port_and_outside_paths_lead_to_the_tests_own(read, tmp_path):
    page = read(
        fenced("sh", "lb serve --data-dir /srv/example\nlb topic create one"),
        fenced("sh", "lb topic list --bootstrap localhost:9092"),
        fenced("text", "TOPIC ...\none 1 1"),
    )
    run_examples(page, tmp_path)
    assert re.search(r"listening on 127.0.0.1:(\d+)", (tmp_path / "run/terminal-0.log").read_text())[1] != "9092"
    assert (tmp_path / "root/srv/example/identity").exists()


def test_shown_output_is_all_of_it():
    assert matches("a   b\n...\nz", "a b\nc\nd\nz\n")
    assert not matches("a b", "a b\nc\n")
    assert not matches("a.c", "abc")
