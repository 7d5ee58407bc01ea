"""Cursors and receipts. Each carries all its own state, so that any broker takes it, also after a restart."""

import base64
from typing import Annotated, TypeAlias, TypeVar

import msgspec

from logbroker.tools.http.errors import bad_request
from logbroker.wire.schema import Uuid

_Count: TypeAlias = Annotated[int, msgspec.Meta(ge=0, le=2**31 - 1)]
_Offset: TypeAlias = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]
_TopicId: TypeAlias = Annotated[Uuid, msgspec.Meta(min_length=16, max_length=16)]


class Token(msgspec.Struct, array_like=True, frozen=True, forbid_unknown_fields=True):
    """Callers store these, so a new form needs a new tag."""

    def __str__(self) -> str:
        return base64.urlsafe_b64encode(msgspec.msgpack.encode(self)).decode().rstrip("=")


class Cursor(Token, tag=1, frozen=True):
    """The next offset in every partition, or in `only` that one."""

    topic_id: _TopicId
    only: _Count | None
    offsets: Annotated[tuple[_Offset, ...], msgspec.Meta(min_length=1)]

    @property
    def places(self) -> dict[int, int]:
        return dict(enumerate(self.offsets) if self.only is None else [(self.only, self.offsets[0])])

    def at(self, places: dict[int, int]) -> "Cursor":
        return Cursor(self.topic_id, self.only, tuple(offset for _, offset in sorted(places.items())))

    def widened(self, partitions: int) -> "Cursor":
        """A partition that was added since is read from its very start."""
        return self if self.only is not None else self.at(dict.fromkeys(range(partitions), 0) | self.places)


class Receipt(Token, tag=2, frozen=True):
    worker: str
    topic: str
    topic_id: _TopicId
    partition: _Count
    offset: _Offset
    attempt: Annotated[int, msgspec.Meta(ge=1, le=2**31 - 1)]


TokenT = TypeVar("TokenT", bound=Token)


def read_token(kind: type[TokenT], text: str) -> TokenT:
    try:
        return msgspec.msgpack.decode(base64.b64decode(text + "=" * (-len(text) % 4), b"-_", True), type=kind)
    except (ValueError, msgspec.DecodeError):
        raise bad_request(f"that is not a {kind.__name__.lower()}; pass it just as it was given") from None
