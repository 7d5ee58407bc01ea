"""Waiting for a topic's next record. All its readers share one parked fetch, so an idle reader costs nothing."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial

import trio

from logbroker.client.background import plain_nursery
from logbroker.client.cluster import Cluster, TopicPartition
from logbroker.client.connection import Address
from logbroker.client.errors import LogbrokerError, check
from logbroker.client.offsets import READ_COMMITTED, find_offsets
from logbroker.tools.http.tokens import Cursor
from logbroker.wire.messages.fetch import FetchRequest
from logbroker.wire.schema import NO_UUID, Uuid

_ROUND_S = 2
"""Added partitions and new leaders are looked for this often."""
_AFTER_TROUBLE_S = 0.25


def fetch_request(topic: str, topic_id: Uuid, places: Mapping[int, int], max_bytes: int, wait_s: float) -> FetchRequest:
    partitions = [
        FetchRequest.Partition(partition, fetch_offset=offset, partition_max_bytes=max_bytes)
        for partition, offset in places.items()
    ]
    return FetchRequest(
        max_wait_ms=int(wait_s * 1000),
        min_bytes=1,
        max_bytes=max_bytes,
        isolation_level=READ_COMMITTED,
        topics=[FetchRequest.Topic(topic, topic_id, partitions)],
    )


class Watch:
    """It only gives hints. What is true, a reader learns from its own fetch."""

    def __init__(self, cluster: Cluster, topic: str) -> None:
        self.readers = 0
        self.topic_id, self.partitions = NO_UUID, 0
        self._cluster = cluster
        self._topic = topic
        self._ends: dict[int, int] = {}
        self._troubles = 0
        self._waiting = trio.lowlevel.ParkingLot()
        self._wanted = trio.lowlevel.ParkingLot()

    async def news(self, cursor: Cursor) -> None:
        """Returns once it may be worth reading from there."""
        troubles = self._troubles
        while troubles == self._troubles and not self._is_past(cursor):
            self._wanted.unpark_all()
            await self._waiting.park()

    def has_other_layout(self, cursor: Cursor) -> bool:
        has_grown = cursor.only is None and self.partitions > len(cursor.offsets)
        return has_grown or self.topic_id not in (NO_UUID, cursor.topic_id)

    async def run(self, is_over: Callable[[], bool]) -> None:
        while not is_over():
            with trio.move_on_after(_ROUND_S):
                await self._until_wanted()
            try:
                if not is_over():
                    await self._round()
            except* LogbrokerError:  # Several leaders can fail at once.
                self._note_trouble()
                await trio.sleep(_AFTER_TROUBLE_S)

    def _is_past(self, cursor: Cursor) -> bool:
        is_behind = any(self._ends.get(partition, 0) > offset for partition, offset in cursor.places.items())
        return is_behind or self.has_other_layout(cursor)

    async def _until_wanted(self) -> None:
        if not self._waiting:
            await self._wanted.park()

    def _note_trouble(self) -> None:
        self._troubles += 1
        self._cluster.change_informant()
        self._waiting.unpark_all()

    async def _round(self) -> None:
        await self._cluster.refresh([self._topic])
        topic = self._cluster.topic(self._topic)
        if (self.topic_id, self.partitions) != (topic.topic_id, len(topic.partitions)):
            self.topic_id, self.partitions, self._ends = topic.topic_id, len(topic.partitions), {}
            self._waiting.unpark_all()
        led = defaultdict(list)
        for index in range(self.partitions):
            partition = TopicPartition(self._topic, index)
            try:
                led[self._cluster.leader(partition)].append(partition)
            except LogbrokerError:
                self._note_trouble()
        ends_at = trio.current_time() + _ROUND_S
        with trio.move_on_at(ends_at + _ROUND_S) as patience:
            async with plain_nursery() as nursery:
                for leader, partitions in led.items():
                    nursery.start_soon(self._follow, leader, partitions, ends_at)
                await trio.sleep_until(ends_at)
        if patience.cancelled_caught:
            self._note_trouble()

    async def _follow(self, leader: Address, partitions: list[TopicPartition], ends_at: float) -> None:
        unknown = [each for each in partitions if each.partition not in self._ends]
        for each, end in (await find_offsets(self._cluster, unknown, "latest")).items():
            self._ends[each.partition] = end
            self._waiting.unpark_all()
        while trio.current_time() < ends_at:
            with trio.move_on_at(ends_at):
                await self._until_wanted()
            places = {each.partition: self._ends[each.partition] for each in partitions}
            wait_s = max(0, ends_at - trio.current_time()) + 0.001
            reply = await self._cluster.call(leader, fetch_request(self._topic, self.topic_id, places, 1, wait_s))
            check(reply.error_code, f"topic {self._topic}")
            for answer in (each for topic in reply.responses for each in topic.partitions):
                end = self._ends.pop(answer.partition_index)
                check(answer.error_code, f"topic {self._topic}")
                self._ends[answer.partition_index] = max(end, answer.last_stable_offset)
                if answer.last_stable_offset > end:
                    self._waiting.unpark_all()


class Watches:
    def __init__(self, cluster: Cluster, start: Callable[[Callable[[], Awaitable[None]]], None]) -> None:
        self._cluster = cluster
        self._start = start
        self._running: dict[str, Watch] = {}

    @contextmanager
    def of(self, topic: str) -> Iterator[Watch]:
        if (watch := self._running.get(topic)) is None:
            watch = self._running[topic] = Watch(self._cluster, topic)
            self._start(partial(self._run, topic, watch))
        watch.readers += 1
        try:
            yield watch
        finally:
            watch.readers -= 1

    async def _run(self, topic: str, watch: Watch) -> None:
        try:
            await watch.run(is_over=lambda: not watch.readers)
        finally:
            del self._running[topic]
