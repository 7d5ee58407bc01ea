"""CreateTopics, CreatePartitions and DeleteTopics."""

from msgspec.structs import replace

from logbroker.wire.errors import ErrorCode
from logbroker.wire.messages.cluster import MetadataRequest
from logbroker.wire.messages.configs import AlterConfigsRequest
from logbroker.wire.messages.groups import FindCoordinatorRequest
from logbroker.wire.messages.topics import CreatePartitionsRequest, CreateTopicsRequest, DeleteTopicsRequest
from tests.interop.differential.harness import Deliberate, every_version
from tests.interop.differential.records import batch, missing, read, trim, write
from tests.support.raw import RawConnection

New, Assignment, Config = CreateTopicsRequest.Topic, CreateTopicsRequest.Assignment, CreateTopicsRequest.Config
OWN_DEFAULTS = {
    "lb.sync", "flush.ms", "max.decompressed.message.bytes", "min.insync.replicas", "lb.closed",
    "lb.backlog.max.records", "lb.backlog.max.bytes", "lb.backlog.policy", "lb.backlog.groups",
}  # fmt: skip


def shared_settings(reply):
    """Without the settings whose differences `test_configs.py` declares."""
    for topic in reply.topics:
        topic.configs = topic.configs and [config for config in topic.configs if config.name not in OWN_DEFAULTS]
    return reply


def create(both, *topics, validate_only=False, **how):
    reply = both.call(CreateTopicsRequest(list(topics), 30_000, validate_only), narrow=shared_settings, **how)
    return [topic.error_code for topic in reply.topics]


def await_absence(both, name):
    request = MetadataRequest([MetadataRequest.Topic(name=name)], False)
    both.until(request, lambda reply: reply.topics[0].error_code == ErrorCode.UNKNOWN_TOPIC_OR_PARTITION)


@every_version(CreateTopicsRequest)
def test_topics_are_created(both):
    topics = [
        New(both.name("plain"), 2, 1, [], [Config("retention.ms", " 5 "), Config("cleanup.policy", "compact, delete")]),
        New(both.name("defaults"), -1, -1),
        New(both.name("placed"), -1, -1, [Assignment(1, [1]), Assignment(0, [1])]),
        New(both.name("x" * 249)[:249], 1, 1),
    ]
    assert create(both, *topics, validate_only=True) == create(both, *topics) == [0] * 4
    for topic, count in zip(topics, (2, 1, 2, 1), strict=True):
        assert len(both.await_topic(topic.name, count).partitions) == count
    assert create(both, *topics) == create(both, *topics, validate_only=True) == [ErrorCode.TOPIC_ALREADY_EXISTS] * 4
    assert create(both) == []


def placed(*assignments):
    return New("", -1, -1, [Assignment(*assignment) for assignment in assignments])


WRONG = [
    (New("", 0, 1), ErrorCode.INVALID_PARTITIONS),
    (New("", -2, 1), ErrorCode.INVALID_PARTITIONS),
    (New("", 1, 0), ErrorCode.INVALID_REPLICATION_FACTOR),
    (New("", 1, -2), ErrorCode.INVALID_REPLICATION_FACTOR),
    (New("", 1, 2), ErrorCode.INVALID_REPLICATION_FACTOR),
    (New("", 0, 0), ErrorCode.INVALID_REPLICATION_FACTOR),
    (New("", 0, 2), ErrorCode.INVALID_PARTITIONS),
    (New("", 10_001, 1), ErrorCode.POLICY_VIOLATION),
    (New("", 1, -1, [Assignment(0, [1])]), ErrorCode.INVALID_REQUEST),
    (New("", -1, 1, [Assignment(0, [1])]), ErrorCode.INVALID_REQUEST),
    (placed((1, [1])), ErrorCode.INVALID_REPLICA_ASSIGNMENT),
    (placed((0, [1]), (0, [1])), ErrorCode.INVALID_REPLICA_ASSIGNMENT),
    (placed((0, [])), ErrorCode.INVALID_REPLICA_ASSIGNMENT),
    (placed((0, [2])), ErrorCode.INVALID_REPLICA_ASSIGNMENT),
    (placed((0, [1, 1])), ErrorCode.INVALID_REPLICA_ASSIGNMENT),
    (New("", 1, 1, [], [Config("retention.mss", "1")]), ErrorCode.INVALID_CONFIG),
    (New("", 1, 1, [], [Config("retention.ms", "soon")]), ErrorCode.INVALID_CONFIG),
    (New("", 1, 1, [], [Config("retention.ms", None)]), ErrorCode.INVALID_CONFIG),
    (New("", 0, 1, [], [Config("retention.ms", "soon")]), ErrorCode.INVALID_CONFIG),
]


@every_version(CreateTopicsRequest)
def test_wrong_topics_are_not_created(both):
    name = both.name("wrong")
    for topic, code in WRONG:
        assert create(both, replace(topic, name=name)) == [code], topic
    for bad in ("", ".", "..", "a b", "x" * 250):
        assert create(both, New(bad, 1, 1)) == [ErrorCode.INVALID_TOPIC_EXCEPTION]
    twice = New(name, 1, 1)
    assert create(both, twice, New(both.name("right"), 1, 1), twice) == [0, ErrorCode.INVALID_REQUEST]
    await_absence(both, name)


def outcome(code):
    return lambda reply: reply.topics[0].error_code == code


