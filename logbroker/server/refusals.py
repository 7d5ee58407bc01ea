"""What one connection has had refused, so that the batches already sent behind those do not overtake them."""

import msgspec

from logbroker.partition.producers import REMEMBERED_BATCHES
from logbroker.server.admission.backlog.patience import Patience
from logbroker.wire.batch import HEADER_BYTES, BatchHeader, read_header
from logbroker.wire.errors import ErrorCode, KafkaError

_REMEMBERED = 10_000
Destination = tuple[str, bytes, int]
"""A topic's name and id as the request gave them, and a partition."""


class _Refusal(msgspec.Struct):
    sequence: int
    code: int = ErrorCode.NONE
    batches_behind: int = 0
    """How many more may have been sent before the producer heard of it."""


class Refusals:
    def __init__(self) -> None:
        self.patience = Patience()
        self._refusals: dict[tuple[Destination, int, int], _Refusal] = {}

    def first_refused(self, destination: Destination, header: BatchHeader) -> int | None:
        """The sequence of this producer's first batch to be refused since one was last stored."""
        refusal = self._refusals.get((destination, header.producer_id, header.producer_epoch))
        return refusal.sequence if refusal else None

    def note_stored(self, destination: Destination, header: BatchHeader) -> None:
        self._refusals.pop((destination, header.producer_id, header.producer_epoch), None)

    def note_refused(self, destination: Destination, batch: memoryview, error: KafkaError) -> KafkaError:
        """Returns the error to answer with."""
        if len(batch) < HEADER_BYTES or (header := read_header(batch)).producer_id < 0:
            return error
        key = destination, header.producer_id, header.producer_epoch
        refusal = self._refusals.setdefault(key, _Refusal(header.base_sequence))
        if len(self._refusals) > _REMEMBERED:
            del self._refusals[next(iter(self._refusals))]
        if error.code != ErrorCode.OUT_OF_ORDER_SEQUENCE_NUMBER:
            # A bad CRC is that batch's own fault, and some clients would give up on good ones that were told the same.
            passing = error.retriable and error.code != ErrorCode.CORRUPT_MESSAGE
            refusal.code, refusal.batches_behind = error.code, REMEMBERED_BATCHES if passing else 0
        elif refusal.batches_behind:
            # On "out of order", librdkafka starts a new epoch, and so stores again whatever was in doubt.
            refusal.batches_behind -= 1
            return KafkaError(refusal.code, "a batch before this one was refused, and must be sent again first")
        return error
