"""`lb demo`, scaled down. `python -m bench.wind` holds the full size to its targets."""

import json
import os
import pty
import re
import signal
import subprocess
import urllib.request

import psutil
import pytest
from msgspec.structs import replace

from bench.wind import verdicts
from logbroker.tools.wind.play import Figures
from logbroker.tools.wind.readings import Tally, reading
from tests.support.process import LB
from tests.support.waiting import wait_until


@pytest.fixture
def start_demo(tmp_path):
    started = []

    def start(*arguments, stdout=subprocess.PIPE):
        environment = os.environ | {"TMPDIR": str(tmp_path), "LB_ETCD": "not even a URL"}
        command = [*LB, "demo", *arguments]
        started.append(subprocess.Popen(command, stdout=stdout, stderr=subprocess.PIPE, text=True, env=environment))
        return started[-1]

    yield start
    for demo in started:
        with demo:
            demo.kill()


def read_until(stream, words):
    lines = []
    for line in stream:
        lines.append(line)
        if words in line:
            return "".join(lines)
    raise AssertionError(f"no {words!r} in {lines}")


def have_ended(processes):
    def has_ended(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return all(map(has_ended, processes))


def test_a_reading_is_200_bytes_of_json():
    for farm, number in (1, 0), (19, 431_999):
        assert len(reading(farm, number)) == 200
        assert json.loads(reading(farm, number))["number"] == number


def test_a_reading_written_twice_does_not_hide_one_that_is_lost():
    tally = Tally()
    for farm, number in (1, 0), (1, 2), (1, 2), (2, 0):
        tally.note(reading(farm, number))
    assert (tally.written, tally.repeated) == (3, 1)
    assert tally.lost({1: 3, 2: 1}) == 1
    assert tally.lost({1: 4, 2: 1, 3: 2}) == 4


@pytest.mark.parametrize(
    "miss",
    [
        {"lost": 1},
        {"peak_backlog": 250_000},
        {"peak_backlog": 270_000},
        {"oldest_live_s": 1},
        {"live_ack_median_ms": 2},
        {"live_ack_p99_ms": 10},
    ],
)
def test_the_benchmark_notices_each_miss(miss):
    good = Figures(433_600, 433_600, 0, 0, 259_800, 34.6, 86.7, 0.2, 1600, 1.5, 6)
    assert all(verdicts(good, 1).values())
    assert list(verdicts(replace(good, **miss), 1).values()).count(False) == 1


@pytest.mark.parametrize("scale", ["0", "-1", "2", "nan"])
def test_a_scale_out_of_range_is_refused(quick_lb, scale):
    assert "above 0, and at most 1" in quick_lb("demo", f"--scale={scale}", status=2).stderr


@pytest.mark.lengthy
def test_every_reading_is_written_and_nothing_is_left(start_demo, tmp_path):
    demo = start_demo("--scale", "0.01", "--json")
    stdout, stderr = demo.communicate(timeout=100)
    assert demo.returncode == 0, stderr
    figures = json.loads(stdout)
    assert figures["sent"] == figures["written"] == 4320 + 18 + figures["live_acks"]
    assert figures["lost"] == 0
    assert "The console is at http://127.0.0.1:" in stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.lengthy
def test_on_a_terminal_the_console_stays_until_ctrl_c(start_demo, tmp_path):
    ours, theirs = pty.openpty()
    demo = start_demo("--scale", "0.001", stdout=theirs)
    os.close(theirs)
    with open(ours) as screen:
        said = read_until(screen, "until Ctrl-C")
        assert re.search(r"Lost +0\n", said)
        with urllib.request.urlopen(re.search(r"http://\S+", said)[0] + "/v1/topics") as reply:
            assert b"readings.backfill" in reply.read()
        demo.send_signal(signal.SIGINT)
        assert demo.wait(30) == 0
    assert not list(tmp_path.iterdir())


@pytest.mark.lengthy
@pytest.mark.parametrize("victim", ["demo", "broker"])
def test_nothing_outlives_a_kill(start_demo, tmp_path, victim):
    demo = start_demo()
    read_until(demo.stdout, "wind farms")
    family = psutil.Process(demo.pid).children(recursive=True)
    (broker,) = [each for each in family if "serve" in each.cmdline()]
    assert len(family) == 3
    assert list(tmp_path.iterdir())
    (demo if victim == "demo" else broker).kill()
    wait_until(lambda: have_ended(family), "the demo's children to end")
    assert not list(tmp_path.iterdir())
    if victim == "broker":
        assert demo.wait(30) == 1
        assert "error: the demo's broker stopped unexpectedly" in demo.stderr.read()
