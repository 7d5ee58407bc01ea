"""The record batch (Kafka's format 2): the unit that is sent, checked, stored and fetched."""

import struct
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from operator import itemgetter
from typing import TypeVar

import msgspec

from logbroker.wire import kernel
from logbroker.wire.checksum import crc32c
from logbroker.wire.compression import Codec, OutputTooLarge, compress, decompress
from logbroker.wire.errors import ErrorCode, KafkaError
from logbroker.wire.schema import Buffer, NewRecord, StoredRecord

T = TypeVar("T")

_HEADER = struct.Struct(">qiibIhiqqqhii")
_PLACE = struct.Struct(">qii")
HEADER_BYTES = _HEADER.size
MAGIC = 2
MAX_BATCH_BYTES = 100 * 2**20
MAX_DECOMPRESSED_BYTES = 128 * 2**20
NO_PRODUCER = -1
NO_TIMESTAMP = -1

CODEC_BITS = 0x07
LOG_APPEND_TIME = 0x08
TRANSACTIONAL = 0x10
CONTROL = 0x20
COMPACTED = 0x4000
"""Ours: compaction wrote this batch. Kafka leaves the bit unused, and its clients ignore it."""

_LENGTH_END = 12
_CRC_AT = 17
_CRC_START = 21


class BatchHeader(msgspec.Struct, gc=False):
    base_offset: int
    length: int
    leader_epoch: int
    magic: int
    crc: int
    attributes: int
    last_offset_delta: int
    base_timestamp: int
    max_timestamp: int
    producer_id: int
    producer_epoch: int
    base_sequence: int
    record_count: int

    @property
    def size(self) -> int:
        return _LENGTH_END + self.length

    @property
    def next_offset(self) -> int:
        return self.base_offset + self.last_offset_delta + 1

    @property
    def vacant(self) -> int:
        """How many of its offsets hold no record for a reader."""
        return self.last_offset_delta + 1 - (0 if self.attributes & CONTROL else self.record_count)

    @property
    def codec(self) -> int:
        return self.attributes & CODEC_BITS


def read_header(data: Buffer, at: int = 0) -> BatchHeader:
    """Needs HEADER_BYTES at `at`, and checks nothing."""
    return BatchHeader(*_HEADER.unpack_from(data, at))


def crc_matches(header: BatchHeader, batch: memoryview) -> bool:
    return crc32c(batch[_CRC_START:]) == header.crc


def place(header: BatchHeader, batch: memoryview, base_offset: int, leader_epoch: int) -> None:
    """Gives the batch its place in a log. The CRC does not cover these fields."""
    header.base_offset, header.leader_epoch = base_offset, leader_epoch
    _PLACE.pack_into(batch, 0, base_offset, header.length, leader_epoch)


def rewrite_header(header: BatchHeader, batch: memoryview) -> None:
    """Writes a changed header into its batch, with a new CRC."""
    _HEADER.pack_into(batch, 0, *msgspec.structs.astuple(header))
    header.crc = crc32c(batch[_CRC_START:])
    struct.pack_into(">I", batch, _CRC_AT, header.crc)


def build_batch(
    records: Sequence[NewRecord],
    codec: Codec = Codec.NONE,
    producer_id: int = NO_PRODUCER,
    producer_epoch: int = -1,
    base_sequence: int = -1,
    flags: int = 0,
) -> bytearray:
    """A batch of at least one record, as a producer sends it."""
    base_timestamp = records[0][0]
    data, timestamps = kernel.build_records(records, base_timestamp), (base_timestamp, max(map(itemgetter(0), records)))
    return wrap_records(data, len(records), timestamps, codec, producer_id, producer_epoch, base_sequence, flags)


