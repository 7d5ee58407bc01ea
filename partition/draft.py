"""A compacted segment while it is being written. Its methods block, and no file stays open between them."""

import errno
from contextlib import closing
from pathlib import Path

from logbroker.partition import index
from logbroker.partition.disk import Disk
from logbroker.partition.segment import Segment
from logbroker.partition.space import room_for_compaction
from logbroker.wire.batch import MAX_BATCH_BYTES, BatchHeader

BUFFER_BYTES = 4 * 2**20
_MAX_SEGMENT_BYTES = 2**32 - 1
_NAMES = "log.draft", "index.draft"


def remove_draft(disk: Disk, folder: Path) -> None:
    for name in _NAMES:
        disk.remove(folder / name)


class Draft:
    def __init__(self, disk: Disk, folder: Path, base_offset: int) -> None:
        self.segment = Segment(folder, base_offset)
        """Its paths are wrong until `publish`."""
        self._disk = disk
        self._folder = folder
        self._path, self._index_path = (folder / name for name in _NAMES)
        self._buffer = bytearray()

    def add(self, header: BatchHeader, batch: bytearray, arrival_ms: int) -> None:
        segment = self.segment
        if len(batch) > MAX_BATCH_BYTES or segment.size + len(batch) > _MAX_SEGMENT_BYTES:
            raise OSError(errno.EFBIG, f"the records at offset {header.base_offset} grow too large when recompressed")
        if arrival_ms // 1000 != segment.end.arrival_ms // 1000:
            segment.last_entry = None  # Forces an entry, or each compaction would move arrivals further back.
        segment.note(header, arrival_ms)
        self._buffer += batch
        if len(self._buffer) >= BUFFER_BYTES:
            self._write()

    def publish(self, generation: int, last_arrival_ms: int) -> None:
        """Once it has its name, a recovery takes it in place of those that it covers. That name is not yet durable."""
        segment = self.segment
        segment.end = segment.end._replace(arrival_ms=max(segment.end.arrival_ms, last_arrival_ms))
        self._write()
        segment.name_as_compacted(segment.end.offset, generation)
        self._disk.rename(self._index_path, segment.index_path)
        self._disk.sync_folder(self._folder)
        self._disk.rename(self._path, segment.path)

    def _write(self) -> None:
        segment, position = self.segment, self.segment.size - len(self._buffer)
        if len(self._buffer) > room_for_compaction(self._disk, self._folder):
            raise OSError(errno.ENOSPC, "the disk has no room for the compacted segment")
        if not position:
            remove_draft(self._disk, self._folder)
        with closing(self._disk.open(self._path, create=True)) as file:
            file.write(position, self._buffer)
            file.sync()
        with closing(self._disk.open(self._index_path, create=True)) as file:
            index.write_entries(file, segment.stored_entries, segment.unstored_entries)
            index.write_mark(file, segment.end)
            file.sync()
        segment.index_stored(segment.view())
        self._buffer = bytearray()
