"""Replies, and a record as JSON."""

from collections.abc import Mapping

import msgspec
from starlette.responses import Response

from logbroker.client import cells
from logbroker.client.record import Record
from logbroker.tools import rendering


def json_reply(content: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(cells.to_json(content) + b"\n", status, headers, "application/json")


def record_json(record: Record, **more: object) -> msgspec.Raw:
    """As `lb consume --json` prints it, with `more` fields. It can be put anywhere in a `json_reply`."""
    return msgspec.Raw(rendering.as_cheap_json(record, **more))
