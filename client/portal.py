"""A way into the client from plain threads: its event loop runs in a thread of its own, and callers wait for it."""

import atexit
import os
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    asynccontextmanager,
    contextmanager,
    suppress,
)
from functools import partial
from typing import Any, TypeVar

import trio

from logbroker.client.background import YIELD_EVERY_S, log, plain_nursery, report_beside
from logbroker.client.errors import LogbrokerError

T = TypeVar("T")

_LOOK_UP_EVERY_S = 0.05
"""A signal does not always wake a waiting thread, and a loop that has ended wakes nobody."""
_running: set["Portal"] = set()


class _Job:
    """Work for the loop. Its caller waits on a bare lock, as Ctrl-C can leave an Event or a Future locked for good."""

    def __init__(self, work: Callable[[], Awaitable[Any]]) -> None:
        self.scope = trio.CancelScope()
        self.begun = self.done = self.called_off = False
        self.value: Any = None
        self.error: BaseException | None = None
        self.bell = threading.Lock()
        self.bell.acquire()
        self._work = work

    async def run(self) -> None:
        try:
            with self.scope:
                self.value = await self._work()
        except trio.Cancelled:
            return  # The client's block is ending. The caller is told why once it has ended.
        except BaseException as error:
            self.error = error
        self.finish()

    def cancel(self) -> None:
        self.scope.cancel()
        if not self.begun:
            self.finish()

    def finish(self) -> None:
        self.done = True
        self.ring()

    def ring(self) -> None:
        if self.bell.locked():
            self.bell.release()


class _Block(_Job):
    """Stays inside an `async with` block until its caller leaves the `with` block that stands for it."""

    def __init__(self, manager: AbstractAsyncContextManager[Any]) -> None:
        super().__init__(self._stay)
        self.entered = False
        self.given: Any = None
        self.left = trio.Event()
        self.left_by: BaseException | None = None
        """Stands in for the caller's exception, which stays in its own thread."""
        self._manager = manager

    async def _stay(self) -> None:
        try:
            async with self._manager as self.given:
                self.entered = True
                self.ring()
                await self.left.wait()
                if self.left_by is not None:
                    raise self.left_by
        except BaseException as error:
            if error is not self.left_by:
                raise


class _TurnTaking(trio.abc.Instrument):
    """The loop gives up the turn only when it has nothing to do."""

    def __init__(self, turn: threading.RLock) -> None:
        self._turn = turn

    def before_io_wait(self, timeout: float) -> None:
        if timeout:
            self._turn.release()

    def after_io_wait(self, timeout: float) -> None:
        if timeout:
            self._turn.acquire()


