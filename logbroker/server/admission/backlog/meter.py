"""Measuring one limit's backlog in the partitions that this broker leads."""

from collections import deque
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import msgspec
import trio

from logbroker.coordinators.queues.service import Queues
from logbroker.coordinators.queues.unsettled import Counter, Unsettled
from logbroker.metadata.cluster import Cluster
from logbroker.metadata.model import NOBODY, Topic
from logbroker.partition import sizes
from logbroker.partition.counting import Stock, Stretch, offsets_between
from logbroker.partition.scanning import Damage
from logbroker.partition.segment import SegmentView
from logbroker.replication.leader import Leader
from logbroker.replication.replicas import Replicas
from logbroker.replication.switchboard import Switchboard
from logbroker.server.admission.backlog.figures import NOTHING, WHOLE_LOG, Amount, Share, total
from logbroker.server.admission.backlog.limits import UNLIMITED, Limit
from logbroker.server.admission.backlog.positions import GroupPositions
from logbroker.wire.schema import Uuid

_RATE_SAMPLES = 10
_SAMPLE_EVERY_S = 1
_OLDEST_SAMPLE_S = 60
_SHORTEST_SPAN_S = 0.2
_QUEUE_PATIENCE_S = 0.1


class Surroundings(NamedTuple):
    cluster: Cluster
    replicas: Replicas
    switchboard: Switchboard
    queues: Queues


class Extent(NamedTuple):
    """A partition at the moment of a measure."""

    topic: Topic
    start_offset: int
    end_offset: int
    segments: list[SegmentView]
    """Only if bytes are limited."""
    stock: Stock | None
    """None if every offset holds a record."""


class Measure(msgspec.Struct):
    began_s: float
    written: Amount
    """`Meter.written` at the moment that it speaks of."""
    extents: dict[Leader, Extent]
    certain: bool
    backlog: dict[str, dict[Leader, Amount]] = {}
    totals: dict[str, Amount] = {}
    whole: Amount = NOTHING
    stretches: dict[tuple[Leader, int], Stretch] = {}
    """From an offset to the end, in the partitions that have a `stock`."""
    per_s: dict[str, tuple[float, float]] = {}


