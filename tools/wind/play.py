"""The story, and what is measured of it."""

import gc
import math
import time
from collections.abc import Callable
from functools import partial

import msgspec
import trio

from logbroker.client.background import plain_nursery
from logbroker.client.client import Client, connect
from logbroker.tools.failure import Failure
from logbroker.tools.wind.children import open_child
from logbroker.tools.wind.farms import Report
from logbroker.tools.wind.readings import BACKFILL, EVERY_S, LIVE, LIVE_FARMS, QUEUE, RETURNING_FARM, key_of, reading
from logbroker.tools.wind.writer import ROWS_IN_HAND, ROWS_PER_S, Writer

REPLAYED = 432_000
REPLAYED_PER_S = 12_500
_REPLAY_EVERY_S = 0.05
_CALM_S = 5
_LOOK_EVERY_S = 0.5
_TELL_EVERY_S = 10
_STUCK_S = 60
_GC_EVERY_OBJECTS = 50_000
"""At the default of 700, the collector would walk each job in hand several times."""


class Figures(msgspec.Struct):
    sent: int
    written: int
    lost: int
    repeated: int
    """Writes of a reading that had been written before."""
    peak_backlog: int
    replay_s: float
    drain_s: float
    """From the start of the replay until the last of it was written."""
    oldest_live_s: float
    live_acks: int
    live_ack_median_ms: float
    live_ack_p99_ms: float


async def play(bootstrap: str, scale: float, tell: Callable[[str], None]) -> Figures:
    async with connect(bootstrap, client_id="writer") as client:
        await client.create_topic(LIVE, partitions=3)
        await client.create_topic(BACKFILL, partitions=1)
        await client.create_queue(QUEUE, topics=[LIVE, BACKFILL])
        async with open_child("farms", "live farms", bootstrap) as farms, plain_nursery() as nursery:
            await farms.line()
            gc.freeze()
            gc.set_threshold(_GC_EVERY_OBJECTS)
            writer, replayed = Writer(), math.ceil(REPLAYED * scale)
            watch = _Watch(client, writer, tell)
            nursery.start_soon(writer.commit_steadily)
            nursery.start_soon(partial(client.queue(QUEUE).work, writer.write, workers=ROWS_IN_HAND, grace=0))
            watch.tell(f"{LIVE_FARMS} wind farms each send a reading a second. The writer can take {ROWS_PER_S:,}.")
            await trio.sleep(max(_CALM_S * scale, 2 * EVERY_S))

            watch.tell(f"Farm {RETURNING_FARM} reconnects, and replays {replayed:,} readings at {REPLAYED_PER_S:,}/s.")
            began = trio.current_time()
            async with plain_nursery() as watching:
                watching.start_soon(watch.keep_looking)
                await _replay(bootstrap, replayed)
                watching.cancel_scope.cancel()
            replay_s = trio.current_time() - began
            await watch.look()
            watch.tell(f"The replay is stored. {watch.peak:,} readings wait in the log, behind the live ones.")
            await watch.until_written(BACKFILL)
            drain_s = trio.current_time() - began
            watch.tell("The writer has caught up.")

            await farms.stdin.send_all(b"\n")
            live = msgspec.json.decode(await farms.line(), type=Report)
            await watch.until_written(LIVE)
            nursery.cancel_scope.cancel()
    sent, tally, acks_s = live.sent | {RETURNING_FARM: replayed}, writer.tally, sorted(live.acks_s)
    return Figures(
        sent=sum(sent.values()),
        written=tally.written,
        lost=tally.lost(sent),
        repeated=tally.repeated,
        peak_backlog=watch.peak,
        replay_s=round(replay_s, 2),
        drain_s=round(drain_s, 2),
        oldest_live_s=round(writer.oldest_live_s, 3),
        live_acks=len(acks_s),
        live_ack_median_ms=round(1000 * _percentile(acks_s, 50), 2),
        live_ack_p99_ms=round(1000 * _percentile(acks_s, 99), 2),
    )


def _percentile(ordered: list[float], percent: int) -> float:
    return ordered[math.ceil(len(ordered) * percent / 100) - 1]


async def _replay(bootstrap: str, count: int) -> None:
    key, first_ms = key_of(RETURNING_FARM), int(1000 * (time.time() - count * EVERY_S))
    async with connect(bootstrap, client_id=key) as client, client.producer(compression="none") as producer:
        began, sent = trio.current_time(), 0
        while sent < count:
            await trio.sleep(_REPLAY_EVERY_S)
            due = min(count, int((trio.current_time() - began) * REPLAYED_PER_S))
            for number in range(sent, due):
                taken_ms = first_ms + 1000 * EVERY_S * number
                await producer.send(BACKFILL, reading(RETURNING_FARM, number), key=key, timestamp=taken_ms)
            sent = due


class _Watch:
    """Follows the backlog as the broker counts it."""

    def __init__(self, client: Client, writer: Writer, tell: Callable[[str], None]) -> None:
        self.peak = 0
        self._client, self._writer, self._tell = client, writer, tell
        self._began = self._told_at = trio.current_time()

    def tell(self, text: str) -> None:
        self._told_at = trio.current_time()
        self._tell(f"{self._told_at - self._began:3.0f} s  {text}")

    async def look(self) -> dict[str, int]:
        """The readings in each lane that are not yet written."""
        queue, backlog = await self._client.describe_queue(QUEUE), {LIVE: 0, BACKFILL: 0}
        for each in queue.partitions:
            backlog[each.topic] += each.waiting + each.delayed + each.running
        self.peak = max(self.peak, sum(backlog.values()))
        if trio.current_time() - self._told_at >= _TELL_EVERY_S:
            oldest_s = self._writer.oldest_live_s
            self.tell(f"{backlog[BACKFILL]:,} old readings wait; no live one has waited over {oldest_s:.2f} s.")
        return backlog

    async def keep_looking(self) -> None:
        while True:
            await trio.sleep(_LOOK_EVERY_S)
            await self.look()

    async def until_written(self, lane: str) -> None:
        least, give_up_at = math.inf, math.inf
        while left := (await self.look())[lane]:
            if left < least:
                least, give_up_at = left, trio.current_time() + _STUCK_S
            if trio.current_time() > give_up_at:
                raise Failure(f"{left:,} readings in {lane} have not moved for {_STUCK_S} s")
            await trio.sleep(min(_LOOK_EVERY_S, max(left / ROWS_PER_S, 0.05)))
