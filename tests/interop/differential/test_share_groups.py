"""Membership of share groups, and what admin tools do with them."""

import pytest
from msgspec.structs import replace

from logbroker.wire import queue_calls as calls
from logbroker.wire.errors import ErrorCode as E
from logbroker.wire.messages.configs import (
    AlterConfigsRequest,
    DescribeConfigsRequest,
    IncrementalAlterConfigsRequest,
    ListConfigResourcesRequest,
)
from logbroker.wire.messages.consumer_groups import ConsumerGroupDescribeRequest, ConsumerGroupHeartbeatRequest
from logbroker.wire.messages.groups import (
    DeleteGroupsRequest,
    DescribeGroupsRequest,
    HeartbeatRequest,
    ListGroupsRequest,
)
from logbroker.wire.messages.offsets import OffsetCommitRequest, OffsetDeleteRequest
from logbroker.wire.messages.share_groups import ShareGroupDescribeRequest, ShareGroupHeartbeatRequest
from logbroker.wire.messages.share_offsets import (
    AlterShareGroupOffsetsRequest,
    DeleteShareGroupOffsetsRequest,
    DescribeShareGroupOffsetsRequest,
)
from tests.interop.differential.harness import Deliberate, compare, every_version
from tests.interop.differential.sharing import GROUP_RESOURCE, ShareGroup
from tests.interop.differential.test_configs import DELETE, SET, TOPIC, amend, describe

Beat, Offsets = ShareGroupHeartbeatRequest, DescribeShareGroupOffsetsRequest
Alter, Delete = AlterShareGroupOffsetsRequest, DeleteShareGroupOffsetsRequest
ACCEPT, SET_FOR_GROUP, DEFAULT = 1, 8, 5
HIGHER = lambda epoch: epoch > 1, lambda epoch: epoch <= 1
QUICKER = Deliberate("quicker-heartbeats", heartbeat_interval_ms=(5000, 1000))
MEMBER_EPOCH = Deliberate("share-epochs", member_epoch=HIGHER)
GROUP_EPOCH = Deliberate("share-epochs", group_epoch=HIGHER, assignment_epoch=HIGHER)


@pytest.fixture
def group(both):
    return ShareGroup(both)


def commit(group, name, version=9):
    asked = OffsetCommitRequest.Topic(group.topic.name, partitions=[OffsetCommitRequest.Partition(0, 1)])
    return group.both.call(OffsetCommitRequest(name, -1, topics=[asked]), version).topics[0].partitions[0].error_code


def consumer_group(group):
    name = group.both.name("consumers")
    assert commit(group, name) == E.NONE
    return name


def moving(group, offsets, name=None):
    partitions = [Alter.Partition(*each) for each in offsets.items()]
    return Alter(group.id if name is None else name, [Alter.Topic(group.topic.name, partitions)])


def await_value(both, name, key, value, source):
    asking = DescribeConfigsRequest([DescribeConfigsRequest.Resource(GROUP_RESOURCE, name, [key])])
    both.until(
        asking, lambda reply: [(c.value, c.config_source) for c in reply.results[0].configs] == [(value, source)]
    )


def positions(reply):
    return [(part.start_offset, part.lag) for topic in reply.groups[0].topics for part in topic.partitions]


@every_version(Beat)
def test_every_member_has_every_partition(both, group):
    at_once = Deliberate("assigned-at-once", topic_partitions=([], bool))
    both.call(group.entering("a"), differs=(at_once, MEMBER_EPOCH, QUICKER))
    compare(*group.enter("a"), (MEMBER_EPOCH, QUICKER))
    steady = [side.call(Beat(group.id, "a", epoch)) for side, epoch in zip(both.sides, group.epochs["a"], strict=True)]
    compare(*steady, (MEMBER_EPOCH, QUICKER))
    assert steady[1].assignment is None
    assert both.call(Beat(group.id, "a", 99)).error_code == E.FENCED_MEMBER_EPOCH
    everything = Deliberate("assigned-at-once", partitions=(lambda theirs: len(theirs) == 1, [0, 1]))
    compare(*group.enter("b"), (everything, MEMBER_EPOCH, QUICKER))
    group.depart("a")
    assert [both.call(Beat(group.id, "a", epoch)).error_code for epoch in (1, -1)] == [E.UNKNOWN_MEMBER_ID] * 2


