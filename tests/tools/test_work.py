"""`lb work` with real commands, processes and signals."""

import json
import os
import signal
import sys
from pathlib import Path

import pytest

import logbroker
from logbroker import blocking
from tests.support.waiting import wait_until

# Notes its start, waits for a file of its job's name, and notes its end. It gives up after a minute.
GATED = """job=$(cat); echo $$ > $job.pid; echo "$job $LB_JOB_ATTEMPT" >> started
for _ in $(seq 3000); do [ -e $job.go -o -e all.go ] && break; sleep 0.02; done; echo $job >> ended"""


@pytest.fixture
def client(lb):
    with blocking.connect(lb.bootstrap) as connected:
        yield connected


@pytest.fixture
def queue(client, name):
    return client.queue(name)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield tmp_path
    (tmp_path / "all.go").touch()


def lines(file):
    return Path(file).read_text().splitlines() if Path(file).exists() else []


def await_lines(file, count):
    wait_until(lambda: len(lines(file)) >= count, f"{count} lines in {file}")
    return lines(file)


def is_gone(pid_file):
    try:
        return Path(f"/proc/{lines(pid_file)[0]}/stat").read_text().rpartition(") ")[2][0] == "Z"
    except (FileNotFoundError, ProcessLookupError):
        return True


def attempts_of(queue):
    """Drains the queue."""
    seen = {}
    queue.work(lambda job: seen.update({job.value: job.attempt}), until_empty=True)
    return seen


def script(name, text):
    Path(name).write_text(text)
    Path(name).chmod(0o755)


def test_a_job_reaches_a_command_on_stdin_and_its_facts_in_variables(lb, name, queue, monkeypatch):
    monkeypatch.setenv("LB_JOB_KEY", "stale")
    queue.put("$(touch ran); ü", key="`touch ran` ü")
    queue.put(b"\x00\xff", key=b"a\x00\xff")
    queue.put({"n": [1, None]})
    queue.fan_out(None, ["fan"], key="\x1b[2J")
    queue.put("never run", key="k" * 200_000)
    show = (
        "import json, os, sys; facts = {k[7:]: v for k, v in os.environ.items() if k.startswith('LB_JOB_')};"
        "print(json.dumps([sys.stdin.buffer.read().hex(), sys.argv[1:], facts]))"
    )
    done = lb("work", name, "--until-empty", "--", sys.executable, "-S", "-c", show, "--help")
    stdins, arguments, facts = zip(*map(json.loads, done.stdout.splitlines()), strict=True)
    assert [*map(bytes.fromhex, stdins)] == ["$(touch ran); ü".encode(), b"\x00\xff", b'{"n":[1,null]}', b""]
    assert arguments == (["--help"],) * 4
    assert facts[2] == {"QUEUE": name, "ID": f"{name}:0:2", "ATTEMPT": "1", "MAX_ATTEMPTS": "5", "COUNT": "1"}
    assert [each.get("KEY") for each in facts] == ["`touch ran` ü", None, None, None]
    assert (facts[1]["KEY_HEX"], facts[3]["TARGET"]) == ("6100ff", "fan")
    assert ["LB_JOB_KEY" in letter.error for letter in queue.dead()] == [True]
    assert not Path("ran").exists()


def test_the_exit_status_decides_and_the_end_of_stderr_is_the_last_error(lb, name, client, queue):
    client.create_queue(name, attempts=2, retry_after=0)
    for job in ("exit 0", "seq 100000 >&2; exit 3", "echo bad input >&2; exit 65", "kill -9 $$"):
        queue.put(job)
    assert "\n50000\n" in lb("work", name, "--until-empty", "--", "sh").stderr
    failed, rejected, killed = sorted(queue.dead(), key=lambda letter: letter.origin.offset)
    assert (failed.attempts, rejected.attempts, killed.attempts) == (2, 1, 2)
    assert failed.error.startswith("CommandError: exit status 3: ")
    assert failed.error.endswith("\n99999\n100000")
    assert rejected.error == "Reject: exit status 65: bad input"
    assert killed.error == "CommandError: signal 9 (Killed)"


