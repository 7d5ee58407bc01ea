"""One client connection. Requests take effect in order and replies leave in order; only the waiting overlaps."""

import logging
import math
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import trio

from logbroker.server import table
from logbroker.server.admission.flow import Flow
from logbroker.server.admission.traffic import Traffic
from logbroker.server.call import Call, Disconnect, Later, Route
from logbroker.server.incoming import MAX_REQUEST_BYTES, FrameReader
from logbroker.server.link import Link
from logbroker.server.login.session import LOGIN_TIMEOUT_S, MAX_BYTES_BEFORE_LOGIN, Login
from logbroker.server.meters import Meters
from logbroker.server.outgoing import held_bytes, send_parts
from logbroker.wire.codec import MalformedMessage
from logbroker.wire.errors import KafkaError
from logbroker.wire.frames import SIZE, RequestHeader, read_request, read_request_header, write_response
from logbroker.wire.messages.logins import SaslAuthenticateRequest, SaslHandshakeRequest
from logbroker.wire.messages.produce import ProduceRequest
from logbroker.wire.schema import Message

logger = logging.getLogger(__name__)

IDLE_TIMEOUT_S = 600
MAX_UNANSWERED_REQUESTS = 256
MAX_UNANSWERED_BYTES = 32 * 2**20
_COUNT_REPLIES_FROM_BYTES = 16 * 1024


class _Reply(NamedTuple):
    route: Route
    version: int
    correlation_id: int
    request_bytes: int
    read_at: float
    outcome: Message | Later[Message]


