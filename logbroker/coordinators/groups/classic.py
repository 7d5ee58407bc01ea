"""Membership under the classic protocol, in which the members' own leader divides the work.

EMPTY      a member joins                              -> PREPARING
PREPARING  all have joined, or their time is up        -> COMPLETING, or EMPTY; either is a new generation
COMPLETING the leader sends the assignments            -> STABLE
COMPLETING or STABLE: a member comes, goes or changes  -> PREPARING

A cooperative rebalance is two of these rounds. Only the members know the difference.
"""

from enum import StrEnum

from msgspec.structs import replace

from logbroker.coordinators.groups.joining import Join
from logbroker.coordinators.groups.limits import MAX_MEMBERS
from logbroker.coordinators.groups.roster import Roster, metadata_for
from logbroker.coordinators.groups.stored import GENERATION_KEY, Generation, Member
from logbroker.coordinators.groups.timeouts import Timeouts
from logbroker.coordinators.machine import Ticket, Turn
from logbroker.wire.codec import MalformedMessage, decode
from logbroker.wire.errors import ErrorCode, KafkaError
from logbroker.wire.messages.consumer_protocol import Subscription
from logbroker.wire.messages.groups import JoinGroupResponse, SyncGroupRequest, SyncGroupResponse


class State(StrEnum):
    EMPTY = "Empty"
    PREPARING = "PreparingRebalance"
    COMPLETING = "CompletingRebalance"
    STABLE = "Stable"


