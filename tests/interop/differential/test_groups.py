"""Classic groups and their offsets."""

import pytest
from msgspec.structs import replace

from logbroker.wire.codec import encode
from logbroker.wire.errors import ErrorCode as E
from logbroker.wire.messages.consumer_protocol import Subscription
from logbroker.wire.messages.groups import (
    DeleteGroupsRequest,
    DescribeGroupsRequest,
    FindCoordinatorRequest,
    HeartbeatRequest,
    JoinGroupRequest,
    LeaveGroupRequest,
    ListGroupsRequest,
    SyncGroupRequest,
)
from logbroker.wire.messages.offsets import OffsetCommitRequest, OffsetDeleteRequest, OffsetFetchRequest
from logbroker.wire.messages.topics import DeleteTopicsRequest
from logbroker.wire.schema import NO_UUID
from tests.interop.differential.grouping import Commit, Fetch, Group, in_order, without_remarks
from tests.interop.differential.harness import Deliberate, every_version

UNKNOWN_ID = b"no such topic id"


@pytest.fixture
def group(both):
    return Group(both)


def reading(*topics):
    return {"range": b"\0\1" + encode(Subscription(list(topics)), 1, False)}


@every_version(FindCoordinatorRequest)
def test_the_coordinator_is_found(both, group):
    for key in group.id, "":
        reply = both.call(FindCoordinatorRequest(key, 0, [key, "other", key]), narrow=without_remarks)
        assert {entry.node_id for entry in reply.coordinators or [reply]} == {1}
    both.call(FindCoordinatorRequest(group.id, 0, []), narrow=without_remarks)


@every_version(FindCoordinatorRequest, since=1)
def test_an_unknown_kind_of_coordinator_is_refused(both):
    for key_type in 2, 9, -1:
        reply = both.call(FindCoordinatorRequest("key", key_type, ["key"]))
        assert (reply.coordinators or [reply])[0].error_code == E.INVALID_REQUEST


@every_version(JoinGroupRequest)
def test_a_first_join(both, group):
    assert group.join().error_code == (E.MEMBER_ID_REQUIRED if both.version >= 4 else E.NONE)


@every_version(JoinGroupRequest)
def test_members_join_one_after_the_other(both, group):
    leader = group.form()
    follower = group.add(leader)
    assert group.join(follower).generation_id == group.join(leader).generation_id == 2
    group.sync(leader)
    assert group.join(follower).generation_id == 2
    changed = group.start_join(follower, protocols={"sticky": b"1", "range": b"2"}, members=2)
    assert group.join(leader, protocols={"sticky": b"3", "range": b"4"}).protocol_name == "sticky"
    assert changed().generation_id == 3


@every_version(JoinGroupRequest)
def test_wrong_joins_are_refused(both, group):
    def refusal(*arguments, **fields):
        return group.join(*arguments, **fields).error_code

    assert refusal("stranger") == refusal("stranger", protocol_type="") == E.UNKNOWN_MEMBER_ID
    assert refusal("stranger", group_id="") == refusal(group_id="", session_timeout_ms=0) == E.INVALID_GROUP_ID
    for session_timeout_ms in -1, 5_999, 1_800_001:
        assert refusal("stranger", session_timeout_ms=session_timeout_ms) == E.INVALID_SESSION_TIMEOUT
    assert refusal(protocol_type="") == E.INCONSISTENT_GROUP_PROTOCOL
    assert both.call(replace(group.joining(), protocols=[])).error_code == E.INCONSISTENT_GROUP_PROTOCOL
    member = group.form()
    assert refusal("stranger") == E.UNKNOWN_MEMBER_ID
    for who in "", member, "stranger":
        assert refusal(who, protocol_type="connect") == refusal(who, None, {"b": b""}) == E.INCONSISTENT_GROUP_PROTOCOL
    assert group.heartbeat(member) == E.NONE


@every_version(JoinGroupRequest, since=5)
def test_static_members_restart_without_a_rebalance(both, group):
    leader = group.form("a")
    follower = group.add(leader, "a", "b")
    group.sync(leader, "a", {leader: b"0", follower: b"1"})
    for old, instance, assignment in (follower, "b", b"1"), (leader, "a", b"0"):
        new = group.join("", instance, {"range": b"restarted"})
        assert (new.generation_id, new.skip_assignment) == (2, instance == "a" and both.version >= 9)
        assert group.sync(new.member_id, instance).assignment == assignment
        assert group.join(old, instance).error_code == group.sync(old, instance).error_code == E.FENCED_INSTANCE_ID
        assert group.join(new.member_id, "c").error_code == E.UNKNOWN_MEMBER_ID
    group.await_state("Stable", 2)


