"""Decides when this broker proposes a change to a partition's state. `rules` says what each change is.

There is no controller: a leader keeps its own in-sync set, and a follower proposes itself.
"""

import logging
import math
from collections import Counter

import trio

from logbroker.metadata import settings
from logbroker.metadata.cluster import Cluster
from logbroker.metadata.membership import Membership
from logbroker.metadata.model import NOBODY, PartitionState, partition_key
from logbroker.metadata.store import StoreError
from logbroker.replication import rules
from logbroker.replication.leader import Leader
from logbroker.replication.peers import Liveness
from logbroker.replication.replica import Replica
from logbroker.replication.replicas import Replicas

logger = logging.getLogger(__name__)

TICK_S = 0.25
STAGGER_S = 0.3
PREFERRED_AFTER_S = 5
_PAUSE_S = 1
"""A tick this late means that we were not listening, so nobody is to blame for what we did not hear."""
_REJOIN_GRACE_S = 4
_DRAIN_S = 0.5
_HANDOVER_RETRY_S = 10

Proposal = tuple[PartitionState, str]
"""The new state, and the words for it in the log."""


class Steward:
    def __init__(self, cluster: Cluster, replicas: Replicas, membership: Membership) -> None:
        self._cluster = cluster
        self._replicas = replicas
        self._membership = membership
        self._attention = replicas.attention
        self._me = cluster.node_id
        self._now = self._listening_since = self._ticked_at = trio.current_time()
        self._live = Liveness(frozenset(), frozenset(), frozenset())
        self._store_failed_at_revision: int | None = None

    def has_duties(self) -> bool:
        """Whether stopping now would make writes wait for an election or for a smaller in-sync set."""
        others = self._live.available - self._live.silent - {self._me}
        states = (replica.state for replica in self._replicas.hosted.values())
        return any(
            others.intersection(state.in_sync) if state.leader == self._me else state.leader in others
            for state in states
            if self._me in state.in_sync
        )

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._tick)
            while True:
                await self._attention.woken.wait()
                self._attention.woken = trio.Event()
                self._look_around()
                replicas, self._attention.urgent = self._attention.urgent, {}
                await self._propose({replica: plan for replica in replicas if (plan := self._plan(replica))})

    async def _tick(self) -> None:
        while True:
            if len(self._cluster.nodes) < 2 and not self._attention.watched:
                self._ticked_at = math.inf
                await self._cluster.changed()  # A broker that is alone has nobody to time.
            await trio.sleep(TICK_S)
            self._look_around()
            self._ticked_at = self._now
            if self._attention.watched:
                self._attention.urgent |= self._attention.watched
                self._attention.watched = {}
                self._attention.wake()

    def _look_around(self) -> None:
        self._now = trio.current_time()
        if self._now - self._ticked_at > _PAUSE_S:
            self._listening_since = self._now
        if (live := self._replicas.peers.liveness(self._listening_since)) != self._live:
            for node in sorted(live.silent - self._live.silent):
                logger.warning("broker %d is not answering", node, extra={"broker": node})
            self._live = live
            self._attention.urgent |= dict.fromkeys(self._replicas.hosted.values())
            self._attention.wake()

    async def _propose(self, plans: dict[Replica, Proposal]) -> None:
        if not plans:
            return
        by_key = {partition_key(*replica.partition): (replica, *plan) for replica, plan in plans.items()}
        for replica in plans:
            self._attention.soon(replica)
        try:
            stored = await self._cluster.propose({key: state for key, (_, state, _) in by_key.items()})
        except StoreError as error:
            if self._store_failed_at_revision != self._cluster.revision:
                logger.warning("the metadata store is away, so leaders and in-sync sets stay as they are: %s", error)
            self._store_failed_at_revision = self._cluster.revision
            await trio.sleep(TICK_S)
            return
        examples = {by_key[key][2]: by_key[key][0] for key in stored}
        for words, count in Counter(by_key[key][2] for key in stored).items():
            example, more = examples[words], f" and {count - 1} more" if count > 1 else ""
            logger.info("%s%s: %s", example.title, more, words, extra=example.facts | {"count": count})

    def _store_is_just_back(self) -> bool:
        """If our own entry has lapsed, others' may have for the same reason, and need a moment to return."""
        return self._me not in self._cluster.brokers or self._now < self._membership.rejoined_at + _REJOIN_GRACE_S

    def _plan(self, replica: Replica) -> Proposal | None:
        state = replica.state
        if replica.log.failure and len(state.replicas) > 1:
            if self._me not in state.in_sync:
                return None
            whole = replica.log.settings.sync_always
            changed = rules.step_aside(state, self._me, replica.minimum) if whole else rules.doubt(state, self._me)
            return changed, "stepping aside, as its log has failed"
        if replica.leader is None:
            return self._plan_as_follower(replica)
        return None if replica.leader.closed else self._plan_as_leader(replica, replica.leader)

    def _plan_as_leader(self, replica: Replica, leader: Leader) -> Proposal | None:
        state = replica.state
        available = self._live.available
        if self._store_is_just_back():
            available |= set(state.in_sync) - self._cluster.brokers.keys()
            self._attention.soon(replica)
        members = leader.review_followers(available, self._now, self._listening_since)
        if any(progress.is_behind for progress in leader.followers.counted) or leader.own_progress.is_behind:
            self._attention.soon(replica)
        changed = rules.with_in_sync(state, members, replica.minimum)
        if changed != state or leader.followers.proposal_is_open:
            return changed, f"the in-sync set is {list(changed.in_sync)}"
        if self._disk_is_in_the_way(leader):
            return rules.step_aside(state, self._me, replica.minimum), "stepping aside, as its disk is full or slow"
        ready = rules.move_is_ready(state, replica.min_in_sync_setting)
        if ready and self._me not in state.removing:
            return rules.finish_move(state), f"moved to brokers {list(state.target)}"
        successor = self._successor(replica, leader, must_go=ready or self._cluster.this_broker.stopping)
        if successor is None:
            return None
        self._attention.soon(replica)
        if leader.handover_began is None or self._now - leader.handover_began > _HANDOVER_RETRY_S:
            if self._store_failed_at_revision == self._cluster.revision:
                return None  # It would only pause the writes.
            leader.handover_began = self._now
        if leader.high_watermark < leader.log_end_offset and self._now - leader.handover_began < _DRAIN_S:
            return None
        return rules.hand_over(state, self._cluster.brokers[successor]), f"handed over to broker {successor}"

    def _disk_is_in_the_way(self, leader: Leader) -> bool:
        # Not at once, or brokers that are all full would pass the partition round without end.
        full = leader.cannot_write and self._now - leader.began > _HANDOVER_RETRY_S
        slow = leader.own_progress.lags(self._now, self._listening_since)
        fit = [node for node in leader.state.in_sync if node != self._me and leader.followers.progress[node].keeps_up]
        return (full or slow) and bool(fit)

    def _successor(self, replica: Replica, leader: Leader, must_go: bool) -> int | None:
        state, progress = replica.state, leader.followers.progress
        reachable = self._live.available - self._live.silent
        fit = [node for node in state.replicas if node in progress and node in state.in_sync and node in reachable]
        fit.sort(key=lambda node: not progress[node].keeps_up)
        if state.successor in fit:
            return state.successor
        if must_go:
            return next((node for node in fit if node in state.target or self._me in state.target), None)
        preferred = state.replicas[0]
        if preferred not in fit or settings.layers(self._cluster).value(settings.AUTO_LEADER_REBALANCE) == "false":
            return None
        self._attention.soon(replica)
        settled = self._now - progress[preferred].in_sync_since >= PREFERRED_AFTER_S
        return preferred if settled and progress[preferred].keeps_up else None

    def _plan_as_follower(self, replica: Replica) -> Proposal | None:
        state, live, me = replica.state, self._live, self._cluster.this_broker
        gone = state.leader not in live.running or self._cluster.leader_of(state) is None
        if not gone and state.leader not in live.silent:
            replica.leaderless_since = None
            return None
        self._attention.soon(replica)
        if me.stopping or self._cluster.brokers.get(me.id) != me or replica.log.failure:
            return None
        if state.leader not in (*self._cluster.brokers, NOBODY) and self._store_is_just_back():
            return None
        if replica.leaderless_since is None:
            replica.leaderless_since = self._now
        reachable = live.available - live.silent
        rivals = [node for node in state.candidates if node in reachable and node != me.id]
        if not rules.may_lead(state, me.id):
            return None if rivals or not gone else self._plan_without_candidate(replica)
        # A leader that merely seems silent may be fine, and we the ones who are cut off.
        allies = [node for node in state.replicas if node != me.id and self._replicas.peers.answers_promptly(node)]
        if not gone and 1 + len(allies) < max(replica.minimum, min(2, len(state.replicas) - 1)):
            return None
        order = [node for node in state.candidates if node in rivals or node == me.id]
        rank = order.index(me.id) if me.id in order and not replica.damage else len(order)
        if self._now - replica.leaderless_since < STAGGER_S * rank:
            return None
        return rules.elect(state, me, live.available, replica.minimum), "elected this broker"

    def _plan_without_candidate(self, replica: Replica) -> Proposal | None:
        state = replica.state
        if state.leader != NOBODY:
            return rules.vacate(state), "offline, as no replica with every committed record is running"
        if state.ends.get(self._me) != (end := replica.end_for_election):
            return rules.report_end(state, self._me, end), "offline; recorded how far this copy goes"
        if rules.leads_after_power_cut(state, self._live.running) == self._me:
            words = (
                "elected this broker for its longest log; records that were not synced before the power cut are lost"
            )
            return rules.elect_with_loss(state, self._cluster.this_broker), words
        return None
