"""A consumer's background half: it takes the partitions that it is given, commits, and lets go of them when asked."""

import math
from collections.abc import Awaitable, Callable, Collection, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import trio

from logbroker.client.background import log
from logbroker.client.bounds import Bounds
from logbroker.client.cluster import Cluster, TopicPartition
from logbroker.client.errors import BrokerError, LogbrokerError, UnavailableError
from logbroker.client.fetcher import Fetcher
from logbroker.client.inbox import Inbox
from logbroker.client.membership.contract import MOVED_ON, Committer, Membership, Share
from logbroker.client.offsets import Offsets
from logbroker.client.pauses import Pauses, Selection
from logbroker.client.retry import Backoff
from logbroker.client.subscription import Subscription
from logbroker.client.times import Place
from logbroker.client.transactions.custody import Custody, Marks, Stake

if TYPE_CHECKING:
    from logbroker.client.database.claims import Claims

HEARTBEAT_EVERY_S = 0.5
"""Also how often progress is committed, and how soon a rebalance is noticed."""
RECOMMIT_EVERY_S = 3600
"""In a group with no members, as with picked partitions, an offset expires unless it is committed again."""
FIRST_SHARE_WAIT_S = 5
"""How long entering waits for other members to hand over. Past that, partitions are taken as they come."""


