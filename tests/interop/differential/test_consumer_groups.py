"""Groups under the consumer protocol, alone and with classic members."""

import pytest
from msgspec.structs import replace

from logbroker.wire.codec import decode, encode
from logbroker.wire.errors import ErrorCode as E
from logbroker.wire.messages.configs import DescribeConfigsRequest, IncrementalAlterConfigsRequest
from logbroker.wire.messages.consumer_groups import (
    ConsumerGroupDescribeRequest,
    ConsumerGroupHeartbeatRequest,
    TopicPartitions,
)
from logbroker.wire.messages.consumer_protocol import Assignment, Subscription
from logbroker.wire.messages.groups import DeleteGroupsRequest, DescribeGroupsRequest, ListGroupsRequest
from logbroker.wire.messages.offsets import OffsetCommitRequest, OffsetDeleteRequest, OffsetFetchRequest
from logbroker.wire.messages.topics import CreatePartitionsRequest, DeleteTopicsRequest
from tests.interop.differential.grouping import Group
from tests.interop.differential.harness import Deliberate, every_version
from tests.support.waiting import wait_until

Beat = ConsumerGroupHeartbeatRequest
GROUP_RESOURCE = 32
AT_ONCE = {"consumer.assignment.interval.ms": "0", "consumer.assignor.offload.enable": "false"}
QUICKER = Deliberate("quicker-heartbeats", heartbeat_interval_ms=(5000, lambda ours: ours in (100, 1000)))


class ConsumerGroup(Group):
    """Its members ask for `range`, whose outcome is defined."""

    def __init__(self, both):
        super().__init__(both)
        self.topic = both.create_topic(partitions=4)
        self._have_kafka_assign_at_once()

    def _have_kafka_assign_at_once(self):
        alter, describe = IncrementalAlterConfigsRequest, DescribeConfigsRequest
        changes = [alter.Config(name, 0, value) for name, value in AT_ONCE.items()]
        reply = self.both.kafka.call(alter([alter.Resource(GROUP_RESOURCE, self.id, changes)]))
        assert reply.responses[0].error_code == E.NONE
        asking = describe([describe.Resource(GROUP_RESOURCE, self.id, list(AT_ONCE))])
        wait_until(lambda: {c.name: c.value for c in self.both.kafka.call(asking).results[0].configs} == AT_ONCE, "set")

    def entering(self, member, **fields):
        return replace(Beat(self.id, member, 0, None, None, 30_000, [self.topic.name], None, "range", []), **fields)

    def beating(self, member, epoch, owned=None, **fields):
        partitions = [TopicPartitions(self.topic.topic_id, owned)] if owned else owned
        return replace(Beat(self.id, member, epoch, topic_partitions=partitions), **fields)

    def enter(self, member, **fields):
        return self.outcome(self.entering(member, **fields))

    def beat(self, *arguments, **fields):
        return self.outcome(self.beating(*arguments, **fields))

    def outcome(self, request):
        """The member's epoch and, if it was sent them, its partitions."""
        return gist(self.both.call(request, differs=QUICKER))

    def code(self, request, **options):
        """For a refusal or a departure, neither of which has a heartbeat interval."""
        return self.both.call(request, **options).error_code

    def describe(self, **options):
        return self.both.call(ConsumerGroupDescribeRequest([self.id], True), **options).groups[0]

    def pair(self, **first):
        """Leaves "a" with partitions 0 and 1 since epoch 2, and "b" with the others since epoch 3."""
        assert self.enter("a", **first) == (2, [0, 1, 2, 3])
        assert self.enter("b") == (3, [])
        assert self.beat("a", 2) == (2, [0, 1])
        assert self.beat("a", 2, [0, 1]) == (3, None)
        assert self.beat("b", 3) == (3, [2, 3])

    def reading(self, owned=(), version=1):
        partitions = [Subscription.OwnedPartition(self.topic.name, list(owned))] if owned else []
        return {
            "range": version.to_bytes(2) + encode(Subscription([self.topic.name], None, partitions), version, False)
        }

    def guest_round(self, member, owned=(), instance=None):
        """A classic member joins and syncs. Gives its generation and partitions."""
        joined = self.join(member, instance, self.reading(owned))
        data = self.sync(joined.member_id, instance, generation_id=joined.generation_id).assignment
        topics = decode(Assignment, 0, False, data, 2).assigned_partitions
        return joined.generation_id, [index for topic in topics for index in topic.partitions]

    def form_classic(self, protocol="range", user_data=None, instance=None):
        protocols = {protocol: self.reading()["range"]}
        member = self.join("" if instance else self.new_id(protocols=protocols), instance, protocols).member_id
        everything = Assignment([Assignment.AssignedPartition(self.topic.name, [0, 1, 2, 3])], user_data)
        self.sync(member, instance, {member: b"\0\1" + encode(everything, 1, False)}, protocol_name=protocol)
        return member


