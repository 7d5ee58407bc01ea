"""Asking any broker something, this one included, and answering what the others ask."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any, TypeVar, cast

import trio

from logbroker.replication.calling import Caller
from logbroker.wire.errors import ErrorCode, KafkaError
from logbroker.wire.own import OwnCall

T = TypeVar("T")

ASK_TIMEOUT_S = 5


class Switchboard:
    def __init__(self, node_id: int, caller: Caller) -> None:
        self.answers: dict[type, Callable[[Any], Awaitable[object]]] = {}
        """By the type of the call. Each must be safe to cancel and to repeat."""
        self._node_id = node_id
        self._caller = caller

    async def answer(self, call: OwnCall[T]) -> T:
        return cast(T, await self.answers[type(call)](call))

    async def ask(self, node: int, call: OwnCall[T], timeout_s: float = ASK_TIMEOUT_S) -> T:
        """Raises KafkaError."""
        with trio.move_on_after(timeout_s):
            return await (self.answer(call) if node == self._node_id else self._caller.call(node, call))
        raise KafkaError(ErrorCode.REQUEST_TIMED_OUT, f"broker {node} did not answer within {timeout_s:g} s")

    async def ask_each(self, calls: Mapping[int, OwnCall[T]], timeout_s: float = ASK_TIMEOUT_S) -> dict[int, T]:
        """All at once. A broker that refuses or does not answer is left out."""
        answers: dict[int, T] = {}

        async def ask(node: int) -> None:
            with suppress(KafkaError):
                answers[node] = await self.ask(node, calls[node], timeout_s)

        async with trio.open_nursery() as nursery:
            for node in sorted(calls):
                nursery.start_soon(ask, node)
        return dict(sorted(answers.items()))
