"""A flipped byte in any file of a data folder is repaired or reported, and never served.

`VERIFY_FLIPS=100` makes a larger sweep.
"""

import os
import shutil
from random import Random

import pytest

from logbroker.partition import reading
from logbroker.wire.errors import ErrorCode
from tests.support.local import batch_of, connect, local_broker
from tests.verify.folders import KINDS, UNREAD, files_in, flip, holds_records, read_all, serve, verify

FLIPS = int(os.environ.get("VERIFY_FLIPS", "1"))


def check_nothing_wrong_is_served(served, truth):
    """Returns what was held back. The coordinators may have written more since."""
    for place, batch in served.batches.items():
        assert batch == truth.batches.get(place, batch if place[0].startswith("__") else None), place
    assert served.metadata == truth.metadata
    return truth.batches.keys() - served.batches.keys()


async def test_the_sample_is_sound_and_has_every_kind_of_file(sample):
    for folder in (sample.stopped, sample.killed):
        assert await verify(folder) == []
        assert {path.suffix or path.name for path in files_in(folder)} == {*KINDS, *UNREAD}
    assert any(is_aborted for _, is_aborted in sample.served.batches.values())
    assert any(path.stem.count("-") == 2 for path in files_in(sample.stopped))


@pytest.mark.parametrize("kind", KINDS + UNREAD)
async def test_a_flip_while_the_broker_is_stopped(sample, tmp_path, kind):
    for seed in range(FLIPS):
        dice, folder, unverified = Random(f"{kind} {seed}"), tmp_path / "verified", tmp_path / "unverified"
        shutil.copytree(dice.choice([sample.stopped, sample.killed]), folder)
        file = flip(dice, folder, kind)
        before = files_in(shutil.copytree(folder, unverified))

        found = await verify(folder)
        assert files_in(folder) == before
        is_unused = kind in UNREAD or (kind == ".sqlite3" and not found)
        assert [(each.state, each.file) for each in found] == ([] if is_unused else [("damaged", file)]), seed

        if (served := await serve(unverified)) is None:
            assert found, seed
        elif check_nothing_wrong_is_served(served, sample.served):
            assert served.refusals, seed
            assert found, seed

        repaired = await verify(folder, repairs=True)
        assert [each.state for each in repaired] == ["repaired"] * len(found)
        assert await verify(folder) == []
        served = await serve(folder)
        lost = {(each.topic, each.partition, each.first_offset) for each in repaired if each.loss and kind == ".log"}
        for place in lost:
            if stand_in := served.batches.pop(place, None):  # A fetch passes over one that comes first.
                assert not holds_records(stand_in[0])
        assert (check_nothing_wrong_is_served(served, sample.served) - lost, served.refusals) == (set(), 0), seed
        for each in (folder, unverified):
            shutil.rmtree(each)


@pytest.mark.parametrize("kind", KINDS + UNREAD)
@pytest.mark.lengthy
async def test_a_flip_under_a_running_broker(sample, tmp_path, kind):
    for seed in range(FLIPS):
        folder = shutil.copytree(sample.stopped, tmp_path / "data")
        async with local_broker(folder) as broker:
            async with connect(broker) as wire:
                await wire.produce("plain", batch_of(b"newest"))
            truth = await read_all(broker)
            flip(Random(f"{kind} {seed}"), folder, kind)
            if check_nothing_wrong_is_served(served := await read_all(broker), truth):
                assert served.refusals, seed
        shutil.rmtree(folder)


@pytest.mark.parametrize("size", [100, 50_000], ids=["copied", "sendfile"])
@pytest.mark.parametrize("in_thread", [False, True])
async def test_the_newest_batches_are_checked_too(broker, wire, size, in_thread, monkeypatch, caplog):
    monkeypatch.setattr(reading, "INLINE_CHECK_BYTES", 0 if in_thread else 2**30)
    await wire.create("t")
    for _ in range(3):
        await wire.produce("t", batch := batch_of(b"v" * size))
    whole = (await wire.fetch("t", 0)).records
    with broker.replicas.leader(broker.cluster.topic("t"), 0).log.segments()[0].path.open("r+b", 0) as file:
        for at in (len(batch) + byte for byte in (7, 11, 15, 16, 20, 30, size)):
            os.pwrite(file.fileno(), bytes([whole[at] ^ 1]), at)
            assert (await wire.fetch("t", 0)).records == whole[: len(batch)]
            assert (await wire.fetch("t", 0, min_bytes=2**20, max_wait_ms=1)).records == whole[: len(batch)]
            assert (await wire.fetch("t", 1)).error_code == ErrorCode.CORRUPT_MESSAGE
            assert (await wire.fetch("t", 2)).records == whole[2 * len(batch) :]
            os.pwrite(file.fileno(), whole[at : at + 1], at)
    assert "is damaged at offset 1. Stop the broker and run `lb verify DIR --repair`" in caplog.text
