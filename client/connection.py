"""One connection to one broker, carrying one request at a time."""

import math
import os
import ssl
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, TypeAlias

import trio

from logbroker.client.errors import BrokerError, LoginError, UnavailableError, check, refusal
from logbroker.client.login import Credentials
from logbroker.client.tls import FAILED, explain
from logbroker.wire import scram
from logbroker.wire.codec import MalformedMessage
from logbroker.wire.errors import ErrorCode
from logbroker.wire.frames import SIZE, read_response, write_request
from logbroker.wire.messages.cluster import ApiVersionsRequest, MetadataRequest
from logbroker.wire.messages.consumer_groups import ConsumerGroupHeartbeatRequest
from logbroker.wire.messages.groups import FindCoordinatorRequest
from logbroker.wire.messages.logins import SaslAuthenticateRequest, SaslHandshakeRequest
from logbroker.wire.messages.offsets import OffsetCommitRequest, OffsetFetchRequest
from logbroker.wire.messages.produce import ProduceRequest
from logbroker.wire.schema import Request, ResponseT

Dial: TypeAlias = Callable[[str, int], Awaitable[trio.abc.Stream]]
"""Opens a stream to a host and port, or raises OSError. It is the client's only way to the network."""

DEFAULT_PORT = 9092
MAX_RESPONSE_BYTES = 256 * 2**20
MAY_WANT_TLS = "; it may speak only TLS"
HAS_NO_LOGINS = "the broker has no logins"
WANTS_LOGIN = "wants a user and password"
_LOG_IN_AGAIN_AFTER = 0.8
"""Of the lifetime that the broker gives a session."""
_RECEIVE_BYTES = 256 * 2**10

# Where we use fewer versions than are declared: the others lack a field we rely on, or have another shape.
_SPOKEN: dict[type, tuple[int, int]] = {
    MetadataRequest: (4, MetadataRequest.api.newest),
    ProduceRequest: (3, 12),
    FindCoordinatorRequest: (0, 3),
    ConsumerGroupHeartbeatRequest: (1, 1),
    OffsetCommitRequest: (2, 10),
    OffsetFetchRequest: (2, 7),
    SaslHandshakeRequest: (1, 1),
}


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def parse_addresses(text: str) -> list[Address]:
    """Reads `host:port,host:port`. The port may be left out, and an IPv6 host goes in brackets."""
    if "@" in text:  # It is not quoted, and is looked at whole as a password may hold a comma.
        raise ValueError("a broker's address has no user or password in it; those are settings of their own")
    addresses = []
    for item in map(str.strip, text.split(",")):
        host, colon, port = item.rpartition(":")
        if not colon or item.endswith("]"):
            host, port = item, str(DEFAULT_PORT)
        bracketed = host.startswith("[") and host.endswith("]")
        if not host or "/" in host or (":" in host and not bracketed) or not port.isdecimal() or int(port) > 65535:
            raise ValueError(f"{item!r} is not a broker's address, which looks like 127.0.0.1:9092")
        addresses.append(Address(host.strip("[]"), int(port)))
    return addresses


class NotSentError(UnavailableError):
    """The request never left, so it had no effect."""


NOT_SENT = NotSentError, LoginError


class _TryAnother(LoginError):
    """The broker has hung up, but a mechanism among those `offered` may yet work."""

    def __init__(self, message: str, offered: list[str]) -> None:
        super().__init__(message)
        self.offered = offered


