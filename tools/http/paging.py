"""Reading a topic a page at a time. Nothing is fetched ahead, so a reader that stops asking costs only its cursor."""

import random
from collections import defaultdict
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial

import msgspec
import trio

from logbroker.client import cells
from logbroker.client.cluster import Cluster, TopicPartition
from logbroker.client.connection import Address
from logbroker.client.errors import LogbrokerError, UnavailableError, check, is_transient
from logbroker.client.fetcher import NO_END, read_chunks
from logbroker.client.offsets import find_offsets
from logbroker.client.times import Place
from logbroker.tools.http import limits
from logbroker.tools.http.callers import Caller
from logbroker.tools.http.errors import HttpError, bad_request
from logbroker.tools.http.pacing import Pacer, heavy_lane, heavy_turn
from logbroker.tools.http.tokens import Cursor
from logbroker.tools.http.watching import Watch, fetch_request
from logbroker.wire.batch import BatchHeader, records_bytes, split_batches
from logbroker.wire.compression import OutputTooLarge
from logbroker.wire.errors import ErrorCode
from logbroker.wire.messages.fetch import FetchRequest, FetchResponse
from logbroker.wire.schema import Spliced

_SEARCH_S = 2
"""How long a page looks for a key at the least, before it comes back empty with `more`."""
_FALSE_HINT_S = 0.05
_LIGHT_RECORDS = 1000
_LIGHT_BYTES = 256 * 2**10


@dataclass
class Page:
    cursor: Cursor
    records: list[msgspec.Raw] = field(default_factory=list)
    lost: list[dict[str, int]] = field(default_factory=list)
    more: bool = False
    size_bytes: int = 0

    def take_json(self) -> bytes:
        """The page lets go of its records, since this copy may have to wait for a slow reader."""
        records, self.records = self.records, []
        return cells.to_json({"records": records, "cursor": str(self.cursor), "more": self.more, "lost": self.lost})


async def first_cursor(cluster: Cluster, topic: str, only: int | None, start: Place | Cursor) -> Cursor:
    if isinstance(start, Cursor) and only not in (None, start.only):
        raise bad_request(f"that cursor is not one of partition {only} alone")
    partitions = await cluster.partitions([topic], only)
    if isinstance(start, Cursor):
        return _fitted(cluster, topic, start)
    topic_id = cluster.topic(topic).topic_id
    if isinstance(start, int):
        ends = await find_offsets(cluster, partitions, "latest")
        return Cursor(topic_id, only, tuple(min(start, end) for end in ends.values()))
    return Cursor(topic_id, only, tuple((await find_offsets(cluster, partitions, start)).values()))


def _fitted(cluster: Cluster, name: str, cursor: Cursor) -> Cursor:
    if (topic := cluster.topic(name)).topic_id != cursor.topic_id:
        raise HttpError(410, "gone", f"that cursor is from another topic, or from before {name} was made again")
    return cursor.widened(len(topic.partitions))


def _are_light(batches: list[tuple[BatchHeader, memoryview]]) -> bool:
    """Whether the event loop can parse them without being missed."""
    room = _LIGHT_BYTES
    try:
        for header, batch in batches:
            room -= len(records_bytes(header, batch, room)) if header.codec else 0
            if room <= 0 or header.record_count > _LIGHT_RECORDS:
                return False
    except (OutputTooLarge, ValueError):
        return False
    return True


