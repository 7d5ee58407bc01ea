"""A bounded pool of open files, so that the number of partitions is not limited by descriptors."""

import errno
import threading
from pathlib import Path

from logbroker.partition.disk import Disk, File


class Lease:
    """Keeps a file open, even past its removal, until each `lease` call is matched by a `release` or a `with`."""

    def __init__(self, pool: "OpenFiles", path: Path, file: File) -> None:
        self.path = path
        self.file = file
        self.holders = 0
        self._pool = pool

    def __enter__(self) -> File:
        return self.file

    def __exit__(self, *_: object) -> None:
        self.release()

    def release(self) -> None:
        self._pool.release(self)


class OpenFiles:
    """Closes the file that has been idle longest to make room. Safe to use from any thread."""

    def __init__(self, disk: Disk, capacity: int) -> None:
        self.disk = disk
        self.capacity = capacity
        self._lock = threading.Lock()
        self._open: dict[Path, Lease] = {}
        self._idle: dict[Lease, None] = {}

    @property
    def leased_share(self) -> float:
        """How much of the capacity cannot be closed now. Whoever holds a lease across a wait must look first."""
        return (len(self._open) - len(self._idle)) / self.capacity

    def lease(self, path: Path, create: bool = False) -> Lease:
        with self._lock:
            if (lease := self._open.get(path)) is None:
                while self._idle and len(self._open) >= self.capacity:
                    self._drop(next(iter(self._idle)))
                lease = self._open[path] = Lease(self, path, self._open_file(path, create))
            self._idle.pop(lease, None)
            lease.holders += 1
            return lease

    def release(self, lease: Lease) -> None:
        with self._lock:
            lease.holders -= 1
            if lease.holders:
                return
            if self._open.get(lease.path) is lease:
                self._idle[lease] = None
                return
        lease.file.close()

    def remove(self, path: Path) -> None:
        """Deletes the file. Whoever holds a lease can still read it."""
        # The last close of a deleted file is what frees its blocks, which is slow: it must not hold the lock.
        try:
            lease = self.lease(path)
        except FileNotFoundError:
            return
        with lease:
            self.disk.remove(path)
            with self._lock:
                self._open.pop(path, None)

    def rename(self, source: Path, target: Path) -> None:
        with self._lock:
            self.disk.rename(source, target)
            if lease := self._open.get(source):
                self._drop(lease)

    def close(self) -> None:
        with self._lock:
            for lease in list(self._open.values()):
                self._drop(lease)

    def _open_file(self, path: Path, create: bool) -> File:
        """If the process has run out of descriptors, an idle file gives up its own."""
        try:
            return self.disk.open(path, create)
        except OSError as error:
            if error.errno not in (errno.EMFILE, errno.ENFILE) or not self._idle:
                raise
        self._drop(next(iter(self._idle)))
        return self.disk.open(path, create)

    def _drop(self, lease: Lease) -> None:
        del self._open[lease.path]
        if not lease.holders:
            del self._idle[lease]
            lease.file.close()
