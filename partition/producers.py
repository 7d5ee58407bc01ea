"""Idempotence: what a partition remembers of each producer, so that a retry is stored once and in order."""

from typing import NamedTuple

from logbroker.wire.batch import BatchHeader
from logbroker.wire.errors import ErrorCode, KafkaError
from logbroker.wire.markers import NO_SERIAL, Marker, is_later

REMEMBERED_BATCHES = 5
MAX_PRODUCERS = 100_000
PROTECTED_MS = 15 * 60_000
"""A producer is never forgotten this soon after a write, as it may yet send that again. It outlasts any transaction."""
EXPIRY_MS = 24 * 3600 * 1000
_SEQUENCES = 2**31
_ANY_SEQUENCE = -1


class StoredBatch(NamedTuple):
    base_sequence: int
    record_count: int
    base_offset: int
    max_timestamp: int


class ProducerState(NamedTuple):
    epoch: int
    last_arrival_ms: int
    batches: tuple[StoredBatch, ...]
    serial: int = NO_SERIAL
    """Of its last transaction to have ended here."""
    marker_offset: int = -1

    @property
    def has_no_batch(self) -> bool:
        return self.batches[-1].record_count == 0

    def expecting(self, epoch: int, sequence: int) -> "ProducerState":
        """The state of a producer whose remembered batches were all cut off."""
        return self._replace(epoch=epoch, batches=(StoredBatch(sequence, 0, -1, -1),))


class Producers:
    def __init__(self, states: dict[int, ProducerState] | None = None) -> None:
        # Kept in order of last write, so that the next to expire comes first.
        self._states = dict(sorted((states or {}).items(), key=lambda item: item[1].last_arrival_ms))

    def __len__(self) -> int:
        return len(self._states)

    def has_room(self, now_ms: int) -> bool:
        """For one more, if need be by forgetting another."""
        return len(self._states) < MAX_PRODUCERS or now_ms - self._oldest()[1].last_arrival_ms >= PROTECTED_MS

    def snapshot(self) -> dict[int, ProducerState]:
        return self._states.copy()

    def before(self, offset: int) -> dict[int, ProducerState]:
        """The states without the batches from `offset` on.

        A producer retries only its last five batches, so each one that it may retry is still remembered.
        """
        states = self.snapshot()
        for producer_id, state in states.items():
            if state.marker_offset >= offset:  # So that it is written again, and still no earlier one is.
                state = states[producer_id] = state._replace(serial=state.serial - 1, marker_offset=-1)
            if state.batches[-1].base_offset >= offset:
                kept = tuple(batch for batch in state.batches if batch.base_offset < offset)
                emptied = state.expecting(state.epoch, state.batches[0].base_sequence)
                states[producer_id] = state._replace(batches=kept) if kept else emptied
        return states

    def get(self, producer_id: int) -> ProducerState | None:
        return self._states.get(producer_id)

    def has_ended(self, producer_id: int, serial: int) -> bool:
        """Whether that transaction's marker, or a later one, is in the log."""
        state = self._states.get(producer_id)
        return state is not None and not is_later(serial, state.serial)

    def find_duplicate(self, header: BatchHeader) -> StoredBatch | None:
        state = self._states.get(header.producer_id)
        if state is not None and state.epoch == header.producer_epoch:
            for batch in state.batches:
                if batch.base_sequence == header.base_sequence and batch.record_count == header.record_count:
                    return batch
        return None

    def check_order(self, header: BatchHeader, refused_sequence: int | None) -> None:
        """Raises unless the batch is its producer's next.

        A producer that we have no state for may start anywhere, as its state may have expired. But if the caller
        has refused one of its batches, at `refused_sequence`, those sent behind that one must not overtake it.
        """
        state = self._states.get(header.producer_id)
        if state is None or (state.epoch == header.producer_epoch and state.batches[-1].base_sequence == _ANY_SEQUENCE):
            if refused_sequence is None or (refused_sequence - header.base_sequence) % _SEQUENCES < _SEQUENCES // 2:
                return
            expected = refused_sequence
        elif header.producer_epoch < state.epoch:
            message = f"producer {header.producer_id} is at epoch {state.epoch}, not {header.producer_epoch}"
            raise KafkaError(ErrorCode.INVALID_PRODUCER_EPOCH, message)
        elif header.producer_epoch > state.epoch:
            expected = 0
        else:
            expected = (state.batches[-1].base_sequence + state.batches[-1].record_count) % _SEQUENCES
        if header.base_sequence != expected:
            message = f"producer {header.producer_id} sent sequence {header.base_sequence} where {expected} is next"
            raise KafkaError(ErrorCode.OUT_OF_ORDER_SEQUENCE_NUMBER, message)

    def note(self, header: BatchHeader, arrival_ms: int, marker: Marker | None = None) -> None:
        if header.producer_id < 0:
            return
        state, epoch = self._states.pop(header.producer_id, None), header.producer_epoch
        if marker:
            if state is None or state.epoch < epoch:
                # With no batch to go by, only a new epoch says which sequence is next.
                batches: tuple[StoredBatch, ...] = (StoredBatch(0 if state else _ANY_SEQUENCE, 0, -1, -1),)
            else:
                epoch, batches = state.epoch, state.batches
            state = ProducerState(epoch, arrival_ms, batches, marker.serial, header.base_offset)
        else:
            earlier = state.batches[1 - REMEMBERED_BATCHES :] if state and state.epoch == epoch else ()
            count = header.last_offset_delta + 1  # As it was sent, whatever compaction has left.
            batch = StoredBatch(header.base_sequence, count, header.base_offset, header.max_timestamp)
            state = ProducerState(epoch, arrival_ms, (*earlier, batch), *(state[3:] if state else ()))
        self._states[header.producer_id] = state
        if len(self._states) > MAX_PRODUCERS and self.has_room(arrival_ms):
            del self._states[self._oldest()[0]]

    def allow_any_sequence(self) -> None:
        """For when batches are lost, of nobody knows which producers."""
        unknown = StoredBatch(_ANY_SEQUENCE, 0, -1, -1)
        for producer_id, state in self._states.items():
            if state.batches[-1] != unknown:
                self._states[producer_id] = state._replace(batches=(*state.batches, unknown))

    def expire(self, now_ms: int) -> None:
        while self._states:
            producer_id, state = self._oldest()
            if now_ms - state.last_arrival_ms < EXPIRY_MS:
                return
            del self._states[producer_id]

    def _oldest(self) -> tuple[int, ProducerState]:
        return next(iter(self._states.items()))
