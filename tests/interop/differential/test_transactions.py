"""Beginning, writing, ending and reading transactions, in the older flow and in KIP-890's."""

import pytest
from msgspec.structs import replace

from logbroker.wire.batch import split_batches
from logbroker.wire.errors import ErrorCode as E
from logbroker.wire.messages.fetch import FetchRequest, ListOffsetsRequest
from logbroker.wire.messages.groups import FindCoordinatorRequest
from logbroker.wire.messages.produce import InitProducerIdRequest, ProduceRequest
from logbroker.wire.messages.topics import DeleteTopicsRequest
from logbroker.wire.messages.transactions import AddPartitionsToTxnRequest, EndTxnRequest
from tests.interop.differential.grouping import Group, without_remarks
from tests.interop.differential.harness import Deliberate, every_version
from tests.interop.differential.records import (
    EARLIEST,
    LATEST,
    MAX_TIMESTAMP,
    T0,
    batch,
    list_offset,
    missing,
    rows,
    write,
)
from tests.interop.differential.test_produce import RETRY
from tests.interop.differential.transacting import STRANGER, Transactor, read_marked

EXACT_ABORTS = Deliberate(
    "exact-aborts", aborted_transactions=(lambda theirs: theirs[0].first_offset == 6, lambda mine: len(mine) < 2)
)
ABORTS_BY_START = Deliberate(
    "aborts-by-start",
    aborted_transactions=(
        lambda theirs: [each.first_offset for each in theirs] == [6, 3],
        lambda mine: [each.first_offset for each in mine] == [3, 6],
    ),
)
both_flows = pytest.mark.parametrize("bumps", [False, True], ids=["older", "bumping"])


def fenced(both, since):
    return E.PRODUCER_FENCED if both.version >= since else E.INVALID_PRODUCER_EPOCH


def not_added(both):
    return E.TRANSACTION_ABORTABLE if both.version >= 11 else E.INVALID_TXN_STATE


def gist(partition):
    """The stable offset, where the batches begin, and where the aborted transactions do."""
    aborted = partition.aborted_transactions and [each.first_offset for each in partition.aborted_transactions]
    return partition.last_stable_offset, [header.base_offset for header, _ in split_batches(partition.records)], aborted


@every_version(FindCoordinatorRequest, since=1)
def test_the_coordinator_is_found(both):
    for key in Transactor(both).id, "":
        reply = both.call(FindCoordinatorRequest(key, 1, [key, "other"]), narrow=without_remarks)
        assert {entry.node_id for entry in reply.coordinators or [reply]} == {1}


@every_version(InitProducerIdRequest)
def test_an_id_keeps_its_producer_and_each_start_has_a_new_epoch(both):
    producer = Transactor(both)
    again = both.call(InitProducerIdRequest(producer.id, 900_000))
    assert (again.producer_id, producer.epoch, again.producer_epoch) == (producer.producer_id, 0, 1)
    for timeout_ms in (0, -1, 900_001):
        assert both.call(InitProducerIdRequest(producer.id, timeout_ms)).error_code == E.INVALID_TRANSACTION_TIMEOUT
    assert producer.await_state("Empty").transaction_timeout_ms == 900_000


@every_version(InitProducerIdRequest, since=3)
def test_a_producer_raises_its_own_epoch(both):
    producer = Transactor(both)

    def start(epoch, producer_id=producer.producer_id, name=producer.id):
        reply = both.call(InitProducerIdRequest(name, 1000, producer_id, epoch))
        return reply.error_code, reply.producer_epoch

    assert [start(0), start(0), start(1)] == [(0, 1), (0, 1), (0, 2)]
    assert start(0) == start(3) == start(2, STRANGER) == (fenced(both, 4), -1)
    producer.take_over()
    assert start(2) == (fenced(both, 4), -1)
    assert start(5, STRANGER, both.name("forgotten")) == (0, 0)


@both_flows
def test_a_new_producer_aborts_and_fences_the_old(both, bumps):
    topic, producer = both.create_topic(partitions=2), Transactor(both, bumps)
    producer.write(topic)
    producer.take_over()
    assert gist(read_marked(both, topic)) == (4, [0, 3], [0])
    assert producer.send(topic, 3, epoch=0).error_code == E.INVALID_PRODUCER_EPOCH
    assert producer.send(topic, index=1, epoch=0).error_code == E.INVALID_PRODUCER_EPOCH
    for commits in (True, False):
        assert producer.send_end(commits, epoch=0).error_code == E.PRODUCER_FENCED
    assert producer.write(topic) == 4


def test_a_start_waits_for_the_abort_that_it_causes(both):
    producer = Transactor(both, bumps=True)
    producer.write(both.create_topic())
    waits = Deliberate(
        "waits-for-markers",
        error_code=(E.CONCURRENT_TRANSACTIONS, 0),
        producer_id=(-1, producer.producer_id),
        producer_epoch=(-1, 2),
    )
    both.call(InitProducerIdRequest(producer.id, 1000), differs=waits)


