"""Stories of the consumer protocol that need a clock, a restart or a limit. The differential test has the others."""

import pytest

from logbroker.coordinators.groups import roster
from logbroker.coordinators.groups.consumer import membership, planning
from logbroker.wire.errors import ErrorCode as E
from tests.coordinators.members import Classic, Modern, partitions_in, settle
from tests.coordinators.story import DAY_S, ORDERS, REBALANCE_S, REFUNDS, SESSION_S

DEFAULT_SESSION_S = 45


def test_a_first_member_gets_a_large_topic_in_its_first_reply(story):
    story.catalog.put("orders", ORDERS, 10_000)
    assert len(partitions_in(story.beat("a", 0))) == 10_000


def test_heartbeats_are_quick_only_during_a_rebalance(story):
    a, b = Modern(story, "a"), Modern(story, "b")
    intervals = [member.step().value.heartbeat_interval_ms for member in (a, b, a, a, b, a)]
    assert intervals == [1000, 100, 100, 100, 1000, 1000]
    assert story.written == {}


@pytest.mark.parametrize(("fields", "session_s"), [({}, DEFAULT_SESSION_S), ({"lb_session_timeout_ms": 6000}, 6)])
def test_a_silent_member_is_removed_when_its_session_ends(story, fields, session_s):
    a, b = Modern(story, "a", **fields), Modern(story, "b")
    settle(story, a, b, pause_s=0)
    story.beat("a", a.epoch)
    story.restart()
    assert settle(story, b, rounds=session_s, pause_s=1) == [2]
    assert settle(story, b, rounds=1) == [4]
    assert a.step().error == E.UNKNOWN_MEMBER_ID


@pytest.mark.parametrize("restart", [False, True])
def test_a_member_that_beats_but_does_not_let_go_is_removed(story, restart):
    a, b = Modern(story, "a"), Modern(story, "b")
    a.step(), b.step(), a.step()
    if restart:
        story.restart()
    for _ in range(REBALANCE_S):
        assert story.beat("a", a.epoch, a.owned).error == E.NONE
        assert settle(story, b, rounds=1, pause_s=1) == [0]
    assert (story.members, settle(story, b, rounds=1)) == ({"b"}, [4])


def test_a_member_that_has_let_go_has_no_more_deadline_than_its_session(story):
    a, b = Modern(story, "a"), Modern(story, "b")
    assert settle(story, a, b, rounds=REBALANCE_S, pause_s=2) == [2, 2]
    assert a.epoch == 3


def test_sessions_start_afresh_after_a_pause_of_the_broker(story):
    story.beat("a", 0)
    story.now_s += 10 * DEFAULT_SESSION_S
    story.play(lambda group, turn: group.resume(turn))
    story.wait(DEFAULT_SESSION_S - 1)
    assert story.members == {"a"}


def test_a_lost_reply_is_made_good_and_an_older_epoch_is_fenced(story):
    a, b = Modern(story, "a"), Modern(story, "b")
    settle(story, a, b)
    b.stop()
    a.step(hears=False)
    story.restart()
    assert (a.step().value.member_epoch, len(a.owned)) == (4, 4)
    assert story.beat("a", 2, ()).error == E.FENCED_MEMBER_EPOCH


def test_a_static_member_s_partitions_wait_for_it_as_long_as_its_session(story):
    a, b = Modern(story, "a", instance="i"), Modern(story, "b")
    settle(story, a, b)
    had, epoch = a.owned, b.epoch
    assert Modern(story, "twin", instance="i").step().error == E.UNRELEASED_INSTANCE_ID
    a.stop(for_good=False)
    story.restart()
    again = Modern(story, "again", instance="i")
    assert settle(story, b, rounds=DEFAULT_SESSION_S - 1, pause_s=1) == [2]
    again.step()
    assert (again.owned, again.epoch) == (had, epoch)
    assert story.beat("a", epoch, instance_id="i").error == E.FENCED_INSTANCE_ID
    again.stop(for_good=False)
    assert settle(story, b, rounds=DEFAULT_SESSION_S + 1, pause_s=1) == [4]


