"""One client connection. Requests take effect in order and replies leave in order; only the waiting overlaps."""

import logging
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import trio

from logbroker.server import table
from logbroker.server.call import Call, Disconnect, Later, Route
from logbroker.server.incoming import FrameReader, RequestMemory
from logbroker.server.outgoing import send_parts
from logbroker.wire.codec import MalformedMessage
from logbroker.wire.errors import KafkaError
from logbroker.wire.frames import RequestHeader, read_request, read_request_header, write_response
from logbroker.wire.schema import Message

logger = logging.getLogger(__name__)

IDLE_TIMEOUT_S = 600
MAX_UNANSWERED_REQUESTS = 256
MAX_UNANSWERED_BYTES = 32 * 2**20


class _Reply(NamedTuple):
    route: Route
    version: int
    correlation_id: int
    request_bytes: int
    outcome: Message | Later[Message]


class Connection:
    def __init__(
        self, stream: trio.abc.Stream, peer: str, memory: RequestMemory, new_call: Callable[[str, int], Call]
    ) -> None:
        self.reading_ended = trio.Event()
        self._stream = stream
        self._peer = peer
        self._frames = FrameReader(stream, memory)
        self._new_call = new_call
        self._replies: deque[_Reply] = deque()
        self._unanswered_bytes = 0
        self._reply_queued = trio.lowlevel.ParkingLot()
        self._reply_sent = trio.lowlevel.ParkingLot()
        self._stopping = False
        # Covers the reader's waits and never a handler, so that stopping cannot cut a request in half.
        self._waiting = trio.CancelScope()

    def stop_reading(self) -> None:
        """Takes no more requests. The connection ends once those taken are answered."""
        self._stopping = True
        self._waiting.cancel()

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._write_replies)
            try:
                hung_up = await self._read_requests()
            except Exception as error:
                self._report(error)
                hung_up = False
            finally:
                self._frames.release()
                self.reading_ended.set()
            while self._replies and not hung_up:
                await self._reply_sent.park()
            nursery.cancel_scope.cancel()

    async def _read_requests(self) -> bool:
        """Whether it ended because the client hung up."""
        while not self._stopping:
            if (frame := self._frames.buffered_frame()) is None:
                with trio.move_on_after(IDLE_TIMEOUT_S) as self._waiting:
                    if (frame := await self._frames.next_frame()) is None:
                        return True
            if frame is not None:
                await self._take(frame)
            elif not self._replies or self._frames.is_mid_frame:
                break
        return False

    async def _take(self, frame: memoryview) -> None:
        header = read_request_header(frame)
        route = table.route_for(header)
        if not self._has_room(route):
            with trio.CancelScope() as self._waiting:
                while not self._has_room(route):
                    await self._reply_sent.park()
            if self._stopping:
                return
        version, outcome = await self._handle(route, header, frame)
        if outcome is not None:
            self._replies.append(_Reply(route, version, header.correlation_id, len(frame), outcome))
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
            return header.version, await route.handler(self._new_call(header.client_id, header.version), request)
        except KafkaError as error:
            return header.version, table.refusal(route, error)

    def _has_room(self, route: Route) -> bool:
        if not route.overlaps:
            return not self._replies
        return len(self._replies) < MAX_UNANSWERED_REQUESTS and self._unanswered_bytes < MAX_UNANSWERED_BYTES

    async def _write_replies(self) -> None:
        try:
            while True:
                if not self._replies:
                    await self._reply_queued.park()
                await self._send(self._replies[0])
                self._unanswered_bytes -= self._replies.popleft().request_bytes
                self._reply_sent.unpark()
        except Exception as error:
            self._report(error)
        self.stop_reading()
        while True:  # A request that was under way may still add a reply, which can go nowhere.
            self._replies.clear()
            self._reply_sent.unpark()
            await self._reply_queued.park()

    async def _send(self, reply: _Reply) -> None:
        try:
            response = reply.outcome if isinstance(reply.outcome, Message) else await reply.outcome()
        except KafkaError as error:
            response = table.refusal(reply.route, error)
        parts = write_response(reply.route.request_type.api, reply.version, reply.correlation_id, response)
        with trio.fail_after(IDLE_TIMEOUT_S):
            await send_parts(self._stream, parts)

    def _report(self, error: Exception) -> None:
        if isinstance(error, Disconnect | MalformedMessage):
            logger.warning("closing the connection from %s: %s", self._peer, error)
        elif isinstance(error, trio.BrokenResourceError | trio.TooSlowError | ConnectionError | FileNotFoundError):
            logger.debug("lost the connection from %s: %r", self._peer, error)
        else:
            logger.error("closing the connection from %s after an unexpected error", self._peer, exc_info=error)
