"""The data folder: its lock, its identity, and where each partition lives in it."""

import fcntl
import os
import re
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import msgspec

from logbroker.partition.disk import Disk, File, make_folders
from logbroker.partition.sealed import read_sealed, write_sealed
from logbroker.wire.cbor import NewerFormat
from logbroker.wire.schema import Uuid

FORMAT_VERSION = 1
UNFINISHED_RESTORE = "unfinished-restore"
SET_ASIDE = "set-aside"
BACKUP_MANIFEST, BACKUP_PIECES = "manifest", "pieces"
REPAIR_PLAN = "repair-plan"
"""While this file is there, some files have been replaced and others not yet."""
REPAIR_NOTE = b"%-19s\n" % b"lb verify"
"""What the lock file holds during a repair, in place of a broker's process id."""
_PARTITION_NAME = re.compile(r"([0-9a-f]{32})-(0|[1-9][0-9]*)")


class UnusableFolder(Exception):
    def __init__(self, path: Path, cause: str, advice: str) -> None:
        super().__init__(f"cannot use {path}: {cause}")
        self.advice = advice


class PartitionId(NamedTuple):
    topic_id: Uuid
    number: int


def partition_folder(root: Path, partition: PartitionId) -> Path:
    return root / "partitions" / f"{partition.topic_id.hex()}-{partition.number}"


def partitions_named(names: list[str]) -> list[PartitionId]:
    matches = map(_PARTITION_NAME.fullmatch, names)
    return [PartitionId(Uuid(bytes.fromhex(match[1])), int(match[2])) for match in matches if match]


class Identity(msgspec.Struct, frozen=True):
    storage_id: bytes
    cluster_id: str | None = None
    node_id: int = 1
    shared_store: bool = False
    """The metadata is in etcd, and any metadata.sqlite3 here is out of date."""


def _is_shared(lock: File) -> bool:
    """Only a check shares the lock. It writes nothing, so the file still names the last broker."""
    if (descriptor := lock.descriptor()) is None:
        return False
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


class DataFolder:
    """Locks the folder until `close`, creating it if need be. Blocks, and raises UnusableFolder."""

    def __init__(self, disk: Disk, path: Path, new_storage_id: bytes, restoring: bool = False) -> None:
        self.path = path
        self._disk = disk
        self._partitions = path / "partitions"
        try:
            make_folders(disk, path.absolute())
            names = disk.names(path)
            if BACKUP_MANIFEST in names and BACKUP_PIECES in names and "identity" not in names:
                advice = f"Make a data folder of it with `lb restore {path} --data-dir DIR`, and serve that."
                raise UnusableFolder(path, "it is a backup", advice)
            if not restoring and UNFINISHED_RESTORE in names:
                advice = "Wait for `lb restore` to end; or, if it was interrupted, empty the folder and run it again."
                raise UnusableFolder(path, "it holds only part of a backup", advice)
            self._lock = self._take_lock()
            try:
                make_folders(disk, self._partitions)
                self.identity = self._read_identity() or self._write_identity(Identity(new_storage_id))
            except BaseException:
                self.close()
                raise
        except OSError as error:
            advice = "Pass a --data-dir that this user can write to, on a disk with room."
            raise UnusableFolder(path, (error.strerror or str(error)).lower(), advice) from None

    def close(self) -> None:
        self._lock.close()

    def bind(self, identity: Identity) -> None:
        self.identity = self._write_identity(identity)

    def folder_of(self, partition: PartitionId) -> Path:
        return partition_folder(self.path, partition)

    def partitions(self) -> list[PartitionId]:
        return partitions_named(self._disk.names(self._partitions))

    def _take_lock(self) -> File:
        try:
            lock = self._disk.lock(self.path / "lock")
        except BlockingIOError:
            with closing(self._disk.open(self.path / "lock")) as held:
                note, is_checked = held.read(0, 20), _is_shared(held)
            if is_checked or note == REPAIR_NOTE:
                raise UnusableFolder(self.path, "`lb verify` holds its lock", "Wait for it to end.") from None
            pid = note.strip()
            holder = f"another broker (pid {int(pid)})" if pid.isdigit() else "another broker"
            advice = "Stop that broker, or pass another --data-dir."
            raise UnusableFolder(self.path, f"{holder} holds its lock", advice) from None
        # Overwritten in place at a fixed width, which a full disk allows.
        lock.write(0, b"%-19d\n" % os.getpid())
        return lock

    def _read_identity(self) -> Identity | None:
        restore = f"Run `lb verify {self.path} --repair`; nothing has been changed."
        if REPAIR_PLAN in self._disk.names(self.path):
            raise UnusableFolder(
                self.path, "a repair of it was cut short", f"Run `lb verify {self.path} --repair` again."
            )
        try:
            identity = read_sealed(self._disk, self.path / "identity", Identity, FORMAT_VERSION)
        except NewerFormat as error:
            raise UnusableFolder(self.path, str(error), "Upgrade logbroker, or pass another --data-dir.") from None
        except ValueError as error:
            raise UnusableFolder(self.path, f"its identity file is damaged ({error})", restore) from None
        if identity is None and self.partitions():
            raise UnusableFolder(self.path, "it holds partitions but no identity file", restore)
        return identity

    def _write_identity(self, identity: Identity) -> Identity:
        write_sealed(self._disk, self.path / "identity", identity, FORMAT_VERSION)
        return identity
