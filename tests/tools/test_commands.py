"""`lb` in real processes, against a real broker."""

import json
import logging
import os
import pty
import re
import signal
import socket
import subprocess
import sys

import pytest
import trio

import logbroker
from logbroker.tools import session
from tests.support.waiting import wait_until


def ask(lb, call):
    """A look at the broker that is quicker than another `lb`."""

    async def connected():
        async with logbroker.connect(lb.bootstrap) as client:
            return await call(client)

    return trio.run(connected)


def end_offset(lb, topic):
    return ask(lb, lambda client: client.describe_topic(topic)).partitions[0].end_offset


def test_load_by_key_share_in_a_group_and_replay_after_a_restart(lb, broker_process, tmp_path):
    flights = [{"date": f"2001/01/{n % 28 + 1:02} 06:55", "delay": n, "origin": f"A{n % 40}"} for n in range(3000)]
    (tmp_path / "flights.json").write_text(json.dumps(flights))
    lb("topic", "create", "flights", "-p", 4)
    outputs = [tmp_path / "one", tmp_path / "two"]
    members = []
    for output in outputs:
        with output.open("w") as stdout:
            members.append(lb.start("consume", "flights", "--group", "g", "--follow", stdout=stdout))

    async def owners(client):
        offsets = (await client.describe_group("g")).offsets if await client.list_groups() else []
        return {offset.member for offset in offsets} - {None}

    wait_until(lambda: len(ask(lb, owners)) == 2, "both members to have partitions")
    loaded = lb("produce", "flights", tmp_path / "flights.json", "--key-field", "origin", "--time-field", "date")
    assert loaded.stdout == "Stored 3,000 records in flights.\n"
    wait_until(lambda: sum(output.read_text().count("\n") for output in outputs) >= 3000, "every record")
    for member, stop in zip(members, (signal.SIGINT, signal.SIGTERM), strict=True):
        member.send_signal(stop)
    assert [(member.wait(30), member.stderr.read()) for member in members] == [(130, ""), (143, "")]
    one, two = ([json.loads(line) for line in output.read_text().splitlines()] for output in outputs)
    assert sorted(one + two, key=lambda flight: flight["delay"]) == flights
    assert min(len(one), len(two)) > 0
    assert not {flight["origin"] for flight in one} & {flight["origin"] for flight in two}

    broker_process.kill()
    broker_process.start()
    assert lb("consume", "flights", "--group", "g").stdout == ""
    replayed = [json.loads(line) for line in lb("consume", "flights", "--group", "new", "--json").stdout.splitlines()]
    replayed.sort(key=lambda record: record["value"]["delay"])
    assert [record["value"] for record in replayed] == flights
    assert (replayed[1]["key"], replayed[1]["timestamp"]) == ("A1", "2001-01-02T06:55:00.000Z")
    window = lb("consume", "flights", "--from", "2001-01-02", "--until", "2001-01-03", "--key", "A1").stdout
    assert [json.loads(line)["delay"] for line in window.splitlines()] == list(range(1, 3000, 280))


def test_members_that_stop_at_the_end_read_each_record_once_between_them(lb, name, tmp_path):
    ask(lb, lambda client: client.create_topic(name, partitions=4))
    lines = [f"line {n}" for n in range(40_000)]
    lb("produce", name, stdin="\n".join(lines))
    # The first stays in the middle of its output, for as long as nothing reads the pipe.
    first = lb.start("consume", name, "--group", name)
    start = os.read(first.stdout.fileno(), 1).decode()
    with (tmp_path / "second").open("w") as stdout:
        second = lb.start("consume", name, "--group", name, stdout=stdout)
    wait_until(lambda: len(ask(lb, lambda client: client.describe_group(name)).members) == 2, "the second member")
    printed = start + first.communicate(timeout=60)[0]
    assert (first.returncode, second.wait(60)) == (0, 0)
    assert sorted((printed + (tmp_path / "second").read_text()).splitlines()) == sorted(lines)


def test_topic_commands(lb, name):
    lb("topic", "create", name, "--set", "retention.ms=2d")
    assert lb("topic", "set", name, "retention.bytes=1GiB").stdout == "Set retention.bytes to 1073741824.\n"
    lb("produce", name, stdin="a\nb\nc\n")
    lb("topic", "grow", name, "-p", 2)
    trimmed = lb("topic", "trim", name, "--before", 2, "--partition", 0, "--yes", "--json")
    assert json.loads(trimmed.stdout) == [{"partition": 0, "start_offset": 2}]
    rows = [line.split() for line in lb("topic", "describe", name).stdout.splitlines()]
    assert [row[-2:] for row in rows[:3]] == [["START", "END"], ["2", "3"], ["0", "0"]]
    assert ["retention.ms", "172800000", "topic"] in rows
    assert {"name": name, "partitions": 2, "replicas": 1} in json.loads(lb("topic", "list", "--json").stdout)

    gap = lb("consume", name, "--from", 0, status=1)
    assert gap.stdout == "c\n"
    assert "offset 0: the records from here to offset 1 were removed" in gap.stderr
    assert lb("topic", "delete", name, status=1).stderr.endswith("Pass --yes to go ahead.\n")
    lb("topic", "delete", name, "--yes")
    assert lb("consume", name, status=1).stderr.startswith(f"error: topic {name} does not exist\nSee `lb topic list`")


