"""A request's body as records."""

from datetime import datetime

import msgspec
import trio
from msgspec import UNSET, Raw, UnsetType
from starlette.requests import Request

from logbroker.client import values
from logbroker.client.times import now_ms, to_epoch_ms
from logbroker.tools.http import limits
from logbroker.tools.http.errors import HttpError, bad_request
from logbroker.tools.http.pacing import Pacer
from logbroker.wire.schema import Headers, NewRecord

_FORMS = 'a JSON body is {"key": ..., "value": ...} or {"records": [...]}'
_FORM_TYPES = ("application/x-www-form-urlencoded", "multipart/form-data")
_LAST_TIMESTAMP_MS = 253_402_300_799_999
_ONLY_BRACKETS = bytes.maketrans(b"{}", b"[]"), bytes(set(range(256)) - set(b'"[]{}'))


class Posted(msgspec.Struct):
    record: NewRecord
    partition: int | None


class _Header(msgspec.Struct, forbid_unknown_fields=True):
    name: str
    value: str | None = None
    value_base64: bytes | None = None


class _Record(msgspec.Struct, forbid_unknown_fields=True):
    value: Raw = Raw()
    value_base64: bytes | None = None
    key: str | UnsetType | None = UNSET
    key_base64: bytes | None = None
    headers: Raw = Raw(b"[]")
    timestamp: int | str | None = None
    partition: int | None = None


class _Body(_Record):
    records: list[Raw] | None = None


async def read_posted(request: Request, key: bytes | None, partition: int | None) -> tuple[list[Posted], bool]:
    """The records, and whether they came as a list. `key` and `partition` are for those that name none."""
    body, content_type = await request.body(), request.headers.get("content-type", "")
    media_type = content_type.partition(";")[0].strip().lower()
    if media_type in _FORM_TYPES:  # What `curl -d` sends, even for JSON.
        advice = "say `Content-Type: application/json`, or text/plain or application/octet-stream for a bare value"
        raise HttpError(415, "unsupported_media_type", f"this is marked as a form; {advice}")
    if media_type != "application/json":
        is_plain = media_type in ("", "application/octet-stream")
        headers = () if is_plain else ((values.CONTENT_TYPE, content_type.encode("latin-1")),)
        return [Posted((now_ms(), key, body, headers), partition)], False
    try:
        body.decode()  # A value is passed over and not decoded, so nothing else would notice.
        whole = msgspec.json.decode(body, type=_Body)
    except (ValueError, msgspec.DecodeError) as error:
        raise bad_request(f"{error}; {_FORMS}") from None
    except RecursionError:
        raise bad_request(f"a value may be nested at most {limits.JSON_DEPTH} deep") from None
    if whole.records is None:
        return [await _read(whole, key, partition)], False
    if whole != _Body(records=whole.records):
        raise bad_request(f"{_FORMS}, and not both")
    if not 0 < (count := len(whole.records)) <= limits.RECORDS_PER_REQUEST:
        message = f"a request has 1 to {limits.RECORDS_PER_REQUEST:,} records, not {count:,}"
        raise HttpError(413, "too_large", message) if count else bad_request(message)
    posted, pacer = [], Pacer()
    for index, raw in enumerate(whole.records):
        try:
            posted.append(await _read(msgspec.json.decode(raw, type=_Record), key, partition))
        except (ValueError, msgspec.DecodeError) as error:
            raise bad_request(f"record {index}: {error}") from None
        await pacer.breathe()
    return posted, True


async def _read(given: _Record, key: bytes | None, partition: int | None) -> Posted:
    """Raises ValueError."""
    text = bytes(given.value)
    if bool(text) == (given.value_base64 is not None):
        raise ValueError("a record has either `value` or `value_base64`")
    if given.key is not UNSET and given.key_base64 is not None:
        raise ValueError("a record has `key` or `key_base64`, not both")
    if await is_deeper_than(text, limits.JSON_DEPTH):
        raise ValueError(f"a value may be nested at most {limits.JSON_DEPTH} deep")
    value, headers = given.value_base64, _headers(bytes(given.headers))
    if text not in (b"", b"null"):
        value = text  # As it was written, so that numbers keep every digit.
        if not any(name.lower() == values.CONTENT_TYPE for name, _ in headers):
            headers = (*values.JSON, *headers)
    if given.key is not UNSET or given.key_base64 is not None:
        key = given.key.encode() if isinstance(given.key, str) else given.key_base64
    record = _timestamp_ms(given.timestamp), key, value, headers
    return Posted(record, partition if given.partition is None else given.partition)


def _headers(text: bytes) -> Headers:
    if len(text) > limits.HEAD_BYTES:
        raise ValueError(f"a record's `headers` may have at most {limits.HEAD_BYTES:,} bytes")
    try:
        given: list[_Header] | dict[str, str | None]
        given = msgspec.json.decode(text, type=list[_Header] | dict[str, str | None])
    except msgspec.DecodeError as error:
        raise ValueError(f"`headers`: {error}") from None
    listed = given if isinstance(given, list) else [_Header(*each) for each in given.items()]
    if len(listed) > limits.HEADERS_PER_RECORD:
        raise ValueError(f"a record may have at most {limits.HEADERS_PER_RECORD} headers")
    if any(each.value is not None and each.value_base64 is not None for each in listed):
        raise ValueError("a header has `value` or `value_base64`, not both")
    return tuple((each.name, each.value_base64 if each.value is None else each.value.encode()) for each in listed)


def _timestamp_ms(given: int | str | None) -> int:
    if given is None:
        return now_ms()
    try:
        timestamp_ms = given if isinstance(given, int) else to_epoch_ms(datetime.fromisoformat(given))
    except ValueError:
        timestamp_ms = -1
    if not 0 <= timestamp_ms <= _LAST_TIMESTAMP_MS:
        raise ValueError("a `timestamp` is ISO 8601 or epoch milliseconds, from 1970 on")
    return timestamp_ms


async def is_deeper_than(json: bytes, depth: int) -> bool:
    """For valid JSON. It builds no objects: each pass strikes out the innermost pairs of brackets."""
    if json.count(b"[") + json.count(b"{") <= depth:
        return False
    bare = json.replace(b"\\\\", b"").replace(b'\\"', b"").translate(*_ONLY_BRACKETS).replace(b'""', b"")
    brackets = b"".join(bare.split(b'"')[::2])
    for _ in range(depth):
        if not (brackets := brackets.replace(b"[]", b"")):
            break
        await trio.lowlevel.checkpoint()
    return bool(brackets)