def test_a_static_member_that_restarts_during_a_rebalance_fences_its_waiting_self(both, group):
    leader = group.form("a")
    first = group.start_join("", "b", members=2)
    second = group.start(group.joining("", "b"))
    assert first().error_code == E.FENCED_INSTANCE_ID
    group.join(leader, "a")
    assert second().generation_id == 2


def test_a_member_that_does_not_join_in_time_is_left_behind(both, group):
    laggard = group.form(rebalance_timeout_ms=1500)
    joined = group.join(group.new_id(), rebalance_timeout_ms=1500)
    assert [member.member_id for member in joined.members] == [joined.leader]
    assert group.heartbeat(laggard) == E.UNKNOWN_MEMBER_ID


def test_a_leader_that_does_not_assign_in_time_is_dropped(both, group):
    leader = group.join(group.new_id(), rebalance_timeout_ms=300).member_id
    group.await_state("Empty", 0)
    assert group.sync(leader).error_code == E.UNKNOWN_MEMBER_ID
    assert group.join(group.new_id()).generation_id == 3


@every_version(SyncGroupRequest)
def test_the_leader_hands_out_the_assignments(both, group):
    assert group.sync("stranger").error_code == E.UNKNOWN_MEMBER_ID
    assert group.sync("stranger", group_id="").error_code == E.INVALID_GROUP_ID
    leader = group.form()
    follower = group.add(leader)
    assert group.sync(leader, generation_id=1).error_code == E.ILLEGAL_GENERATION
    waiting = group.start(group.syncing(follower, None, {follower: b"ignored"}))
    assert group.sync(leader, None, {leader: b"0", "stranger": b"1"}).assignment == b"0"
    assert waiting().assignment == b""
    for wrong in {"protocol_type": "x"}, {"protocol_name": "x"}, {"protocol_type": None}, {"protocol_name": None}:
        assert group.sync(leader, **wrong).error_code == (E.INCONSISTENT_GROUP_PROTOCOL if both.version >= 5 else 0)
    group.leave(follower)
    assert group.sync(leader).error_code == E.REBALANCE_IN_PROGRESS


@every_version(HeartbeatRequest)
def test_heartbeats_in_each_state(both, group):
    assert group.heartbeat("stranger") == E.UNKNOWN_MEMBER_ID
    assert group.heartbeat("stranger", group_id="") == E.INVALID_GROUP_ID
    leader = group.form("a")
    assert group.heartbeat(leader) == group.heartbeat(leader, "a") == E.NONE
    assert group.heartbeat(leader, generation_id=-1) == E.ILLEGAL_GENERATION
    assert group.heartbeat("old", "a") == (E.FENCED_INSTANCE_ID if both.version >= 3 else E.UNKNOWN_MEMBER_ID)
    pending = group.new_id()
    assert group.heartbeat(pending) == E.UNKNOWN_MEMBER_ID
    finish = group.start_join(pending, members=2)
    assert group.heartbeat(leader) == E.REBALANCE_IN_PROGRESS
    group.join(leader, "a")
    assert group.heartbeat(finish().member_id) == E.NONE


@every_version(LeaveGroupRequest)
def test_members_leave(both, group):
    assert group.leave("stranger") == [E.UNKNOWN_MEMBER_ID]
    assert group.leave("stranger", group_id="") == [E.INVALID_GROUP_ID]
    leader = group.form()
    assert group.leave("stranger") == group.leave("") == [E.UNKNOWN_MEMBER_ID]
    newcomer = group.new_id()
    waiting = group.start_join(newcomer, members=2)
    assert group.leave(newcomer) == group.leave(group.new_id()) == [E.NONE]
    assert waiting().error_code == E.UNKNOWN_MEMBER_ID
    assert group.leave(leader) == [E.NONE]
    group.await_state("Empty", 0)
    assert group.join(group.new_id()).generation_id == 3


@every_version(LeaveGroupRequest, since=3)
def test_several_leave_at_once(both, group):
    leader = group.form("a")
    group.add(leader, "a", "b")
    codes = group.leave(("old", "a"), ("", "b"), ("", "b"), (leader, "c"), (leader, "a"))
    assert codes == [E.FENCED_INSTANCE_ID, E.NONE, E.UNKNOWN_MEMBER_ID, E.UNKNOWN_MEMBER_ID, E.NONE]
    assert both.call(LeaveGroupRequest(group.id)).members == []


