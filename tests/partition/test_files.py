import os
from pathlib import Path

from logbroker.partition.disk import LocalDisk
from logbroker.partition.files import OpenFiles
from tests.support.disk import SimulatedDisk


def test_idle_files_make_room_and_leased_ones_stay():
    disk = SimulatedDisk()
    files = OpenFiles(disk, capacity=3)
    with files.lease(Path("/held"), create=True) as held:
        for number in range(10):
            files.lease(Path(f"/{number}"), create=True).release()
        held.write(0, b"still open")
    assert disk.most_open_files == 3
    files.close()
    assert disk.open_files == 0


def test_a_removed_file_can_be_read_until_its_lease_ends():
    disk = SimulatedDisk()
    files = OpenFiles(disk, capacity=3)
    with files.lease(Path("/segment"), create=True) as file:
        file.write(0, b"records")
        files.remove(Path("/segment"))
        assert (disk.names(Path("/")), file.read(0, 99)) == ([], b"records")
    assert disk.open_files == 0


def test_short_writes_and_reads_are_completed(tmp_path, monkeypatch):
    pwrite, pread = os.pwrite, os.pread
    monkeypatch.setattr(os, "pwrite", lambda descriptor, data, position: pwrite(descriptor, data[:3], position))
    monkeypatch.setattr(os, "pread", lambda descriptor, size, position: pread(descriptor, min(size, 2), position))
    file = LocalDisk().open(tmp_path / "file", create=True)
    file.write(0, b"all ten...")
    assert file.read(1, 99) == b"ll ten..."
    file.close()
