"""Offsets that are committed in a transaction."""

import pytest
from msgspec.structs import replace

from logbroker.wire.errors import ErrorCode as E
from logbroker.wire.messages.groups import DeleteGroupsRequest
from logbroker.wire.messages.offsets import OffsetFetchRequest
from logbroker.wire.messages.transactions import AddOffsetsToTxnRequest, TxnOffsetCommitRequest
from tests.interop.differential.grouping import Group
from tests.interop.differential.harness import Deliberate, every_version
from tests.interop.differential.records import missing
from tests.interop.differential.test_consumer_groups import ConsumerGroup
from tests.interop.differential.transacting import STRANGER, Transactor


@pytest.fixture
def group(both):
    return Group(both)


@every_version(AddOffsetsToTxnRequest)
def test_a_group_is_added(both, group):
    producer = Transactor(both)
    assert producer.add_group(group.id, producer_id=STRANGER) == E.INVALID_PRODUCER_ID_MAPPING
    assert producer.add_group(group.id, epoch=1) == (
        E.PRODUCER_FENCED if both.version >= 2 else E.INVALID_PRODUCER_EPOCH
    )
    assert producer.add_group(group.id) == producer.add_group(group.id) == producer.add_group("") == 0
    producer.end(commits=True)
    for producer.id, code in [(both.name("unknown"), E.INVALID_PRODUCER_ID_MAPPING), ("", E.INVALID_REQUEST)]:
        assert producer.add_group(group.id) == code


@every_version(TxnOffsetCommitRequest)
def test_offsets_take_effect_with_their_transaction(both, group):
    topic, producer = both.create_topic(partitions=2), Transactor(both)
    for offset, commits, before, after in [(5, False, [], []), (6, True, [], [(6, 0)]), (7, False, [(6, 0)], [(6, 0)])]:
        assert producer.write_offsets(group.id, topic, {0: offset}) == [0]
        assert group.offsets() == before
        producer.end(commits)
        assert group.offsets() == after


@every_version(TxnOffsetCommitRequest)
def test_each_offset_has_its_own_outcome(both, group):
    topic, producer = both.create_topic(partitions=2), Transactor(both)
    unknown = E.UNKNOWN_TOPIC_OR_PARTITION
    assert producer.write_offsets(group.id, topic, {-1: 1, 0: 1, 2: 1}, metadata=None) == [unknown, 0, unknown]
    assert producer.send_offsets(group.id, missing(topic), {0: 1}) == [
        E.UNKNOWN_TOPIC_ID if both.version >= 6 else unknown
    ]
    assert producer.send_offsets(group.id, topic, {1: 1}, metadata="x" * 4097) == [E.OFFSET_METADATA_TOO_LARGE]
    producer.end(commits=True)
    assert group.offsets() == [(1, 0)]


@every_version(TxnOffsetCommitRequest)
def test_offsets_from_outside_the_open_transaction_are_refused(both, group):
    topic, producer = both.create_topic(), Transactor(both)

    def send(**how):
        return producer.send_offsets(group.id, topic, {0: 9}, **how)

    assert send(producer_id=STRANGER) == [E.INVALID_PRODUCER_ID_MAPPING]
    assert send(epoch=1) == [E.INVALID_PRODUCER_EPOCH]
    not_added = E.TRANSACTION_ABORTABLE if both.version >= 4 else E.INVALID_TXN_STATE
    if not producer.bumps:
        assert send() == [not_added]
    producer.write_offsets(group.id, topic, {0: 1})
    producer.end(commits=True)
    assert send(epoch=0) == [E.INVALID_PRODUCER_EPOCH if producer.bumps else not_added]
    assert group.offsets() == [(1, 0)]


