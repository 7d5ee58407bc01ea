"""The records that wait to go to one partition, and what each reply from its leader means for them."""

from bisect import bisect_right
from collections import deque
from typing import Literal, NamedTuple, Protocol, TypeAlias

import msgspec
import trio

from logbroker.client.cluster import TopicPartition
from logbroker.client.dispatch import Lane
from logbroker.client.errors import DeliveryError, undelivered
from logbroker.wire import kernel
from logbroker.wire.batch import build_batch, wrap_records
from logbroker.wire.compression import Codec
from logbroker.wire.schema import NewRecord, StoredRecord

MAX_BATCH_BYTES = 1_000_000
"""Before compression; just under a topic's default `max.message.bytes`."""
SEQUENCES = 2**31

Where: TypeAlias = Literal["cluster", "standby", "spool"]


class Identity(NamedTuple):
    producer_id: int
    epoch: int


class Stored(msgspec.Struct, frozen=True):
    """Where a record is. In the spool it has no partition or offset yet, and both are -1."""

    topic: str
    partition: int
    offset: int
    where: Where = "cluster"


class Settling(Protocol):
    """Records that were queued together."""

    watched: bool
    settled: trio.Event

    def outcome(self, index: int) -> Stored | DeliveryError: ...


class Batch:
    """Records that share a request. It goes in several parts only if the broker finds it too large or faulty."""

    def __init__(self, partition: TopicPartition, first: NewRecord, size_bytes: int) -> None:
        self.partition = partition
        self.records = kernel.Packer(first[0])
        self.records.add(first)
        self.size_bytes = size_bytes
        self.watched = False
        self.settled = trio.Event()
        self.parts: list[tuple[int, int | DeliveryError]] = []
        """For each settled part, the index of its first record, and that record's offset or why it has none."""
        self._unpacked: list[StoredRecord] = []

    def part(self, start: int, count: int) -> list[NewRecord]:
        if not self._unpacked:
            self._unpacked = kernel.parse_records(self.records.data(), 0, self.records.base_timestamp)
        return [record[1:] for record in self._unpacked[start : start + count]]

    def finish(self) -> None:
        self.records, self._unpacked = kernel.Packer(0), []  # Receipts may outlive it by far.
        self.settled.set()

    def outcome(self, index: int) -> Stored | DeliveryError:
        first, outcome = self.parts[bisect_right(self.parts, index, key=lambda part: part[0]) - 1]
        if isinstance(outcome, DeliveryError):
            return outcome
        return Stored(*self.partition, outcome + index - first if outcome >= 0 else -1)


class Receipt(msgspec.Struct, gc=False, eq=False):
    """The promise of an answer about one record."""

    _batch: Settling
    _index: int

    async def wait(self) -> Stored:
        """Returns once the record is stored, or raises DeliveryError. Cancelling this does not recall the record."""
        self._batch.watched = True
        await self._batch.settled.wait()
        return self._outcome()

    def _outcome(self) -> Stored:
        if isinstance(outcome := self._batch.outcome(self._index), DeliveryError):
            raise undelivered(str(outcome), outcome.in_doubt, outcome.__cause__)
        return outcome


def outcome_at_hand(receipt: Receipt) -> Stored | None:
    """`receipt.wait()`, if that would not wait. It needs no event loop."""
    receipt._batch.watched = True
    return receipt._outcome() if receipt._batch.settled.is_set() else None


class Outbox(Lane):
    """Only the oldest unsettled part is ever in flight, and a retry sends the very same bytes.

    That and the sequence number let the broker store each record once, in order.
    """

    def __init__(self, partition: TopicPartition) -> None:
        super().__init__(partition)
        self.batches: deque[Batch] = deque()
        self.open: Batch | None = None
        """The batch that still takes records."""
        self.identity: Identity | None = None
        self.in_doubt = False
        """Whether an earlier attempt may have stored the part in flight."""
        self._sequence = 0
        self._start = 0
        self._max_records = SEQUENCES
        self._encoded: bytearray | None = None

    @property
    def has_work(self) -> bool:
        return bool(self.batches)

    def encode(self, identity: Identity, codec: Codec, flags: int = 0) -> bytearray:
        """The part to send now. `identity` is taken up only if the outbox has none."""
        if self._encoded is None:
            if self.batches[0] is self.open:
                self.open = None
            if self.identity is None:
                self.identity, self._sequence = identity, 0
            records, count = self.batches[0].records, self._part_count
            terms = codec, *self.identity, self._sequence, flags
            if count == records.count:
                timestamps = records.base_timestamp, records.max_timestamp
                self._encoded = wrap_records(records.data(), count, timestamps, *terms)
            else:
                self._encoded = build_batch(self.batches[0].part(self._start, count), *terms)
        return self._encoded

    def split(self) -> bool:
        """Halves a part that was refused whole, unless it is one record."""
        if (count := self._part_count) == 1:
            return False
        self._max_records, self._encoded = count // 2, None
        return True

    def forget_identity(self) -> None:
        """Starts a new sequence, because the broker's idea of the old one is not known."""
        self.identity = self._encoded = None

    def settle(self, outcome: int | DeliveryError) -> tuple[int, int]:
        """Ends the oldest part with its offset or error. Returns its record count, and the buffer bytes now free."""
        if self.in_doubt and isinstance(outcome, DeliveryError):
            self._max_records = SEQUENCES  # The attempt in doubt may have been a larger part than this.
        batch, count = self.batches[0], self._part_count
        batch.parts.append((self._start, outcome))
        if isinstance(outcome, int):
            self._sequence = (self._sequence + count) % SEQUENCES
        self._start += count
        self._max_records = min(2 * self._max_records, SEQUENCES)
        self._encoded, self.in_doubt = None, False
        if self._start < batch.records.count:
            return count, 0
        if self.batches.popleft() is self.open:
            self.open = None
        self._start, self._max_records = 0, SEQUENCES
        batch.finish()
        return count, batch.size_bytes

    @property
    def _part_count(self) -> int:
        return min(self._max_records, self.batches[0].records.count - self._start)
