"""Ending every transaction that was under way at a backup's cut, as the batches to append to each log. No I/O.

One is committed if its coordinator had decided so by the cut, and then all that it wrote is in the backup. The
coordinator cannot be left to do this: it does not know of those that began, or reached more partitions, after its cut.
"""

from collections.abc import Callable, Iterator, Mapping

from msgspec.structs import replace

from logbroker.coordinators.groups import stored as groups
from logbroker.coordinators.groups.offsets import Offsets
from logbroker.coordinators.groups.pending import PendingOffsets
from logbroker.coordinators.machine import Key, Stored, Turn
from logbroker.coordinators.records import LastValues, encode_key, encode_value
from logbroker.coordinators.transactions import stored as transactions
from logbroker.coordinators.transactions.stored import STANDING_KEY, Identity, Standing, State
from logbroker.partition.folder import PartitionId
from logbroker.partition.log import Log
from logbroker.wire.batch import build_batch
from logbroker.wire.markers import NO_SERIAL, Marker, build_marker, next_serial


class Settler:
    """It must be shown every partition of the transactions' topic before any other."""

    def __init__(self, take_producer_id: Callable[[], int], now_ms: int) -> None:
        self.aborted: set[int] = set()
        """The producers whose transactions were open."""
        self._take_producer_id = take_producer_id
        self._now_ms = now_ms
        self._committing: dict[int, tuple[Marker, Standing]] = {}

    def for_transactions(self, state: LastValues) -> Iterator[bytearray]:
        for name, records in state.by_name(transactions.KINDS).items():
            standing = records[STANDING_KEY]
            assert isinstance(standing, Standing)
            if standing.state is State.COMMITTING and standing.signer:
                marker = Marker(*standing.signer, standing.serial, commits=True)
                self._committing[marker.producer_id] = marker, standing
            # A producer that outlived the old cluster could otherwise commit the rest of what is aborted here.
            fenced = Standing(Identity(self._take_producer_id(), 0), standing.timeout_ms, self._now_ms)
            yield self._batch(name, {STANDING_KEY: fenced})

    def for_groups(self, state: LastValues) -> Iterator[bytearray]:
        for name, records in state.by_name(groups.KINDS).items():
            turn, offsets, pending = Turn(0, self._now_ms), Offsets(records), PendingOffsets(records)
            producers = {producer_id for rivals in pending.by_partition.values() for producer_id in rivals}
            for producer_id in sorted(producers & self._committing.keys()):
                for partition, position in pending.end(turn, self._committing[producer_id][0]).items():
                    offsets.put(turn, *partition, position)
            for partition, rivals in list(pending.by_partition.items()):
                self.aborted.update(rivals)
                pending.supersede(turn, partition)
            # An empty group's offsets expire, which must not happen at once to those of an old backup.
            for topic_id, positions in offsets.by_topic.items():
                for index, position in positions.items():
                    trail = position.trail or ((position.committed_ms, 0),)
                    renewed = replace(position, committed_ms=self._now_ms, trail=trail)
                    turn.records[groups.offset_key(topic_id, index)] = renewed
            if turn.records:
                yield self._batch(name, turn.records)

    def for_records(self, partition: PartitionId, log: Log) -> Iterator[bytearray]:
        for producer_id, ongoing in list(log.transactions.open.items()):
            marker, standing = self._committing.get(producer_id, (None, None))
            is_listed = standing is not None and partition in standing.partitions
            if not (marker and is_listed and not log.producers.has_ended(producer_id, marker.serial)):
                state = log.producers.get(producer_id)
                serial = next_serial(state.serial if state else NO_SERIAL)
                marker = Marker(producer_id, ongoing.producer_epoch, serial, commits=False)
                self.aborted.add(producer_id)
            yield build_marker(marker, self._now_ms)

    def _batch(self, name: str, records: Mapping[Key, Stored | None]) -> bytearray:
        return build_batch(
            [
                (self._now_ms, encode_key(name, key), None if value is None else encode_value(value), ())
                for key, value in records.items()
            ]
        )
