"""The groups that this broker coordinates."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from random import Random

import trio
from msgspec.structs import replace

from logbroker.coordinators.groups.catalog import Catalog
from logbroker.coordinators.groups.group import Group
from logbroker.coordinators.groups.peer_calls import Bookmarks, FindBookmarks
from logbroker.coordinators.groups.stored import KINDS
from logbroker.coordinators.machine import Turn
from logbroker.coordinators.replies import Reply
from logbroker.coordinators.runtime import Runtime, Service, partition_for
from logbroker.metadata.cluster import Cluster
from logbroker.metadata.model import topic_key
from logbroker.replication.replicas import Replicas
from logbroker.replication.switchboard import Switchboard
from logbroker.wire.markers import Marker
from logbroker.wire.topic_names import GROUPS_TOPIC

PARTITIONS = 16


class GroupCoordinator:
    """Requests go to `runtime`, as events on a `Group`. This adds what no request asks for."""

    def __init__(
        self,
        cluster: Cluster,
        replicas: Replicas,
        switchboard: Switchboard,
        wall_clock: Callable[[], int],
        random: Random,
    ) -> None:
        self._cluster = cluster
        self._replicas = replicas
        self._cleaning_due = trio.Event()
        self._watched: dict[trio.Event, tuple[str, int]] = {}
        self.random = random
        self._catalog = Catalog()
        self._update_catalog(map(topic_key, cluster.topics))
        cluster.observers.append(self._update_catalog)
        restore = partial(Group, catalog=self._catalog)
        service = Service(GROUPS_TOPIC, PARTITIONS, KINDS, restore, loaded=self._note_load)
        self.runtime = Runtime(service, cluster, replicas, wall_clock)
        switchboard.answers[FindBookmarks] = self._find_bookmarks

    async def run(self, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._drop_offsets_of_deleted_topics)
            await self.runtime.run(task_status)

    def show_topics(self, is_shown: Callable[[str, str, str], bool]) -> None:
        """Sets `Catalog.is_shown`. Call it again whenever its answers may have changed."""
        self._catalog.is_shown = is_shown
        self._catalog.revision += 1

    def queues_here(self) -> list[str]:
        """Those for whose names this broker is the coordinator. Until there are any, the first broker stands in."""
        if (topic := self._cluster.topics.get(GROUPS_TOPIC)) is None:
            return list(self._cluster.queues) if self._cluster.node_id == min(self._cluster.known_brokers()) else []
        leaders = [self._replicas.who_leads(topic, index)[0] for index in range(topic.partitions)]
        here = self._cluster.node_id
        return [name for name in self._cluster.queues if leaders[partition_for(name, topic.partitions)] == here]

    def end_transaction(self, name: str, marker: Marker) -> Reply[None]:
        for passed, watched in self._watched.items():
            if watched == (name, marker.producer_id):
                passed.set()
        return self.runtime.submit(name, partial(Group.end_transaction, marker=marker))

    @contextmanager
    def watch_for_marker(self, name: str, producer_id: int) -> Iterator[trio.Event]:
        """The event is set if the producer's marker may have reached the group, here or while it was elsewhere."""
        self._watched[passed := trio.Event()] = name, producer_id
        try:
            yield passed
        finally:
            del self._watched[passed]

    def _note_load(self) -> None:
        self._cleaning_due.set()
        for passed in self._watched:
            passed.set()

    async def _find_bookmarks(self, call: FindBookmarks) -> list[Bookmarks]:
        def view(name: str, group: Group) -> list[Bookmarks]:
            members = len(group.membership.members)
            return [
                Bookmarks(name, topic_id, members, {index: replace(at, metadata="") for index, at in offsets.items()})
                for topic_id, offsets in group.offsets.by_topic.items()
                if call.topic_id in (None, topic_id) and call.group in (None, name)
            ]

        results = await self.runtime.survey(view)
        return [bookmarks for of_group in await results() for bookmarks in of_group]

    def _update_catalog(self, keys: Iterable[str]) -> None:
        prefix = topic_key("")
        for name in [key.removeprefix(prefix) for key in keys if key.startswith(prefix)]:
            if (old := self._catalog.by_name.get(name)) and old.id not in self._cluster.topics_by_id:
                self._cleaning_due.set()
            if topic := self._cluster.topics.get(name):
                self._catalog.put(name, topic.id, topic.partitions)
            else:
                self._catalog.remove(name)

    async def _drop_offsets_of_deleted_topics(self) -> None:
        """No request can see those offsets, so any that a failed write leaves can wait for the next round."""

        def clean(group: Group, turn: Turn) -> None:
            group.keep_topics(turn, self._cluster.topics_by_id)

        while True:
            await self._cleaning_due.wait()
            self._cleaning_due = trio.Event()
            await self.runtime.submit_each((name, clean) for name in self.runtime.names())
