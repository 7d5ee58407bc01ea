"""A record's value in the few types that a table can hold, and how each is spelled as text."""

import base64
import json
import math
import re
from collections.abc import Mapping, Set
from datetime import date, datetime
from decimal import Decimal
from enum import Enum
from typing import Any, TypeAlias

import cbor2
import msgspec

from logbroker.client.times import from_epoch_ms
from logbroker.wire.schema import Headers

Cell: TypeAlias = Any
"""None, bool, int, float, Decimal, Digits, NonFinite, str, bytes, date, datetime, or a list or dict of cells."""
Digits = msgspec.Raw
"""A JSON number with a fraction or an exponent, as it was written: a float might not hold it."""

NO_TIMESTAMP = -1
MAX_DEPTH = 100
_MAX_INTEGER_BITS = 14_000  # Python refuses to print an integer of over 4,300 digits.
_MAX_GROWTH = 64
"""CBOR can refer back to its own parts, so a few bytes may stand for gigabytes."""

to_json = msgspec.json.Encoder(decimal_format="number").encode
_decode_json = msgspec.json.Decoder(float_hook=Digits).decode


class NonFinite(Enum):
    """The numbers that JSON lacks. They are spelled as text, since a null would lose them."""

    NAN = "NaN"
    ABOVE = "Infinity"
    BELOW = "-Infinity"


def from_json(raw: bytes) -> Cell:
    """Raises ValueError."""
    try:
        try:
            value = _decode_json(raw)
        except msgspec.DecodeError:
            if b"NaN" not in raw and b"Infinity" not in raw:  # Not JSON, but Python's `json.dumps` writes them.
                raise
            value = json.loads(raw.decode(), parse_float=Digits)
        else:
            if len(raw) < 2 * MAX_DEPTH or raw.count(b"[") + raw.count(b"{") < MAX_DEPTH:
                return value
        return _Simplifier(len(raw)).cell(value, 0)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(str(error)) from error


def from_cbor(raw: bytes) -> Cell:
    """Raises ValueError."""
    try:
        return _Simplifier(len(raw)).cell(cbor2.loads(raw), 0)
    except (cbor2.CBORError, RecursionError) as error:
        raise ValueError(str(error)) from error


def from_headers(headers: Headers) -> list[dict[str, str | None]]:
    return [{"name": name, **text_or_base64("value", content)} for name, content in headers]


def text_or_base64(name: str, raw: bytes | None) -> dict[str, str | None]:
    try:
        return {name: None if raw is None else raw.decode()}
    except UnicodeDecodeError:
        return {f"{name}_base64": base64.b64encode(raw or b"").decode()}


def spell(cell: Cell) -> str:
    """Text as it is, and anything else as in JSON but with no quotes around it: bytes in base64, times in ISO 8601."""
    return cell if type(cell) is str else to_json(cell).decode().strip('"')


def spell_timestamp(timestamp_ms: int) -> str:
    """Raises OverflowError outside the years 1 to 9999."""
    return from_epoch_ms(timestamp_ms).isoformat(timespec="milliseconds").replace("+00:00", "Z")


class _Simplifier:
    """Turns what a decoder gives into cells, within bounds on depth and size."""

    def __init__(self, stored_bytes: int) -> None:
        self._room = _MAX_GROWTH * stored_bytes

    def cell(self, value: Any, depth: int) -> Cell:
        kind = type(value)
        self._room -= 1 + len(value) if kind is str or kind is bytes else 1
        if self._room < 0 or depth > MAX_DEPTH:
            raise ValueError("the value is nested too deeply, or repeats its own parts too often")
        if kind is str:
            if not value.isascii():
                value.encode()  # Raises for half of a surrogate pair.
            return value
        if kind is float:
            return value if math.isfinite(value) else _non_finite(value)
        if kind is int:
            self._room -= value.bit_length() // 8
            if value.bit_length() > _MAX_INTEGER_BITS:
                raise ValueError("an integer is too long")
            return value
        if value is None or kind in (bool, bytes, Digits, date, datetime):
            return value
        return self._compound(value, depth + 1)

    def _compound(self, value: Any, depth: int) -> Cell:
        match value:
            case dict() | Mapping():
                pairs = [[self.cell(key, depth), self.cell(each, depth)] for key, each in value.items()]
                fields = {spell(key): each for key, each in pairs}
                return fields if len(fields) == len(pairs) else pairs  # Keys such as 1 and "1" are spelled alike.
            case list() | tuple():
                return [self.cell(each, depth) for each in value]
            case Set():
                return sorted((self.cell(each, depth) for each in value), key=to_json)
            case Decimal():
                self._room -= len(str(value))
                return value if value.is_finite() else _non_finite(math.nan if value.is_nan() else float(value))
            case cbor2.CBORTag():
                return {"tag": value.tag, "value": self.cell(value.value, depth)}
            case cbor2.CBORSimpleValue():
                return {"simple": value.value}
            case re.Pattern():
                return self.cell(value.pattern, depth)
        return None if value is cbor2.undefined else self.cell(str(value), depth)


def _non_finite(number: float) -> NonFinite:
    return NonFinite.NAN if math.isnan(number) else NonFinite.ABOVE if number > 0 else NonFinite.BELOW
