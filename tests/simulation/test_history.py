"""The checker passes a good history, and names each way in which one can be bad."""

import pytest

from tests.support.history import History

LOG = {0: "a", 1: "b"}


@pytest.fixture
def history():
    """Of "a" and "b", which were acknowledged, "doubtful", and "refused"."""
    history = History()
    for value in ("a", "b", "doubtful", "refused"):
        history.sent("p", "producer", value)
    history.acknowledged("a", 0)
    history.acknowledged("b", 1)
    history.refused("refused")
    history.read("p", 0, "a")
    return history


def fails(history, words, log=LOG, offsets=None):
    with pytest.raises(AssertionError, match=words):
        history.check({"p": log}, offsets)


@pytest.mark.parametrize(
    ("log", "words"),
    [
        ({0: "a"}, "lost: 'b' was acknowledged"),
        ({1: "b"}, "lost: 'a'"),
        ({0: "b", 1: "a"}, "lost: 'a'"),
        (LOG | {2: "b"}, "duplicated: 'b'"),
        (LOG | {2: "doubtful", 3: "doubtful"}, "duplicated: 'doubtful'"),
        (LOG | {2: "refused"}, "refused but stored"),
        (LOG | {2: "stray"}, "never sent"),
    ],
)
def test_a_wrong_log(history, log, words):
    history.check({"p": LOG})
    history.check({"p": LOG | {2: "doubtful"}})
    fails(history, words, log)


def test_records_out_of_their_order_of_sending(history):
    history.sent("p", "producer", "last")
    history.acknowledged("last", 2)
    history.acknowledged("doubtful", 3)
    fails(history, "reordered: 'last'", LOG | {2: "last", 3: "doubtful"})


def test_a_record_that_was_read_and_is_gone(history):
    history.read("p", 2, "doubtful")
    fails(history, "lost: 'doubtful' was read")


def test_an_offset_with_two_values_even_if_it_is_trimmed(history):
    history.read("p", 0, "doubtful")
    history.may_trim("p", 2)
    fails(history, "two values: offset 0", {})


def test_a_trim_excuses_only_what_lies_before_it(history):
    history.may_trim("p", 1)
    history.out_of_range("p", 0)
    history.check({"p": {1: "b"}})
    fails(history, "lost: 'b'", {})
    history.out_of_range("p", 1)
    fails(history, "wrongly out of range")


def test_a_loss_excuses_only_what_was_sent_before_it(history):
    history.may_lose("p")
    history.sent("p", "producer", "later")
    history.acknowledged("later", 0)
    history.check({"p": {0: "later"}})
    fails(history, "lost: 'later'", {})


def test_a_commit_that_is_not_kept(history):
    history.committing("g", "p", 2)
    history.committing("g", "p", 1)()
    history.check({"p": LOG}, {("g", "p"): 1})
    fails(history, "commit lost", offsets={("g", "p"): 0})
    fails(history, "commit lost")


def test_a_group_that_went_back_and_caught_up_again(history):
    for offset in (2, 1, 2):
        history.committing("g", "p", offset)()
    fails(history, "went back from 2 to 1", offsets={("g", "p"): 2})


def test_a_commit_beyond_what_the_group_handled(history):
    history.handled("g", "p", 0)
    history.check({"p": LOG}, {("g", "p"): 1})
    fails(history, "skipped: group g committed 2 in p, but never had 1", offsets={("g", "p"): 2})
