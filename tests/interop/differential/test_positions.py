"""ListOffsets, OffsetForLeaderEpoch and DeleteRecords."""

from logbroker.wire.compression import Codec
from logbroker.wire.errors import ErrorCode
from logbroker.wire.messages.fetch import ListOffsetsRequest, OffsetForLeaderEpochRequest
from logbroker.wire.messages.topics import DeleteRecordsRequest
from tests.interop.differential.harness import Deliberate, every_version
from tests.interop.differential.records import (
    EARLIEST,
    LATEST,
    MAX_TIMESTAMP,
    T0,
    batch,
    list_offset,
    missing,
    trim,
    write,
)


def out_of_order(both):
    """Offsets 0 to 8, in three batches."""
    topic = both.create_topic()
    for codec, deltas in [(Codec.NONE, (10, 30, 20)), (Codec.GZIP, (5, 50, 50)), (Codec.LZ4, (40, 50, 45))]:
        write(both, topic, batch([(T0 + delta, None, b"", ()) for delta in deltas], codec))
    return topic


@every_version(ListOffsetsRequest)
def test_offsets_are_found_by_time(both):
    topic = out_of_order(both)
    times = [EARLIEST, LATEST, 0, T0 + 10, T0 + 11, T0 + 31, T0 + 50, T0 + 51, 2**63 - 1]
    for level in (0, 1):
        found = [list_offset(both, topic, time, isolation_level=level).offset for time in times]
        assert found == [0, 9, 0, 0, 1, 4, 4, -1, -1]
    trim(both, topic, 2)
    assert [list_offset(both, topic, time).offset for time in (EARLIEST, 0, T0 + 21)] == [2, 2, 4]


@every_version(ListOffsetsRequest)
def test_each_special_timestamp_has_its_version(both):
    empty, topic = both.create_topic("empty"), out_of_order(both)
    for subject in (empty, topic):
        codes = [list_offset(both, subject, timestamp).error_code for timestamp in range(0, -9, -1)]
        assert codes[-1] == ErrorCode.UNSUPPORTED_VERSION
    trim(both, topic, LATEST)
    assert [list_offset(both, topic, timestamp).offset for timestamp in (EARLIEST, LATEST, 0)] == [9, 9, -1]


@every_version(ListOffsetsRequest)
def test_wrong_partitions_are_refused(both):
    topic = both.create_topic(partitions=2)
    for subject, index in [(missing(topic), 0), (topic, 2), (topic, -1)]:
        assert list_offset(both, subject, LATEST, index).error_code == ErrorCode.UNKNOWN_TOPIC_OR_PARTITION
        assert list_offset(both, subject, -9, index).error_code == ErrorCode.UNSUPPORTED_VERSION
    if both.version >= 4:
        codes = [list_offset(both, topic, LATEST, epoch=epoch).error_code for epoch in (0, 1, -2)]
        assert codes == [0, ErrorCode.UNKNOWN_LEADER_EPOCH, ErrorCode.FENCED_LEADER_EPOCH]
    twice = [ListOffsetsRequest.Partition(index, -1, LATEST) for index in (0, 1, 0, 5, 5)]
    reply = both.call(ListOffsetsRequest(-1, topics=[ListOffsetsRequest.Topic(topic.name, twice)]))
    assert reply.topics[0].partitions[0].error_code == ErrorCode.INVALID_REQUEST
    assert both.call(ListOffsetsRequest(-1)).topics == []


def test_the_greatest_timestamp_after_a_trim(both):
    topic = out_of_order(both)
    assert list_offset(both, topic, MAX_TIMESTAMP).offset == 4
    trim(both, topic, 6)
    list_offset(both, topic, MAX_TIMESTAMP, differs=Deliberate("trimmed-max-timestamp", offset=(4, 7)))
    assert list_offset(both, topic, 0).offset == 6


def test_records_without_a_timestamp_are_not_found_by_time(both):
    topic = both.create_topic(settings={"retention.ms": "-1"})
    for timestamp in (-5, -1):
        write(both, topic, batch([(timestamp, None, b"", ())]))
        assert [list_offset(both, topic, time).offset for time in (0, MAX_TIMESTAMP)] == [-1, -1]


@every_version(OffsetForLeaderEpochRequest)
def test_an_epoch_ends_where_the_log_does(both):
    def end(topic, epoch, current=-1, index=0):
        asked = OffsetForLeaderEpochRequest.Topic(
            topic.name, [OffsetForLeaderEpochRequest.Partition(index, current, epoch)]
        )
        answer = both.call(OffsetForLeaderEpochRequest(-1, [asked])).topics[0].partitions[0]
        return answer.error_code or answer.end_offset

    empty, topic = both.create_topic("empty"), out_of_order(both)
    assert [end(empty, epoch) for epoch in (-1, 0, 1)] == [-1, 0, -1]
    assert [end(topic, epoch) for epoch in (-1, 0, 1)] == [-1, 9, -1]
    assert [end(topic, 0, current) for current in (0, 1)] == [9, ErrorCode.UNKNOWN_LEADER_EPOCH]
    assert end(missing(topic), 0) == end(topic, 0, index=1) == ErrorCode.UNKNOWN_TOPIC_OR_PARTITION
    trim(both, topic, LATEST)
    assert end(topic, 0) == 9


@every_version(DeleteRecordsRequest)
def test_records_are_deleted_from_the_front(both):
    topic = out_of_order(both)
    assert [trim(both, topic, offset).low_watermark for offset in (0, 4, 2, LATEST, 9)] == [0, 4, 4, 9, 9]
    for offset in (10, -2):
        assert trim(both, topic, offset).error_code == ErrorCode.OFFSET_OUT_OF_RANGE
    for subject, index in [(missing(topic), 0), (topic, 1)]:
        assert trim(both, subject, 0, index).error_code == ErrorCode.UNKNOWN_TOPIC_OR_PARTITION
    assert write(both, topic, batch()).base_offset == 9
    assert both.call(DeleteRecordsRequest()).topics == []


def test_only_a_topic_that_deletes_can_be_trimmed(both):
    for word, policy, code in [("a", "compact", ErrorCode.POLICY_VIOLATION), ("b", "compact,delete", 0), ("c", "", 0)]:
        assert trim(both, both.create_topic(word, settings={"cleanup.policy": policy}), 0).error_code == code
