"""The accepting end of a TLS connection.

OpenSSL works on the socket itself. `trio.SSLStream` would keep two buffers for each connection, as large as they have
ever been, and would not send the alert that tells a refused client why.
"""

import os
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol, TypeVar

import trio

from logbroker.client.tls import explain
from logbroker.wire.schema import Buffer

T = TypeVar("T")

HANDSHAKE_S = 10
_LINGER_S = 1
_TURN_BYTES = 256 * 2**10
_RECEIVE_BYTES = 2**14
_HANDSHAKE_RECORD = b"\x16"


class Porter(Protocol):
    turn: trio.Lock
    """Held for each step of a handshake, so that a crowd of them costs the event loop only one in each round."""

    def complain(self, host: str, text: str) -> None: ...


class TlsStream(trio.abc.Stream):
    """The first receive shakes hands, and a failure there reads as a hang-up. Cancelling a receive loses nothing.

    It takes over `plain`'s socket, and raises OSError if that has been reset already. A caller that does not speak TLS
    is sent `to_plain`.
    """

    def __init__(self, plain: trio.SocketStream, context: ssl.SSLContext, porter: Porter, to_plain: bytes) -> None:
        with socket.socket(fileno=plain.socket.detach()) as taken:
            taken.setblocking(False)
            self.host: str = taken.getpeername()[0]
            self.socket = context.wrap_socket(taken, server_side=True, do_handshake_on_connect=False)
        self._porter = porter
        self._to_plain = to_plain
        self._handshake_ends: float | None = trio.current_time() + HANDSHAKE_S
        self._has_begun = self._has_failed = self._is_drained = False
        self._writable = trio.Lock()  # TLS may have to write in order to read.

    async def receive_into(self, target: memoryview) -> int:
        """0 once the other end has hung up."""
        if self._handshake_ends is not None and not await self._shake_hands(self._handshake_ends):
            return 0
        try:
            if self._is_drained:
                await trio.lowlevel.wait_readable(self._open())
            else:
                await trio.lowlevel.checkpoint()
            self._is_drained = False
            filled = await self._retrying(lambda: self.socket.recv_into(target))
        except OSError:
            return 0
        try:  # One record comes at a time, and more may be there.
            while 0 < filled < min(len(target), _TURN_BYTES) and (more := self.socket.recv_into(target[filled:])):
                filled += more
        except OSError as error:  # Any other comes again with the next call.
            self._is_drained = isinstance(error, ssl.SSLWantReadError)
        return filled

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        target = memoryview(bytearray(min(max_bytes or _RECEIVE_BYTES, _RECEIVE_BYTES)))
        return bytes(target[: await self.receive_into(target)])

    async def send_all(self, data: Buffer) -> None:
        """Not a checkpoint for a little that the socket takes at once."""
        rest, yield_in = memoryview(data), _TURN_BYTES
        try:
            while rest:
                sent = await self._retrying(lambda: self.socket.send(rest[:_TURN_BYTES]))  # noqa: B023 - called at once.
                rest = rest[sent:]
                if (yield_in := yield_in - sent) <= 0:
                    yield_in = _TURN_BYTES
                    await trio.lowlevel.checkpoint()
        except OSError as error:
            raise trio.BrokenResourceError("the TLS connection broke") from error

    async def wait_send_all_might_not_block(self) -> None:
        async with self._writable:
            await trio.lowlevel.wait_writable(self._open())

    async def linger(self) -> None:
        """Closing a socket that has unread bytes resets it, which throws away what is still on its way out."""
        with suppress(OSError), trio.move_on_after(_LINGER_S):
            if os.read(self.socket.fileno(), 1):
                self._say_goodbye()
                socket.socket.shutdown(self.socket, socket.SHUT_WR)
                while True:
                    await trio.lowlevel.wait_readable(self._open())
                    if not os.read(self.socket.fileno(), _TURN_BYTES):
                        return

    def close(self) -> None:
        if self.socket.fileno() >= 0:
            trio.lowlevel.notify_closing(self.socket)
            self._say_goodbye()
            self.socket.close()

    async def aclose(self) -> None:
        self.close()
        await trio.lowlevel.checkpoint()

    def _say_goodbye(self) -> None:
        if self._handshake_ends is None and not self._has_failed:
            self._has_failed = True  # A goodbye that is answered turns the socket into a plain one.
            with suppress(OSError):
                self.socket.unwrap()

    def _open(self) -> ssl.SSLSocket:
        if self.socket.fileno() < 0:
            raise trio.ClosedResourceError("the TLS connection is closed")
        return self.socket

    async def _retrying(self, step: Callable[[], T]) -> T:
        while True:
            if self._has_failed:
                raise trio.ClosedResourceError("the TLS connection is closed")
            try:
                return step()
            except ssl.SSLWantReadError:
                await trio.lowlevel.wait_readable(self._open())
            except ssl.SSLWantWriteError:
                await self.wait_send_all_might_not_block()

    async def _shake_hands(self, deadline: float) -> bool:
        if self._has_failed:
            return False
        complaint = None
        with trio.move_on_at(deadline) as patience:
            try:
                if await self._opens_with_tls():
                    await self._take_steps()
                    self._handshake_ends = None
                    if self.socket.context.verify_mode == ssl.CERT_OPTIONAL and not self.socket.getpeercert(True):
                        self._porter.complain(self.host, "showed no certificate, and is let in while that is optional")
                    return True
                complaint = "it does not speak TLS"
                os.write(self.socket.fileno(), self._to_plain)
            except OSError as error:
                if isinstance(error, ssl.SSLError) and not isinstance(error, ssl.SSLEOFError | ssl.SSLSyscallError):
                    complaint = explain(error)
                elif self._has_begun:
                    complaint = "it hung up during the handshake; it may not trust this broker's certificate"
        self._has_failed = True
        if patience.cancelled_caught and self._has_begun:
            complaint = f"its handshake took over {HANDSHAKE_S} s"
        if complaint:
            self._porter.complain(self.host, f"is refused: {complaint}")
            await self.linger()
        return False

    async def _opens_with_tls(self) -> bool:
        """Raises OSError for a caller that says nothing at all, such as a load balancer's check."""
        while not self._has_begun:
            await trio.lowlevel.wait_readable(self._open())
            with suppress(BlockingIOError):
                if not (first := socket.socket.recv(self.socket, 1, socket.MSG_PEEK)):
                    raise ConnectionResetError
                if first != _HANDSHAKE_RECORD:
                    return False
                self._has_begun = True
        return True

    async def _take_steps(self) -> None:
        while True:
            try:
                async with self._porter.turn:
                    return self._open().do_handshake()
            except ssl.SSLWantReadError:
                await trio.lowlevel.wait_readable(self._open())
            except ssl.SSLWantWriteError:
                await self.wait_send_all_might_not_block()
