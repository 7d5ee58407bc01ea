"""A file that appears only when it is whole."""

import errno
import os
import secrets
import stat
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import trio


@asynccontextmanager
async def whole_file(path: Path, may_replace: bool) -> AsyncIterator[BinaryIO]:
    """What the block writes becomes `path`, on disk, if the block ends well. Otherwise nothing is left or changed."""
    partial = path.with_name(f".lb-export-{secrets.token_hex(6)}.partial")
    try:
        with _create(partial, like=path) as file:
            yield file
            file.flush()
            await trio.to_thread.run_sync(os.fsync, file.fileno())
        await trio.lowlevel.checkpoint()  # A signal during a slow sync still calls it off.
        _publish(partial, path, may_replace)
    finally:
        partial.unlink(missing_ok=True)
    _sync_folder(path.parent)


def _create(partial: Path, like: Path) -> BinaryIO:
    """A private file stays private when it is replaced."""
    try:
        mode = stat.S_IMODE(like.stat().st_mode)
    except FileNotFoundError:
        return partial.open("xb")
    file = open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode))  # noqa: SIM115
    with suppress(OSError):  # Undoes the umask, on a file system that has modes.
        partial.chmod(mode)
    return file


def _publish(partial: Path, path: Path, may_replace: bool) -> None:
    if not may_replace:
        with suppress(OSError):  # Unlike a rename, a link cannot replace a file; but not every file system has them.
            os.link(partial, path)
            return
        if path.exists():
            raise FileExistsError(errno.EEXIST, "a file of that name appeared meanwhile")
    partial.replace(path)


def _sync_folder(folder: Path) -> None:
    with suppress(OSError):  # Some file systems refuse, and the file is in place by now.
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
