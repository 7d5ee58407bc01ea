"""A request's parameters. One that is unknown, repeated or out of range is an error, and never passed over."""

import re
from urllib.parse import parse_qsl

from starlette.requests import HTTPConnection

from logbroker.client.times import parse_duration
from logbroker.tools.http.errors import bad_request

_MAX_CLIENT_ID_CHARS = 255


class Query:
    def __init__(self, request: HTTPConnection, *names: str) -> None:
        self._peer = request.client.host if request.client else "unknown"
        self._given: dict[str, bytes] = {}
        # As Latin-1, so that a key keeps its bytes.
        for name, value in parse_qsl(request.scope["query_string"].decode("latin-1"), True, encoding="latin-1"):
            if name not in (*names, "client_id"):
                raise bad_request(f"there is no parameter {name[:50]!r} here, only {', '.join((*names, 'client_id'))}")
            if name in self._given:
                raise bad_request(f"`{name}` is given twice")
            self._given[name] = value.encode("latin-1")

    @property
    def client_id(self) -> str:
        if (given := self.text("client_id")) is None:
            return f"http-{self._peer}"
        if not (given.isprintable() and 0 < len(given) <= _MAX_CLIENT_ID_CHARS):
            raise bad_request(f"`client_id` is 1 to {_MAX_CLIENT_ID_CHARS} printable characters")
        return given

    def raw(self, name: str) -> bytes | None:
        return self._given.get(name)

    def text(self, name: str) -> str | None:
        try:
            return self._given[name].decode() if name in self._given else None
        except UnicodeDecodeError:
            raise bad_request(f"`{name}` is not UTF-8") from None

    def number(self, name: str, least: int, most: int) -> int | None:
        if (given := self._given.get(name)) is None:
            return None
        if not (given.isdigit() and len(given) < 20 and least <= int(given) <= most):
            raise bad_request(f"`{name}` is a whole number from {least} to {most}")
        return int(given)

    def seconds(self, name: str, most: float) -> float:
        """A duration, or a bare number of seconds. It is 0 if left out."""
        given = self.text(name) or "0"
        try:
            seconds = parse_duration(given + "s" * bool(re.fullmatch("[0-9.]+", given))).total_seconds()
        except ValueError:
            raise bad_request(f"`{name}` is seconds, or a duration such as 500ms or 30s") from None
        if seconds > most:
            raise bad_request(f"`{name}` may be at most {most:,.0f} seconds")
        return seconds
