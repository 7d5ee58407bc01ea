"""What the routes share: their way to the broker, and whether it is serving."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import trio
from starlette.requests import HTTPConnection

from logbroker.client.client import Client, open_client
from logbroker.tools.http import limits
from logbroker.tools.http.backend import CLIENT_ID, Backend
from logbroker.tools.http.door import LocalBroker
from logbroker.tools.http.errors import HttpError, refused, stopping
from logbroker.tools.http.line import Line
from logbroker.tools.http.seats import Seats

logger = logging.getLogger(__name__)

_REOPEN_S = 0.5


class Gateway:
    def __init__(self, nursery: trio.Nursery, max_connections: int) -> None:
        self.is_stopping = False
        self._nursery = nursery
        self._max_connections = max_connections
        self._parts: tuple[Client, Backend] | None = None
        self._attached: trio.Event | None = None
        self._requests = 0
        self._idle = trio.lowlevel.ParkingLot()
        self._waits: set[trio.CancelScope] = set()
        self._long_waits = Seats(int(max_connections * limits.WAITING_SHARE))

    def attach(self, broker: LocalBroker) -> None:
        self._attached = trio.Event()
        backend = Backend(broker, self._nursery, self._max_connections)
        self._nursery.start_soon(self._keep_client, backend, self._attached)

    async def drain(self) -> None:
        self.is_stopping = True
        for wait in self._waits:
            wait.cancel()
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

    @contextmanager
    def waiting(self, request: HTTPConnection, is_long: bool = True) -> Iterator[None]:
        """For a stream or a poll, which is cut short when the broker stops.

        Long ones cannot take every connection, and they end once their caller closes even half of its own.
        """
        if self.is_stopping:
            raise stopping()
        line: Line = request.state.line
        if is_long:
            if not self._long_waits.take(line):
                raise refused("overload", "this broker has all the streams and long polls that it can take")
            line.reply_settled.set()
        with trio.CancelScope() as wait:
            self._waits.add(wait)
            try:
                yield
            finally:
                self._waits.remove(wait)
                self._long_waits.leave(line)

    async def settle(self) -> None:
        """The very first request may be ahead of the client."""
        if self._attached is not None and not self._attached.is_set():
            await self._attached.wait()

    def parts(self) -> tuple[Client, Backend]:
        if self.is_stopping:
            raise stopping()
        if self._parts is None:
            raise HttpError(503, "starting", "this broker is recovering its logs, or waiting for etcd", retry_after_s=1)
        return self._parts

    async def _keep_client(self, backend: Backend, attached: trio.Event) -> None:
        while not self.is_stopping:
            try:
                async with open_client(str(backend.address), backend.dial, CLIENT_ID, limits.BROKER_S) as client:
                    self._parts = client, backend
                    attached.set()
                    await trio.sleep_forever()
            except Exception:
                logger.exception("the HTTP routes lost their client")
            self._parts = None
            attached.set()
            await trio.sleep(_REOPEN_S)
        attached.set()


def gateway_of(request: HTTPConnection) -> Gateway:
    gateway: Gateway = request.app.state.gateway
    return gateway


def client_of(request: HTTPConnection) -> Client:
    """Raises a 503 while the broker starts or stops, as does `backend_of`."""
    return gateway_of(request).parts()[0]


def backend_of(request: HTTPConnection) -> Backend:
    return gateway_of(request).parts()[1]
