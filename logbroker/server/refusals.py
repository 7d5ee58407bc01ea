"""What one connection has had refused, so that the batches already sent behind those do not overtake them."""

from logbroker.wire.batch import HEADER_BYTES, BatchHeader, read_header

_REMEMBERED = 10_000
Destination = tuple[str, bytes, int]
"""A topic's name and id as the request gave them, and a partition."""


class Refusals:
    def __init__(self) -> None:
        self._sequences: dict[tuple[Destination, int, int], int] = {}

    def first_refused(self, destination: Destination, header: BatchHeader) -> int | None:
        """The sequence of this producer's first batch to be refused since one was last stored."""
        return self._sequences.get((destination, header.producer_id, header.producer_epoch))

    def note_stored(self, destination: Destination, header: BatchHeader) -> None:
        self._sequences.pop((destination, header.producer_id, header.producer_epoch), None)

    def note_refused(self, destination: Destination, batch: memoryview) -> None:
        if len(batch) >= HEADER_BYTES and (header := read_header(batch)).producer_id >= 0:
            self._sequences.setdefault((destination, header.producer_id, header.producer_epoch), header.base_sequence)
            if len(self._sequences) > _REMEMBERED:
                del self._sequences[next(iter(self._sequences))]