class Member:
    def __init__(
        self,
        cluster: Cluster,
        subscription: Subscription,
        membership: Membership,
        group: str | None,
        session_s: float,
        transactional: bool = False,
        uncommitted: bool = False,
        claims: "Claims | None" = None,
    ) -> None:
        self.inbox = Inbox(uncommitted=uncommitted)
        self.custody = Custody(self.inbox)
        self._is_transactional = transactional
        self.held: Share = {}
        self.pauses = Pauses()
        self.group = group
        self.fetcher: Fetcher = self.inbox.open_empty(cluster, subscription.excuses)
        self._cluster = cluster
        self._subscription = subscription
        self._membership = membership
        self._bounds = Bounds(cluster, session_s, uncommitted)
        self._claims = claims
        """If a database keeps the offsets. The group's then only follow."""
        self._wanted: Share = {}
        """What the latest heartbeat gave us."""
        self._leaving: set[TopicPartition] = set()
        self._leaving_since = 0.0
        self._recommit_at = trio.current_time() + RECOMMIT_EVERY_S
        self._committed: Offsets = {}
        self._in_doubt: set[TopicPartition] = set()
        self._unrecorded: dict[tuple[TopicPartition, bytes], tuple[int | None, int]] = {}
        """For partitions given up after a refused commit: the group's offset as we knew it, and our own."""
        self._loss: BrokerError | None = None
        """The refusal that last added to those."""
        self._failure: LogbrokerError | None = None
        self._closed: trio.ClosedResourceError | None = None
        self._talking = trio.Lock()

    async def start(self, partitions: list[TopicPartition], since: Place, follow: bool) -> None:
        with_ids = self._subscription.with_ids
        await self._despite_deletions(lambda: self._bounds.survey(with_ids(partitions), since, follow))
        backoff = Backoff()
        while not await self._step(ask_if_settled=True) and backoff.elapsed_s < FIRST_SHARE_WAIT_S:  # noqa: ASYNC110
            await trio.sleep(backoff.next_pause_s())
        await self._commit()  # So that the start holds for the group, even if this process dies at once.
        self.custody.is_on = self._is_transactional

    async def run(self) -> None:
        inbox, asked = self.inbox, False
        try:
            while True:
                with trio.move_on_after(HEARTBEAT_EVERY_S):
                    while not (self._can_let_go() or (self._is_at_end() and not asked)):
                        await inbox.changed()
                # The loop ends only if, after the last record, the group confirms that the share was the whole share.
                asked = self._is_at_end()
                is_whole = await self._step(asked) and not await self._bounds.may_inherit(self.held, self._membership)
                if is_whole and self._is_at_end():
                    inbox.finish()
        except LogbrokerError as error:
            self._failure = error
            inbox.halt(error)

    async def claim(self) -> None:
        async def heartbeat() -> Share:
            await self._step(ask_if_settled=False)
            return self._wanted

        assert self._claims
        try:
            await self._claims.run(heartbeat)
        except Exception as error:  # Perhaps the driver's.
            self.inbox.halt(error)

    async def stop(self) -> None:
        self.inbox.halt(closed := trio.ClosedResourceError("the consumer's `async with` block has ended"))
        try:
            await self.commit()
        finally:
            self._closed = closed
            self._release(set(self.held))
            await self._membership.leave()

    async def commit(self) -> None:
        if self._closed:
            raise self._closed
        if not self._uncommitted():
            return
        earlier_loss = self._loss
        async with self._talking:
            if isinstance(self._failure, UnavailableError):
                raise self._failure  # Rather than wait out the whole time-out again.
            if (refusal := await self._commit()) and not self._claims:
                raise refusal
            if self._loss and self._loss is not earlier_loss:
                raise self._loss  # While this call waited its turn.

    @contextmanager
    def in_transaction(self, timeout_s: float) -> Iterator[Stake]:
        """The caller sets the stake's outcome before it leaves the block."""
        if self._closed:
            raise self._closed
        if self.group is None:
            raise ValueError("this consumer has no group to commit to")
        if self._claims:
            raise ValueError("this consumer's offsets are kept in its `database`, so a producer cannot commit them")
        if self.custody.open_for_s:
            raise RuntimeError("this consumer is in a transaction already")
        self.custody.is_on, self.custody.open_for_s = True, timeout_s
        stake = Stake(self._offer)
        try:
            yield stake
        finally:
            if stake.outcome == "committed":
                self.custody.note_committed(stake.marks)
                self._committed |= {each: mark.offset for each, mark in stake.marks.items() if each in self.held}
            else:
                self.custody.rewind()
            if stake.outcome == "unknown":
                self.take_anew(set(self.held))
            self.custody.open_for_s = None
            self._update_flows(self._leaving)

    def take_anew(self, partitions: set[TopicPartition]) -> None:
        """The next step takes them again if they are still ours, from where their offsets then turn out to be."""
        self._release(partitions)
        self.inbox.expect_more()

    async def seek(self, selection: Selection, to: Place) -> None:
        await self._despite_deletions(lambda: self._seek(selection, to))

    def set_paused(self, selection: Selection, paused: bool) -> None:
        if self._closed:
            raise self._closed
        self.pauses.set(selection, paused)
        self._update_flows(self._held_of(selection))

    async def _offer(self, by: Committer) -> Marks:
        """Puts the offsets of all that was handed out into the transaction."""
        self.inbox.mark_processed()
        self.custody.check_none_lost()
        marks = self.custody.marks()
        if news := {each: mark.offset for each, mark in marks.items() if mark.offset != self._committed.get(each)}:
            async with self._talking:
                self.custody.check_none_lost()
                try:
                    await self._membership.commit({p: at for p, at in news.items() if p in self.held}, self.held, by)
                except BrokerError as error:
                    if error.code in MOVED_ON:
                        raise BrokerError(error.code, f"group {self.group} moved on without this member") from None
                    raise
        return marks

    async def _despite_deletions(self, attempt: Callable[[], Awaitable[None]]) -> None:
        """Tries again without those of a pattern's topics that have gone meanwhile."""
        backoff = Backoff()
        while True:
            try:
                return await attempt()
            except BrokerError as error:
                if not self._subscription.excuses(error) or backoff.elapsed_s >= self._cluster.timeout_s:
                    raise
            await trio.sleep(backoff.next_pause_s())
            async with self._talking:
                await self._subscription.refresh()

    async def _seek(self, selection: Selection, to: Place) -> None:
        while True:
            if not self.held:
                async with self._talking:  # A classic member holds nothing until its rebalance is over.
                    pass
            if not (chosen := self._held_of(selection)) and selection != (None, None):
                raise ValueError(f"this consumer holds no partition with {_spell(selection)}")
            offsets = await self._bounds.find_within_log(chosen, to)
            if chosen == self._held_of(selection):
                break
        for each, offset in offsets.items():
            self.inbox.seek(each, offset)

    async def _step(self, ask_if_settled: bool) -> bool:
        """One heartbeat and all that follows from it. Returns whether the share is known to be settled."""
        try:
            async with self._talking:
                await self._subscription.refresh_if_due()
                wanted = await self._membership.heartbeat(self.held)
                if await self._let_go_of_all_but(wanted):
                    wanted = await self._membership.heartbeat(self.held)  # At once: the next owner waits for this.
                    await self._let_go_of_all_but(wanted)
                self._wanted = wanted
                await self._take({each: topic_id for each, topic_id in wanted.items() if each not in self.held})
                return ask_if_settled and wanted == self.held and await self._membership.is_settled(self.held)
        except BrokerError as error:
            if not self._subscription.excuses(error):
                raise
        await self._subscription.refresh()
        self._wanted = {}
        return False

    async def _let_go_of_all_but(self, wanted: Share) -> bool:
        """Commits, and gives up what it can. The record in hand is still ours: the next owner must start after it."""
        ids, count = self._subscription.ids, len(self.held)
        self._release({each for each, topic_id in self.held.items() if ids.get(each.topic) != topic_id})
        if not self._leaving:
            self._leaving_since = trio.current_time()
        self._leaving |= self.held.keys() - wanted.keys()
        self._update_flows(self._leaving)
        # All or none: the group waits for the last of them anyway, and until then the caller may seek in any.
        done = set(self._leaving) if self._can_let_go() else set()
        if trio.current_time() >= self._recommit_at:
            self._recommit_at = trio.current_time() + RECOMMIT_EVERY_S
            self._in_doubt |= self.held.keys()
        refusal = await self._commit()
        unrecorded = {each: offset for each, offset in self._uncommitted().items() if each in done}
        if not refusal:
            done -= unrecorded.keys()  # The caller has moved them since.
        elif unrecorded and not self._claims:
            log.warning("%s", refusal)
            self._loss = refusal
            self._unrecorded |= {(p, self.held[p]): (self._committed.get(p), at) for p, at in unrecorded.items()}
        self._release(done & self.held.keys())
        return len(self.held) < count

    async def _take(self, new: Share) -> None:
        if not new:
            self._bounds.note_none_wanted()
            if self._claims:
                self._claims.take({}, {})
            return
        points = await self._membership.resume_points(new)
        new = {each: topic_id for each, topic_id in new.items() if each in points}  # The next step asks for the rest.
        committed = {each: offset for each, offset in points.items() if offset is not None}
        starts = await self._bounds.starts(new, committed)
        if self._claims:
            starts = self._claims.take(new, starts)
        new = {each: topic_id for each, topic_id in new.items() if each in starts}
        for each, topic_id in new.items():
            # Where nobody has committed since we did, our own progress holds, even if the group refused to record it.
            committed_then, progress = self._unrecorded.pop((each, topic_id), (math.nan, 0))
            start = progress if committed_then == committed.get(each) else starts[each]
            self.held[each] = topic_id
            self.inbox.add(each, topic_id, start, self._bounds.end(each, new))
            self.custody.take(each, start)
        self._update_flows(new)
        self._committed |= {each: offset for each, offset in committed.items() if each in new}

    async def _commit(self) -> BrokerError | None:
        """Returns the refusal if the group has moved on."""
        if not (news := self._uncommitted()):
            return None
        self._in_doubt |= news.keys()
        try:
            await self._membership.commit(news, dict(self.held))
        except BrokerError as error:
            if error.code in MOVED_ON:
                message = f"group {self.group} moved on before this member could commit"
                return BrokerError(error.code, f"{message}, so its last records may be read again")
            if not self._subscription.excuses(error):
                raise
        self._committed |= news
        self.custody.note_own_commit(news)
        self._in_doubt.clear()
        return None

    def _uncommitted(self) -> Offsets:
        progress = self._claims.offsets() if self._claims else {} if self.custody.is_on else self.inbox.progress()
        return {each: at for each, at in progress.items() if at != self._committed.get(each) or each in self._in_doubt}

    def _release(self, partitions: set[TopicPartition]) -> None:
        for each in sorted(partitions):
            self.custody.release(each)
            self.inbox.remove(each)
            self._committed.pop(each, None)
            del self.held[each]
            if self._claims:
                del self._claims.held[each]
        self._leaving -= partitions
        self._in_doubt -= partitions

    def _held_of(self, selection: Selection) -> Share:
        return {each: topic_id for each, topic_id in self.held.items() if selection.covers(each)}

    def _update_flows(self, partitions: Collection[TopicPartition]) -> None:
        # A transaction that reads until it has enough could never end if its partitions stood still.
        stopped = () if self._awaits_transaction() else self._leaving
        for each in sorted(partitions):
            self.inbox.set_flowing(each, each not in stopped and each not in self.pauses)

    def _awaits_transaction(self) -> bool:
        is_patient = trio.current_time() - self._leaving_since < self.custody.patience_s
        return is_patient and self.custody.is_owed(self._leaving)

    def _can_let_go(self) -> bool:
        return bool(self._leaving) and self.inbox.in_hand not in self._leaving and not self._awaits_transaction()

    def _is_at_end(self) -> bool:
        return self._bounds.has_end and self.inbox.is_waiting_to_finish and self._wanted.keys() <= self.held.keys()


def _spell(selection: Selection) -> str:
    return " and ".join(f"{name}={value!r}" for name, value in selection._asdict().items() if value is not None)
