"""`lb queue`, against a real broker."""

import json
from random import Random

import pytest

import logbroker
from logbroker import blocking
from logbroker.tools.terminal import spell_duration


def rows(done):
    return [line.split() for line in done.stdout.splitlines()]


def test_a_queue_is_created_changed_and_deleted(quick_lb, name):
    high, low = f"{name}-high", f"{name}-low"
    quick_lb(
        "queue", "create", name, "--topic", high, "--topic", low, "--attempts", 3, "--retry-after", "90s", "--rate", 7
    )
    assert "lb queue set" in quick_lb("queue", "create", name, status=1).stderr
    quick_lb("queue", "put", name, "backfill", "--topic", low)
    quick_lb("queue", "set", name, "--visibility", "500ms", "--match", "#", "--unset", "rate")
    shown = rows(quick_lb("queue", "describe", name))
    for row in ([low, "0", "1", "0", "0"], ["topics", f"{high},{low}"], ["attempts", "3"], ["retry-after", "1m30s"]):
        assert row in shown
    for row in (["visibility", "0.5s"], ["match", "#"], ["rate", "-"], ["dead-letter", f"{name}.dead"]):
        assert row in shown
    assert [name, "1", "0", "0", "0", "0"] in rows(quick_lb("queue", "list"))

    assert f"take {low} out" in quick_lb("queue", "set", name, "--topic", high, status=1).stderr
    assert "--yes" in quick_lb("queue", "delete", name, status=1).stderr
    assert json.loads(quick_lb("queue", "describe", name, "--json").stdout)["topics"] == [high, low]
    quick_lb("queue", "delete", name, "--yes")
    assert "See `lb queue list`" in quick_lb("queue", "describe", name, status=1).stderr


def test_lines_become_jobs_in_order_and_their_tickets_have_places(lb, quick_lb, name):
    lines = ['{"n": 1.10}', "[1, 2]", "[INFO] text", "007", *(f"job {number}" for number in range(2000))]
    tickets = lb("queue", "put", name, "--key", "k", stdin="\n\n".join(lines)).stdout.split()
    assert tickets == [f"{name}:0:{offset}" for offset in range(len(lines))]
    with blocking.connect(lb.bootstrap) as client, client.replay(name) as replay:
        records = list(replay)
    assert [record.raw_value.decode() for record in records] == lines
    assert [record.value for record in records[:4]] == [{"n": 1.1}, [1, 2], "[INFO] text", "007"]
    assert {record.key for record in records} == {"k"}
    assert rows(quick_lb("queue", "position", name, tickets[1500]))[1] == ["waiting", "1500", "-"]


def test_every_line_is_delayed(lb, quick_lb, name):
    for ticket in lb("queue", "put", name, "--delay", "1h", stdin="one\ntwo\n").stdout.split():
        place = json.loads(quick_lb("queue", "position", name, ticket, "--json").stdout)
        assert place["state"] == "delayed"
        assert 3000 < place["wait_s"] <= 3600


@pytest.mark.parametrize(
    ("bad", "why"), [('{"n": oops}', "--text"), (Random(0).randbytes(2**20).hex(), "max.message.bytes")], ids=len
)
def test_a_bad_line_is_named_and_the_tickets_show_what_was_stored(lb, name, bad, why):
    done = lb("queue", "put", name, stdin=f"one\ntwo\n{bad}\n", status=1)
    assert done.stdout.split() == [f"{name}:0:0", f"{name}:0:1"]
    assert "line 3" in done.stderr
    assert "(2 jobs stored)" in done.stderr
    assert why in done.stderr


def test_dead_letters_are_shown_safely_and_sent_back(lb, quick_lb, name):
    def reject(job):
        raise logbroker.Reject("no\x1b[2J\nway\x9b")

    with blocking.connect(lb.bootstrap) as client:
        queue = client.queue(name)
        for value in ("bell\x07\x9b", {"long": "x" * 5000}, b"\xff\x1b"):
            queue.put(value)
        queue.work(reject, until_empty=True)
    table = quick_lb("queue", "dead", name)
    assert table.stdout.replace("\n", "").isprintable()
    assert rows(table)[1] == [f"{name}:0:0", "1", "Reject:", r"no\u001b[2J\u000away\u009b", r"bell\u0007\u009b"]
    assert [len(line) < 400 for line in table.stdout.splitlines()] == [True] * 4

    assert quick_lb("queue", "redrive", name, "-n", 1).stdout == f"Sent 1 job back to queue {name}.\n"
    printed = quick_lb("queue", "dead", name, "--json").stdout
    assert printed.replace("\n", "").isprintable()
    long, raw = map(json.loads, printed.splitlines())
    assert (long["origin"], long["attempts"], long["value"]) == (f"{name}:0:1", 1, {"long": "x" * 5000})
    assert (raw["error"], raw["value_base64"]) == ("Reject: no\x1b[2J\nway\x9b", "/xs=")
    assert [row[0] for row in rows(quick_lb("queue", "dead", name, "--all", "-n", 1))] == ["ORIGIN", f"{name}:0:0"]


def test_group_commands_point_to_lb_queue(quick_lb, name):
    quick_lb("queue", "create", name)
    for action, *rest in (["describe"], ["delete", "-y"], ["reset", "--to", "latest", "--topic", name, "-y"]):
        assert "lb queue" in quick_lb("group", action, name, *rest, status=1).stderr
    quick_lb("queue", "describe", name)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["create", "q", "--visibility", "30"], 2, "not a duration"),
        (["create", "q", "--visibility", "1ms"], 1, "100"),
        (["create", "a b"], 1, "letters, digits"),
        (["set", "q"], 2, "give a setting"),
        (["set", "q", "--unset", "speed"], 2, "not one of attempts"),
        (["position", "q", "7"], 2, "emails:0:42"),
        (["put", "q", "{oops"], 1, "--text"),
        (["redrive", "no-such-queue"], 1, "lb queue list"),
    ],
)
def test_a_mistake_gets_at_most_two_lines(quick_lb, arguments, status, message):
    said = quick_lb("queue", *arguments, status=status).stderr
    assert message in said
    assert len(said.splitlines()) <= 2


@pytest.mark.parametrize(("seconds", "text"), [(0, "0s"), (0.001, "0.001s"), (59.999, "59.999s"), (90000, "1d1h")])
def test_a_duration_is_spelled_as_a_flag_takes_it(seconds, text):
    assert spell_duration(seconds) == text
