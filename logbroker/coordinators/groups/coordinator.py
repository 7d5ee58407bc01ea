"""The groups that this broker coordinates."""

from collections.abc import Callable
from random import Random

import trio

from logbroker.coordinators.groups.group import Group
from logbroker.coordinators.groups.stored import KINDS
from logbroker.coordinators.machine import Turn
from logbroker.coordinators.runtime import Runtime, Service
from logbroker.metadata.cluster import Cluster
from logbroker.metadata.model import GROUPS_TOPIC
from logbroker.replication.replicas import Replicas

PARTITIONS = 16


class GroupCoordinator:
    """Requests go to `runtime`, as events on a `Group`. This adds what no request asks for."""

    def __init__(self, cluster: Cluster, replicas: Replicas, wall_clock: Callable[[], int], random: Random) -> None:
        self._cluster = cluster
        self._cleaning_due = trio.Event()
        self.random = random
        service = Service(GROUPS_TOPIC, PARTITIONS, KINDS, Group, loaded=lambda: self._cleaning_due.set())
        self.runtime = Runtime(service, cluster, replicas, wall_clock)

    async def run(self, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._watch_topics)
            nursery.start_soon(self._drop_offsets_of_deleted_topics)
            await self.runtime.run(task_status)

    async def _watch_topics(self) -> None:
        while True:
            known = set(self._cluster.topics_by_id)
            await self._cluster.changed()
            if not self._cluster.topics_by_id.keys() >= known:
                self._cleaning_due.set()

    async def _drop_offsets_of_deleted_topics(self) -> None:
        """No request can see those offsets, so any that a failed write leaves can wait for the next round."""

        def clean(group: Group, turn: Turn) -> None:
            group.keep_topics(turn, self._cluster.topics_by_id)

        while True:
            await self._cleaning_due.wait()
            self._cleaning_due = trio.Event()
            await self.runtime.submit_each((name, clean) for name in self.runtime.names())
