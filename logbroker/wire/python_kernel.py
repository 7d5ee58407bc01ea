"""The kernel's Python twin, and the statement of what each of its functions does.

Unless said otherwise, `data` is the uncompressed records of one batch, without the batch's header.
"""

import struct
from array import array
from collections.abc import Iterable
from hashlib import blake2b
from time import time_ns
from typing import TypeAlias

from logbroker.wire.checksum import crc32c
from logbroker.wire.schema import Buffer, NewRecord, StoredRecord

MAX_ITEMS = 1_000_000
"""Records and headers in a batch. Each becomes an object for whoever reads it, and may compress to almost nothing."""
_RawRecord: TypeAlias = tuple[int, int, bytes | None, bytes | None, list[tuple[bytes, bytes | None]]]
_BROKEN = "a record's fields do not match its length"
_BATCH_START = struct.Struct(">qiibIhi")
_HEADER_BYTES = 61
_CRC_START = 21
_MASK_32 = 2**32 - 1


class _Cursor:
    def __init__(self, data: Buffer, at: int = 0) -> None:
        self._data = bytes(data)
        self.at = at

    def done(self) -> bool:
        return self.at == len(self._data)

    def varint(self, bits: int = 32) -> int:
        raw = shift = 0
        while self.at < len(self._data):
            byte = self._data[self.at]
            self.at += 1
            if bits - shift < 7 and byte >> (bits - shift):
                break
            raw |= (byte & 0x7F) << shift
            if byte < 0x80:
                return (raw >> 1) ^ -(raw & 1)
            shift += 7
        raise ValueError(_BROKEN)

    def span(self) -> bytes | None:
        size = self.varint()
        if not -1 <= size <= len(self._data) - self.at:
            raise ValueError(_BROKEN)
        if size < 0:
            return None
        self.at += size
        return self._data[self.at - size : self.at]

    def required_span(self) -> bytes:
        if (span := self.span()) is None:
            raise ValueError(_BROKEN)
        return span

    def record(self) -> _RawRecord:
        inside = _Cursor(self.required_span(), at=1)  # Past the attributes, which are unused.
        timestamp_delta, offset_delta, key, value = inside.varint(64), inside.varint(), inside.span(), inside.span()
        header_count = inside.varint()
        headers = [(inside.required_span(), inside.span()) for _ in range(header_count)]
        if header_count < 0 or not inside.done():
            raise ValueError(_BROKEN)
        return offset_delta, timestamp_delta, key, value, headers


def check_records(data: Buffer, count: int) -> tuple[int, int, bool]:
    """Raises ValueError unless `data` is exactly `count` well-formed records with offset deltas 0, 1, 2...

    Returns the least and the greatest timestamp delta, and whether any key is null.
    """
    cursor = _Cursor(data)
    least, greatest, null_key, items = 2**63 - 1, -(2**63), False, 0
    for index in range(count):
        if cursor.done():
            raise ValueError("the batch holds fewer records than it says")
        offset_delta, timestamp_delta, key, _, headers = cursor.record()
        if offset_delta != index:
            raise ValueError("record offsets do not count up from 0")
        if (items := items + 1 + len(headers)) > MAX_ITEMS:
            raise ValueError(f"a batch has at most {MAX_ITEMS:,} records and headers together")
        try:
            for name, _ in headers:
                name.decode()
        except UnicodeDecodeError:
            raise ValueError("a header key is not UTF-8") from None
        least, greatest = min(least, timestamp_delta), max(greatest, timestamp_delta)
        null_key |= key is None
    if not cursor.done():
        raise ValueError("the batch holds more than the records it counts")
    return least, greatest, null_key


def find_timestamp(data: Buffer, offset_delta: int, timestamp_delta: int) -> tuple[int, int] | None:
    """The offset and timestamp deltas of the first record in which both are at least those given."""
    cursor = _Cursor(data)
    while not cursor.done():
        offset, timestamp, *_ = cursor.record()
        if offset >= offset_delta and timestamp >= timestamp_delta:
            return offset, timestamp
    return None