def gist(reply):
    assert reply.error_code == E.NONE
    topics = reply.assignment and reply.assignment.topic_partitions
    return reply.member_epoch, None if topics is None else [index for topic in topics for index in topic.partitions]


@pytest.fixture
def group(both):
    return ConsumerGroup(both)


@every_version(Beat)
def test_a_partition_moves_once_its_owner_has_let_go(group):
    assert group.enter("a") == (2, [0, 1, 2, 3])
    assert group.beat("a", 2) == group.beat("a", 2, [0, 1, 2, 3]) == (2, None)
    assert group.enter("b") == (3, [])
    assert group.beat("a", 2) == (2, [0, 1])
    assert group.beat("a", 2, [0, 1, 2]) == group.beat("a", 2) == (2, None)
    assert group.beat("b", 3) == (3, None)
    assert group.beat("a", 2, [0, 1]) == (3, None)
    assert group.beat("b", 3) == (3, [2, 3])
    assert group.code(group.beating("a", -1)) == E.NONE
    assert group.beat("b", 3) == (4, [0, 1, 2, 3])
    assert group.beat("b", 4, subscribed_topic_names=[]) == (4, [])
    assert group.beat("b", 4, []) == (5, None)


@every_version(Beat)
def test_only_the_last_two_epochs_are_heard(group):
    group.pair()
    assert group.beat("a", 2, [0, 1]) == (3, None)
    assert group.outcome(group.entering("a", member_epoch=2)) == (3, [0, 1])
    for epoch, owned in (2, None), (2, [0, 1, 2]), (1, [0]), (4, [0]):
        assert group.code(group.beating("a", epoch, owned)) == E.FENCED_MEMBER_EPOCH
    assert group.enter("a") == (3, [0, 1])
    assert group.code(group.beating("c", 3)) == group.code(group.beating("c", -1)) == E.UNKNOWN_MEMBER_ID


@every_version(Beat)
def test_bad_heartbeats_are_refused(both, group):
    for fields in (
        {"group_id": ""},
        {"group_id": " "},
        {"instance_id": ""},
        {"rack_id": ""},
        {"rebalance_timeout_ms": -1},
        {"topic_partitions": None},
        {"topic_partitions": [TopicPartitions(group.topic.topic_id, [0])]},
        {"subscribed_topic_names": None},
        {"member_epoch": -2},
        {"member_epoch": -3},
        {"member_epoch": 1, "member_id": ""},
        {"member_epoch": -1, "member_id": ""},
    ):
        assert group.code(group.entering("a", **fields)) == E.INVALID_REQUEST
    assert group.code(group.entering("a", server_assignor="fair")) == E.UNSUPPORTED_ASSIGNOR
    assert group.code(group.beating("a", 1)) == group.code(group.beating("a", -1)) == E.GROUP_ID_NOT_FOUND
    if both.version == 0:
        assert group.enter("") == (2, [0, 1, 2, 3])
    else:
        assert group.code(group.entering("")) == E.INVALID_REQUEST


def test_a_member_may_choose_its_session_timeout(group):
    assert group.enter("a", lb_session_timeout_ms=6000) == (2, [0, 1, 2, 3])
    own = Deliberate("own-session-timeout", reply=(lambda r: not r.error_code, lambda r: r.error_code))
    assert group.code(group.beating("a", 2, lb_session_timeout_ms=5999), differs=own) == E.INVALID_SESSION_TIMEOUT


def test_the_epoch_rises_only_when_targets_may_change(group):
    assert group.enter("a", subscribed_topic_names=[], server_assignor=None) == (1, [])
    assert group.enter("b", subscribed_topic_names=[], server_assignor=None) == (1, [])
    assert group.beat("a", 1, rack_id="r", rebalance_timeout_ms=9000, server_assignor="uniform") == (1, None)
    assert group.beat("a", 1, server_assignor="range") == (2, None)
    assert group.beat("a", 2, subscribed_topic_names=["absent"]) == (3, None)
    assert group.describe().assignor_name == "range"


