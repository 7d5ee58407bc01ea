"""What a consumer has handed out and no transaction has committed yet."""

from collections.abc import Awaitable, Callable, Iterable
from typing import Literal, NamedTuple, TypeAlias

from logbroker.client.cluster import TopicPartition
from logbroker.client.errors import LogbrokerError
from logbroker.client.inbox import Inbox
from logbroker.client.membership.contract import Committer
from logbroker.client.offsets import Offsets

IDLE_PATIENCE_S = 5.0
"""How long a rebalance waits for a transaction that has not begun. The caller may just have skipped the records."""


class Mark(NamedTuple):
    offset: int
    handed: int
    """How many of the partition's records had been handed out. Markers move the offset, and not this."""


Marks: TypeAlias = dict[TopicPartition, Mark]


class Stake:
    """A consumer's part in one transaction."""

    def __init__(self, offer: Callable[[Committer], Awaitable[Marks]]) -> None:
        self.outcome: Literal["aborted", "committed", "unknown"] = "aborted"
        self.marks: Marks = {}
        self._offer = offer

    async def offer(self, by: Committer) -> None:
        self.marks = await self._offer(by)


class Custody:
    def __init__(self, inbox: Inbox) -> None:
        self.is_on = False
        """Whether the consumer's offsets move only with transactions."""
        self.open_for_s: float | None = None
        """The time-out of the transaction that the consumer is in."""
        self._lost: TopicPartition | None = None
        """One that was given up while the caller may have had uncommitted records of it."""
        self._inbox = inbox
        self._safe: Marks = {}

    @property
    def patience_s(self) -> float:
        return self.open_for_s or IDLE_PATIENCE_S

    def take(self, partition: TopicPartition, start: int) -> None:
        self._safe[partition] = Mark(start, self._inbox.handed_out(partition))

    def release(self, partition: TopicPartition) -> None:
        if self.is_owed([partition]):
            self._lost = partition
        del self._safe[partition]

    def is_owed(self, partitions: Iterable[TopicPartition]) -> bool:
        """Whether records of any of them wait for a commit."""
        marks = ((self._mark(each), self._safe[each]) for each in partitions)
        return self.is_on and any(now.offset != safe.offset and now.handed != safe.handed for now, safe in marks)

    def marks(self) -> Marks:
        return {each: self._mark(each) for each in self._safe}

    def note_committed(self, marks: Marks) -> None:
        self._safe |= {each: mark for each, mark in marks.items() if each in self._safe}

    def note_own_commit(self, offsets: Offsets) -> None:
        for each in offsets.keys() & self._safe.keys():
            now = self._mark(each)
            self._safe[each] = now if now.offset == offsets[each] else Mark(offsets[each], handed=-1)

    def check_none_lost(self) -> None:
        if self._lost:
            raise LogbrokerError(f"the consumer had to give up {self._lost}, with records that were not committed")

    def rewind(self) -> None:
        for each, safe in self._safe.items():
            if self._inbox.next_to_hand_out(each) != safe.offset:
                self._inbox.seek(each, safe.offset)
            self.take(each, safe.offset)
        self._lost = None

    def _mark(self, partition: TopicPartition) -> Mark:
        return Mark(self._inbox.next_to_hand_out(partition), self._inbox.handed_out(partition))
