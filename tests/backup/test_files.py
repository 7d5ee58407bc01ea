"""Crashes, full disks, damage, and folders that must be refused."""

import errno
import os
import re
import shutil
from pathlib import Path
from random import Random

import pytest
import trio
from msgspec.structs import replace

from logbroker.backup import copying, layout
from logbroker.backup.checking import Fault, check_backup, is_backup
from logbroker.backup.layout import BackupError, piece_path, read_manifest
from logbroker.backup.pieces import Gap, read_piece
from logbroker.backup.restoring import restore
from logbroker.metadata.store import CannotServe
from logbroker.partition.disk import LocalFile
from logbroker.partition.sealed import write_sealed
from logbroker.server.admin import cuts
from logbroker.wire.backup_calls import ReadCut
from tests.backup.steps import back_up, contents, serving, write
from tests.support.disk import SimulatedDisk
from tests.support.local import local_broker

FOLDER = Path("/backup")


@pytest.fixture
async def lb(tmp_path, monkeypatch):
    monkeypatch.setattr(cuts, "READ_BYTES", 1)
    async with serving(tmp_path / "data") as client:
        await write(client, "t", *range(3), each_alone=True)
        yield client


@pytest.fixture
async def backup(lb, tmp_path):
    await back_up(lb, tmp_path / "backup")
    return tmp_path / "backup"


def whole_end(disk):
    """Where the one partition ends, in a backup that has all of its pieces; or None if none was finished."""
    manifest = read_manifest(disk, FOLDER) if FOLDER in disk.entries else None
    if manifest is None or manifest.taken_ms is None:
        return None
    (copy,) = manifest.partitions
    for piece in copy.pieces:
        assert not [
            each for each in read_piece(disk, piece_path(FOLDER, copy.partition, piece), piece) if isinstance(each, Gap)
        ]
    return copy.end_offset


async def test_a_power_cut_at_any_step_leaves_the_old_backup_or_the_new(lb, monkeypatch):
    monkeypatch.setattr(copying, "PIECE_BYTES", 200)
    disk, random = SimulatedDisk(), Random(0)
    for old, new in [(None, 3), (3, 6)]:
        found = []
        disk.on_step = lambda *_: found.extend(disk.after_power_cut(random) for _ in range(8))  # noqa: B023
        await back_up(lb, FOLDER, disk)
        assert {whole_end(each) for each in found} == {old, new}
        assert {whole_end(disk.after_power_cut(random)) for _ in range(20)} == {new}
        for survivor in found[::40]:
            await back_up(lb, FOLDER, survivor)
            assert whole_end(survivor) == new
            assert len(survivor.files(".piece")) == len(read_manifest(survivor, FOLDER).partitions[0].pieces)
        await write(lb, "t", *range(3), each_alone=True)
        await lb.trim_topic("t", 3)


async def test_a_failure_at_any_step_leaves_a_whole_backup_and_no_litter(lb):
    def fail_at(step, path):
        if next(countdown, None) is None:
            disk.on_step = None
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    await back_up(lb, FOLDER, first := SimulatedDisk())
    await write(lb, "t", 3)
    await lb.trim_topic("t", 3)
    ends = []
    for steps in range(16):
        disk, countdown = first.after_power_cut(Random(0)), iter(range(steps))
        disk.on_step = fail_at
        try:
            await back_up(lb, FOLDER, disk)
        except OSError:
            assert len(disk.files(".piece")) == 1
        ends.append(whole_end(disk))
        assert disk.open_files == 0
    assert (ends[0], ends[-1], sorted(ends)) == (3, 4, ends)


async def test_two_at_once_are_refused(lb, backup):
    async def second():
        with pytest.raises(BackupError, match="another `lb backup` is writing"):
            await back_up(lb, backup)

    await back_up(lb, backup, before=(ReadCut, lambda _: True, second))


async def test_only_its_owner_can_read_a_backup_or_the_restored_metadata(backup, tmp_path):
    await restore(backup, tmp_path / "restored")
    paths = [backup, *backup.rglob("*"), tmp_path / "restored" / "metadata.sqlite3"]
    assert {path.stat().st_mode & 0o077 for path in paths} == {0}


async def test_the_brokers_secret_is_not_in_it(lb, backup):
    assert not [name for name, data in contents(backup).items() if lb.broker.cluster.secret in data]


