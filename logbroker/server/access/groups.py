"""Asking the coordinator about several groups, of which the caller may be denied some."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import TypeVar

from logbroker.coordinators.groups.group import Group
from logbroker.coordinators.machine import Turn
from logbroker.server.call import Call, Later
from logbroker.wire.acls import Operation, Resource
from logbroker.wire.errors import KafkaError

T = TypeVar("T")


async def ask_groups(
    call: Call, operation: Operation, names: Iterable[str], event: Callable[[str, Group, Turn], T]
) -> Later[dict[str, T | KafkaError]]:
    """A group that is named twice is asked once, or a small request could cost an enormous reply."""
    denials = {name: call.denial(operation, Resource.GROUP, name) for name in names}
    allowed = [name for name, denial in denials.items() if not denial]
    submitted = await call.groups.runtime.submit_each((name, partial(event, name)) for name in allowed)
    replies = dict(zip(allowed, submitted, strict=True))

    async def outcomes() -> dict[str, T | KafkaError]:
        return {name: denial or await replies[name].outcome() for name, denial in denials.items()}

    return outcomes
