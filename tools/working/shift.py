"""One run of `lb work`: from finding what to run, to the signal or the fault that ends it."""

import io
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import trio

from logbroker.client.background import in_background
from logbroker.client.queues.handling import NotStarted
from logbroker.client.queues.job import Job
from logbroker.client.queues.queue import Queue
from logbroker.tools import session
from logbroker.tools.advice import QUEUE_ADVICE
from logbroker.tools.terminal import counted, note, spell_duration
from logbroker.tools.working.command import CannotGoOn, CannotStart, Command
from logbroker.tools.working.function import call_function, find_function

_LOOK_AT_SIZE_EVERY_S = 0.25


class Plan(NamedTuple):
    queue: str
    workers: tuple[int, int]
    until_empty: bool
    grace_s: float


class _Stop(SystemExit):
    """From a handler, this makes the client release its job and take no more."""


def work_through(plan: Plan, what: str | list[str], bootstrap: str, timeout: str) -> None:
    """`what` is MODULE:FUNCTION, or a command's words."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)  # What a function prints is a log, and must not lag.
    if isinstance(what, str):
        shift = _Shift(plan, partial(call_function, find_function(what), trio.CapacityLimiter(plan.workers[1])))
    else:
        shift = _Shift(plan, Command(what, plan.queue).run)
    session.run_loop(partial(shift.run, bootstrap, timeout), QUEUE_ADVICE)


class _Shift:
    def __init__(self, plan: Plan, run_job: Callable[[Job], Awaitable[object]]) -> None:
        self._plan = plan
        self._run_job = run_job
        self._working = trio.CancelScope()
        self._running: set[trio.CancelScope] = set()
        self._fault: BaseException | None = None

    async def run(self, bootstrap: str, timeout: str) -> None:
        plan = self._plan
        with trio.open_signal_receiver(*session.stop_signals()) as signals, self._working:
            async with in_background(partial(self._heed, signals)), session.connected(bootstrap, timeout) as client:
                queue = client.queue(plan.queue)
                async with in_background(partial(self._tell_size, queue)):
                    with suppress(_Stop, NotStarted):
                        await queue.work(
                            self._handle, workers=plan.workers, until_empty=plan.until_empty, grace=plan.grace_s
                        )
        if self._fault:
            raise self._fault

    async def _handle(self, job: Job) -> object:
        with trio.CancelScope() as scope:
            self._running.add(scope)
            try:
                return await self._run_job(job)
            except CannotGoOn as error:
                self._fault = self._fault or error.__cause__
                if isinstance(error, CannotStart):
                    raise NotStarted from None
            finally:
                self._running.remove(scope)
        raise _Stop

    async def _heed(self, signals: AsyncIterator[int]) -> None:
        await anext(signals)
        self._working.cancel()
        if self._running:
            jobs, grace = counted(len(self._running), "running job"), spell_duration(self._plan.grace_s)
            _tell(f"stopping after {jobs}, in {grace} at most; a second signal stops at once")
        async for _ in signals:
            for scope in self._running:
                scope.cancel()

    async def _tell_size(self, queue: Queue) -> None:
        told = self._plan.workers[0]
        while True:
            await trio.sleep(_LOOK_AT_SIZE_EVERY_S)
            if (size := queue.workers) != told:
                _tell(f"{'grew' if size > told else 'shrank'} to {counted(size, 'worker')}")
                told = size


def _tell(text: str) -> None:
    with suppress(OSError):  # The terminal may have hung up.
        note(text)