def test_giving_back_an_unused_id_causes_a_rebalance(both, group):
    member = group.form()
    assert group.leave(group.new_id()) == [E.NONE]
    assert group.heartbeat(member) == E.REBALANCE_IN_PROGRESS


@every_version(OffsetCommitRequest)
def test_commits_without_membership(both, group):
    topic = both.create_topic(partitions=2)
    missing_group = E.GROUP_ID_NOT_FOUND if both.version >= 9 else E.ILLEGAL_GENERATION
    assert group.commit(topic, {0: 1, 2: 1}, "stranger", generation=1) == [missing_group, E.UNKNOWN_TOPIC_OR_PARTITION]
    assert group.commit(topic, {0: 1}, metadata="x" * 4097) == [E.OFFSET_METADATA_TOO_LARGE]
    group.await_state("Dead", 0)
    assert group.commit(topic, {-1: 1, 0: 2**63 - 1}, metadata="é" * 4096) == [E.UNKNOWN_TOPIC_OR_PARTITION, E.NONE]
    assert group.commit(topic, {1: -7}, "anyone", generation=-1) == [E.NONE]
    assert group.commit(topic, {1: 1}, generation=0) == [E.UNKNOWN_MEMBER_ID]
    for topic_id in UNKNOWN_ID, NO_UUID:
        absent = replace(topic, name=both.name("absent"), topic_id=topic_id)
        assert group.commit(absent, {0: 1}) == [
            E.UNKNOWN_TOPIC_ID if both.version >= 10 else E.UNKNOWN_TOPIC_OR_PARTITION
        ]
    assert both.call(Commit(group.id)).topics == []
    assert group.offsets([(topic.name, topic.topic_id, [0, 1])]) == [(-7, 0), (2**63 - 1, 0)]


@every_version(OffsetCommitRequest)
def test_commits_by_members_in_each_state(both, group):
    topic = both.create_topic()
    leader = group.form("a")
    assert group.commit(topic, {0: 1}, leader, "a") == [E.NONE]
    assert group.commit(topic, {0: 9}) == group.commit(topic, {0: 9}, "stranger") == [E.UNKNOWN_MEMBER_ID]
    assert group.commit(topic, {0: 9}, leader, generation=-1) == [E.ILLEGAL_GENERATION]
    assert group.commit(topic, {0: 9}, "old", "a") == [
        E.FENCED_INSTANCE_ID if both.version >= 7 else E.UNKNOWN_MEMBER_ID
    ]
    finish = group.start_join(group.new_id(), members=2)
    assert group.commit(topic, {0: 2}, leader) == [E.NONE]
    group.join(leader, "a")
    assert group.commit(topic, {0: 9}, finish().member_id) == [E.REBALANCE_IN_PROGRESS]
    assert group.commit(topic, {0: 9}, leader, generation=1) == [E.ILLEGAL_GENERATION]
    assert group.offsets() == [(2, 0)]


@every_version(OffsetFetchRequest)
def test_offsets_are_fetched(both, group):
    topic = both.create_topic(partitions=2)
    asked = [(topic.name, topic.topic_id, [1, 0, 5, -1])]
    assert group.offsets(asked) == [(-1, 0)] * 4
    assert group.offsets() == []
    group.commit(topic, {1: 7}, metadata="note")
    assert group.offsets(asked) == [(-1, 0)] * 3 + [(7, 0)]
    assert group.offsets() == ([(7, 0)] if both.version >= 2 else [])
    assert group.offsets([]) == group.offsets([(topic.name, topic.topic_id, [])]) == []
    absent = [(both.name("absent"), UNKNOWN_ID, [0])]
    assert group.offsets(absent) == [(-1, E.UNKNOWN_TOPIC_ID if both.version >= 10 else 0)]


@every_version(OffsetFetchRequest, since=8)
def test_several_groups_are_fetched_at_once(both, group):
    other = Group(both, "other")
    group.commit(both.create_topic(), {0: 7})
    request = Fetch(groups=[Fetch.Group(other.id), Fetch.Group(group.id, "stranger", 5)], require_stable=True)
    assert [len(entry.topics) for entry in both.call(request, narrow=in_order).groups] == [1, 0]
    assert both.call(Fetch()).groups == []


def test_a_topic_that_is_created_again_inherits_no_offsets(both, group):
    topic = both.create_topic()
    group.commit(topic, {0: 7})
    both.call(DeleteTopicsRequest(topic_names=[topic.name], timeout_ms=30_000), 5)
    both.until(group.fetching(), lambda reply: not reply.groups[0].topics, 9)
    topic = both.create_topic()
    assert group.offsets([(topic.name, topic.topic_id, [0])]) == [(-1, 0)]


