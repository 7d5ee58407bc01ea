"""Going through one segment, and finding the way back to its batches after each stretch of damage."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain

from logbroker.partition.disk import File
from logbroker.partition.epochs import NO_EPOCH, Epochs
from logbroker.partition.index import Point
from logbroker.partition.scanning import CHUNK_BYTES, header_at, intact_batches
from logbroker.partition.segment import INDEX_EVERY_BYTES
from logbroker.verify.mending import mend_batch
from logbroker.wire.batch import HEADER_BYTES, MAX_BATCH_BYTES, BatchHeader, read_header
from logbroker.wire.markers import Marker

UNKNOWN_SPAN = 2**31 - 1
"""How many offsets are passed over where nothing shows how many were used."""
_CONVINCING_BYTES = 2**20
_COULD_BE_A_HEADER = re.compile(rb"(?=\x00.{7}[\x00-\x06].{3}[\x00-\x7f].{3}\x02)", re.DOTALL)


@dataclass(eq=False)
class Patch:
    """A stretch of a segment that is to be replaced: by `batch`, or else by `markers` and then empty batches."""

    position: int
    stop_position: int
    offset: int
    stop_offset: int
    epoch: int
    batch: bytes | None = None
    markers: list[Marker] = field(default_factory=list)
    may_have_held_markers: bool = True
    is_open_ended: bool = False
    """Its `stop_offset` only lies past any that can have been used."""

    @property
    def lost_offsets(self) -> int:
        return 0 if self.batch else self.stop_offset - self.offset


@dataclass
class History:
    """What is known of the log's leader epochs."""

    checkpointed: Epochs
    checkpoint_offset: int
    greatest: int
    latest: int = 0

    def at(self, offset: int) -> int:
        return self.checkpointed.at(offset)[0] if offset < self.checkpoint_offset else NO_EPOCH


@dataclass
class Extent:
    """What is known of a segment without reading it."""

    offset: int
    size: int
    mark: Point | None
    synced_bytes: int
    """What lies from there on may be a torn tail."""
    stop_offset: int | None
    """Where the next segment begins, if this one was synced to its end."""
    may_have_gone_on: bool
    """It is the last, and its own mark is gone."""


