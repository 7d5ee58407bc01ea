"""Per-record work, done so that the broker's event loop is never held for long."""

import msgspec
import trio

from logbroker.client.record import Record
from logbroker.tools.http.replies import record_json

_TURN_S = 0.0005
_HEAVY_BYTES = 8 * 2**10


class Pacer:
    def __init__(self) -> None:
        self._yield_at = trio.current_time() + _TURN_S

    async def breathe(self) -> None:
        if trio.current_time() >= self._yield_at:
            await trio.lowlevel.checkpoint()
            self._yield_at = trio.current_time() + _TURN_S

    async def render(self, record: Record, **more: object) -> msgspec.Raw:
        if len(record.raw_value or b"") + len(record.raw_key or b"") + 64 * len(record.headers) > _HEAVY_BYTES:
            return await trio.to_thread.run_sync(lambda: record_json(record, **more), limiter=heavy_lane())
        await self.breathe()
        return record_json(record, **more)


_lane = trio.lowlevel.RunVar[trio.CapacityLimiter]("heavy_lane")

_turn = trio.lowlevel.RunVar[trio.Lock]("heavy_turn")


def heavy_turn() -> trio.Lock:
    """For as long as a large batch is held as records, which can take hundreds of times its stored size."""
    try:
        return _turn.get()
    except LookupError:
        _turn.set(turn := trio.Lock())
        return turn


def heavy_lane() -> trio.CapacityLimiter:
    """One thread: more would only compete with the loop for the GIL, and with the broker's syncs for trio's threads."""
    try:
        return _lane.get()
    except LookupError:
        _lane.set(lane := trio.CapacityLimiter(1))
        return lane
