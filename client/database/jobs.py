"""`queue.work(database=...)`: each job is one transaction of the user's database, which also records its id."""

import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial

from logbroker.client import values
from logbroker.client.background import in_background
from logbroker.client.database.job_rows import TABLES, JobId, MayBePrunedError, run_once
from logbroker.client.database.pruning import keep_pruning
from logbroker.client.database.session import Session, check_handler
from logbroker.client.database.threads import Connect, Database, open_database
from logbroker.client.queues.handling import DONE_BEFORE, Confirm, Handling, NotStarted
from logbroker.client.queues.locks import Lock
from logbroker.client.queues.shared import Shared


class _HandlingOnce(Handling):
    def __init__(
        self, handler: Callable[..., object], queue: str, shared: Shared, encoding: values.Encoding, database: Database
    ) -> None:
        super().__init__(handler, queue, shared.replies, encoding)
        self._directory = shared.directory
        self._database = database

    async def _call(self, lock: Lock, confirm: Confirm) -> object:
        job, vouched_at, is_at_fault = lock.job, None, False
        facts = {"queue": self._queue, "topic": job.topic, "started_ms": int(time.time() * 1000)}

        def write(session: Session) -> object:
            nonlocal is_at_fault
            is_at_fault = True
            return session.lend(self._handler, job)

        def attempt(session: Session) -> list[object]:
            return run_once(job_id, facts, vouched_at, write, session)

        try:
            spec = await self._directory.get(self._queue)
            job_id = JobId(spec.id.hex(), lock.topic_id.hex(), job.partition, job.offset)
            while True:
                try:
                    return next(iter(await self._database.run(attempt)), DONE_BEFORE)
                except MayBePrunedError as doubt:
                    # Either it is redriven, or this worker was away while another finished it.
                    if not await confirm(lock):
                        return DONE_BEFORE
                    vouched_at = doubt.serial
        except Exception as error:
            if is_at_fault:
                raise
            raise _DatabaseDown from error  # Every job would fail in its turn, and become a dead letter.


class _DatabaseDown(NotStarted):
    pass


@asynccontextmanager
async def handling_once(
    handler: Callable[..., object], queue: str, shared: Shared, encoding: values.Encoding, connect: Connect
) -> AsyncIterator[Handling]:
    check_handler(handler, "a job")
    async with open_database(connect, TABLES, shared.cluster.timeout_s) as database:
        await shared.directory.get(queue)
        async with in_background(partial(keep_pruning, shared.cluster, database, queue)):
            try:
                yield _HandlingOnce(handler, queue, shared, encoding, database)
                return
            except _DatabaseDown as stop:
                cause = stop.__cause__ or stop
            raise cause
