"""Finding and repairing damage to one partition, against a model of what was written."""

import os
from random import Random

import pytest
from crc32c import crc32c

from logbroker.partition import aborts
from logbroker.partition.folder import DataFolder, UnusableFolder
from logbroker.partition.scanning import Damage
from logbroker.verify import swapping
from logbroker.verify.mending import mend_byte
from logbroker.verify.walking import UNKNOWN_SPAN
from logbroker.wire.batch import CONTROL, read_records, split_batches
from logbroker.wire.markers import Marker
from tests.partition.steps import end, read_committed, write
from tests.support.disk import SimulatedDisk
from tests.support.local import batch_of
from tests.support.logs import START_MS, hosting
from tests.verify.histories import (
    EPOCHS,
    FOLDER,
    ROOT,
    damage_in,
    files_of,
    harm,
    is_lost,
    repair,
    survey_of,
    write_back,
    write_history,
)

SEEDS = range(int(os.environ.get("VERIFY_SEEDS", "12")))


@pytest.fixture(autouse=True)
def small_shelves(monkeypatch):
    monkeypatch.setattr(aborts, "ABORTS_PER_SHELF", 2)


async def stored_values(host):
    offset, values = host.log.start_offset, {}
    while data := await host.replica.read(offset, 2**20):
        for header, batch in split_batches(data):
            values |= {} if header.attributes & CONTROL else {r[0]: r[3] for r in read_records(header, batch)}
            offset = header.next_offset
    return values


async def check_repaired(history, disk, findings):
    assert damage_in(disk) == []
    kept = {offset: value for offset, (value, _) in history.values.items() if not is_lost(offset, findings)}
    async with hosting(disk, leader_epoch=EPOCHS) as host:
        assert await stored_values(host) == kept
        assert host.log.end_offset >= history.end_offset
        for producer, serial in enumerate(history.serials):  # As their coordinators would.
            await end(host, producer, serial, commits=False)
        assert host.replica.stable_offset == host.log.end_offset
        seen = await read_committed(host, host.log.start_offset, 2**20)
        committed = [value for value in history.committed() if value in kept.values()]
        assert set(seen) <= set(committed)
        assert seen == committed or any("count as aborted" in (finding.loss or "") for finding in findings)
        assert await read_committed(host, host.log.start_offset, 1) == seen
    disk.remove(FOLDER / "checkpoint")  # The segments alone must say the same.
    async with hosting(disk, leader_epoch=EPOCHS) as host:
        assert await read_committed(host, host.log.start_offset, 2**20) == seen


async def test_a_flipped_byte_is_named_and_costs_one_batch_at_most():
    for seed in SEEDS:
        history = await write_history(dice := Random(seed))
        assert survey_of(history.disk).findings == []
        write_back(history.disk)
        for _ in range(4):
            path = harm(dice, disk := history.disk.after_power_cut(dice), "flip")
            before = files_of(disk)
            (finding,) = damage_in(disk)
            assert (ROOT / finding.file, files_of(disk)) == (path, before), seed
            (finding,) = findings = repair(disk)
            assert sum(is_lost(offset, findings) for offset in range(history.end_offset)) <= 3
            assert "aborted" not in (finding.loss or "")
            assert files_of(disk, ROOT / "set-aside")[ROOT / finding.set_aside / path.name] == before[path]
            await check_repaired(history, disk, findings)


@pytest.mark.parametrize("kinds", [["smear"], ["cut"], ["remove"], ["smear", "smear", "flip"]], ids=str)
async def test_worse_damage_loses_only_what_is_reported_and_shows_no_aborted_record(kinds):
    for seed in SEEDS:
        history = await write_history(dice := Random(seed))
        for kind in kinds:
            harm(dice, history.disk, kind)
        await check_repaired(history, history.disk, repair(history.disk))


async def test_what_a_power_cut_leaves_is_never_called_damage():
    torn = 0
    for seed in SEEDS:
        dice, disks = Random(seed), []
        await write_history(dice, lambda disk: dice.random() < 0.1 and disks.append(disk.after_power_cut(dice)))  # noqa: B023
        for disk in (disk for disk in disks if ROOT / "inventory" in disk.entries):
            findings = survey_of(disk).findings
            assert {finding.state for finding in findings} <= {"unsynced"}, seed
            torn += bool(findings)
    assert torn


