"""Packing what survives compaction into batches that still cover every offset. No I/O.

A new batch begins and ends where old ones did, so a copy that stops after it can go on from an uncompacted log.
"""

from collections.abc import Callable
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from logbroker.partition.epochs import NO_EPOCH
from logbroker.wire import kernel
from logbroker.wire.batch import (
    CODEC_BITS,
    COMPACTED,
    HEADER_BYTES,
    LOG_APPEND_TIME,
    MAGIC,
    NO_PRODUCER,
    NO_TIMESTAMP,
    BatchHeader,
    rewrite_header,
)
from logbroker.wire.compression import Codec, compress
from logbroker.wire.schema import Buffer

MERGED_BYTES = 64 * 1024
MAX_SPAN = 2**31 - 1
_SAFE_TIMESTAMP = 2**62
"""Between two that are nearer to 0, the difference fits in 64 bits."""
_KEPT_BITS = CODEC_BITS | LOG_APPEND_TIME
_BLANK = BatchHeader(0, 0, 0, MAGIC, 0, 0, 0, NO_TIMESTAMP, NO_TIMESTAMP, NO_PRODUCER, -1, -1, 0)


class Survivors(NamedTuple):
    """Of one batch, as `KeyMap.sift` gives them."""

    data: bytes = b""
    record_count: int = 0
    least_delta: int = 0
    greatest_delta: int = 0
    last_tombstone: int = -1


class _Run(msgspec.Struct):
    """Survivors that will share a batch."""

    header: BatchHeader
    arrival_ms: int
    stop_offset: int = 0
    data: bytearray = msgspec.field(default_factory=bytearray)


class Rebatcher:
    """Takes each batch in turn. `emit` gets each new one, with its arrival time."""

    def __init__(self, offset: int, max_batch_bytes: int, emit: Callable[[BatchHeader, bytearray, int], None]) -> None:
        self._emitted_offset = self._taken_offset = offset
        self._max_bytes = min(MERGED_BYTES, max_batch_bytes - HEADER_BYTES)
        self._emit = emit
        self._epoch = self._arrival_ms = 0
        self._run: _Run | None = None

    def keep_whole(self, header: BatchHeader, batch: memoryview, arrival_ms: int) -> None:
        self.finish()
        self._put(replace(header), batch[HEADER_BYTES:], header.next_offset, arrival_ms)
        self._taken_offset = header.next_offset

    def keep(
        self, header: BatchHeader, batch: memoryview, survivors: Survivors, arrival_ms: int, names_producer: bool
    ) -> None:
        """They are no longer in a transaction. A batch that `names_producer` keeps its span, to show its sequences."""
        if header.leader_epoch != self._epoch or header.next_offset - self._emitted_offset > MAX_SPAN:
            self.finish()
        self._epoch = header.leader_epoch
        if names_producer or (survivors.record_count and not self._merge(header, survivors, arrival_ms)):
            self.finish()
            self._put_alone(header, batch, survivors, arrival_ms, names_producer)
        self._taken_offset, self._arrival_ms = header.next_offset, arrival_ms

    def finish(self) -> None:
        """Emits batches for all that has been taken. A gap at the end has its own, which a fetch can skip unread."""
        if self._run:
            self._put_run(self._run)
        if self._emitted_offset < self._taken_offset:
            self._put(replace(_BLANK, leader_epoch=self._epoch), b"", self._taken_offset, self._arrival_ms)

    def _merge(self, header: BatchHeader, survivors: Survivors, arrival_ms: int) -> bool:
        base_timestamp = header.base_timestamp
        extremes = base_timestamp, base_timestamp + survivors.least_delta, base_timestamp + survivors.greatest_delta
        if len(survivors.data) > self._max_bytes or max(map(abs, extremes)) >= _SAFE_TIMESTAMP:
            return False
        if run := self._run:
            if _may_join(run, header, arrival_ms) and self._add(run, header, survivors):
                return True
            # The gap goes to the front of the next batch, so that a fetch from inside it finds a record.
            self._put_run(run)
        run = _Run(_without_producer(header, survivors), arrival_ms)
        run.header.record_count = 0
        self._run = run if self._add(run, header, survivors) else None
        return self._run is not None

    def _add(self, run: _Run, header: BatchHeader, survivors: Survivors) -> bool:
        offsets, timestamps = (
            header.base_offset - self._emitted_offset,
            header.base_timestamp - run.header.base_timestamp,
        )
        data = kernel.shift_records(survivors.data, offsets, timestamps)
        if len(run.data) + len(data) > self._max_bytes:
            return False
        run.data += data
        run.stop_offset = header.next_offset
        run.header.record_count += survivors.record_count
        run.header.max_timestamp = max(run.header.max_timestamp, _max_timestamp(header, survivors))
        return True

    def _put_run(self, run: _Run) -> None:
        self._run = None
        self._put(run.header, compress(Codec(run.header.codec), bytes(run.data)), run.stop_offset, run.arrival_ms)

    def _put_alone(
        self, old: BatchHeader, batch: memoryview, survivors: Survivors, arrival_ms: int, names_producer: bool
    ) -> None:
        new = _without_producer(old, survivors)
        if names_producer:
            new.producer_id, new.producer_epoch = old.producer_id, old.producer_epoch
            new.base_sequence = old.base_sequence
        is_whole = survivors.record_count == old.record_count
        payload = batch[HEADER_BYTES:] if is_whole else compress(Codec(new.codec), survivors.data)
        self._put(new, payload, old.next_offset, arrival_ms)

    def _put(self, header: BatchHeader, payload: Buffer, stop_offset: int, arrival_ms: int) -> None:
        batch = bytearray(HEADER_BYTES) + payload
        header.base_offset, header.last_offset_delta = self._emitted_offset, stop_offset - self._emitted_offset - 1
        header.length += len(batch) - header.size
        header.attributes |= COMPACTED
        rewrite_header(header, memoryview(batch))
        self._emitted_offset = stop_offset
        self._emit(header, batch, arrival_ms)


def empty_batch(offset: int, span: int = 1, attributes: int = 0) -> bytes:
    """One that takes up so many offsets from there."""
    header, batch = replace(_BLANK, base_offset=offset, leader_epoch=NO_EPOCH), bytearray(HEADER_BYTES)
    header.length += len(batch) - header.size
    header.last_offset_delta, header.attributes = span - 1, attributes
    rewrite_header(header, memoryview(batch))
    return bytes(batch)


def _may_join(run: _Run, header: BatchHeader, arrival_ms: int) -> bool:
    """A batch has one codec, one arrival time, and with LogAppendTime one timestamp."""
    if header.attributes & _KEPT_BITS != run.header.attributes or arrival_ms // 1000 != run.arrival_ms // 1000:
        return False
    return not header.attributes & LOG_APPEND_TIME or header.max_timestamp == run.header.max_timestamp


def _max_timestamp(header: BatchHeader, survivors: Survivors) -> int:
    if header.attributes & LOG_APPEND_TIME:
        return header.max_timestamp
    return max(header.base_timestamp + survivors.greatest_delta, NO_TIMESTAMP)


def _without_producer(old: BatchHeader, survivors: Survivors) -> BatchHeader:
    new = replace(_BLANK, leader_epoch=old.leader_epoch)
    if survivors.record_count:
        new.attributes, new.record_count = old.attributes & _KEPT_BITS, survivors.record_count
        new.base_timestamp, new.max_timestamp = old.base_timestamp, _max_timestamp(old, survivors)
    return new
