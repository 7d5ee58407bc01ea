"""Who may join, stay and commit under the consumer protocol. A member's one request is the heartbeat.

epoch 0     joins, or joins again having given up everything
epoch n     stays; n is its epoch, or the one before if it missed a reply
epoch -1    leaves
epoch -2    a static member stops, and its place is kept for as long as its session lasts
"""

from collections.abc import Iterable, Mapping, Set
from enum import StrEnum

from logbroker.coordinators.groups.catalog import Catalog
from logbroker.coordinators.groups.consumer.beats import Beat
from logbroker.coordinators.groups.consumer.ledger import Ledger, flat
from logbroker.coordinators.groups.consumer.planning import Planner, chosen_assignor
from logbroker.coordinators.groups.limits import MAX_MEMBERS, MAX_MEMBERS_BYTES, MAX_PATTERNS
from logbroker.coordinators.groups.offsets import Partition
from logbroker.coordinators.groups.stored import ConsumerMember
from logbroker.coordinators.groups.timeouts import Timeouts
from logbroker.coordinators.machine import Key, Stored, Turn
from logbroker.wire.errors import ErrorCode, KafkaError
from logbroker.wire.messages.consumer_groups import (
    JOIN_EPOCH,
    STATIC_LEAVE_EPOCH,
    ConsumerGroupHeartbeatResponse,
    TopicPartitions,
)

QUICK_INTERVAL_MS = 100
CALM_INTERVAL_MS = 1_000
MAX_INTERVAL_MS = 5_000
_COMMIT_BY_EPOCH_SINCE = 9


class State(StrEnum):
    EMPTY = "Empty"
    ASSIGNING = "Assigning"
    RECONCILING = "Reconciling"
    STABLE = "Stable"


