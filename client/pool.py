"""The client's connections, and the time limits on using them."""

import math
from collections import defaultdict
from contextlib import suppress

import trio

from logbroker.client.connection import WANTS_LOGIN, Address, Connection, Dial, NotSentError
from logbroker.client.errors import LogbrokerError, LoginError, UnavailableError
from logbroker.client.login import Credentials
from logbroker.wire.schema import Request, ResponseT

CONNECT_TIMEOUT_S = 10.0
REQUEST_TIMEOUT_S = 30.0
MAX_IDLE_CONNECTIONS = 8
MAX_THROTTLE_S = 300.0
_ASK_WHY_S = 2.0


class Pool:
    """Each request has a connection to itself while it lasts. So a parked fetch delays nothing, and a cancelled
    request costs only its connection.

    A broker that throttles a request ignores its connection for a while. Requests of that kind wait as long, and
    others, such as heartbeats, take another connection.
    """

    def __init__(self, dial: Dial, client_id: str, timeout_s: float, credentials: Credentials | None = None) -> None:
        self.request_timeout_s = min(timeout_s, REQUEST_TIMEOUT_S)
        self._connect_timeout_s = min(timeout_s, CONNECT_TIMEOUT_S)
        self._dial = dial
        self._credentials = credentials
        self._client_id = client_id
        self._idle: defaultdict[Address, dict[Connection, float]] = defaultdict(dict)
        """Each with the time until which it is muted."""
        self._throttled_until: dict[tuple[Address, type], float] = {}
        self._closed = False

    async def close(self) -> None:
        self._closed = True
        for address in list(self._idle):
            await self._drop_idle(address)

    async def call(self, address: Address, request: Request[ResponseT], wait_s: float = 0) -> ResponseT:
        """One attempt. `wait_s` is how long the broker may rightly hold the request."""
        if self._throttled_until:
            await self.sit_out_throttle(address, type(request))
        if self._closed:
            raise trio.ClosedResourceError("the client's `async with` block has ended")
        idle = self._idle[address]
        connection = _take_unmuted(idle) or await self.connect(address)
        try:
            with trio.move_on_after(self.request_timeout_s + wait_s) as waiting:
                response = await connection.call(request)
            if waiting.cancelled_caught:
                raise UnavailableError(f"{address} did not answer within {self.request_timeout_s + wait_s:g} s")
        except BaseException as error:
            await connection.close()
            if isinstance(error, UnavailableError):
                await self._drop_idle(address)  # They are most likely dead too.
                is_explained = connection.has_been_served or waiting.cancelled_caught
                if not is_explained and await self._wants_login(address):
                    raise LoginError(f"the broker at {address} {WANTS_LOGIN}") from None
            raise
        muted_until = -math.inf
        if (throttle_ms := getattr(response, "throttle_time_ms", 0)) > 0:
            muted_until = trio.current_time() + throttle_ms / 1000
            kind, resume_at = (address, type(request)), min(muted_until, trio.current_time() + MAX_THROTTLE_S)
            self._throttled_until[kind] = max(resume_at, self._throttled_until.get(kind, resume_at))
        if self._closed or len(idle) >= MAX_IDLE_CONNECTIONS:
            await connection.close()
        else:
            idle[connection] = muted_until
        return response

    async def sit_out_throttle(self, address: Address, kind: type) -> None:
        """Returns with no checkpoint if the broker has not throttled this kind of request."""
        while (until := self._throttled_until.get((address, kind))) is not None:
            if until <= trio.current_time():
                del self._throttled_until[address, kind]
            else:
                await trio.sleep_until(until)

    async def connect(self, address: Address) -> Connection:
        """A new one, which the caller closes."""
        with trio.move_on_after(self._connect_timeout_s):
            return await Connection.open(self._dial, address, self._client_id, self._credentials)
        raise NotSentError(f"{address} did not answer within {self._connect_timeout_s:g} s")

    async def _wants_login(self, address: Address) -> bool:
        """One that does just hangs up on a request, and asking first would cost every other client a round trip."""
        with trio.move_on_after(_ASK_WHY_S), suppress(LogbrokerError):
            connection = await self.connect(address)
            try:
                return await connection.wants_login()
            finally:
                await connection.close()
        return False

    async def _drop_idle(self, address: Address) -> None:
        while self._idle[address]:
            await self._idle[address].popitem()[0].close()


def _take_unmuted(idle: dict[Connection, float]) -> Connection | None:
    now = trio.current_time()
    for connection in reversed(idle):
        if idle[connection] <= now:
            del idle[connection]
            return connection
    return None
