"""One client and one `Backend` for each user and address, so that nothing fetched or cached serves another."""

import logging
import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

import trio

from logbroker.client.client import Client, cluster_of, open_client
from logbroker.client.errors import LogbrokerError
from logbroker.tools.http import limits
from logbroker.tools.http.backend import CLIENT_ID, Backend, Commons
from logbroker.tools.http.door import Visitor

logger = logging.getLogger(__name__)

KEPT_FOR_S = 60


class _Visit:
    def __init__(self) -> None:
        self.requests = 0
        self.opened = trio.Event()
        self.life = trio.CancelScope()
        self.outcome: tuple[Client, Backend] | Exception | None = None


class Visits:
    """Without logins there is one visitor, None."""

    def __init__(self, commons: Commons, nursery: trio.Nursery, max_idle: int) -> None:
        self._commons = commons
        self._nursery = nursery
        self._max_idle = max_idle
        self._open: dict[Visitor | None, _Visit] = {}
        self._idle: dict[_Visit, None] = {}

    @asynccontextmanager
    async def of(self, visitor: Visitor | None) -> AsyncIterator[tuple[Client, Backend] | Exception]:
        """Gives the error if no client could be opened, as some routes need none."""
        if (visit := self._open.get(visitor)) is None or visit.life.cancel_called:
            visit = self._open[visitor] = _Visit()
            self._nursery.start_soon(self._run, visitor, visit)
        self._idle.pop(visit, None)
        visit.requests, visit.life.deadline = visit.requests + 1, math.inf
        try:
            if not visit.opened.is_set():
                await visit.opened.wait()
            assert visit.outcome is not None
            yield visit.outcome
        finally:
            visit.requests -= 1
            if not (visit.requests or visit.life.cancel_called):
                self._rest(visit)

    def _rest(self, visit: _Visit) -> None:
        self._idle[visit], visit.life.deadline = None, trio.current_time() + KEPT_FOR_S
        if len(self._idle) > self._max_idle:
            del self._idle[oldest := next(iter(self._idle))]
            oldest.life.cancel()

    async def _run(self, visitor: Visitor | None, visit: _Visit) -> None:
        commons = self._commons
        try:
            with visit.life:
                dial = partial(commons.dial, visitor)
                async with (
                    open_client(str(commons.address), dial, CLIENT_ID, limits.BROKER_S) as client,
                    trio.open_nursery() as nursery,
                ):
                    visit.outcome = client, Backend(commons, visitor, cluster_of(client), nursery)
                    visit.opened.set()
                    await trio.sleep_forever()
        except Exception as error:
            visit.outcome = error
            if not isinstance(error, LogbrokerError):
                logger.exception("the HTTP routes lost a client")
        finally:
            visit.life.cancel()
            self._idle.pop(visit, None)
            if self._open.get(visitor) is visit:
                del self._open[visitor]
            if visit.outcome is not None:
                visit.opened.set()