@every_version(Beat)
def test_a_static_member_keeps_its_place(group):
    group.pair(instance_id="i")
    assert group.code(group.entering("c", instance_id="i")) == E.UNRELEASED_INSTANCE_ID
    for epoch in 3, -1, -2:
        assert group.code(group.beating("c", epoch, instance_id="i")) == E.FENCED_INSTANCE_ID
        assert group.code(group.beating("a", epoch, instance_id="other")) == E.UNKNOWN_MEMBER_ID
    assert group.code(group.beating("a", -2, instance_id="i")) == E.NONE
    assert group.describe().group_state == "Reconciling"
    assert group.code(group.beating("a", 3, instance_id="i")) == E.FENCED_MEMBER_EPOCH
    assert group.enter("c", instance_id="i") == (3, [0, 1])
    assert group.commit(group.topic, {0: 1}, "c", generation=1) == [E.NONE]
    assert group.beat("b", 3) == (3, None)
    assert group.leave(("", "i"), "b", "stranger") == [E.NONE, E.NONE, E.UNKNOWN_MEMBER_ID]
    assert group.describe().group_state == "Empty"


def test_a_static_member_may_repeat_its_join(group):
    group.enter("a", instance_id="i")
    outcomes = (lambda r: r.error_code == E.UNRELEASED_INSTANCE_ID, lambda r: gist(r) == (2, [0, 1, 2, 3]))
    group.code(group.entering("a", instance_id="i"), differs=Deliberate("static-rejoin", reply=outcomes))


def test_topics_that_grow_go_and_return_are_followed(both, group):
    def next_assignment(epoch):
        return gist(both.until(group.beating("a", epoch), lambda reply: reply.assignment, differs=QUICKER))

    group.enter("a")
    both.call(CreatePartitionsRequest([CreatePartitionsRequest.Topic(group.topic.name, 5, None)], 30_000))
    assert next_assignment(2) == (3, [0, 1, 2, 3, 4])
    both.call(DeleteTopicsRequest(topic_names=[group.topic.name], timeout_ms=30_000), 4)
    assert next_assignment(3) == (3, [])
    assert group.beat("a", 3, []) == (4, None)
    both.create_topic(partitions=2)
    assert next_assignment(4) == (5, [0, 1])


def test_a_pattern_matches_whole_names_and_internal_topics_too(both, group):
    both.create_topic("topic-not")
    pattern = f"{both.prefix}t.p.c|__consumer_o.*"
    joining = group.entering("a", subscribed_topic_names=None, subscribed_topic_regex=pattern)

    def names(side):
        side.call(joining)
        (member,) = side.call(ConsumerGroupDescribeRequest([group.id])).groups[0].members
        return member.subscribed_topic_regex, {topic.topic_name for topic in member.assignment.topic_partitions}

    later = Deliberate("patterns-at-once", reply=(lambda r: not gist(r)[1], lambda r: gist(r)[1]))
    both.call(joining, differs=later)
    assert wait_until(lambda: (found := names(both.kafka))[1] and found, "the pattern") == names(both.ours)
    assert names(both.ours) == (pattern, {group.topic.name, "__consumer_offsets"})
    for bad in "[", r"(a)\1", "(?=a)":
        assert group.code(group.entering("b", subscribed_topic_regex=bad)) == E.INVALID_REGULAR_EXPRESSION
    limit = Deliberate("pattern-limit", reply=(lambda r: not r.error_code, lambda r: r.error_code))
    too_long = group.entering("b", subscribed_topic_regex="a" * 8193)
    assert group.code(too_long, differs=limit) == E.INVALID_REGULAR_EXPRESSION


@every_version(ConsumerGroupDescribeRequest)
def test_each_state_is_described(both, group):
    assert group.describe().error_code == E.GROUP_ID_NOT_FOUND
    assert both.call(ConsumerGroupDescribeRequest([""])).groups[0].error_code == E.INVALID_GROUP_ID
    group.commit(group.topic, {0: 1})
    assert group.describe().error_code == E.GROUP_ID_NOT_FOUND
    states = []
    for step in (
        lambda: group.enter("a", instance_id="i", rack_id="r"),
        lambda: group.enter("b"),
        lambda: group.beat("a", 2),
        lambda: group.leave("a"),
        lambda: group.leave("b"),
    ):
        step()
        states.append(group.describe().group_state)
    assert states == ["Stable", "Reconciling", "Reconciling", "Assigning", "Empty"]
    once = Deliberate("repeated-group", groups=(lambda groups: len(groups) == 2, lambda groups: len(groups) == 1))
    both.call(ConsumerGroupDescribeRequest([group.id] * 2), differs=once)


