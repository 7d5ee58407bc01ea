"""Produce and InitProducerId. What may be in a batch is in `test_batches.py`."""

import pytest
from msgspec.structs import replace

from logbroker.wire.batch import TRANSACTIONAL
from logbroker.wire.compression import Codec
from logbroker.wire.errors import ErrorCode
from logbroker.wire.messages.configs import AlterConfigsRequest
from logbroker.wire.messages.produce import InitProducerIdRequest, ProduceRequest
from tests.interop.differential.harness import CLOSED, Deliberate, every_version
from tests.interop.differential.records import LATEST, T0, batch, missing, produce, read, rows, trim, write

RETRY = Deliberate("retry-timestamp", log_append_time_ms=(lambda theirs: T0 <= theirs < T0 + 3, -1))


def sequenced(sequence, count=3, epoch=0, producer_id=7, **fields):
    return batch(rows(count), producer_id=producer_id, producer_epoch=epoch, base_sequence=sequence, **fields)


@every_version(ProduceRequest)
def test_every_codec_is_stored_as_it_came(both):
    topic = both.create_topic()
    for codec in Codec:
        refused = codec == Codec.ZSTD and both.version < 7
        assert write(both, topic, batch(codec=codec)).error_code == refused * ErrorCode.UNSUPPORTED_COMPRESSION_TYPE
    assert read(both, topic).high_watermark == (12 if both.version < 7 else 15)


@every_version(ProduceRequest)
def test_acks(both):
    topic = both.create_topic()
    both.send(produce(topic, batch(), acks=0))
    assert write(both, topic, batch(), acks=1).base_offset == 3
    for acks in (2, -2):
        assert write(both, topic, batch(), acks=acks).error_code == ErrorCode.INVALID_REQUIRED_ACKS
    assert write(both, missing(topic), batch(), acks=2).error_code
    assert both.connect().call(produce(missing(topic), batch(), acks=0)) is CLOSED
    assert both.connect().call(produce(topic, batch(record_count=9), acks=0)) is CLOSED
    assert write(both, topic, batch()).base_offset == 6


@every_version(ProduceRequest)
def test_each_partition_has_its_own_outcome(both):
    topic = both.create_topic(partitions=3)
    write(both, topic, batch())
    trim(both, topic, 2)
    data = [batch(), batch()[:-1] + b"!", batch(record_count=9), batch(), batch()]
    partitions = [ProduceRequest.Partition(*pair) for pair in zip((0, 1, 2, 3, -1), data, strict=True)]
    request = produce(missing(topic), batch())
    request.topic_data.append(ProduceRequest.Topic(topic.name, topic.topic_id, partitions))
    reply = both.call(request)
    assert sorted(p.error_code for t in reply.responses for p in t.partition_responses).count(0) == 1
    assert write(both, replace(topic, name="a b", topic_id=bytes(16)), batch()).error_code


def test_requests_of_odd_shapes(both):
    topic = both.create_topic()
    request = produce(topic, batch())
    assert write(both, topic, b"").error_code == ErrorCode.INVALID_RECORD
    assert both.call(replace(request, timeout_ms=0)).responses[0].partition_responses[0].error_code == 0
    assert both.call(replace(request, timeout_ms=-1)).responses[0].partition_responses[0].error_code == 0
    assert both.call(replace(request, transactional_id="unused")).responses[0].partition_responses[0].base_offset == 6
    assert both.call(replace(request, topic_data=[])).responses == []


def test_null_records_are_refused(both):
    """Kafka leaves this unanswered, so there is nothing to compare."""
    reply = both.ours.call(produce(both.create_topic(), None))
    assert reply.responses[0].partition_responses[0].error_code == ErrorCode.INVALID_RECORD


def test_a_partition_that_is_named_twice_gets_both_batches(both):
    request = produce(both.create_topic(), batch())
    request.topic_data[0].partition_data *= 2

    def stored_at(*offsets):
        return lambda answers: tuple(answer.base_offset for answer in answers) == offsets

    both.call(request, differs=Deliberate("repeated-partition", partition_responses=(stored_at(0), stored_at(0, 3))))


@every_version(ProduceRequest)
def test_a_retry_is_stored_once(both):
    topic = both.create_topic()
    for sequence, differs in [(0, ()), (3, ()), (0, RETRY), (3, RETRY), (6, ())]:
        assert write(both, topic, sequenced(sequence), differs=differs).base_offset == sequence
    assert write(both, topic, sequenced(10)).error_code == ErrorCode.OUT_OF_ORDER_SEQUENCE_NUMBER
    assert read(both, topic).high_watermark == 9


