"""What the routes share: their way to the broker, and whether it is serving."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

import trio
from starlette.requests import HTTPConnection
from starlette.types import Scope

from logbroker.client.client import Client
from logbroker.tools.http import limits
from logbroker.tools.http.backend import Backend, Commons
from logbroker.tools.http.door import LocalBroker, Visitor
from logbroker.tools.http.errors import as_http_error, refused, starting, stopping
from logbroker.tools.http.line import Line
from logbroker.tools.http.seats import Seats
from logbroker.tools.http.visits import Visits

_VISITOR, _PARTS = "logbroker.visitor", "logbroker.parts"


class Gateway:
    def __init__(self, nursery: trio.Nursery, max_connections: int) -> None:
        self.is_stopping = False
        self._nursery = nursery
        self._max_connections = max_connections
        self._commons: Commons | None = None
        self._visits: Visits | None = None
        self._requests = 0
        self._idle = trio.lowlevel.ParkingLot()
        self._waits: set[trio.CancelScope] = set()
        self._long_waits = Seats(int(max_connections * limits.WAITING_SHARE))

    def attach(self, broker: LocalBroker) -> None:
        self._commons = Commons(broker, self._nursery, self._max_connections)
        self._visits = Visits(self._commons, self._nursery, max_idle=self._max_connections // 8 + 1)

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

    def commons(self) -> Commons:
        """Raises a 503 while the broker starts or stops."""
        if self.is_stopping:
            raise stopping()
        if self._commons is None:
            raise starting()
        return self._commons

    @asynccontextmanager
    async def hosting(self, scope: Scope, visitor: Visitor | None) -> AsyncIterator[None]:
        """Gives the request its way to the brokers, for `client_of` and `backend_of`."""
        scope[_VISITOR] = visitor
        if self._visits is None or self.is_stopping:
            yield
            return
        async with self._visits.of(visitor) as scope[_PARTS]:
            yield


def gateway_of(request: HTTPConnection) -> Gateway:
    gateway: Gateway = request.app.state.gateway
    return gateway


def visitor_of(request: HTTPConnection) -> Visitor | None:
    visitor: Visitor | None = request.scope[_VISITOR]
    return visitor


def client_of(request: HTTPConnection) -> Client:
    """It acts as the caller. Raises a 503 while the broker starts or stops, as does `backend_of`."""
    return _parts_of(request)[0]


def backend_of(request: HTTPConnection) -> Backend:
    return _parts_of(request)[1]


def _parts_of(request: HTTPConnection) -> tuple[Client, Backend]:
    gateway_of(request).commons()
    parts: tuple[Client, Backend] | Exception = request.scope.get(_PARTS) or starting()
    if isinstance(parts, Exception):
        raise as_http_error(parts)
    return parts
