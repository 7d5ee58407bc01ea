"""The list of partitions, which is stored from entries that are encoded once."""

from contextlib import closing
from pathlib import Path
from random import Random
from unittest.mock import patch

import pytest

from logbroker.partition.folder import FORMAT_VERSION, DataFolder, PartitionId
from logbroker.partition.inventory import Inventory, Listed
from logbroker.partition.sealed import read_sealed, write_sealed
from logbroker.wire import cbor
from tests.support.disk import SimulatedDisk

ROOT = Path("/data")


def partition(topic, number=0):
    return PartitionId(topic.to_bytes(16, "big"), number)


class Listing:
    def __init__(self, disk, folder):
        self.disk, self.folder, self.inventory = disk, folder, Inventory(disk, folder)

    def add(self, partitions):
        for each in partitions:
            self.disk.make_folder(self.folder.folder_of(each))
        self.inventory.add(partitions)

    def stored(self):
        return read_sealed(self.disk, ROOT / "inventory", Listed, FORMAT_VERSION)


@pytest.fixture
async def listing():
    with closing(DataFolder(disk := SimulatedDisk(), ROOT, bytes(16))) as folder:
        yield Listing(disk, folder)


@pytest.mark.parametrize("count", [0, 1, 23, 24, 255, 256, 65_536])
def test_a_map_of_encoded_entries_is_packed_as_any_other(count):
    listed = Listed({partition(topic).topic_id: [topic] for topic in range(count)})
    entries = [cbor.map_entry(*each) for each in listed.partitions.items()]
    assert cbor.pack_map("partitions", entries, 7) == cbor.pack(listed, 7)


async def test_the_file_follows_every_change_through_restarts(listing):
    rng, expected = Random(0), {partition(0)}
    listing.add(expected)
    for _ in range(300):
        chosen = {partition(rng.randrange(6), rng.randrange(3)) for _ in range(rng.randint(1, 4))}
        if rng.random() < 0.1:
            listing.inventory = Inventory(listing.disk, listing.folder)
        if rng.random() < 0.5:
            listing.add(chosen)
            expected |= chosen
        else:
            listing.inventory.discard(chosen)
            expected -= chosen
        assert list(listing.stored().partitions.items()) == list(Listed.of(expected).partitions.items())
        assert {each for each in chosen if each in listing.inventory} == chosen & expected


async def test_a_change_that_failed_is_not_stored_by_the_next(listing):
    listing.add([partition(1)])
    listing.disk.fail_next("sync", ".new")
    with pytest.raises(OSError, match="Input/output"):
        listing.add([partition(2)])
    listing.add([partition(3)])
    assert partition(2) not in listing.inventory
    assert listing.stored().as_set() == {partition(1), partition(3)}


async def test_a_stored_id_of_another_length_costs_no_topic_its_entry(listing):
    kept = {partition(0), partition(3 << 120), PartitionId(b"\x02", 0)}
    write_sealed(listing.disk, ROOT / "inventory", Listed.of(kept | {partition(1)}), FORMAT_VERSION)
    listing.inventory.discard([partition(1)])
    assert listing.stored().as_set() == kept


async def test_one_more_topic_encodes_no_other(listing):
    listing.add([partition(topic) for topic in range(50)])
    with patch.object(cbor, "map_entry", wraps=cbor.map_entry) as encode:
        listing.add([partition(50)])
    assert encode.call_count == 1
