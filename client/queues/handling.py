"""Running a handler on one job, and what its outcome means for the job and its caller."""

import inspect
import math
import traceback
from collections.abc import Awaitable, Callable
from typing import TypeAlias, cast

import trio

from logbroker.client import values
from logbroker.client.background import log
from logbroker.client.errors import LogbrokerError, Reject
from logbroker.client.queues.calling import Caller, Replies, caller_of
from logbroker.client.queues.job import Job, describe_error, id_of
from logbroker.client.queues.locks import Lock
from logbroker.wire.jobs import Verdict

Handler: TypeAlias = Callable[..., object]
Confirm: TypeAlias = Callable[[Lock], Awaitable[bool]]
"""Asks the broker whether a lock still holds."""

DONE_BEFORE = object()
"""In place of a handler's result, which is not known."""
STOPPED = Verdict.RELEASE, "its worker was stopped"


class NotStarted(SystemExit):
    """From a handler that could not begin: the work stops, and the job goes back with its attempt uncounted."""


class Handling:
    def __init__(self, handler: Handler, queue: str, replies: Replies, encoding: values.Encoding) -> None:
        if not callable(handler) or inspect.isgeneratorfunction(handler) or inspect.isasyncgenfunction(handler):
            raise TypeError(f"a handler is a function that takes a job and does not yield, not {handler!r}")
        self._handler = handler
        self._is_async = inspect.iscoroutinefunction(handler) or inspect.iscoroutinefunction(type(handler).__call__)
        self._threads = trio.CapacityLimiter(math.inf)  # The crew's size is the limit.
        self._queue = queue
        self._replies = replies
        self._encoding = encoding

    def scope_for(self, lock: Lock) -> trio.CancelScope:
        """For around `run`. Scopes are a good part of a job's cost, so an async handler makes do with its lock's."""
        return lock.scope if self._is_async else trio.CancelScope()

    async def run(self, lock: Lock, confirm: Confirm) -> tuple[Verdict, str]:
        """Raises only a cancellation, which leaves a thread to run on, or the handler's wish to end the program."""
        job, caller = lock.job, caller_of(lock.job, self._queue)
        result, failure = None, None
        try:
            result = await self._call(lock, confirm)
        except BaseException as error:
            failure = error
            while isinstance(failure, BaseExceptionGroup) and len(failure.exceptions) == 1:
                failure = failure.exceptions[0]
            if BaseExceptionGroup("", [error]).subgroup((trio.Cancelled, KeyboardInterrupt, SystemExit)):
                raise
        if lock.is_over:
            return STOPPED
        if caller and result is not DONE_BEFORE:
            try:
                failure = await self._reply(caller, result, failure)
            except LogbrokerError as error:
                self._log(job, error, "its reply was not stored")
                return Verdict.RELEASE, describe_error(error)
        if failure is None:
            return Verdict.ACCEPT, ""
        is_rejected = caller is not None or isinstance(failure, Reject)
        is_dead = is_rejected or job.attempt >= job.max_attempts
        self._log(job, failure, "it becomes a dead letter" if is_dead else "it will be tried again")
        return Verdict.REJECT if is_rejected else Verdict.RELEASE, describe_error(failure)

    @trio.lowlevel.disable_ki_protection  # Or Ctrl-C could not stop a handler that never awaits.
    async def _call(self, lock: Lock, confirm: Confirm) -> object:
        if self._is_async:
            result = self._handler(lock.job)
        else:
            # A thread cannot be stopped, so it keeps its slot even if the lock is lost. The list hides a coroutine from
            # trio, which would refuse it.
            (result,) = await trio.to_thread.run_sync(
                lambda: [self._handler(lock.job)], abandon_on_cancel=True, limiter=self._threads
            )
        if lock.is_over and inspect.iscoroutine(result):
            result.close()
        elif self._is_async:
            return await cast("Awaitable[object]", result)
        elif inspect.isawaitable(result):
            with lock.scope:
                return await result
        return result

    async def _reply(self, caller: Caller, result: object, failure: BaseException | None) -> BaseException | None:
        """Returns the error that the caller was given, if any."""
        if failure is None:
            failure = await self._replies.send_result(caller, result, self._encoding)
        if failure is not None:
            await self._replies.send_error(caller, failure)
        return failure

    def _log(self, job: Job, error: BaseException, sequel: str) -> None:
        frames = [] if isinstance(error, Reject | LogbrokerError) else list(traceback.walk_tb(error.__traceback__))
        where = f" at {frames[-1][0].f_code.co_filename}:{frames[-1][1]}" if frames else ""
        log.warning(
            "queue %r: job %s failed on attempt %d of %d, and %s: %r%s",
            self._queue, id_of(job), job.attempt, job.max_attempts, sequel, describe_error(error), where,
        )  # fmt: skip
        log.debug("the traceback of job %s", id_of(job), exc_info=error)
