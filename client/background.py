"""Tasks that work behind an `async with` block, and the time they get to finish when it is cancelled."""

import logging
import math
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from time import perf_counter

import trio

from logbroker.client.errors import LogbrokerError

GRACE_S = 5.0
YIELD_EVERY_S = 0.001
"""A checkpoint costs ten times what a record does, so the per-record calls make one only this often."""

log = logging.getLogger("logbroker.client")


def quick_clock() -> Callable[[], float]:
    """For intervals only. `trio.current_time` would be a sixth of a record's cost, but a test's clock is still used."""
    clock = trio.lowlevel.current_clock()
    return perf_counter if type(clock).__name__ == "SystemClock" else clock.current_time


@asynccontextmanager
async def in_background(task: Callable[[], Awaitable[object]]) -> AsyncIterator[None]:
    """Runs `task` until the block ends, even through a cancellation, so that the block can clean up with its help.

    The block's exception comes out as itself, not inside a group.
    """
    scope = trio.CancelScope(shield=True)

    @trio.lowlevel.enable_ki_protection  # Ctrl-C belongs to the caller's code, not in our bookkeeping.
    async def run() -> None:
        with scope:
            await task()

    async with plain_nursery() as nursery:
        nursery.start_soon(run)
        try:
            yield
        finally:
            scope.cancel()


class Backstage:
    """For tasks that start on first use and then last as long as the client's block, even through a cancellation."""

    def __init__(self, nursery: trio.Nursery) -> None:
        self._nursery = nursery
        self._scopes: dict[trio.CancelScope, None] = {}
        self._is_closed = False

    def start(self, task: Callable[[], Awaitable[object]]) -> None:
        if self._is_closed:
            raise trio.ClosedResourceError("the client's `async with` block has ended")
        self._scopes[scope := trio.CancelScope(shield=True)] = None
        self._nursery.start_soon(self._run, task, scope)

    def close(self) -> None:
        self._is_closed = True
        for scope in self._scopes:
            scope.cancel()

    @trio.lowlevel.enable_ki_protection
    async def _run(self, task: Callable[[], Awaitable[object]], scope: trio.CancelScope) -> None:
        with scope:
            await task()
        del self._scopes[scope]


@asynccontextmanager
async def finishing(cleanup: Callable[[], Awaitable[object]]) -> AsyncIterator[None]:
    """Runs `cleanup` however the block ends. From a cancellation or Ctrl-C on, it has GRACE_S and is then dropped."""
    try:
        yield
    except BaseException as error:
        try:
            await _finish(cleanup, interrupted=not isinstance(error, Exception))
        except LogbrokerError as failure:
            report_beside(error, failure)
        raise
    await _finish(cleanup, interrupted=False)


async def despite_cancellation(step: Callable[[], Awaitable[object]]) -> None:
    """Gives `step` GRACE_S more, and leaves the cancellation to the next checkpoint: it must hide no outcome."""
    with suppress(trio.Cancelled):
        async with finishing(step):
            pass


def report_beside(error: BaseException, failure: LogbrokerError) -> None:
    """Tells of a `failure` that cannot be raised, because `error` is already on its way."""
    if isinstance(error, Exception):
        error.add_note(str(failure))
    else:
        log.warning("%s", failure)  # A cancellation gets swallowed, and a note would go with it.


async def _finish(cleanup: Callable[[], Awaitable[object]], interrupted: bool) -> None:
    scope = trio.CancelScope(shield=True, relative_deadline=GRACE_S if interrupted else math.inf)

    @trio.lowlevel.enable_ki_protection
    async def watch_for_cancellation() -> None:
        try:
            await trio.sleep_forever()
        finally:
            scope.deadline = min(scope.deadline, trio.current_time() + GRACE_S)

    async with plain_nursery() as nursery:
        nursery.start_soon(watch_for_cancellation)
        with scope:
            await cleanup()
        nursery.cancel_scope.cancel()


@asynccontextmanager
async def plain_nursery() -> AsyncIterator[trio.Nursery]:
    """Raises a lone exception as itself. Cancellations beside it are dropped: the next checkpoint raises another."""
    try:
        async with trio.open_nursery() as nursery:
            yield nursery
        return
    except BaseExceptionGroup as group:
        errors = [error for error in group.exceptions if not isinstance(error, trio.Cancelled)]
        if len(errors) > 1:
            raise
        error = (errors or group.exceptions)[0]
    raise error  # Out here, so that the group does not become its context.
