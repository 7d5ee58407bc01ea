"""The network seam, and the real one."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import trio


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class Bound(NamedTuple):
    listeners: Sequence[trio.abc.Listener[trio.abc.Stream]]
    port: int


class Network(Protocol):
    async def listen(self, address: Address) -> Bound:
        """Port 0 picks a free one. Raises OSError."""

    async def connect(self, host: str, port: int) -> trio.abc.Stream:
        """Raises ConnectionRefusedError only if nothing listens there, and otherwise any OSError."""


class TcpNetwork:
    async def listen(self, address: Address) -> Bound:
        listeners = await trio.open_tcp_listeners(address.port, host=address.host)
        port = listeners[0].socket.getsockname()[1]
        if address.port == 0 and len(listeners) > 1:
            # A name such as localhost has several addresses, and each was given a different port.
            for listener in listeners:
                await listener.aclose()
            return await self.listen(Address(address.host, port))
        return Bound(listeners, port)

    async def connect(self, host: str, port: int) -> trio.abc.Stream:
        try:
            return await trio.open_tcp_stream(host, port)
        except OSError as error:
            attempts = error.__cause__
            if isinstance(attempts, BaseExceptionGroup) and attempts.split(ConnectionRefusedError)[1] is None:
                raise ConnectionRefusedError(*error.args) from error
            raise


class Inside(trio.abc.Listener[trio.abc.Stream]):
    """Connections from the broker's own process. They cross no network, and so need no TLS."""

    def __init__(self) -> None:
        self._offer, self._offered = trio.open_memory_channel[trio.SocketStream](0)

    async def connect(self) -> trio.SocketStream:
        ours, theirs = trio.socket.socketpair()
        try:
            await self._offer.send(trio.SocketStream(theirs))
        except BaseException as error:
            ours.close()
            theirs.close()
            if isinstance(error, trio.BrokenResourceError):
                raise ConnectionRefusedError("the broker is stopping") from None
            raise
        return trio.SocketStream(ours)

    async def accept(self) -> trio.abc.Stream:
        return await self._offered.receive()

    async def aclose(self) -> None:
        await self._offered.aclose()
