"""One client connection. Requests take effect in order and replies leave in order; only the waiting overlaps."""

import logging
import math
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import cast

import msgspec
import trio

from logbroker.replication.peer_session import PeerSession
from logbroker.server import outgoing, table
from logbroker.server.admission.connections import PROOF_TIMEOUT_S
from logbroker.server.admission.flow import Flow
from logbroker.server.admission.listings import is_listing
from logbroker.server.admission.pending import MAX_WAIT_S, PENDING_PATIENCE_S, Account
from logbroker.server.admission.traffic import Traffic
from logbroker.server.alarm import Alarm
from logbroker.server.call import Awaited, Call, Disconnect, Outcome, Route
from logbroker.server.incoming import LOOK_EVERY_S, MAX_REQUEST_BYTES, FrameReader
from logbroker.server.link import Link
from logbroker.server.login.session import LOGIN_TIMEOUT_S, MAX_BYTES_BEFORE_LOGIN, Login
from logbroker.server.meters import Meters
from logbroker.wire.codec import MalformedMessage
from logbroker.wire.errors import KafkaError
from logbroker.wire.frames import SIZE, Part, RequestHeader, read_request_header, write_response
from logbroker.wire.messages.logins import SaslAuthenticateRequest, SaslHandshakeRequest
from logbroker.wire.messages.produce import ProduceRequest
from logbroker.wire.own import OwnRequest, OwnResponse
from logbroker.wire.schema import Buffer, Message

logger = logging.getLogger(__name__)

IDLE_TIMEOUT_S = 600
MAX_UNANSWERED_REQUESTS = 256
MAX_UNANSWERED_BYTES = 32 * 2**20
_COUNT_REPLIES_FROM_BYTES = 16 * 1024


class _Reply(msgspec.Struct):
    route: Route
    version: int
    correlation_id: int
    request_bytes: int
    read_at: float
    outcome: Outcome = None
    """None again once it is encoded, so that a client that does not read holds only the bytes."""
    cost_bytes: int = 0
    turn: trio.Event | None = None