def test_stdout_is_the_result_of_a_call_up_to_a_limit(lb, name, queue):
    worker = lb.start("work", name, "--", "sh")
    assert queue.call("echo ü", timeout=30) == "ü\n"
    assert queue.call(r"printf '\377'", timeout=30) == b"\xff"
    assert len(queue.call("head -c 1000000 /dev/urandom", timeout=30)) == 1_000_000
    with pytest.raises(logbroker.JobError, match="over the 1,000,000 bytes"):
        queue.call("head -c 5000000 /dev/zero", timeout=30)
    with pytest.raises(logbroker.JobError, match="exit status 2: no"):
        queue.call("echo no >&2; exit 2", timeout=30)
    worker.terminate()
    assert (worker.wait(30), worker.stdout.read()) == (0, "")


def test_a_command_may_ignore_its_stdin_and_leave_children(lb, name, client, queue):
    queue.put(b"x" * 900_000)
    done = lb("work", name, "--until-empty", "--", "sh", "-c", "sleep 100 & echo $! > child.pid; printf done")
    assert (done.stdout, client.describe_queue(name).dead) == ("done", 0)
    wait_until(lambda: is_gone("child.pid"), "the child to be killed")


def test_lines_of_commands_that_run_together_stay_whole(lb, name, queue):
    queue.put("printf one-; touch one; until [ -e two ]; do sleep 0.01; done; echo whole")
    queue.put("until [ -e one ]; do sleep 0.01; done; echo two-whole; touch two")
    done = lb("work", name, "--workers", 2, "--until-empty", "--", "sh")
    assert sorted(done.stdout.split()) == ["one-whole", "two-whole"]


def test_a_command_that_cannot_start_costs_no_attempt(quick_lb, name, queue):
    queue.put("job")
    script("windows", "#!/bin/sh\r\ntrue\r\n")
    script("bare", "true\n")
    for program, why in (("no-such-program", "PATH"), ("./windows", r"'/bin/sh\r' is missing"), ("./bare", "no #!")):
        assert why in quick_lb("work", name, "--", program, status=1).stderr
    assert attempts_of(queue) == {"job": 1}


def test_a_command_that_vanishes_stops_the_worker_at_the_first_job(lb, name, client, queue):
    client.create_queue(name, retry_after=0)
    for job in "abcd":
        queue.put(job)
    script("once", "#!/bin/sh\nrm once\n")
    assert "cannot start ./once: No such file" in lb("work", name, "--", "./once", status=1).stderr
    assert attempts_of(queue) == {"b": 1, "c": 1, "d": 1}


def test_a_closed_stdout_stops_the_worker_and_loses_no_job(lb, name, client, queue):
    client.create_queue(name, retry_after=0)
    for job in "abc":
        queue.put(job)
    worker = lb.start("work", name, "--", "cat")
    worker.stdout.close()
    assert (worker.wait(30), worker.stderr.read()) == (1, "")
    assert attempts_of(queue) == {"a": 2, "b": 1, "c": 1}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda number: number.name)
def test_a_signal_to_the_whole_group_lets_running_jobs_finish_and_starts_no_more(lb, name, queue, number):
    for job in "abc":
        queue.put(job)
    worker = lb.start("work", name, "--workers", 2, "--", "sh", "-c", GATED, process_group=0)
    await_lines("started", 2)
    os.killpg(worker.pid, number)  # As a terminal does.
    assert "stopping after 2 running jobs" in worker.stderr.readline()
    Path("all.go").touch()
    assert worker.wait(30) == 0
    assert sorted(lines("ended")) == ["a", "b"]
    assert attempts_of(queue) == {"c": 1}


@pytest.mark.parametrize(("grace", "signals"), [("100ms", 1), ("1h", 2)])
def test_the_end_of_the_grace_or_a_second_signal_kills_the_command_and_releases_its_job(
    lb, name, client, queue, grace, signals
):
    client.create_queue(name, retry_after=0)
    queue.put("a")
    worker = lb.start("work", name, "--grace", grace, "--", "sh", "-c", f"trap '' TERM; {GATED}")
    await_lines("started", 1)
    worker.terminate()
    assert "stopping" in worker.stderr.readline()
    if signals == 2:
        worker.terminate()
    assert (worker.wait(30), is_gone("a.pid"), lines("ended")) == (0, True, [])
    assert attempts_of(queue) == {"a": 2}


