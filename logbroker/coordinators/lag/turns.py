"""Long loops that share the event loop, without paying for a checkpoint at each short step."""

from collections.abc import Iterable
from typing import Generic, Self, TypeVar

import trio

T = TypeVar("T")

_STEPS_PER_TURN = 16


class in_turns(Generic[T]):
    def __init__(self, items: Iterable[T]) -> None:
        self._items = enumerate(items, 1)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        for number, item in self._items:
            if number % _STEPS_PER_TURN == 0:
                await trio.lowlevel.checkpoint()
            return item
        raise StopAsyncIteration
