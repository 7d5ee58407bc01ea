"""A queue's front door, and the tickets that it gives."""

import re
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import Any

import trio

from logbroker.client import values
from logbroker.client.cluster import Cluster
from logbroker.client.errors import CallTimeoutError
from logbroker.client.intake import GivenHeaders
from logbroker.client.outbox import Stored
from logbroker.client.queues import dead
from logbroker.client.queues.calling import replies_topic
from logbroker.client.queues.crew import Crew
from logbroker.client.queues.dead import DeadLetter
from logbroker.client.queues.directory import ask, find, topics_of
from logbroker.client.queues.fan_out import FanOut, in_chunks, open_fan_out
from logbroker.client.queues.handling import Handling
from logbroker.client.queues.job import Job, id_of
from logbroker.client.queues.putting import check_headers, check_key, choose_lane, with_delay
from logbroker.client.queues.redrive import Redrive
from logbroker.client.queues.shared import Shared
from logbroker.client.queues.sizing import Sizing
from logbroker.client.times import Duration, to_seconds
from logbroker.wire.queue_calls import FindPlace, Place
from logbroker.wire.schema import NewRecord
from logbroker.wire.topic_names import TOPIC_PATTERN

_TICKET = re.compile(rf"({TOPIC_PATTERN}):([0-9]{{1,9}}):([0-9]{{1,18}})")


class Ticket:
    """Stands for one job."""

    def __init__(self, cluster: Cluster, queue: str, stored: Stored) -> None:
        self._cluster = cluster
        self._queue = queue
        self._stored = stored

    @property
    def id(self) -> str:
        """`TOPIC:PARTITION:OFFSET`. `queue.ticket` takes it, in any process."""
        return id_of(self._stored)

    async def position(self) -> Place:
        """The job's state, how many are ahead of it, and the seconds that it can expect to wait."""
        job = self._stored
        return await ask(self._cluster, FindPlace(self._queue, job.topic, job.partition, job.offset))