def test_the_jobs_of_a_killed_worker_are_freed_at_once_and_the_attempt_counts(lb, name, client, queue):
    client.create_queue(name, visibility="1h", retry_after="1h")
    queue.put("a")
    worker = lb.start("work", name, "--", "sh", "-c", GATED)
    await_lines("started", 1)
    worker.kill()
    assert attempts_of(queue) == {"a": 2}


def test_a_job_may_run_longer_than_the_visibility_time_out(lb, name, client, queue):
    client.create_queue(name, visibility="2s")
    queue.put("echo $LB_JOB_ATTEMPT; sleep 3; echo done")
    assert lb("work", name, "--workers", 2, "--until-empty", "--", "sh").stdout == "1\ndone\n"


def test_it_grows_with_the_backlog_and_shrinks_after_it_and_says_so(lb, name, queue):
    for job in "abcdef":
        queue.put(job)
    worker = lb.start("work", name, "--workers", "1..4", "--", "sh", "-c", GATED)
    assert "note: grew to 4 workers\n" in iter(worker.stderr.readline, "")
    assert len(await_lines("started", 4)) == 4
    Path("all.go").touch()
    assert "note: shrank to 1 worker\n" in iter(worker.stderr.readline, "")
    assert sorted(await_lines("ended", 6)) == [*"abcdef"]


TASKS = """
import time, trio, logbroker

def plain(job):
    if job.attempt == 1:
        raise KeyError("\\x1b[2J")
    print("plain", job.value)

async def awaited(job):
    await trio.sleep(0)
    print("awaited", job.value)

def stuck(job):
    print("started")
    time.sleep(1000)

def needs_two(job, other): ...
def yields(job): yield
"""


@pytest.mark.parametrize("function", ["plain", "awaited"])
def test_a_function_is_found_in_the_current_folder(lb, name, client, queue, function, monkeypatch):
    monkeypatch.setenv("PYTHONSAFEPATH", "1")  # As under the `lb` script, where Python does not look there itself.
    Path("tasks.py").write_text(TASKS)
    client.create_queue(name, retry_after=0)
    queue.put({"n": 1})
    done = lb("work", name, f"tasks:{function}", "--until-empty")
    assert done.stdout == f"{function} {{'n': 1}}\n"
    assert ("tasks.py:6" in done.stderr) == (function == "plain")
    assert "\x1b" not in done.stderr


def test_a_second_signal_does_not_wait_for_a_plain_function(lb, name, client, queue):
    Path("tasks.py").write_text(TASKS)
    client.create_queue(name, retry_after=0)
    queue.put("a")
    worker = lb.start("work", name, "tasks:stuck", "--grace", "1h")
    assert worker.stdout.readline() == "started\n"
    worker.send_signal(signal.SIGINT)
    assert "stopping" in worker.stderr.readline()
    worker.send_signal(signal.SIGINT)
    assert (worker.wait(30), worker.stderr.read()) == (0, "")
    assert attempts_of(queue) == {"a": 2}


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ([], 2, "give either"),
        (["tasks:plain", "--", "cat"], 2, "give either"),
        (["cat"], 2, "a command goes after --"),
        (["tasks.py:plain"], 2, "as in tasks:plain"),
        (["--workers", "4..2", "tasks:plain"], 2, "such as 2..16"),
        (["absent:f"], 1, "there is no module absent"),
        (["broken:f"], 1, "No module named 'absent'\nSee FOLDER/broken.py, line 2."),
        (["tasks:absent"], 1, "tasks.py has no absent"),
        (["tasks:needs_two"], 1, "one argument"),
        (["tasks:yields"], 1, "yields"),
    ],
)
def test_a_mistake_gets_at_most_two_lines(quick_lb, folder, monkeypatch, arguments, status, message):
    monkeypatch.syspath_prepend(folder)  # So that the path is put back afterwards.
    monkeypatch.delitem(sys.modules, "tasks", raising=False)
    Path("tasks.py").write_text(TASKS)
    Path("broken.py").write_text("\nimport absent\n")
    said = quick_lb("work", "q", *arguments, status=status).stderr
    assert message.replace("FOLDER", str(folder)) in said
    assert len(said.splitlines()) <= 2
