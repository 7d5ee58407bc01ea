"""One timer for a run of waits, nearly all of which end in time."""

import math
from collections.abc import Callable

import trio


class Alarm:
    """It may ring early, and is then to be set again. A cancel scope for each wait would cost far more."""

    def __init__(self, nursery: trio.Nursery, ring: Callable[[], object]) -> None:
        self._nursery = nursery
        self._ring = ring
        self._deadline = math.inf
        self._timer: trio.CancelScope | None = None

    def ring_by(self, deadline: float) -> None:
        if deadline < self._deadline:
            if self._timer is None:
                self._timer = trio.CancelScope()
                self._nursery.start_soon(self._wait, self._timer)
            self._deadline = self._timer.deadline = deadline

    def stop(self) -> None:
        if self._timer:
            self._timer.cancel()

    async def _wait(self, timer: trio.CancelScope) -> None:
        with timer:
            await trio.sleep_forever()
        self._deadline, self._timer = math.inf, None
        self._ring()
