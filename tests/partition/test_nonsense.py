"""Files whose checksums are good, and whose contents no log could have. They count as damaged."""

import pytest
from msgspec.structs import replace

from logbroker.coordinators.transactions.peer_calls import WriteMarkers
from logbroker.partition import index
from logbroker.partition.checkpoint import read_checkpoint, write_checkpoint
from logbroker.partition.compaction import compact
from logbroker.partition.scanning import Damage
from logbroker.partition.segment import segment_named
from logbroker.partition.settings import CompactionSettings
from logbroker.replication import searching
from logbroker.wire.batch import CONTROL, HEADER_BYTES, build_batch, read_header, rewrite_header
from logbroker.wire.codec import MalformedMessage
from logbroker.wire.errors import ErrorCode, KafkaError
from logbroker.wire.markers import Marker, read_marker
from logbroker.wire.own import read_body
from tests.support.disk import SimulatedDisk
from tests.support.local import batch_of
from tests.support.logs import START_MS, hosting

VALUES = [b"a", b"b", b"c"]


async def a_segment_each():
    async with hosting(disk := SimulatedDisk(), segment_bytes=100) as host:
        for value in VALUES:
            await host.store(batch_of(value, key=value, timestamp=START_MS))
        await host.log.checkpoint()
    return disk, host.log.folder


def forge_first_batch(disk, first_byte=None, **fields):
    batch = next(iter(disk.files(".log").values())).cached
    batch[HEADER_BYTES] = first_byte or batch[HEADER_BYTES]
    rewrite_header(replace(read_header(batch), **fields), memoryview(batch))


@pytest.mark.parametrize(
    "change",
    [
        {"committed_offset": 4},
        {"index_entries": 2**31},
        {"log_start_offset": -1},
        {"segment": 2**63},
        {"epochs": ((2**31, 0),)},
        {"point": index.Point(2**63, 0, 0, 0)},
        {"point": index.Point(3, 70, 2**63, 0)},
    ],
    ids=str,
)
async def test_a_checkpoint_with_impossible_numbers_is_rebuilt(change, caplog):
    disk, folder = await a_segment_each()
    write_checkpoint(disk, folder, replace(read_checkpoint(disk, folder), **change))
    async with hosting(disk) as host:
        assert await host.values() == VALUES
    assert "its numbers are impossible" in caplog.text


async def test_a_log_that_would_start_past_its_end_is_damaged():
    disk, folder = await a_segment_each()
    write_checkpoint(disk, folder, replace(read_checkpoint(disk, folder), log_start_offset=9))
    with pytest.raises(Damage):
        async with hosting(disk):
            pass
    assert len(disk.files(".log")) == 3


async def test_an_impossible_slot_or_name_is_passed_over():
    disk, folder = await a_segment_each()
    file = disk.open(next(iter(disk.files(".index"))))
    index.write_mark(file, index.read_mark(file)._replace(offset=2**63 - 1))
    assert index.read_mark(file) is None
    assert segment_named(folder, f"{2**63:020}.log") is None


@pytest.mark.parametrize(
    "forgery", [{"first_byte": 0x7E}, {"attributes": 1}, {"attributes": 7}, {"base_timestamp": -(2**63)}], ids=str
)
async def test_a_search_by_time_calls_unreadable_records_damaged(forgery):
    disk, _ = await a_segment_each()
    forge_first_batch(disk, **forgery)
    async with hosting(disk) as host:
        with pytest.raises(KafkaError) as caught:
            await searching.find_by_time(host.replica, 0)
    assert caught.value.code == ErrorCode.CORRUPT_MESSAGE


async def test_compaction_does_not_follow_a_batch_past_the_end_of_its_segment():
    disk, _ = await a_segment_each()
    forge_first_batch(disk, last_offset_delta=50)
    async with hosting(disk, compaction=CompactionSettings(0, 0, None, 0)) as host:
        with pytest.raises(Damage):
            await compact(host.storage.files, host.log, lambda: START_MS)
        assert await host.values(1) == VALUES[1:]


@pytest.mark.parametrize(("key", "value"), [(None, None), (b"\0", bytes(6)), (bytes(4), b"\0")])
def test_a_control_batch_that_makes_no_sense_ends_no_transaction(key, value):
    batch = build_batch([(0, key, value, ())], flags=CONTROL)
    assert read_marker(read_header(batch), memoryview(batch)) is None
    batch[HEADER_BYTES] = 0x7E
    assert read_marker(read_header(batch), memoryview(batch)) is None


@pytest.mark.parametrize("numbers", [(2**63, 0, 0), (-1, 0, 0), (1, 2**15, 0), (1, 0, 2**31)])
def test_a_marker_that_would_not_fit_its_batch_is_not_taken_from_a_peer(numbers):
    with pytest.raises(MalformedMessage):
        read_body(WriteMarkers(Marker(*numbers, commits=True), [], []).request().body, WriteMarkers)
