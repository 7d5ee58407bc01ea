"""This broker's entry among the running ones."""

import math

import trio
from msgspec.structs import replace

from logbroker.metadata.cluster import Cluster, encode
from logbroker.metadata.model import Broker, broker_key
from logbroker.metadata.store import CannotServe, StoreError

TAKEN_PATIENCE_S = 8
"""Long enough for a dead process's entry to lapse."""
_RETRY_S = 0.5


class Membership:
    def __init__(self, cluster: Cluster) -> None:
        self.rejoined_at = -math.inf
        """When the entry was last made again after it had lapsed; infinite while it is missing."""
        self._cluster = cluster
        self._key = broker_key(cluster.node_id)
        self._writing = trio.Lock()

    async def run(self, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        """Has started once the entry is made, and makes it again whenever it lapses. Raises CannotServe."""
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._cluster.store.keep_held)
            await self._join(first=True)
            task_status.started()
            while True:
                while self._entry() == self._cluster.this_broker:
                    await self._cluster.changed()
                await self._join(first=False)

    async def announce_stopping(self) -> None:
        self._cluster.this_broker = replace(self._cluster.this_broker, stopping=True)
        await self._join(first=False)

    def _entry(self) -> Broker | None:
        return self._cluster.brokers.get(self._cluster.node_id)

    async def _join(self, first: bool) -> None:
        cluster, refusals = self._cluster, 0
        async with self._writing:
            while (entry := self._entry()) != (me := cluster.this_broker):
                taken = entry is not None and not self._is_ours(entry, first)
                if entry is None and not first:
                    self.rejoined_at = math.inf
                try:
                    expected = 0 if taken else cluster.revision_of(self._key)
                    revision = await cluster.store.hold(self._key, encode(me), expected)
                except StoreError:
                    revision, refusals = None, 0  # No entry lapses while the store is away.
                if revision:
                    await cluster.reach(revision)
                    continue
                refusals = refusals + 1 if taken else 0
                if entry and refusals * _RETRY_S > TAKEN_PATIENCE_S:
                    cause = f"node id {entry.id} is in use by the broker at {entry.host}:{entry.port}"
                    raise CannotServe(cause, "Give each broker a --node-id of its own.")
                await trio.sleep(_RETRY_S)
            if self.rejoined_at == math.inf:
                self.rejoined_at = trio.current_time()

    def _is_ours(self, entry: Broker, first: bool) -> bool:
        me = self._cluster.this_broker
        # We hold that folder's lock and that address, so the process that made such an entry is gone.
        restarted = first and (entry.storage_id, entry.host, entry.port) == (me.storage_id, me.host, me.port)
        return restarted or entry.incarnation == me.incarnation
