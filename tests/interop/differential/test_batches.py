"""What a batch may hold, and the bytes that are stored for it."""

import gzip
import struct

import cramjam
import lz4.frame
import pytest
from msgspec.structs import replace

from logbroker.wire.batch import CONTROL, LOG_APPEND_TIME, crc_matches, read_header, rewrite_header
from logbroker.wire.compression import Codec, compress
from logbroker.wire.errors import ErrorCode
from logbroker.wire.messages.produce import ProduceRequest
from tests.interop.differential.harness import Deliberate, every_version
from tests.interop.differential.normal_form import NOW
from tests.interop.differential.records import LATEST, T0, batch, body, fetch, list_offset, read, rows, write

BODY = body()
FIRST = body(rows(1))
DAY_MS = 86_400_000


def xerial(*blocks):
    packed = [compress(Codec.SNAPPY, block) for block in blocks]
    return b"\x82SNAPPY\x00" + struct.pack(">ii", 1, 1) + b"".join(struct.pack(">i", len(p)) + p for p in packed)


def packed(codec, data, **fields):
    return batch(codec=codec, payload=compress(codec, data), **fields)


def of_size(size):
    overhead = len(batch([(T0, None, bytes(size - 72), ())])) - (size - 72)
    data = batch([(T0, None, bytes(size - overhead), ())])
    assert len(data) == size
    return data


ACCEPTED = {
    "nulls and empties": batch([(T0, None, None, ()), (T0, b"", b"", (("", None), ("h", b""), ("h", b"2")))]),
    "timestamps out of order": batch([(T0 + delta, None, b"", ()) for delta in (5, 9, 0)]),
    "no timestamp": batch([(-1, None, b"", ())]),
    "negative timestamp": batch([(-5, None, b"", ())]),
    "max timestamp too low": batch(max_timestamp=T0 - 5),
    "max timestamp too high": batch(max_timestamp=T0 + DAY_MS),
    "max timestamp wrong under gzip": batch(codec=Codec.GZIP, max_timestamp=-1),
    "leader epoch set": batch(leader_epoch=9),
    "claims log append time": batch(attributes=LOG_APPEND_TIME),
    "xerial snappy": batch(codec=Codec.SNAPPY, payload=xerial(BODY[:10], BODY[10:])),
    "lz4 with checksums": batch(
        codec=Codec.LZ4,
        payload=lz4.frame.compress(BODY, block_linked=False, content_checksum=True, block_checksum=True),
    ),
    "two zstd frames": batch(
        codec=Codec.ZSTD, payload=bytes(cramjam.zstd.compress(BODY[:10])) + bytes(cramjam.zstd.compress(BODY[10:]))
    ),
    "largest": of_size(1048588),
}


@pytest.mark.parametrize("case", ACCEPTED)
def test_the_same_bytes_are_stored(both, case):
    topic = both.create_topic(settings={"retention.ms": "-1"})
    assert write(both, topic, ACCEPTED[case]).error_code == 0
    assert len(read(both, topic).records) == len(ACCEPTED[case])


def lone(*rest):
    """A batch of one record that ends in these bytes, in place of its count of headers."""
    return batch(rows(1), payload=bytes([FIRST[0] + 2 * (len(rest) - 1)]) + FIRST[1:-1] + bytes(rest))


def zeros(size):
    return T0, None, bytes(size), ()


