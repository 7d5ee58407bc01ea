"""The list of partitions that this folder must hold, so that a lost one is not mistaken for a new one."""

import logging
from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterable

import msgspec

from logbroker.partition.disk import Disk
from logbroker.partition.folder import FORMAT_VERSION, DataFolder, PartitionId
from logbroker.partition.sealed import read_sealed, write_packed
from logbroker.wire import cbor
from logbroker.wire.schema import Uuid

logger = logging.getLogger(__name__)


class Listed(msgspec.Struct):
    partitions: dict[Uuid, list[int]]

    @classmethod
    def of(cls, partitions: Iterable[PartitionId]) -> "Listed":
        listed = cls({})
        for topic_id, number in sorted(partitions):
            listed.partitions.setdefault(topic_id, []).append(number)
        return listed

    def as_set(self) -> set[PartitionId]:
        return {PartitionId(topic, number) for topic, numbers in self.partitions.items() for number in numbers}


class Inventory:
    """Its methods block, and must not run at the same time."""

    def __init__(self, disk: Disk, folder: DataFolder) -> None:
        self._disk = disk
        self._folder = folder
        self._path = folder.path / "inventory"
        self._listed: dict[Uuid, list[int]] | None = None
        self._entries: list[bytes] = []
        """The same, encoded and in order, so that a change costs only a copy for each topic that it leaves alone."""

    def __contains__(self, partition: PartitionId) -> bool:
        numbers = self._load().get(partition.topic_id, [])
        return bisect_left(numbers, partition.number) < bisect_right(numbers, partition.number)

    def add(self, partitions: Iterable[PartitionId]) -> None:
        """Makes their folders durable, and then lists them."""
        if new := sorted(partition for partition in partitions if partition not in self):
            for partition in new:
                self._disk.sync_folder(self._folder.folder_of(partition))
            self._disk.sync_folder(self._folder.folder_of(new[0]).parent)
            listed, added = self._load(), Listed.of(new).partitions
            self._store({topic: sorted(listed.get(topic, []) + numbers) for topic, numbers in added.items()})

    def discard(self, partitions: Iterable[PartitionId]) -> None:
        if gone := Listed.of(partition for partition in partitions if partition in self).partitions:
            listed = self._load()
            self._store({topic: sorted(set(listed[topic]).difference(numbers)) for topic, numbers in gone.items()})

    def _load(self) -> dict[Uuid, list[int]]:
        if self._listed is None:
            try:
                stored = read_sealed(self._disk, self._path, Listed, FORMAT_VERSION) or Listed({})
            except ValueError as error:
                logger.error(
                    "%s is damaged (%s), and will list what is found; `lb verify` checks the rest", self._path, error
                )
                stored = Listed({})
            self._listed = Listed.of(stored.as_set()).partitions
            self._entries = sorted(cbor.map_entry(*each) for each in self._listed.items())
        return self._listed

    def _store(self, changed: dict[Uuid, list[int]]) -> None:
        """Each topic with all the partitions that it now has."""
        listed, entries = self._load().copy(), self._entries.copy()
        for topic, numbers in changed.items():
            if old := listed.pop(topic, None):
                del entries[bisect_left(entries, cbor.map_entry(topic, old))]
            if numbers:
                listed[topic] = numbers
                insort(entries, cbor.map_entry(topic, numbers))
        write_packed(self._disk, self._path, cbor.pack_map("partitions", entries, FORMAT_VERSION))
        self._listed, self._entries = listed, entries
