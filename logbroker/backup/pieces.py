"""A piece: frames of batches, each with their arrival times and a checksum. Everything here blocks."""

import secrets
import struct
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import msgspec

from logbroker.backup.layout import BACKUP_VERSION, Piece, piece_path
from logbroker.partition.disk import Disk, File
from logbroker.partition.folder import PartitionId
from logbroker.wire import cbor
from logbroker.wire.batch import MAX_BATCH_BYTES
from logbroker.wire.checksum import crc32c
from logbroker.wire.schema import Buffer

_HEAD = struct.Struct(">III")
_MAX_FRAME_BYTES = MAX_BATCH_BYTES + 16 * 2**20


class Notes(msgspec.Struct, frozen=True, omit_defaults=True):
    first_offset: int
    stop_offset: int
    arrivals: list[tuple[int, int]]
    starts_segment: bool = False


class Frame(NamedTuple):
    notes: Notes
    batches: memoryview


class Gap(NamedTuple):
    """Offsets that a piece should hold, and cannot give."""

    offsets: range
    problem: str


class PieceWriter:
    def __init__(self, disk: Disk, folder: Path, partition: PartitionId, first_offset: int) -> None:
        self.piece = Piece(first_offset, first_offset, 0, secrets.randbits(63))
        self._path = piece_path(folder, partition, self.piece)
        self._file = disk.open(self._path, create=True)

    def add(self, frame: Frame) -> None:
        position, notes = self.piece.size, cbor.pack(frame.notes, BACKUP_VERSION)
        crc = _checksum(self._path, position, notes, frame.batches)
        front = _HEAD.pack(crc, len(notes), len(frame.batches)) + notes
        self._file.write(position, front)
        self._file.write(position + len(front), frame.batches)
        size = position + len(front) + len(frame.batches)
        self.piece = self.piece._replace(stop_offset=frame.notes.stop_offset, size=size)

    def finish(self) -> Piece:
        """Its contents are then durable, but not its name."""
        self._file.sync()
        return self.piece

    def close(self) -> None:
        self._file.close()


def read_piece(disk: Disk, path: Path, piece: Piece) -> Iterator[Frame | Gap]:
    """Accounts for each of the piece's offsets, in order."""
    offset, problem = piece.first_offset, "is damaged"
    try:
        with closing(disk.open(path)) as file:
            for frame in _intact_frames(file, path, piece.size):
                if frame.notes.first_offset > offset:
                    yield Gap(range(offset, frame.notes.first_offset), problem)
                yield frame
                offset = frame.notes.stop_offset
            if file.size() < piece.size:
                problem = "is cut short"
    except FileNotFoundError:
        problem = "is missing"
    except OSError as error:
        problem = f"cannot be read ({error.strerror})"
    if offset != piece.stop_offset:
        yield Gap(range(offset, piece.stop_offset), problem)


def _intact_frames(file: File, path: Path, size: int) -> Iterator[Frame]:
    """After a damaged frame it tries where the next should be, which is right unless the damage is in the lengths."""
    position = 0
    while position < size and len(head := file.read(position, _HEAD.size)) == _HEAD.size:
        crc, notes_bytes, batches_bytes = _HEAD.unpack(head)
        body_bytes = notes_bytes + batches_bytes
        if not 0 < body_bytes <= min(size - position - _HEAD.size, _MAX_FRAME_BYTES):
            return
        body = memoryview(file.read(position + _HEAD.size, body_bytes))
        notes, batches = body[:notes_bytes], body[notes_bytes:]
        if len(body) == body_bytes and crc == _checksum(path, position, notes, batches):
            try:
                yield Frame(cbor.unpack(bytes(notes), Notes, BACKUP_VERSION), batches)
            except (ValueError, cbor.NewerFormat):
                return
        position += _HEAD.size + body_bytes


def _checksum(path: Path, position: int, notes: Buffer, batches: Buffer) -> int:
    """It covers the frame's place too, so that bytes which are whole but belong elsewhere do not pass."""
    place = path.name.encode() + struct.pack(">QII", position, len(notes), len(batches))
    return crc32c(batches, crc32c(notes, crc32c(place)))