def test_the_last_five_batches_are_remembered(both):
    topic = both.create_topic()
    for sequence in range(0, 18, 3):
        write(both, topic, sequenced(sequence))
    assert write(both, topic, sequenced(3), differs=RETRY).base_offset == 3
    for data in (sequenced(0), sequenced(15, count=2), sequenced(16, count=2), sequenced(17)):
        assert write(both, topic, data).error_code == ErrorCode.OUT_OF_ORDER_SEQUENCE_NUMBER
    assert write(both, topic, sequenced(15)[:-1] + b"!").error_code == ErrorCode.CORRUPT_MESSAGE
    trim(both, topic, LATEST)
    assert write(both, topic, sequenced(15), differs=RETRY).base_offset == 15
    assert write(both, topic, sequenced(0, producer_id=8)).base_offset == 18


def test_a_new_epoch_starts_at_zero_and_fences_the_old(both):
    topic = both.create_topic()
    write(both, topic, sequenced(0, epoch=1))
    assert write(both, topic, sequenced(3, epoch=2)).error_code == ErrorCode.OUT_OF_ORDER_SEQUENCE_NUMBER
    assert write(both, topic, sequenced(0, epoch=2)).base_offset == 3
    for sequence in (0, 3):
        assert write(both, topic, sequenced(sequence, epoch=1)).error_code == ErrorCode.INVALID_PRODUCER_EPOCH


@pytest.mark.parametrize("count", [2, 3])
def test_an_unknown_producer_starts_anywhere_and_sequences_wrap(both, count):
    topic = both.create_topic()
    for differs in ((), RETRY):
        assert write(both, topic, sequenced(2**31 - 2, count), differs=differs).base_offset == 0
    assert write(both, topic, sequenced(count - 2)).base_offset == count


def test_a_stored_batch_is_acknowledged_again_whatever_the_limits_now_are(both):
    topic = both.create_topic()
    write(both, topic, sequenced(0))
    lower = AlterConfigsRequest.Resource(2, topic.name, [AlterConfigsRequest.Config("max.message.bytes", "70")])
    both.call(AlterConfigsRequest([lower]))
    both.until(
        produce(topic, sequenced(99)),  # Never stored, as it is out of order.
        lambda reply: reply.responses[0].partition_responses[0].error_code == ErrorCode.MESSAGE_TOO_LARGE,
    )
    stored = Deliberate(
        "retry-before-limits",
        error_code=(ErrorCode.MESSAGE_TOO_LARGE, 0),
        base_offset=(-1, 0),
        log_start_offset=(-1, 0),
    )
    write(both, topic, sequenced(0), differs=stored)


def test_a_batch_cannot_overtake_its_producers_refused_first_one(both):
    topic = both.create_topic()
    write(both, topic, batch())
    assert write(both, topic, sequenced(0)[:-1] + b"!").error_code == ErrorCode.CORRUPT_MESSAGE
    refused = Deliberate("no-overtaking", error_code=(0, ErrorCode.OUT_OF_ORDER_SEQUENCE_NUMBER), base_offset=(3, -1))
    write(both, topic, sequenced(3), differs=refused)


def test_odd_producer_fields(both):
    topic = both.create_topic()
    for data, code in [
        (sequenced(-1), ErrorCode.INVALID_RECORD),
        (sequenced(0, epoch=-2), ErrorCode.INVALID_PRODUCER_EPOCH),
        (sequenced(0, attributes=TRANSACTIONAL), ErrorCode.TRANSACTIONAL_ID_AUTHORIZATION_FAILED),
        (sequenced(0, epoch=-1), 0),
        (sequenced(5, producer_id=-1), 0),
        (sequenced(5, producer_id=-2), 0),
    ]:
        assert write(both, topic, data).error_code == code


@every_version(InitProducerIdRequest)
def test_each_producer_gets_a_new_id(both):
    first = both.until(InitProducerIdRequest(), lambda reply: not reply.error_code)
    second = both.call(InitProducerIdRequest(None, -5, first.producer_id, first.producer_epoch))
    assert first.producer_id != second.producer_id
    assert both.call(InitProducerIdRequest("")).error_code == ErrorCode.INVALID_REQUEST


@every_version(InitProducerIdRequest, since=3)
def test_an_id_and_an_epoch_come_together(both):
    for producer_id, epoch in [(5, -1), (-1, 0)]:
        assert both.call(InitProducerIdRequest(None, 0, producer_id, epoch)).error_code == ErrorCode.INVALID_REQUEST
