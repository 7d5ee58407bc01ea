"""`lb produce` and `lb queue put`, when the broker turns some of their lines away."""

import re

import pytest

from logbroker import blocking


@pytest.mark.parametrize("command", [["produce"], ["queue", "put"]])
def test_a_refusal_is_two_lines_with_the_count_of_what_was_stored(lb, name, command):
    with blocking.connect(lb.bootstrap) as client:
        client.create_queue(name)
        client.configure_topic(name, {"lb.backlog.max.records": 30})
        cause, advice = lb(*command, name, stdin="a line\n" * 100, status=1).stderr.splitlines()
        stored = sum(partition.end_offset for partition in client.describe_topic(name).partitions)
    assert re.fullmatch(rf"error: stdin: line \d+: .*backlog full.* \({stored} (records were|jobs) stored\)", cause)
    assert 1 < stored <= 30
    assert "lb lag" in advice