@every_version(OffsetDeleteRequest)
def test_offsets_are_deleted_unless_members_read_the_topic(both, group):
    def delete(group_id, *topics):
        asked = [OffsetDeleteRequest.Topic(name, list(map(OffsetDeleteRequest.Partition, (0, 1)))) for name in topics]
        reply = both.call(OffsetDeleteRequest(group_id, asked), narrow=in_order)
        return reply.error_code or [[p.error_code for p in topic.partitions] for topic in reply.topics]

    read, unread = both.create_topic("read"), both.create_topic("unread")
    assert [delete(group.id, read.name), delete("", read.name)] == [E.GROUP_ID_NOT_FOUND, E.INVALID_GROUP_ID]
    member = group.form(protocols=reading(read.name))
    for topic in read, unread:
        group.commit(topic, {0: 7}, member)
    unknown = E.UNKNOWN_TOPIC_OR_PARTITION
    codes = delete(group.id, both.name("absent"), read.name, unread.name)
    assert codes == [[unknown, unknown], [E.GROUP_SUBSCRIBED_TO_TOPIC, unknown], [E.NONE, unknown]]
    assert group.offsets() == [(7, 0)]
    group.leave(member)
    assert delete(group.id, read.name) == [[E.NONE, unknown]]
    assert group.offsets() == []
    group.form(protocol_type="connect")
    assert delete(group.id, read.name) == E.NON_EMPTY_GROUP


@every_version(DescribeGroupsRequest)
def test_a_group_is_described_in_each_state(both, group):
    def state():
        for with_operations in False, True:
            reply = both.call(DescribeGroupsRequest([group.id, ""], with_operations), narrow=in_order)
        return reply.groups[1].group_state

    assert state() == "Dead"
    leader = group.form("a")
    assert state() == "Stable"
    follower = group.add(leader, "a")
    assert state() == "CompletingRebalance"
    group.leave(leader, follower)
    assert state() == "Empty"


@every_version(ListGroupsRequest)
def test_groups_are_listed(both, group):
    def own(reply):
        return replace(reply, groups=[entry for entry in reply.groups if entry.group_id.startswith(both.prefix)])

    def listed(*filters):
        return len(both.call(ListGroupsRequest(*filters), narrow=own).groups)

    both.until(ListGroupsRequest(), lambda reply: not reply.error_code, narrow=own)
    group.form()
    Group(both, "simple").commit(both.create_topic(), {0: 1})
    assert listed() == listed(["Stable", "empty"], ["CLASSIC", "share"]) == 2
    assert [listed([" eMPty "]), listed(["nonsense"])] == ([1, 0] if both.version >= 4 else [2, 2])
    assert listed([], ["consumer"]) == (0 if both.version >= 5 else 2)


@every_version(DeleteGroupsRequest)
def test_only_empty_groups_are_deleted(both, group):
    def delete(*group_ids):
        return [
            result.error_code for result in both.call(DeleteGroupsRequest(list(group_ids)), narrow=in_order).results
        ]

    assert delete(group.id, group.id) == [E.GROUP_ID_NOT_FOUND]
    member = group.form()
    group.commit(both.create_topic(), {0: 7}, member)
    assert delete(group.id, "") == [E.GROUP_ID_NOT_FOUND, E.NON_EMPTY_GROUP]
    group.leave(member)
    assert [delete(group.id), delete()] == [[E.NONE], []]
    assert group.offsets() == []
    assert group.join(group.new_id()).generation_id == 1


def test_what_is_asked_twice_is_answered_once(both, group):
    def once(field):
        return Deliberate("repeated-group", **{field: (lambda found: len(found) == 2, lambda found: len(found) == 1)})

    both.call(DescribeGroupsRequest([group.id] * 2), differs=once("groups"))
    both.call(Fetch(groups=[Fetch.Group(group.id)] * 2), differs=once("groups"))
    both.call(Fetch(group.id, [Fetch.Topic("topic", [0, 0])]), 7, differs=once("partitions"))


def test_a_refused_first_join_leaves_no_group(both, group):
    assert group.join(protocol_type="").error_code == E.INCONSISTENT_GROUP_PROTOCOL
    both.call(DescribeGroupsRequest([group.id]), 5, differs=Deliberate("refused-join", group_state=("Empty", "Dead")))
