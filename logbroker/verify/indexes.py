"""Reading a whole index, in little memory."""

from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from logbroker.partition import index
from logbroker.partition.disk import Disk
from logbroker.partition.index import SLOT_BYTES, Point

_SECTOR_BYTES = 512
_SLOTS_PER_READ = 1024


class Slot(NamedTuple):
    position: int
    point: Point | None
    is_torn: bool
    """It is what a power cut could leave: cut short, or with a sector's share of it all zeros."""


def slots_in(disk: Disk, path: Path) -> Iterator[Slot]:
    """The mark first. A missing file has none."""
    with suppress(FileNotFoundError), closing(disk.open(path)) as file:
        for start in range(0, file.size(), _SLOTS_PER_READ * SLOT_BYTES):
            chunk = file.read(start, _SLOTS_PER_READ * SLOT_BYTES)
            for at in range(0, len(chunk), SLOT_BYTES):
                data, edge = chunk[at : at + SLOT_BYTES], -(start + at) % _SECTOR_BYTES or SLOT_BYTES
                point, shares = index.unpack(data), (data[:edge], data[edge:])
                is_torn = not point and (len(data) < SLOT_BYTES or any(each and not any(each) for each in shares))
                yield Slot(start + at, point, is_torn)


def entries_in(disk: Disk, path: Path) -> Iterator[Point]:
    return (slot.point for slot in slots_in(disk, path) if slot.position and slot.point)
