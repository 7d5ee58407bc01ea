"""Joining, syncing and leaving, and what happens to those who fail to."""

import pytest

from logbroker.coordinators.groups import classic, roster
from logbroker.coordinators.groups.group import Group
from logbroker.wire.errors import ErrorCode as E
from tests.coordinators.story import REBALANCE_S, SESSION_S


def test_the_first_member_starts_at_once(story):
    joined = story.join().value
    assert (joined.generation_id, joined.leader, joined.protocol_name) == (1, joined.member_id, "range")
    assert [(member.member_id, member.metadata) for member in joined.members] == [(joined.member_id, b"wants")]
    assert story.sync(joined.member_id, {joined.member_id: b"\xffopaque"}).value.assignment == b"\xffopaque"
    assert story.state == "Stable"


def test_from_version_4_a_member_is_told_its_id_first(story):
    told = story.join(version=4)
    assert told.error == E.MEMBER_ID_REQUIRED
    assert not story.members
    assert story.join(told.value.member_id).value.generation_id == 1


def test_an_id_that_is_never_used_holds_up_a_rebalance_only_for_its_session(story):
    unused = story.join(version=4).value.member_id
    joining = story.join()
    story.wait(SESSION_S - 1)
    assert joining.waiting
    story.wait(1)
    assert len(joining.value.members) == 1
    assert story.join(unused).error == E.UNKNOWN_MEMBER_ID


def test_giving_back_an_unused_id_ends_the_wait_for_it(story):
    unused = story.join(version=4).value.member_id
    joining = story.join()
    assert story.leave(unused) == E.NONE
    assert joining.value.generation_id == 1


def test_a_newcomer_waits_until_the_others_have_joined_again(story):
    (first,) = story.form(None)
    second = story.join()
    assert second.waiting
    assert story.heartbeat(first) == E.REBALANCE_IN_PROGRESS
    assert story.sync(first).error == E.REBALANCE_IN_PROGRESS
    assert len(story.join(first).value.members) == 2
    assert (second.value.generation_id, second.value.leader, second.value.members) == (2, first, [])


def test_a_follower_waits_for_the_leader_and_gets_nothing_if_left_out(story):
    leader, follower = story.form(None, None)
    story.join(leader)
    story.join(follower)
    syncing = story.sync(follower, {follower: b"self-service"})
    assert syncing.waiting
    story.sync(leader, {leader: b"all", "stranger": b"none"})
    assert syncing.value.assignment == b""


def test_a_cooperative_member_starts_the_second_round_by_reporting_what_it_let_go(story):
    leader, follower = story.form(None, None, protocols={"sticky": b"owns 0 1"})
    second_round = story.join(follower, protocols={"sticky": b"owns 0"})
    assert second_round.waiting
    seen = story.join(leader, protocols={"sticky": b"owns 0 1"}).value.members
    assert [member.metadata for member in seen] == [b"owns 0 1", b"owns 0"]


def test_an_unchanged_join_causes_a_rebalance_only_from_the_leader(story):
    leader, follower = story.form(None, None)
    assert story.join(follower).value.generation_id == 2
    assert story.state == "Stable"
    assert story.join(leader).waiting


def test_a_join_that_is_sent_again_releases_the_first(story):
    leader, follower = story.form(None, None)
    first, second = story.join(leader), story.join(leader)
    assert first.error == E.REBALANCE_IN_PROGRESS
    story.join(follower)
    assert second.value.generation_id == 3


def test_the_protocol_is_the_favourite_of_most_among_those_that_all_know(story):
    leader = story.join(protocols={"own": b"", "a": b"", "b": b"1b"}).value.member_id
    story.join(protocols={"b": b"2b", "a": b""})
    story.join(protocols={"own": b"", "b": b"3b", "a": b""})
    joined = story.join(leader, protocols={"own": b"", "a": b"", "b": b"1b"}).value
    assert joined.protocol_name == "b"
    assert [member.metadata for member in joined.members] == [b"1b", b"2b", b"3b"]


@pytest.mark.parametrize("misfit", [{"kind": "connect"}, {"kind": ""}, {"protocols": {"other": b""}}])
def test_a_member_with_nothing_in_common_is_refused_and_disturbs_nobody(story, misfit):
    story.form(None)
    assert story.join(**misfit).error == E.INCONSISTENT_GROUP_PROTOCOL
    assert story.state == "Stable"


def test_requests_must_name_the_member_generation_and_protocol(story):
    (member,) = story.form(None)
    assert story.heartbeat("stranger") == story.sync("stranger").error == E.UNKNOWN_MEMBER_ID
    assert story.heartbeat(member, generation=0) == story.sync(member, generation=2).error == E.ILLEGAL_GENERATION
    assert story.sync(member, protocol="other").error == E.INCONSISTENT_GROUP_PROTOCOL


def test_a_silent_member_is_dropped_after_its_session(story):
    alive, silent = story.form(None, None)
    story.keep_alive(SESSION_S - 1, alive)
    assert story.heartbeat(alive) == E.NONE
    story.wait(1)
    assert story.heartbeat(alive) == E.REBALANCE_IN_PROGRESS
    assert story.heartbeat(silent) == E.UNKNOWN_MEMBER_ID


def test_a_member_that_waits_in_join_outlives_its_session_and_a_laggard_is_left_behind(story):
    laggard, prompt = story.form(None, None)
    joining = story.join(prompt, protocols={"range": b"changed"})
    story.keep_alive(REBALANCE_S - 1, laggard)
    assert joining.waiting
    story.wait(1)
    assert joining.value.leader == prompt
    assert story.members == {prompt}


def test_version_0_rebalances_within_the_session_timeout(story):
    (laggard,) = story.form(None, version=0)
    joining = story.join(version=0)
    story.keep_alive(SESSION_S, laggard)
    assert story.members == {joining.value.member_id}