class Queue:
    """Tasks may share it. `put`, `call`, `fan_out` and `work` create a missing queue with the defaults."""

    def __init__(self, shared: Shared, name: str, encoding: values.Encoding) -> None:
        values.check_encoding(encoding)
        self._shared = shared
        self._name = name
        self._encoding = encoding
        self._sizings: list[Sizing] = []

    @property
    def name(self) -> str:
        return self._name

    @property
    def workers(self) -> int:
        """How many jobs this object's calls of `work` would run at once just now."""
        return sum(sizing.size for sizing in self._sizings)

    async def put(
        self,
        value: object,
        *,
        key: str | bytes | None = None,
        headers: GivenHeaders | None = None,
        delay: Duration | None = None,
        topic: str | None = None,
    ) -> Ticket:
        """Returns once the job is stored, or raises DeliveryError. If this is cancelled, it may be stored all the same.

        `topic` picks a lane other than the highest. Puts that are made at the same time share a request.
        """
        (timestamp_ms, raw_key, raw, described), size = self._shared.post.prepare(value, key, headers, self._encoding)
        check_headers(described)
        if delay is not None:
            described = with_delay(described, to_seconds(delay, "delay"), timestamp_ms)
        stored = await self._store((timestamp_ms, raw_key, raw, described), size, topic)
        return Ticket(self._shared.cluster, self._name, stored)

    def ticket(self, id: str) -> Ticket:
        """The ticket that has this id."""
        if not (found := _TICKET.fullmatch(id)):
            raise ValueError(f"{id[:300]!r} is not a ticket's id, which looks like emails:0:42")
        return Ticket(self._shared.cluster, self._name, Stored(found[1], int(found[2]), int(found[3])))

    async def call(self, value: object, *, timeout: Duration, key: str | bytes | None = None) -> Any:
        """Puts a job and returns what its handler does. If that raises, this raises JobError, with no retry.

        After CallTimeoutError or a cancellation, the job may still run.
        """
        (timestamp_ms, raw_key, raw, described), size = self._shared.post.prepare(value, key, None, self._encoding)
        with trio.move_on_after(timeout_s := to_seconds(timeout, "timeout")):
            if (replies := replies_topic(self._name)) in topics_of(await self._shared.directory.get(self._name)):
                raise ValueError(
                    f"queue {self._name!r} cannot be called, as its replies in {replies} would be its jobs"
                )
            async with self._shared.replies.expect(self._name) as call:
                await self._store((timestamp_ms, raw_key, raw, (*described, call.caller.header)), size, None)
                return await call.result()
        raise CallTimeoutError(f"queue {self._name!r} gave no result within {timeout_s:g} s; the job may still run")

    async def fan_out(self, value: object, keys: Iterable[str | bytes], *, key: str | bytes | None = None) -> int:
        """Stores a job for each of `keys`, which is its `target`, and its key too unless `key` is given.

        More than the queue's `heavy_fan_out` go to the lowest lane. Returns how many there were; an error says how many
        were stored before it.
        """
        chunks = in_chunks(keys)
        async with self._open_fan_out(value, key) as fan_out:
            for chunk in chunks:
                if not await fan_out.add(chunk):
                    break
        return fan_out.stored

    async def work(
        self,
        handler: Callable[[Job], object] | Callable[[Job, Any], object],
        *,
        workers: int | tuple[int, int] = 1,
        until_empty: bool = False,
        grace: Duration = 30,
        database: Callable[[], Any] | None = None,
    ) -> None:
        """Calls `handler` with each job, for up to `workers` at once, or between a pair of bounds as the backlog asks.

        A plain function runs in a thread. Returning settles the job. Raising has it tried again until it is a dead
        letter, and raising Reject makes it one at once. An async handler is cancelled if its job's lock is lost.

        It goes on until it is cancelled, or with `until_empty` until no job is waiting, delayed or running. However it
        ends, it takes no more jobs, gives the running ones `grace`, and releases the rest.

        With `database`, a function that opens a sqlite3 or psycopg connection, it calls `handler(job, connection)`.
        What that writes is committed together with the job's id, and a job whose id is there is not run again.
        """
        opening: AbstractAsyncContextManager[Handling]
        if database is None:
            opening = nullcontext(Handling(handler, self._name, self._shared.replies, self._encoding))
        else:
            from logbroker.client.database.jobs import handling_once  # Late, as it loads sqlite3.

            opening = handling_once(handler, self._name, self._shared, self._encoding, database)
        sizing, grace_s = Sizing(workers), to_seconds(grace, "grace")
        self._sizings.append(sizing)
        try:
            async with opening as handling:
                await Crew(self._shared, self._name, handling, sizing, until_empty).work(grace_s)
        finally:
            self._sizings.remove(sizing)

    async def dead(self, *, all: bool = False) -> AsyncIterator[DeadLetter]:
        """The dead letters as of now that have not been redriven, or `all` that the dead-letter topic still has."""
        cluster = self._shared.cluster
        spec = await find(cluster, self._name)
        for span in await dead.find_spans(cluster, spec, list(await dead.dead_partitions(cluster, spec)), all):
            async for letters, _ in dead.pages(cluster, self._name, span):
                for letter in letters:
                    yield letter

    async def redrive(self, *, limit: int | None = None) -> int:
        """Sends the dead letters as of now back to this queue, with no attempts used, and returns how many jobs."""
        if limit is not None and (not isinstance(limit, int) or limit < 0):
            raise ValueError(f"the limit is a whole number from 0 up, not {limit!r}")
        return await Redrive(self._shared.cluster, self._shared.directory, self._shared.post, self._name, limit).run()

    def _open_fan_out(self, value: object, key: str | bytes | None) -> AbstractAsyncContextManager[FanOut]:
        template, _ = self._shared.post.prepare(value, key, None, self._encoding)
        return open_fan_out(self._shared.directory, self._shared.post, self._name, template)

    async def _store(self, record: NewRecord, size: int, topic: str | None) -> Stored:
        await trio.lowlevel.checkpoint_if_cancelled()
        spec = await self._shared.directory.get(self._name)
        lane = choose_lane(spec, topic)
        check_key(spec, record[1])
        return await (await self._shared.post.send(lane, record, size)).wait()