class Meter:
    """Readers only move on, so an old measure plus what has been written since never says too little."""

    def __init__(self, limit: Limit, around: Surroundings) -> None:
        self.limit = limit
        self.written = NOTHING
        self._around = around
        self._groups = GroupPositions(around.cluster, around.replicas, around.switchboard, limit.topic_ids[0])
        self._last: Measure | None = None
        self._samples: deque[Measure] = deque(maxlen=_RATE_SAMPLES)
        self._places: dict[tuple[Leader, int], sizes.Place] = {}
        self._measuring = trio.Lock()

    def leaders(self) -> dict[tuple[Uuid, int], int]:
        """Who leads each of the limit's partitions."""
        who_leads = self._around.replicas.who_leads
        return {(t.id, index): who_leads(t, index)[0] for t in self._topics() for index in range(t.partitions)}

    def led(self) -> dict[Leader, Topic]:
        return {leader: topic for topic in self._topics() for leader in self._around.replicas.led(topic)}

    def other_leaders(self) -> set[int]:
        return set(self.leaders().values()) - {NOBODY, self._around.cluster.node_id}

    def share(self, measure: Measure, claim: Amount = NOTHING) -> Share:
        """As of now."""
        since = self.written - measure.written
        return Share(
            [(extent.topic.id, leader.index) for leader, extent in measure.extents.items()],
            {reader: backlog + since for reader, backlog in measure.totals.items()},
            measure.whole + since,
            measure.per_s,
            measure.certain,
            claim,
        )

    async def measure(self, since_s: float) -> Measure:
        """One that was begun no earlier than that, of the partitions that are led here now."""
        async with self._measuring:
            last = self._last
            if last is None or last.began_s < since_s or last.extents.keys() != self.led().keys():
                last = self._last = await self._take()
                self._note_rates(last)
            return last

    def _topics(self) -> list[Topic]:
        return [topic for each in self.limit.topic_ids if (topic := self._around.cluster.topics_by_id.get(each))]

    async def _take(self) -> Measure:
        began_s, named, cluster = trio.current_time(), self.limit.groups, self._around.cluster
        fed = {topic.name for topic in self._topics()}
        queues = [
            q.name for q in cluster.queues.values() if fed.intersection(q.topics) and q.name in (named or [q.name])
        ]
        named_groups = [name for name in named if name not in queues]
        await self._groups.refresh(named_groups if named else None)
        desk, census = self._around.queues.desk, self._around.queues.census
        counters = [Counter(desk(name), census) for name in queues if name in cluster.queues]
        for counter in counters:
            await counter.prepare(self.led(), _QUEUE_PATIENCE_S)

        # Nothing waits from here until the offsets are all taken, so that they agree with `written`.
        extents = {leader: self._extent(leader, topic) for leader, topic in self.led().items()}
        measure = Measure(began_s, self.written, extents, self._groups.is_current)
        whole = {leader: _from(extent.start_offset, extent) for leader, extent in extents.items()}
        left: dict[str, dict[Leader, Unsettled]] = {}
        for name in named_groups if named else sorted(self._groups.by_group):
            offsets = self._groups.by_group.get(name, {})
            left[f"group {name!r}"] = {each: _from(offsets.get(each.index, 0), at) for each, at in extents.items()}
        with_running = self.limit.owner.kind == "topic"
        for counter in counters:
            found = {each: counter.count(at.topic, each, with_running) for each, at in extents.items()}
            measure.certain &= None not in found.values()
            left[f"queue {counter.name!r}"] = {each: unsettled or whole[each] for each, unsettled in found.items()}
        if not left or not (named or self._groups.is_complete):
            left[WHOLE_LOG] = whole

        await self._take_stock(measure, [whole, *left.values()])
        await self._find_places(measure, [whole, *left.values()])
        for reader, by_leader in left.items():
            backlog = {each: self._amount(measure, each, unsettled) for each, unsettled in by_leader.items()}
            measure.backlog[reader], measure.totals[reader] = backlog, total(backlog.values())
        measure.whole = total(self._amount(measure, each, whole[each]) for each in extents)
        return measure

    def _extent(self, leader: Leader, topic: Topic) -> Extent:
        segments = leader.log.segments() if self.limit.most.bytes < UNLIMITED else []
        # An open transaction takes room, or it could pass any limit. But nothing is dropped for what may be aborted.
        stock = leader.log.stock(leader.log_start_offset, with_open=not self.limit.drops)
        return Extent(topic, leader.log_start_offset, leader.log_end_offset, segments, stock)

    async def _take_stock(self, measure: Measure, readers: list[dict[Leader, Unsettled]]) -> None:
        for leader, extent in measure.extents.items():
            if extent.stock:
                count = partial(
                    extent.stock.stretches, {each[leader].next_offset for each in readers}, extent.end_offset
                )
                try:
                    found = await self._around.replicas.storage.read(count)
                except (OSError, Damage):
                    measure.certain = False
                else:
                    measure.stretches |= {(leader, offset): stretch for offset, stretch in found.items()}

    async def _find_places(self, measure: Measure, readers: list[dict[Leader, Unsettled]]) -> None:
        if self.limit.most.bytes == UNLIMITED:
            return
        wanted = [
            (leader, offset)
            for by_leader in readers
            for leader, unsettled in by_leader.items()
            for offset in (
                unsettled.first_offset,
                unsettled.next_offset,
                _unread(measure, leader, unsettled).first_offset,
            )
            if offset < measure.extents[leader].end_offset
        ]
        places = self._places = {each: self._places[each] for each in wanted if each in self._places}
        storage = self._around.replicas.storage
        for leader, offset in wanted:
            if not ((place := places.get((leader, offset))) and place.is_in(measure.extents[leader].segments)):
                with suppress(OSError):
                    find = partial(sizes.place_of, storage.files, measure.extents[leader].segments, offset)
                    places[leader, offset] = await storage.read(find)
                measure.certain &= (leader, offset) in places

    def _amount(self, measure: Measure, leader: Leader, unsettled: Unsettled) -> Amount:
        extent, unread = measure.extents[leader], _unread(measure, leader, unsettled)

        def bytes_from(offset: int) -> int:
            if offset >= extent.end_offset:
                return 0
            return sizes.bytes_after(extent.segments, self._places.get((leader, offset), sizes.Place(0, 0)))

        size = bytes_from(unread.first_offset)  # No reader need ever commit past the markers before that.
        if unsettled.scattered:  # These count at the mean size of the stretch that they lie in.
            stretch = max(unsettled.scattered, unsettled.next_offset - unsettled.first_offset)
            size += (
                (bytes_from(unsettled.first_offset) - bytes_from(unsettled.next_offset))
                * unsettled.scattered
                // stretch
            )
        return Amount(unsettled.scattered + unread.records, size)

    def _note_rates(self, measure: Measure) -> None:
        samples, now_s = self._samples, measure.began_s
        while samples and (
            samples[0].extents.keys() != measure.extents.keys() or now_s - samples[0].began_s > _OLDEST_SAMPLE_S
        ):
            samples.popleft()
        if samples and (span_s := now_s - (old := samples[0]).began_s) >= _SHORTEST_SPAN_S:
            for reader, backlog in measure.totals.items():
                if reader in old.totals:
                    done = (old.totals[reader] + measure.written - old.written - backlog).at_least(NOTHING)
                    measure.per_s[reader] = done.records / span_s, done.bytes / span_s
        if measure.certain and (not samples or now_s - samples[-1].began_s >= _SAMPLE_EVERY_S):
            samples.append(measure)


def _unread(measure: Measure, leader: Leader, unsettled: Unsettled) -> Stretch:
    if (found := measure.stretches.get((leader, unsettled.next_offset))) is None:
        return Stretch(unsettled.unread, unsettled.next_offset)
    empty = offsets_between(unsettled.next_offset, measure.extents[leader].end_offset) - found.records
    return Stretch(max(0, unsettled.unread - empty), found.first_offset)


def _from(offset: int, extent: Extent) -> Unsettled:
    """The backlog of a reader that has processed all before `offset`."""
    offset = min(max(offset, extent.start_offset), extent.end_offset)
    return Unsettled(offset, offset, 0, offsets_between(offset, extent.end_offset))
