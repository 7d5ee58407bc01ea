"""The committed offsets of one group. They go by topic id, so a topic that is created again inherits none."""

from collections.abc import Container, Mapping
from typing import TypeAlias, cast

from logbroker.coordinators.groups.limits import OFFSET_RETENTION_MS
from logbroker.coordinators.groups.stored import Committed, offset_key
from logbroker.coordinators.lag.bookmarks import after_commit, after_trim
from logbroker.coordinators.machine import Key, Stored, Turn
from logbroker.wire.schema import Uuid

Partition: TypeAlias = tuple[Uuid, int]


class Offsets:
    def __init__(self, records: Mapping[Key, Stored]) -> None:
        self._by_topic: dict[Uuid, dict[int, Committed]] = {}
        for key, value in records.items():
            if isinstance(value, Committed):
                topic_id, index = cast(Partition, key[1:])
                self._by_topic.setdefault(topic_id, {})[index] = value

    @property
    def by_topic(self) -> Mapping[Uuid, Mapping[int, Committed]]:
        return self._by_topic

    def put(self, turn: Turn, topic_id: Uuid, index: int, committed: Committed) -> None:
        partitions = self._by_topic.setdefault(topic_id, {})
        turn.records[offset_key(topic_id, index)] = partitions[index] = after_commit(partitions.get(index), committed)

    def note_trim(self, turn: Turn, topic_id: Uuid, index: int, log_start_offset: int) -> None:
        if (old := self._by_topic.get(topic_id, {}).get(index)) and (new := after_trim(old, log_start_offset)):
            turn.records[offset_key(topic_id, index)] = self._by_topic[topic_id][index] = new

    def delete(self, turn: Turn, topic_id: Uuid, index: int) -> None:
        if self._by_topic.get(topic_id, {}).pop(index, None) is not None:
            turn.records[offset_key(topic_id, index)] = None
            if not self._by_topic[topic_id]:
                del self._by_topic[topic_id]

    def keep_topics(self, turn: Turn, topic_ids: Container[Uuid]) -> None:
        for topic_id in [topic_id for topic_id in self._by_topic if topic_id not in topic_ids]:
            for index in list(self._by_topic[topic_id]):
                self.delete(turn, topic_id, index)

    def expire(self, turn: Turn, emptied_ms: int) -> int | None:
        """Deletes those that an empty group has kept long enough. Returns when the next is due, if any is left."""
        left = []
        for topic_id, partitions in list(self._by_topic.items()):
            for index, committed in list(partitions.items()):
                retention_ms = OFFSET_RETENTION_MS if committed.retention_ms is None else committed.retention_ms
                expiry_ms = max(emptied_ms, committed.committed_ms) + retention_ms
                if expiry_ms <= turn.wall_ms:
                    self.delete(turn, topic_id, index)
                else:
                    left.append(expiry_ms)
        return min(left, default=None)
