"""Our own records as bytes: the CBOR array `[version, fields]`."""

from typing import TypeVar

import cbor2
import msgspec

T = TypeVar("T")
_AS_THEY_ARE = (bytes,)


class NewerFormat(Exception):
    """The data was written by a later release."""

    def __init__(self, found: int, supported: int) -> None:
        super().__init__(f"it is in format {found}, and this release reads up to format {supported}")


def pack(value: object, version: int) -> bytes:
    return cbor2.dumps([version, msgspec.to_builtins(value, builtin_types=_AS_THEY_ARE)])


def unpack(data: bytes, kind: type[T], version: int) -> T:
    """Raises NewerFormat past `version`, and ValueError if the data is not a `kind`."""
    try:
        found, fields = msgspec.convert(cbor2.loads(data), tuple[int, object])
        if found > version:
            raise NewerFormat(found, version)
        return msgspec.convert(fields, kind, builtin_types=_AS_THEY_ARE)
    except (cbor2.CBORDecodeError, msgspec.ValidationError) as error:
        raise ValueError(str(error)) from None
