"""Python values as bytes, and the `content-type` header that says how to read them back."""

from collections.abc import Callable
from typing import Any, Literal, TypeAlias

import cbor2
import msgspec

from logbroker.wire.schema import Buffer, Headers

Encoding: TypeAlias = Literal["cbor", "json"]

CONTENT_TYPE = "content-type"
TEXT: Headers = ((CONTENT_TYPE, b"text/plain"),)
JSON: Headers = ((CONTENT_TYPE, b"application/json"),)
CBOR: Headers = ((CONTENT_TYPE, b"application/cbor"),)

ENCODERS: dict[Encoding, tuple[Callable[[Any], bytes], Headers]] = {
    "cbor": (cbor2.dumps, CBOR),
    "json": (msgspec.json.Encoder().encode, JSON),
}
_KINDS: dict[bytes | None, str] = {b"text/plain": "text", b"application/json": "json", b"application/cbor": "cbor"}
_DECODERS: dict[str, Callable[[bytes], Any]] = {"text": bytes.decode, "json": msgspec.json.decode, "cbor": cbor2.loads}


def check_encoding(encoding: Encoding) -> None:
    if encoding not in ENCODERS:
        raise ValueError(f"the encoding is cbor or json, not {encoding!r}")


def encode(value: object, encoding: Encoding) -> tuple[bytes | None, Headers]:
    """The bytes to store, and the header that describes them. None stays None: it is a tombstone."""
    if value is None:
        return None, ()
    if isinstance(value, str):
        return value.encode(), TEXT
    if isinstance(value, Buffer):
        return bytes(value), ()
    dumps, headers = ENCODERS[encoding]
    try:
        return dumps(value), headers
    except (cbor2.CBORError, msgspec.EncodeError, TypeError) as error:
        raise TypeError(f"the value cannot be stored as {encoding.upper()}: {error}") from error


def kind_of(headers: Headers) -> str | None:
    """`text`, `json` or `cbor`, by the last `content-type` header; None for plain bytes."""
    for name, content in reversed(headers):
        if name.lower() == CONTENT_TYPE:
            if kind := _KINDS.get(content):
                return kind
            media_type = (content or b"").partition(b";")[0].strip().lower()
            return "json" if media_type.endswith(b"+json") else _KINDS.get(media_type)
    return None


def decode(raw: bytes | None, headers: Headers) -> Any:
    """Raises ValueError if the bytes are not what the header says."""
    if raw is None or (kind := kind_of(headers)) is None:
        return raw
    try:
        return _DECODERS[kind](raw)
    except (ValueError, cbor2.CBORError, msgspec.DecodeError, RecursionError) as error:
        raise ValueError(f"the value is not valid {'UTF-8' if kind == 'text' else kind.upper()}: {error}") from error