class Walk:
    """Iterating gives each intact batch, and a patch for each stretch of damage. A mended batch follows its patch."""

    def __init__(self, file: File | None, extent: Extent, entries: Iterator[Point], history: History) -> None:
        self.position, self.offset = 0, extent.offset
        self.index_is_wrong = False
        self._file = file
        self._extent = extent
        self._history = history
        self._points = _with_mark(entries, extent.mark)
        self._ahead = next(self._points, None)
        self._behind: Point | None = None
        self._vacant = 0
        self._undecided: list[Patch] = []
        """The patches since the last point. The next one tells whether they hide any marker."""

    def __iter__(self) -> Iterator[tuple[BatchHeader, memoryview] | Patch]:
        extent = self._extent
        self._reach(0, self.offset)
        while True:
            for header, batch in self._batches(self.position, self.offset, extent.size):
                if self._epoch_for(header.leader_epoch) != header.leader_epoch:
                    break
                yield self._take(header, batch)
            if self.position >= extent.synced_bytes:
                return
            yield (patch := self._patch())
            if patch.batch:
                yield self._take(read_header(patch.batch), memoryview(patch.batch))
            else:
                self._undecided.append(patch)
                self._reach(patch.stop_position, patch.stop_offset)

    def _take(self, header: BatchHeader, batch: memoryview) -> tuple[BatchHeader, memoryview]:
        lacks_entry = self._behind is None or self.position - self._behind.position >= INDEX_EVERY_BYTES
        self.index_is_wrong |= lacks_entry and self.offset < self._history.checkpoint_offset
        self._history.latest, self._vacant = header.leader_epoch, self._vacant + header.vacant
        self._reach(self.position + header.size, header.next_offset)
        return header, batch

    def _reach(self, position: int, offset: int) -> None:
        self.position, self.offset = position, offset
        while (point := self._ahead) and point.position <= position:
            is_here = (point.position, point.offset) == (position, offset)
            self.index_is_wrong |= not (is_here or self._undecided)
            if is_here:
                for patch in self._undecided:
                    patch.may_have_held_markers = point.vacant != self._vacant
                self._vacant, self._undecided = point.vacant, []
            self._behind, self._ahead = point, next(self._points, None)

    def _epoch_for(self, claimed: int) -> int:
        """That of the batch here, as far as anything can gainsay its own word."""
        history, ahead = self._history, self._ahead
        if (known := history.at(self.offset)) != NO_EPOCH:
            return known
        if ahead and ahead.disputes(self.position, claimed):
            return ahead.epoch if self.position >= ahead.epoch_position else history.latest
        return claimed if history.latest <= claimed <= history.greatest else history.latest

    def _patch(self) -> Patch:
        position, offset = self.position, self.offset
        header = header_at(self._file, position, self._extent.size) if self._file else None
        data = self._read(position, HEADER_BYTES)
        epoch = self._epoch_for(read_header(data).leader_epoch if len(data) == HEADER_BYTES else NO_EPOCH)
        stop_position, stop_offset = self._way_back(header)
        batch = None
        if len(data) == HEADER_BYTES and stop_position - position <= MAX_BATCH_BYTES:
            own_stop = offset + read_header(data).last_offset_delta + 1 if stop_offset is None else stop_offset
            batch = mend_batch(self._read(position, stop_position - position), offset, own_stop, epoch)
        if batch:
            return Patch(position, stop_position, offset, read_header(batch).next_offset, epoch, batch)
        epoch = max(self._history.latest, self._history.at(offset))
        if stop_offset is None:
            least = max(offset, self._extent.mark.offset if self._extent.mark else 0)
            return Patch(position, stop_position, offset, least + UNKNOWN_SPAN, epoch, is_open_ended=True)
        return Patch(position, stop_position, offset, stop_offset, epoch)

    def _way_back(self, header: BatchHeader | None) -> tuple[int, int | None]:
        """The position and offset at which the damage ends. The offset is None if nothing tells it."""
        extent, searched = self._extent, self.position + 1
        if header and header.last_offset_delta >= 0:
            following = self.position + header.size, self.offset + header.last_offset_delta + 1
            if self._is_batch(*following) and (self._ahead is None or following[0] <= self._ahead.position):
                return following
        while point := self._ahead:
            if found := self._search(searched, point.position, point.offset):
                return found
            if point.position >= extent.synced_bytes:
                return point.position, None if extent.may_have_gone_on else point.offset
            if self._is_batch(point.position, point.offset):
                return point.position, point.offset
            searched, self._behind, self._ahead = point.position + 1, point, next(self._points, None)
        return self._search(searched, extent.size, extent.stop_offset) or (extent.size, extent.stop_offset)

    def _search(self, position: int, stop_position: int, stop_offset: int | None) -> tuple[int, int] | None:
        """The first batch from which intact ones lead to the stop. A record's value may look like a batch too."""
        for start in range(position, min(stop_position, self._extent.size), CHUNK_BYTES):
            chunk = self._read(start, min(CHUNK_BYTES + HEADER_BYTES - 1, stop_position - start))
            for match in _COULD_BE_A_HEADER.finditer(chunk):
                if match.start() + HEADER_BYTES <= len(chunk):
                    at, offset = start + match.start(), read_header(chunk, match.start()).base_offset
                    if offset > self.offset and self._leads_to(at, offset, stop_position, stop_offset):
                        return at, offset
        return None

    def _leads_to(self, position: int, offset: int, stop_position: int, stop_offset: int | None) -> bool:
        """Or far enough; or, from outside the damaged batch, to the header of one that is damaged in its turn."""
        size = 0
        for count, (header, _) in enumerate(self._batches(position, offset, stop_position)):
            size, offset = size + header.size, header.next_offset
            if count and size >= _CONVINCING_BYTES and (stop_offset is None or offset < stop_offset):
                return True
        if position + size == stop_position:
            return stop_offset in (None, offset)
        damaged, following = self._header(self.position, self.offset), self._header(position + size, offset)
        is_outside = damaged is not None and HEADER_BYTES <= damaged.size <= position - self.position
        return bool(size and is_outside and following) and (stop_offset is None or offset < stop_offset)

    def _header(self, position: int, offset: int) -> BatchHeader | None:
        data = self._read(position, HEADER_BYTES)
        return header if len(data) == HEADER_BYTES and (header := read_header(data)).base_offset == offset else None

    def _is_batch(self, position: int, offset: int) -> bool:
        return next(self._batches(position, offset, self._extent.size), None) is not None

    def _batches(self, position: int, offset: int, stop_position: int) -> Iterator[tuple[BatchHeader, memoryview]]:
        return intact_batches(self._file, position, offset, stop_position) if self._file else iter(())

    def _read(self, position: int, size: int) -> bytes:
        return self._file.read(position, size) if self._file else b""


def _with_mark(entries: Iterator[Point], mark: Point | None) -> Iterator[Point]:
    """After a power cut, there may be entries beyond the mark. Recovery takes no comfort from those."""
    return chain((entry for entry in entries if entry.position < mark.position), [mark]) if mark else entries
