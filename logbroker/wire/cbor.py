"""Our own records as bytes: the CBOR array `[version, fields]`."""

from collections.abc import Callable, Collection
from io import BytesIO
from typing import NoReturn, TypeVar

import cbor2
import msgspec

T = TypeVar("T")
_AS_THEY_ARE = (bytes,)
_MAP = 5
"""CBOR's major type."""


class NewerFormat(Exception):
    """The data was written by a later release."""

    def __init__(self, found: int, supported: int) -> None:
        super().__init__(f"it is in format {found}, and this release reads up to format {supported}")


class _NoTags(dict[int, Callable[..., object]]):
    """We write none, and some would have the library compile a pattern, or divide for seconds."""

    def __missing__(self, tag: int) -> Callable[..., object]:
        return _refuse_tag


def _refuse_tag(*_: object) -> NoReturn:
    raise ValueError("tags are not used here")


_NO_TAGS = _NoTags()


def pack(value: object, version: int) -> bytes:
    return cbor2.dumps([version, msgspec.to_builtins(value, builtin_types=_AS_THEY_ARE)])


def map_entry(key: object, value: object) -> bytes:
    return cbor2.dumps(key) + cbor2.dumps(value)


def pack_map(field: str, entries: Collection[bytes], version: int) -> bytes:
    """As `pack`, for a record whose one field is a map too large to encode afresh at each change."""
    before = pack({field: {}}, version).removesuffix(cbor2.dumps({}))
    cbor2.CBOREncoder(head := BytesIO()).encode_length(_MAP, len(entries))
    return b"".join([before, head.getvalue(), *entries])


def unpack(data: bytes, kind: type[T], version: int) -> T:
    """Raises NewerFormat past `version`, and ValueError if the data is not a `kind`."""
    found, fields = load(data, tuple[int, object])
    if found > version:
        raise NewerFormat(found, version)
    return _convert(fields, kind)


def load(data: bytes, kind: type[T]) -> T:
    """For CBOR with no version of its own. Raises ValueError if it is not a `kind`."""
    try:
        return _convert(cbor2.loads(data, semantic_decoders=_NO_TAGS), kind)
    except cbor2.CBORDecodeError as error:
        raise ValueError(str(error)) from None


def _convert(value: object, kind: type[T]) -> T:
    try:
        return msgspec.convert(value, kind, builtin_types=_AS_THEY_ARE)
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from None
