"""Reading a whole backup for damage, for `lb verify`. It blocks, changes nothing and takes no lock."""

from pathlib import Path
from typing import NamedTuple

from logbroker.backup.entries import check_covered, topics_in
from logbroker.backup.layout import (
    MANIFEST,
    PIECES,
    DamagedManifest,
    PrivateDisk,
    check_unchanged,
    piece_path,
    read_whole_manifest,
)
from logbroker.backup.pieces import Gap, read_piece

MEND = "Delete each damaged piece and run `lb backup` again, which copies those partitions anew; or use another backup."


class Fault(NamedTuple):
    path: Path
    problem: str
    """Goes on from the path, as "is missing" does."""
    topic: str | None = None
    partition: int | None = None
    offsets: range | None = None


class Report(NamedTuple):
    files: int
    size: int
    faults: list[Fault]


def is_backup(folder: Path) -> bool:
    """Even one that has lost its manifest."""
    return (folder / MANIFEST).is_file() or (folder / PIECES).is_dir()


def check_backup(folder: Path) -> Report:
    """Raises BackupError for one that is unfinished or in a newer format, and OSError."""
    disk = PrivateDisk()
    try:
        manifest = read_whole_manifest(disk, folder)
    except DamagedManifest as error:
        return Report(1, 0, [Fault(folder / MANIFEST, error.problem)])
    check_covered(manifest)
    topics, faults = topics_in(manifest.metadata), []
    for copy in manifest.partitions:
        for piece in copy.pieces:
            path = piece_path(folder, copy.partition, piece)
            gaps = (each for each in read_piece(disk, path, piece) if isinstance(each, Gap))
            faults += [Fault(path, gap.problem, topics[copy.topic_id].name, copy.index, gap.offsets) for gap in gaps]
    if faults:
        check_unchanged(disk, folder, manifest)
    files = 1 + sum(len(copy.pieces) for copy in manifest.partitions)
    return Report(files, sum(copy.size for copy in manifest.partitions), faults)
