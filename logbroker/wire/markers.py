"""The control batch that ends a transaction in one partition."""

import struct
from typing import NamedTuple

from logbroker.wire import kernel
from logbroker.wire.batch import CONTROL, HEADER_BYTES, TRANSACTIONAL, BatchHeader, build_batch

NO_SERIAL = -1
_SERIALS = 2**31
_KEY = struct.Struct(">hh")
_VALUE = struct.Struct(">hi")
_ABORT, _COMMIT = 0, 1


class Marker(NamedTuple):
    producer_id: int
    producer_epoch: int
    serial: int
    """Counts the producer's transactions. It stands where Kafka has the coordinator's epoch, and fences more finely."""
    commits: bool


def next_serial(serial: int) -> int:
    return (serial + 1) % _SERIALS


def is_later(serial: int, than: int) -> bool:
    return than == NO_SERIAL or 0 < (serial - than) % _SERIALS < _SERIALS // 2


def build_marker(marker: Marker, now_ms: int) -> bytearray:
    record = now_ms, _KEY.pack(0, _COMMIT if marker.commits else _ABORT), _VALUE.pack(0, marker.serial), ()
    return build_batch(
        [record], producer_id=marker.producer_id, producer_epoch=marker.producer_epoch, flags=TRANSACTIONAL | CONTROL
    )


def read_marker(header: BatchHeader, batch: memoryview) -> Marker | None:
    """None for any other batch. Its CRC must have been checked; `batch` may go on past its end."""
    if not (header.attributes & CONTROL and header.record_count):
        return None
    _, _, key, value, _ = kernel.parse_records(batch[HEADER_BYTES : header.size], 0, 0)[0]
    _, kind = _KEY.unpack_from(key or b"")
    if kind not in (_ABORT, _COMMIT):
        return None
    return Marker(header.producer_id, header.producer_epoch, _VALUE.unpack_from(value or b"")[1], kind == _COMMIT)