@both_flows
def test_a_producer_gives_up_its_own_transaction_by_starting_again(both, bumps):
    topic, producer = both.create_topic(), Transactor(both, bumps)
    producer.write(topic)
    request = InitProducerIdRequest(producer.id, 1000, producer.producer_id, 0)
    reply = both.until(request, lambda reply: reply.error_code != E.CONCURRENT_TRANSACTIONS)
    assert reply.error_code == 0
    assert gist(read_marked(both, topic)) == (4, [0, 3], [0])


@every_version(AddPartitionsToTxnRequest)
def test_partitions_are_added_all_or_none(both):
    topic, producer = both.create_topic(partitions=3), Transactor(both)
    unknown = E.UNKNOWN_TOPIC_OR_PARTITION
    assert producer.add(topic, -1, 0, 3) == [unknown, E.OPERATION_NOT_ATTEMPTED, unknown]
    assert producer.add(missing(topic)) == [unknown]
    assert producer.add(topic, producer_id=STRANGER) == [E.INVALID_PRODUCER_ID_MAPPING]
    assert producer.add(topic, epoch=1) == producer.add(topic, epoch=-1) == [fenced(both, 2)]
    producer.await_state("Empty")
    assert producer.add(topic, 0, 2, 2) == producer.add(topic, 1, 2, 0) == [0, 0, 0]
    assert producer.await_state("Ongoing").topics[0].partitions == [0, 1, 2]
    for producer.id, code in [(both.name("unknown"), E.INVALID_PRODUCER_ID_MAPPING), ("", E.INVALID_REQUEST)]:
        assert producer.add(topic) == [code]


def test_an_internal_topic_cannot_be_added(both):
    Group(both)
    producer, offsets = Transactor(both, bumps=False), replace(both.create_topic(), name="__consumer_offsets")
    assert producer.add(offsets) == [E.TOPIC_AUTHORIZATION_FAILED]


def test_an_id_is_bounded(both):
    Transactor(both, bumps=False, word="x" * (1024 - len(both.prefix)))
    refused = Deliberate(
        "transaction-limits",
        error_code=(0, E.INVALID_REQUEST),
        producer_id=(lambda theirs: theirs > 0, -1),
        producer_epoch=(0, -1),
    )
    both.call(InitProducerIdRequest(both.name("x" * 1024), 1000), differs=refused)


@every_version(ProduceRequest)
def test_a_transaction_is_written(both):
    topic, producer = both.create_topic(partitions=2), Transactor(both)
    assert [producer.write(topic), producer.write(topic, 3), producer.write(topic, index=1)] == [0, 3, 0]
    assert producer.send(topic, 3, differs=RETRY).base_offset == 3
    assert producer.send(topic, 9).error_code == E.OUT_OF_ORDER_SEQUENCE_NUMBER
    assert producer.send(topic, 6, attributes=0).error_code == E.INVALID_TXN_STATE
    assert gist(read_marked(both, topic)) == (0, [], [])
    producer.end(commits=True)
    assert gist(read_marked(both, topic)) == (7, [0, 3, 6], [])
    assert producer.write(topic, 0 if producer.bumps else 6) == 7


@every_version(ProduceRequest)
def test_a_write_that_the_coordinator_does_not_know_is_refused(both):
    topic, producer = both.create_topic(), Transactor(both)
    assert producer.send(topic, producer_id=STRANGER).error_code == E.INVALID_PRODUCER_ID_MAPPING
    assert producer.send(topic, epoch=1).error_code == E.INVALID_PRODUCER_EPOCH
    if not producer.bumps:
        assert producer.send(topic).error_code == not_added(both)
    producer.id = both.name("unknown")
    assert producer.send(topic).error_code == E.INVALID_PRODUCER_ID_MAPPING
    assert read_marked(both, topic).high_watermark == 0


@both_flows
def test_a_transaction_with_an_epoch_of_its_own_begins_at_sequence_zero(both, bumps):
    topic, producer = both.create_topic(), Transactor(both, bumps)
    producer.add(topic)
    for differs in (), () if bumps else RETRY:
        code = producer.send(topic, 3, differs=differs).error_code
        assert code == bumps * E.OUT_OF_ORDER_SEQUENCE_NUMBER
    assert producer.write(topic, 0 if bumps else 6) == (0 if bumps else 3)


@every_version(ProduceRequest)
def test_a_late_write_is_refused(both):
    topic, producer = both.create_topic(partitions=2), Transactor(both)
    producer.write(topic)
    producer.end(commits=False)
    code = E.INVALID_PRODUCER_EPOCH if producer.bumps else not_added(both)
    assert producer.send(topic, 3, epoch=0).error_code == code
    assert producer.send(topic, index=1, epoch=0).error_code == code
    stored = {"error_code": (code, 0), "base_offset": (-1, 0)} | (
        {"log_start_offset": (-1, 0)} if both.version >= 5 else {}
    )
    producer.send(topic, epoch=0, differs=() if producer.bumps else Deliberate("late-retry", **stored))
    assert gist(read_marked(both, topic)) == (4, [0, 3], [0])
    producer.await_state("CompleteAbort")


