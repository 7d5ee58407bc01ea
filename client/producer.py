"""Writing records."""

import random
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager
from datetime import datetime
from time import time_ns
from typing import Literal, TypeAlias

import trio
from trio import current_time

from logbroker.client import values
from logbroker.client.background import YIELD_EVERY_S, finishing, in_background, report_beside
from logbroker.client.cluster import Cluster
from logbroker.client.errors import DeliveryError
from logbroker.client.outbox import MAX_BATCH_BYTES, Outbox, Receipt
from logbroker.client.sender import Sender
from logbroker.client.times import to_epoch_ms
from logbroker.wire.compression import Codec
from logbroker.wire.kernel import murmur2
from logbroker.wire.schema import Headers

Compression: TypeAlias = Literal["none", "gzip", "snappy", "lz4", "zstd"]
HeaderValue: TypeAlias = str | bytes | None
GivenHeaders: TypeAlias = Mapping[str, HeaderValue] | Iterable[tuple[str, HeaderValue]]

MAX_RECORD_BYTES = 64 * 2**20
"""A broker hangs up on a far larger request without saying why."""
_RECORD_OVERHEAD_BYTES = 64
"""Covers a record's framing and our own `content-type` header."""
_STICKY_BYTES = 16 * 2**10


class Producer:
    """Stores each record once, and in order within its partition. Any number of tasks may share it.

    A record leaves as soon as its broker has answered the request before, so batches grow with the load.
    """

    def __init__(self, sender: Sender, encoding: values.Encoding, buffer_bytes: int) -> None:
        self._sender = sender
        self._encoding = encoding
        self._buffer_bytes = buffer_bytes
        self._yield_at = 0.0
        self._keyless_bytes: dict[str, int] = {}

    @property
    def stored(self) -> int:
        """How many records the broker has acknowledged."""
        return self._sender.stored

    async def send(
        self,
        topic: str,
        value: object,
        *,
        key: str | bytes | None = None,
        headers: GivenHeaders | None = None,
        timestamp: datetime | int | None = None,
        partition: int | None = None,
    ) -> Receipt:
        """Queues a record, waiting only for room in the buffer. An int `timestamp` is in epoch milliseconds.

        If this raises or is cancelled, the record was not queued. It raises DeliveryError when an earlier record has
        failed with nobody waiting on its receipt, so that a caller who never looks is still told.
        """
        raw, described = (value, ()) if type(value) is bytes else values.encode(value, self._encoding)
        size = _RECORD_OVERHEAD_BYTES + (len(raw) if raw else 0)
        if key is not None:
            key = key.encode() if type(key) is str else _as_bytes(key, "a key")
            size += len(key)
        if headers:
            described = _with_headers(described, headers)
            size += sum(4 * len(name) + len(content or b"") + 8 for name, content in described)
        if size > MAX_RECORD_BYTES:
            raise ValueError(f"a record of {size:,} bytes is over the client's limit of {MAX_RECORD_BYTES:,}")
        timestamp_ms = time_ns() // 1_000_000 if timestamp is None else _as_epoch_ms(timestamp)

        sender = self._sender
        if (
            topic not in sender.outboxes
            or sender.buffered_bytes + size > self._buffer_bytes
            or current_time() >= self._yield_at
            or sender.unheard
            or sender.closed
        ):
            await self._make_way(topic, size)

        outboxes = sender.outboxes[topic]
        if partition is None and key is not None:
            outbox = outboxes[(murmur2(key) & 0x7FFFFFFF) % len(outboxes)]
        else:
            outbox = self._place(topic, outboxes, partition, size)
        batch = outbox.open
        if batch is None or batch.size_bytes + size > MAX_BATCH_BYTES:
            batch = sender.open_batch(outbox)
        batch.records.append((timestamp_ms, key, raw, described))
        batch.size_bytes += size
        sender.buffered_bytes += size
        return Receipt(batch, len(batch.records) - 1)

    async def flush(self) -> None:
        """Waits for every record sent so far. Raises DeliveryError if any has failed since the last flush."""
        await trio.lowlevel.checkpoint()
        await self._sender.drain()
        if failure := self._sender.take_failure():
            raise failure

    async def _make_way(self, topic: str, size: int) -> None:
        sender = self._sender
        await trio.lowlevel.checkpoint()
        while True:  # Either wait can undo what the other waited for.
            if sender.closed:
                raise trio.ClosedResourceError("the producer's `async with` block has ended")
            if earlier := sender.unheard:
                sender.unheard = None
                raise DeliveryError(str(earlier), earlier.in_doubt) from earlier.__cause__
            if topic not in sender.outboxes:
                await sender.learn(topic)
            elif sender.buffered_bytes and sender.buffered_bytes + size > self._buffer_bytes:
                await sender.room.park()
            else:
                break
        self._yield_at = current_time() + YIELD_EVERY_S

    def _place(self, topic: str, outboxes: list[Outbox], partition: int | None, size: int) -> Outbox:
        if partition is not None:
            if not 0 <= partition < len(outboxes):
                raise ValueError(f"topic {topic} has partitions 0 to {len(outboxes) - 1}, not {partition}")
            return outboxes[partition]
        # Records with no key stay with a partition for a while, which makes for fewer and larger batches.
        sent = self._keyless_bytes.get(topic) or random.randrange(len(outboxes)) * _STICKY_BYTES
        self._keyless_bytes[topic] = sent + min(size, _STICKY_BYTES)
        return outboxes[sent // _STICKY_BYTES % len(outboxes)]


@asynccontextmanager
async def open_producer(
    cluster: Cluster, encoding: values.Encoding, compression: Compression, buffer_bytes: int
) -> AsyncIterator[Producer]:
    if encoding not in values.ENCODERS:
        raise ValueError(f"the encoding is cbor or json, not {encoding!r}")
    if compression.upper() not in Codec.__members__:
        raise ValueError(f"the compression is none, gzip, snappy, lz4 or zstd, not {compression!r}")
    sender = Sender(cluster, Codec[compression.upper()])

    async def close() -> None:
        sender.closed = True
        await sender.drain()

    try:
        async with in_background(sender.run), finishing(close):
            yield Producer(sender, encoding, buffer_bytes)
    except BaseException as error:
        if failure := sender.abandon():
            report_beside(error, failure)
        raise
    if failure := sender.abandon():
        raise failure


def _as_bytes(given: object, what: str) -> bytes:
    if isinstance(given, str):
        return given.encode()
    if isinstance(given, bytes | bytearray | memoryview):
        return bytes(given)
    raise TypeError(f"{what} is str or bytes, not {type(given).__name__}")


def _as_epoch_ms(timestamp: datetime | int) -> int:
    timestamp_ms = to_epoch_ms(timestamp) if isinstance(timestamp, datetime) else timestamp
    if not isinstance(timestamp_ms, int):
        raise TypeError(f"a timestamp is a datetime, or an int of milliseconds, not {type(timestamp).__name__}")
    if not 0 <= timestamp_ms < 2**63:
        raise ValueError(f"the timestamp {timestamp} is out of range: Kafka's begin in 1970")
    return timestamp_ms


def _with_headers(described: Headers, given: GivenHeaders) -> Headers:
    """The caller's headers, and ours unless the caller has named a content type."""
    headers = []
    for name, content in given.items() if isinstance(given, Mapping) else given:
        if not isinstance(name, str):
            raise TypeError(f"a header's name is a str, not {type(name).__name__}")
        name.encode()  # A lone surrogate must fail here, not in the batch that it would share with others.
        if name.lower() == values.CONTENT_TYPE:
            described = ()
        headers.append((name, None if content is None else _as_bytes(content, "a header's value")))
    return (*described, *headers)
