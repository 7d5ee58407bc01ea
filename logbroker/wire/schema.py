"""The vocabulary in which messages are declared."""

from abc import ABC, abstractmethod
from functools import cache
from typing import Annotated, Any, ClassVar, Generic, NewType, TypeAlias, TypeVar, cast, get_args

import msgspec


class Fixed(msgspec.Struct, frozen=True):
    """Marks a value of fixed width, by its `struct` format."""

    format: str


Int8: TypeAlias = Annotated[int, Fixed("b")]
Int16: TypeAlias = Annotated[int, Fixed("h")]
Int32: TypeAlias = Annotated[int, Fixed("i")]
Int64: TypeAlias = Annotated[int, Fixed("q")]
Float64: TypeAlias = Annotated[float, Fixed("d")]

Uuid = NewType("Uuid", bytes)
NO_UUID = Uuid(bytes(16))
NO_OPERATIONS = -(2**31)
"""The value of an `authorized_operations` field that the client did not ask for."""

Buffer: TypeAlias = bytes | bytearray | memoryview
Batches: TypeAlias = Buffer
"""Record batches. They are read as a view into the frame, never copied."""

Headers: TypeAlias = tuple[tuple[str, bytes | None], ...]
NewRecord: TypeAlias = tuple[int, bytes | None, bytes | None, Headers]
"""Timestamp, key, value, headers."""
StoredRecord: TypeAlias = tuple[int, int, bytes | None, bytes | None, Headers]
"""Offset, timestamp, key, value, headers."""


class Spliced(ABC):
    """Bytes that a message refers to but does not hold. The writer leaves them for the sender to put in."""

    @abstractmethod
    def __len__(self) -> int: ...


class Field(msgspec.Struct, frozen=True):
    """The versions in which a field exists, both ends included, and its tag if it is a tagged field.

    A field typed `X | None` may be null from `null_since` on; before that, None is written as empty.
    """

    since: int = 0
    until: int = 2**15
    null_since: int = 0
    tag: int | None = None


class Api(msgspec.Struct, frozen=True):
    """A request's key, the versions that are declared, and the first with compact lengths and tagged fields."""

    key: int
    oldest: int
    newest: int
    flexible_since: int | None

    def is_flexible(self, version: int) -> bool:
        return self.flexible_since is not None and version >= self.flexible_since


class Message(msgspec.Struct, gc=False):
    """A message or a part of one. A field that a version lacks is left out on writing and defaulted on reading."""


ResponseT = TypeVar("ResponseT", bound=Message)


class Request(Message, Generic[ResponseT]):
    api: ClassVar[Api]


@cache
def _declared_response(request_type: type) -> type:
    return cast(type, get_args(cast(Any, request_type).__orig_bases__[0])[0])


def response_type(request_type: type[Request[ResponseT]]) -> type[ResponseT]:
    return _declared_response(cast(type, request_type))
