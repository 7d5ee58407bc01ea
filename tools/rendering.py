"""A record as one line of output."""

import base64
from typing import Any

import msgspec

from logbroker.client import values
from logbroker.client.errors import DecodeError
from logbroker.client.record import Record
from logbroker.tools.terminal import printable

_PLAIN_ASCII = bytes(range(0x20, 0x7F)) + b"\t"
_encode_json = msgspec.json.Encoder(decimal_format="number", enc_hook=repr).encode


def as_raw(record: Record) -> bytes:
    return record.raw_value or b""


def as_text(record: Record) -> bytes:
    """The value alone. It is escaped for pipes too, since most end at a terminal, and a record must stay one line."""
    raw = record.raw_value
    if raw is None:
        return b"null"
    if values.kind_of(record.headers) == "cbor" or b"\n" in raw or b"\r" in raw:
        raw = _structured(record) or raw
    if not raw.translate(None, _PLAIN_ASCII):
        return raw
    return "\t".join(map(printable, raw.decode(errors="backslashreplace").split("\t"))).encode()


def as_json(record: Record) -> bytes:
    structured = _structured(record)
    fields = {
        "topic": record.topic,
        "partition": record.partition,
        "offset": record.offset,
        "timestamp": _time(record),
        **_bytes_field("key", record.raw_key),
        **({"value": msgspec.Raw(structured)} if structured else _bytes_field("value", record.raw_value)),
        "headers": [{"name": name, **_bytes_field("value", content)} for name, content in record.headers],
    }
    line = _encode_json(fields)
    return printable(line.decode()).encode() if line.translate(None, _PLAIN_ASCII) else line


def _structured(record: Record) -> bytes | None:
    """A JSON or CBOR value as one line of JSON; None if it is neither, whatever its header says."""
    kind = values.kind_of(record.headers)
    try:
        if kind == "json" and record.raw_value:
            # Formatted and not parsed, so that numbers keep every digit.
            return msgspec.json.format(record.raw_value.decode(), indent=-1).encode()
        return _encode_json(record.value) if kind == "cbor" else None
    except (DecodeError, msgspec.MsgspecError, ValueError, TypeError, OverflowError, RecursionError):
        return None


def _bytes_field(name: str, raw: bytes | None) -> dict[str, Any]:
    try:
        return {name: None if raw is None else raw.decode()}
    except UnicodeDecodeError:
        return {f"{name}_base64": base64.b64encode(raw or b"").decode()}


def _time(record: Record) -> str | None:
    try:
        time = record.timestamp.isoformat(timespec="milliseconds")
    except OverflowError:
        return None
    return time.replace("+00:00", "Z") if record.timestamp_ms >= 0 else None
