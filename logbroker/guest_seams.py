"""The disk and network of a broker that is a guest in another program's process.

That program's forked children, such as a pool's, hold our descriptors too, so closing one does not release it.
"""

import fcntl
import socket
from contextlib import suppress
from pathlib import Path

import trio

from logbroker.broker import Seams
from logbroker.metadata.sqlite import SqliteStore
from logbroker.partition.disk import LocalDisk, LocalFile
from logbroker.server.network import Address, Bound, TcpNetwork


def durable() -> Seams:
    return Seams(_Disk(), _Network())


def throwaway() -> Seams:
    """For data that ends with its broker, so that nothing need wait for the disk."""
    return Seams(_UnsyncedDisk(), _Network(), open_store=lambda _: SqliteStore(None))


class _Lock(LocalFile):
    def close(self) -> None:
        fcntl.flock(self.descriptor(), fcntl.LOCK_UN)
        super().close()


class _Disk(LocalDisk):
    def lock(self, path: Path) -> LocalFile:
        return _Lock(super().lock(path).descriptor())


class _UnsyncedFile(LocalFile):
    def sync(self) -> None:
        pass


class _UnsyncedDisk(_Disk):
    def open(self, path: Path, create: bool = False) -> LocalFile:
        return _UnsyncedFile(super().open(path, create).descriptor())

    def sync_folder(self, folder: Path) -> None:
        pass


class _Listener(trio.abc.Listener[trio.abc.Stream]):
    def __init__(self, listener: trio.abc.Listener[trio.abc.Stream]) -> None:
        self._listener = listener

    async def accept(self) -> trio.abc.Stream:
        return await self._listener.accept()

    async def aclose(self) -> None:
        if isinstance(self._listener, trio.SocketListener):
            with suppress(OSError):  # It is closed already, or this system cannot.
                self._listener.socket.shutdown(socket.SHUT_RDWR)
        await self._listener.aclose()


class _Network(TcpNetwork):
    async def listen(self, address: Address) -> Bound:
        listeners, port = await super().listen(address)
        return Bound([_Listener(listener) for listener in listeners], port)
