"""The three ways to read a topic, which all give the same pages: long poll, server-sent events and WebSocket."""

import math
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

import trio
from starlette.datastructures import Headers
from starlette.requests import HTTPConnection, Request
from starlette.responses import Response
from starlette.routing import Route, WebSocketRoute
from starlette.types import Receive, Scope, Send
from starlette.websockets import WebSocket

from logbroker.client import cells
from logbroker.client.background import in_background
from logbroker.client.times import parse_position
from logbroker.tools.http import limits
from logbroker.tools.http.errors import HttpError, as_http_error, stopping
from logbroker.tools.http.gateway import backend_of, gateway_of
from logbroker.tools.http.paging import Page, Pager, first_cursor
from logbroker.tools.http.query import Query
from logbroker.tools.http.tokens import Cursor, read_token

_PARAMETERS = "from", "cursor", "partition", "key", "limit", "wait"
_DEFAULT_LIMIT = 500
_TRY_AGAIN_LATER, _PRIVATE_CLOSE_CODES = 1013, 4000


@asynccontextmanager
async def _open(request: HTTPConnection, query: Query, patience_s: float) -> AsyncIterator[tuple[Pager, Cursor]]:
    backend, topic = backend_of(request), request.path_params["topic"]
    # A browser reconnects to the very same address, so its header must win.
    given = request.headers.get("last-event-id") or query.text("cursor")
    start = read_token(Cursor, given) if given else parse_position(query.text("from") or "earliest")
    only, limit = query.number("partition", 0, 2**31 - 1), query.number("limit", 1, limits.RECORDS_PER_REQUEST)
    with backend.caller(query.client_id) as caller:
        cursor = await first_cursor(caller.cluster, topic, only, start)
        with backend.watches.of(topic) as watch:
            key = query.raw("key")
            yield Pager(caller, watch, backend.read_slots, topic, key, limit or _DEFAULT_LIMIT, patience_s), cursor


async def poll(request: Request) -> Response:
    query = Query(request, *_PARAMETERS)
    wait_s = query.seconds("wait", limits.WAIT_S)
    async with _open(request, query, max(wait_s, limits.HOLD_S)) as (pager, cursor):
        page = Page(cursor, more=True)
        with gateway_of(request).waiting(request, is_long=wait_s > 0):
            page = await pager.page(cursor, wait_s)
    return Response(page.take_json() + b"\n", media_type="application/json")


async def _push(
    request: HTTPConnection, begin: Callable[[], Awaitable[None]], send: Callable[[Page], Awaitable[None]]
) -> HttpError:
    """Returns why the stream ends. What goes wrong before it has begun is raised."""
    query = Query(request, *_PARAMETERS)
    quiet_s = max(1, min(query.seconds("wait", limits.WAIT_S) or math.inf, limits.HEARTBEAT_S))
    async with _open(request, query, math.inf) as (pager, cursor):
        with gateway_of(request).waiting(request):
            await begin()
            try:
                page = Page(cursor, more=True)  # So that even a reader who never got a record can resume.
                while True:
                    await send(page)
                    page = await pager.page(page.cursor, quiet_s)
            except Exception as error:
                return as_http_error(error)
    return stopping()


class _EventStream:
    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = [(b"content-type", b"text/event-stream"), (b"x-accel-buffering", b"no")]

        async def begin() -> None:
            await send({"type": "http.response.start", "status": 200, "headers": headers})

        async def send_page(page: Page) -> None:
            event = b"id: %b\ndata: %b\n\n" % (str(page.cursor).encode(), page.take_json())
            await send({"type": "http.response.body", "body": event, "more_body": True})

        if scope["method"] == "HEAD":
            await begin()
            await send({"type": "http.response.body"})
            return
        request = HTTPConnection(scope)
        try:
            end = await _push(request, begin, send_page)
        except Exception as error:
            end = as_http_error(error)
            await (failure_for_browser(end, request.headers) or end.reply())(scope, receive, send)
        else:
            await send({"type": "http.response.body", "body": _failure_event(end)})


def failure_for_browser(error: HttpError, headers: Headers) -> Response | None:
    """For an EventSource that reconnects, as to a broker that is starting. An error status would make it give up."""
    if not (error.retry_after_s and (given := headers.get("last-event-id"))):
        return None
    try:
        event = _failure_event(error, b"id: %b\n" % str(read_token(Cursor, given)).encode())
    except HttpError as bad_cursor:
        return bad_cursor.reply()
    return Response(event, headers={"content-type": "text/event-stream"})


def _failure_event(error: HttpError, fields: bytes = b"") -> bytes:
    if error.retry_after_s:
        fields += b"retry: %d\n" % (1000 * math.ceil(error.retry_after_s))
    return b"event: failure\n%bdata: %b\n\n" % (fields, cells.to_json(error.body))


async def web_socket(socket: WebSocket) -> None:
    async def send_page(page: Page) -> None:
        await socket.send_text(page.take_json().decode())

    async def ignore_messages() -> None:
        await accepted.wait()
        while (await socket.receive())["type"] == "websocket.receive":
            pass

    async def begin() -> None:
        await socket.accept()
        accepted.set()

    accepted = trio.Event()
    async with in_background(ignore_messages):
        end = await _push(socket, begin, send_page)
        await socket.send_text(cells.to_json(end.body).decode())
        await socket.close(_TRY_AGAIN_LATER if end.retry_after_s else _PRIVATE_CLOSE_CODES + end.status, end.code)


ROUTES = [
    Route("/v1/topics/{topic}/records", poll),
    Route("/v1/topics/{topic}/stream", _EventStream(), methods=["GET"]),
    WebSocketRoute("/v1/topics/{topic}/stream", web_socket),
]
