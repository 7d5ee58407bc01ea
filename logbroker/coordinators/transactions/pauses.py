"""Keeping commits from taking effect for a moment, while a backup cuts the logs one after another."""

import trio


class Pauses:
    def __init__(self) -> None:
        self._deadlines: dict[object, float] = {}
        self._waiting = trio.lowlevel.ParkingLot()

    def begin(self, owner: object, at_most_s: float) -> None:
        self._deadlines.setdefault(owner, trio.current_time() + at_most_s)

    def end(self, owner: object) -> bool:
        """Whether that pause had lasted until now."""
        self._waiting.unpark_all()
        return self._deadlines.pop(owner, 0) > trio.current_time()

    async def sit_out(self) -> None:
        """Not a trio checkpoint if there is no pause."""
        while self._deadlines and (deadline := max(self._deadlines.values())) > trio.current_time():
            with trio.move_on_at(deadline):
                await self._waiting.park()
