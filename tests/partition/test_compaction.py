"""What compaction promises beyond the model: when it runs, what it leaves alone, and whom it does not disturb."""

import random
from dataclasses import replace

import pytest
import trio

from logbroker.partition import compaction, sifting
from logbroker.partition.log import KEEP_REPLACED_S
from logbroker.partition.scanning import Damage
from logbroker.replication import searching
from logbroker.wire.batch import build_batch
from logbroker.wire.compression import Codec
from tests.partition.steps import EAGER, compact, compacted
from tests.support.compacted import stored_batches
from tests.support.disk import SimulatedDisk
from tests.support.logs import PARTITION, START_MS


async def put(host, *pairs, timestamp=1, codec=Codec.NONE):
    """A batch for each `key=value`. A bare key is a tombstone."""
    for pair in pairs:
        key, has_value, value = pair.encode().partition(b"=")
        await host.store(build_batch([(timestamp, key, value if has_value else None, ())], codec))


async def offsets(host):
    return [offset for offset, _, _ in await host.records()]


async def test_nothing_is_done_below_the_dirty_ratio_until_the_greatest_lag():
    async with compacted(rules=replace(EAGER, min_dirty_ratio=0.5, max_lag_ms=5000)) as host:
        await put(host, "a=1", "b=1", "c=1", "d=1")
        await compact(host)
        await put(host, "a=2", "b=2")
        await compact(host)
        assert await offsets(host) == [0, 1, 2, 3, 4, 5]
        host.now_ms += 5000
        await compact(host)
        assert await offsets(host) == [2, 3, 4, 5]


async def test_a_record_within_the_least_lag_neither_goes_nor_supersedes():
    async with compacted(rules=replace(EAGER, min_lag_ms=5000)) as host:
        await put(host, "a=1", "a=2")
        host.now_ms += 5000
        await put(host, "a=3", "a=4", "z=")
        await compact(host)
        assert await offsets(host) == [1, 2, 3, 4]


async def test_a_tombstone_s_time_starts_when_it_is_cleaned_and_runs_on_through_a_restart():
    async with compacted(disk := SimulatedDisk()) as host:
        await put(host, "a=1", "a", "z=")
        host.now_ms += 10**6
        await compact(host)
    for later_ms, left in (999, [1, 2]), (1000, [2]):
        async with compacted(disk := disk.after_power_cut(random.Random(0)), host.now_ms + later_ms) as again:
            await compact(again)
            assert await offsets(again) == left
    assert not again.log.due_for_compaction()


async def test_a_batch_with_more_keys_than_the_map_takes_several_passes(monkeypatch):
    monkeypatch.setattr(sifting, "MAX_KEYS", 3)
    async with compacted() as host:
        await host.store(build_batch([(1, b"%d" % (number % 10), b"v", ()) for number in range(20)]))
        await put(host, "z=")
        while host.log.due_for_compaction():
            await compact(host)
        assert (await offsets(host), host.log.generation) == (list(range(10, 21)), 7)


@pytest.mark.parametrize("log_append_time", [False, True])
async def test_times_and_arrivals_are_those_of_the_records_that_are_left(log_append_time):
    async with compacted(segment_bytes=10**6, log_append_time=log_append_time) as host:
        for second, pair in enumerate(["a=1", "b=1", "a=2", "c=1", "c=2"]):
            host.now_ms = START_MS + 1000 * second
            await put(host, pair, timestamp=host.now_ms + (9000 if pair == "c=1" else 0))
        host.log.configure(replace(host.log.settings, compaction=replace(EAGER, max_lag_ms=1)))
        await compact(host)
        expected = [(offset, START_MS + 1000 * offset) for offset in (1, 2, 4)]
        assert [record[:2] for record in await host.records()] == expected
        assert [(offset, await searching.arrival_of(host.replica, offset)) for offset in (1, 2, 4)] == expected
        found = [await searching.find_by_time(host.replica, time_ms) for time_ms in (0, START_MS + 2500, None)]
        assert found == [expected[0], expected[2], expected[2]]


