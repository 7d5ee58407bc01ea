"""The HTTP port. Until somebody connects, this is all of the gateway that is loaded."""

import importlib
import logging
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypeAlias

import trio

if TYPE_CHECKING:
    from logbroker.tools.http.server import Server

logger = logging.getLogger(__name__)

MAX_CONNECTIONS = 2048
TO_PLAIN_HTTP = (
    b"HTTP/1.1 400 \r\nconnection: close\r\ncontent-type: application/json\r\ncontent-length: 75\r\n\r\n"
    b'{"error":"bad_request","message":"this port speaks only TLS; use https://"}'
)
DESCRIPTORS_PER_CONNECTION = 3
"""Its own, and two to brokers."""
_DRAIN_S = 5
_ACCEPT_PAUSE_S = 0.1


class HttpConfig(NamedTuple):
    host: str
    port: int
    is_default: bool
    """Nobody asked for this address, so the broker may do without it."""
    origins: frozenset[str]
    hosts: frozenset[str]
    needs_login: bool = False


class Visitor(Protocol):
    """A user who has logged in. Two are equal if they have the same name, password and address."""

    @property
    def user(self) -> str: ...

    def is_current(self) -> bool:
        """Whether the user still has that password."""

    async def dial(self, host: str, port: int) -> trio.abc.Stream:
        """To any broker of the cluster, logged in as this user. Raises OSError."""


CheckPassword: TypeAlias = Callable[[str, bytes, str], Awaitable[Visitor | None]]
"""Takes a name, a password and the caller's address. It slows and logs failures, and may raise KafkaError."""


class LocalBroker(NamedTuple):
    advertised: tuple[str, int]
    dial: Callable[[str, int], Awaitable[trio.abc.Stream]]
    """To any broker of the cluster, with no login."""
    revision: Callable[[], int]
    """Of its view of the metadata."""
    certificate_expires_s: Callable[[], float | None] = lambda: None
    check_password: CheckPassword | None = None


def connection_limit(descriptors: int) -> int:
    return max(4, min(MAX_CONNECTIONS, descriptors // 16))


class Door:
    """It opens before the broker has started and closes after it has stopped, so that health checks see both."""

    def __init__(self, config: HttpConfig, listeners: Sequence[trio.abc.Listener[trio.abc.Stream]], limit: int) -> None:
        self._config = config
        self._listeners = listeners
        self._limit = limit
        self._broker: LocalBroker | None = None
        self._server: Server | None = None
        self._is_stopping = False
        self._loading = trio.Lock()

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            for listener in self._listeners:
                nursery.start_soon(self._accept, listener, nursery)

    def admit(self, broker: LocalBroker) -> None:
        self._broker = broker
        if self._server:
            self._server.gateway.attach(broker)

    async def drain(self) -> None:
        """Ends the streams and long polls, refuses new requests, and gives the rest a moment to finish."""
        self._is_stopping = True
        if self._server:
            with trio.move_on_after(_DRAIN_S):
                await self._server.gateway.drain()

    async def _accept(self, listener: trio.abc.Listener[trio.abc.Stream], nursery: trio.Nursery) -> None:
        async with listener:
            while True:
                try:
                    stream = await listener.accept()
                except OSError:  # Out of descriptors or memory, for now.
                    await trio.sleep(_ACCEPT_PAUSE_S)
                    continue
                try:
                    (self._server or await self._load(nursery)).take(stream)
                except Exception:
                    logger.exception("cannot serve HTTP")
                    await trio.aclose_forcefully(stream)

    async def _load(self, nursery: trio.Nursery) -> "Server":
        async with self._loading:
            if self._server is None:
                module = await trio.to_thread.run_sync(importlib.import_module, "logbroker.tools.http.server")
                server: Server = module.Server(self._config, self._limit, nursery)
                if self._is_stopping:
                    server.gateway.is_stopping = True
                elif self._broker:
                    server.gateway.attach(self._broker)
                self._server = server
            return self._server
