"""Putting back bytes that are known for certain. No I/O."""

import struct

from logbroker.wire.batch import CONTROL, HEADER_BYTES, MAGIC, crc_matches, read_header
from logbroker.wire.checksum import crc32c

MAX_GUESSED_BYTES = 256
"""Worse damage passes for one wrong byte once in 2³² / (255 * size) times, so only short things are mended so."""
_UNCOVERED = struct.Struct(">qiib")
_CRC_START = _UNCOVERED.size + 4
_STEPS = [crc32c(bytes([byte])) ^ crc32c(b"\0") for byte in range(256)]
_BYTE_BY_TOP = {step >> 24: byte for byte, step in enumerate(_STEPS)}


def mend_byte(body: bytes, crc: bytes) -> tuple[bytes, bytes] | None:
    """The two as they were, if a change to exactly one byte of either makes them agree."""
    actual = crc32c(body).to_bytes(4, "big")
    if len(crc) != 4 or len(body) > MAX_GUESSED_BYTES or actual == crc:
        return None
    found = [(body, actual)] if sum(a != b for a, b in zip(actual, crc, strict=True)) == 1 else []
    # A CRC is linear, so running the difference backwards leads to the byte that caused it.
    difference = int.from_bytes(actual, "big") ^ int.from_bytes(crc, "big")
    for at in reversed(range(len(body))):
        byte = _BYTE_BY_TOP[difference >> 24]
        difference = (difference ^ _STEPS[byte]) << 8 | byte
        if difference < 256:
            found.append((body[:at] + bytes([body[at] ^ difference]) + body[at + 1 :], crc))
    return found[0] if len(found) == 1 else None


def mend_batch(data: bytes, offset: int, stop_offset: int, epoch: int) -> bytes | None:
    """The batch that lay there, if one field outside its CRC is wrong, or it is a marker with one wrong byte."""
    if len(data) < HEADER_BYTES:
        return None
    fields = offset, len(data) - 12, epoch, MAGIC
    wrong_fields = sum(a != b for a, b in zip(fields, _UNCOVERED.unpack_from(data), strict=True))
    if wrong_fields == 1:
        batch = _UNCOVERED.pack(*fields) + data[_UNCOVERED.size :]
    elif not wrong_fields and (mended := mend_byte(data[_CRC_START:], data[_UNCOVERED.size : _CRC_START])):
        batch = data[: _UNCOVERED.size] + mended[1] + mended[0]
        if not read_header(batch).attributes & CONTROL:
            return None  # A guess is worth its risk only where a whole transaction hangs on it.
    else:
        return None
    header = read_header(batch)
    return batch if crc_matches(header, memoryview(batch)) and header.next_offset == stop_offset else None
