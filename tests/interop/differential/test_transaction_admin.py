"""Listing and describing transactions and producers, and aborting by hand."""

from msgspec.structs import replace

from logbroker.wire.errors import ErrorCode as E
from logbroker.wire.messages.transaction_admin import (
    DescribeProducersRequest,
    DescribeTransactionsRequest,
    ListTransactionsRequest,
    WriteTxnMarkersRequest,
)
from tests.interop.differential.grouping import Group
from tests.interop.differential.harness import Deliberate, every_version
from tests.interop.differential.records import batch, missing, write
from tests.interop.differential.transacting import STRANGER, Transactor, read_marked


def producers(both, topic, *indexes, **how):
    request = DescribeProducersRequest([DescribeProducersRequest.Topic(topic.name, list(indexes or [0]))])
    return both.call(request, **how).topics[0].partitions


def without_unset_ids(reply):
    """A refusal has the producer id 0, which may also be a real one."""
    for refusal in filter(lambda each: each.error_code, reply.transaction_states):
        refusal.producer_id -= 1
    return reply


def mark(both, topic, producer_id, epoch, commits=False, indexes=(0,), **how):
    topics = [WriteTxnMarkersRequest.Topic(topic.name, list(indexes))]
    request = WriteTxnMarkersRequest([WriteTxnMarkersRequest.Marker(producer_id, epoch, commits, topics)])
    return [partition.error_code for partition in both.call(request, **how).markers[0].topics[0].partitions]


@every_version(DescribeTransactionsRequest)
def test_a_transaction_is_described_in_each_state(both):
    topic, other = both.create_topic(partitions=2), both.create_topic("other")
    producer = Transactor(both, bumps=True)
    assert producer.await_state("Empty").transaction_start_time_ms == -1
    for place, index in [(topic, 1), (other, 0), (topic, 0)]:
        producer.write(place, index=index)
    assert [each.partitions for each in producer.await_state("Ongoing").topics] == [[0], [0, 1]]
    assert producer.end(commits=True).topics == []
    producer.take_over()
    producer.await_state("Empty")
    reply = both.call(DescribeTransactionsRequest([both.name("unknown"), "", producer.id]), narrow=without_unset_ids)
    assert [each.error_code for each in reply.transaction_states] == [
        E.TRANSACTIONAL_ID_NOT_FOUND,
        E.INVALID_REQUEST,
        0,
    ]
    once = Deliberate(
        "repeated-group", transaction_states=(lambda theirs: len(theirs) == 2, lambda mine: len(mine) == 1)
    )
    both.call(DescribeTransactionsRequest([producer.id] * 2), differs=once)
    assert both.call(DescribeTransactionsRequest()).transaction_states == []


def test_a_transaction_with_offsets_is_described(both):
    producer = Transactor(both, bumps=True)
    producer.write_offsets(Group(both).id, both.create_topic(), {0: 1})

    def counted(reply):
        for topic in reply.transaction_states[0].topics:
            topic.partitions = len(topic.partitions)  # Which one it is depends on how many the topic has.
        return reply

    (topic,) = both.call(DescribeTransactionsRequest([producer.id]), narrow=counted).transaction_states[0].topics
    assert (topic.topic, topic.partitions) == ("__consumer_offsets", 1)


@every_version(ListTransactionsRequest)
def test_transactions_are_listed(both):
    topic = both.create_topic()
    done, _, busy = (Transactor(both, True, word) for word in ("a", "b", "c"))
    done.write(topic)
    done.end(commits=True)
    busy.write(topic)

    def own(reply):
        found = [each for each in reply.transaction_states if each.transactional_id.startswith(both.prefix)]
        return replace(reply, transaction_states=found, unknown_state_filters=sorted(reply.unknown_state_filters))

    def listed(*filters, **more):
        reply = both.call(ListTransactionsRequest(*filters, **more), narrow=own)
        return reply.error_code or "".join(each.transactional_id[-1] for each in reply.transaction_states)

    assert listed() == "abc"
    assert listed(["Ongoing", "Empty", "Dead", "PrepareEpochFence"]) == "bc"
    assert listed(["ongoing", "Bogus"]) == listed([], [STRANGER]) == listed(["Empty"], [busy.producer_id]) == ""
    assert listed([], [done.producer_id, busy.producer_id]) == "ac"
    if both.version >= 1:
        assert listed(duration_filter=3_600_000) == "b"
    if both.version >= 2:
        found = [listed(transactional_id_pattern=pattern) for pattern in (".*-[ab]", "a", "", "(")]
        assert found == ["ab", "", "abc", E.INVALID_REGULAR_EXPRESSION]


@every_version(DescribeProducersRequest)
def test_producers_are_described(both):
    topic, producer = both.create_topic(partitions=2), Transactor(both, bumps=False)

    def gist(**how):
        found = producers(both, topic, **how)[0].active_producers
        return [(each.producer_epoch, each.last_sequence, each.current_txn_start_offset) for each in found]

    write(both, topic, batch())
    assert gist() == []
    producer.write(topic)
    assert gist() == [(0, 2, 3)]
    producer.end(commits=True)
    assert gist() == [(0, 2, -1)]
    producer.write(topic, 3)
    assert gist() == [(0, 5, 7)]
    producer.take_over()
    assert gist(differs=Deliberate("marker-serials", coordinator_epoch=(0, 1))) == [(1, -1, -1)]

    unknown = E.UNKNOWN_TOPIC_OR_PARTITION
    assert [each.error_code for each in producers(both, topic, 1, 2, -1)] == [0, unknown, unknown]
    assert producers(both, missing(topic))[0].error_code == unknown
    assert producers(both, replace(topic, name="a b"))[0].error_code == E.INVALID_TOPIC_EXCEPTION


@every_version(WriteTxnMarkersRequest)
def test_a_transaction_is_aborted_by_hand(both):
    topic, producer = both.create_topic(), Transactor(both, bumps=False)
    producer.take_over()
    producer.write(topic)
    assert mark(both, topic, producer.producer_id, 0) == [E.INVALID_PRODUCER_EPOCH]
    assert mark(both, missing(topic), producer.producer_id, 1) == [E.UNKNOWN_TOPIC_OR_PARTITION]
    assert read_marked(both, topic).last_stable_offset == 0
    assert mark(both, topic, producer.producer_id, 1, indexes=(0, 1)) == [0, E.UNKNOWN_TOPIC_OR_PARTITION]
    found = read_marked(both, topic)
    assert (found.last_stable_offset, len(found.aborted_transactions)) == (4, 1)


@every_version(WriteTxnMarkersRequest)
def test_no_other_marker_is_written_by_hand(both):
    topic, producer = both.create_topic(), Transactor(both, bumps=False)
    producer.write(topic)
    refused = Deliberate("abort-only", error_code=(0, E.CLUSTER_AUTHORIZATION_FAILED))
    mark(both, topic, producer.producer_id, 0, commits=True, differs=refused)
    assert mark(both, topic, STRANGER, 0) == [0]
    ends = Deliberate("abort-only", high_watermark=(5, 3), last_stable_offset=(5, 0), records=(bool, b""))
    read_marked(both, topic, 3, differs=ends)
