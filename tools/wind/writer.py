"""Stands for a database that takes only so many rows a second."""

import time

import trio

from logbroker.client.queues.job import Job
from logbroker.tools.wind.readings import LIVE, Tally

ROWS_PER_S = 5000
ROWS_IN_HAND = 500
"""Also the most that it writes at once to make up for a hiccup."""
_COMMIT_EVERY_S = 0.05


class Writer:
    def __init__(self) -> None:
        self.tally = Tally()
        self.oldest_live_s = 0.0
        """The longest that a live reading took from being due at its farm to being written."""
        self._in_hand = trio.lowlevel.ParkingLot()

    async def write(self, job: Job) -> None:
        await self._in_hand.park()
        self.tally.note(job.raw_value or b"")
        if job.topic == LIVE:
            self.oldest_live_s = max(self.oldest_live_s, time.time() - job.timestamp_ms / 1000)

    async def commit_steadily(self) -> None:
        allowance, then = 0.0, trio.current_time()
        while True:
            await trio.sleep_until(then + _COMMIT_EVERY_S)
            now = trio.current_time()
            allowance, then = min(allowance + (now - then) * ROWS_PER_S, ROWS_IN_HAND), now
            allowance -= len(self._in_hand.unpark(count=int(allowance)))
