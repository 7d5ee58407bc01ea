"""What a partition knows of transactions: which are open, which were aborted, and so how far its log is stable."""

from collections import deque
from typing import NamedTuple

import msgspec

from logbroker.partition.aborts import Abort, Aborts, Shelf
from logbroker.wire.batch import CONTROL, TRANSACTIONAL, BatchHeader
from logbroker.wire.errors import ErrorCode, KafkaError
from logbroker.wire.markers import Marker

_MAX_ENDINGS = 4096


class Open(NamedTuple):
    producer_epoch: int
    first_offset: int
    record_count: int


class Ending(NamedTuple):
    """A transaction that holds the stable offset back until its marker is committed."""

    first_offset: int
    marker_offset: int


class TransactionState(msgspec.Struct, frozen=True, omit_defaults=True):
    open: dict[int, Open] = {}
    endings: tuple[Ending, ...] = ()
    shelves: tuple[Shelf, ...] = ()
    aborts: tuple[Abort, ...] = ()


class Transactions:
    def __init__(self, state: TransactionState | None = None) -> None:
        state = state or TransactionState()
        self.open = dict(sorted(state.open.items(), key=lambda item: item[1].first_offset))
        """By producer id, the oldest first."""
        self._endings = deque(state.endings)  # Both offsets rise along it.
        self._aborts = Aborts(state.shelves, state.aborts)
        self._new_aborts: list[Abort] = []

    @property
    def aborts(self) -> Aborts:
        if self._new_aborts:
            self._aborts, self._new_aborts = Aborts(self._aborts.shelves, (*self._aborts.recent, *self._new_aborts)), []
        return self._aborts

    def snapshot(self) -> TransactionState:
        return TransactionState(self.open.copy(), tuple(self._endings), self.aborts.shelves, self.aborts.recent)

    def stable_offset(self, high_watermark: int) -> int:
        """All before it is committed, and is in no transaction that could still go either way."""
        self.settle(high_watermark)
        offset = min(high_watermark, self._endings[0].first_offset) if self._endings else high_watermark
        return min(offset, next(iter(self.open.values())).first_offset) if self.open else offset

    def settle(self, high_watermark: int) -> None:
        while self._endings and self._endings[0].marker_offset < high_watermark:
            self._endings.popleft()

    def check(self, header: BatchHeader, may_begin: bool) -> None:
        """Raises unless the batch is in its producer's open transaction, may begin one, or is clear of any."""
        ongoing = self.open.get(header.producer_id)
        if not header.attributes & TRANSACTIONAL:
            if ongoing:
                message = f"producer {header.producer_id} wrote outside the transaction that it has open"
                raise KafkaError(ErrorCode.INVALID_TXN_STATE, message)
        elif not (ongoing.producer_epoch == header.producer_epoch if ongoing else may_begin):
            raise KafkaError(ErrorCode.INVALID_TXN_STATE, f"producer {header.producer_id}'s transaction has ended")

    def includes(self, header: BatchHeader) -> bool:
        ongoing = self.open.get(header.producer_id)
        return ongoing is not None and ongoing.producer_epoch == header.producer_epoch

    def note(self, header: BatchHeader, marker: Marker | None) -> None:
        if marker:
            self._end(marker, header.base_offset)
        elif header.attributes & (TRANSACTIONAL | CONTROL) == TRANSACTIONAL:
            epoch, first_offset, count = self.open.get(header.producer_id) or (
                header.producer_epoch,
                header.base_offset,
                0,
            )
            self.open[header.producer_id] = Open(epoch, first_offset, count + header.record_count)

    def note_shelved(self, shelf: Shelf) -> None:
        aborts = self.aborts
        self._aborts = Aborts((*aborts.shelves, shelf), aborts.since(shelf.stop_offset).recent)

    def forget_before(self, offset: int) -> None:
        """For when no record before `offset` is left to be read."""
        self._aborts = self.aborts.since(offset)

    def forget_compacted(self, offset: int, shelves: tuple[Shelf, ...]) -> None:
        """For when the aborted records and markers before `offset` are gone. Takes `aborts.shelves_from` there."""
        self._aborts = Aborts(shelves, self.aborts.since(offset).recent)

    def _end(self, marker: Marker, offset: int) -> None:
        if (ended := self.open.pop(marker.producer_id, None)) is None:
            return
        if not marker.commits:
            self._new_aborts.append(Abort(marker.producer_id, ended.first_offset, offset, ended.record_count))
        endings = self._endings
        while endings and endings[-1].first_offset > ended.first_offset:
            endings.pop()
        endings.append(Ending(ended.first_offset, offset))
        if len(endings) > _MAX_ENDINGS:  # Only when a log is read from its start. This errs on the safe side.
            endings.appendleft(Ending(endings.popleft().first_offset, endings.popleft().marker_offset))


def cut_off(state: TransactionState, offset: int, open_there: dict[int, Open]) -> TransactionState:
    """The state of the same log without its batches from `offset` on."""
    endings = (Ending(first, min(marker, offset - 1)) for first, marker in state.endings if first < offset)
    aborts = Aborts(state.shelves, state.aborts).before(offset)
    return TransactionState(open_there, tuple(endings), aborts.shelves, aborts.recent)
