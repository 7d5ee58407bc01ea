"""A connection's byte stream, with a fast path for plain TCP."""

import os
import socket
from contextlib import suppress

import trio

from logbroker.partition.disk import File
from logbroker.partition.reading import Slice
from logbroker.server.tls.stream import TlsStream
from logbroker.wire.schema import Buffer

_STEP_BYTES = 2**20
_LINGER_S = 1


class Link:
    """Over any stream. Sending raises OSError or BrokenResourceError, perhaps part-way through."""

    is_encrypted = False

    def __init__(self, stream: trio.abc.Stream) -> None:
        self.stream = stream
        self.peer_host = "unknown"

    async def receive_into(self, target: memoryview) -> int:
        """0 once the client has hung up."""
        try:
            data = await self.stream.receive_some(min(len(target), _STEP_BYTES))
        except trio.BrokenResourceError:
            return 0
        target[: len(data)] = data
        return len(data)

    async def send(self, data: Buffer) -> None:
        await self.stream.send_all(data)

    async def send_stored(self, file: File, part: Slice) -> None:
        for start in range(0, part.size, _STEP_BYTES):
            await self.send(part.read_part(file, start, min(_STEP_BYTES, part.size - start)))

    async def linger(self) -> None:
        """Call before closing, so that the client gets all that was sent."""


class TcpLink(Link):
    """Uses the descriptor directly: trio's wrappers would add trips round the event loop to every request."""

    def __init__(self, stream: trio.SocketStream) -> None:
        super().__init__(stream)
        self._socket = stream.socket
        self._descriptor = stream.socket.fileno()
        with suppress(OSError):
            is_inside = stream.socket.family == socket.AF_UNIX
            self.peer_host = "127.0.0.1" if is_inside else stream.socket.getpeername()[0]

    async def receive_into(self, target: memoryview) -> int:
        while True:
            await trio.lowlevel.wait_readable(self._descriptor)
            try:
                return os.readv(self._descriptor, [target])
            except BlockingIOError:
                continue
            except OSError:
                return 0

    async def send(self, data: Buffer) -> None:
        while True:
            try:
                if (sent := os.write(self._descriptor, data)) == len(data):
                    return
                data = memoryview(data)[sent:]
            except BlockingIOError:
                pass
            await trio.lowlevel.wait_writable(self._descriptor)

    async def send_stored(self, file: File, part: Slice) -> None:
        if (source := file.descriptor()) is None:
            return await super().send_stored(file, part)
        position, end = part.position, part.position + part.size
        while position < end:
            await trio.lowlevel.wait_writable(self._descriptor)
            with suppress(BlockingIOError):
                sent = os.sendfile(self._descriptor, source, position, min(end - position, _STEP_BYTES))
                part.check(whole=sent > 0)
                position += sent
        return None

    async def linger(self) -> None:
        # Closing a socket that has unread requests resets it, which throws away the replies still on their way.
        with suppress(OSError), trio.move_on_after(_LINGER_S):
            if os.read(self._descriptor, 1):
                self._socket.shutdown(socket.SHUT_WR)
                while await self._socket.recv(_STEP_BYTES):
                    pass


class TlsLink(Link):
    is_encrypted = True

    def __init__(self, stream: TlsStream) -> None:
        super().__init__(stream)
        self.peer_host = stream.host
        self._secure = stream

    async def receive_into(self, target: memoryview) -> int:
        return await self._secure.receive_into(target)

    async def linger(self) -> None:
        await self._secure.linger()


def link_over(stream: trio.abc.Stream) -> Link:
    if isinstance(stream, TlsStream):
        return TlsLink(stream)
    return TcpLink(stream) if isinstance(stream, trio.SocketStream) else Link(stream)