class Connection:
    def __init__(
        self,
        link: Link,
        traffic: Traffic,
        flow: Flow,
        meters: Meters,
        login: Login,
        new_call: Callable[[str, int], Call],
    ) -> None:
        self.reading_ended = trio.Event()
        self._link = link
        self._frames = FrameReader(link, traffic.requests, flow.unmuted)
        self._unread = traffic.replies
        self._flow = flow
        self._meters = meters
        self._new_call = new_call
        self._client_id: str | None = None
        self._replies: deque[_Reply] = deque()
        self._unanswered_bytes = 0
        self._reply_queued = trio.lowlevel.ParkingLot()
        self._reply_sent = trio.lowlevel.ParkingLot()
        self._reading = trio.CancelScope()
        self._writing = trio.CancelScope()
        self._stopping = self._in_handler = self._awaiting_outcome = False
        self._active_at = trio.current_time()
        self._login = login
        self._is_revoked = False
        login.on_revoked = self._revoke
        if login.is_stranger:
            self._frames.max_bytes = MAX_BYTES_BEFORE_LOGIN
            self._writing.deadline = self._active_at + LOGIN_TIMEOUT_S

    def stop_reading(self) -> None:
        """Takes no more requests, and cuts none in half. The connection ends once those taken are answered."""
        self._stopping = True
        if not self._in_handler:
            self._reading.cancel()

    def close_if_idle(self) -> None:
        """Closes a connection on which we have waited too long for the client to write, or to read."""
        if trio.current_time() - self._active_at > IDLE_TIMEOUT_S and not (self._in_handler or self._awaiting_outcome):
            self._writing.cancel()

    async def run(self) -> None:
        try:
            await self._read_and_write()
        finally:
            self._login.close()

    def _revoke(self) -> None:
        """Nothing that is waiting is answered. One who changes their own password still hears that it worked."""
        self._report(Disconnect(f"user {self._login.user!r} was removed or has a new password"))
        self._is_revoked = True
        self.stop_reading()
        if self._replies or not self._in_handler:
            self._writing.cancel()

    async def _read_and_write(self) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._write_replies)
            try:
                with self._reading:
                    await self._read_requests()
            except Exception as error:
                self._report(error)
            finally:
                self._frames.release()
                self._flow.close()
                self.reading_ended.set()
                self._reply_queued.unpark()

    async def _read_requests(self) -> None:
        while not (self._stopping or self._login.has_failed):
            if (frame := await self._frames.next_frame()) is None:
                self._writing.cancel()
                return
            if self._login.is_guarded:
                await self._take_guarded(frame)
            else:
                await self._take(frame)
            del frame  # It may be large, and the next may be long in coming.

    async def _take_guarded(self, frame: memoryview) -> None:
        """The gate: as Kafka does, it hangs up on what comes before login, and does not parse it."""
        login = self._login
        if login.expects_bare_token:
            await self._take_bare_token(frame)
        else:
            route = table.route_for(read_request_header(frame))
            is_sasl = route.request_type in (SaslHandshakeRequest, SaslAuthenticateRequest)
            if not is_sasl and (objection := login.objection(route.rule.before_login)):
                raise Disconnect(f"it sent {route.request_type.__name__}, but {objection}")
            await self._take(frame)
        if not login.is_stranger:
            self._frames.max_bytes, self._writing.deadline = MAX_REQUEST_BYTES, math.inf

    async def _take_bare_token(self, frame: memoryview) -> None:
        """These have no header, and no way to tell of an error."""
        while self._replies:
            await self._reply_sent.park()
        self._in_handler = True
        with suppress(KafkaError):
            token = await self._login.step(bytes(frame))
            self._in_handler = False
            if not self._stopping:
                await self._link.send(SIZE.pack(len(token)) + token)

    async def _take(self, frame: memoryview) -> None:
        header = read_request_header(frame)
        self._client_id, read_at = header.client_id, trio.current_time()
        route = table.route_for(header)
        self._meters.requests[header.key] += 1
        while not self._has_room(route):
            await self._reply_sent.park()
        if self._flow.is_muted and route.metered:
            await self._flow.unmuted()
        self._in_handler = True
        version, outcome = await self._handle(route, header, frame)
        self._in_handler, self._active_at = False, trio.current_time()
        if outcome is not None and (not self._is_revoked or isinstance(outcome, Message)):
            self._replies.append(_Reply(route, version, header.correlation_id, len(frame), read_at, outcome))
            self._unanswered_bytes += len(frame)
            self._reply_queued.unpark()

    async def _handle(
        self, route: Route, header: RequestHeader, frame: memoryview
    ) -> tuple[int, Message | Later[Message] | None]:
        """The version to reply in, and the outcome."""
        if header.version > route.request_type.api.newest:
            return 0, table.unsupported_api_versions()
        request = read_request(route.request_type, header, frame)
        try:
            return header.version, await table.serve(route, self._new_call(header.client_id, header.version), request)
        except KafkaError as error:
            return header.version, table.refusal(route, error)

    def _has_room(self, route: Route) -> bool:
        if not route.overlaps:
            return not self._replies
        return len(self._replies) < MAX_UNANSWERED_REQUESTS and self._unanswered_bytes < MAX_UNANSWERED_BYTES

    async def _write_replies(self) -> None:
        try:
            with self._writing:
                while self._replies or not self.reading_ended.is_set():
                    if not self._replies:
                        await self._reply_queued.park()
                        continue
                    await self._send(self._replies[0])
                    self._unanswered_bytes -= self._replies.popleft().request_bytes
                    self._reply_sent.unpark()
        except Exception as error:
            self._report(error)
        self.stop_reading()

    async def _send(self, reply: _Reply) -> None:
        self._awaiting_outcome = True
        try:
            response = reply.outcome if isinstance(reply.outcome, Message) else await reply.outcome()
        except KafkaError as error:
            response = table.refusal(reply.route, error)
        self._awaiting_outcome, self._active_at = False, trio.current_time()
        if reply.route.request_type is ProduceRequest:
            self._meters.produce.note(self._active_at - reply.read_at)
        api = reply.route.request_type.api
        parts = write_response(api, reply.version, reply.correlation_id, response)
        if (size := held_bytes(parts)) < _COUNT_REPLIES_FROM_BYTES:
            return await send_parts(self._link, parts)
        with self._unread.holding(size, self._drop_unread):
            return await send_parts(self._link, parts)

    def _drop_unread(self) -> None:
        self._report(Disconnect("it does not read its replies, and their memory is needed"))
        self._writing.cancel()

    def _report(self, error: Exception) -> None:
        host = self._link.peer_host
        facts = {"host": host, "client": self._client_id and self._client_id[:255]}
        if isinstance(error, Disconnect | MalformedMessage):
            logger.warning("closing the connection from %s: %s", host, error, extra=facts)
        elif isinstance(error, trio.BrokenResourceError | ConnectionError | FileNotFoundError):
            logger.debug("lost the connection from %s: %r", host, error, extra=facts)
        else:
            logger.error("closing the connection from %s after an unexpected error", host, exc_info=error, extra=facts)
