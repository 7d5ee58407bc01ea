"""Asking so that one silent broker costs a moment, not a time-out."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import TypeVar

import trio

from logbroker.client.background import in_background, plain_nursery
from logbroker.client.connection import Address
from logbroker.client.errors import LogbrokerError, LoginError, UnavailableError

T = TypeVar("T")

PROMPT_S = 0.5
"""A healthy broker answers a question about the cluster well within this."""
SUSPECT_AFTER_S = 1.0


async def first_answer(addresses: Sequence[Address], ask: Callable[[Address], Awaitable[T]]) -> tuple[Address, T]:
    """Asks them in order, each once the one before has failed or is slow.

    If all fail, raises a LoginError if there was one, as waiting will not mend it, and else the first's error.
    """
    answers: list[tuple[Address, T]] = []
    errors: dict[Address, LogbrokerError] = {}

    @trio.lowlevel.enable_ki_protection
    async def try_one(address: Address, failed: trio.Event) -> None:
        try:
            answers.append((address, await ask(address)))
            nursery.cancel_scope.cancel()
        except LogbrokerError as error:
            errors[address] = error
            failed.set()

    async with plain_nursery() as nursery:
        for address in addresses:
            nursery.start_soon(try_one, address, failed := trio.Event())
            with trio.move_on_after(PROMPT_S):
                await failed.wait()
    if not answers:
        raise next((error for error in errors.values() if isinstance(error, LoginError)), errors[addresses[0]])
    return answers[0]


async def prompt_answers(addresses: Sequence[Address], ask: Callable[[Address], Awaitable[T]]) -> dict[Address, T]:
    """Asks them all at once, and leaves out those that fail or are slow."""
    answers: dict[Address, T] = {}

    @trio.lowlevel.enable_ki_protection
    async def try_one(address: Address) -> None:
        with trio.move_on_after(PROMPT_S), suppress(LogbrokerError):
            answers[address] = await ask(address)

    async with plain_nursery() as nursery:
        for address in addresses:
            nursery.start_soon(try_one, address)
    return answers


async def unless_replaced(address: Address, answer: Awaitable[T], is_replaced: Callable[[], Awaitable[bool]]) -> T:
    """Waits for a broker's `answer`, but only while its role is still its own. A frozen or cut-off one cannot say."""

    async def watch() -> None:
        await trio.sleep(SUSPECT_AFTER_S)
        while not await is_replaced():  # noqa: ASYNC110 - only asking tells.
            await trio.sleep(PROMPT_S)
        scope.cancel()

    with trio.CancelScope() as scope:
        async with in_background(watch):
            return await answer
    raise UnavailableError(f"{address} did not answer, and another broker has taken its place")