@every_version(Beat)
def test_heartbeats_that_no_group_takes(both, group):
    for fields in (
        {"group_id": " "},
        {"member_id": ""},
        {"member_id": " "},
        {"member_id": "m" * 37},
        {"member_epoch": -2},
        {"rack_id": ""},
        {"subscribed_topic_names": None},
        {"subscribed_topic_names": []},
    ):
        assert both.call(group.entering("a", **fields)).error_code == E.INVALID_REQUEST
    for epoch in (1, -1):
        assert both.call(Beat(both.name("other"), "a", epoch)).error_code == E.GROUP_ID_NOT_FOUND
    for topic in ("no spaces", "__consumer_offsets"):
        refused = Deliberate("queue-topics", reply=(E.NONE, E.INVALID_TOPIC_EXCEPTION))
        both.call(group.entering("a", subscribed_topic_names=[topic]), differs=refused, narrow=lambda r: r.error_code)


def test_a_name_belongs_to_one_kind_of_group(both, group):
    group.enter()
    for step in (lambda: None, group.depart):
        step()
        assert both.call(group.joining()).error_code == E.INCONSISTENT_GROUP_PROTOCOL
        joining = ConsumerGroupHeartbeatRequest(group.id, "m", 0, None, None, 1000, [group.topic.name], None, None, [])
        assert both.call(joining).error_code == commit(group, group.id) == E.GROUP_ID_NOT_FOUND
        assert commit(group, group.id, 8) == E.GROUP_ID_NOT_FOUND
        assert both.call(HeartbeatRequest(group.id, 1, "a")).error_code == E.UNKNOWN_MEMBER_ID
        assert both.call(OffsetDeleteRequest(group.id)).error_code == E.GROUP_ID_NOT_FOUND
        for asking in (DescribeGroupsRequest, ConsumerGroupDescribeRequest):
            assert both.call(asking([group.id])).groups[0].error_code == E.GROUP_ID_NOT_FOUND
    taken = consumer_group(group)
    for request in (group.entering("a", group_id=taken), moving(group, {0: 0}, taken), Delete(taken, [])):
        assert both.call(request).error_code == E.GROUP_ID_NOT_FOUND
    assert both.call(ShareGroupDescribeRequest([taken])).groups[0].error_code == E.GROUP_ID_NOT_FOUND
    assert both.call(Offsets([Offsets.Group(taken)])).groups[0].topics == []
    refused = Deliberate("group-settings", error_code=(E.NONE, E.INVALID_CONFIG))
    amend(both, GROUP_RESOURCE, taken, (calls.ATTEMPTS, SET, "3"), differs=refused)


@every_version(ShareGroupDescribeRequest)
def test_describing_listing_and_deleting(both, group):
    def listed(**filters):
        def ours_only(reply):
            return replace(reply, groups=[each for each in reply.groups if each.group_id == group.id])

        return [each.group_state for each in both.call(ListGroupsRequest(**filters), narrow=ours_only).groups]

    def delete():
        return both.call(DeleteGroupsRequest([group.id])).results[0].error_code

    group.enter(rack_id="north")
    (described,) = both.call(ShareGroupDescribeRequest([group.id], True), differs=(GROUP_EPOCH, MEMBER_EPOCH)).groups
    assert [(member.rack_id, member.client_id) for member in described.members] == [("north", "raw")]
    assert (listed(types_filter=["Share"]), listed(types_filter=["consumer"])) == (["Stable"], [])
    assert delete() == E.NON_EMPTY_GROUP
    group.depart()
    assert both.call(ShareGroupDescribeRequest([group.id]), differs=GROUP_EPOCH).groups[0].group_state == "Empty"
    assert listed() == ["Empty"]
    assert (delete(), delete(), listed()) == (E.NONE, E.GROUP_ID_NOT_FOUND, [])
    codes = [each.error_code for each in both.call(ShareGroupDescribeRequest(["", group.id])).groups]
    assert codes == [E.INVALID_GROUP_ID, E.GROUP_ID_NOT_FOUND]
    once = Deliberate("repeated-group", groups=(lambda groups: len(groups) == 2, lambda groups: len(groups) == 1))
    both.call(ShareGroupDescribeRequest([group.id] * 2), differs=once)
    gone = Deliberate("settings-make-a-queue", value=("earliest", "latest"), config_source=(SET_FOR_GROUP, DEFAULT))
    describe(both, GROUP_RESOURCE, group.id, calls.START, synonyms=False, differs=gone)


