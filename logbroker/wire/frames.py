"""Requests and responses as they travel: a size, a header, then the message."""

import struct
from typing import Any, NamedTuple, TypeAlias

from logbroker.wire.codec import MalformedMessage, decode, decode_counted, encode_into, read_uvarint
from logbroker.wire.schema import Api, Buffer, Message, Request, ResponseT, Spliced, response_type

SIZE = struct.Struct(">i")
_REQUEST_HEADER = struct.Struct(">hhih")
_RESPONSE_START = struct.Struct(">ii")
_API_VERSIONS_KEY = 18
MAX_REQUEST_ELEMENTS = 200_000
"""Enough to name every topic and partition of the largest cluster."""

Part: TypeAlias = Buffer | Spliced


class RequestHeader(NamedTuple):
    key: int
    version: int
    correlation_id: int
    client_id: str
    size: int
    """Bytes up to the header's tagged fields, which only some versions have."""


def read_request_header(frame: memoryview) -> RequestHeader:
    """`frame` is what follows the size, here and in the other readers."""
    if len(frame) < _REQUEST_HEADER.size:
        raise MalformedMessage("the request is shorter than its header")
    key, version, correlation_id, id_length = _REQUEST_HEADER.unpack_from(frame)
    size = _REQUEST_HEADER.size + max(id_length, 0)
    if size > len(frame):
        raise MalformedMessage("the client id is longer than the request")
    return RequestHeader(key, version, correlation_id, str(frame[_REQUEST_HEADER.size : size], "utf-8", "ignore"), size)


def read_counted_request(
    request_type: type[Request[Any]], header: RequestHeader, frame: memoryview, max_elements: int = MAX_REQUEST_ELEMENTS
) -> tuple[Request[Any], int]:
    """With the number of its elements."""
    flexible = request_type.api.is_flexible(header.version)
    start = _skip_tags(frame, header.size) if flexible else header.size
    return decode_counted(request_type, header.version, flexible, frame, start, max_elements)


def write_response(api: Api, version: int, correlation_id: int, response: Message) -> list[Part]:
    """The whole frame, as parts to send in order."""
    out = bytearray(_RESPONSE_START.size + _response_has_tags(api, version))
    splices = encode_into(out, response, version, api.is_flexible(version))
    size = len(out) - SIZE.size
    parts: list[Part] = []
    view, start = memoryview(out), 0
    for position, spliced in splices:
        parts += (view[start:position], spliced)
        start = position
        size += len(spliced)
    parts.append(view[start:])
    _RESPONSE_START.pack_into(out, 0, size, correlation_id)
    return parts


def write_request(request: Request[Any], version: int, correlation_id: int, client_id: str) -> bytearray:
    """The whole frame, size included."""
    name = client_id.encode()
    flexible = request.api.is_flexible(version)
    out = bytearray(SIZE.size)
    out += _REQUEST_HEADER.pack(request.api.key, version, correlation_id, len(name)) + name + bytes(flexible)
    encode_into(out, request, version, flexible)
    SIZE.pack_into(out, 0, len(out) - SIZE.size)
    return out


def read_response(request_type: type[Request[ResponseT]], version: int, frame: Buffer) -> tuple[int, ResponseT]:
    """The correlation id and the response."""
    if len(frame) < SIZE.size:
        raise MalformedMessage("the response is shorter than its header")
    api, view = request_type.api, memoryview(frame)
    start = _skip_tags(view, SIZE.size) if _response_has_tags(api, version) else SIZE.size
    return SIZE.unpack_from(view)[0], decode(
        response_type(request_type), version, api.is_flexible(version), view, start
    )


def _response_has_tags(api: Api, version: int) -> bool:
    # A client must be able to read the ApiVersions header before any version is agreed.
    return api.is_flexible(version) and api.key != _API_VERSIONS_KEY


def _skip_tags(frame: memoryview, at: int) -> int:
    try:
        tags, at = read_uvarint(frame, at)
        if tags > MAX_REQUEST_ELEMENTS:
            raise ValueError
        for _ in range(tags):
            _, at = read_uvarint(frame, at)
            size, at = read_uvarint(frame, at)
            at += size
        if at > len(frame):
            raise ValueError
    except (IndexError, ValueError):
        raise MalformedMessage("the header's tagged fields are broken") from None
    return at
