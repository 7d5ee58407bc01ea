"""Tells the coordinators of each trim at once. A consumer will soon move past the gap, and leave no sign of it."""

import trio

from logbroker.coordinators.lag.peer_calls import NoteTrims
from logbroker.metadata.cluster import Cluster
from logbroker.replication.switchboard import Switchboard
from logbroker.wire.schema import Uuid
from logbroker.wire.topic_names import GROUPS_TOPIC

_FIRST_PAUSE_S = 0.05
_LONGEST_PAUSE_S = 2


class Losses:
    def __init__(self, cluster: Cluster, switchboard: Switchboard) -> None:
        self._cluster = cluster
        self._switchboard = switchboard
        self._untold: dict[tuple[Uuid, int], int] = {}
        self._due = trio.Event()

    def note(self, partition: tuple[Uuid, int], log_start_offset: int) -> None:
        self._untold[partition] = max(log_start_offset, self._untold.get(partition, 0))
        self._due.set()

    async def run(self) -> None:
        pause_s = _FIRST_PAUSE_S
        while True:
            await self._due.wait()
            self._due = trio.Event()
            untold, self._untold = self._untold, {}
            trims = [
                (*partition, start) for partition, start in untold.items() if partition[0] in self._cluster.topics_by_id
            ]
            if await self._tell(trims):
                pause_s = _FIRST_PAUSE_S
                continue
            with trio.move_on_after(pause_s):  # A new trim is not kept from the coordinators that do answer.
                await self._due.wait()
            pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)
            for topic_id, index, start in trims:
                self.note((topic_id, index), start)

    async def _tell(self, trims: list[tuple[Uuid, int, int]]) -> bool:
        if not trims or (topic := self._cluster.topics.get(GROUPS_TOPIC)) is None:
            return True
        answers = await self._switchboard.ask_each(dict.fromkeys(self._cluster.known_brokers(), NoteTrims(trims)))
        return len({index for indexes in answers.values() for index in indexes}) == topic.partitions