def test_a_static_member_cannot_take_another_member_s_id(story):
    a, b = Modern(story, "a", instance="i"), Modern(story, "b")
    settle(story, a, b)
    a.stop(for_good=False)
    assert (story.beat("b", 0, instance_id="i").error, story.members) == (E.INVALID_REQUEST, {"a", "b"})


def test_a_pattern_follows_topics_as_they_come_grow_go_and_return(story):
    a = Modern(story, "a", (), subscribed_topic_regex="ref.*s")
    assert settle(story, a) == [0]
    story.catalog.put("refunds", REFUNDS, 1)
    story.catalog.put("refunds-old", b"x" * 16, 1)
    assert settle(story, a) == [1]
    story.catalog.put("refunds", REFUNDS, 2)
    story.restart()
    assert settle(story, a) == [2]
    assert story.play(lambda group, turn: group.delete_offsets(turn, [("refunds", REFUNDS, [0])])).value == {"refunds"}
    story.catalog.put("refunds", b"n" * 16, 1)
    settle(story, a)
    assert a.owned == {(b"n" * 16, 0)}
    story.catalog.remove("refunds")
    assert settle(story, a) == [0]


def test_other_topics_and_restarts_cause_no_rebalance(story):
    a = Modern(story, "a")
    a.step()
    story.catalog.put("refunds", REFUNDS, 1)
    story.restart()
    a.step()
    assert story.written == {}


@pytest.mark.parametrize(
    ("pattern", "reason"),
    [("(", "missing"), ("a" * 8193, "8192"), (r"\pL{900}", "too large"), ("a{1,9}" * 51, "50 counted")],
    ids=range(4),
)
def test_a_pattern_that_cannot_be_used_is_refused_with_the_reason(story, pattern, reason):
    answer = story.beat("a", 0, subscribed_topic_regex=pattern)
    assert (answer.error, story.group.exists) == (E.INVALID_REGULAR_EXPRESSION, False)
    assert reason in answer.message


def test_a_costly_pattern_is_matched_over_many_turns_and_a_restart_meanwhile_revokes_nothing(story):
    for number in range(40):
        story.catalog.put(f"{'x' * 200}{number}", number.to_bytes(16), 1)
    a = Modern(story, "a", (), subscribed_topic_regex=".{0,300}[0-9]")
    a.step()
    assert (story.state, a.owned) == ("Assigning", set())
    story.wait(5)
    assert (story.state, settle(story, a, rounds=1)) == ("Reconciling", [40])
    story.restart()
    assert (settle(story, a, rounds=50), a.epoch) == ([40], 2)


def test_members_that_come_while_a_plan_is_being_made_share_the_next(story, monkeypatch):
    monkeypatch.setattr(planning, "SLICE_US", 5)
    members = [Modern(story, name) for name in "abcd"]
    assert settle(story, *members, rounds=1, pause_s=0) == [0] * 4
    assert settle(story, *members) == [1] * 4


def test_a_member_s_change_stores_only_what_it_touches(story):
    story.catalog.put("orders", ORDERS, 200)
    settle(story, *(Modern(story, str(number)) for number in range(50)), rounds=5)
    story.beat("new", 0)
    assert sorted(key[0] for key in story.written) == [
        "consumer",
        "consumer-holding",
        "consumer-member",
        *["consumer-target"] * 4,  # Its own, and those of the three that give it a partition.
    ]


@pytest.mark.parametrize(
    ("module", "limit", "value"),
    [(membership, "MAX_MEMBERS", 1), (membership, "MAX_PATTERNS", 1), (roster, "MAX_MEMBERS_BYTES", 25)],
)
def test_a_full_group_refuses_newcomers_and_keeps_its_members(story, monkeypatch, module, limit, value):
    monkeypatch.setattr(module, limit, value)
    story.beat("a", 0, subscribed_topic_regex="x")
    assert (story.beat("b", 0, subscribed_topic_regex="y").error, story.written) == (E.GROUP_MAX_SIZE_REACHED, {})
    assert story.beat("a", 0, subscribed_topic_regex="y").error == E.NONE