def test_names_that_differ_in_dots_and_underscores_do_not_collide(both):
    both.create_topic("a.b")
    outcomes = outcome(ErrorCode.INVALID_TOPIC_EXCEPTION), outcome(0)
    create(both, New(both.name("a_b"), 1, 1), differs=Deliberate("no-name-collisions", reply=outcomes))


def test_other_names_are_reserved(both, broker_process):
    differs = Deliberate("internal-topics", reply=(outcome(ErrorCode.INVALID_REQUEST), outcome(0)))
    create(both, New("__cluster_metadata", 1, 1), validate_only=True, differs=differs)
    # On the shared brokers, another test's share group may have made this one already.
    with RawConnection(broker_process.bootstrap) as fresh:
        reply = fresh.call(CreateTopicsRequest([New("__share_group_state", 1, 1)]))
    assert reply.topics[0].error_code == ErrorCode.INVALID_TOPIC_EXCEPTION


def grow(both, *topics, validate_only=False, **how):
    asked = [
        CreatePartitionsRequest.Topic(name, count, nodes and list(map(CreatePartitionsRequest.Assignment, nodes)))
        for name, count, nodes in topics
    ]
    return [t.error_code for t in both.call(CreatePartitionsRequest(asked, 30_000, validate_only), **how).results]


@every_version(CreatePartitionsRequest)
def test_topics_grow(both):
    topic = both.create_topic()
    assert grow(both, (topic.name, 9, None), validate_only=True) == [0]
    assert grow(both, (topic.name, 2, None)) == grow(both, (topic.name, 4, [[1], [1]])) == [0]
    assert len(both.await_topic(topic.name, 4).partitions) == 4
    assert write(both, topic, batch(), index=3).base_offset == 0
    for count in (4, 3, 0, -1):
        assert grow(both, (topic.name, count, None)) == [ErrorCode.INVALID_PARTITIONS]
    for placement in ([], [[1], [1]], [[]], [[2]], [[1, 1]]):
        assert grow(both, (topic.name, 5, placement)) == [ErrorCode.INVALID_REPLICA_ASSIGNMENT]
    for name in (missing(topic).name, "a b"):
        assert grow(both, (name, 5, None)) == [ErrorCode.UNKNOWN_TOPIC_OR_PARTITION]
    assert grow(both, (topic.name, 5, None), (topic.name, 6, None)) == [ErrorCode.INVALID_REQUEST]
    assert grow(both) == []


def test_a_topic_cannot_grow_past_the_limit_for_new_ones(both):
    refused = Deliberate("partition-limit", error_code=(0, ErrorCode.POLICY_VIOLATION))
    grow(both, (both.create_topic().name, 10_001, None), validate_only=True, differs=refused)


def test_the_topic_of_groups_is_the_brokers_own(both):
    both.until(FindCoordinatorRequest(both.name("group")), lambda reply: not reply.error_code, 0)
    request = MetadataRequest([MetadataRequest.Topic(name="__consumer_offsets")])
    counts = lambda theirs: len(theirs) == 50, lambda mine: len(mine) == 16
    (topic,) = both.call(request, differs=Deliberate("internal-topics", partitions=counts)).topics
    assert topic.is_internal
    assert write(both, topic, batch()).error_code == ErrorCode.INVALID_TOPIC_EXCEPTION
    assert trim(both, topic, 0).error_code == ErrorCode.INVALID_TOPIC_EXCEPTION
    refused = Deliberate("internal-topics", error_code=(0, ErrorCode.INVALID_TOPIC_EXCEPTION))
    grow(both, (topic.name, 51, None), validate_only=True, differs=refused)
    both.call(AlterConfigsRequest([AlterConfigsRequest.Resource(2, topic.name)], validate_only=True), differs=refused)


def delete(both, *topics, **how):
    """Each topic is a name, or a name and an id."""
    asked = [DeleteTopicsRequest.Topic(*([topic] if isinstance(topic, str) else topic)) for topic in topics]
    request = DeleteTopicsRequest(asked, [topic.name for topic in asked], 30_000)
    return [topic.error_code for topic in both.call(request, **how).responses]


@every_version(DeleteTopicsRequest)
def test_a_deleted_topic_leaves_nothing_to_its_successor(both):
    old = both.create_topic()
    write(both, old, batch())
    assert delete(both, old.name, old.name) == [ErrorCode.INVALID_REQUEST]
    assert delete(both, old.name, missing(old).name) == [0, ErrorCode.UNKNOWN_TOPIC_OR_PARTITION]
    assert delete(both, old.name) == delete(both, "a b") == [ErrorCode.UNKNOWN_TOPIC_OR_PARTITION]
    assert delete(both) == []
    await_absence(both, old.name)
    new = both.create_topic()
    assert read(both, new).high_watermark == 0
    assert read(both, old).error_code == write(both, old, batch()).error_code == ErrorCode.UNKNOWN_TOPIC_ID


@every_version(DeleteTopicsRequest, since=6)
def test_topics_are_deleted_by_id(both):
    topic = both.create_topic()
    by_id = None, topic.topic_id
    assert delete(both, (topic.name, topic.topic_id)) == delete(both, (None, bytes(16))) == [ErrorCode.INVALID_REQUEST]
    for wrong in ([by_id, by_id], [topic.name, by_id], [by_id, topic.name]):
        assert delete(both, *wrong) == [ErrorCode.INVALID_REQUEST]
    assert delete(both, by_id) == [0]
    assert delete(both, by_id) == [ErrorCode.UNKNOWN_TOPIC_ID]
    await_absence(both, topic.name)
