"""Records set aside on disk, to be read again whatever has become of their topic."""

import os
import struct
import tempfile
from collections.abc import Iterator
from pathlib import Path

import lz4.block
import msgspec

from logbroker.client.record import Record
from logbroker.wire.schema import Headers

_LENGTH = struct.Struct(">I")
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(list[tuple[str, int, int, int, bytes | None, bytes | None, Headers]]).decode


class Stash:
    """The file has no name, so it goes with the process however that ends. The calls raise OSError."""

    def __init__(self, folder: Path | None) -> None:
        self._file = tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115 - see `close`.

    def append(self, records: list[Record]) -> None:
        block = lz4.block.compress(_encode([msgspec.structs.astuple(record) for record in records]))
        rest = memoryview(_LENGTH.pack(len(block)) + block)
        self._file.seek(0, os.SEEK_END)
        while rest:
            rest = rest[self._file.write(rest) :]

    def __iter__(self) -> Iterator[Record]:
        """From the first record. Each iterator keeps its own place."""
        position = 0
        while True:
            self._file.seek(position)
            if not (prefix := self._file.read(_LENGTH.size)):
                return
            block = self._file.read(*_LENGTH.unpack(prefix))
            position = self._file.tell()
            for fields in _decode(lz4.block.decompress(block)):
                yield Record(*fields)

    def close(self) -> None:
        self._file.close()
