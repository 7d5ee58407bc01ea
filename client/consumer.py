"""Reading a share of some topics, and remembering in a group how far it has got."""

import math
import re
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from operator import index
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from logbroker.client.background import finishing, in_background
from logbroker.client.cluster import Cluster, TopicPartition, checked_name
from logbroker.client.coordinator import Coordinator
from logbroker.client.inbox import Inbox, Reader
from logbroker.client.member import Member
from logbroker.client.membership.classic import ClassicMembership
from logbroker.client.membership.contract import Membership, Timeouts
from logbroker.client.membership.either import EitherMembership
from logbroker.client.membership.manual import ManualMembership
from logbroker.client.membership.server_side import ServerSideMembership
from logbroker.client.pauses import Selection
from logbroker.client.record import Record
from logbroker.client.subscription import Subscription
from logbroker.client.times import Place, Position, parse_position

if TYPE_CHECKING:
    from logbroker.client.database.feeding import Feeding

GroupProtocol: TypeAlias = Literal["auto", "consumer", "classic"]


@dataclass(frozen=True)
class Joining:
    """The group shares out the partitions of `topics`."""

    group: str
    topics: Sequence[str] | re.Pattern[str]
    protocol: GroupProtocol
    timeouts: Timeouts


@dataclass(frozen=True)
class Picking:
    """The caller has picked the partitions."""

    group: str | None
    partitions: Sequence[TopicPartition]

    @property
    def topics(self) -> Sequence[str]:
        return sorted({each.topic for each in self.partitions})


class Consumer(Reader):
    """A record or batch counts as processed when the next is asked for, and only what is processed is committed.

    In `seek`, `pause` and `resume`, a `topic` or `partition` that is left out means any.
    """

    def __init__(self, member: Member, feeding: "Feeding | None" = None) -> None:
        super().__init__(member.inbox)
        if feeding:
            self._inbox = Inbox()
            self._inbox.halt(RuntimeError("a consumer with a `database` is read by `consumer.work(handler)`"))
        self._feeding = feeding
        self._member = member

    @property
    def assignment(self) -> list[tuple[str, int]]:
        """The topics and partitions that this member holds now."""
        return sorted(self._member.held)

    @property
    def paused(self) -> list[tuple[str, int]]:
        """The part of the assignment that is paused."""
        return sorted(each for each in self._member.held if each in self._member.pauses)

    async def commit(self) -> None:
        """Counts all that was handed out as processed, the latest too, and returns once the group has recorded it."""
        if self._member.group is None:
            raise ValueError("this consumer has no group to commit to")
        if self._feeding:
            raise RuntimeError("this consumer's offsets are committed only by `consumer.work(handler)`")
        if self._member.custody.is_on:
            raise RuntimeError("this consumer's offsets are committed only by `producer.transaction(consumer)`")
        self._inbox.mark_processed()
        await self._member.commit()

    async def work(self, handler: Callable[[list[Record], Any], object], *, max_records: int = 1000) -> None:
        """For a consumer with a `database`: calls `handler(batch, connection)` in a thread, until the records end.

        What it writes is committed together with the batch's offset. If it raises, so does this, after a rollback;
        the next call begins with the same records. A cancellation gives the batch in hand 5 s to finish.
        """
        if not self._feeding:
            raise ValueError("`work` is for a consumer with a `database`; iterate over any other")
        await self._feeding.work(handler, max_records)

    async def seek(self, to: Position, *, topic: str | None = None, partition: int | None = None) -> None:
        """Goes on from a position in the partitions held now, and the group's offsets follow.

        If this raises or is cancelled, nothing has moved. An offset outside the log raises OffsetOutOfRangeError.
        """
        self._member.inbox.check_open()
        await self._member.seek(_selection(topic, partition), parse_position(to))

    def pause(self, topic: str | None = None, partition: int | None = None) -> None:
        """Hands out no more of these partitions until `resume`, even if they only arrive with a later rebalance."""
        self._member.set_paused(_selection(topic, partition), True)

    def resume(self, topic: str | None = None, partition: int | None = None) -> None:
        """Goes on with the record after the last one handed out."""
        self._member.set_paused(_selection(topic, partition), False)


def member_of(consumer: Consumer) -> Member:
    """This is no method, as those are public."""
    if not isinstance(consumer, Consumer):
        raise TypeError(f"a transaction takes a consumer, not {type(consumer).__name__}")
    return consumer._member


@asynccontextmanager
async def open_consumer(
    cluster: Cluster,
    plan: Joining | Picking,
    since: Place,
    follow: bool,
    transactional: bool = False,
    uncommitted: bool = False,
    connect: Callable[[], Any] | None = None,
) -> AsyncIterator[Consumer]:
    subscription = Subscription(cluster, plan.topics)
    await subscription.refresh()
    partitions = subscription.partitions()
    membership: Membership
    if isinstance(plan, Picking):
        _check_exist(plan.partitions, partitions)
        partitions = list(plan.partitions)
        membership = ManualMembership(
            Coordinator(cluster, plan.group) if plan.group else None, subscription, partitions
        )
        session_s = math.inf
    else:
        membership, session_s = _join(cluster, subscription, plan), plan.timeouts.session_ms / 1000
    async with AsyncExitStack() as stack:
        enter, claims, feeding = stack.enter_async_context, None, None
        if connect is not None and plan.group:
            from logbroker.client.database.claims import open_claims  # Late, as it loads sqlite3.

            claims = await enter(open_claims(connect, plan.group, cluster.timeout_s))
        member = Member(cluster, subscription, membership, plan.group, session_s, transactional, uncommitted, claims)
        await enter(finishing(member.stop))
        if claims:
            from logbroker.client.database.feeding import Feeding

            feeding = Feeding(member, claims)
            await enter(in_background(member.claim))
        await member.start(partitions, since, follow)
        async with in_background(member.fetcher.run), in_background(member.run):
            if feeding:
                async with finishing(feeding.store_moves):
                    yield Consumer(member, feeding)
            else:
                yield Consumer(member)


def _join(cluster: Cluster, subscription: Subscription, plan: Joining) -> Membership:
    coordinator = Coordinator(cluster, plan.group)
    server_side = ServerSideMembership(coordinator, subscription, plan.timeouts)
    classic = ClassicMembership(cluster, coordinator, subscription, plan.timeouts)
    return {"auto": EitherMembership(server_side, classic), "consumer": server_side, "classic": classic}[plan.protocol]


def _check_exist(picked: Sequence[TopicPartition], existing: Sequence[TopicPartition]) -> None:
    for topic, missing in sorted(set(picked) - set(existing)):
        last = max(each.partition for each in existing if each.topic == topic)
        raise ValueError(f"topic {topic} has partitions 0 to {last}, not {missing}")


def _selection(topic: str | None, partition: int | None) -> Selection:
    return Selection(
        None if topic is None else checked_name(topic, "topic"), None if partition is None else index(partition)
    )