async def test_each_flipped_byte_is_found_and_placed(backup):
    assert check_backup(backup).faults == []
    (piece,), named = backup.glob("pieces/*"), set()
    frame_ends = [found.start() - 16 for found in re.finditer(b"first_offset", piece.read_bytes())][1:]
    for path in (piece, backup / "manifest"):
        good = path.read_bytes()
        for at in range(0, len(good), 1 if path == piece else 7):
            path.write_bytes(good[:at] + bytes([good[at] ^ 0x10]) + good[at + 1 :])
            (fault,) = check_backup(backup).faults
            assert fault.path == path
            if path == piece:
                assert sum(end <= at for end in frame_ends) in fault.offsets
                named.add((fault.topic, fault.partition, fault.offsets))
        path.write_bytes(good)
    assert named >= {("t", 0, range(offset, offset + 1)) for offset in range(3)}


@pytest.mark.parametrize(
    ("harm", "problem", "offsets"),
    [
        (lambda path: path.unlink(), "is missing", range(3)),
        (lambda path: os.truncate(path, path.stat().st_size - 1), "is cut short", range(2, 3)),
        (lambda path: path.write_bytes(bytes(path.stat().st_size)), "is damaged", range(3)),
        (
            lambda path: path.write_bytes(path.read_bytes().replace(b"application", b"Application", 1)),
            "is damaged",
            range(1),
        ),
    ],
)
async def test_a_damaged_backup_is_not_restored(backup, tmp_path, harm, problem, offsets):
    (piece,) = backup.glob("pieces/*")
    harm(piece)
    assert check_backup(backup).faults == [Fault(piece, problem, "t", 0, offsets)]
    with pytest.raises(BackupError, match=f"{problem}, which costs offsets {offsets[0]} to {offsets[-1]} of topic t"):
        await restore(backup, tmp_path / "restored")
    assert os.listdir(tmp_path / "restored") == []


async def test_a_lost_or_newer_manifest_costs_no_piece(lb, backup, tmp_path):
    async def refused(cause):
        before = contents(backup)
        with pytest.raises(BackupError, match=cause):
            await back_up(lb, backup)
        with pytest.raises(BackupError, match=cause):
            await restore(backup, tmp_path / "restored")
        assert (contents(backup), is_backup(backup)) == (before, True)

    write_sealed(layout.PrivateDisk(), backup / "manifest", {}, layout.BACKUP_VERSION + 1)
    await refused("it is in format 2")
    (backup / "manifest").write_bytes(b"")
    await refused("manifest is damaged")
    (backup / "manifest").unlink()
    await refused("manifest is missing")


async def test_a_manifest_that_leaves_a_partition_out_is_refused(backup, tmp_path):
    manifest = replace(read_manifest(disk := layout.PrivateDisk(), backup), partitions=())
    write_sealed(disk, backup / "manifest", manifest, layout.BACKUP_VERSION)
    with pytest.raises(BackupError, match="does not list the partitions"):
        await restore(backup, tmp_path / "restored")


async def test_folders_that_hold_something_else_are_left_alone(lb, backup, tmp_path):
    (other := tmp_path / "other").mkdir()
    (other / "notes").write_text("mine")
    with pytest.raises(BackupError, match="neither empty nor a backup"):
        await back_up(lb, other)
    with pytest.raises(BackupError, match="is not empty"):
        await restore(backup, other)
    with pytest.raises(BackupError, match="is not a backup"):
        await restore(other, tmp_path / "restored")
    assert contents(other) == {"notes": b"mine"}


async def test_no_broker_starts_on_a_backup(backup):
    before = contents(backup)
    with pytest.raises(CannotServe, match="it is a backup") as refusal:
        async with local_broker(backup):
            pass
    assert "lb restore" in refusal.value.advice
    assert (contents(backup), sorted(os.listdir(backup))) == (before, ["lock", "manifest", "pieces"])


async def test_a_first_backup_that_was_stopped_is_no_backup(lb, tmp_path):
    async def stop():
        scope.cancel()

    with trio.CancelScope() as scope:
        await back_up(lb, tmp_path / "backup", before=(ReadCut, lambda call: call.offset == 2, stop))
    with pytest.raises(BackupError, match=r"no backup into .* has been finished"):
        await restore(tmp_path / "backup", tmp_path / "restored")


async def test_no_broker_starts_on_what_a_killed_restore_leaves(backup, tmp_path, monkeypatch):
    def snapshot_then_sync(file):
        left.append(shutil.copytree(tmp_path / "restored", tmp_path / f"killed-{len(left)}"))
        sync(file)

    left, sync = [], LocalFile.sync
    with monkeypatch.context() as patch:
        patch.setattr(LocalFile, "sync", snapshot_then_sync)
        await restore(backup, tmp_path / "restored")
    assert (left[-1] / "metadata.sqlite3").exists()
    for folder in left:
        with pytest.raises(CannotServe, match="only part of a backup"):
            async with local_broker(folder):
                pass
    with pytest.raises(BackupError, match="is under way, or was interrupted"):
        await restore(backup, left[-1])