@pytest.mark.parametrize("seed", SEEDS[:: max(1, len(SEEDS) // 2)])
async def test_a_repair_that_is_cut_short_at_any_step_can_be_run_again(seed):
    history = await write_history(dice := Random(seed), steps=6)
    disk, crashed = history.disk, []
    write_back(disk)
    path = harm(dice, disk, "smear", [".log"])
    harmed, expected = files_of(disk)[path], damage_in(disk)
    disk.on_step = lambda *_: crashed.append(disk.after_power_cut(dice))
    repair(disk)
    assert len(crashed) > 20
    for each in crashed:
        if swapping.waiting_plan(each, ROOT):
            with pytest.raises(UnusableFolder, match="a repair of it was cut short"):
                DataFolder(each, ROOT, b"")
        repair(each)
        assert harmed in files_of(each, ROOT / "set-aside").values()
        await check_repaired(history, each, expected)


@pytest.mark.parametrize("checkpoints", [True, False])
async def test_every_flip_outside_a_batchs_crc_is_refused_by_a_broker_and_mended_by_a_repair(checkpoints):
    disk = SimulatedDisk()
    for epoch in (2, 3):
        async with hosting(disk, leader_epoch=epoch) as host:
            await host.store(batch_of(b"a"))
            await host.store(batch_of(b"b"))
            if checkpoints:
                await host.log.checkpoint()
    ((path, inode),) = disk.files(".log").items()
    whole = bytes(inode.cached)
    for at in (number * len(whole) // 4 + byte for number in range(4) for byte in (0, 7, 8, 11, 12, 15, 16)):
        disk.entries[path].cached[at] ^= 1
        with pytest.raises(Exception, match="damaged"):
            async with hosting(disk, leader_epoch=7) as host:
                await host.values()
        assert [finding.loss for finding in repair(disk)] == [None]
        assert disk.entries[path].cached == whole
        if not checkpoints:
            disk.remove(FOLDER / "checkpoint")  # The repair wrote one.


@pytest.mark.parametrize("has_index", [True, False])
async def test_long_stretches_of_damage_cost_only_the_batches_that_they_touch(has_index):
    async with hosting(disk := SimulatedDisk()) as host:
        for _ in range(60):
            await host.store(batch := batch_of(b"v" * 5000))
        await host.log.checkpoint()
    ((path, inode),) = disk.files(".log").items()
    for first, last in ((3, 22), (40, 40)):
        inode.cached[first * len(batch) + 100 : last * len(batch) + 200] = bytes((last - first) * len(batch) + 100)
    if not has_index:
        disk.remove(path.with_suffix(".index"))
    lost = [(finding.first_offset, finding.last_offset) for finding in repair(disk)]
    assert lost == [(3, 22), (40, 40)] + [(None, None)] * (not has_index)


async def test_a_value_that_looks_like_a_batch_is_not_taken_for_one():
    async with hosting(SimulatedDisk()) as host:
        await host.store(batch_of(b"first"))
        await host.store(batch_of(b"forged"))
        forged = await host.replica.read(1, 1)
    async with hosting(disk := SimulatedDisk()) as host:
        await host.store(batch_of(forged, b"beside it"))
        await host.store(batch_of(b"after"))
    next(iter(disk.files(".log").values())).cached[:40] = b"\xee" * 40
    (finding,) = repair(disk)
    assert (finding.first_offset, finding.last_offset) == (0, 1)
    async with hosting(disk) as host:
        assert await stored_values(host) == {2: b"after"}


async def test_with_more_transactions_in_doubt_than_lost_offsets_none_is_shown_or_left_open():
    async with hosting(disk := SimulatedDisk()) as host:
        for producer in range(3):
            await write(host, producer, 0, 0, b"in doubt")
        start = host.log.size
        await end(host, 2, 0, commits=False)
        await write(host, 2, 1, 1, b"next")
        await end(host, 2, 1, commits=True)
        await host.store(batch_of(b"plain"))
    next(iter(disk.files(".log").values())).cached[start : start + 70] = b"\xee" * 70
    (finding,) = repair(disk)
    assert all(f"producer {producer} at offset {producer}" in finding.loss for producer in range(3))
    async with hosting(disk) as host:
        assert (host.replica.stable_offset, await read_committed(host)) == (host.log.end_offset, [b"plain"])
        assert len(await stored_values(host)) == 5


async def test_a_transaction_that_is_still_open_survives_the_loss_of_anothers_batch():
    async with hosting(disk := SimulatedDisk()) as host:
        await write(host, 1, 0, 0, b"open")
        await host.store(batch_of(b"x" * 500))
    next(iter(disk.files(".log").values())).cached[-300:-100] = bytes(200)
    repair(disk)
    async with hosting(disk) as host:
        assert host.replica.stable_offset == 0
        await host.replica.committed(host.replica.append_marker(Marker(1, 0, 0, commits=True)))
        assert await read_committed(host) == [b"open"]


@pytest.mark.parametrize("checkpoints", [True, False])
async def test_a_producer_whose_last_batch_is_lost_goes_on(checkpoints):
    def numbered(sequence):
        return batch_of(b"v" * 200, timestamp=1, producer_id=9, producer_epoch=0, base_sequence=sequence)

    async with hosting(disk := SimulatedDisk()) as host:
        for sequence in range(3):
            await host.store(numbered(sequence))
        if checkpoints:
            await host.log.checkpoint()
    next(iter(disk.files(".log").values())).cached[-50] ^= 1
    repair(disk)
    async with hosting(disk) as host:
        assert [await host.store(numbered(sequence)) for sequence in (1, 3)] == [1, 3]


@pytest.mark.parametrize("lost", [(".log", ".index"), (".log", ".index", "")], ids=["segment", "everything"])
async def test_where_nothing_shows_the_logs_end_it_goes_on_far_beyond_it(lost):
    async with hosting(disk := SimulatedDisk()) as host:
        await host.store(batch_of(b"a"))
        await host.log.checkpoint()
        await host.store(batch_of(b"b"))
    for path in [path for path in files_of(disk) if path.suffix in lost]:
        disk.remove(path)
    with pytest.raises(Damage):
        await hosting(disk).__aenter__()
    assert any(finding.loss for finding in repair(disk))
    async with hosting(disk) as host:
        assert await host.store(batch_of(b"c")) >= UNKNOWN_SPAN
        assert await host.values() == [b"c"]


async def test_a_repair_keeps_arrival_times_and_the_logs_start():
    async with hosting(disk := SimulatedDisk()) as host:
        for seconds in range(5):
            host.now_ms = START_MS + 2000 * seconds
            await host.store(batch_of(b"v" * 100))
        await host.replica.trim(1)
    next(iter(disk.files(".log").values())).cached[-200] ^= 1
    repair(disk)
    async with hosting(disk) as host:
        (segment,) = host.log.segments()
        arrivals = [segment.search(host.storage.files, lambda e, o=o: e.offset <= o).arrival_ms for o in range(5)]
        assert [arrival - START_MS for arrival in arrivals] == [0, 2000, 4000, 6000, 8000]
        assert list(await stored_values(host)) == [1, 2, 4]


async def test_a_checkpoint_that_must_have_been_there_is_missed():
    async with hosting(disk := SimulatedDisk()) as host:
        await host.replica.trim(await host.store(batch_of(b"a")) + 1)
    disk.remove(FOLDER / "checkpoint")
    assert [finding.problem for finding in repair(disk)] == ["is missing"]
    assert damage_in(disk) == []


def test_one_wrong_byte_is_put_right_and_two_are_not():
    whole = (body := Random(0).randbytes(60)) + (crc := crc32c(body).to_bytes(4, "big"))
    for at in range(len(whole)):
        harmed = bytearray(whole)
        harmed[at] ^= at + 1
        assert mend_byte(bytes(harmed[:-4]), bytes(harmed[-4:])) == (body, crc)
        harmed[at - 9] ^= 1
        assert mend_byte(bytes(harmed[:-4]), bytes(harmed[-4:])) is None