def test_offsets_expire_a_week_after_the_last_member_left(story):
    a = Modern(story, "a", lb_session_timeout_ms=1_800_000)
    a.step()
    assert story.commit({(ORDERS, 0): 7}, "a", generation=a.epoch) == E.NONE
    settle(story, a, rounds=100, pause_s=1700)
    a.stop()
    story.restart()
    story.wait(7 * DAY_S - 1)
    assert story.offsets == {(ORDERS, 0): 7}
    story.wait(DAY_S)
    assert (story.group.exists, story.log) == (False, {})


@pytest.mark.parametrize("cooperative", [False, True])
def test_a_classic_group_takes_in_a_newcomer_and_is_classic_again_when_it_has_left(story, cooperative):
    old, new = Classic(story, cooperative=cooperative), Modern(story, "new")
    assert settle(story, old) == [4]
    assert settle(story, new, old) == [2, 2]
    new.stop()
    story.restart()
    assert story.state == "PreparingRebalance"
    assert (settle(story, old), story.state) == ([4], "Stable")


def test_classic_members_that_wait_at_an_upgrade_are_told_to_join_again(story):
    first, second = Classic(story), Classic(story)
    settle(story, first)
    settle(story, second)
    assert story.parked
    new = Modern(story, "new")
    new.step()
    assert not story.parked
    assert sorted(settle(story, first, second, new)) == [1, 1, 2]


def test_a_partition_between_two_cooperative_rounds_is_not_given_away_at_an_upgrade(story):
    old, new = Classic(story, cooperative=True), Modern(story, "new")
    settle(story, old)
    old.topics = ()
    assert (settle(story, old, rounds=3), old.told) == ([4], set())
    assert settle(story, new) == [0]
    assert settle(story, old, new) == [0, 4]


def test_a_sync_that_crosses_a_change_of_type_only_leads_to_another_join(story):
    eager, either, new = Classic(story), Classic(story, cooperative=True), Modern(story, "new")
    settle(story, eager)
    settle(story, either, rounds=2)
    while story.state != "CompletingRebalance":
        eager.step()
    new.step()
    assert story.sync(either.id, generation=2, protocol="range").error == E.REBALANCE_IN_PROGRESS
    new.stop()
    assert story.sync(either.id, generation=2, protocol="cooperative-sticky").error == E.REBALANCE_IN_PROGRESS


def test_a_refused_newcomer_leaves_a_classic_group_as_it_was(story, monkeypatch):
    monkeypatch.setattr(membership, "MAX_MEMBERS", 1)
    old = Classic(story)
    settle(story, old)
    assert (story.beat("new", 0).error, story.written) == (E.GROUP_MAX_SIZE_REACHED, {})
    assert story.heartbeat(old.id) == E.NONE


def test_a_classic_member_that_does_not_join_when_told_is_removed(story):
    old, new = Classic(story), Modern(story, "new")
    settle(story, old)
    for _ in range(REBALANCE_S):
        assert settle(story, new, rounds=1, pause_s=0) == [0]
        assert story.heartbeat(old.id, generation=old.generation) == E.REBALANCE_IN_PROGRESS
        story.wait(1)
    assert settle(story, new, rounds=1) == [4]


def test_a_classic_member_keeps_its_own_session_timeout(story):
    old, new = Classic(story), Modern(story, "new")
    settle(story, new, old, pause_s=0)
    assert settle(story, new, rounds=SESSION_S, pause_s=1) == [2]
    assert settle(story, new, rounds=1) == [4]


def test_a_classic_member_that_is_behind_can_still_commit_when_the_last_newcomer_leaves(story):
    quick, slow, new = Classic(story), Classic(story), [Modern(story, "a"), Modern(story, "b")]
    settle(story, *new, quick, slow)
    new[0].stop()
    settle(story, new[1], quick)
    new[1].stop()
    assert story.commit(dict.fromkeys(slow.owned, 7), slow.id, generation=slow.generation) == E.NONE
    assert sum(settle(story, quick, slow)) == 4
    assert [key for key in story.log if b"consumer" in key] == []
