"""A record, as a reader sees it."""

from datetime import datetime
from functools import cached_property
from typing import Any

import msgspec

from logbroker.client import values
from logbroker.client.errors import DecodeError
from logbroker.client.times import from_epoch_ms
from logbroker.wire.schema import Headers


class Record(msgspec.Struct, dict=True):
    """The key and value are decoded when asked for, so a record that will not decode stops only code that reads it."""

    topic: str
    partition: int
    offset: int
    timestamp_ms: int
    raw_key: bytes | None
    raw_value: bytes | None
    headers: Headers

    @property
    def timestamp(self) -> datetime:
        return from_epoch_ms(self.timestamp_ms)

    @property
    def key(self) -> str | None:
        """Raises DecodeError if the key is not UTF-8."""
        try:
            return None if self.raw_key is None else self.raw_key.decode()
        except UnicodeDecodeError:
            raise DecodeError(self.topic, self.partition, self.offset, "the key is not UTF-8") from None

    @cached_property
    def value(self) -> Any:
        """Decoded by the `content-type` header, and bytes if there is none. Raises DecodeError."""
        try:
            return values.decode(self.raw_value, self.headers)
        except ValueError as error:
            raise DecodeError(self.topic, self.partition, self.offset, str(error)) from error


def size_of(record: Record) -> int:
    headers = sum(len(name) + len(content or b"") for name, content in record.headers)
    return len(record.raw_key or b"") + len(record.raw_value or b"") + headers


class SetAside(Record):
    """A spooled record that the broker will not store. `offset` is -1, as is `partition` unless one was named."""

    reason: str