class Classic:
    def __init__(self, stored: Generation | None, now_s: float) -> None:
        self.stored = stored
        stored = stored or Generation(0, "", None, None, (), 0)
        self.state = State.STABLE if stored.members else State.EMPTY
        self.generation = stored.generation
        self.protocol_type = stored.protocol_type
        self.protocol = stored.protocol
        self.leader = stored.leader
        self.members = Roster[Member]()
        self._joining: dict[str, Ticket[JoinGroupResponse]] = {}
        self._syncing: dict[str, Ticket[SyncGroupResponse]] = {}
        self._unsynced: set[str] = set()
        self._pending = Timeouts[str]()  # Ids that were handed out and not yet used.
        self._sessions = Timeouts[str]()  # A member that waits for our reply cannot heartbeat, so it has none.
        self._round = Timeouts[None]()  # For all to join while PREPARING, and after that for all to sync.
        for member in stored.members:
            self.members.put(member)
            self._sessions.start(member.id, now_s, member.session_timeout_ms)
        if stored.members and stored.leader is None:
            self.state = State.PREPARING
            self._start_round(now_s)

    @property
    def stored_ms(self) -> int:
        return self.stored.stored_ms if self.stored else 0

    @property
    def in_use(self) -> bool:
        return bool(self.members or self._pending)

    @property
    def deadline_s(self) -> float:
        return min(self._pending.earliest_s, self._sessions.earliest_s, self._round.earliest_s)

    def join(self, turn: Turn, join: Join) -> JoinGroupResponse | Ticket[JoinGroupResponse]:
        member, old = join.member, self._admit(join)
        if join.is_new and join.confirms_id:
            self._pending.start(member.id, turn.now_s, member.session_timeout_ms)
            return JoinGroupResponse(error_code=ErrorCode.MEMBER_ID_REQUIRED, member_id=member.id)
        self._pending.stop(member.id)
        self.protocol_type = join.protocol_type
        if old is None:
            self.members.put(member)
        elif old.id != member.id:
            if response := self._take_over(turn, old, join):
                return response
        elif old.protocols == member.protocols and self._join_is_repeat(member.id):
            self._heard_from(turn, member.id)
            return self._joined(member.id)
        else:
            self.members.put(replace(member, instance_id=old.instance_id, assignment=old.assignment))
        self._refuse_waits(turn, member.id, ErrorCode.REBALANCE_IN_PROGRESS)
        ticket = self._joining[member.id] = Ticket()
        self._sessions.stop(member.id)
        self._rebalance(turn)
        return ticket

    def sync(self, turn: Turn, request: SyncGroupRequest) -> SyncGroupResponse | Ticket[SyncGroupResponse]:
        member = self.identify(request.member_id, request.group_instance_id, request.generation_id)
        # A group that has just become classic has no protocol yet, though its members were each told one.
        fits = self.protocol is None or request.protocol_name in (None, self.protocol)
        if not fits or request.protocol_type not in (None, self.protocol_type):
            raise KafkaError(ErrorCode.INCONSISTENT_GROUP_PROTOCOL)
        if self.state is State.PREPARING:
            raise KafkaError(ErrorCode.REBALANCE_IN_PROGRESS)
        self._unsynced.discard(member.id)
        if not self._unsynced:
            self._round.stop(None)
        if self.state is State.STABLE:
            self._heard_from(turn, member.id)
            return self._synced(member.id)
        self._refuse_waits(turn, member.id, ErrorCode.REBALANCE_IN_PROGRESS)
        ticket = self._syncing[member.id] = Ticket()
        self._sessions.stop(member.id)
        if member.id == self.leader:
            self._assign(turn, {each.member_id: each.assignment for each in request.assignments})
        return ticket

    def heartbeat(self, turn: Turn, member_id: str, instance_id: str | None, generation: int) -> None:
        self._heard_from(turn, self.identify(member_id, instance_id, generation).id)
        if self.state is State.PREPARING:
            raise KafkaError(ErrorCode.REBALANCE_IN_PROGRESS)

    def leave(self, turn: Turn, leavers: list[tuple[str, str | None]]) -> list[int]:
        """Takes member and instance ids, and gives an error code for each. An instance id alone will do."""
        codes: list[int] = []
        for member_id, instance_id in leavers:
            try:
                if member_id in self._pending:
                    self._pending.stop(member_id)
                else:
                    member = self.members.identify_leaver(member_id, instance_id)
                    self._remove(turn, member.id, ErrorCode.UNKNOWN_MEMBER_ID)
                codes.append(ErrorCode.NONE)
            except KafkaError as error:
                codes.append(error.code)
        if ErrorCode.NONE in codes and self.state is not State.EMPTY:
            self._rebalance(turn)
        return codes

    def admit_commit(self, turn: Turn, member_id: str, instance_id: str | None, generation: int) -> None:
        """Raises unless the sender may commit offsets. A commit counts as a heartbeat."""
        if generation < 0 and self.state is State.EMPTY:
            return
        member = self.identify(member_id, instance_id, generation)
        if self.state is State.COMPLETING:  # It has the new generation, but does not yet know its partitions.
            raise KafkaError(ErrorCode.REBALANCE_IN_PROGRESS)
        self._heard_from(turn, member.id)

    def identify(self, member_id: str, instance_id: str | None, generation: int) -> Member:
        member = self.members.identify(member_id, instance_id)
        if generation != self.generation:
            raise KafkaError(ErrorCode.ILLEGAL_GENERATION)
        return member

    def subscribed_topics(self) -> set[str] | None:
        """The topics that members of the consumer protocol ask for, or None if one cannot be understood."""
        try:
            # Every version of a subscription starts as version 0 does, after the number itself.
            subscriptions = [
                decode(Subscription, 0, False, data, 2) for member in self.members for _, data in member.protocols
            ]
        except MalformedMessage:
            return None
        return {topic for subscription in subscriptions for topic in subscription.topics}

    def dissolve(self, turn: Turn) -> None:
        """Ends this membership. Those who wait are told to join again."""
        for member_id in [*self._joining, *self._syncing]:
            self._refuse_waits(turn, member_id, ErrorCode.REBALANCE_IN_PROGRESS)
        if self.stored:
            turn.records[GENERATION_KEY] = None

    def tick(self, turn: Turn) -> None:
        self._pending.take_expired(turn.now_s)
        gone = set(self._sessions.take_expired(turn.now_s))
        round_over = bool(self._round.take_expired(turn.now_s))
        if round_over and self.state is State.PREPARING:
            # A static member may only be restarting, so it keeps its place for as long as its session lasts.
            gone.update(m.id for m in self.members if m.id not in self._joining and m.instance_id is None)
        elif round_over:
            gone.update(self._unsynced)
        for member_id in sorted(gone):
            self._remove(turn, member_id, ErrorCode.UNKNOWN_MEMBER_ID)
        if round_over and self.state is State.PREPARING:
            self._end_joining(turn)
        elif gone or self.state is State.PREPARING:
            self._rebalance(turn)

    def resume(self, turn: Turn) -> None:
        for timeouts in (self._pending, self._sessions, self._round):
            timeouts.restart_all(turn.now_s)

    def _admit(self, join: Join) -> Member | None:
        """Raises if the join is refused. Returns the member that it renews or replaces, if any."""
        member = join.member
        fits = join.protocol_type == self.protocol_type if self.members else bool(join.protocol_type)
        if not fits or not any(self.members.all_support(name) for name, _ in member.protocols):
            raise KafkaError(ErrorCode.INCONSISTENT_GROUP_PROTOCOL)
        if join.is_new:
            old = self.members.holder_of(member.instance_id)
        elif member.id in self._pending and member.instance_id is None:
            old = None
        else:
            old = self.members.identify(member.id, member.instance_id)
        full = join.is_new and old is None and len(self.members) + len(self._pending) >= MAX_MEMBERS
        if full or not self.members.has_room_for(member, replacing=old):
            raise KafkaError(ErrorCode.GROUP_MAX_SIZE_REACHED)
        return old

    def _join_is_repeat(self, member_id: str) -> bool:
        # A stable group's leader joins again to ask for a rebalance, as when a topic has grown.
        return self.state is State.COMPLETING or (self.state is State.STABLE and member_id != self.leader)

    def _take_over(self, turn: Turn, old: Member, join: Join) -> JoinGroupResponse | None:
        """Puts a restarted static member in its own old place. Returns its reply if that needs no rebalance."""
        member_id, old_leader = join.member.id, self.leader
        self._remove(turn, old.id, ErrorCode.FENCED_INSTANCE_ID)
        self.members.put(replace(join.member, assignment=old.assignment))
        if old.id == old_leader:
            self.leader = member_id
        if self.state is not State.STABLE or self.members.vote() != self.protocol:
            return None
        self._heard_from(turn, member_id)
        self._store(turn)
        response = self._joined(member_id)
        if join.can_skip_assignment:
            return replace(response, skip_assignment=member_id == self.leader)
        # An older client that knew itself the leader would make assignments, and a stable group hands out none.
        return replace(response, leader=old_leader, members=[])

    def _rebalance(self, turn: Turn) -> None:
        if self.state is not State.PREPARING:
            self.state = State.PREPARING
            self._unsynced.clear()
            for member_id in list(self._syncing):
                self._refuse_waits(turn, member_id, ErrorCode.REBALANCE_IN_PROGRESS)
                self._heard_from(turn, member_id)
            self._start_round(turn.now_s)
        if len(self._joining) == len(self.members) and not (self.members and self._pending):
            self._end_joining(turn)

    def _end_joining(self, turn: Turn) -> None:
        if not self.members:
            self.state, self.generation, self.protocol, self.leader = State.EMPTY, self.generation + 1, None, None
            self._round.stop(None)
            self._store(turn)
        elif not self._joining:  # Only absent static members are left, and none of those can lead.
            self._round.start(None, turn.now_s, max(member.session_timeout_ms for member in self.members))
        else:
            self.state, self.generation, self.protocol = State.COMPLETING, self.generation + 1, self.members.vote()
            if self.leader not in self._joining:
                self.leader = next(iter(self._joining))
            joining, self._joining = self._joining, {}
            for member_id, ticket in joining.items():
                turn.answer(ticket, self._joined(member_id))
                self._heard_from(turn, member_id)
            self._unsynced = set(joining)
            self._start_round(turn.now_s)

    def _assign(self, turn: Turn, assignments: dict[str, bytes]) -> None:
        for member in self.members:
            self.members.put(replace(member, assignment=assignments.get(member.id, b"")))
        self.state = State.STABLE
        self._store(turn)
        syncing, self._syncing = self._syncing, {}
        for member_id, ticket in syncing.items():
            turn.answer(ticket, self._synced(member_id))
            self._heard_from(turn, member_id)

    def _start_round(self, now_s: float) -> None:
        self._round.start(None, now_s, max((member.rebalance_timeout_ms for member in self.members), default=0))

    def _heard_from(self, turn: Turn, member_id: str) -> None:
        if member_id not in self._joining and member_id not in self._syncing:
            self._sessions.start(member_id, turn.now_s, self.members[member_id].session_timeout_ms)

    def _remove(self, turn: Turn, member_id: str, code: ErrorCode) -> None:
        self._refuse_waits(turn, member_id, code)
        self._sessions.stop(member_id)
        self._unsynced.discard(member_id)
        self.members.remove(member_id)

    def _refuse_waits(self, turn: Turn, member_id: str, code: ErrorCode) -> None:
        if member_id in self._joining:
            known_as = "" if code == ErrorCode.UNKNOWN_MEMBER_ID else member_id
            turn.answer(self._joining.pop(member_id), JoinGroupResponse(error_code=code, member_id=known_as))
        if member_id in self._syncing:
            turn.answer(self._syncing.pop(member_id), KafkaError(code))

    def _store(self, turn: Turn) -> None:
        turn.records[GENERATION_KEY] = self.stored = Generation(
            self.generation, self.protocol_type, self.protocol, self.leader, tuple(self.members), turn.wall_ms
        )

    def _joined(self, member_id: str) -> JoinGroupResponse:
        members = self.members if member_id == self.leader else ()
        return JoinGroupResponse(
            generation_id=self.generation,
            protocol_type=self.protocol_type,
            protocol_name=self.protocol,
            leader=self.leader or "",
            member_id=member_id,
            members=[JoinGroupResponse.Member(m.id, m.instance_id, metadata_for(m, self.protocol)) for m in members],
        )

    def _synced(self, member_id: str) -> SyncGroupResponse:
        assignment = self.members[member_id].assignment
        return SyncGroupResponse(protocol_type=self.protocol_type, protocol_name=self.protocol, assignment=assignment)