class Connection:
    """After any exception, a cancellation included, it is in an unknown state and must be closed."""

    def __init__(self, stream: trio.abc.Stream, address: Address, client_id: str) -> None:
        self._stream = stream
        self._address = address
        self._client_id = client_id
        self._correlation_id = self._answers = 0
        self._offered: dict[int, tuple[int, int]] = {}
        self._login: tuple[Credentials, str] | None = None
        self._login_due = math.inf

    @classmethod
    async def open(
        cls, dial: Dial, address: Address, client_id: str, credentials: Credentials | None = None
    ) -> "Connection":
        """Raises NotSentError, or LoginError once each mechanism has failed."""
        if credentials is None:
            return await cls._greet(dial, address, client_id)
        untried, refusals = list(credentials.mechanisms), []
        while untried:
            connection, mechanism = await cls._greet(dial, address, client_id), untried.pop(0)
            try:
                await connection._log_in(credentials, mechanism)
                return connection
            except BaseException as error:
                await connection.close()
                if isinstance(error, UnavailableError):
                    raise NotSentError(str(error)) from error
                if not isinstance(error, _TryAnother):
                    raise
                # The password itself is sent only under TLS, and to a broker that takes nothing better.
                is_last_resort = mechanism != scram.PLAIN and not scram.BY_NAME.keys() & error.offered
                if is_last_resort and isinstance(connection._stream, trio.SSLStream):
                    untried.append(scram.PLAIN)
                untried = [each for each in untried if each in error.offered]
                refusals.append(str(error))
        raise LoginError(refusals[-1])

    @classmethod
    async def _greet(cls, dial: Dial, address: Address, client_id: str) -> "Connection":
        try:
            connection = cls(await dial(*address), address, client_id)
        except (OSError, UnicodeError) as error:
            raise NotSentError(f"cannot reach {address}: {_reason(error)}") from error
        try:
            # Every broker answers version 0, and the later ones add nothing that we use.
            reply = await connection._exchange(ApiVersionsRequest(), 0)
            check(reply.error_code, f"broker {address}")
        except BaseException as error:
            await connection.close()
            if isinstance(error, UnavailableError):
                may_want_tls = not isinstance(connection._stream, trio.SSLStream)
                raise NotSentError(f"{error}{MAY_WANT_TLS * may_want_tls}") from error
            raise
        connection._offered = {api.api_key: (api.min_version, api.max_version) for api in reply.api_keys}
        return connection

    async def call(self, request: Request[ResponseT]) -> ResponseT:
        if self._login and trio.current_time() >= self._login_due:
            await self._log_in(*self._login)
        return await self._exchange(request, self._version_for(request))

    @property
    def has_been_served(self) -> bool:
        """Whether the broker has answered anything since ApiVersions."""
        return self._answers > 1

    async def wants_login(self) -> bool:
        """Asks for no mechanism at all, to which a broker with logins answers with those that it has."""
        return bool((await self.call(SaslHandshakeRequest())).mechanisms)

    async def _log_in(self, credentials: Credentials, mechanism: str) -> None:
        began, who = trio.current_time(), f"cannot log in to {self._address} as {credentials.user}"
        self._login = None

        async def say(token: bytes) -> bytes:
            reply = await self.call(SaslAuthenticateRequest(token))
            if reply.error_code and (error := refusal(reply.error_code, who, reply.error_message)).retriable:
                raise UnavailableError(str(error))
            if reply.error_code:
                raise _TryAnother(f"{who}: wrong user name or password", offered)
            lifetime_s = reply.session_lifetime_ms / 1000
            self._login_due = began + lifetime_s * _LOG_IN_AGAIN_AFTER if lifetime_s > 0 else math.inf
            return reply.auth_bytes

        handshake = await self.call(SaslHandshakeRequest(mechanism))
        if not (offered := handshake.mechanisms):
            raise LoginError(f"{who}: {HAS_NO_LOGINS}")
        if handshake.error_code:
            raise _TryAnother(f"{who}: it takes only {', '.join(offered)[:200]}", offered)
        try:
            await credentials.prove(mechanism, say)
        except scram.BadToken as error:
            raise LoginError(f"{who}, and it may not be the broker it claims to be: {error}") from None
        self._login = credentials, mechanism

    async def close(self) -> None:
        with trio.CancelScope(shield=True):
            await trio.aclose_forcefully(self._stream)

    def _version_for(self, request: Request[Any]) -> int:
        oldest, newest = _SPOKEN.get(type(request), (request.api.oldest, request.api.newest))
        their_oldest, their_newest = self._offered.get(request.api.key, (0, -1))
        if (version := min(newest, their_newest)) < max(oldest, their_oldest):
            name = type(request).__name__.removesuffix("Request")
            message = f"broker {self._address} does not take {name} in versions {oldest} to {newest}"
            raise BrokerError(ErrorCode.UNSUPPORTED_VERSION, message)
        return version

    async def _exchange(self, request: Request[ResponseT], version: int) -> ResponseT:
        self._correlation_id = (self._correlation_id + 1) % 2**31
        try:
            await self._stream.send_all(write_request(request, version, self._correlation_id, self._client_id))
            correlation_id, response = read_response(type(request), version, await self._receive_frame())
            if correlation_id != self._correlation_id:
                raise MalformedMessage("it answers another request")
        except trio.BrokenResourceError as error:
            raise UnavailableError(f"lost the connection to {self._address}: {_reason(error)}") from error
        except MalformedMessage as error:
            raise UnavailableError(f"the reply from {self._address} is not Kafka's protocol: {error}") from error
        self._answers += 1
        return response

    async def _receive_frame(self) -> memoryview:
        frame, size = bytearray(), None
        while size is None or len(frame) < SIZE.size + size:
            if not (received := await self._stream.receive_some(_RECEIVE_BYTES)):
                raise trio.BrokenResourceError("the other end closed it")
            frame += received
            if size is None and len(frame) >= SIZE.size:
                (size,) = SIZE.unpack_from(frame)
                if not 0 <= size <= MAX_RESPONSE_BYTES:
                    raise MalformedMessage(f"it starts with {bytes(frame[:8])!r}")
        if len(frame) > SIZE.size + size:
            raise MalformedMessage("it is longer than it says")
        return memoryview(frame)[SIZE.size :]


def _reason(error: BaseException) -> str:
    """The system's own words, from under trio's wrappers."""
    while inner := (error.exceptions[0] if isinstance(error, BaseExceptionGroup) else error.__cause__):
        error = inner
    if isinstance(error, ssl.SSLError):  # Under TLS 1.3, a refusal of our certificate comes after the handshake.
        return f"{FAILED}: {explain(error)}"
    if isinstance(error, OSError) and error.errno:
        return (os.strerror(error.errno) if error.errno > 0 else str(error.strerror)).lower()
    return str(error)
