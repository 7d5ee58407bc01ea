"""Hypercorn's HTTP/1.1 and WebSocket on each connection, less what it would buffer without bound."""

import logging
from contextlib import suppress
from typing import Any, cast

import h11
import trio
from hypercorn.app_wrappers import ASGIWrapper
from hypercorn.config import Config
from hypercorn.events import Event, RawData
from hypercorn.protocol import events
from hypercorn.protocol.h11 import H11Protocol
from hypercorn.protocol.ws_stream import WSStream
from hypercorn.trio.tcp_server import TCPServer
from hypercorn.trio.worker_context import WorkerContext

from logbroker.tools.http import limits
from logbroker.tools.http.app import build_app
from logbroker.tools.http.door import HttpConfig
from logbroker.tools.http.gateway import Gateway
from logbroker.tools.http.line import Line, Unsent
from logbroker.tools.http.seats import Seats

logger = logging.getLogger(__name__)

_FULL_BODY = b'{"error":"overload","message":"this broker has all the HTTP connections that it can take"}'
_FULL = (
    b"HTTP/1.1 503 \r\nconnection: close\r\nretry-after: 1\r\ncontent-type: application/json\r\n"
    b"content-length: %d\r\n\r\n%b" % (len(_FULL_BODY), _FULL_BODY)
)
_MAX_TURNED_AWAY = 16
_REQUEST_IS_WHOLE = h11.DONE, h11.MUST_CLOSE


class Server:
    def __init__(self, config: HttpConfig, max_connections: int, nursery: trio.Nursery) -> None:
        self.gateway = Gateway(nursery, max_connections)
        self._nursery = nursery
        self._app = ASGIWrapper(cast(Any, build_app(self.gateway, config)))
        self._context = WorkerContext(None)
        self._unsent = Unsent(limits.UNSENT_BYTES)
        self._seats, self._turned_away = Seats(max_connections), 0
        hypercorn = self._config = Config()
        hypercorn.errorlog = logger
        hypercorn.include_server_header = False
        hypercorn.keep_alive_timeout = limits.HEAD_S
        hypercorn.keep_alive_max_requests = 2**62
        hypercorn.h11_max_incomplete_size = limits.HEAD_BYTES
        hypercorn.max_app_queue_size = 2
        hypercorn.websocket_max_message_size = limits.WEBSOCKET_MESSAGE_BYTES

    def take(self, stream: trio.abc.Stream) -> None:
        try:
            line = Line(stream, self._unsent)
        except OSError:  # It has hung up already.
            return
        if self._seats.take(line):
            self._nursery.start_soon(self._serve, line)
        elif self._turned_away < _MAX_TURNED_AWAY:
            self._turned_away += 1
            self._nursery.start_soon(self._turn_away, line)
        else:
            line.drop()

    async def _serve(self, line: Line) -> None:
        try:
            with line.life:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(line.drop_when_cancelled)
                    await _Connection(self._app, self._config, self._context, {"line": line}, cast(Any, line)).run()
                    line.drop()
        except Exception as error:
            if ExceptionGroup("", [error]).split((OSError, UnicodeError, h11.ProtocolError))[1]:
                logger.exception("an HTTP connection failed")
        finally:
            self._seats.leave(line)
            line.drop()

    async def _turn_away(self, line: Line) -> None:
        try:
            with trio.move_on_after(limits.LINGER_S), suppress(trio.BrokenResourceError):
                await line.turn_away(_FULL)
        finally:
            line.drop()
            self._turned_away -= 1


class _Connection(TCPServer):
    async def _read_data(self) -> None:
        given, line = self.protocol, cast(Line, self.stream)
        given.protocol = _Http1(
            line, given.app, given.config, given.context, given.task_group, given.state, given.ssl, given.client,
            given.server, given.send,
        )  # fmt: skip
        await super()._read_data()
        line.drop()


class _Http1(H11Protocol):
    def __init__(self, line: Line, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._line = line

    async def handle(self, event: Event) -> None:
        if isinstance(event, RawData) and not event.data and self.connection.their_state in _REQUEST_IS_WHOLE:
            await self._line.reply_settled.wait()  # The caller may have closed only its own half.
        await super().handle(event)
        stream = self.stream
        if isinstance(stream, WSStream) and (stream.closed or stream.buffer.length > limits.WEBSOCKET_MESSAGE_BYTES):
            self._line.drop()  # Hypercorn has refused the handshake or a message, but would go on reading.

    async def stream_send(self, event: events.Event) -> None:
        if isinstance(event, events.Response):
            self._line.joins_next_send = any(name == b"content-length" for name, _ in event.headers)
        await super().stream_send(event)

    async def _check_protocol(self, event: h11.Request) -> None:
        """No upgrade to HTTP/2, whose streams would escape the limits on a connection."""

    async def _create_stream(self, request: h11.Request) -> None:
        self._line.reply_settled = trio.Event()
        await super()._create_stream(request)
        if isinstance(self.stream, WSStream):
            self.stream.handshake.extensions = None  # Compression would inflate a message before measuring it.

    async def _maybe_recycle(self) -> None:
        self._line.reply_settled.set()
        if self.connection.their_state is h11.SEND_BODY or isinstance(self.stream, WSStream):
            self._line.drop()  # Else hypercorn may wait for ever to hand over what nobody reads any more.
        await super()._maybe_recycle()