async def test_small_batches_are_merged_in_their_codec_and_within_the_topic_s_limit():
    async with compacted(segment_bytes=4000, max_batch_bytes=1000) as host:
        await put(host, *(f"{number}={number:030}" for number in range(200)), codec=Codec.ZSTD)
        await compact(host)
        headers = [h for h, _ in await stored_batches(host.replica) if h.base_offset < host.log.cleaning.clean_offset]
        assert len(headers) < 12
        assert all(header.codec == Codec.ZSTD and 5 < header.record_count < 1000 // 35 for header in headers[:-1])


async def test_retention_still_removes_a_key_that_is_never_written_again():
    async with compacted(segment_bytes=10**6, segment_ms=1000, retention_ms=10_000) as host:
        await put(host, "once=1")
        for _ in range(15):
            host.now_ms += 1000
            await put(host, "often=")
            await compact(host)
        assert b"1" not in await host.values()


async def test_a_reply_that_was_planned_before_a_swap_is_served_from_the_old_file(autojump_clock):
    async with compacted(disk := SimulatedDisk()) as host:
        await put(host, "a=old", "a=new", "z=")
        planned = host.log.reader(0, 3).find(10**6, at_least_one=True)
        await compact(host)
        await host.log.tend()
        assert (b"old" in planned.read(), await host.values()) == (True, [b"new", b""])
        await trio.sleep(KEEP_REPLACED_S)
        await host.log.tend()
        assert not any(b"old" in inode.cached for inode in disk.files(".log").values())
        with pytest.raises(FileNotFoundError):
            planned.read()


@pytest.mark.parametrize("position", [15, 70], ids=["epoch", "value"])
async def test_damage_is_not_compacted_into_a_good_batch(position):
    async with compacted(disk := SimulatedDisk()) as host:
        await put(host, "a=precious", "b=1", "z=")
        next(iter(disk.files(".log").values())).cached[position] ^= 1
        with pytest.raises(Damage):
            await compact(host)
        assert (host.log.generation, disk.files(".draft")) == (0, {})


async def test_a_disk_with_room_for_one_segment_is_enough_and_one_with_none_loses_nothing(autojump_clock):
    async with compacted(disk := SimulatedDisk()) as host:
        await put(host, *(f"{key}={'x' * 5000}" for key in "abcdefghijzzzz"))
        await host.log.checkpoint()
        disk.capacity = disk.used_bytes + 3000
        with pytest.raises(OSError, match="no room"):
            await compact(host)
        assert await offsets(host) == list(range(14))
        disk.capacity = (disk.used_bytes + 9000) * 40 // 39
        await compact(host)
        assert await offsets(host) == [*range(10), 12, 13]


async def test_a_coordinator_that_is_loading_holds_compaction_off():
    async with compacted() as host:
        await put(host, "a=1", "a", "z=")
        with host.log.holding_compaction():
            await compact(host)
        assert host.log.generation == 0


@pytest.mark.parametrize("turns", range(0, 200, 13))
async def test_a_log_is_removed_without_waiting_for_its_pass(turns):
    async with compacted(disk := SimulatedDisk()) as host, trio.open_nursery() as nursery:
        await put(host, *(f"{number}=" for number in range(30)))
        compaction.Compactor(host.storage.files, host.storage.wall_clock).start_due([host.log], nursery)
        for _ in range(turns):
            await trio.lowlevel.checkpoint()
        generation = host.log.generation
        await host.storage.remove([PARTITION])
    assert host.log.generation <= generation + 1 < 29
    assert host.log.folder not in disk.entries
    assert not disk.files(".draft")


async def test_a_cut_into_what_was_compacted_sets_the_copy_aside():
    """After an election with loss, what superseded a record may be cut off too."""
    async with compacted(disk := SimulatedDisk()) as host:
        await put(host, "a=1", "a=2", "z=")
        await compact(host)
        await host.storage.truncate(PARTITION, 1)
        assert {path.parent.parent.name for path in disk.files(".log")} == {"set-aside"}
