"""What the routes share: their way to the broker, and whether it is serving."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import trio
from starlette.requests import HTTPConnection

from logbroker.client.client import Client, open_client
from logbroker.client.connection import Address
from logbroker.tools.http import limits
from logbroker.tools.http.door import LocalBroker
from logbroker.tools.http.errors import HttpError

logger = logging.getLogger(__name__)

CLIENT_ID = "logbroker-http"
_LOOPBACK_FOR = {"0.0.0.0": "127.0.0.1", "::": "::1"}
_REOPEN_S = 0.5


class Gateway:
    def __init__(self, nursery: trio.Nursery, max_connections: int) -> None:
        self.stopping = trio.Event()
        self.broker: LocalBroker | None = None
        self._nursery = nursery
        self._client: Client | None = None
        self._attached = trio.Event()
        self._requests = 0
        self._idle = trio.lowlevel.ParkingLot()

    def attach(self, broker: LocalBroker) -> None:
        self.broker = broker
        self._nursery.start_soon(self._keep_client, broker)

    async def drain(self) -> None:
        self.stopping.set()
        while self._requests:
            await self._idle.park()

    @contextmanager
    def serving(self) -> Iterator[None]:
        self._requests += 1
        try:
            yield
        finally:
            self._requests -= 1
            if not self._requests:
                self._idle.unpark_all()

    async def settle(self) -> None:
        """The very first request may be ahead of the client."""
        if self.broker and not self._attached.is_set():
            await self._attached.wait()

    @property
    def client(self) -> Client:
        if self.stopping.is_set():
            raise HttpError(503, "stopping", "this broker is stopping", retry_after_s=1)
        if self._client is None:
            raise HttpError(503, "starting", "this broker is recovering its logs, or waiting for etcd", retry_after_s=1)
        return self._client

    async def _dial(self, host: str, port: int) -> trio.abc.Stream:
        """The advertised address may lead here only from outside."""
        if self.broker and (host, port) == self.broker.advertised:
            host, port = _LOOPBACK_FOR.get(self.broker.listening[0], self.broker.listening[0]), self.broker.listening[1]
        return await trio.open_tcp_stream(host, port)

    async def _keep_client(self, broker: LocalBroker) -> None:
        while not self.stopping.is_set():
            try:
                async with open_client(str(Address(*broker.advertised)), self._dial, CLIENT_ID, limits.BROKER_S) as lb:
                    self._client = lb
                    self._attached.set()
                    await trio.sleep_forever()
            except Exception:
                logger.exception("the HTTP routes lost their client")
            self._client = None
            self._attached.set()
            await trio.sleep(_REOPEN_S)


def gateway_of(request: HTTPConnection) -> Gateway:
    gateway: Gateway = request.app.state.gateway
    return gateway


def client_of(request: HTTPConnection) -> Client:
    """Raises a 503 while the broker starts or stops."""
    return gateway_of(request).client
