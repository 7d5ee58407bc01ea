"""The cluster's topics, as much of them as dividing the work needs."""

from collections.abc import Callable
from itertools import takewhile
from typing import NamedTuple

from logbroker.wire.schema import Uuid


class Listing(NamedTuple):
    name: str
    id: Uuid
    partitions: int
    revision: int
    """The catalog's, when the topic was created or last grew."""


class Catalog:
    def __init__(self) -> None:
        self.revision = 0
        self.by_name: dict[str, Listing] = {}  # In order of revision.
        self.by_id: dict[Uuid, Listing] = {}
        self.is_shown: Callable[[str, str, str], bool] | None = None
        """Whether a user at a host may know of a topic. A pattern matches no other."""

    def put(self, name: str, topic_id: Uuid, partitions: int) -> None:
        old = self.by_name.get(name)
        if old is None or (old.id, old.partitions) != (topic_id, partitions):
            self.remove(name)
            self.revision += 1
            self.by_name[name] = self.by_id[topic_id] = Listing(name, topic_id, partitions, self.revision)

    def remove(self, name: str) -> None:
        if old := self.by_name.pop(name, None):
            del self.by_id[old.id]
            self.revision += 1

    def changed_since(self, revision: int) -> list[Listing]:
        return list(takewhile(lambda topic: topic.revision > revision, reversed(self.by_name.values())))
