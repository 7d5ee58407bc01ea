"""Classic members of a group under the consumer protocol.

The broker is their leader, and none waits for another. A join says what the member owns and takes it one step towards
its target, a sync fetches the result, and a heartbeat says when to join again. A member's generation is its epoch.
"""

from msgspec.structs import replace

from logbroker.coordinators.groups.consumer.embedded import as_guest, by_topic_id, read, write_assignment
from logbroker.coordinators.groups.consumer.membership import Consumer
from logbroker.coordinators.groups.joining import CONSUMER_PROTOCOL_TYPE, Join
from logbroker.coordinators.groups.stored import ConsumerMember
from logbroker.coordinators.machine import Turn
from logbroker.wire.codec import MalformedMessage
from logbroker.wire.errors import ErrorCode, KafkaError
from logbroker.wire.messages.consumer_protocol import Subscription
from logbroker.wire.messages.groups import JoinGroupResponse, SyncGroupRequest, SyncGroupResponse


class Guests:
    def __init__(self, host: Consumer) -> None:
        self._host = host
        self._ledger = host.ledger

    def join(self, turn: Turn, join: Join) -> JoinGroupResponse:
        members, joiner = self._host.members, join.member
        # They need a protocol in common for the day that the group is theirs again.
        if join.protocol_type != CONSUMER_PROTOCOL_TYPE or not any(members.all_support(n) for n, _ in joiner.protocols):
            raise KafkaError(ErrorCode.INCONSISTENT_GROUP_PROTOCOL)
        if join.is_new and join.confirms_id:
            return JoinGroupResponse(error_code=ErrorCode.MEMBER_ID_REQUIRED, member_id=joiner.id)
        if joiner.instance_id is None:
            old = members.get(joiner.id)
        else:
            old = (
                members.holder_of(joiner.instance_id)
                if join.is_new
                else members.identify(joiner.id, joiner.instance_id)
            )
        protocol, metadata = joiner.protocols[0]
        try:
            subscription = read(Subscription, metadata)
        except MalformedMessage as error:
            raise KafkaError(ErrorCode.INCONSISTENT_GROUP_PROTOCOL, str(error)) from None
        member = replace(as_guest(joiner, subscription), instance_id=old.instance_id if old else joiner.instance_id)
        self._host.enrol(turn, old, member, by_topic_id(subscription.owned_partitions, self._host.catalog))
        self._host.duties.start(member.id, turn.now_s, member.rebalance_timeout_ms)
        return JoinGroupResponse(
            generation_id=self._ledger.holdings[member.id].epoch,
            protocol_type=CONSUMER_PROTOCOL_TYPE,
            protocol_name=protocol,
            member_id=member.id,
        )

    def sync(self, turn: Turn, request: SyncGroupRequest) -> SyncGroupResponse:
        member = self._identify(request.member_id, request.group_instance_id, request.generation_id)
        fits = request.protocol_type in (None, CONSUMER_PROTOCOL_TYPE)
        # Not only its favourite: a join from before the upgrade was answered with the group's choice.
        if not fits or request.protocol_name not in (None, *dict(member.protocols)):
            raise KafkaError(ErrorCode.INCONSISTENT_GROUP_PROTOCOL)
        holding = self._ledger.holdings[member.id]
        if holding.epoch < self._ledger.epochs.assignment_epoch and not holding.revoking:
            raise self._call_to_join(turn, member)
        self._host.duties.stop(member.id)
        self._host.heard_from(turn.now_s, member)
        assignment = write_assignment(member, holding.assigned, self._host.catalog)
        return SyncGroupResponse(0, ErrorCode.NONE, request.protocol_type, request.protocol_name, assignment)

    def heartbeat(self, turn: Turn, member_id: str, instance_id: str | None, generation: int) -> None:
        member = self._identify(member_id, instance_id, generation)
        self._host.heard_from(turn.now_s, member)
        self._host.planner.advance(turn)
        if self._ledger.can_step(member.id):
            raise self._call_to_join(turn, member)

    def _identify(self, member_id: str, instance_id: str | None, generation: int) -> ConsumerMember:
        member = self._host.members.identify(member_id, instance_id)
        if not member.is_classic:
            raise KafkaError(ErrorCode.UNKNOWN_MEMBER_ID)
        if generation != self._ledger.holdings[member.id].epoch:
            raise KafkaError(ErrorCode.ILLEGAL_GENERATION)
        return member

    def _call_to_join(self, turn: Turn, member: ConsumerMember) -> KafkaError:
        if member.id not in self._host.duties:
            self._host.duties.start(member.id, turn.now_s, member.rebalance_timeout_ms)
        return KafkaError(ErrorCode.REBALANCE_IN_PROGRESS)
