"""The disk seam: all that the log asks of a file system, and the real one."""

import fcntl
import os
import shutil
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Protocol, TypeVar, cast

import trio

from logbroker.wire.schema import Buffer

T = TypeVar("T")


class File(Protocol):
    def read(self, position: int, size: int) -> bytes:
        """Short only at the end of the file."""

    def write(self, position: int, data: Buffer) -> None:
        """Writes all of it or raises, in which case any part may have been written."""

    def truncate(self, size: int) -> None: ...

    def size(self) -> int: ...

    def sync(self) -> None:
        """Makes the contents durable, but not the file's name: that takes `sync_folder`."""

    def descriptor(self) -> int | None:
        """For `sendfile`, if this is a real file."""

    def close(self) -> None: ...


class Disk(Protocol):
    """Every method but `offload` blocks, raises OSError, and may be called from any thread."""

    def open(self, path: Path, create: bool = False) -> File: ...

    def lock(self, path: Path) -> File:
        """Opens the file exclusively until it is closed or the process dies. Raises BlockingIOError if it is held."""

    def names(self, folder: Path) -> list[str]: ...

    def make_folder(self, folder: Path) -> bool:
        """False if it was there already."""

    def sync_folder(self, folder: Path) -> None: ...

    def rename(self, source: Path, target: Path) -> None: ...

    def remove(self, path: Path) -> None:
        """Removes a file or an empty folder, if it is there."""

    def space(self, folder: Path) -> tuple[int, int]:
        """Total and free bytes."""

    def boot_id(self) -> str:
        """Changes whenever writes that were not synced may have been lost. It does not block."""

    async def offload(self, work: Callable[[], T]) -> T:
        """Runs blocking work off the event loop. Once begun, it is not abandoned on cancellation."""


def make_folders(disk: Disk, folder: Path) -> None:
    """With any parents that are missing, durably. The path must be absolute."""
    try:
        made = disk.make_folder(folder)
    except FileNotFoundError:
        make_folders(disk, folder.parent)
        made = disk.make_folder(folder)
    if made:
        disk.sync_folder(folder.parent)


def _sync(descriptor: int, sync_call: Callable[[int], None]) -> None:
    if sys.platform == "darwin":
        fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)  # A plain fsync stops at the drive's cache there.
    else:
        sync_call(descriptor)


class LocalFile:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    def read(self, position: int, size: int) -> bytes:
        data = os.pread(self._descriptor, size, position)
        while len(data) < size and (more := os.pread(self._descriptor, size - len(data), position + len(data))):
            data += more
        return data

    def write(self, position: int, data: Buffer) -> None:
        written = os.pwrite(self._descriptor, data, position)
        while written < len(data):
            written += os.pwrite(self._descriptor, memoryview(data)[written:], position + written)

    def truncate(self, size: int) -> None:
        os.ftruncate(self._descriptor, size)

    def size(self) -> int:
        return os.fstat(self._descriptor).st_size

    def sync(self) -> None:
        _sync(self._descriptor, getattr(os, "fdatasync", os.fsync))

    def descriptor(self) -> int:
        return self._descriptor

    def close(self) -> None:
        os.close(self._descriptor)


class LocalDisk:
    folder_mode = 0o750

    def __init__(self) -> None:
        # Callers bound their own share, so that a sync never queues behind reads or a host program's threads.
        self._threads = trio.CapacityLimiter(64)
        try:
            self._boot_id = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        except OSError:
            self._boot_id = os.urandom(16).hex()  # Then every crash counts as a power cut.

    def boot_id(self) -> str:
        return self._boot_id

    def open(self, path: Path, create: bool = False) -> LocalFile:
        return LocalFile(os.open(path, os.O_RDWR | (os.O_CREAT if create else 0), 0o640))

    def lock(self, path: Path) -> LocalFile:
        file = self.open(path, create=True)
        try:
            fcntl.flock(file.descriptor(), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            file.close()
            raise
        return file

    def names(self, folder: Path) -> list[str]:
        return sorted(os.listdir(folder))

    def make_folder(self, folder: Path) -> bool:
        try:
            folder.mkdir(self.folder_mode)
        except FileExistsError:
            return False
        return True

    def sync_folder(self, folder: Path) -> None:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            _sync(descriptor, os.fsync)
        finally:
            os.close(descriptor)

    def rename(self, source: Path, target: Path) -> None:
        source.replace(target)

    def remove(self, path: Path) -> None:
        if path.is_dir():
            path.rmdir()
        else:
            path.unlink(missing_ok=True)

    def space(self, folder: Path) -> tuple[int, int]:
        usage = shutil.disk_usage(folder)
        return usage.total, usage.free

    async def offload(self, work: Callable[[], T]) -> T:
        """`trio.to_thread.run_sync` costs nearly twice as much, for names, contexts and calls back that go unused."""
        await trio.lowlevel.checkpoint_if_cancelled()
        try:
            self._threads.acquire_nowait()
        except trio.WouldBlock:
            await self._threads.acquire()
        # An error that trio carries over ends up in a cycle, which keeps the work's buffers until a collection.
        errors: list[Exception] = []

        def attempt() -> T | None:
            try:
                return work()
            except Exception as error:
                errors.append(error)
                return None

        try:
            resume = partial(_resume, trio.lowlevel.current_trio_token(), trio.lowlevel.current_task())
            trio.lowlevel.start_thread_soon(attempt, resume)
            result = await trio.lowlevel.wait_task_rescheduled(lambda _: trio.lowlevel.Abort.FAILED)
        finally:
            self._threads.release()
        if errors:
            raise errors.pop()
        return cast(T, result)


def _resume(token: trio.lowlevel.TrioToken, task: trio.lowlevel.Task, result: Any) -> None:
    with suppress(trio.RunFinishedError):
        token.run_sync_soon(trio.lowlevel.reschedule, task, result)