class Connection:
    def __init__(
        self,
        link: Link,
        traffic: Traffic,
        flow: Flow,
        meters: Meters,
        login: Login,
        peer: PeerSession,
        new_call: Callable[[str, int], Call],
        nursery: trio.Nursery,
    ) -> None:
        self.reading_ended = trio.Event()
        self._link = link
        self._frames = FrameReader(link, traffic.requests, flow.unmuted, peer)
        self._traffic = traffic
        self._account = Account(traffic.pending, self._drop_pending)
        self._peer = peer
        self._is_on_trial = False
        self._flow = flow
        self._meters = meters
        self._new_call = new_call
        self._client_id: str | None = None
        self._replies: deque[_Reply] = deque()
        self._unanswered_bytes = 0
        self._reply_ready = trio.lowlevel.ParkingLot()
        self._alarm = Alarm(nursery, self._reply_ready.unpark)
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

    def close(self) -> None:
        """Nothing more is answered."""
        self._writing.cancel()

    def serve_only_a_peer(self) -> None:
        """For a connection that there is no room for, unless it proves to be another broker's."""
        self._is_on_trial, self._writing.deadline = True, trio.current_time() + PROOF_TIMEOUT_S

    def close_if_idle(self) -> None:
        """Closes a connection on which we have waited too long for the client to write, or to read."""
        if trio.current_time() - self._active_at > IDLE_TIMEOUT_S and not (self._in_handler or self._awaiting_outcome):
            self._writing.cancel()

    async def run(self) -> None:
        try:
            await self._read_and_write()
        finally:
            self._account.close()
            self._alarm.stop()
            if self._replies and isinstance(awaited := self._replies[0].outcome, Awaited):
                awaited.close()
            self._replies.clear()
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
                self._reply_ready.unpark()

    async def _read_requests(self) -> None:
        while not (self._stopping or self._login.has_failed):
            if (frame := await self._frames.next_frame()) is None:
                self._writing.cancel()
                return
            if self._is_on_trial:
                await self._take_on_trial(frame)
            elif self._login.is_guarded:
                await self._take_guarded(frame)
            else:
                await self._take(frame)
            del frame  # It may be large, and the next may be long in coming.

    async def _take_on_trial(self, frame: memoryview) -> None:
        if read_request_header(frame).key != OwnRequest.api.key:
            return self.stop_reading()
        await self._take(frame)
        if self._peer.is_proved:
            self._is_on_trial, self._frames.max_bytes, self._writing.deadline = False, MAX_REQUEST_BYTES, math.inf
        return None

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
        if not self._has_room(route) or (self._flow.is_muted and route.metered):
            await self._wait_for_turn(route)
        reply = _Reply(route, header.version, header.correlation_id, len(frame), read_at)
        if header.version > route.request_type.api.newest:
            reply.version, reply.outcome = 0, table.unsupported_api_versions()
        else:
            await self._handle(reply, header, frame)
        self._in_handler, self._active_at = False, trio.current_time()
        if reply.outcome is not None and (not self._is_revoked or isinstance(reply.outcome, Message)):
            self._replies.append(reply)
            self._unanswered_bytes += len(frame)
            if len(self._replies) == 1 and self._may_begin(reply):
                self._reply_ready.unpark()
        else:
            self._account.refund(reply.cost_bytes, self._active_at)

    async def _handle(self, reply: _Reply, header: RequestHeader, frame: memoryview) -> None:
        route, account, pending, now = reply.route, self._account, self._traffic.pending, reply.read_at
        # A peer never waits, since the replies that hold the memory may be waiting for it.
        if (pending.waiting or pending.budget.used > pending.budget.total) and not self._peer.is_proved:
            if not await account.wait_for_room(route.request_type, header, frame):
                raise Disconnect(f"its request waited {MAX_WAIT_S} s for the memory that unanswered requests hold")
            now = trio.current_time()
        request, reply.cost_bytes = account.read(route.request_type, header, frame, now)
        if not (route.overlaps or route.metered) and is_listing(request, self._traffic.cluster):
            reply.turn = await self._traffic.listings.turn()
        self._in_handler = True
        try:
            reply.outcome = await table.serve(route, self._new_call(header.client_id, header.version), request)
        except KafkaError as error:
            reply.outcome = table.refusal(route, error)
        if type(reply.outcome) is OwnResponse:
            reply.cost_bytes += account.charge(len(reply.outcome.body))

    async def _wait_for_turn(self, route: Route) -> None:
        """Unread replies, a long poll or a throttle can make that long, and the frame keeps its memory meanwhile."""
        patience_s = PENDING_PATIENCE_S if self._frames.holds_memory else math.inf
        while True:
            with trio.move_on_after(patience_s):
                while not self._has_room(route):
                    await self._reply_sent.park()
                if route.metered:
                    await self._flow.unmuted()
                return
            if self._frames.is_memory_wanted:
                waited = f"{PENDING_PATIENCE_S} s behind its unanswered ones or a throttle"
                raise Disconnect(f"a large request has waited over {waited}, and others wait for its memory")
            patience_s = LOOK_EVERY_S

    def _has_room(self, route: Route) -> bool:
        if not route.overlaps:
            return not self._replies
        return len(self._replies) < MAX_UNANSWERED_REQUESTS and self._unanswered_bytes < MAX_UNANSWERED_BYTES

    async def _write_replies(self) -> None:
        try:
            with self._writing:
                while self._replies or not self.reading_ended.is_set():
                    if not (self._replies and self._may_begin(self._replies[0])):
                        await self._reply_ready.park()
                        continue
                    await self._send(self._replies[0])
                    reply = self._replies.popleft()
                    self._unanswered_bytes -= reply.request_bytes
                    self._account.refund(reply.cost_bytes, self._active_at)
                    self._reply_sent.unpark()
        except Exception as error:
            self._report(error)
        self.stop_reading()

    def _may_begin(self, reply: _Reply) -> bool:
        """For the first in line. If not, the writer is woken when to ask again."""
        if isinstance(awaited := reply.outcome, Awaited):
            if (response := awaited.poll(self._reply_ready.unpark)) is None:
                self._awaiting_outcome = True
                self._alarm.ring_by(awaited.deadline)
                return False
            reply.outcome = response
        return True

    async def _send(self, reply: _Reply) -> None:
        parts, unread = await self._encoded(reply), self._traffic.replies
        if reply.turn is not None:
            reply.turn.set()
        if len(parts) == 1 and len(whole := cast(Buffer, parts[0])) < _COUNT_REPLIES_FROM_BYTES:
            return await self._link.send(whole)
        copy_bytes = outgoing.CROWDED_COPY_BYTES if unread.is_crowded else outgoing.COPY_BYTES
        if (size := outgoing.held_bytes(parts, copy_bytes)) < _COUNT_REPLIES_FROM_BYTES or self._peer.is_proved:
            return await outgoing.send_parts(self._link, parts, copy_bytes)
        with unread.holding(size, self._drop_unread):
            return await outgoing.send_parts(self._link, parts, copy_bytes)

    async def _encoded(self, reply: _Reply) -> list[Part]:
        self._awaiting_outcome = True
        outcome, reply.outcome = reply.outcome, None
        assert outcome is not None
        assert not isinstance(outcome, Awaited)
        try:
            response = outcome if isinstance(outcome, Message) else await outcome()
        except KafkaError as error:
            response = table.refusal(reply.route, error)
        self._awaiting_outcome, self._active_at = False, trio.current_time()
        if reply.route.request_type is ProduceRequest:
            self._meters.produce.note(self._active_at - reply.read_at)
        return write_response(reply.route.request_type.api, reply.version, reply.correlation_id, response)

    def _drop_unread(self) -> None:
        self._report(Disconnect("it does not read its replies, and their memory is needed"))
        self._writing.cancel()

    def _drop_pending(self, reason: str) -> None:
        if not (self._peer.is_proved or self._writing.cancel_called):
            self._report(Disconnect(reason))
            self._writing.cancel()

    def _report(self, error: Exception) -> None:
        host = self._link.peer_host
        facts = {"host": host, "client": self._client_id and self._client_id[:255]}
        if isinstance(error, Disconnect | MalformedMessage) and self._login.is_stranger:
            self._login.note_failure(str(error))  # Within a bound, or anybody could fill the log.
        elif isinstance(error, Disconnect | MalformedMessage):
            logger.warning("closing the connection from %s: %s", host, error, extra=facts)
        elif isinstance(error, trio.BrokenResourceError | ConnectionError | FileNotFoundError):
            logger.debug("lost the connection from %s: %r", host, error, extra=facts)
        else:
            logger.error("closing the connection from %s after an unexpected error", host, exc_info=error, extra=facts)
