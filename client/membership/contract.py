"""What a consumer needs of its group, whichever protocol they speak."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeAlias

import trio

from logbroker.client.cluster import TopicPartition
from logbroker.client.coordinator import Coordinator, ResumePoints
from logbroker.client.errors import LogbrokerError
from logbroker.client.offsets import Offsets
from logbroker.wire.errors import ErrorCode
from logbroker.wire.schema import Request, Uuid

Share: TypeAlias = dict[TopicPartition, Uuid]
"""Partitions, each with its topic's id."""
Committer: TypeAlias = Callable[[Coordinator, Offsets, Mapping[str, Uuid], str, int], Awaitable[None]]
"""Does what `Coordinator.commit` does, or does it as part of a transaction."""

MOVED_ON = (
    ErrorCode.REBALANCE_IN_PROGRESS,
    ErrorCode.ILLEGAL_GENERATION,
    ErrorCode.UNKNOWN_MEMBER_ID,
    ErrorCode.FENCED_MEMBER_EPOCH,
)
"""The group no longer takes the member's word, until it has joined again."""
LEAVE_TIMEOUT_S = 2


@dataclass(frozen=True)
class Timeouts:
    session_ms: int
    rebalance_ms: int
    """How long the group waits for a member to finish the record in its hand."""


class Membership(ABC):
    """One task at a time may call it."""

    @abstractmethod
    async def heartbeat(self, held: Share) -> Share:
        """Returns what the member should hold. What is `held` stays its own until a later call leaves it out."""

    async def is_settled(self, held: Share) -> bool:
        """Just after a heartbeat: whether nothing more is on its way to the member."""
        return True

    @abstractmethod
    async def committed(self) -> Offsets: ...

    @abstractmethod
    async def resume_points(self, partitions: Share) -> ResumePoints: ...

    @abstractmethod
    async def commit(self, offsets: Offsets, held: Share, by: Committer | None = None) -> None: ...

    @abstractmethod
    async def leave(self) -> None: ...


def topic_ids(share: Share) -> dict[str, Uuid]:
    return {partition.topic: topic_id for partition, topic_id in share.items()}


async def say_goodbye(coordinator: Coordinator, request: Request[Any]) -> None:
    """Only a courtesy: without it, the group finds out when the session times out."""
    with trio.move_on_after(LEAVE_TIMEOUT_S), suppress(LogbrokerError):
        await coordinator.call(request, lambda reply: [reply.error_code])