class Portal:
    """One client's loop. Any number of threads may call in.

    Ctrl-C cancels what the caller waits for, and is raised once that has cleaned up. A second is raised at once.
    """

    def __init__(self) -> None:
        self.turn = threading.RLock()
        """No task runs while a caller holds this, so the caller may use the client's plain state, but not trio's."""
        self._token: trio.lowlevel.TrioToken | None = None
        self._nursery: trio.Nursery | None = None
        self._deferred: list[Callable[[], object]] = []
        self._sweeping = self._hurried = False
        self._why_ended: BaseException | None = None
        self._outermost: _Block
        self._thread: threading.Thread

    def open(self, manager: AbstractAsyncContextManager[T]) -> AbstractContextManager[T]:
        """The outermost block, which the loop lasts as long as. Its end cancels the calls and blocks inside it."""
        self._outermost = _Block(self._taking_calls(manager))
        self._thread = threading.Thread(target=self._run, name="logbroker client", daemon=True)
        return self._staying(self._outermost, self._thread.start)

    def enter(self, manager: AbstractAsyncContextManager[T]) -> AbstractContextManager[T]:
        block = _Block(manager)
        return self._staying(block, partial(self._submit, block))

    def call(self, work: Callable[[], Awaitable[T]]) -> T:
        job = _Job(work)
        self._check_caller()
        try:
            self._submit(job)
            self._wait(job)
        except BaseException as interruption:
            self._cancel(job, interruption)
            raise
        self._raise_failure(job)
        value: T = job.value
        return value

    def at_hand(self, attempt: Callable[..., T | None], *args: object) -> T | None:
        """Runs `attempt` in the caller's own thread, with the turn. None means that it takes a `call` after all."""
        if self._why_ended or self.turn._is_owned():  # type: ignore[attr-defined]
            return None
        with self.turn:
            return attempt(*args)

    def defer(self, step: Callable[[], object]) -> None:
        """For a caller that has the turn: the loop takes this step before the next call, or else very soon."""
        if not self._sweeping:
            self._soon(trio.lowlevel.spawn_system_task, self._sweep)
            self._sweeping = True
        self._deferred.append(step)

    def start(self, work: Callable[[], Awaitable[object]]) -> None:
        """`call`, for work whose outcome nobody wants."""
        self._submit(_Job(work))

    def shut(self) -> None:
        """Ends the outermost block as a cancellation would, unless a second Ctrl-C has already ended it."""
        if self._hurried and (self._outermost.called_off or self._outermost.left_by):
            return
        self._cancel(self._outermost, None)
        if self._outermost.error:
            log.warning("%s", self._outermost.error)

    def disown(self) -> None:
        """For a forked child, which has a copy of the client but not its thread."""
        self.turn, self._token = threading.RLock(), None
        self._why_ended = trio.ClosedResourceError("a client cannot be used after a fork; connect again in the child")

    @contextmanager
    def _staying(self, block: _Block, begin: Callable[[], None]) -> Iterator[Any]:
        self._check_caller()
        process = os.getpid()
        try:
            begin()
            self._wait(block, until_entered=True)
        except BaseException as interruption:
            self._cancel(block, interruption)
            raise
        if not block.entered:
            raise block.error or self._why_ended or trio.ClosedResourceError()
        try:
            yield block.given
        except BaseException as error:
            block.left_by = Exception() if isinstance(error, Exception) else BaseException()
            self._leave(block, error)
            for note in getattr(block.left_by, "__notes__", ()):
                error.add_note(note)
            if block.error and block.error is not error:
                report_beside(error, LogbrokerError(str(block.error)))
            raise
        if os.getpid() == process:
            self._leave(block, None)
            self._raise_failure(block)

    def _leave(self, block: _Block, error: BaseException | None) -> None:
        try:
            self._soon(self._take_deferred_steps)
            self._soon(block.left.set)
            self._wait_unless_hurried(block, error)
        except BaseException as interruption:
            self._cancel(block, interruption)
            raise

    def _cancel(self, job: _Job, interruption: BaseException | None) -> None:
        job.called_off = True
        self._soon(job.cancel)
        self._wait_unless_hurried(job, interruption)

    def _wait_unless_hurried(self, job: _Job, error: BaseException | None) -> None:
        if not is_second_ctrl_c(error):
            self._wait(job)
        elif not self._hurried:
            self._hurried = True
            log.warning("interrupted again: records and commits that were on their way may be lost")

    def _wait(self, job: _Job, until_entered: bool = False) -> None:
        if self._thread.ident is None or self.turn._is_owned():  # type: ignore[attr-defined]
            return  # The collector may close a forgotten block in any thread, even one that the loop waits for.
        while not self._why_ended and (not job.done or job is self._outermost):
            if until_entered and isinstance(job, _Block) and job.entered:
                return
            job.bell.acquire(timeout=_LOOK_UP_EVERY_S)
        if job is self._outermost and self._token:
            self._thread.join()

    def _raise_failure(self, job: _Job) -> None:
        if job.error:
            raise job.error
        if not job.done and (why := self._why_ended):
            raise why.with_traceback(None)

    def _check_caller(self) -> None:
        if self.turn._is_owned():  # type: ignore[attr-defined]
            raise RuntimeError("a signal handler or finalizer cannot use a client whose own call it has interrupted")

    def _submit(self, job: _Job) -> None:
        self._soon(self._spawn, job)

    def _soon(self, step: Callable[..., object], *args: object) -> None:
        if self._token:
            with suppress(trio.RunFinishedError):
                self._token.run_sync_soon(step, *args)

    # The rest runs in the loop's thread.

    def _run(self) -> None:
        _running.add(self)
        self.turn.acquire()
        try:
            trio.run(self._main, instruments=[_TurnTaking(self.turn)])
        except BaseException as error:  # Such as a process with no descriptor to spare.
            self._outermost.error = error
        finally:
            self._why_ended = self._outermost.error or trio.ClosedResourceError("the client's `with` block has ended")
            _running.discard(self)
            self._outermost.ring()
            self.turn.release()

    async def _main(self) -> None:
        self._outermost.begun = True
        self._token = trio.lowlevel.current_trio_token()
        if not self._outermost.called_off:
            await self._outermost.run()

    @asynccontextmanager
    async def _taking_calls(self, manager: AbstractAsyncContextManager[T]) -> AsyncIterator[T]:
        async with manager as given, plain_nursery() as self._nursery:
            try:
                yield given
            finally:
                self._nursery.cancel_scope.cancel()
                self._nursery = None

    def _spawn(self, job: _Job) -> None:
        self._take_deferred_steps()
        if self._nursery:
            job.begun = True
            self._nursery.start_soon(job.run)

    async def _sweep(self) -> None:
        """Waking the loop for each step would cost as much as a call, so while they keep coming it looks for itself."""
        while self._deferred:
            self._take_deferred_steps()
            await trio.sleep(YIELD_EVERY_S)
        self._sweeping = False

    def _take_deferred_steps(self) -> None:
        steps, self._deferred = self._deferred, []
        for step in steps:
            step()


def is_second_ctrl_c(error: BaseException | None) -> bool:
    return isinstance(error, KeyboardInterrupt) and isinstance(error.__context__, KeyboardInterrupt)


@atexit.register
def _shut_all() -> None:
    for portal in list(_running):
        portal.shut()


def _disown_all() -> None:
    while _running:
        _running.pop().disown()


os.register_at_fork(after_in_child=_disown_all)
