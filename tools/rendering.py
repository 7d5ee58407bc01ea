"""A record as one line of output."""

import msgspec

from logbroker.client import cells, values
from logbroker.client.record import Record
from logbroker.tools.terminal import printable
from logbroker.wire.cbor_cost import count_items

_PLAIN_ASCII = bytes(range(0x20, 0x7F)) + b"\t"


def as_raw(record: Record) -> bytes:
    return record.raw_value or b""


def as_input(record: Record) -> bytes:
    """For a program: the value as it is, but CBOR as JSON."""
    return (values.kind_of(record.headers) == "cbor" and _structured(record)) or as_raw(record)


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


def as_json(record: Record, **more: object) -> bytes:
    return _as_json(record, _structured(record), more)


def as_cheap_json(record: Record, **more: object) -> bytes:
    """For the broker's own process. CBOR that would be costly to decode is given as its bytes."""
    if values.kind_of(record.headers) == "cbor":
        try:
            count_items(as_raw(record))
        except ValueError:
            return _as_json(record, None, more)
    return as_json(record, **more)


def _as_json(record: Record, structured: bytes | None, more: dict[str, object]) -> bytes:
    fields = {
        "topic": record.topic,
        "partition": record.partition,
        "offset": record.offset,
        "timestamp": _time(record),
        **cells.text_or_base64("key", record.raw_key),
        **({"value": msgspec.Raw(structured)} if structured else cells.text_or_base64("value", record.raw_value)),
        "headers": cells.from_headers(record.headers),
        **more,
    }
    return printable_json(cells.to_json(fields))


def printable_json(line: bytes) -> bytes:
    """The same JSON, with the control characters that JSON itself allows escaped too."""
    return printable(line.decode()).encode() if line.translate(None, _PLAIN_ASCII) else line


def _structured(record: Record) -> bytes | None:
    """A JSON or CBOR value as one line of JSON; None if it is neither, whatever its header says."""
    kind = values.kind_of(record.headers)
    try:
        if kind == "json" and record.raw_value:
            # Formatted and not parsed, so that numbers keep every digit.
            return msgspec.json.format(record.raw_value.decode(), indent=-1).encode()
        return cells.to_json(cells.from_cbor(record.raw_value)) if kind == "cbor" and record.raw_value else None
    except (msgspec.MsgspecError, ValueError, RecursionError):
        return None


def _time(record: Record) -> str | None:
    try:
        return None if record.timestamp_ms == cells.NO_TIMESTAMP else cells.spell_timestamp(record.timestamp_ms)
    except OverflowError:
        return None
