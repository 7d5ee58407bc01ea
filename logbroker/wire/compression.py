"""Kafka's four codecs, with a bound on what may come out.

Only what every client can read back is let through: one gzip member, one lz4 frame of independent blocks.
"""

import struct
import zlib
from enum import IntEnum

import cramjam
import lz4.frame

from logbroker.wire.schema import Buffer

_XERIAL_MAGIC = b"\x82SNAPPY\x00"
_XERIAL_HEADER_BYTES = 16
_XERIAL_MAX_BLOCKS = 2**17
_LZ4_START = b"\x04\x22\x4d\x18"
_LZ4_INDEPENDENT_BLOCKS = 0x20
_GZIP_WINDOW = 31
_STEP_BYTES = 8 * 2**20
"""Output taken in one piece would be held twice over."""


class Codec(IntEnum):
    NONE = 0
    GZIP = 1
    SNAPPY = 2
    LZ4 = 3
    ZSTD = 4


class OutputTooLarge(Exception):
    """The data decompresses to more than the caller allowed."""


def compress(codec: Codec, data: Buffer) -> Buffer:
    match codec:
        case Codec.NONE:
            return data
        case Codec.GZIP:
            return zlib.compress(data, wbits=_GZIP_WINDOW)
        case Codec.SNAPPY:
            return bytes(cramjam.snappy.compress_raw(data))
        case Codec.LZ4:
            return bytes(lz4.frame.compress(data, block_linked=False, store_size=False))
        case Codec.ZSTD:
            return bytes(cramjam.zstd.compress(data))


def decompress(codec: int, data: Buffer, max_bytes: int) -> Buffer:
    """Raises OutputTooLarge before holding much more than `max_bytes`, and ValueError for broken data."""
    if codec == Codec.NONE:
        return data
    if codec not in _DECOMPRESSORS:
        raise ValueError(f"compression type {codec} does not exist")
    try:
        return _DECOMPRESSORS[codec](memoryview(data), max_bytes)
    except (zlib.error, cramjam.DecompressionError, RuntimeError, ValueError, struct.error) as error:
        raise ValueError(f"the {Codec(codec).name.lower()} data is broken: {error}") from None


def _first_guess(data: memoryview) -> int:
    return max(8 * len(data), 16 * 1024)


def _extended(out: bytes | bytearray, chunk: bytes) -> bytes | bytearray:
    """Most outputs come in one chunk, which is then not copied."""
    if not out:
        return chunk
    out = out if isinstance(out, bytearray) else bytearray(out)
    out += chunk
    return out


def _gunzip(data: memoryview, max_bytes: int) -> Buffer:
    stream = zlib.decompressobj(_GZIP_WINDOW)
    out: bytes | bytearray = b""
    while not stream.eof and (chunk := stream.decompress(data, min(_STEP_BYTES, max_bytes + 1 - len(out)))):
        out = _extended(out, chunk)
        if len(out) > max_bytes:
            raise OutputTooLarge
        data = memoryview(stream.unconsumed_tail)
    if not stream.eof or stream.unused_data:
        raise ValueError("it is not exactly one member")
    return out


def _snappy_blocks(data: memoryview) -> list[memoryview]:
    if data[: len(_XERIAL_MAGIC)] != _XERIAL_MAGIC:
        return [data]
    if struct.unpack_from(">i", data, len(_XERIAL_MAGIC))[0] < 1:
        raise ValueError("its framing has no version")
    blocks: list[memoryview] = []
    at = _XERIAL_HEADER_BYTES
    while at < len(data):
        start = at + 4
        at = start + struct.unpack_from(">I", data, at)[0]
        if at > len(data) or len(blocks) == _XERIAL_MAX_BLOCKS:
            raise ValueError("its blocks do not fit")
        blocks.append(data[start:at])
    return blocks


def _unsnappy(data: memoryview, max_bytes: int) -> Buffer:
    out = bytearray()
    for block in _snappy_blocks(data):
        if len(out) + cramjam.snappy.decompress_raw_len(block) > max_bytes:
            raise OutputTooLarge
        out += memoryview(cramjam.snappy.decompress_raw(block))
    return out


def _unlz4(data: memoryview, max_bytes: int) -> Buffer:
    if len(data) < 5 or data[:4] != _LZ4_START or not data[4] & _LZ4_INDEPENDENT_BLOCKS:
        raise ValueError("it is not a frame of independent blocks")
    context = lz4.frame.create_decompression_context()
    out: bytes | bytearray = b""
    step, ended = _first_guess(data), False
    while not ended:
        most = min(step, _STEP_BYTES, max_bytes + 1 - len(out))
        chunk, used, ended = lz4.frame.decompress_chunk(context, data, max_length=most)
        if not (chunk or used or ended):
            raise ValueError("the frame ends early")
        out = _extended(out, chunk)
        data, step = data[used:], min(2 * step, _STEP_BYTES)
        if len(out) > max_bytes:
            raise OutputTooLarge
    if data:
        raise ValueError("bytes follow the frame")
    return out


def _unzstd(data: memoryview, max_bytes: int) -> Buffer:
    # A frame need not state its size, and the library bounds its output only by the buffer that it is given.
    size = min(_first_guess(data), max_bytes)
    while True:
        out = bytearray(size)
        try:
            return memoryview(out)[: cramjam.zstd.decompress_into(data, out)]
        except cramjam.DecompressionError as error:
            if "failed to write whole buffer" not in str(error):
                raise
        if size == max_bytes:
            raise OutputTooLarge
        del out
        size = min(4 * size, max_bytes)


_DECOMPRESSORS = {
    int(Codec.GZIP): _gunzip,
    int(Codec.SNAPPY): _unsnappy,
    int(Codec.LZ4): _unlz4,
    int(Codec.ZSTD): _unzstd,
}
