"""Batches, right and wrong, and the requests that write and read them."""

import time

from msgspec.structs import replace

from logbroker.wire import kernel
from logbroker.wire.batch import HEADER_BYTES, build_batch, read_header, rewrite_header
from logbroker.wire.compression import Codec
from logbroker.wire.messages.fetch import FetchRequest, ListOffsetsRequest
from logbroker.wire.messages.produce import ProduceRequest
from logbroker.wire.messages.topics import DeleteRecordsRequest

T0 = time.time_ns() // 10**6 - 3_600_000  # Recent, as Kafka's retention goes by timestamp.
LATEST, EARLIEST, MAX_TIMESTAMP = -1, -2, -3


def rows(count=3, first_timestamp=T0):
    return [(first_timestamp + index, b"key", b"value %d" % index, ()) for index in range(count)]


def body(records=None):
    """The records as they stand in a batch before compression."""
    records = records or rows()
    return bytes(kernel.build_records(records, records[0][0]))


def batch(records=None, codec=Codec.NONE, payload=None, **header_fields):
    """With a right CRC, whatever else is overridden. `payload` replaces all that follows the header."""
    data = build_batch(records or rows(), codec)
    if payload is not None:
        data[HEADER_BYTES:] = payload
    header = replace(read_header(data), **{"length": len(data) - 12} | header_fields)
    rewrite_header(header, memoryview(data))
    return bytes(data)


def produce(topic, data, index=0, acks=-1):
    partitions = [ProduceRequest.Partition(index, data)]
    return ProduceRequest(None, acks, 10_000, [ProduceRequest.Topic(topic.name, topic.topic_id, partitions)])


def write(both, topic, data, index=0, acks=-1, **how):
    """The reply for the one partition."""
    return both.call(produce(topic, data, index, acks), **how).responses[0].partition_responses[0]


def wanted(offset=0, index=0, max_bytes=2**20, **fields):
    return FetchRequest.Partition(index, fetch_offset=offset, partition_max_bytes=max_bytes, **fields)


def fetch(topic, *partitions, **fields):
    asked = FetchRequest.Topic(topic.name, topic.topic_id, list(partitions or [wanted()]))
    return FetchRequest(topics=[asked], **fields)


def read(both, topic, partition=None, *, differs=(), **fields):
    """The reply for the one partition."""
    return both.call(fetch(topic, partition or wanted(), **fields), differs=differs).responses[0].partitions[0]


def list_offset(both, topic, timestamp, index=0, epoch=-1, isolation_level=0, **how):
    asked = ListOffsetsRequest.Topic(topic.name, [ListOffsetsRequest.Partition(index, epoch, timestamp)])
    return both.call(ListOffsetsRequest(-1, isolation_level, [asked], 10_000), **how).topics[0].partitions[0]


def trim(both, topic, offset, index=0, **how):
    asked = DeleteRecordsRequest.Topic(topic.name, [DeleteRecordsRequest.Partition(index, offset)])
    return both.call(DeleteRecordsRequest([asked], 10_000), **how).topics[0].partitions[0]


def missing(topic):
    """A topic like this one that neither broker has."""
    return replace(topic, name=topic.name + "-missing", topic_id=b"no such topic id")
