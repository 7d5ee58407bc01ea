"""Replies, and the gate that holds them until the records that they depend on are committed."""

from typing import Any, Generic

import trio

from logbroker.coordinators.machine import T
from logbroker.wire.errors import KafkaError


class Reply(Generic[T]):
    """The outcome of an event. Nobody has to wait for it, and cancelling the wait undoes nothing."""

    def __init__(self) -> None:
        self._given = trio.Event()
        self._outcome: T | KafkaError

    def give(self, outcome: T | KafkaError) -> None:
        self._outcome = outcome
        self._given.set()

    async def outcome(self) -> T | KafkaError:
        await self._given.wait()
        return self._outcome

    async def result(self) -> T:
        outcome = await self.outcome()
        if isinstance(outcome, KafkaError):
            raise KafkaError(outcome.code, outcome.message)  # A fresh one: many replies can share an error.
        return outcome


class Gate:
    def __init__(self, committed_offset: int) -> None:
        self.committed_offset = committed_offset
        self._held: list[tuple[int, Reply[Any], object]] = []

    def give_after(self, offset: int, reply: Reply[T], outcome: T | KafkaError) -> None:
        if offset <= self.committed_offset:
            reply.give(outcome)
        else:
            self._held.append((offset, reply, outcome))

    def advance(self, committed_offset: int) -> None:
        self.committed_offset = committed_offset
        held, self._held = self._held, []
        for entry in held:
            self.give_after(*entry)

    def fail(self, error: KafkaError) -> None:
        held, self._held = self._held, []
        for _, reply, _ in held:
            reply.give(error)
