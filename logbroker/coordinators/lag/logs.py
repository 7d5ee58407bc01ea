"""A leader's part: what its logs hold behind an offset, and how fast they grow."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import TypeAlias

import trio

from logbroker.coordinators.lag.peer_calls import Behind, LookBehind
from logbroker.coordinators.lag.trail import WINDOW_MS
from logbroker.coordinators.lag.turns import in_turns
from logbroker.coordinators.queues.cache import Chunks
from logbroker.metadata.cluster import Cluster
from logbroker.partition import arrivals
from logbroker.partition.counting import Stretch, offsets_between
from logbroker.partition.reading import HotReader
from logbroker.partition.segment import INDEX_EVERY_MS
from logbroker.replication import searching
from logbroker.replication.leader import Leader
from logbroker.replication.replicas import Replicas
from logbroker.replication.stocktaking import stretches
from logbroker.wire.errors import KafkaError
from logbroker.wire.schema import Uuid

READ_FOR_S = 1
"""One request reads records for no longer than this. Depths and ages need none."""
_MAX_REMEMBERED = 20_000

_Spot: TypeAlias = tuple[Uuid, int, int, int]
"""Topic, partition, leader epoch and offset."""


class Logs:
    """What it finds on disk it remembers, so a group that stands still costs a read only once."""

    def __init__(self, cluster: Cluster, replicas: Replicas, wall_clock: Callable[[], int]) -> None:
        self._cluster = cluster
        self._replicas = replicas
        self._wall_clock = wall_clock
        self._chunks = Chunks(replicas.storage)
        self._arrivals: dict[_Spot, int] = {}
        self._timestamps: dict[_Spot, int] = {}

    async def look_behind(self, call: LookBehind) -> list[dict[int, Behind]]:
        await self._replicas.settled()
        wanted: dict[tuple[Uuid, int], set[int]] = {}
        for topic_id, offsets in call.entries:
            for index, offset in offsets.items():
                wanted.setdefault((topic_id, index), set()).add(offset)
        found: dict[tuple[Uuid, int], tuple[Leader, dict[int, Behind], dict[int, int]]] = {}
        async for (topic_id, index), distinct in in_turns(wanted.items()):
            with suppress(KafkaError):
                leader = self._replicas.leader(self._cluster.topic_by_id(topic_id), index)
                found[topic_id, index] = leader, *await self._behind(topic_id, leader, distinct)
        answers, deadline_s = [], trio.current_time() + READ_FOR_S
        async for topic_id, offsets in in_turns(call.entries):
            answer = {i: found[topic_id, i][1][offset] for i, offset in offsets.items() if (topic_id, i) in found}
            if waiting := [index for index in answer if answer[index].depth]:
                index = max(waiting, key=lambda index: answer[index].age_s)
                leader, _, oldest = found[topic_id, index]
                offset = oldest[offsets[index]]
                answer[index].event_age_s = await self.event_age_s(topic_id, leader, offset, deadline_s)
            answers.append(answer)
        return answers

    async def stretch(self, leader: Leader, first: int) -> Stretch:
        """The records from an offset to the high watermark. Raises KafkaError."""
        return await self._chunks.stretch(leader, max(first, leader.log_start_offset), leader.high_watermark)

    async def inflow(self, leader: Leader) -> tuple[int, float]:
        """The offset from which records count as recent, and over how many seconds. Raises KafkaError."""
        since_ms = self._wall_clock() - WINDOW_MS
        if (offset := leader.log.recent_since(since_ms)) is not None:
            return offset, WINDOW_MS / 1000
        if (point := await searching.search_index(leader, partial(arrivals.first_since, time_ms=since_ms))) is None:
            return leader.high_watermark, WINDOW_MS / 1000
        # The records just before an entry arrived at some time in the second before it, so that second is left out.
        unseen_ms = point.arrival_ms - since_ms
        return point.offset, (WINDOW_MS - (unseen_ms if unseen_ms < INDEX_EVERY_MS else 0)) / 1000

    async def arrivals_ms(self, topic_id: Uuid, leader: Leader, offsets: Iterable[int]) -> dict[int, int]:
        """For offsets that the log holds. Raises KafkaError."""
        found, cold = {}, []
        for offset in offsets:
            if (known := self._arrivals.get((topic_id, leader.index, leader.leader_epoch, offset))) is not None:
                found[offset] = known
            elif isinstance(reader := leader.log.reader(offset, leader.log_end_offset), HotReader):
                found[offset] = reader.arrivals_ms[1]
            else:
                cold.append(offset)
        if cold:
            times = await searching.search_index(
                leader, lambda files, log: [arrivals.arrival_of(files, log, at) for at in cold]
            )
            for offset, arrival_ms in zip(cold, times, strict=True):
                found[offset] = arrival_ms
                _remember(self._arrivals, (topic_id, leader.index, leader.leader_epoch, offset), arrival_ms)
        return found

    async def event_age_s(self, topic_id: Uuid, leader: Leader, offset: int, deadline_s: float) -> float | None:
        spot = topic_id, leader.index, leader.leader_epoch, offset
        if spot not in self._timestamps and trio.current_time() < deadline_s:
            with suppress(KafkaError):
                chunk = await self._chunks.read(leader, offset, 1, keep=False)
                records = chunk.between(offset, chunk.stop)
                _remember(self._timestamps, spot, records[0][1] if records else -1)
        timestamp_ms = self._timestamps.get(spot, -1)
        return None if timestamp_ms < 0 else self.age_s(timestamp_ms)

    def age_s(self, time_ms: int) -> float:
        return max(0, self._wall_clock() - time_ms) / 1000

    async def _behind(
        self, topic_id: Uuid, leader: Leader, offsets: set[int]
    ) -> tuple[dict[int, Behind], dict[int, int]]:
        """For each offset, its figures, and where its oldest record is."""
        leader.check_caught_up()
        recent, span_s = await self.inflow(leader)
        start, end, lost_before = leader.log_start_offset, leader.high_watermark, leader.log.lost_before
        firsts = {offset: max(offset, start) for offset in offsets}
        ahead = await stretches(self._replicas.storage, leader, {recent, *firsts.values()}, end)
        oldest = {offset: ahead[first].first_offset for offset, first in firsts.items()}
        times = await self.arrivals_ms(topic_id, leader, {at for at in oldest.values() if at < end})
        behind = {}
        for offset, first in firsts.items():
            age_s = self.age_s(times[oldest[offset]]) if oldest[offset] < end else 0
            span = offsets_between(sample := min(first, recent), end)
            density = ahead[sample].records / span if span and ahead[sample].records else 1
            behind[offset] = Behind(
                lost_before, ahead[first].records, ahead[recent].records / span_s, age_s, 0, density
            )
        return behind, oldest


def _remember(times: dict[_Spot, int], spot: _Spot, time_ms: int) -> None:
    if len(times) >= _MAX_REMEMBERED:
        times.clear()
    times[spot] = time_ms
