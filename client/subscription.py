"""The topics that a consumer wants: a list of names, or whichever match a pattern."""

import re
from collections.abc import Iterable, Sequence

import trio

from logbroker.client.cluster import Cluster, TopicPartition
from logbroker.client.errors import MISSING_TOPIC, check, deleted, has_code
from logbroker.wire.errors import ErrorCode
from logbroker.wire.schema import Uuid

TOPIC_CHECK_EVERY_S = 3


class Subscription:
    """A topic that was asked for by name must go on existing. Those of a pattern may come and go.

    The pattern is matched here and not by the broker, so that it means the same under either group protocol.
    """

    def __init__(self, cluster: Cluster, wanted: Sequence[str] | re.Pattern[str]) -> None:
        self.ids: dict[str, Uuid] = {}
        self.is_pattern = isinstance(wanted, re.Pattern)
        self._cluster = cluster
        self._wanted = wanted
        self._refreshed_at = trio.current_time()

    @property
    def topics(self) -> list[str]:
        return sorted(self.ids)

    def partitions(self) -> list[TopicPartition]:
        """Just after a refresh."""
        return [TopicPartition(t, p.partition_index) for t in self.topics for p in self._cluster.topic(t).partitions]

    def with_ids(self, partitions: Iterable[TopicPartition]) -> dict[TopicPartition, Uuid]:
        return {each: self.ids[each.topic] for each in partitions if each.topic in self.ids}

    def excuses(self, error: BaseException) -> bool:
        """Whether the error only says that one of a pattern's topics has gone."""
        return self.is_pattern and has_code(error, *MISSING_TOPIC)

    async def refresh_if_due(self) -> None:
        if self.is_pattern and trio.current_time() - self._refreshed_at >= TOPIC_CHECK_EVERY_S:
            await self.refresh()

    async def refresh(self) -> None:
        wanted = self._wanted
        self.ids = await self._cluster.retry(
            lambda: self._find_matching(wanted) if isinstance(wanted, re.Pattern) else self._find_named(wanted)
        )
        self._refreshed_at = trio.current_time()

    async def _find_named(self, names: Sequence[str]) -> dict[str, Uuid]:
        await self._cluster.refresh(names)
        ids = self._cluster.topic_ids(names)
        for name, known in self.ids.items():
            if ids[name] != known:
                raise deleted(name)  # Our starts, ends and progress mean nothing in its namesake.
        return ids

    async def _find_matching(self, pattern: re.Pattern[str]) -> dict[str, Uuid]:
        found = [t for t in await self._cluster.refresh(None) if not t.is_internal and pattern.fullmatch(t.name or "")]
        # Asked for by name, a topic counts as gone only if other brokers agree.
        if unlisted := sorted(self.ids.keys() - {topic.name for topic in found}):
            found += await self._cluster.refresh(unlisted)
        found = [t for t in found if t.error_code not in (*MISSING_TOPIC, ErrorCode.TOPIC_AUTHORIZATION_FAILED)]
        for topic in found:
            check(topic.error_code, f"topic {topic.name}")
        return {topic.name or "": topic.topic_id for topic in found}
