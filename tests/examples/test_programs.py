"""Each program in examples/, run as a user would, and held to what it claims."""

import re
import subprocess
import sys

import pytest

from tests.support.peers import ROOT

pytestmark = pytest.mark.lengthy


def run(program, *arguments):
    command = [sys.executable, ROOT / "examples" / program, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=100)
    assert (done.returncode, "Traceback" in done.stderr) == (0, False), done.stderr
    return done.stdout


def test_no_email_is_lost_or_sent_twice_and_the_hopeless_one_is_redriven():
    first, *rest = run("order_emails.py").splitlines()
    assert re.fullmatch(r"Sent 99 of 100 emails, though the outage refused [1-9]\d* tries\.", first)
    assert rest == [
        "Order 13 is dead after 5 attempts: RuntimeError: the mailbox of customer-13@example.org is full",
        "The mailbox has room again. Redriven: 1.",
        "Sent 100 emails for 100 orders.",
    ]


def test_the_waiting_room_keeps_its_rate_and_its_line():
    first, *places, last = run("waiting_room.py").splitlines()
    assert first == "The doors are shut, with 1500 ahead of you."
    ahead = [int(line.split()[0]) for line in places]
    assert ahead == sorted(ahead, reverse=True)
    assert any(0 < count < 1500 and "s to go" in line for count, line in zip(ahead, places, strict=True))
    number, took_s = re.fullmatch(r"You were number (\d+)\. Admitted 1501 in (.*) s\.", last).groups()
    assert int(number) > 1501 - 64  # The jobs that 64 workers take together start in any order.
    assert float(took_s) >= 3  # At 500 in any second, number 1501 belongs to the fourth.


def test_the_heavy_writer_delays_no_one_on_a_broker_of_ones_own(broker_process):
    output = run("feed.py", "--bootstrap", broker_process.bootstrap)
    posted = {who: int(count) for who, count in re.findall(r"(\w+) has posted; star's has reached (\d+)", output)}
    arrived = {who: int(count) for who, count in re.findall(r"have (\w+)'s post; star's has reached (\d+)", output)}
    assert list(arrived)[2:] == ["star"]
    for author in ("ada", "bo"):
        assert posted[author] >= 100
        # Only those of the star's jobs that the workers already had can go first.
        assert arrived[author] - posted[author] <= 100
    assert output.endswith("Wrote 3005 entries to 3004 timelines.\n")