class Consumer:
    def __init__(self, records: Mapping[Key, Stored], now_s: float, catalog: Catalog) -> None:
        self.catalog = catalog
        self.ledger = Ledger(records)
        self.members = self.ledger.members
        self.planner = Planner(self.ledger, catalog)
        self.duties = Timeouts[str]()
        """For a member to let go of partitions, or for a classic one to join or sync."""
        self._sessions = Timeouts[str]()
        for member in self.members:
            self.heard_from(now_s, member)
            if self.ledger.holdings[member.id].revoking:
                self.duties.start(member.id, now_s, member.rebalance_timeout_ms)

    @property
    def state(self) -> State:
        if not self.members:
            return State.EMPTY
        if self.ledger.assigning:
            return State.ASSIGNING
        return State.RECONCILING if self.ledger.unsettled else State.STABLE

    @property
    def in_use(self) -> bool:
        return bool(self.members)

    @property
    def stored_ms(self) -> int:
        return self.ledger.epochs.stored_ms

    @property
    def deadline_s(self) -> float:
        return min(self._sessions.earliest_s, self.duties.earliest_s, self.planner.deadline_s)

    def beat(self, turn: Turn, beat: Beat) -> ConsumerGroupHeartbeatResponse:
        if beat.epoch < JOIN_EPOCH:
            return self._depart(turn, beat)
        old = self._joiner(beat) if beat.epoch == JOIN_EPOCH else self._stayer(beat)
        before = self.ledger.holdings[old.id] if old else None
        member = beat.applied_to(old)
        self.enrol(turn, old, member, beat.owned)
        holding = self.ledger.holdings[member.id]
        if not holding.revoking:
            self.duties.stop(member.id)
        elif holding is not before:
            self.duties.start(member.id, turn.now_s, member.rebalance_timeout_ms)
        response = ConsumerGroupHeartbeatResponse(
            member_id=member.id, member_epoch=holding.epoch, heartbeat_interval_ms=self._interval_ms(member)
        )
        if beat.is_full or before is None or (holding is not before and holding.assigned != before.assigned):
            topics = [TopicPartitions(topic_id, list(indexes)) for topic_id, indexes in holding.assigned.items()]
            response.assignment = ConsumerGroupHeartbeatResponse.Assignment(topics)
        return response

    def enrol(self, turn: Turn, old: ConsumerMember | None, new: ConsumerMember, owned: Set[Partition] | None) -> None:
        """Takes in a member of either protocol in place of `old`, and moves it on. If it raises, nothing changed."""
        if new != old:
            self._check_room(old, new)
            votes_anew = new.assignor != (old.assignor if old else None)
            assignor = chosen_assignor(self.members) if votes_anew else None
            if old and old.id != new.id:
                self._forget(old.id)
                self.planner.abandon()
                self.ledger.hand_over(turn, old.id, new)
            self.ledger.put(turn, new)
            subscribes_anew = (new.topics, new.pattern) != ((old.topics, old.pattern) if old else ((), ""))
            subscribes_anew |= bool(old and new.pattern and new.user != old.user)
            if subscribes_anew or (votes_anew and assignor != chosen_assignor(self.members)):
                self.ledger.raise_epoch(turn)
        self.heard_from(turn.now_s, new)
        self.planner.advance(turn)
        self.ledger.reconcile(turn, new.id, owned)

    def heard_from(self, now_s: float, member: ConsumerMember) -> None:
        self._sessions.start(member.id, now_s, member.session_timeout_ms)

    def leave(self, turn: Turn, leavers: list[tuple[str, str | None]]) -> list[int]:
        """As `Classic.leave`. Admin tools remove members of either protocol this way."""
        codes: list[int] = []
        gone = set()
        for member_id, instance_id in leavers:
            try:
                gone.add(self.members.identify_leaver(member_id, instance_id).id)
                codes.append(ErrorCode.NONE)
            except KafkaError as error:
                codes.append(error.code)
        self._remove(turn, gone)
        return codes

    def admit_commit(self, member_id: str, epoch: int, version: int | None, partitions: Iterable[Partition]) -> None:
        """Raises unless the sender may commit. An older epoch will do for partitions that it has held since then.

        `version` is OffsetCommit's, and None in a transaction.
        """
        if epoch < 0 and not self.members:
            return
        member = self.members.identify(member_id, None)
        if version is not None and version < _COMMIT_BY_EPOCH_SINCE and not member.is_classic:
            raise KafkaError(ErrorCode.UNSUPPORTED_VERSION)
        holding = self.ledger.holdings[member_id]
        if epoch > holding.epoch:
            raise _wrong_epoch(member)
        if epoch < holding.epoch:
            for topic_id, index in partitions:
                since = holding.assigned.get(topic_id, {}).get(index, holding.revoking.get(topic_id, {}).get(index))
                if since is None or epoch < since:
                    raise _wrong_epoch(member)

    def admit_fetch(self, member_id: str | None, epoch: int) -> None:
        if member_id is not None or epoch >= 0:
            member = self.members.identify(member_id or "", None)
            if epoch != self.ledger.holdings[member.id].epoch:
                raise _wrong_epoch(member)

    def subscribed_topics(self) -> set[str]:
        """Those that a pattern matches show in the targets."""
        ids = {topic_id for member in self.members for topic_id in self.ledger.target(member.id)}
        matched = {topic.name for topic_id in ids if (topic := self.catalog.by_id.get(topic_id))}
        return matched.union(*(member.topics for member in self.members))

    def tick(self, turn: Turn) -> None:
        self._remove(turn, {*self._sessions.take_expired(turn.now_s), *self.duties.take_expired(turn.now_s)})
        if self.planner.deadline_s <= turn.now_s:
            self.planner.advance(turn)

    def resume(self, turn: Turn) -> None:
        self._sessions.restart_all(turn.now_s)
        self.duties.restart_all(turn.now_s)

    def _joiner(self, beat: Beat) -> ConsumerMember | None:
        """The member that a join renews or replaces, if any."""
        holder = self.members.holder_of(beat.instance_id)
        if holder is None or holder.id == beat.member_id:
            return self.members.get(beat.member_id)
        # A classic member never says that it has stopped.
        if not holder.is_classic and self.ledger.holdings[holder.id].epoch != STATIC_LEAVE_EPOCH:
            message = f"member {holder.id!r} has the instance id {beat.instance_id!r}, and has not left"
            raise KafkaError(ErrorCode.UNRELEASED_INSTANCE_ID, message)
        return holder

    def _stayer(self, beat: Beat) -> ConsumerMember:
        member = self.members.identify(beat.member_id, beat.instance_id)
        holding = self.ledger.holdings[member.id]
        if beat.epoch != holding.epoch:
            missed_reply = beat.epoch == holding.previous_epoch < holding.epoch
            if not missed_reply or beat.owned is None or not beat.owned <= flat(holding.assigned):
                message = f"the member's epoch is {holding.epoch}, not {beat.epoch}: give up all partitions and rejoin"
                raise KafkaError(ErrorCode.FENCED_MEMBER_EPOCH, message)
        return member

    def _depart(self, turn: Turn, beat: Beat) -> ConsumerGroupHeartbeatResponse:
        member = self.members.identify(beat.member_id, beat.instance_id)
        if beat.epoch == STATIC_LEAVE_EPOCH and not member.is_classic:
            self.duties.stop(member.id)
            self.ledger.set_aside(turn, member.id)
        else:
            self._remove(turn, {member.id})
        return ConsumerGroupHeartbeatResponse(member_id=member.id, member_epoch=beat.epoch)

    def _check_room(self, old: ConsumerMember | None, new: ConsumerMember) -> None:
        if old and old.id != new.id and self.members.get(new.id):
            raise KafkaError(ErrorCode.INVALID_REQUEST, f"the member id {new.id!r} belongs to another instance")
        if (old is None and len(self.members) >= MAX_MEMBERS) or not self.members.has_room_for(new, replacing=old):
            limit = f"a group has at most {MAX_MEMBERS} members, with {MAX_MEMBERS_BYTES} bytes of ids and topics"
            raise KafkaError(ErrorCode.GROUP_MAX_SIZE_REACHED, limit)
        if new.pattern and new.pattern != (old.pattern if old else ""):
            patterns = {member.pattern for member in self.members if member.pattern and member is not old}
            if len(patterns | {new.pattern}) > MAX_PATTERNS:
                message = f"the members of a group may have {MAX_PATTERNS} different patterns at most"
                raise KafkaError(ErrorCode.GROUP_MAX_SIZE_REACHED, message)

    def _remove(self, turn: Turn, member_ids: Set[str]) -> None:
        for member_id in sorted(member_ids):
            self._forget(member_id)
            self.ledger.remove(turn, member_id)
        if member_ids:
            self.ledger.raise_epoch(turn)
        if not self.members:
            self.planner.abandon()

    def _forget(self, member_id: str) -> None:
        self._sessions.stop(member_id)
        self.duties.stop(member_id)

    def _interval_ms(self, member: ConsumerMember) -> int:
        # A millisecond for each member keeps a large group to about a thousand heartbeats a second.
        wanted_ms = max(CALM_INTERVAL_MS if self.state is State.STABLE else QUICK_INTERVAL_MS, len(self.members))
        return min(wanted_ms, MAX_INTERVAL_MS, member.session_timeout_ms // 3)


def _wrong_epoch(member: ConsumerMember) -> KafkaError:
    return KafkaError(ErrorCode.ILLEGAL_GENERATION if member.is_classic else ErrorCode.STALE_MEMBER_EPOCH)
