"""The folder that a backup is being written to. Whatever stops it, the earlier backup there is whole."""

from contextlib import closing, suppress
from pathlib import Path

from logbroker.backup.entries import topics_in
from logbroker.backup.layout import (
    BACKUP_VERSION,
    MANIFEST,
    NOT_OURS,
    PIECES,
    BackupError,
    Copy,
    Manifest,
    piece_name,
    piece_path,
    read_manifest,
)
from logbroker.partition.disk import Disk, make_folders
from logbroker.partition.sealed import write_sealed
from logbroker.wire.backup_calls import Metadata

NEW_FOLDER = "Nothing in it was changed. Keep it, and back up to a new folder."
_LOCK = "lock"
_DRAFT = f"{MANIFEST}.new"


class Destination:
    """Locks the folder until `close`, creating it if need be. All of it blocks, and raises BackupError and OSError."""

    def __init__(self, disk: Disk, path: Path) -> None:
        self.disk = disk
        self.path = path
        make_folders(disk, path.absolute())
        names = set(disk.names(path))
        if names.isdisjoint({MANIFEST, PIECES}) and names - {_LOCK, _DRAFT, NOT_OURS}:
            raise BackupError(f"{path} is neither empty nor a backup", "Give a new or empty folder.")
        try:
            self._lock = disk.lock(path / _LOCK)
        except BlockingIOError:
            raise BackupError(f"another `lb backup` is writing to {path}", "Wait for it to end.") from None
        try:
            self.manifest = read_manifest(disk, path) or Manifest("")
        except BaseException:
            self._lock.close()
            raise

    def accept(self, source: Metadata) -> None:
        """Refuses a cluster whose history is not the one that is kept here. Call before writing any piece."""
        kept = self.manifest
        if kept.taken_ms is None:
            if kept.cluster_id != source.cluster_id:
                self._store(Manifest(source.cluster_id))  # So that pieces without a manifest can only mean damage.
        elif kept.cluster_id != source.cluster_id:
            cause = f"{self.path} is a backup of cluster {kept.cluster_id}, and this is cluster {source.cluster_id}"
            raise BackupError(cause, f"A restored cluster has a new id too. {NEW_FOLDER}")
        elif kept.shared_store == source.shared_store and source.revision < kept.revision:
            raise BackupError(f"the cluster's metadata is older than what {self.path} has of it", NEW_FOLDER)
        topics = topics_in(source.entries)
        for topic in topics_in(kept.metadata).values():
            if topics.get(topic.id, topic).name != topic.name:  # Nothing else renames a topic.
                cause = f"topic {topic.name} has lost its name in a repair, and {self.path} has the metadata of before"
                raise BackupError(cause, NEW_FOLDER)
        make_folders(self.disk, self.path / PIECES)

    def has_all_of(self, copy: Copy) -> bool:
        """By the files' sizes alone."""
        for piece in copy.pieces:
            try:
                with closing(self.disk.open(piece_path(self.path, copy.partition, piece))) as file:
                    if file.size() < piece.size:
                        return False
            except FileNotFoundError:
                return False
        return True

    def commit(self, manifest: Manifest) -> None:
        """Its pieces must be finished."""
        self.disk.sync_folder(self.path / PIECES)
        self._store(manifest)

    def sweep(self) -> None:
        """Removes the pieces that the manifest does not list."""
        # As it is on the disk: a commit that failed, or whose process was killed, may have got as far as the rename.
        manifest = read_manifest(self.disk, self.path) or Manifest("")
        self.disk.sync_folder(self.path)
        listed = {piece_name(copy.partition, piece) for copy in manifest.partitions for piece in copy.pieces}
        with suppress(FileNotFoundError):
            for name in self.disk.names(self.path / PIECES):
                if name.endswith(".piece") and name not in listed:
                    self.disk.remove(self.path / PIECES / name)

    def close(self) -> None:
        self._lock.close()

    def _store(self, manifest: Manifest) -> None:
        self.disk.remove(self.path / _DRAFT)  # A copy of this folder may share that file by a hard link.
        write_sealed(self.disk, self.path / MANIFEST, manifest, BACKUP_VERSION)
        self.manifest = manifest
