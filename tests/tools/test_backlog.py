import json

from tests.support.waiting import wait_until


def test_a_closed_queue_tells_producers_and_tickets_why(quick_lb, name):
    lb = quick_lb
    lb("queue", "create", name, "--max-waiting", 1)
    ticket = lb("queue", "put", name, "first").stdout.strip()
    assert "max-waiting=1" in lb("queue", "put", name, "second", status=1).stderr
    assert json.loads(lb("queue", "describe", name, "--json").stdout)["max_waiting"] == 1
    lb("queue", "set", name, "--unset", "max-waiting")
    lb("topic", "close", name, "--reason", "sold \x1b[31mout")
    for shown in (
        lb("queue", "put", name, "second", status=1).stderr,
        lb("queue", "position", name, ticket).stdout,
        lb("topic", "describe", name).stdout,
    ):
        assert "sold \\u001b[31mout" in shown
        assert "\x1b" not in shown
    lb("topic", "open", name)
    lb("queue", "put", name, "second")
    assert "blank" in lb("topic", "close", name, "--reason", " ", status=2).stderr


def test_describe_counts_what_was_dropped(quick_lb, name):
    quick_lb("topic", "create", name, "--set", "lb.backlog.max.records=1", "--set", "lb.backlog.policy=drop-oldest")
    for job in "abc":
        quick_lb("queue", "put", name, job)
    wait_until(lambda: "Dropped 2 unprocessed records" in quick_lb("topic", "describe", name).stdout, "the count")
