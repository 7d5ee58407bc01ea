"""A backup's folder and its manifest. This is a stored format, which docs/backup.md describes."""

import os
from pathlib import Path
from typing import NamedTuple

import msgspec

from logbroker.partition.disk import Disk, LocalDisk, LocalFile
from logbroker.partition.folder import BACKUP_MANIFEST, BACKUP_PIECES, PartitionId
from logbroker.partition.sealed import read_sealed
from logbroker.wire.backup_calls import Tip
from logbroker.wire.cbor import NewerFormat
from logbroker.wire.schema import Uuid

BACKUP_VERSION = 1
MANIFEST = BACKUP_MANIFEST
PIECES = BACKUP_PIECES
NOT_OURS = "lost+found"
"""An empty file system has this."""
USE_ANOTHER = "Use another backup. `lb backup` makes a new one in an empty folder."


class BackupError(Exception):
    def __init__(self, cause: str, advice: str | None = None) -> None:
        super().__init__(cause)
        self.advice = advice


class DamagedManifest(BackupError):
    def __init__(self, folder: Path, problem: str) -> None:
        super().__init__(f"{folder / MANIFEST} {problem}", USE_ANOTHER)
        self.problem = problem


class Piece(NamedTuple):
    """A file of batches. It never changes once a manifest lists it."""

    first_offset: int
    stop_offset: int
    size: int
    tag: int
    """Random, so that no two files ever have one name."""


class Copy(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a backup has of one partition. Its pieces leave no gap, and the first may begin before the start."""

    topic_id: Uuid
    index: int
    start_offset: int = 0
    end_offset: int = 0
    pieces: tuple[Piece, ...] = ()
    tip: Tip | None = None
    blank_offsets: int = 0
    dropped_records: int = 0
    repaired_ms: int | None = None

    @property
    def partition(self) -> PartitionId:
        return PartitionId(self.topic_id, self.index)

    @property
    def size(self) -> int:
        return sum(piece.size for piece in self.pieces)


class Manifest(msgspec.Struct, frozen=True):
    cluster_id: str
    taken_ms: int | None = None
    """None until the first backup into this folder is whole."""
    revision: int = 0
    shared_store: bool = False
    metadata: dict[str, bytes] = {}
    partitions: tuple[Copy, ...] = ()


class PrivateDisk(LocalDisk):
    """What it makes is for this user alone. It opens other files only to read, so a backup may be read-only."""

    folder_mode = 0o700

    def open(self, path: Path, create: bool = False) -> LocalFile:
        return LocalFile(os.open(path, os.O_RDWR | os.O_CREAT if create else os.O_RDONLY, 0o600))


def piece_name(partition: PartitionId, piece: Piece) -> str:
    return f"{partition.topic_id.hex()}-{partition.number}-{piece.first_offset:020}-{piece.tag:016x}.piece"


def piece_path(folder: Path, partition: PartitionId, piece: Piece) -> Path:
    return folder / PIECES / piece_name(partition, piece)


def read_manifest(disk: Disk, folder: Path) -> Manifest | None:
    """None if there is no sign of a backup. Blocks, and raises BackupError and OSError."""
    try:
        manifest = read_sealed(disk, folder / MANIFEST, Manifest, BACKUP_VERSION)
    except NewerFormat as error:
        raise BackupError(f"cannot use {folder}: {error}", "Upgrade logbroker.") from None
    except ValueError as error:
        raise DamagedManifest(folder, f"is damaged: {error}") from None
    if manifest is None and PIECES in disk.names(folder):
        raise DamagedManifest(folder, "is missing")
    return manifest


def read_whole_manifest(disk: Disk, folder: Path) -> Manifest:
    """As `read_manifest`, for a backup that must have been finished."""
    if (manifest := read_manifest(disk, folder)) is None:
        raise BackupError(f"{folder} is not a backup", "Give the folder that `lb backup` wrote to.")
    if manifest.taken_ms is None:
        raise BackupError(f"no backup into {folder} has been finished", "Run `lb backup` again, or wait for it to end.")
    return manifest


def check_unchanged(disk: Disk, folder: Path, manifest: Manifest) -> None:
    """For a reader who has found a fault. It takes no lock, so a newer backup may have removed what it wanted."""
    if read_manifest(disk, folder) != manifest:
        raise BackupError(f"a newer backup was written to {folder} while it was being read", "Run this again.")