@every_version(OffsetCommitRequest, since=8)
def test_a_commit_needs_an_epoch_at_which_the_member_had_the_partition(both, group):
    def commit(member, epoch, *indexes):
        return set(group.commit(group.topic, dict.fromkeys(indexes, 7), member, generation=epoch))

    group.pair()
    assert commit("", -1, 0) == commit("c", 3, 0) == {E.UNKNOWN_MEMBER_ID}
    if both.version < 9:
        assert commit("a", 3, 0) == {E.UNSUPPORTED_VERSION}
    else:
        assert commit("a", 3, 0, 3) == commit("a", 2, 0, 1) == {E.NONE}
        assert commit("a", 4, 0) == commit("a", 1, 0) == commit("a", -1, 0) == {E.STALE_MEMBER_EPOCH}
        assert commit("a", 2, 0, 2) == commit("b", 2, 2) == {E.STALE_MEMBER_EPOCH}
    group.leave("a", "b")
    assert (commit("", -1, 0), commit("a", 3, 0)) == ({E.NONE}, {E.UNKNOWN_MEMBER_ID})


@every_version(OffsetFetchRequest, since=9)
def test_a_member_fetches_offsets_at_its_present_epoch(both, group):
    def fetch(member, epoch, **options):
        request = OffsetFetchRequest(groups=[OffsetFetchRequest.Group(group.id, member, epoch)])
        return both.call(request, **options).groups[0].error_code

    group.pair()
    group.commit(group.topic, {0: 7}, "a", generation=3)
    assert fetch("a", 3) == fetch(None, -1) == E.NONE
    assert fetch("a", 2) == fetch("a", 4) == fetch("a", -1) == E.STALE_MEMBER_EPOCH
    assert fetch("c", 3) == fetch("", -1) == E.UNKNOWN_MEMBER_ID
    fetch(None, 3, differs=Deliberate("no-server-error", error_code=(E.UNKNOWN_SERVER_ERROR, E.UNKNOWN_MEMBER_ID)))


@every_version(DescribeGroupsRequest, since=5)
def test_the_older_admin_requests_know_such_a_group(both, group):
    def listed(*filters):
        def own(reply):
            return replace(reply, groups=[entry for entry in reply.groups if entry.group_id == group.id])

        return len(both.until(ListGroupsRequest(*filters), lambda reply: not reply.error_code, narrow=own).groups)

    def delete_offset(topic):
        request = OffsetDeleteRequest(
            group.id, [OffsetDeleteRequest.Topic(topic.name, [OffsetDeleteRequest.Partition()])]
        )
        return both.call(request).topics[0].partitions[0].error_code

    group.enter("a")
    assert both.call(DescribeGroupsRequest([group.id])).groups[0].group_state == "Dead"
    assert [listed(), listed(["stable"], ["Consumer"]), listed([], ["classic"]), listed(["Empty"])] == [1, 1, 0, 0]
    assert delete_offset(group.topic) == E.GROUP_SUBSCRIBED_TO_TOPIC
    assert delete_offset(both.create_topic("other")) == E.NONE
    assert both.call(DeleteGroupsRequest([group.id])).results[0].error_code == E.NON_EMPTY_GROUP
    group.leave("a")
    assert both.call(DeleteGroupsRequest([group.id])).results[0].error_code == E.NONE
    assert listed() == 0


def test_an_empty_group_changes_type_and_keeps_its_offsets(group):
    member = group.form()
    group.commit(group.topic, {0: 7}, member)
    group.leave(member)
    assert group.code(group.beating("a", 1)) == E.GROUP_ID_NOT_FOUND
    assert group.enter("a") == (2, [0, 1, 2, 3])
    group.leave("a")
    assert group.heartbeat(member) == group.sync(member).error_code == E.UNKNOWN_MEMBER_ID
    assert group.join(group.new_id()).generation_id == 1
    assert group.offsets() == [(7, E.NONE)]