def parse_records(data: Buffer, base_offset: int, base_timestamp: int) -> list[StoredRecord]:
    """Raises ValueError on a malformed record. Offsets may have gaps."""
    cursor = _Cursor(data)
    records = []
    while not cursor.done():
        offset_delta, timestamp_delta, key, value, raw_headers = cursor.record()
        headers = tuple((name.decode(errors="replace"), content) for name, content in raw_headers)
        records.append((base_offset + offset_delta, base_timestamp + timestamp_delta, key, value, headers))
    return records


def _varint(value: int) -> bytes:
    raw = ((value << 1) ^ (value >> 63)) & (2**64 - 1)
    out = bytearray()
    while raw >= 0x80:
        out.append(raw & 0x7F | 0x80)
        raw >>= 7
    out.append(raw)
    return bytes(out)


def _span(value: bytes | None) -> bytes:
    return _varint(-1) if value is None else _varint(len(value)) + value


class Packer:
    """The records of one batch, encoded as they come, with offset deltas 0, 1, 2..."""

    def __init__(self, base_timestamp: int) -> None:
        self.base_timestamp = base_timestamp
        self.max_timestamp = -(2**63)
        self._records: list[bytes] = []

    @property
    def count(self) -> int:
        return len(self._records)

    def add(self, record: NewRecord) -> int:
        """Returns its offset delta. A record that cannot be encoded changes nothing."""
        (timestamp, key, value, headers), index = record, len(self._records)
        fields = [b"\0", _varint(timestamp - self.base_timestamp), _varint(index), _span(key), _span(value)]
        fields.append(_varint(len(headers)))
        fields += (_span(name.encode()) + _span(content) for name, content in headers)
        encoded = _span(b"".join(fields))
        self.max_timestamp = max(self.max_timestamp, timestamp)
        self._records.append(encoded)
        return index

    def add_now(self, key: bytes | None, value: bytes | None) -> int:
        """`add`, with the present time and no headers."""
        return self.add((time_ns() // 1_000_000, key, value, ()))

    def data(self) -> bytes:
        return b"".join(self._records)


def build_records(records: Iterable[NewRecord], base_timestamp: int) -> bytes:
    """The inverse of `parse_records`, with offset deltas 0, 1, 2..."""
    packer = Packer(base_timestamp)
    for record in records:
        packer.add(record)
    return packer.data()


def walk_batches(data: Buffer, offset: int, stop_offset: int, leader_epoch: int) -> tuple[int, int]:
    """Passes over stored batches, which `data` holds here, and returns the bytes passed and the offset reached.

    A batch is passed if it is whole, has a good CRC, begins where the last ended (the first at `offset`), was
    written in `leader_epoch`, and lies wholly before `stop_offset`.
    """
    view, at = memoryview(data), 0
    while len(view) - at >= _HEADER_BYTES and 0 <= offset < stop_offset:
        base_offset, length, epoch, magic, crc, _, last_delta = _BATCH_START.unpack_from(view, at)
        size = 12 + length
        if (
            (base_offset, epoch, magic) != (offset, leader_epoch, 2)
            or not _HEADER_BYTES <= size <= len(view) - at
            or not 0 <= last_delta < stop_offset - offset
            or crc32c(view[at + _CRC_START : at + size]) != crc
        ):
            break
        at += size
        offset += last_delta + 1
    return at, offset


def murmur2(key: bytes) -> int:
    """Kafka's hash of a key, unsigned."""
    multiplier = 0x5BD1E995
    whole = len(key) & ~3
    state = 0x9747B28C ^ len(key)
    for (word,) in struct.iter_unpack("<I", key[:whole]):
        word = word * multiplier & _MASK_32
        state = (state * multiplier ^ (word ^ word >> 24) * multiplier) & _MASK_32
    if whole < len(key):
        state = (state ^ int.from_bytes(key[whole:], "little")) * multiplier & _MASK_32
    state = (state ^ state >> 13) * multiplier & _MASK_32
    return state ^ state >> 15


def partition_of(key: bytes, partitions: int) -> int:
    """Where a key goes in a topic of that many partitions: the same place as with Kafka's Java client."""
    if partitions < 1:
        raise ValueError("a topic has at least one partition")
    return (murmur2(key) & 0x7FFFFFFF) % partitions


class KeyMap:
    """The last offset of each of up to `capacity` keys, which it knows by a hash of 128 bits under `secret`.

    Its methods raise ValueError on a malformed record, and only one thread may use it at a time.
    """

    def __init__(self, capacity: int, secret: bytes) -> None:
        if capacity < 1 or len(secret) != 16:
            raise ValueError("a key map needs room for a key, and a secret of 16 bytes")
        self._capacity = capacity
        self._secret = secret
        self._offsets: dict[bytes, int] = {}

    def note(self, data: Buffer, base_offset: int, first_offset: int) -> int | None:
        """Takes the keys from `first_offset` on. If one does not fit, it stops there and returns that offset."""
        cursor = _Cursor(data)
        while not cursor.done():
            offset_delta, _, key, _, _ = cursor.record()
            if key is not None and (offset := base_offset + offset_delta) >= first_offset:
                if (digest := self._digest(key)) not in self._offsets and len(self._offsets) == self._capacity:
                    return offset
                self._offsets[digest] = offset
        return None

    def sift(
        self, data: Buffer, base_offset: int, first_offset: int, first_tombstone: int
    ) -> tuple[bytes, int, int, int, int]:
        """Leaves out what precedes `first_offset` or its key's last offset, and tombstones before `first_tombstone`.

        Returns the other records as they were, their count, their least and greatest timestamp delta, and the offset
        of the last tombstone among them, or -1. A record with no key is not a tombstone.
        """
        cursor, kept = _Cursor(data), []
        least, greatest, last_tombstone = 2**63 - 1, -(2**63), -1
        while not cursor.done():
            start = cursor.at
            offset_delta, timestamp_delta, key, value, _ = cursor.record()
            if (offset := base_offset + offset_delta) < first_offset:
                continue
            if key is not None:
                if self._offsets.get(self._digest(key), -1) > offset or (value is None and offset < first_tombstone):
                    continue
                last_tombstone = offset if value is None else last_tombstone
            kept.append(data[start : cursor.at])
            least, greatest = min(least, timestamp_delta), max(greatest, timestamp_delta)
        return b"".join(kept), len(kept), least, greatest, last_tombstone

    def _digest(self, key: bytes) -> bytes:
        return blake2b(key, digest_size=16, key=self._secret).digest()


def shift_records(data: bytes, offsets: int, timestamps: int) -> bytes:
    """Adds to each record's offset delta and timestamp delta. The sums must fit in 32 and 64 bits."""
    cursor, out = _Cursor(data), []
    while not cursor.done():
        inside = _Cursor(body := cursor.required_span(), at=1)
        deltas = _varint(inside.varint(64) + timestamps) + _varint(inside.varint() + offsets)
        out.append(_span(body[:1] + deltas + body[inside.at :]))
    return b"".join(out)


def index_records(data: Buffer, base_offset: int, base_timestamp: int, position: int) -> tuple[bytes, bytes, bytes]:
    """Each record's offset, its timestamp, and where it ends if `data` starts at `position`, as bytes for `array("q")`.

    Raises ValueError on a malformed record. Offsets may have gaps.
    """
    cursor, offsets, timestamps, ends = _Cursor(data), array("Q"), array("Q"), array("Q")
    while not cursor.done():
        offset_delta, timestamp_delta, *_ = cursor.record()
        offsets.append((base_offset + offset_delta) % 2**64)
        timestamps.append((base_timestamp + timestamp_delta) % 2**64)
        ends.append(position + cursor.at)
    return offsets.tobytes(), timestamps.tobytes(), ends.tobytes()


def renumber_records(data: Buffer, timestamps: "array[int]") -> bytearray:
    """A record of `data` for each timestamp, with offset deltas 0, 1, 2... and timestamp deltas from the first.

    The records may come from several batches. Raises ValueError if they are too few.
    """
    cursor, out = _Cursor(data), bytearray()
    for index, timestamp in enumerate(timestamps):
        inside = _Cursor(body := cursor.required_span(), at=1)
        inside.varint(64), inside.varint()
        delta = (timestamp - timestamps[0] + 2**63) % 2**64 - 2**63
        out += _span(body[:1] + _varint(delta) + _varint(index) + body[inside.at :])
    return out
