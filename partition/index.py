"""A segment's sparse index. Offset, timestamp and arrival time all rise along it, so one file serves all three.

Slot 0 is the mark: how far the segment is known to be synced. The other slots are entries. Each has its own CRC, and
a damaged one only makes a search start earlier.
"""

import struct
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from logbroker.partition.disk import File
from logbroker.partition.epochs import NO_EPOCH
from logbroker.wire.checksum import crc32c

_FIELDS = struct.Struct(">qIqqqiI")
SLOT_BYTES = _FIELDS.size + 4
_BLOCK_SLOTS = 256
"""So many are read at once, as each read in a thread passes the interpreter to the event loop and back."""
BEFORE_ALL_TIMESTAMPS = -(2**63)
OFFSETS = range(2**62)
"""All that a log can reach, with room to add to them in 64 bits."""


class Point(NamedTuple):
    """A boundary between two batches of a segment."""

    offset: int
    position: int
    max_timestamp: int
    """The greatest timestamp in the segment before this point."""
    arrival_ms: int
    """When the batch after this point arrived; at the segment's end, the batch before it."""
    vacant: int = 0
    """How many of the segment's offsets before this point hold a marker, or nothing."""
    epoch: int = NO_EPOCH
    epoch_position: int = 0
    """The batches from there to this point have that leader epoch, which their own CRCs leave out."""

    @property
    def is_sound(self) -> bool:
        """Whether a log could have such a point. A checksum shows only that it was written so."""
        return (
            self.offset in OFFSETS
            and 0 <= self.vacant <= self.offset
            and 0 <= self.epoch_position <= self.position < 2**32
            and BEFORE_ALL_TIMESTAMPS <= self.max_timestamp < 2**63
            and abs(self.arrival_ms) < 2**62
            and NO_EPOCH <= self.epoch < 2**31
        )

    def disputes(self, position: int, epoch: int) -> bool:
        """Whether the batch at an earlier `position` cannot be of that epoch."""
        return epoch != self.epoch if position >= self.epoch_position else epoch >= self.epoch


def _pack(point: Point) -> bytes:
    fields = _FIELDS.pack(*point)
    return fields + crc32c(fields).to_bytes(4, "big")


def unpack(slot: bytes) -> Point | None:
    if len(slot) < SLOT_BYTES:
        return None
    point = Point(*_FIELDS.unpack_from(slot))
    return point if _pack(point) == slot and point.is_sound else None


def read_mark(index: File) -> Point | None:
    return unpack(index.read(0, SLOT_BYTES))


def placed_mark(mark: Point) -> tuple[int, bytes]:
    return 0, _pack(mark)


def write_mark(index: File, mark: Point) -> None:
    index.write(*placed_mark(mark))


def count_entries(index: File) -> int:
    return max(0, index.size() // SLOT_BYTES - 1)


def read_entry(index: File, number: int) -> Point | None:
    return unpack(index.read((number + 1) * SLOT_BYTES, SLOT_BYTES))


def placed_entries(first_number: int, entries: Iterable[Point]) -> tuple[int, bytes]:
    return (first_number + 1) * SLOT_BYTES, b"".join(map(_pack, entries))


def entries_from(index: File, first: int, count: int) -> Iterator[Point]:
    """The intact ones among the first `count`."""
    for number in range(first, count, _BLOCK_SLOTS):
        block = index.read((number + 1) * SLOT_BYTES, min(_BLOCK_SLOTS, count - number) * SLOT_BYTES)
        yield from filter(None, (unpack(block[at : at + SLOT_BYTES]) for at in range(0, len(block), SLOT_BYTES)))


def write_entries(index: File, first_number: int, entries: Iterable[Point]) -> None:
    index.write(*placed_entries(first_number, entries))


def keep_entries(index: File, count: int) -> None:
    index.truncate((count + 1) * SLOT_BYTES)


def search(index: File, count: int, not_past: Callable[[Point], bool]) -> tuple[int, Point | None]:
    """How many entries are `not_past` a target, which must hold for a prefix of them, and the last of those."""
    low, high, found = 0, count, None
    block, first = b"", 0
    while low < high:
        if not block and high - low <= _BLOCK_SLOTS:
            block, first = index.read((low + 1) * SLOT_BYTES, (high - low) * SLOT_BYTES), low
        middle = (low + high) // 2
        at = (middle - first) * SLOT_BYTES
        entry = unpack(block[at : at + SLOT_BYTES]) if block else read_entry(index, middle)
        if entry is not None and not_past(entry):
            low, found = middle + 1, entry
        else:
            high = middle
    return low, found