def test_a_classic_group_is_upgraded_and_goes_back(group):
    old = group.form_classic(instance="i")
    assert group.enter("a") == (2, [])
    assert [member.member_type for member in group.describe().members] == [1, 0]
    assert group.heartbeat(old, "i") == group.sync(old, "i").error_code == E.REBALANCE_IN_PROGRESS
    assert group.commit(group.topic, {3: 7}, old) == [E.NONE]
    assert group.guest_round(old, [0, 1, 2, 3], "i") == (1, [0, 1])
    assert (group.heartbeat(old, "i"), group.beat("a", 2)) == (E.REBALANCE_IN_PROGRESS, (2, None))
    assert group.guest_round(old, [0, 1], "i") == (2, [0, 1])
    assert (group.heartbeat(old, "i"), group.beat("a", 2)) == (E.NONE, (2, [2, 3]))
    assert group.commit(group.topic, {0: 7}, old, generation=1) == [E.NONE]
    assert group.commit(group.topic, {3: 7}, old, generation=1) == [E.ILLEGAL_GENERATION]
    group.code(group.beating("a", -1))
    group.await_state("PreparingRebalance", 1)
    assert group.heartbeat(old, "i") == E.REBALANCE_IN_PROGRESS
    assert group.join(old, "i", group.reading()).generation_id == 3


def test_classic_members_join_a_consumer_group(group):
    group.enter("a", instance_id="first")
    for fields in {"protocol_type": "connect"}, {"protocols": {"range": b"\0"}}:
        assert group.join(version=3, **fields).error_code == E.INCONSISTENT_GROUP_PROTOCOL
    guest = group.new_id(protocols=group.reading())
    assert group.guest_round(guest) == (3, [])
    assert group.join(protocols={"other": group.reading()["range"]}).error_code == E.INCONSISTENT_GROUP_PROTOCOL
    assert group.heartbeat(guest) == E.NONE
    assert (group.beat("a", 2), group.beat("a", 2, [0, 1])) == ((2, [0, 1]), (3, None))
    assert group.heartbeat(guest) == E.REBALANCE_IN_PROGRESS
    assert group.guest_round(guest) == (3, [2, 3])
    assert group.heartbeat(guest, generation_id=2) == E.ILLEGAL_GENERATION
    assert group.sync(guest, protocol_name="other").error_code == E.INCONSISTENT_GROUP_PROTOCOL
    assert group.heartbeat("a") == group.heartbeat(guest, "other") == E.UNKNOWN_MEMBER_ID
    assert group.describe().group_state == "Stable"
    assert group.leave(guest) == [E.NONE]
    assert group.beat("a", 3) == (4, [0, 1, 2, 3])


def test_a_static_member_changes_protocol_in_place(group):
    group.form_classic(instance="i")
    anew = Deliberate("upgrade-assigns", member_epoch=(1, 2))
    reply = group.both.call(group.entering("a", instance_id="i", server_assignor=None), differs=(QUICKER, anew))
    assert gist(reply) == (2, [0, 1, 2, 3])


def test_a_group_goes_back_to_classic_only_when_its_members_have_one_generation(both, group):
    first = group.form_classic(instance="i")
    group.enter("a")
    assert group.guest_round("", instance="j") == (3, [])
    group.code(group.beating("a", -1))
    kept = Deliberate("patient-downgrade", error_code=(E.ILLEGAL_GENERATION, E.REBALANCE_IN_PROGRESS))
    assert both.call(group.syncing(first, "i", generation_id=1), differs=kept).error_code == E.REBALANCE_IN_PROGRESS


@pytest.mark.parametrize("kind", ["connect", "consumer"])
def test_a_group_whose_bytes_mean_nothing_to_the_broker_is_not_upgraded(group, kind):
    member = group.form(protocol_type=kind)
    assert group.code(group.entering("a")) == E.GROUP_ID_NOT_FOUND
    assert group.heartbeat(member) == E.NONE


def test_a_custom_assignor_s_data_is_not_dropped(group):
    group.form_classic("custom", b"state")
    assert group.code(group.entering("a")) == E.GROUP_ID_NOT_FOUND


def test_a_stock_assignor_s_data_is_no_obstacle(group):
    group.form_classic("cooperative-sticky", b"state")
    outcomes = (lambda r: r.error_code == E.GROUP_ID_NOT_FOUND, lambda r: gist(r) == (2, []))
    group.code(group.entering("a"), differs=Deliberate("upgrade-with-user-data", reply=outcomes))
