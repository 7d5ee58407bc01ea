"""What a broker really stored, read by a bare Fetch: clients hide the batches, and may quietly drop a codec."""

import socket
import struct
from dataclasses import dataclass

CODECS = ("none", "gzip", "snappy", "lz4", "zstd")  # In the order of their numbers in a batch's attributes.

_BATCH_HEADER = struct.Struct(">qi9xh20xq6xi")  # base offset, length, attributes, producer id, record count


@dataclass(frozen=True)
class StoredBatch:
    codec: str
    producer_id: int
    record_count: int


def stored_batches(bootstrap: str, topic: str, partition: int) -> list[StoredBatch]:
    """The batches of a small partition, from offset 0."""
    records = _fetch(bootstrap, topic.encode(), partition)
    batches, position = [], 0
    while position < len(records):
        _, length, attributes, producer_id, count = _BATCH_HEADER.unpack_from(records, position)
        batches.append(StoredBatch(CODECS[attributes & 7], producer_id, count))
        position += 12 + length
    return batches


def fullest_batch(bootstrap: str, topic: str, partitions: int) -> StoredBatch:
    """The batch with the most records. A client may leave a tiny one uncompressed, but not this one."""
    batches = [batch for partition in range(partitions) for batch in stored_batches(bootstrap, topic, partition)]
    return max(batches, key=lambda batch: batch.record_count)


def _fetch(bootstrap: str, topic: bytes, partition: int) -> bytes:
    max_bytes = 16 << 20
    request = b"".join(
        [
            struct.pack(">hhih", 1, 10, 0, -1),  # Fetch version 10, the first that may return zstd
            struct.pack(">iiiibii", -1, 0, 0, max_bytes, 0, 0, -1),  # a consumer, no waiting, no session
            struct.pack(">ih", 1, len(topic)) + topic,
            struct.pack(">iiiqqi", 1, partition, -1, 0, -1, max_bytes),
            struct.pack(">i", 0),  # no forgotten topics
        ]
    )
    host, port = bootstrap.rsplit(":", 1)
    with socket.create_connection((host, int(port)), timeout=10) as connection, connection.makefile("rb") as replies:
        connection.sendall(struct.pack(">i", len(request)) + request)
        reply = replies.read(int.from_bytes(replies.read(4)))
    # Skips to the one partition's error code, and from there past its offsets and aborted transactions.
    before_records = struct.Struct(f">{28 + len(topic)}xh32x")
    (error,) = before_records.unpack_from(reply)
    assert error == 0, f"Fetch failed with error {error}"
    return reply[before_records.size :]
