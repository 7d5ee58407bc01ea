"""Reading as a member of a group, which remembers how far it has got."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

import trio

from logbroker.client.background import finishing, in_background, log
from logbroker.client.cluster import Cluster, TopicPartition
from logbroker.client.coordinator import Coordinator
from logbroker.client.errors import BrokerError, LogbrokerError, UnavailableError, deleted
from logbroker.client.fetcher import Fetcher
from logbroker.client.inbox import Inbox, Reader
from logbroker.client.membership import MUST_REJOIN, Membership
from logbroker.client.offsets import Offsets, find_offsets
from logbroker.client.times import Place
from logbroker.wire.schema import Uuid

HEARTBEAT_EVERY_S = 0.5
"""Also how often progress is committed, and how soon a rebalance is noticed."""


class Member:
    """The consumer's background half. Each round it joins, reads its share, and lets go of it when the group asks."""

    def __init__(
        self, cluster: Cluster, topics: Sequence[str], group: str, since: Place, session_timeout_s: float
    ) -> None:
        self.inbox = Inbox()
        self.share: list[TopicPartition] = []
        self._cluster = cluster
        self._topics = topics
        self._since = since
        self._coordinator = Coordinator(cluster, group)
        self._membership = Membership(cluster, self._coordinator, topics, session_timeout_s)
        self._topic_ids: dict[str, Uuid] = {}
        self._ends: Offsets | None = None
        self._starts: Offsets = {}
        self._committed: Offsets = {}
        self._holding = False
        self._failure: LogbrokerError | None = None
        self._fetcher: Fetcher
        self._committing = trio.Lock()

    async def start(self, follow: bool) -> None:
        partitions = await self._cluster.partitions(self._topics)
        self._topic_ids = self._cluster.topic_ids(self._topics)
        if not follow:
            self._ends = await find_offsets(self._cluster, partitions, "latest")
        # Found once, now: "latest" must not move on while the group rebalances.
        if self._since != "earliest":
            starts = await find_offsets(self._cluster, partitions, self._since)
            # A start gets committed, and one beyond the end would skip records that are yet to be written.
            ends = await find_offsets(self._cluster, partitions, "latest")
            self._starts = {each: min(start, ends[each]) for each, start in starts.items()}
        await self._take_share()

    async def run(self) -> None:
        try:
            while True:
                await self._hold_share()
                await self._take_share()
        except LogbrokerError as error:
            self._failure = error
            self.inbox.halt(error)

    async def commit(self) -> None:
        async with self._committing:
            progress = self.inbox.progress() if self._holding else {}
            if news := {each: offset for each, offset in progress.items() if offset != self._committed.get(each)}:
                if isinstance(self._failure, UnavailableError):
                    raise self._failure  # Rather than wait out the whole time-out again.
                try:
                    await self._membership.commit(news, self._topic_ids)
                except BrokerError as error:
                    if error.code not in MUST_REJOIN:
                        raise
                    message = f"group {self._coordinator.group} moved on before this member could commit"
                    raise BrokerError(error.code, f"{message}, so its last records may be read again") from error
                self._committed |= news

    async def stop(self) -> None:
        self.inbox.halt(trio.ClosedResourceError("the consumer's `async with` block has ended"))
        try:
            await self.commit()
        finally:
            self._holding = False
            await self._membership.leave()

    async def _take_share(self) -> None:
        share = await self._membership.join()
        committed = await self._coordinator.committed()
        starts = self._starts | committed
        # Where nobody has committed since we did, our own progress holds, even if the group refused to record it.
        progress = self.inbox.progress()
        starts |= {
            each: offset for each, offset in progress.items() if committed.get(each) == self._committed.get(each)
        }
        await self._cluster.partitions(self._topics)
        starts |= await find_offsets(self._cluster, [each for each in share if each not in starts], "earliest")
        for name, topic_id in self._cluster.topic_ids(self._topics).items():
            if topic_id != self._topic_ids[name]:
                raise deleted(name)  # Our starts, ends and progress mean nothing in its namesake.
        self._fetcher = self.inbox.open(self._cluster, {each: starts[each] for each in share}, self._ends)
        self.share, self._committed, self._holding = share, committed, True

    async def _hold_share(self) -> None:
        async with in_background(self._fetcher.run):
            while True:
                await trio.sleep(HEARTBEAT_EVERY_S)
                await self._commit_if_allowed()
                if not await self._membership.heartbeat():
                    break
        self.inbox.halt()
        # The record in hand is still ours: the next owner must start after it.
        while self.inbox.in_hand:
            with trio.move_on_after(HEARTBEAT_EVERY_S):
                await self.inbox.wait_until_processed()
            if self.inbox.in_hand:
                await self._membership.heartbeat()
        if refused := await self._commit_if_allowed():
            log.warning("%s", refused)
        self.share, self._holding = [], False

    async def _commit_if_allowed(self) -> BrokerError | None:
        try:
            await self.commit()
        except BrokerError as error:
            if error.code not in MUST_REJOIN:
                raise
            return error
        return None


class Consumer(Reader):
    """A record or batch counts as processed when the next is asked for, and only what is processed is committed."""

    def __init__(self, member: Member) -> None:
        super().__init__(member.inbox)
        self._member = member

    @property
    def assignment(self) -> list[tuple[str, int]]:
        """The topics and partitions that this member holds now."""
        return list(self._member.share)

    async def commit(self) -> None:
        """Counts all that was handed out as processed, the latest too, and returns once the group has recorded it."""
        self._inbox.mark_processed()
        await self._member.commit()


@asynccontextmanager
async def open_consumer(
    cluster: Cluster, topics: Sequence[str], group: str, since: Place, follow: bool, session_timeout_s: float
) -> AsyncIterator[Consumer]:
    member = Member(cluster, topics, group, since, session_timeout_s)
    async with finishing(member.stop):
        await member.start(follow)
        async with in_background(member.run):
            yield Consumer(member)
