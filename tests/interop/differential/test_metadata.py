"""Metadata and DescribeTopicPartitions."""

from msgspec.structs import replace

from logbroker.wire.errors import ErrorCode
from logbroker.wire.messages.cluster import MetadataRequest
from logbroker.wire.messages.topics import DescribeTopicPartitionsRequest
from tests.interop.differential.harness import Deliberate, every_version

Topic = MetadataRequest.Topic
Cursor = DescribeTopicPartitionsRequest.Cursor
BAD_NAMES = ["", ".", "..", "a b", "a/b", "é", "x" * 250]
UNKNOWN_ID = b"no such topic id"
NAMELESS = Deliberate(
    "no-server-error",
    reply=(lambda theirs: errors(theirs) == [-1], lambda mine: errors(mine) == [ErrorCode.INVALID_TOPIC_EXCEPTION]),
)


def by_name(*names, create=False, **fields):
    return MetadataRequest([Topic(name=name) for name in names], create, **fields)


def own_topics(both):
    return lambda reply: replace(reply, topics=[t for t in reply.topics if t.name.startswith(both.prefix)])


def errors(reply):
    return [topic.error_code for topic in reply.topics]


@every_version(MetadataRequest)
def test_topics_are_described(both):
    first, second = both.create_topic("a", 3), both.create_topic("b")
    reply = both.call(by_name(second.name, first.name, second.name))
    assert [len(topic.partitions) for topic in reply.topics] == [3, 1]
    # Version 0 has no null, and there the empty list means all topics.
    assert both.call(MetadataRequest(None), narrow=own_topics(both)) == reply
    assert both.call(MetadataRequest([]), narrow=own_topics(both)).topics == ([] if both.version else reply.topics)


@every_version(MetadataRequest)
def test_bad_names_are_refused(both):
    for create in (True, False):
        assert set(errors(both.call(by_name(*BAD_NAMES, create=create)))) == {ErrorCode.INVALID_TOPIC_EXCEPTION}


@every_version(MetadataRequest)
def test_a_missing_topic_is_created_on_request(both):
    name = both.name("new")
    if both.version >= 4:
        assert errors(both.call(by_name(name))) == [ErrorCode.UNKNOWN_TOPIC_OR_PARTITION]
    fields = {"error_code": (ErrorCode.UNKNOWN_TOPIC_OR_PARTITION, 0), "partitions": ([], bool)}
    if both.version >= 10:
        fields["topic_id"] = bytes(16), any
    both.call(by_name(name, create=True), differs=Deliberate("created-at-once", **fields))
    assert len(both.until(by_name(name), lambda reply: errors(reply) == [0], 9).topics[0].partitions) == 1


@every_version(MetadataRequest, since=8)
def test_authorized_operations_are_given_on_request(both):
    topic = both.create_topic()
    asked = {"include_cluster_authorized_operations": True, "include_topic_authorized_operations": True}
    assert both.call(by_name(topic.name, **asked)).topics[0].topic_authorized_operations > 0
    assert all(errors(both.call(by_name(both.name("missing"), "a b", **asked))))


@every_version(MetadataRequest, since=12)
def test_topics_are_found_by_id(both):
    topic, other = both.create_topic(), both.create_topic("other")

    def ask(*topics):
        return both.call(MetadataRequest(list(topics), True, include_topic_authorized_operations=True))

    assert [found.name for found in ask(Topic(topic.topic_id), Topic(topic.topic_id)).topics] == [topic.name]
    assert errors(ask(Topic(UNKNOWN_ID))) == [ErrorCode.UNKNOWN_TOPIC_ID]
    assert ask(Topic(topic.topic_id, other.name)).topics[0].name == topic.name
    assert errors(ask(Topic(UNKNOWN_ID, other.name))) == [ErrorCode.UNKNOWN_TOPIC_ID]
    assert [found.name for found in ask(Topic(topic.topic_id), Topic(name=other.name)).topics] == [topic.name]


def test_a_topic_with_neither_name_nor_id_is_a_bad_name(both):
    both.call(MetadataRequest([Topic()]), differs=NAMELESS)


@every_version(MetadataRequest, since=10, until=11)
def test_ids_are_refused_before_version_12(both):
    topic = both.create_topic()
    for asked in (Topic(topic.topic_id), Topic(topic.topic_id, topic.name), Topic()):
        assert errors(both.call(MetadataRequest([asked]))) == [ErrorCode.INVALID_REQUEST]


def describe(both, *names, limit=2000, cursor=None, **how):
    topics = [DescribeTopicPartitionsRequest.Topic(name) for name in names]
    return both.call(DescribeTopicPartitionsRequest(topics, limit, cursor), **how)


@every_version(DescribeTopicPartitionsRequest)
def test_partitions_are_described_page_by_page(both):
    names = [both.create_topic(word, count).name for word, count in [("c", 1), ("a", 3), ("b", 2)]]
    for limit in (-1, 0, 1, 2, 3, 5, 6, 7):
        page = describe(both, *names, limit=limit)
        seen = list(page.topics)
        while cursor := page.next_cursor:
            page = describe(both, *names, limit=limit, cursor=Cursor(cursor.topic_name, cursor.partition_index))
            seen += page.topics
        assert sum(len(topic.partitions) for topic in seen) == 6
    everything = describe(both, cursor=Cursor(both.prefix, 0), narrow=own_topics(both))
    assert [topic.name for topic in everything.topics] == sorted(names)


@every_version(DescribeTopicPartitionsRequest)
def test_wrong_names_and_cursors_are_refused(both):
    name, absent = both.create_topic("b", 2).name, both.name("a")
    assert errors(describe(both, name, absent, name)) == [ErrorCode.UNKNOWN_TOPIC_OR_PARTITION, 0]
    assert set(errors(describe(both, *filter(None, BAD_NAMES)))) == {ErrorCode.INVALID_TOPIC_EXCEPTION}
    describe(both, "", differs=NAMELESS)
    assert errors(describe(both, name, cursor=Cursor(absent, 0))) == [ErrorCode.INVALID_REQUEST]
    assert errors(describe(both, name, cursor=Cursor(name, -1))) == [ErrorCode.INVALID_REQUEST]
    assert describe(both, name, cursor=Cursor(name, 9)).topics[0].partitions == []
    assert describe(both, name, both.name("c"), limit=2).next_cursor.topic_name == both.name("c")