REFUSED = {
    ErrorCode.CORRUPT_MESSAGE: {
        "bad crc": batch()[:-1] + b"!",
        "bad crc under gzip": batch(codec=Codec.GZIP)[:-1] + b"!",
        "length zero": batch(length=0),
        "length negative": batch(length=-1),
        "magic 3": batch(magic=3),
    },
    ErrorCode.INVALID_RECORD: {
        "five bytes": batch()[:5],
        "twelve bytes": batch()[:12],
        "half a header": batch()[:30],
        "cut short": batch()[:-1],
        "two batches": batch() * 2,
        "magic 1": batch(magic=1),
        "base offset": batch(base_offset=5),
        "base offset under gzip": batch(codec=Codec.GZIP, base_offset=5),
        "no records": batch(payload=b"", record_count=0, last_offset_delta=-1),
        "negative count": batch(record_count=-1),
        "count against offsets": batch(record_count=2),
        "count too low": batch(record_count=2, last_offset_delta=1),
        "count too high": batch(record_count=4, last_offset_delta=3),
        "count huge": batch(record_count=2**31 - 1, last_offset_delta=2**31 - 2),
        "count too low under gzip": batch(codec=Codec.GZIP, record_count=2, last_offset_delta=1),
        "count too high under gzip": batch(codec=Codec.GZIP, record_count=4, last_offset_delta=3),
        "record cut short": batch(payload=BODY[:-1]),
        "record cut short under gzip": packed(Codec.GZIP, BODY[:-1]),
        "record too long": lone(0, 0),
        "negative header count": lone(1),
        "null header key": lone(2, 1, 1),
        "control": batch(attributes=CONTROL),
    },
    ErrorCode.MESSAGE_TOO_LARGE: {
        "one byte over": of_size(1048589),
        "over and bad crc": of_size(1048589)[:-1] + b"!",
    },
    ErrorCode.INVALID_TIMESTAMP: {
        "tomorrow": batch(rows(1, T0 + DAY_MS)),
        "tomorrow under gzip": batch(rows(1) + rows(2, T0 + DAY_MS), Codec.GZIP),
    },
}


@pytest.mark.parametrize(("code", "case"), [(code, case) for code, cases in REFUSED.items() for case in cases])
def test_a_wrong_batch_is_refused(both, code, case):
    topic = both.create_topic()
    assert write(both, topic, REFUSED[code][case]).error_code == code
    assert list_offset(both, topic, LATEST).offset == 0


UNREADABLE = {
    "length below header": batch(length=20)[:32],
    "offsets repeat under gzip": packed(Codec.GZIP, FIRST * 3),
    "noise": batch(payload=b"\xff" * 40),
    "unknown codec": batch(attributes=5),
    "broken gzip": batch(codec=Codec.GZIP, payload=BODY),
    "broken snappy": batch(codec=Codec.SNAPPY, payload=b"\x20" + b"\xff" * 30),
    "broken lz4": batch(codec=Codec.LZ4, payload=BODY),
    "broken zstd": batch(codec=Codec.ZSTD, payload=BODY),
    "linked lz4 blocks": batch(
        [zeros(99_999)], Codec.LZ4, lz4.frame.compress(body([zeros(99_999)]), block_linked=True)
    ),
}


@pytest.mark.parametrize("case", UNREADABLE)
def test_unreadable_data_is_the_producers_fault(both, case):
    topic = both.create_topic()
    codes = ErrorCode.UNKNOWN_SERVER_ERROR, ErrorCode.INVALID_RECORD
    write(both, topic, UNREADABLE[case], differs=Deliberate("no-server-error", error_code=codes))
    assert list_offset(both, topic, LATEST).offset == 0


@pytest.mark.parametrize("trailer", [b"!", batch()[:70]], ids=["a byte", "half a batch"])
def test_bytes_after_the_batch_are_refused(both, trailer):
    refused = Deliberate(
        "strict-batches", error_code=(0, ErrorCode.INVALID_RECORD), base_offset=(0, -1), log_start_offset=(0, -1)
    )
    write(both, both.create_topic(), batch() + trailer, differs=refused)


DOUBTFUL = {
    "offsets repeat": batch(payload=FIRST * 3),
    "header key not UTF-8": lone(2, 2, 0xFF, 1),
    "two gzip members": batch(codec=Codec.GZIP, payload=gzip.compress(BODY[:10]) + gzip.compress(BODY[10:])),
}


@pytest.mark.parametrize("case", DOUBTFUL)
def test_what_only_some_consumers_can_read_is_refused(both, case):
    refused = Deliberate("strict-batches", error_code=(0, ErrorCode.INVALID_RECORD), base_offset=(0, -1))
    write(both, both.create_topic(), DOUBTFUL[case], differs=refused)


@pytest.mark.parametrize("attributes", [0x40, 0x100])
def test_attributes_that_are_not_the_producers_to_set_are_cleared(both, attributes):
    topic = both.create_topic()
    write(both, topic, batch(attributes=attributes))
    stored = batch(attributes=attributes, leader_epoch=0), batch(leader_epoch=0)
    read(both, topic, differs=Deliberate("attributes-cleared", records=stored))