def test_a_leader_that_heartbeats_but_never_assigns_is_dropped(story):
    leader, follower = story.form(None, None)
    story.join(leader)
    story.join(follower)
    syncing = story.sync(follower)
    story.keep_alive(REBALANCE_S, leader)
    assert syncing.error == E.REBALANCE_IN_PROGRESS
    assert story.members == {follower}


def test_a_follower_that_never_fetches_its_assignment_is_dropped(story):
    leader, follower = story.form(None, None)
    story.join(leader)
    story.join(follower)
    story.sync(leader)
    story.keep_alive(REBALANCE_S, leader, follower)
    assert story.members == {leader}


def test_a_settled_group_has_no_rebalance_deadline_left(story):
    members = story.form(None, None)
    story.keep_alive(3 * REBALANCE_S, *members)
    assert (story.state, story.members) == ("Stable", set(members))


def test_the_last_to_leave_empties_the_group_for_good(story):
    (member,) = story.form(None)
    assert [story.leave(member), story.leave(member)] == [E.NONE, E.UNKNOWN_MEMBER_ID]
    story.restart()
    assert (story.state, story.generation) == ("Empty", 2)
    assert story.join(kind="connect").value.generation_id == 3


def test_members_carry_on_after_a_restart_with_a_fresh_session(story):
    leader, follower = story.form(None, None, protocols={"a": b"1", "b": b"2"})
    story.wait(SESSION_S - 1)
    story.restart()
    story.wait(SESSION_S - 1)
    assert story.heartbeat(leader) == E.NONE
    assert story.join(follower, protocols={"a": b"1", "b": b"2"}).value.leader == leader
    assert story.sync(follower).value.assignment == follower.encode()


def test_after_a_pause_members_get_one_more_session(story):
    story.form(None, None)
    story.now_s += 10 * SESSION_S
    story.play(Group.resume)
    story.wait(SESSION_S - 1)
    assert len(story.members) == 2
    story.wait(1)
    assert story.state == "Empty"


def test_a_restarted_static_member_gets_its_assignment_back_and_fences_its_old_self(story):
    leader, old = story.form("a", "b")
    new = story.join(instance="b").value
    assert (new.generation_id, new.leader, new.skip_assignment) == (2, leader, False)
    story.restart()
    assert story.sync(new.member_id, instance="b").value.assignment == old.encode()
    assert story.heartbeat(old, instance="b") == story.leave(old, instance="b") == E.FENCED_INSTANCE_ID
    assert story.join(old, instance="b").error == story.commit({}, old, instance="b") == E.FENCED_INSTANCE_ID
    assert story.heartbeat(leader, instance="a") == E.NONE


def test_a_restarted_static_leader_is_told_not_to_assign(story):
    story.form("a", "b")
    new = story.join(instance="a").value
    assert (new.leader, new.skip_assignment, len(new.members)) == (new.member_id, True, 2)
    older_client = story.join(instance="a", version=8).value
    assert (older_client.leader, older_client.members) == (new.member_id, [])
    assert story.state == "Stable"


def test_a_static_member_that_returns_with_another_favourite_protocol_causes_a_rebalance(story):
    story.form("a", protocols={"old": b"", "new": b""})
    joined = story.join(instance="a", protocols={"new": b"", "old": b""}).value
    assert (joined.generation_id, joined.protocol_name) == (2, "new")


def test_replacing_a_static_member_before_the_assignment_starts_the_round_again(story):
    leader, old = story.form("a", "b")
    story.join(leader, instance="a")
    story.join(old, instance="b")
    syncing = story.sync(old, instance="b")
    assert story.join(instance="b").waiting
    assert syncing.error == E.FENCED_INSTANCE_ID


def test_an_absent_static_member_keeps_its_place_through_a_rebalance_but_not_the_lead(story):
    absent, present = story.form("a", None, session_s=100)
    joining = story.join(present, protocols={"range": b"changed"}, session_s=100)
    story.wait(REBALANCE_S)
    assert joining.value.leader == present
    assert {member.member_id for member in joining.value.members} == {absent, present}


def test_a_group_of_absent_static_members_waits_for_their_sessions(story):
    static, dynamic = story.form("a", None, session_s=100, rebalance_s=1)
    story.leave(dynamic)
    story.wait(99)
    assert story.members == {static}
    story.wait(1)
    assert story.state == "Empty"


def test_an_operator_removes_a_static_member_by_its_instance_id(story):
    leader, _ = story.form("a", "b")
    assert [story.leave("", instance="b"), story.leave("", instance="c")] == [E.NONE, E.UNKNOWN_MEMBER_ID]
    assert story.members == {leader}


def test_a_full_group_takes_back_its_own_but_nobody_new(story, monkeypatch):
    monkeypatch.setattr(classic, "MAX_MEMBERS", 2)
    story.form("a")
    promised = story.join(version=4).value.member_id
    assert story.join().error == story.join(version=4).error == E.GROUP_MAX_SIZE_REACHED
    assert story.join(instance="a").error == E.NONE
    assert story.join(promised).waiting


def test_the_metadata_of_all_members_together_is_bounded(story, monkeypatch):
    monkeypatch.setattr(roster, "MAX_MEMBERS_BYTES", 1000)
    (member,) = story.form(None, protocols={"range": bytes(600)})
    assert story.join(protocols={"range": bytes(600)}).error == E.GROUP_MAX_SIZE_REACHED
    assert story.join(member, protocols={"range": bytes(700)}).error == E.NONE


def test_a_member_id_fits_a_reply_however_long_the_instance_id(story):
    assert len(story.join(instance="i" * 32767).value.member_id) < 300
