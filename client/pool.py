"""The client's connections, and the time limits on using them."""

from collections import defaultdict

import trio

from logbroker.client.connection import Address, Connection, Dial, NotSentError
from logbroker.client.errors import UnavailableError
from logbroker.wire.schema import Request, ResponseT

CONNECT_TIMEOUT_S = 10.0
REQUEST_TIMEOUT_S = 30.0
MAX_IDLE_CONNECTIONS = 4


class Pool:
    """Each request has a connection to itself while it lasts. So a parked fetch delays nothing, and a cancelled
    request costs only its connection.
    """

    def __init__(self, dial: Dial, client_id: str, timeout_s: float) -> None:
        self.request_timeout_s = min(timeout_s, REQUEST_TIMEOUT_S)
        self._connect_timeout_s = min(timeout_s, CONNECT_TIMEOUT_S)
        self._dial = dial
        self._client_id = client_id
        self._idle: defaultdict[Address, list[Connection]] = defaultdict(list)
        self._closed = False

    async def close(self) -> None:
        self._closed = True
        for address in list(self._idle):
            await self._drop_idle(address)

    async def call(self, address: Address, request: Request[ResponseT], wait_s: float = 0) -> ResponseT:
        """One attempt. `wait_s` is how long the broker may rightly hold the request."""
        if self._closed:
            raise trio.ClosedResourceError("the client's `async with` block has ended")
        idle = self._idle[address]
        connection = idle.pop() if idle else await self.connect(address)
        try:
            with trio.move_on_after(self.request_timeout_s + wait_s) as waiting:
                response = await connection.call(request)
            if waiting.cancelled_caught:
                raise UnavailableError(f"{address} did not answer within {self.request_timeout_s + wait_s:g} s")
        except BaseException as error:
            await connection.close()
            if isinstance(error, UnavailableError):
                await self._drop_idle(address)  # They are most likely dead too.
            raise
        if self._closed or len(idle) >= MAX_IDLE_CONNECTIONS:
            await connection.close()
        else:
            idle.append(connection)
        return response

    async def connect(self, address: Address) -> Connection:
        """A new one, which the caller closes."""
        with trio.move_on_after(self._connect_timeout_s):
            return await Connection.open(self._dial, address, self._client_id)
        raise NotSentError(f"{address} did not answer within {self._connect_timeout_s:g} s")

    async def _drop_idle(self, address: Address) -> None:
        while self._idle[address]:
            await self._idle[address].pop().close()
