"""Which broker is asked for how many jobs, so that a crew takes no more than it can start soon.

While some broker has a backlog, the free slots go to one broker at a time, which answers at once. Otherwise a request
waits at every broker, and more than one may then bring jobs for the same slots.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import trio

PROBE_EVERY_S = 0.25
"""A broker that had nothing is asked this often while another has a backlog."""
KEEP_ALIVE_EVERY_S = 5.0
STALLED_AFTER_S = 1.0
"""A broker that takes this long keeps no slots from the others."""


@dataclass(eq=False)
class Seat:
    """One broker's place in line."""

    leads: bool = True
    has_backlog: bool = True
    is_waiting: bool = False
    reserved: int = 0
    asked_at: float = -math.inf
    served_at: float = -math.inf
    """When it was last asked for more than nothing."""


class Turns:
    def __init__(self, room: Callable[[int, bool], int], park_s: float) -> None:
        """`room` is how many jobs may be asked for, given how many are on their way and whether there is a backlog."""
        self.seats: list[Seat] = []
        self.is_closed = False
        self._room = room
        self._park_s = park_s
        self._changed = trio.lowlevel.ParkingLot()

    def wake(self) -> None:
        """Call when there may be more room, and a few times a second."""
        if self._changed:
            self._changed.unpark_all()

    async def next_ask(self, seat: Seat, is_needed: Callable[[], bool]) -> tuple[int, float] | None:
        """How many jobs to ask for and how long to wait for them, or None once the broker is not needed."""
        seat.is_waiting = True
        try:
            while is_needed():
                if ask := self._ask_for(seat, now := trio.current_time()):
                    count, wait_s = ask
                    seat.asked_at, seat.reserved = now, 0 if wait_s else count
                    seat.served_at = now if count else seat.served_at
                    return ask
                await self._changed.park()
            return None
        finally:
            seat.is_waiting = False

    def note_answer(self, seat: Seat, has_backlog: bool) -> None:
        seat.reserved, seat.has_backlog = 0, has_backlog
        self.wake()

    def note_failure(self, seat: Seat) -> None:
        seat.asked_at = -math.inf  # It may have a new connection, which the broker must hear of at once.
        self.note_answer(seat, has_backlog=False)

    def _ask_for(self, seat: Seat, now: float) -> tuple[int, float] | None:
        live = [
            each for each in self.seats if each.leads and (each.is_waiting or now < each.asked_at + STALLED_AFTER_S)
        ]
        reserved, has_backlog = sum(each.reserved for each in live), any(each.has_backlog for each in live)
        if seat.leads and not self.is_closed and (room := self._room(reserved, has_backlog)):
            if not has_backlog:
                return room, self._park_s
            due = [
                each for each in live if each.is_waiting and (each.has_backlog or now >= each.served_at + PROBE_EVERY_S)
            ]
            if due and seat is min(due, key=lambda each: each.served_at):
                return room, 0
        return (0, 0) if now >= seat.asked_at + KEEP_ALIVE_EVERY_S else None
