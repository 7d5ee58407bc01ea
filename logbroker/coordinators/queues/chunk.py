"""A stretch of a log as records, from which any run of jobs can be cut. No I/O.

Jobs go out in batches of their own, so one stored batch can be spread over many workers without being sent to each.
The records stay encoded, since most are only passed on.
"""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from functools import partial

from logbroker.coordinators.queues.runs import Run
from logbroker.wire import batch as batches
from logbroker.wire import kernel
from logbroker.wire.jobs import COUNT
from logbroker.wire.schema import NewRecord, StoredRecord

_INDEX_BYTES_PER_RECORD = 24


class Chunk:
    """All the records from `first` to just before `stop`. Markers and uncommitted records leave gaps."""

    def __init__(self, first: int, stop: int) -> None:
        self.first, self.stop = first, stop
        self.arrivals: Sequence[tuple[int, int]] = ()
        """Offsets, each with the time at which the records from there on arrived."""
        self._data = bytearray()
        self._offsets, self._timestamps = array("q"), array("q")
        self._starts = array("q", [0])
        """Where each record is in `_data`, and then where the last ends."""

    @classmethod
    def of_one(cls, offset: int, batch: bytes) -> "Chunk":
        """For a batch of one record, which takes that offset. Raises KafkaError unless it is sound."""
        chunk = cls(offset, offset + 1)
        chunk.add(batches.read_header(batch), memoryview(batch))
        chunk._offsets[0] = offset
        return chunk

    @property
    def size_bytes(self) -> int:
        """In memory."""
        return len(self._data) + _INDEX_BYTES_PER_RECORD * len(self._offsets)

    def add(self, header: batches.BatchHeader, batch: memoryview, max_bytes: int | None = None) -> None:
        """Takes the records of the next stored batch. Raises as `batches.sound_records` does."""
        position = len(self._data)
        data, (offsets, timestamps, ends) = batches.sound_records(
            header, batch, partial(kernel.index_records, position=position), max_bytes
        )
        if header.attributes & batches.LOG_APPEND_TIME:
            timestamps = array("q", [header.max_timestamp]).tobytes() * (len(timestamps) // 8)
        self._data += data
        self._offsets.frombytes(offsets)
        self._timestamps.frombytes(timestamps)
        self._starts.frombytes(ends)

    def narrow(self, offset: int, max_bytes: int) -> None:
        """Keeps only the records from `offset` on that fit in that much memory, and at least one."""
        start = bisect_left(self._offsets, offset)
        base = self._starts[start]
        stop = start + bisect_left(
            range(start, len(self._offsets)),
            max_bytes,
            key=lambda at: self._starts[at] - base + _INDEX_BYTES_PER_RECORD * (at - start),
        )
        self.first, self.stop = offset, self._offsets[stop] if stop < len(self._offsets) else self.stop
        self._data = self._data[base : self._starts[stop]]
        self._offsets, self._timestamps = self._offsets[start:stop], self._timestamps[start:stop]
        self._starts = array("q", [position - base for position in self._starts[start : stop + 1]])

    def offsets_between(self, first: int, last: int) -> Sequence[int]:
        return self._offsets[slice(*self._span(first, last))]

    def mentions(self, text: str, first: int, last: int) -> bool:
        """False shows, with no parsing, that none of these records has a header of that name."""
        start, stop = self._span(first, last)
        return self._data.find(text.encode(), self._starts[start], self._starts[stop]) >= 0

    def between(self, first: int, last: int) -> list[StoredRecord]:
        start, stop = self._span(first, last)
        if start >= stop:
            return []
        records = kernel.parse_records(self._encoded(start, stop), self._offsets[start], self._timestamps[start])
        if records[-1][0] == self._offsets[stop - 1]:
            return records
        return [(offset, *record[1:]) for offset, record in zip(self._offsets[start:stop], records, strict=True)]

    def next_record(self, offset: int) -> int:
        """The offset of the first record from there on, or `stop`. A repair can leave a gap of billions."""
        at = bisect_left(self._offsets, offset)
        return self._offsets[at] if at < len(self._offsets) else self.stop

    def reach(self, first: int, max_bytes: int, max_records: int) -> int:
        """The last offset of the gapless records from `first` on that fit, which is at least one if it is there."""
        start = bisect_left(self._offsets, first)
        fitting = bisect_right(self._starts, self._starts[start] + max_bytes) - 1 - start
        places = range(start, min(len(self._offsets), start + min(max(fitting, 1), max_records)))
        return first - 1 + bisect_right(places, first - start, key=lambda at: self._offsets[at] - at)

    def records_of(self, run: Run) -> Iterator[tuple[int, NewRecord]]:
        """As a worker sees them."""
        for offset, timestamp_ms, key, value, headers in self.between(run.first, run.last):
            if run.writes:
                headers = (*(header for header in headers if header[0] != COUNT), (COUNT, b"%d" % run.writes))
            yield offset, (timestamp_ms, key, value, headers)

    def batch_for(self, run: Run, leader_epoch: int) -> bytearray:
        """For a run that has a record at each offset."""
        if run.writes:
            batch = batches.build_batch([record for _, record in self.records_of(run)])
        else:
            start, stop = self._span(run.first, run.last)
            timestamps = self._timestamps[start], max(self._timestamps[start:stop])
            batch = batches.wrap_records(self._encoded(start, stop), stop - start, timestamps)
        batches.place(batches.read_header(batch), memoryview(batch), run.first, leader_epoch)
        return batch

    def _span(self, first: int, last: int) -> tuple[int, int]:
        return bisect_left(self._offsets, first), bisect_right(self._offsets, last)

    def _encoded(self, start: int, stop: int) -> bytearray:
        """As the records of one batch."""
        return kernel.renumber_records(
            memoryview(self._data)[self._starts[start] : self._starts[stop]], self._timestamps[start:stop]
        )
