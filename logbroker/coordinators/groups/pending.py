"""A group's offsets that wait for the end of a transaction."""

from collections.abc import Container, Mapping
from typing import cast

from logbroker.coordinators.groups.offsets import Partition
from logbroker.coordinators.groups.stored import Committed, Pending
from logbroker.coordinators.machine import Key, Stored, Turn
from logbroker.wire.markers import Marker, is_later
from logbroker.wire.schema import Uuid


class PendingOffsets:
    def __init__(self, records: Mapping[Key, Stored]) -> None:
        self.by_partition: dict[Partition, dict[int, Pending]] = {}
        """Each by producer id."""
        for key, value in records.items():
            if isinstance(value, Pending):
                topic_id, index, producer_id = cast(tuple[Uuid, int, int], key[1:])
                self.by_partition.setdefault((topic_id, index), {})[producer_id] = value

    def put(self, turn: Turn, partition: Partition, producer_id: int, serial: int, position: Committed) -> None:
        rivals = self.by_partition.setdefault(partition, {})
        order = 1 + max((each.order for each in rivals.values()), default=0)
        turn.records[Pending.kind, *partition, producer_id] = rivals[producer_id] = Pending(serial, order, position)

    def vouch(self, turn: Turn) -> None:
        """Makes the turn's reply wait for a write, which a coordinator that has been deposed cannot get committed."""
        turn.records[Pending.kind,] = None

    def end(self, turn: Turn, marker: Marker) -> dict[Partition, Committed]:
        """Returns those that are now to be committed."""
        self.vouch(turn)  # One that has been deposed may lack the offsets.
        won = {}
        for partition, rivals in list(self.by_partition.items()):
            if (own := rivals.get(marker.producer_id)) is None or is_later(own.serial, marker.serial):
                continue
            if marker.commits and own.serial == marker.serial:
                won[partition] = own.position
                self._drop(turn, partition, [producer for producer, each in rivals.items() if each.order <= own.order])
            else:
                self._drop(turn, partition, [marker.producer_id])
        return won

    def supersede(self, turn: Turn, partition: Partition) -> None:
        """What is written later wins, whichever is committed first."""
        self._drop(turn, partition, list(self.by_partition.get(partition, ())))

    def keep_topics(self, turn: Turn, topic_ids: Container[Uuid]) -> None:
        for partition in [each for each in self.by_partition if each[0] not in topic_ids]:
            self.supersede(turn, partition)

    def _drop(self, turn: Turn, partition: Partition, producer_ids: list[int]) -> None:
        for producer_id in producer_ids:
            turn.records[Pending.kind, *partition, producer_id] = None
            del self.by_partition[partition][producer_id]
        if not self.by_partition.get(partition, True):
            del self.by_partition[partition]