def test_a_topics_codec_changes_nothing(both):
    topic = both.create_topic(settings={"compression.type": "gzip"})
    write(both, topic, batch())
    stored = lambda theirs: read_header(theirs).codec == Codec.GZIP, batch(leader_epoch=0)
    read(both, topic, differs=Deliberate("stored-as-sent", records=stored))


def test_decompression_is_limited_by_batch(both):
    bomb = Deliberate(
        "decompression-limit",
        error_code=(0, ErrorCode.MESSAGE_TOO_LARGE),
        base_offset=(0, -1),
        log_start_offset=(0, -1),
    )
    write(both, both.create_topic(), batch([zeros(2**20)] * 129, Codec.ZSTD), differs=bomb)
    topic = both.create_topic("lowered", settings={"max.decompressed.message.bytes": "1000"})
    write(both, topic, batch([zeros(200)] * 10, Codec.GZIP), differs=bomb)
    codes = ErrorCode.INVALID_RECORD, ErrorCode.MESSAGE_TOO_LARGE
    differs = Deliberate("decompression-limit", error_code=codes, log_start_offset=(0, -1))
    write(both, topic, batch([zeros(2000)], Codec.GZIP), differs=differs)


def test_a_batch_may_be_larger_than_a_segment(both):
    topic = both.create_topic(settings={"segment.bytes": str(2**20)})
    stored = Deliberate(
        "oversize-segment",
        error_code=(ErrorCode.RECORD_LIST_TOO_LARGE, 0),
        base_offset=(-1, 0),
        log_start_offset=(-1, 0),
    )
    write(both, topic, of_size(2**20 + 1), differs=stored)


@every_version(ProduceRequest, since=8)
def test_the_records_that_break_a_topics_rules_are_named(both):
    topic = both.create_topic(settings={"cleanup.policy": "compact", "message.timestamp.before.max.ms": str(DAY_MS)})

    def faults(*records):
        answer = write(both, topic, batch([(timestamp, key, b"", ()) for timestamp, key in records]))
        return answer.error_code, [fault.batch_index for fault in answer.record_errors]

    old = T0 - DAY_MS
    assert faults((T0, b"k"), (T0, None), (old, None)) == (ErrorCode.INVALID_RECORD, [1, 2])
    assert faults((T0, None), (T0, b"k"), (old, b"k")) == (ErrorCode.INVALID_TIMESTAMP, [0, 2])
    assert faults((-1, b"k"), (old, b"k")) == (ErrorCode.INVALID_TIMESTAMP, [1])
    assert faults((-1, b"k"), (T0, b"")) == faults((-1, b"k")) == (0, [])


def test_a_huge_batch_is_refused_only_as_a_whole(both):
    topic = both.create_topic(settings={"cleanup.policy": "compact"})
    unnamed = Deliberate("record-errors-limit", record_errors=(lambda theirs: len(theirs) == 10_001, []))
    assert write(both, topic, batch([zeros(0)] * 10_001), differs=unnamed).error_code == ErrorCode.INVALID_RECORD


@pytest.mark.parametrize("codec", [Codec.NONE, Codec.GZIP])
def test_log_append_time_replaces_the_producers(both, codec):
    topic = both.create_topic(settings={"message.timestamp.type": "LogAppendTime"})
    data = batch(rows(3, T0 + DAY_MS), codec, producer_id=7, producer_epoch=0, base_sequence=0)
    for _ in ("first", "retry"):
        assert write(both, topic, data).log_append_time_ms == NOW
    assert list_offset(both, topic, T0).timestamp == NOW

    def with_the_clock_at_t0(reply):
        partition = reply.responses[0].partitions[0]
        stored = memoryview(bytearray(partition.records))
        header = read_header(stored)
        assert crc_matches(header, stored)
        assert T0 < header.max_timestamp < T0 + DAY_MS
        rewrite_header(replace(header, max_timestamp=T0), stored)
        partition.records = stored
        return reply

    stored = both.call(fetch(topic), narrow=with_the_clock_at_t0).responses[0].partitions[0].records
    assert read_header(stored).attributes == codec | LOG_APPEND_TIME