@dataclass
class Pager:
    caller: Caller
    watch: Watch
    slots: Mapping[Address, trio.Semaphore]
    """For each broker, so that a silent one holds up only its own readers."""
    topic: str
    key: bytes | None
    limit: int
    throttle_patience_s: float
    _needs_layout: bool = False

    async def page(self, cursor: Cursor, wait_s: float) -> Page:
        """The next records, or none after `wait_s`. Cancelling this loses nothing: the cursor is still good."""
        began, had_hint = trio.current_time(), False
        while True:
            await self.caller.keep_pace(FetchRequest, self.throttle_patience_s)
            page = await self.caller.cluster.retry(partial(self._read, cursor))
            if page.records or page.lost or trio.current_time() >= began + max(wait_s, _SEARCH_S * page.more):
                return page
            with trio.move_on_at(began + max(wait_s, _SEARCH_S * page.more)) as patience:
                if page.cursor == cursor and (had_hint or page.more):
                    await trio.sleep(_FALSE_HINT_S)
                if had_hint := not page.more:
                    await self.watch.news(page.cursor)
            if patience.cancelled_caught:
                return page
            cursor = page.cursor

    async def _read(self, cursor: Cursor) -> Page:
        """Trouble with some partitions is raised only when the others have nothing."""
        cluster = self.caller.cluster
        if self._needs_layout or self.watch.has_other_layout(cursor):
            await cluster.refresh([self.topic])
        self._needs_layout = True
        page, troubles = Page(_fitted(cluster, self.topic, cursor)), []
        led: defaultdict[Address, dict[int, int]] = defaultdict(dict)
        # Shuffled so that no partition starves, and by the cursor, so that asking again gives the same page.
        shuffler = random.Random(hash(page.cursor.offsets))
        for partition, offset in shuffler.sample(list(places := page.cursor.places.items()), len(places)):
            try:
                led[cluster.leader(TopicPartition(self.topic, partition))][partition] = offset
            except LogbrokerError as error:
                troubles.append(error)
        moved = page.cursor.places
        for leader, its_places in led.items():
            try:
                async with self.slots[leader]:
                    if self._is_full(page) or self.caller.throttled_s(FetchRequest):
                        page.more = True
                    else:
                        troubles += await self._read_from(leader, its_places, page, moved)
            except LogbrokerError as error:
                troubles.append(error)
        page.cursor = page.cursor.at(moved)
        if troubles and page.cursor.offsets == cursor.offsets:
            raise UnavailableError(str(troubles[0])) if is_transient(troubles[0]) else troubles[0]
        self._needs_layout = bool(troubles)
        page.more |= bool(troubles)
        return page

    def _is_full(self, page: Page) -> bool:
        return len(page.records) >= self.limit or page.size_bytes >= limits.PAGE_BYTES

    async def _read_from(
        self, leader: Address, places: dict[int, int], page: Page, moved: dict[int, int]
    ) -> list[LogbrokerError]:
        request = fetch_request(self.topic, page.cursor.topic_id, places, limits.PAGE_BYTES, 0)
        reply = await self.caller.call(leader, [TopicPartition(self.topic, each) for each in places], request)
        check(reply.error_code, f"topic {self.topic}")
        troubles, pacer = [], Pacer()
        page.more |= not reply.responses  # It was throttled.
        for answer in (each for topic in reply.responses for each in topic.partitions):
            partition = TopicPartition(self.topic, answer.partition_index)
            try:
                if answer.error_code == ErrorCode.OFFSET_OUT_OF_RANGE:
                    await self._step_over_gap(partition, page, moved)
                    continue
                check(answer.error_code, str(partition))
                await self._add(partition, answer, page, moved, pacer)
                page.more |= moved[partition.partition] < answer.last_stable_offset
            except LogbrokerError as error:
                troubles.append(error)
        return troubles

    async def _add(
        self,
        partition: TopicPartition,
        answer: FetchResponse.Partition,
        page: Page,
        moved: dict[int, int],
        pacer: Pacer,
    ) -> None:
        if not answer.records or isinstance(answer.records, Spliced) or self._is_full(page):
            return
        start = moved[index := partition.partition]
        batches = [each for each in split_batches(answer.records) if each[0].next_offset > start]
        is_heavy = not _are_light(batches)
        chunks = read_chunks(partition, batches, answer.aborted_transactions or [], start, NO_END)
        more = partial(next, chunks, None)
        async with heavy_turn() if is_heavy else nullcontext():
            while chunk := (await trio.to_thread.run_sync(more, limiter=heavy_lane()) if is_heavy else more()):
                for record in chunk.records:
                    if self.key is not None and record.raw_key != self.key:
                        await pacer.breathe()
                        continue
                    page.records.append(rendered := await pacer.render(record))
                    page.size_bytes += len(rendered)
                    moved[index] = record.offset + 1
                    if self._is_full(page):
                        return
                moved[index] = chunk.next_offset

    async def _step_over_gap(self, partition: TopicPartition, page: Page, moved: dict[int, int]) -> None:
        cluster, offset = self.caller.cluster, moved[partition.partition]
        (start,) = (await find_offsets(cluster, [partition], "earliest")).values()
        (end,) = (await find_offsets(cluster, [partition], "latest")).values()
        _fitted(cluster, self.topic, page.cursor)
        if offset > end:
            raise HttpError(410, "gone", f"{partition} now ends at offset {end}, before that cursor's {offset}")
        if offset < start:
            page.lost.append({"partition": partition.partition, "first": offset, "last": start - 1})
            moved[partition.partition] = start
        page.more = True
