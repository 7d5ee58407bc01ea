"""A crew's own connection to one broker, over which it takes jobs. If it closes, the broker frees them."""

from collections import deque
from collections.abc import Iterator

import trio

from logbroker.client.brokers import answer_to
from logbroker.client.connection import Address, Connection
from logbroker.client.errors import BrokerError, UnavailableError
from logbroker.client.pool import Pool
from logbroker.client.queues.job import Job
from logbroker.client.queues.locks import Lock
from logbroker.wire.batch import read_records, split_batches
from logbroker.wire.errors import KafkaError
from logbroker.wire.own import OwnRequest, OwnResponse
from logbroker.wire.queue_calls import TakeJobs, Taken
from logbroker.wire.schema import Spliced, Uuid

_MAX_SILENT_CONNECTIONS = 4


class Link:
    def __init__(self, pool: Pool, address: Address, queue: str, worker: str) -> None:
        self._pool = pool
        self._address = address
        self._queue = queue
        self._worker = worker
        self._connection: Connection | None = None
        self._silent: deque[Connection] = deque()
        """The broker may only be slow, so they stay open until it has answered on a newer one."""

    async def connect(self) -> Connection:
        self._connection = self._connection or await self._pool.connect(self._address)
        return self._connection

    async def take(self, count: int, wait_s: float) -> list[Lock]:
        """One attempt."""
        connection, responses = await self.connect(), []
        asked_at, limit_s = trio.current_time(), self._pool.request_timeout_s + wait_s

        async def send(request: OwnRequest) -> OwnResponse:
            try:
                with trio.move_on_after(limit_s):
                    responses.append(await connection.call(request))
                    return responses[0]
            except UnavailableError:
                self._connection = None
                await connection.close()
                raise
            self._connection = None
            self._silent.append(connection)
            await self._close_silent(keep=_MAX_SILENT_CONNECTIONS)
            raise UnavailableError(f"{self._address} did not answer within {limit_s:g} s")

        taken = await answer_to(TakeJobs(self._queue, self._worker, count, int(wait_s * 1000)), send)
        await self._close_silent(keep=0)
        terms = self._address, taken.lock_ms / 1000, min(trio.current_time(), asked_at + wait_s)
        try:
            return [Lock(job, topic_id, *terms) for job, topic_id in jobs_in(taken, responses[0])]
        except KafkaError as error:
            raise BrokerError(error.code, f"the jobs from {self._address} cannot be read: {error}") from None

    async def close(self) -> None:
        await self._close_silent(keep=0)
        if self._connection:
            await self._connection.close()

    async def _close_silent(self, keep: int) -> None:
        while len(self._silent) > keep:
            await self._silent.popleft().close()


def jobs_in(taken: Taken, response: OwnResponse) -> Iterator[tuple[Job, Uuid]]:
    """Each with its topic's id. Raises KafkaError."""
    for handout, data in zip(taken.handouts, response.batches, strict=True):
        assert not isinstance(data, Spliced)
        attempts = {at: attempt for first, last, attempt in handout.attempts for at in range(first, last + 1)}
        for header, batch in split_batches(data or b""):
            for record in read_records(header, batch):
                job = Job(handout.topic, handout.partition, *record, attempts[record[0]], taken.max_attempts)
                yield job, handout.topic_id
