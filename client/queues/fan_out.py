"""One value made into many jobs, in bounded memory."""

from collections import deque
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager
from itertools import islice

import trio

from logbroker.client.errors import DeliveryError, LogbrokerError, undelivered
from logbroker.client.outbox import Receipt, outcome_at_hand
from logbroker.client.queues.directory import Directory, topics_of
from logbroker.client.queues.job import TARGET
from logbroker.client.queues.post import Post
from logbroker.client.queues.putting import check_key
from logbroker.wire.queue_calls import COMBINE_MS, HEAVY_FAN_OUT, QueueSpec
from logbroker.wire.schema import NewRecord

_CHUNK_KEYS = 500
_IN_FLIGHT_BYTES = 2 * 2**20
"""Far less than the buffer, which it shares with the client's puts."""


def in_chunks(keys: Iterable[str | bytes]) -> Iterator[list[str | bytes]]:
    if isinstance(keys, str | bytes):
        raise TypeError("`keys` is a collection of keys, not a single one")
    rest = iter(keys)
    return iter(lambda: list(islice(rest, _CHUNK_KEYS)), [])


class FanOut:
    def __init__(self, post: Post, spec: QueueSpec, template: NewRecord) -> None:
        self.stored = 0
        self.in_doubt = False
        self.failure: LogbrokerError | None = None
        self._post = post
        self._spec = spec
        self._template = template
        self._lanes = spec.lanes or topics_of(spec)[:1]
        self._undecided: list[str | bytes] | None = [] if len(self._lanes) > 1 else None
        """The keys so far, until it is known whether this is a heavy one."""
        self._in_flight: deque[tuple[Receipt, int]] = deque()
        self._in_flight_bytes = 0

    @property
    def progress(self) -> str:
        return f"the fan-out stopped with {'at least ' * self.in_doubt}{self.stored:,} of its jobs stored"

    async def add(self, targets: list[str | bytes]) -> bool:
        """False means that jobs have failed. Leaving the block then raises, once it knows how many were stored."""
        if self._undecided is not None:
            self._undecided += targets
            if len(self._undecided) <= int(self._spec.settings[HEAVY_FAN_OUT]):
                await trio.lowlevel.checkpoint()
                return True
            targets, self._undecided = self._undecided, None
        await self._send(self._lanes[-1], targets)
        return self.failure is None

    async def send_rest(self) -> None:
        await self._send(self._lanes[0], self._undecided or [])

    async def wait_until(self, in_flight_bytes: int) -> None:
        while self._in_flight_bytes > in_flight_bytes:
            receipt, size = self._in_flight[0]
            try:
                if not outcome_at_hand(receipt):
                    await receipt.wait()
                self.stored += 1
            except DeliveryError as error:
                self.failure = self.failure or error
                self.in_doubt |= error.in_doubt
            self._in_flight.popleft()
            self._in_flight_bytes -= size

    async def _send(self, lane: str, targets: list[str | bytes]) -> None:
        _, key, value, headers = self._template
        for number, target in enumerate(targets):
            if number % _CHUNK_KEYS == 0:
                await trio.lowlevel.checkpoint()
            if not isinstance(target, str | bytes):
                raise TypeError(f"each of `keys` is str or bytes, not {type(target).__name__}")
            record, size = self._post.prepare(value, target if key is None else key, (*headers, (TARGET, target)))
            check_key(self._spec, record[1])
            try:
                self._in_flight.append((await self._post.send(lane, record, size), size))
            except LogbrokerError as error:
                self.failure = error
                return
            self._in_flight_bytes += size
            await self.wait_until(_IN_FLIGHT_BYTES)
            if self.failure:
                return


@asynccontextmanager
async def open_fan_out(directory: Directory, post: Post, queue: str, template: NewRecord) -> AsyncIterator[FanOut]:
    """Leaving the block waits for every job."""
    spec = await directory.get(queue)
    if int(spec.settings[COMBINE_MS]):
        raise ValueError(
            f"queue {queue!r} combines the jobs of one key, so a fan-out would lose some; use another queue"
        )
    fan_out = FanOut(post, spec, template)
    try:
        yield fan_out
        await fan_out.send_rest()
    except Exception as error:
        await fan_out.wait_until(0)
        error.add_note(fan_out.progress)
        raise
    await fan_out.wait_until(0)
    if failure := fan_out.failure:
        raise undelivered(f"{fan_out.progress}: {failure}", fan_out.in_doubt, failure.__cause__ or failure)
