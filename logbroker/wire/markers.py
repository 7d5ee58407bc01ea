"""The control batch that ends a transaction in one partition."""

import struct
from typing import Annotated, NamedTuple

from msgspec import Meta

from logbroker.wire import kernel
from logbroker.wire.batch import CONTROL, HEADER_BYTES, TRANSACTIONAL, BatchHeader, build_batch

NO_SERIAL = -1
_SERIALS = 2**31
_KEY = struct.Struct(">hh")
_VALUE = struct.Struct(">hi")
_ABORT, _COMMIT = 0, 1


class Marker(NamedTuple):
    producer_id: Annotated[int, Meta(ge=0, le=2**63 - 1)]
    producer_epoch: Annotated[int, Meta(ge=-1, lt=2**15)]
    serial: Annotated[int, Meta(ge=NO_SERIAL, lt=_SERIALS)]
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
    """None for any other batch, and for one that makes no sense. Its CRC must have been checked.

    `batch` may go on past its end.
    """
    if not (header.attributes & CONTROL and header.record_count):
        return None
    try:
        ((_, _, key, value, _),) = kernel.parse_records(batch[HEADER_BYTES : header.size], 0, 0)
        (_, kind), (_, serial) = _KEY.unpack_from(key or b""), _VALUE.unpack_from(value or b"")
    except (ValueError, struct.error):
        return None  # Its transaction stays open, so that no aborted record can be read.
    if kind not in (_ABORT, _COMMIT):
        return None
    return Marker(header.producer_id, header.producer_epoch, serial, kind == _COMMIT)
