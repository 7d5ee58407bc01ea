"""What brokers ask each other about consumer groups."""

import msgspec

from logbroker.coordinators.groups.stored import Committed
from logbroker.wire.own import OwnCall
from logbroker.wire.schema import Uuid


class Bookmarks(msgspec.Struct, array_like=True):
    """How far one group has got in one topic."""

    group: str
    topic_id: Uuid
    members: int
    by_partition: dict[int, Committed]


class FindBookmarks(OwnCall[list[Bookmarks]]):
    """Of the groups that the broker coordinates. It is refused while any of those is loading. None is all."""

    name = "peer.group.bookmarks"
    topic_id: Uuid | None = None
    group: str | None = None
