"""What every request passes before its route: the guard, the login, the bounds on its body, and its reply's headers."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from urllib.parse import unquote

import trio
from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from logbroker.tools.http import limits, login
from logbroker.tools.http.door import Visitor
from logbroker.tools.http.errors import HttpError, as_http_error, refused
from logbroker.tools.http.gateway import Gateway
from logbroker.tools.http.guard import Guard
from logbroker.tools.http.reading import failure_for_browser

_REPLY_HEADERS = {
    "cache-control": "no-store",
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "vary": "origin",
    "x-content-type-options": "nosniff",
    "x-frame-options": "DENY",
}
"""A route may set its own."""
_PREFLIGHT_HEADERS = {
    "access-control-allow-methods": "GET, POST",
    "access-control-allow-headers": "authorization, content-type, last-event-id",
    "access-control-max-age": "600",
}
_REPLY_STARTS = ("http.response.start", "websocket.http.response.start")


class Front:
    def __init__(self, app: ASGIApp, gateway: Gateway, guard: Guard, needs_login: bool) -> None:
        self._app = app
        self._gateway = gateway
        self._guard = guard
        self._needs_login = needs_login
        self._free_bytes = limits.BODIES_BYTES

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers, has_begun = Headers(scope=scope), False
        scope["path"] = _routed_path(scope["raw_path"])
        is_allowed_site = headers.get("origin") in self._guard.origins
        is_preflight = is_allowed_site and scope.get("method") == "OPTIONS"  # Which a browser sends with no login.
        is_open = is_preflight or scope["path"] in login.OPEN_PATHS

        async def reply(message: Message) -> None:
            nonlocal has_begun
            has_begun = True
            if message["type"] in _REPLY_STARTS:
                outgoing = MutableHeaders(scope=message)
                for name, value in _REPLY_HEADERS.items():
                    outgoing.setdefault(name, value)
                if is_allowed_site:
                    outgoing["access-control-allow-origin"] = headers["origin"]
                    outgoing["access-control-expose-headers"] = "retry-after"
            await send(message)

        with self._gateway.serving(), self._body() as body:
            try:
                if objection := self._guard.objection(scope.get("method", "GET"), scope["path"], headers):
                    raise HttpError(403, "forbidden", objection)
                visitor = None if is_open else await self._identify(scope, headers)
                if scope["type"] == "http":
                    await self._read(body, scope["method"], headers, receive)
            except HttpError as error:
                await _turn_away(error, scope, headers, receive, reply)
                return
            try:
                app = Response(None, 204, _PREFLIGHT_HEADERS) if is_preflight else self._app
                async with nullcontext() if is_open else self._gateway.hosting(scope, visitor):
                    await app(scope, _replaying(body, receive) if scope["type"] == "http" else receive, reply)
            except Exception as error:
                failure = as_http_error(error)
                if not has_begun:
                    await failure.reply()(scope, receive, reply)

    async def _identify(self, scope: Scope, headers: Headers) -> Visitor | None:
        """Before the body is read, so that a stranger's takes no memory."""
        if not self._needs_login:
            return None
        login.check_private(line := scope["state"]["line"])
        check_password = self._gateway.commons().broker.check_password
        assert check_password
        return await login.log_in(check_password, line, headers.get("authorization"))

    @contextmanager
    def _body(self) -> Iterator[bytearray]:
        body = bytearray()
        try:
            yield body
        finally:
            self._free_bytes += len(body)

    async def _read(self, body: bytearray, method: str, headers: Headers, receive: Receive) -> None:
        most = limits.BODY_BYTES if method == "POST" else limits.SMALL_BODY_BYTES
        too_large = HttpError(413, "too_large", f"the body of a {method[:10]} may have at most {most:,} bytes")
        if int(headers.get("content-length", 0)) > most:
            raise too_large
        if headers.get("content-encoding", "identity").lower() != "identity":
            raise HttpError(415, "unsupported_media_type", "a request's body may not be compressed")
        with trio.move_on_after(limits.BODY_S):
            while (message := await receive())["type"] == "http.request":
                if (size := len(body) + len(piece := message["body"])) > most:
                    raise too_large
                if piece and len(piece) > self._free_bytes and size > limits.SMALL_BODY_BYTES:
                    raise refused("overload", "this broker holds all the HTTP requests that it has memory for")
                self._free_bytes -= len(piece)
                body += piece
                if not message["more_body"]:
                    return
        raise HttpError(408, "request_timeout", f"the request's body did not arrive within {limits.BODY_S} s")


def _routed_path(raw: bytes) -> str:
    """A name may hold a slash, which must stay escaped until the route is found. `app.py` then undoes that."""
    return "/".join(unquote(part).replace("%", "%25").replace("/", "%2F") for part in raw.split(b"/"))


def _replaying(body: bytearray, receive: Receive) -> Receive:
    unread = [body]

    async def replay() -> Message:
        return {"type": "http.request", "body": bytes(unread.pop()), "more_body": False} if unread else await receive()

    return replay


async def _turn_away(error: HttpError, scope: Scope, headers: Headers, receive: Receive, send: Send) -> None:
    if scope["type"] != "http":
        await error.reply()(scope, receive, send)
        return
    response = failure_for_browser(error, headers) or error.reply()
    response.headers["connection"] = "close"
    await send({"type": "http.response.start", "status": response.status_code, "headers": response.raw_headers})
    await send({"type": "http.response.body", "body": response.body, "more_body": True})
    with trio.move_on_after(limits.LINGER_S):
        while (await receive()).get("more_body"):
            pass
    await send({"type": "http.response.body"})