@every_version(EndTxnRequest)
@pytest.mark.parametrize("commits", [True, False])
def test_an_end_may_be_repeated_but_not_changed(both, commits):
    topic, producer = both.create_topic(), Transactor(both)
    producer.write(topic)
    assert producer.send_end(commits, producer_id=STRANGER).error_code == E.INVALID_PRODUCER_ID_MAPPING
    assert producer.send_end(commits, epoch=1).error_code == fenced(both, 2)
    assert producer.end(commits).producer_epoch == producer.bumps
    assert producer.send_end(commits, epoch=0).error_code == 0
    assert producer.send_end(not commits, epoch=0).error_code == E.INVALID_TXN_STATE
    assert gist(read_marked(both, topic)) == (4, [0, 3], [] if commits else [0])


@every_version(EndTxnRequest)
def test_an_end_with_nothing_open(both):
    producer = Transactor(both)
    assert producer.send_end(commits=True).error_code == E.INVALID_TXN_STATE
    if producer.bumps:
        assert [producer.end(commits=False).producer_epoch for _ in range(2)] == [1, 2]
        assert producer.send_end(commits=True).error_code == E.INVALID_TXN_STATE
    else:
        assert producer.send_end(commits=False).error_code == E.INVALID_TXN_STATE
    for producer.id, code in [(both.name("unknown"), E.INVALID_PRODUCER_ID_MAPPING), ("", E.INVALID_REQUEST)]:
        assert producer.send_end(commits=False).error_code == code


def test_a_late_end_does_not_touch_the_next_transaction(both):
    topic, producer = both.create_topic(), Transactor(both, bumps=True)
    producer.write(topic)
    producer.end(commits=True)
    producer.write(topic)
    for commits in (True, False):
        assert producer.send_end(commits, epoch=0).error_code == E.PRODUCER_FENCED
    producer.await_state("Ongoing")


def test_a_transaction_ends_without_its_deleted_topic(both):
    kept, gone, producer = both.create_topic("kept"), both.create_topic("gone"), Transactor(both, bumps=True)
    producer.write(kept)
    producer.write(gone)
    both.call(DeleteTopicsRequest(topic_names=[gone.name], timeout_ms=30_000), 5)
    producer.end(commits=True)
    assert gist(read_marked(both, kept)) == (4, [0, 3], [])


@both_flows
def test_a_transaction_times_out(both, bumps):
    topic, producer = both.create_topic(), Transactor(both, bumps, timeout_ms=1)
    assert producer.add(topic) == [0]  # A write would race with the time-out.
    assert producer.await_state("CompleteAbort").producer_epoch == 1
    assert gist(read_marked(both, topic)) == (1, [0], [])
    assert producer.send(topic).error_code == E.INVALID_PRODUCER_EPOCH
    assert producer.add(topic) == [E.PRODUCER_FENCED]
    assert producer.send_end(commits=True).error_code
    assert producer.send_end(commits=False).error_code == (0 if bumps else E.PRODUCER_FENCED)
    assert both.call(InitProducerIdRequest(producer.id, 1000, producer.producer_id, 0)).producer_epoch == 1


@every_version(FetchRequest)
def test_a_committed_read_stops_at_the_oldest_open_transaction_and_names_the_aborted(both):
    topic, first, second = both.create_topic(), Transactor(both, True, "first"), Transactor(both, False, "second")
    write(both, topic, batch())
    assert [first.write(topic), second.write(topic)] == [3, 6]
    second.end(commits=False)
    assert gist(read_marked(both, topic, differs=EXACT_ABORTS)) == (3, [0], [])
    assert gist(read_marked(both, topic, 6)) == (3, [], [])
    assert gist(read_marked(both, topic, isolation_level=0)) == (3, [0, 3, 6, 9], None)
    first.end(commits=False)
    assert first.write(topic) == 11
    first.end(commits=True)
    assert gist(read_marked(both, topic, differs=ABORTS_BY_START)) == (15, [0, 3, 6, 9, 10, 11, 14], [3, 6])
    assert gist(read_marked(both, topic, 10)) == (15, [10, 11, 14], [3])
    assert gist(read_marked(both, topic, 11)) == (15, [11, 14], [])
    assert gist(read_marked(both, topic, 15)) == (15, [], [])
    assert gist(read_marked(both, topic, 3, max_bytes=len(batch()), differs=EXACT_ABORTS)) == (15, [3], [3])


@every_version(ListOffsetsRequest, since=2)
def test_a_committed_search_stops_at_the_oldest_open_transaction(both):
    topic, producer = both.create_topic(), Transactor(both, bumps=True)
    write(both, topic, batch(rows(1, T0 - 10)))
    producer.write(topic)
    times = [EARLIEST, LATEST, T0 - 10, T0 + 1] + [MAX_TIMESTAMP] * (both.version >= 7)

    def found(level):
        return [list_offset(both, topic, time, isolation_level=level).offset for time in times]

    assert found(0) == [0, 4, 0, 2, 3][: len(times)]
    assert found(1) == [0, 1, 0, -1, -1][: len(times)]
    producer.end(commits=False)
    assert found(0) == found(1) == [0, 5, 0, 2, 4][: len(times)]