@every_version(Offsets)
def test_offsets_follow_the_acknowledgements(both, group):
    group.put(5)
    session = group.session()
    assert session.take() == [(0, 4, 1)]
    # Kafka stores a new start offset only with the next change.
    assert session.acknowledge((0, 1, ACCEPT)) == session.acknowledge((3, 3, ACCEPT)) == E.NONE
    lag = 2 if both.version else -1
    first = Offsets([Offsets.Group(group.id, [Offsets.Topic(group.topic.name, [0]), Offsets.Topic("nobodys", [0])])])
    both.until(first, lambda reply: positions(reply) == [(-1, -1), (2, lag)])
    started = Deliberate("started-at-once", start_offset=(-1, 0), **{"lag": (-1, 0)} if both.version else {})
    assert len(positions(both.call(Offsets([Offsets.Group(group.id)]), differs=started))) == 2
    for asked in (Offsets.Group(group.id, []), Offsets.Group(both.name("other")), Offsets.Group("")):
        assert positions(both.call(Offsets([asked]))) == []


@every_version(Alter)
def test_resetting_offsets(both, group):
    group.put(2)
    group.put(3)
    group.enter()
    assert both.call(moving(group, {0: 2})).error_code == E.NON_EMPTY_GROUP
    group.depart()
    assert both.call(moving(group, {0: 2}, "")).error_code == E.INVALID_GROUP_ID
    request = moving(group, {0: 2, 1: 0, 7: 0})
    request.topics.append(Alter.Topic("nobodys", [Alter.Partition(0, 0)]))
    codes = [part.error_code for topic in both.call(request).responses for part in topic.partitions]
    assert codes == [E.UNKNOWN_TOPIC_OR_PARTITION, E.NONE, E.NONE, E.UNKNOWN_TOPIC_OR_PARTITION]
    assert positions(both.call(Offsets([Offsets.Group(group.id)]))) == [(2, 3), (0, 0)]
    assert group.session().take() == [(2, 4, 1)]

    new = both.name("new")
    both.call(moving(group, {0: 99, 1: 0}, new))
    within = Deliberate("reset-within-log", start_offset=(99, 5), lag=(-94, 0))
    both.call(Offsets([Offsets.Group(new)]), differs=within)
    both.call(moving(group, {0: -5}, new), differs=Deliberate("reset-within-log", error_code=(0, E.INVALID_REQUEST)))


@every_version(Delete)
def test_deleting_offsets(both, group):
    request = Delete(group.id, [Delete.Topic(name) for name in ("nobodys", group.topic.name)])
    group.enter()
    assert both.call(request).error_code == E.NON_EMPTY_GROUP
    group.depart()
    assert both.call(replace(request, group_id="")).error_code == E.INVALID_GROUP_ID
    assert both.call(replace(request, group_id=both.name("other"))).error_code == E.GROUP_ID_NOT_FOUND
    assert [topic.error_code for topic in both.call(request).responses] == [E.UNKNOWN_TOPIC_OR_PARTITION, E.NONE]
    assert [topic.error_code for topic in both.call(request).responses] == [E.UNKNOWN_TOPIC_OR_PARTITION] * 2
    assert positions(both.call(Offsets([Offsets.Group(group.id)]))) == []