def test_group_commands(lb, name):
    group = f"[red]{name}\x1b[2J"
    lb("produce", name, stdin="a\nb\nc\n")
    assert lb("consume", name, "--group", group, "-n", 2).stdout == "a\nb\n"
    assert f"[red]{name}\\u001b[2J" in lb("group", "list").stdout
    assert lb("group", "describe", group).stdout.splitlines()[-1].split() == [name, "0", "2", "3", "1", "-"]
    reset = lb("group", "reset", group, "--to", 1, "--yes", "--json")
    assert json.loads(reset.stdout) == [{"topic": name, "partition": 0, "old": 2, "new": 1}]
    resumed = lb("consume", name, "--group", group, "--from", "earliest")
    assert (resumed.stdout, "not from --from" in resumed.stderr) == ("b\nc\n", True)
    lb("group", "delete", group, "--yes")
    assert f"group [red]{name}\\u001b[2J does not exist" in lb("group", "describe", group, status=1).stderr


@pytest.mark.parametrize(("answer", "status"), [("n", 1), ("y", 0)])
def test_deleting_asks_on_a_terminal(lb, name, answer, status):
    ask(lb, lambda client: client.create_topic(name))
    keyboard, terminal = pty.openpty()
    child = lb.start("topic", "delete", name, stdin=terminal)
    os.write(keyboard, f"{answer}\n".encode())
    assert child.wait(60) == status
    os.close(keyboard)
    os.close(terminal)
    assert f"Delete topic {name} and all its records?" in child.stderr.read()
    assert (name in [topic.name for topic in ask(lb, lambda client: client.list_topics())]) == (answer == "n")


def test_a_pipe_is_stored_as_it_comes_and_ctrl_c_says_how_much(lb, name):
    ask(lb, lambda client: client.create_topic(name))
    child = lb.start("produce", name)
    print('{"n": 1}', file=child.stdin, flush=True)
    wait_until(lambda: end_offset(lb, name) == 1, "the first line to be stored")
    child.send_signal(signal.SIGINT)
    assert (child.wait(30), child.stderr.read()) == (130, "note: interrupted (1 record was stored)\n")


def test_bad_input_names_its_line_and_what_was_stored(lb, name, tmp_path):
    text = '{"n": 1}\n{"n": 2}\n{"n": oops}\n{"n": 4}\n'
    (tmp_path / "in.jsonl").write_text(text)
    from_file = lb("produce", name, tmp_path / "in.jsonl", status=1).stderr
    assert from_file.startswith(f"error: {tmp_path}/in.jsonl: line 3: this is not valid JSON")
    assert from_file.endswith("(0 records were stored)\n")
    from_pipe = lb("produce", name, stdin=text, status=1).stderr
    assert from_pipe.startswith(f"note: created topic {name}\nerror: stdin: line 3: ")
    assert from_pipe.endswith("(2 records were stored)\n")
    assert end_offset(lb, name) == 2


def test_a_refused_record_names_its_line(lb, name):
    ask(lb, lambda client: client.create_topic(name, settings={"max.message.bytes": 1000}))
    error = lb("produce", name, stdin=f"small\n{os.urandom(2000).hex()}\n", status=1).stderr
    assert error.startswith("error: stdin: line 2: a record was not stored")
    assert "(1 record was stored)\nRaise the limit" in error


def test_a_closed_pipe_ends_the_command_quietly(lb, name):
    lb("produce", name, stdin="a line\n")
    child = lb.start("consume", name, "--follow")
    child.stdout.close()
    assert (child.wait(30), child.stderr.read()) == (1, "")


def test_with_no_broker_it_says_how_to_get_one(lb):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        cause, advice = lb("topic", "list", "--bootstrap", address, status=1).stderr.splitlines()
    assert cause == f"error: cannot reach {address}: connection refused"
    assert "lb serve" in advice


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("topc", 2, "Did you mean 'topic', 'top'?"),
        ("consume t --from yesterday", 2, "'yesterday' is not earliest, latest"),
        ("consume t --group g --key k", 2, "--group cannot go with"),
        ("topic create t --set retention.bytes=lots", 2, "not a size"),
        ("topic list --bootstrap http://x", 2, "not a broker's address"),
        ("produce t no-such-file.csv", 1, "no-such-file.csv: No such file"),
    ],
)
def test_a_mistake_gets_at_most_two_lines(lb, arguments, status, message):
    lines = lb(*arguments.split(), status=status).stderr.splitlines()
    assert lines[0].startswith("error: ")
    assert message in lines[0]
    assert len(lines) <= 2


def test_the_clients_warnings_are_escaped_too(lb, capsys):
    async def warn(_):
        logging.getLogger("logbroker.client").warning("group %s moved on", "\x1b[2J")

    session.run(lb.bootstrap, "20s", warn)
    assert capsys.readouterr().err == "warning: group \\u001b[2J moved on\n"


@pytest.mark.parametrize(
    ("arguments", "closing"), [("topic list", ">&-"), ("topic delete t", "<&-"), ("produce t", "<&-")]
)
def test_a_closed_standard_stream_is_one_clear_error(lb, arguments, closing):
    script = f'"$0" -m logbroker.tools {arguments} --bootstrap {lb.bootstrap} {closing}'
    done = subprocess.run(["sh", "-c", script, sys.executable], capture_output=True, text=True, timeout=60, check=False)
    assert done.returncode == 1
    assert re.fullmatch(r"error: .*(is closed|no terminal.*\n.*)\n", done.stderr)
