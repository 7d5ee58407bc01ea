"""One HTTP connection's socket. A send waits for the reader, so a slow one pauses whatever feeds it."""

import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Protocol, cast

import trio

from logbroker.tools.http import limits

_PIECE_BYTES = 16 * 2**10


class SecureStream(Protocol):
    """What a stream has under TLS, beside its `socket`. The first receive shakes hands."""

    async def linger(self) -> None: ...
    def close(self) -> None: ...


class Unsent:
    """The replies that wait for their readers. Past the budget, those that have waited longest lose their line."""

    def __init__(self, budget_bytes: int) -> None:
        self._free_bytes = budget_bytes
        self._waiting: dict[Callable[[], None], int] = {}

    @contextmanager
    def holding(self, size: int, drop: Callable[[], None]) -> Iterator[None]:
        while self._waiting and size > self._free_bytes:
            oldest = next(iter(self._waiting))
            self._free_bytes += self._waiting.pop(oldest)
            oldest()
        self._waiting[drop] = size
        self._free_bytes -= size
        try:
            yield
        finally:
            self._free_bytes += self._waiting.pop(drop, 0)


class Line:
    """What hypercorn needs of a stream. Closing it cancels `life`, and with that whatever serves the connection."""

    def __init__(self, stream: trio.abc.Stream, unsent: Unsent) -> None:
        """Raises OSError, having closed the stream, if the caller has hung up already."""
        self.life = trio.CancelScope()
        self.is_encrypted = not isinstance(stream, trio.SocketStream)
        self.socket = cast(trio.SocketStream, stream).socket
        self._close = cast(SecureStream, stream).close if self.is_encrypted else self.socket.close
        try:
            self.host: str = self.socket.getpeername()[0]
        except OSError:
            self._close()
            raise
        self.joins_next_send = False
        """For a reply's head, so that it shares a system call and a packet with the body."""
        self.reply_settled = trio.Event()
        """Clear while a request is served, unless that has become a stream or a long wait."""
        self.reply_settled.set()
        self._held = b""
        self.receive_some = stream.receive_some
        self._stream = stream
        self._unsent = unsent
        if hasattr(socket, "TCP_USER_TIMEOUT"):  # For a peer that has vanished, and acknowledges no heartbeat.
            self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, limits.STALL_S * 1000)

    @property
    def is_owed_reply(self) -> bool:
        return not self.reply_settled.is_set()

    async def send_all(self, data: bytes) -> None:
        data, self._held = self._held + data, b""
        if self.joins_next_send:
            self._held, self.joins_next_send = data, False
            return
        with self._unsent.holding(len(data), self.drop):
            for start in range(0, len(data), _PIECE_BYTES):
                with trio.move_on_after(limits.STALL_S) as patience:
                    await self._stream.send_all(memoryview(data)[start : start + _PIECE_BYTES])
                if patience.cancelled_caught:
                    self.drop()
                    raise trio.BrokenResourceError("the reader has stopped reading")

    async def send_eof(self) -> None:
        if isinstance(self._stream, trio.SocketStream):  # TLS says its own goodbye when it is closed.
            await self._stream.send_eof()

    async def turn_away(self, reply: bytes) -> None:
        """To close with the request unread would reset the connection, and lose the reply."""
        if not self.is_encrypted:
            await self._stream.send_all(reply)
            await self.send_eof()
            while await self.receive_some():
                pass
        elif await self.receive_some():
            await self._stream.send_all(reply)
            await cast(SecureStream, self._stream).linger()

    def drop(self) -> None:
        self.life.cancel()
        self._close()  # Hypercorn shields its sends from cancellation.

    async def aclose(self) -> None:
        self.drop()

    async def drop_when_cancelled(self) -> None:
        try:
            await trio.sleep_forever()
        finally:
            self.drop()