def wrap_records(
    data: Buffer,
    count: int,
    timestamps: tuple[int, int],
    codec: Codec = Codec.NONE,
    producer_id: int = NO_PRODUCER,
    producer_epoch: int = -1,
    base_sequence: int = -1,
    flags: int = 0,
) -> bytearray:
    """`build_batch`, for records that are encoded already. `timestamps` are their base and their greatest."""
    batch = bytearray(HEADER_BYTES) + compress(codec, data)
    header = BatchHeader(
        base_offset=0,
        length=len(batch) - _LENGTH_END,
        leader_epoch=-1,
        magic=MAGIC,
        crc=0,
        attributes=codec | flags,
        last_offset_delta=count - 1,
        base_timestamp=timestamps[0],
        max_timestamp=timestamps[1],
        producer_id=producer_id,
        producer_epoch=producer_epoch,
        base_sequence=base_sequence,
        record_count=count,
    )
    rewrite_header(header, memoryview(batch))
    return batch


def split_batches(data: Buffer) -> Iterator[tuple[BatchHeader, memoryview]]:
    """Each whole batch in `data`. A fetch may end in part of one, which is left out."""
    view, at = memoryview(data), 0
    while len(view) - at >= HEADER_BYTES:
        header = read_header(view, at)
        if header.magic != MAGIC or header.size < HEADER_BYTES:
            raise KafkaError(ErrorCode.CORRUPT_MESSAGE, f"offset {header.base_offset} is not a batch of format 2")
        if at + header.size > len(view):
            return
        yield header, view[at : at + header.size]
        at += header.size


def records_bytes(header: BatchHeader, batch: memoryview, max_bytes: int = MAX_DECOMPRESSED_BYTES) -> Buffer:
    """The batch's records, decompressed. Raises as `decompress` does."""
    return decompress(header.codec, batch[HEADER_BYTES:], max_bytes)


def read_records(header: BatchHeader, batch: memoryview) -> list[StoredRecord]:
    """The records of a stored batch. Raises CORRUPT_MESSAGE rather than return a damaged one."""
    return _timed(header, sound_records(header, batch, kernel.parse_records)[1])


def read_in_pieces(header: BatchHeader, batch: memoryview, most: int) -> tuple[int, Iterable[list[StoredRecord]]]:
    """As `read_records`, after their decompressed size. All are checked now, and each list is built when asked for."""
    if header.record_count <= most:
        data, records = sound_records(header, batch, kernel.parse_records)
        return len(data), [_timed(header, records)]
    data, (_, _, ends) = sound_records(header, batch, partial(kernel.index_records, position=0))
    cuts = pairwise([0, *array("q", ends)[most - 1 : -1 : most], len(data)])
    parse = partial(kernel.parse_records, base_offset=header.base_offset, base_timestamp=header.base_timestamp)
    return len(data), (_timed(header, parse(memoryview(data)[start:stop])) for start, stop in cuts)


def _timed(header: BatchHeader, records: list[StoredRecord]) -> list[StoredRecord]:
    if header.attributes & LOG_APPEND_TIME:
        return [(offset, header.max_timestamp, key, value, headers) for offset, _, key, value, headers in records]
    return records


def sound_records(
    header: BatchHeader, batch: memoryview, walk: Callable[[Buffer, int, int], T], max_bytes: int | None = None
) -> tuple[Buffer, T]:
    """A stored batch's records, decompressed, and what `walk` makes of them and their base offset and timestamp.

    Raises CORRUPT_MESSAGE for damage, and OutputTooLarge past a `max_bytes`.
    """
    try:
        if not crc_matches(header, batch):
            raise ValueError("its CRC is wrong")
        data = records_bytes(header, batch, max_bytes or MAX_DECOMPRESSED_BYTES)
        return data, walk(data, header.base_offset, header.base_timestamp)
    except (ValueError, OutputTooLarge) as error:
        if max_bytes and isinstance(error, OutputTooLarge):
            raise
        reason = str(error) or f"it decompresses to more than {MAX_DECOMPRESSED_BYTES} bytes"
        message = f"the batch at offset {header.base_offset} cannot be read: {reason}"
        raise KafkaError(ErrorCode.CORRUPT_MESSAGE, message) from None
