"""The steps of `send`, kept apart so that a blocking caller can take all but the waiting in its own thread."""

import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from functools import partial
from time import time_ns
from typing import TypeAlias

import trio

from logbroker.client import values
from logbroker.client.errors import undelivered
from logbroker.client.outbox import MAX_BATCH_BYTES, Batch, Outbox, Receipt
from logbroker.client.sender import Sender
from logbroker.client.tally import Tally
from logbroker.client.times import to_epoch_ms
from logbroker.wire.kernel import partition_of
from logbroker.wire.schema import Buffer, Headers, NewRecord

HeaderValue: TypeAlias = str | bytes | None
GivenHeaders: TypeAlias = Mapping[str, HeaderValue] | Iterable[tuple[str, HeaderValue]]
Defer: TypeAlias = Callable[[Callable[[], object]], None]

MAX_RECORD_BYTES = 64 * 2**20
"""A broker hangs up on a far larger request without saying why."""
_RECORD_OVERHEAD_BYTES = 64
"""Covers a record's framing and our own `content-type` header."""
_STICKY_BYTES = 16 * 2**10


class Intake(ABC):
    def __init__(self, tally: Tally, encoding: values.Encoding) -> None:
        self.tally = tally
        self._encoding = encoding

    def prepare(
        self, value: object, key: str | bytes | None, headers: GivenHeaders | None, timestamp: datetime | int | None
    ) -> tuple[NewRecord, int]:
        """The record, and the bytes that it takes in the buffer. This changes nothing."""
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
        return (timestamp_ms, key, raw, described), size

    @abstractmethod
    def try_queue(
        self, topic: str, record: NewRecord, size: int, partition: int | None, defer: Defer | None = None
    ) -> Receipt | None:
        """None if it would have to wait or report. With `defer`, it leaves to that whatever needs the event loop."""

    def try_plain(self, topic: str, value: bytes, key: object) -> Receipt | None:
        """`prepare` and `try_queue` in one step, for keyed bytes that fit an open batch. It needs no event loop."""
        return None

    async def queue(self, topic: str, record: NewRecord, size: int, partition: int | None) -> Receipt:
        tally = self.tally
        await trio.lowlevel.checkpoint()
        while (receipt := self.try_queue(topic, record, size, partition)) is None:
            if tally.closed:
                raise trio.ClosedResourceError("the producer's or the transaction's block has ended")
            if earlier := tally.unheard:
                tally.unheard = None
                raise undelivered(str(earlier), earlier.in_doubt, earlier.__cause__)
            await self._make_ready(topic)
        return receipt

    @abstractmethod
    async def _make_ready(self, topic: str) -> None:
        """Waits for room, or gets to know a new topic."""


class DirectIntake(Intake):
    """Puts each record in its partition's outbox."""

    def __init__(self, sender: Sender, encoding: values.Encoding, buffer_bytes: int) -> None:
        super().__init__(sender, encoding)
        self._sender = sender
        self._buffer_bytes = buffer_bytes
        self._keyless_bytes: dict[str, int] = {}

    def try_queue(
        self, topic: str, record: NewRecord, size: int, partition: int | None, defer: Defer | None = None
    ) -> Receipt | None:
        sender = self._sender
        outboxes = sender.outboxes.get(topic)
        is_full = sender.buffered_bytes + size > self._buffer_bytes and sender.buffered_bytes
        if outboxes is None or is_full or sender.unheard or sender.closed:
            return None
        if partition is None and (key := record[1]) is not None:
            outbox = outboxes[partition_of(key, len(outboxes))]
        else:
            outbox = self._place(topic, outboxes, partition, size)
        batch = outbox.open
        if batch is None or batch.size_bytes + size > MAX_BATCH_BYTES:
            return self._begin_batch(outbox, record, size, defer)
        batch.size_bytes += size
        sender.buffered_bytes += size
        return Receipt(batch, batch.records.add(record))

    def try_plain(self, topic: str, value: bytes, key: object) -> Receipt | None:
        if type(key) is str:
            key = key.encode()
        sender = self._sender
        if type(key) is not bytes or (outboxes := sender.outboxes.get(topic)) is None:
            return None
        batch, size = outboxes[partition_of(key, len(outboxes))].open, _RECORD_OVERHEAD_BYTES + len(value) + len(key)
        if batch is None or sender.unheard or sender.closed:
            return None
        batch_bytes, buffered_bytes = batch.size_bytes + size, sender.buffered_bytes + size
        if batch_bytes > MAX_BATCH_BYTES or buffered_bytes > self._buffer_bytes:
            return None
        batch.size_bytes, sender.buffered_bytes = batch_bytes, buffered_bytes
        return Receipt(batch, batch.records.add_now(key, value))

    async def _make_ready(self, topic: str) -> None:
        await (self._sender.room.park() if topic in self._sender.outboxes else self._sender.learn(topic))

    def _begin_batch(self, outbox: Outbox, record: NewRecord, size: int, defer: Defer | None) -> Receipt:
        # Ctrl-C can strike a blocking caller after any call. In this order, it leaves no batch that is never sent.
        if defer:
            defer(partial(self._sender.offer, outbox))
        batch = Batch(outbox.partition, record, size)
        self._sender.buffered_bytes += size
        outbox.open = batch
        outbox.batches.append(batch)
        if not defer:
            self._sender.offer(outbox)
        return Receipt(batch, 0)

    def _place(self, topic: str, outboxes: list[Outbox], partition: int | None, size: int) -> Outbox:
        if partition is not None:
            if not 0 <= partition < len(outboxes):
                raise ValueError(f"topic {topic} has partitions 0 to {len(outboxes) - 1}, not {partition}")
            return outboxes[partition]
        # Records with no key stay with a partition for a while, which makes for fewer and larger batches.
        sent = self._keyless_bytes.get(topic) or random.randrange(len(outboxes)) * _STICKY_BYTES
        self._keyless_bytes[topic] = sent + min(size, _STICKY_BYTES)
        return outboxes[sent // _STICKY_BYTES % len(outboxes)]


def _as_bytes(given: object, what: str) -> bytes:
    if isinstance(given, str):
        return given.encode()
    if isinstance(given, Buffer):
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
