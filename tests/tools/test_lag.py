"""`lb lag` and `lb top`, against a real broker."""

import json
import os
import pty
import select
import signal
import termios

import pytest

from logbroker import Lag, blocking
from logbroker.tools import lag as command
from tests.support.waiting import wait_until


def leave_behind(bootstrap, topic, group):
    with blocking.connect(bootstrap) as lb:
        lb.create_topic(topic)
        with lb.producer() as producer:
            for number in range(1200):
                producer.send(topic, number)
        lb.reset_group(group, 100, topic=topic)


def test_lag_as_a_table_as_json_and_as_a_check(lb, quick_lb, name):
    group = f"{name}\x1b[31m"
    leave_behind(lb.bootstrap, name, group)
    for arguments in (["lag", group, "--max-age", "1h"], ["top", group]):
        row = dict(zip(*map(str.split, quick_lb(*arguments).stdout.splitlines()), strict=True))
        assert (row["GROUP"], row["TOPIC"], row["DEPTH"]) == (f"{name}\\u001b[31m", name, "1,100")
    late = quick_lb("lag", group, "--json", "--max-age", "1ms", status=1)
    (row,) = json.loads(late.stdout)
    assert {"group": group, "topic": name, "depth": 1100}.items() <= row.items()
    assert {"age_s", "event_age_s", "in_per_s", "out_per_s", "eta_s", "state", "lost"} <= row.keys()
    assert f"behind in {name}, more than 1ms" in late.stderr
    assert "\x1b" not in late.stderr


def test_mistakes(quick_lb, name):
    assert f"no group or queue '{name}'" in quick_lb("lag", name, "--max-age", "1h", status=1).stderr
    assert "--max-age" in quick_lb("lag", "--max-age", "soon", status=2).stderr
    assert "--interval" in quick_lb("top", "--interval", "1ms", status=2).stderr


def test_a_check_fails_on_figures_that_are_incomplete(quick_lb, monkeypatch):
    rows = [Lag("g", "t", "group", 0, 0, 0, 0, 0, None, 0, "stalled", 1, [2])]
    monkeypatch.setattr(command, "run", lambda *_: rows)
    shown = quick_lb("lag")
    assert ("0?" in shown.stdout, "no broker answers for t-2" in shown.stderr) == (True, True)
    assert "no broker answers for t-2" in quick_lb("lag", "--max-age", "1h", status=1).stderr


@pytest.fixture
def terminal(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 100))

    def until_shown(text):
        seen = bytearray()

        def look():
            if select.select([ours], [], [], 0)[0]:
                seen.extend(os.read(ours, 65536))
            return text.encode() in seen

        wait_until(look, repr(text))

    yield ours, theirs, until_shown
    os.close(ours)
    os.close(theirs)


@pytest.mark.lengthy
def test_top_outlives_its_broker(broker_process, lb, terminal):
    _, theirs, until_shown = terminal
    leave_behind(lb.bootstrap, "t", "g")
    top = lb.start("top", "--interval", "100ms", stdin=theirs, stdout=theirs)
    until_shown("1,100")
    broker_process.kill()
    until_shown("STALE")
    broker_process.start()
    with blocking.connect(lb.bootstrap) as client:
        client.reset_group("g", 423)
    until_shown(" 777")
    assert top.poll() is None


@pytest.mark.parametrize("ending", ["q", signal.SIGTERM])
def test_top_puts_the_terminal_back(lb, terminal, ending):
    ours, theirs, until_shown = terminal
    mode = termios.tcgetattr(theirs)
    top = lb.start("top", stdin=theirs, stdout=theirs)
    until_shown(" at 127.0.0.1")
    assert termios.tcgetattr(theirs) != mode
    os.write(ours, b"q") if ending == "q" else top.send_signal(ending)
    until_shown("\x1b[?25h\x1b[?1049l")
    assert (top.wait(30), top.stderr.read()) == (0 if ending == "q" else 143, "")
    assert termios.tcgetattr(theirs) == mode
