"""A partition's transactions against a plain list, through checkpoints, crashes, trims and truncations."""

import random
from pathlib import Path

import pytest

from logbroker.partition import aborts
from logbroker.partition.scanning import Damage
from logbroker.wire.errors import ErrorCode, KafkaError
from logbroker.wire.markers import Marker, is_later, next_serial
from tests.partition.steps import end, read_committed, write
from tests.support.disk import SimulatedDisk
from tests.support.logs import PARTITION, Host, hosting, settings_with


async def refusal(writing):
    with pytest.raises(KafkaError) as caught:
        await writing
    return caught.value.code


async def test_an_open_transaction_holds_back_all_that_follows_it():
    async with hosting(SimulatedDisk()) as host:
        await write(host, 1, 0, 0, b"slow")
        await write(host, 2, 0, 0, b"quick")
        await end(host, 2, 0, commits=True)
        assert host.replica.stable_offset == 0
        marker_end = host.replica.append_marker(Marker(1, 0, 0, commits=False))
        assert host.replica.stable_offset == 0  # The marker could still be lost.
        await host.replica.committed(marker_end)
        assert (host.replica.stable_offset, await read_committed(host)) == (4, [b"quick"])


async def test_a_marker_that_comes_again_does_not_end_the_next_transaction():
    async with hosting(SimulatedDisk()) as host:
        await write(host, 1, 0, 0, b"first")
        await end(host, 1, 0, commits=True)
        await write(host, 1, 1, 1, b"second")
        await end(host, 1, 0, commits=True)
        assert (host.log.end_offset, await read_committed(host)) == (3, [b"first"])


async def test_a_write_that_its_marker_overtook_is_refused():
    async with hosting(SimulatedDisk()) as host:
        await end(host, 1, 0, commits=False)
        assert await refusal(write(host, 1, 0, 0)) == ErrorCode.INVALID_TXN_STATE
        assert await refusal(write(host, 1, 0, None)) == ErrorCode.INVALID_TXN_STATE
        await write(host, 1, 7, 1)
        assert await refusal(write(host, 1, 8, None, flags=0)) == ErrorCode.INVALID_TXN_STATE
        await end(host, 1, 1, commits=True, epoch=1)
        assert await refusal(write(host, 1, 8, 2)) == ErrorCode.INVALID_PRODUCER_EPOCH
        assert await refusal(write(host, 1, 8, 2, epoch=1)) == ErrorCode.OUT_OF_ORDER_SEQUENCE_NUMBER
        await write(host, 1, 0, 2, epoch=1)


def test_serials_wrap():
    assert next_serial(2**31 - 1) == 0
    assert is_later(0, than=2**31 - 1)
    assert not is_later(2**31 - 1, than=0)


async def test_a_damaged_shelf_is_never_taken_for_no_aborts(monkeypatch):
    monkeypatch.setattr(aborts, "ABORTS_PER_SHELF", 1)
    async with hosting(disk := SimulatedDisk()) as host:
        await write(host, 1, 0, 0, b"aborted")
        await end(host, 1, 0, commits=False)
        await host.log.checkpoint()
        (shelf,) = host.log.transactions.aborts.shelves
        disk.open(shelf.path_in(host.log.folder)).write(3, b"\xff")
        with pytest.raises(Damage):
            host.log.transactions.aborts.within(disk, host.log.folder, 0, 2)
        with pytest.raises(KafkaError):
            await read_committed(host)


def expected(entries, offset):
    """The stable offset, and the values from `offset` to there. An entry is (producer, serial, value or verdict)."""
    verdicts = {(producer, serial): what for producer, serial, what in entries if isinstance(what, bool)}
    stable = next((at for at, entry in enumerate(entries) if entry[:2] not in verdicts), len(entries))
    return stable, [what for *key, what in entries[offset:stable] if isinstance(what, bytes) and verdicts[tuple(key)]]


@pytest.mark.parametrize("seed", range(12))
async def test_readers_see_just_the_committed_whatever_happens_to_the_log(seed, monkeypatch):
    monkeypatch.setattr(aborts, "ABORTS_PER_SHELF", 2)
    dice, disk, entries = random.Random(seed), SimulatedDisk(), []
    settings = settings_with(segment_bytes=dice.choice([400, 10**6]))
    for epoch in range(8):
        await (host := Host(disk)).open(settings, epoch)
        async with host.syncing():
            for _ in range(dice.randrange(25)):
                producer, step = dice.randrange(3), dice.random()
                own = [what for who, _, what in entries if who == producer]
                serial = sum(isinstance(what, bool) for what in own)
                if step < 0.5:
                    entries.append((producer, serial, b"%d" % dice.randrange(10**9)))
                    await write(host, producer, len(own) - serial, serial, entries[-1][2])
                elif step < 0.9:
                    entries.append((producer, serial, dice.random() < 0.4))
                    await end(host, producer, serial, entries[-1][2])
                else:
                    await host.log.checkpoint()
                offset = dice.randint(0, len(entries))
                assert (host.replica.stable_offset, await read_committed(host, offset)) == expected(entries, offset)
                assert sum(segment.end.vacant for segment in host.log.segments()) == sum(
                    isinstance(what, bool) for *_, what in entries
                )
            mishap, cut = dice.choice(["power", "truncate", "checkpoint"]), max(0, len(entries) - dice.randrange(1, 4))
            if mishap == "truncate" and entries:
                await host.storage.truncate(PARTITION, cut)
                del entries[cut:]
            elif mishap == "checkpoint":
                disk.remove(host.log.folder / "checkpoint")
                disk.sync_folder(host.log.folder)
        disk = disk.after_power_cut(dice)


async def test_a_marker_that_was_never_committed_is_cut_off_and_written_again():
    async with hosting(disk := SimulatedDisk()) as host:
        await write(host, 2, 0, 0, b"other")
        await write(host, 1, 0, 5, b"kept")
        await end(host, 2, 0, commits=True)
        host.replica.append_marker(Marker(1, 0, 5, commits=True))
        host.replica.close()
        await host.storage.truncate(PARTITION, 3)
    async with hosting(disk, leader_epoch=1) as host:
        await end(host, 1, 4, commits=False)
        assert (host.log.end_offset, host.replica.stable_offset) == (3, 1)
        await end(host, 1, 5, commits=True)
        assert await read_committed(host) == [b"other", b"kept"]


async def test_shelves_go_with_the_records_that_they_speak_of(monkeypatch):
    monkeypatch.setattr(aborts, "ABORTS_PER_SHELF", 2)
    async with hosting(disk := SimulatedDisk()) as host:
        for serial in range(5):
            await write(host, 1, serial, serial)
            await end(host, 1, serial, commits=False)
        await host.log.checkpoint()
        assert (len(disk.files(".aborts")), len(host.log.transactions.aborts.recent)) == (2, 1)
        await host.replica.trim(5)
        assert [Path(path).stem for path in disk.files(".aborts")] == [f"{5:020}"]
        assert await read_committed(host, 5) == []