@every_version(IncrementalAlterConfigsRequest)
def test_a_groups_settings(both, group):
    name = both.name("later")
    for key, value, default in [
        (calls.ATTEMPTS, "3", "5"),
        ("share.renew.acknowledge.enable", "false", "true"),
    ]:
        assert amend(both, GROUP_RESOURCE, name, (key, SET, value), validate_only=True) == E.NONE
        await_value(both, name, key, default, DEFAULT)
        assert amend(both, GROUP_RESOURCE, name, (key, SET, value)) == E.NONE
        await_value(both, name, key, value, SET_FOR_GROUP)
        assert amend(both, GROUP_RESOURCE, name, (key, SET, "x")) == E.INVALID_CONFIG
        assert amend(both, GROUP_RESOURCE, name, (key, DELETE, None)) == E.NONE
        await_value(both, name, key, default, DEFAULT)
    assert describe(both, GROUP_RESOURCE, group.id, calls.START).configs[0].value == "earliest"
    no_broker_setting = Deliberate("group-settings", name=(f"group.{calls.ATTEMPTS}", calls.ATTEMPTS))
    describe(both, GROUP_RESOURCE, name, calls.ATTEMPTS, differs=no_broker_setting)
    assert describe(both, GROUP_RESOURCE, "").error_code == E.INVALID_REQUEST
    assert amend(both, GROUP_RESOURCE, "", (calls.ATTEMPTS, SET, "3")) == E.INVALID_REQUEST
    assert amend(both, GROUP_RESOURCE, name, ("no.such.setting", SET, "3")) == E.INVALID_CONFIG
    for key, value, codes in [
        ("consumer.session.timeout.ms", "50000", (E.NONE, E.INVALID_CONFIG)),
        (calls.START, "by_duration:PT1H", (E.NONE, E.INVALID_CONFIG)),
        ("share.isolation.level", "read_uncommitted", (E.NONE, E.INVALID_CONFIG)),
        (calls.ATTEMPTS, "1", (E.INVALID_CONFIG, E.NONE)),
        (calls.RATE, "5", (E.INVALID_CONFIG, E.NONE)),
    ]:
        differs = Deliberate("group-settings", error_code=codes)
        amend(both, GROUP_RESOURCE, name, (key, SET, value), validate_only=True, differs=differs)

    replacing = AlterConfigsRequest.Resource(
        GROUP_RESOURCE, group.id, [AlterConfigsRequest.Config(calls.ATTEMPTS, "4")]
    )
    assert both.call(AlterConfigsRequest([replacing])).responses[0].error_code == E.NONE
    await_value(both, group.id, calls.START, "latest", DEFAULT)
    made = Deliberate("settings-make-a-queue", reply=(E.GROUP_ID_NOT_FOUND, E.NONE))
    both.call(ShareGroupDescribeRequest([group.id]), differs=made, narrow=lambda reply: reply.groups[0].error_code)


@every_version(ListConfigResourcesRequest)
def test_listing_what_has_settings(both, group):
    def listed(*types, **how):
        def ours_only(reply):
            kept = [each for each in reply.config_resources if each.resource_name in (group.id, group.topic.name, "1")]
            return replace(reply, config_resources=kept)

        reply = both.call(ListConfigResourcesRequest(list(types)), narrow=ours_only, **how)
        return reply.error_code or [each.resource_name for each in reply.config_resources]

    if not both.version:
        assert listed() == []
        return
    assert listed(GROUP_RESOURCE) == [group.id]
    assert listed(TOPIC, 4, 16) == ["1", group.topic.name]
    assert listed(TOPIC, 1) == E.UNSUPPORTED_VERSION
    no_logger = Deliberate(
        "fewer-resources", config_resources=(lambda each: len(each) == 4, lambda each: len(each) == 3)
    )
    assert listed(differs=no_logger) == ["1", group.id, group.topic.name]
