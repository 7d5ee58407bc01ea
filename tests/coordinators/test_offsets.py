"""Who may commit, and how long offsets and groups last."""

import math

from logbroker.coordinators.groups.group import Group
from logbroker.coordinators.groups.limits import SWEEP_DELAY_S
from logbroker.wire.codec import encode
from logbroker.wire.errors import ErrorCode as E
from logbroker.wire.messages.consumer_protocol import Subscription
from tests.coordinators.story import DAY_S, ORDERS, REFUNDS, SESSION_S

BOTH = {(ORDERS, 0): 1, (REFUNDS, 0): 2}


def delete_both(story):
    return story.play(
        lambda group, turn: group.delete_offsets(turn, [("orders", ORDERS, [0]), ("refunds", REFUNDS, [0])])
    )


def test_a_commit_with_no_generation_is_taken_only_while_the_group_is_empty(story):
    assert story.commit({(ORDERS, 0): 1}) == E.NONE
    (member,) = story.form(None)
    assert story.commit({(ORDERS, 0): 2}) == E.UNKNOWN_MEMBER_ID
    assert story.offsets == {(ORDERS, 0): 1}
    story.leave(member)
    assert story.commit({(ORDERS, 0): 3}) == E.NONE
    story.restart()
    assert story.offsets == {(ORDERS, 0): 3}


def test_a_commit_with_a_generation_creates_no_group(story):
    assert story.commit(BOTH, "member", generation=1) == E.GROUP_ID_NOT_FOUND
    assert not story.group.exists


def test_members_commit_as_a_rebalance_starts_but_not_once_the_generation_has_moved(story):
    (member,) = story.form(None)
    story.join()
    assert story.commit({(ORDERS, 0): 1}, member) == E.NONE
    story.join(member)
    assert story.commit({(ORDERS, 0): 2}, member, generation=1) == E.ILLEGAL_GENERATION
    assert story.commit({(ORDERS, 0): 2}, member) == E.REBALANCE_IN_PROGRESS
    assert story.offsets == {(ORDERS, 0): 1}


def test_a_commit_counts_as_a_heartbeat(story):
    (member,) = story.form(None)
    for _ in range(3):
        story.wait(SESSION_S - 1)
        assert story.commit(BOTH, member) == E.NONE


def test_offsets_last_while_there_are_members_and_for_a_week_after(story):
    (member,) = story.form(None, session_s=1800)
    story.commit(BOTH, member)
    for _ in range(8 * DAY_S // 1500):
        story.wait(1500)
        assert story.heartbeat(member) == E.NONE
    story.leave(member)
    story.wait(4 * DAY_S)
    story.restart()
    story.wait(3 * DAY_S - 1)
    assert story.offsets == BOTH
    story.wait(1)
    assert (story.group.exists, story.log, story.group.deadline_s) == (False, {}, math.inf)


def test_without_members_each_offset_lasts_a_week_from_its_own_commit(story):
    story.commit(BOTH)
    story.wait(2 * DAY_S)
    story.commit({(ORDERS, 0): 5})
    story.wait(5 * DAY_S)
    assert story.offsets == {(ORDERS, 0): 5}


def test_a_broker_that_was_down_for_weeks_gives_members_time_to_return(story):
    story.commit(BOTH)
    story.now_s += 30 * DAY_S
    story.restart()
    story.wait(SWEEP_DELAY_S - 1)
    (member,) = story.form(None)
    story.keep_alive(5, member)
    assert story.offsets == BOTH


def test_an_old_client_chooses_its_own_retention(story):
    story.commit({(ORDERS, 0): 1}, retention_ms=1000 * DAY_S)
    story.commit({(REFUNDS, 0): 2}, retention_ms=30_000 * DAY_S)
    story.wait(20 * DAY_S)
    assert story.offsets == {(REFUNDS, 0): 2}


def test_an_empty_group_with_no_offsets_goes_soon(story):
    story.form(None)
    story.wait(SESSION_S + SWEEP_DELAY_S - 1)
    assert story.group.exists
    story.wait(1)
    assert (story.group.exists, story.log) == (False, {})


def test_only_an_empty_group_can_be_deleted_and_nothing_of_it_stays(story):
    (member,) = story.form(None)
    story.commit(BOTH, member)
    assert story.play(Group.delete).error == E.NON_EMPTY_GROUP
    story.leave(member)
    assert [story.play(Group.delete).error, story.play(Group.delete).error] == [E.NONE, E.GROUP_ID_NOT_FOUND]
    assert story.log == {}


def test_offsets_of_a_topic_that_members_read_cannot_be_deleted(story):
    from_a_newer_client = b"\x00\x09" + encode(Subscription(["orders"]), 3, False) + b"more"
    (member,) = story.form(None, protocols={"range": from_a_newer_client})
    story.commit(BOTH, member)
    assert delete_both(story).value == {"orders"}
    story.restart()
    assert story.offsets == {(ORDERS, 0): 1}


def test_no_offset_can_be_deleted_under_members_whose_topics_are_unknown(story):
    (member,) = story.form(None, protocols={"range": b"?"})
    assert delete_both(story).value == {"orders", "refunds"}
    story.leave(member)
    story.form(None, kind="connect")
    assert delete_both(story).error == E.NON_EMPTY_GROUP


def test_the_offsets_of_a_deleted_topic_are_dropped(story):
    story.commit(BOTH)
    story.play(lambda group, turn: group.keep_topics(turn, {REFUNDS}))
    story.restart()
    assert story.offsets == {(REFUNDS, 0): 2}