@every_version(TxnOffsetCommitRequest, since=3)
def test_a_classic_member_is_checked(both, group):
    topic, producer = both.create_topic(), Transactor(both)

    def send(*member):
        return producer.write_offsets(group.id, topic, {0: 1}, member)[0]

    assert send(1, "nobody", None) == (E.GROUP_ID_NOT_FOUND if both.version >= 6 else E.ILLEGAL_GENERATION)
    assert send(-1, "nobody", None) == 0
    member = group.form("a")
    assert send(1, member, "a") == send(1, member, None) == send(-1, "", None) == 0
    assert send(0, member, "a") == send(2, member, "a") == send(-1, member, "a") == E.ILLEGAL_GENERATION
    assert send(1, "nobody", None) == send(1, "", None) == send(1, member, "b") == E.UNKNOWN_MEMBER_ID
    assert send(-1, "nobody", None) == E.UNKNOWN_MEMBER_ID
    assert send(1, "nobody", "a") == E.FENCED_INSTANCE_ID
    finish = group.start_join(group.new_id(), members=2)
    assert send(1, member, "a") == 0
    group.join(member, "a")
    finish()
    assert [send(1, member, "a"), send(2, member, "a")] == [E.ILLEGAL_GENERATION, 0]


@every_version(TxnOffsetCommitRequest, since=3)
def test_a_member_under_the_consumer_protocol_is_checked(both):
    group, producer = ConsumerGroup(both), Transactor(both)
    group.pair()

    def send(index, epoch, member):
        return producer.write_offsets(group.id, group.topic, {index: 1}, (epoch, member, None))[0]

    assert send(0, 3, "a") == send(0, 2, "a") == send(0, -1, "") == 0
    stale = E.STALE_MEMBER_EPOCH if both.version >= 6 else E.ILLEGAL_GENERATION
    assert send(2, 2, "a") == send(0, 4, "a") == send(0, 1, "a") == stale
    assert send(0, 3, "nobody") == E.UNKNOWN_MEMBER_ID


@every_version(OffsetFetchRequest, since=7)
def test_a_stable_fetch_waits_for_the_transaction(both, group):
    topic, producer = both.create_topic(partitions=3), Transactor(both, bumps=True)
    group.commit(topic, {0: 1, 1: 1})
    producer.write_offsets(group.id, topic, {1: 2, 2: 2})

    def in_order(reply):
        for topic in (reply.groups[0] if reply.groups else reply).topics:
            topic.partitions.sort(key=lambda partition: partition.partition_index)
        return reply

    def stable(topics, differs=()):
        reply = both.call(replace(group.fetching(topics), require_stable=True), narrow=in_order, differs=differs)
        found = (reply.groups[0] if reply.groups else reply).topics[0].partitions
        return [(partition.committed_offset, partition.error_code) for partition in found]

    named, waiting = [(topic.name, topic.topic_id, [0, 1, 2])], (-1, E.UNSTABLE_OFFSET_COMMIT)
    assert stable(named) == [(1, 0), waiting, waiting]
    listed = Deliberate("unstable-listed", partitions=(lambda theirs: len(theirs) == 2, lambda mine: len(mine) == 3))
    assert stable(None, listed) == [(1, 0), waiting, waiting]
    assert group.offsets(named) == [(-1, 0), (1, 0), (1, 0)]
    producer.end(commits=True)
    assert stable(named) == stable(None) == [(1, 0), (2, 0), (2, 0)]


def test_the_offset_that_was_written_last_wins(both, group):
    topic, first, second = both.create_topic(partitions=2), Transactor(both, True, "a"), Transactor(both, True, "b")
    first.write_offsets(group.id, topic, {0: 1, 1: 1})
    group.commit(topic, {0: 2})
    second.write_offsets(group.id, topic, {1: 3})
    second.end(commits=True)
    first.end(commits=True)
    assert group.offsets() == [(2, 0), (3, 0)]


def test_a_deleted_group_loses_its_pending_offsets(both, group):
    producer = Transactor(both, bumps=True)
    producer.write_offsets(group.id, both.create_topic(), {0: 1})
    assert both.call(DeleteGroupsRequest([group.id])).results[0].error_code == 0
    producer.end(commits=True)
    assert group.offsets() == []
