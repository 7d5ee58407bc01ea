"""The checker of transactions passes a good history, and names each way in which one can be bad."""

import pytest

from tests.support.transaction_history import Entry, TransactionHistory, Write

IN, OTHER, OUT, TABLE = ("in", 0), ("in", 1), ("out", 0), ("table", 0)
A, B = Entry(0, b"a"), Entry(0, b"b")


def history_of(*transactions):
    history = TransactionHistory(compacted=["table"])
    for outcome, writes in transactions:
        (transaction := history.begin()).outcome = outcome
        for value, write in writes.items():
            history.write(transaction, value, write)
    return history


def kinds(problems):
    return {each.partition(":")[0] for each in problems} or {None}


@pytest.mark.parametrize(
    ("outcome", "first", "second", "problem"),
    [
        ("committed", [A], [B], None),
        ("in doubt", [A], [B], None),
        ("in doubt", [], [], None),
        ("aborted", [], [], None),
        ("open", [], [], None),
        ("aborted", [A], [B], "aborted read"),
        ("open", [A], [], "aborted read"),
        ("committed", [A], [], "torn transaction"),
        ("in doubt", [], [B], "torn transaction"),
        ("committed", [], [], "committed write lost"),
        ("committed", [A], [B, Entry(1, b"b")], "stored twice"),
        ("committed", [Entry(1, b"a")], [B], "moved"),
    ],
)
def test_the_final_logs(outcome, first, second, problem):
    history = history_of((outcome, {b"a": Write(IN, offset=0), b"b": Write(OTHER)}))
    assert kinds(history.problems({IN: first, OTHER: second})) == {problem}


@pytest.mark.parametrize(
    ("read", "problem"),
    [([A], None), ([Entry(4, b"c")], "reader misled"), ([A, A], "reader misled"), ([Entry(2, b"b")], "aborted read")],
)
def test_a_reader(read, problem):
    outcomes = {b"a": "committed", b"b": "in doubt", b"c": "committed"}
    history = history_of(*[(outcome, {value: Write(IN)}) for value, outcome in outcomes.items()])
    note = history.reader(IN)
    for entry in read:
        note(entry)
    assert kinds(history.problems({IN: [A, Entry(4, b"c")]})) == {problem}


def test_a_read_of_an_open_transaction_is_wrong_even_if_that_commits():
    history = history_of(("open", {b"a": Write(IN)}))
    history.reader(IN)(A)
    history.transactions[0].outcome = "committed"
    assert kinds(history.problems({IN: [A]})) == {"aborted read"}


@pytest.mark.parametrize(
    ("table", "problem"),
    [
        ([Entry(1, b"new", b"k")], None),
        ([Entry(0, b"old", b"k")], "committed write lost"),
        ([], "committed write lost"),
    ],
)
def test_compaction_may_remove_only_what_was_replaced(table, problem):
    writes = {b"a": Write(IN), b"old": Write(TABLE, b"k", offset=0), b"new": Write(TABLE, b"k", offset=1)}
    assert kinds(history_of(("committed", writes)).problems({IN: [A], TABLE: table})) == {problem}


@pytest.mark.parametrize(
    ("sources", "problem"),
    [([b"a"], None), ([], "never processed"), ([b"a", b"a"], "processed twice"), ([b"a", b"b"], "aborted read")],
)
def test_the_loop(sources, problem):
    outputs = {b"%d" % number: Write(OUT, source=source) for number, source in enumerate(sources)}
    history = history_of(("committed", {b"a": Write(IN)}), ("aborted", {b"b": Write(IN)}), ("committed", outputs))
    logs = {IN: [A], OUT: [Entry(*each) for each in enumerate(outputs)]}
    assert kinds(history.problems(logs, inputs="in")) == {problem}
