"""Where DB-API calls run: each connection is opened, used and closed in one thread of its own, never the loop's."""

import contextvars
import queue
import threading
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeAlias, TypeVar

import trio

from logbroker.client.background import GRACE_S, log
from logbroker.client.database.session import Session, Tables, is_passing, session_on
from logbroker.client.errors import UnavailableError
from logbroker.client.retry import Backoff

T = TypeVar("T")

Connect: TypeAlias = Callable[[], Any]


class _Line:
    """A thread and its connection."""

    def __init__(self, connect: Callable[[], Session], tables: Tables) -> None:
        self.ended = trio.Event()
        self._connect = connect
        self._tables = tables
        self._session: Session | None = None
        self._steps: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._token = trio.lowlevel.current_trio_token()
        trio.lowlevel.spawn_system_task(self._host)

    async def run(self, step: Callable[[Session], T]) -> T:
        """If this is cancelled, the step runs on."""
        done, context = trio.Event(), contextvars.copy_context()
        result: Future[T] = Future()

        def in_thread() -> None:
            try:
                result.set_result(context.run(self._take, step))
            except BaseException as error:
                result.set_exception(error)
            with suppress(trio.RunFinishedError):
                self._token.run_sync_soon(done.set)

        self._steps.put(in_thread)
        await done.wait()
        return result.result()

    def close(self) -> None:
        self._steps.put(None)

    async def _host(self) -> None:
        # A thread of trio's, so that a handler may use `trio.from_thread`.
        await trio.to_thread.run_sync(self._serve, abandon_on_cancel=True, limiter=trio.CapacityLimiter(1))
        self.ended.set()

    def _serve(self) -> None:
        while step := self._steps.get():
            step()
        self._hang_up()

    def _take(self, step: Callable[[Session], T]) -> T:
        is_ready = self._session is not None
        try:
            if self._session is None:
                self._session = self._connect()
                self._session.prepare(self._tables)
                is_ready = True
            return step(self._session)
        finally:
            if not is_ready or (self._session and self._session.is_broken):
                self._hang_up()

    def _hang_up(self) -> None:
        session, self._session = self._session, None
        if session:
            with suppress(Exception):
                session.connection.close()


class Database:
    """It has as many connections as steps have run at once."""

    def __init__(self, connect: Connect, tables: Tables, timeout_s: float) -> None:
        self.timeout_s = timeout_s
        self._connect = connect
        self._tables = tables
        self._idle: list[_Line] = []
        self._connections: dict[int, object] = {}
        """The latest of each thread."""
        self._registering = threading.Lock()
        self._is_closed = False

    async def run(self, step: Callable[[Session], T]) -> T:
        """Runs `step` again after a passing error, until the time-out. If this is cancelled, the step runs on."""
        backoff = None
        while True:
            try:
                return await self._run_once(step)
            except Exception as error:
                if not is_passing(error) or not self._connections:  # If it never connected, the address may be wrong.
                    raise
                if backoff is None:
                    log.info("trying a database transaction again after %r", error)
                    backoff = Backoff()
                elif backoff.elapsed_s >= self.timeout_s:
                    message = f"the database kept failing for {self.timeout_s:g} s: {error}"
                    raise UnavailableError(message) from error
            await trio.sleep(backoff.next_pause_s())

    async def close(self) -> None:
        self._is_closed = True
        for line in self._idle:
            line.close()
        with trio.move_on_after(GRACE_S, shield=True):
            while self._idle:
                await self._idle.pop().ended.wait()

    async def _run_once(self, step: Callable[[Session], T]) -> T:
        await trio.lowlevel.checkpoint_if_cancelled()
        line = self._idle.pop() if self._idle else _Line(self._open, self._tables)
        is_free = True
        try:
            return await line.run(step)
        except BaseException as error:
            is_free = isinstance(error, Exception)
            raise
        finally:
            if is_free and not self._is_closed:
                self._idle.append(line)
            else:
                line.close()

    def _open(self) -> Session:
        session = session_on(self._connect())
        with self._registering:
            if any(other is session.connection for other in self._connections.values()):
                raise ValueError("`database` must open a new connection each time that it is called")
            self._connections[threading.get_ident()] = session.connection
        return session


@asynccontextmanager
async def open_database(connect: Connect, tables: Tables, timeout_s: float) -> AsyncIterator[Database]:
    """Connects at once, so that a mistake shows before any record is taken."""
    # A sqlite3.Connection can be called, too.
    if not callable(connect) or hasattr(connect, "cursor"):
        raise TypeError(f"`database` is a function that opens a connection, not a {type(connect).__name__}")
    database = Database(connect, tables, timeout_s)
    try:
        await database.run(lambda _: None)
        yield database
    finally:
        await database.close()
