"""The memory that requests and replies may hold, over all connections."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import trio

from logbroker.wire.batch import MAX_BATCH_BYTES

USUAL_BYTES = 2 * 2**20
UNREAD_BUDGET_BYTES = 64 * 2**20
UNREAD_PATIENCE_S = 10
UNREAD_CEILING_BYTES = 256 * 2**20
MODEST_BYTES = 256 * 1024
MODEST_BUDGET_BYTES, USUAL_BUDGET_BYTES, HUGE_BUDGET_BYTES = 32 * 2**20, 128 * 2**20, 2 * MAX_BATCH_BYTES


class ByteBudget:
    """Serves those who wait in order."""

    def __init__(self, total: int) -> None:
        self.total = total
        self.used = self.awaited = 0
        self._queue = trio.StrictFIFOLock()
        self._returned = trio.lowlevel.ParkingLot()

    @property
    def is_wanted(self) -> bool:
        return self._queue.locked()

    async def take(self, size: int) -> None:
        if self.used + size > self.total or self._queue.locked():
            self.awaited += size
            try:
                async with self._queue:
                    while self.used + size > self.total:
                        await self._returned.park()
            finally:
                self.awaited -= size
        self.used += size

    def resize(self, total: int) -> None:
        if total != self.total:
            self.total = total
            self._returned.unpark_all()

    def give_back(self, size: int) -> None:
        self.used -= size
        if self._returned:
            self._returned.unpark_all()


class RequestMemory:
    """Each size has a budget of its own, so that larger requests cannot hold up smaller ones. Tiny ones need none."""

    def __init__(self) -> None:
        self._modest = ByteBudget(MODEST_BUDGET_BYTES)
        self._usual = ByteBudget(USUAL_BUDGET_BYTES)
        self._huge = ByteBudget(HUGE_BUDGET_BYTES)
        self.budgets = self._modest, self._usual, self._huge

    @property
    def demand(self) -> float:
        """What is held and awaited, as a share of the budget that is wanted most."""
        return max((budget.used + budget.awaited) / budget.total for budget in self.budgets)

    def budget_for(self, size: int) -> ByteBudget:
        return self._modest if size <= MODEST_BYTES else self._usual if size <= USUAL_BYTES else self._huge


class UnreadReplies:
    """A slow reader is welcome until the replies that wait in memory pass their budget. At the ceiling, none is."""

    def __init__(self) -> None:
        self.bytes = 0
        self._held: dict[Callable[[], None], tuple[int, float]] = {}
        """By what closes its connection: the size, and since when. The oldest comes first."""

    @property
    def is_crowded(self) -> bool:
        """Then new replies should be small. It is well before the budget, so that steady readers stay within that."""
        return self.bytes > UNREAD_BUDGET_BYTES // 2

    @contextmanager
    def holding(self, size: int, close: Callable[[], None]) -> Iterator[None]:
        self._held[close] = size, trio.current_time()
        self.bytes += size
        if self.bytes > UNREAD_CEILING_BYTES:
            self._close_oldest(UNREAD_CEILING_BYTES, math.inf)
        try:
            yield
        finally:
            self.bytes -= self._held.pop(close, (0, 0))[0]

    def close_overdue(self) -> None:
        self._close_oldest(UNREAD_BUDGET_BYTES, trio.current_time() - UNREAD_PATIENCE_S)

    def _close_oldest(self, down_to_bytes: int, began_by: float) -> None:
        while self.bytes > down_to_bytes and len(self._held) > 1:
            close, (size, began) = next(iter(self._held.items()))
            if began > began_by:
                return
            del self._held[close]
            self.bytes -= size
            close()
