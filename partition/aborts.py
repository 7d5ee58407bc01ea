"""A log's aborted transactions. The latest are in memory and in the checkpoint; older ones are shelved in files."""

from bisect import bisect_left
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import msgspec

from logbroker.partition.disk import Disk
from logbroker.partition.folder import FORMAT_VERSION
from logbroker.partition.scanning import Damage
from logbroker.partition.sealed import read_sealed, write_sealed

ABORTS_PER_SHELF = 1024
_SUFFIX = ".aborts"


class Abort(NamedTuple):
    producer_id: int
    first_offset: int
    marker_offset: int
    record_count: int


class Shelf(NamedTuple):
    """A file of aborts. Only those whose markers lie before `stop_offset` count."""

    first_marker_offset: int
    stop_offset: int
    first_offset: int
    """The least of them all."""
    record_count: int
    start_offset: int = 0
    """Compaction has removed those whose markers lay before it."""

    def path_in(self, folder: Path) -> Path:
        return folder / f"{self.first_marker_offset:020}{_SUFFIX}"


class Aborts(msgspec.Struct, frozen=True):
    """In the order of their markers. Immutable, so that threads can read it."""

    shelves: tuple[Shelf, ...] = ()
    recent: tuple[Abort, ...] = ()

    def since(self, offset: int) -> "Aborts":
        """Without those that ended before `offset`, as far as that can be told without reading."""
        return Aborts(
            self.shelves[bisect_left(self.shelves, offset + 1, key=lambda shelf: shelf.stop_offset) :],
            self.recent[bisect_left(self.recent, offset, key=lambda abort: abort.marker_offset) :],
        )

    def before(self, offset: int) -> "Aborts":
        """Those that ended before `offset`."""
        shelves = (shelf for shelf in self.shelves if shelf.first_marker_offset < offset)
        return Aborts(
            tuple(shelf._replace(stop_offset=min(shelf.stop_offset, offset)) for shelf in shelves),
            tuple(abort for abort in self.recent if abort.marker_offset < offset),
        )

    def shelves_from(self, disk: Disk, folder: Path, offset: int) -> tuple[Shelf, ...]:
        """With none at all that ended before `offset`. It may block, and raise OSError and Damage."""
        shelves = self.since(offset).shelves
        if not shelves or offset <= max(shelves[0].first_marker_offset, shelves[0].start_offset):
            return shelves
        left = read_shelf(disk, folder, first := shelves[0]._replace(start_offset=offset))
        return first._replace(record_count=sum(abort.record_count for abort in left)), *shelves[1:]

    def within(self, disk: Disk, folder: Path, offset: int, stop_offset: int) -> list[Abort]:
        """Those that reach into the range. It blocks if there are shelves, and raises OSError and Damage."""
        shelves = [shelf for shelf in self.shelves if offset < shelf.stop_offset and shelf.first_offset < stop_offset]
        shelved = [abort for shelf in shelves for abort in read_shelf(disk, folder, shelf)]
        return [a for a in (*shelved, *self.recent) if offset <= a.marker_offset and a.first_offset < stop_offset]


def write_shelf(disk: Disk, folder: Path, aborts: tuple[Abort, ...]) -> Shelf:
    first_offset, count = min(a.first_offset for a in aborts), sum(a.record_count for a in aborts)
    shelf = Shelf(aborts[0].marker_offset, aborts[-1].marker_offset + 1, first_offset, count)
    write_sealed(disk, shelf.path_in(folder), aborts, FORMAT_VERSION)
    return shelf


def read_shelf(disk: Disk, folder: Path, shelf: Shelf) -> list[Abort]:
    path = shelf.path_in(folder)
    try:
        aborts = read_sealed(disk, path, list[Abort], FORMAT_VERSION)
    except ValueError:
        raise Damage(path, shelf.first_offset) from None
    if aborts is None:
        raise Damage(path, shelf.first_offset, "is missing")
    return [abort for abort in aborts if shelf.start_offset <= abort.marker_offset < shelf.stop_offset]


def remove_other_shelves(disk: Disk, folder: Path, kept: Iterable[Shelf]) -> None:
    """Call with those of the checkpoint that is on disk."""
    names = {shelf.path_in(folder).name for shelf in kept}
    for name in disk.names(folder):
        if name.endswith(_SUFFIX) and name not in names:
            disk.remove(folder / name)
