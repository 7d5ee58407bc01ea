"""The Kafka share consumers of one queue. Each reads all partitions of its topics, so none ever waits for another.

Membership only tells a consumer what to fetch, and tools who is there. Jobs and their locks are the queue's.
"""

from collections.abc import Mapping

import msgspec
from msgspec.structs import replace

from logbroker.coordinators.groups.catalog import Catalog
from logbroker.coordinators.groups.consumer.membership import CALM_INTERVAL_MS, MAX_INTERVAL_MS
from logbroker.coordinators.groups.limits import DEFAULT_SESSION_TIMEOUT_MS, MAX_MEMBERS, MAX_SHARE_MEMBER_ID_CHARS
from logbroker.coordinators.groups.stored import ShareMember, member_key
from logbroker.coordinators.groups.timeouts import Timeouts
from logbroker.coordinators.machine import Key, Stored, Turn
from logbroker.wire.errors import ErrorCode, KafkaError
from logbroker.wire.messages.consumer_groups import JOIN_EPOCH, LEAVE_EPOCH, TopicPartitions
from logbroker.wire.messages.share_groups import ShareGroupHeartbeatRequest, ShareGroupHeartbeatResponse


class ShareBeat(msgspec.Struct, frozen=True):
    member_id: str
    epoch: int
    client_id: str
    client_host: str
    rack_id: str | None
    topics: tuple[str, ...] | None


def read_share_beat(request: ShareGroupHeartbeatRequest, client_id: str, client_host: str) -> ShareBeat:
    """Raises KafkaError for a request that no group would take."""
    check_member_id(request.member_id)
    for name, text in (("group", request.group_id), ("member", request.member_id), ("rack", request.rack_id)):
        if text is not None and not text.strip():
            raise KafkaError(ErrorCode.INVALID_REQUEST, f"the {name} id is empty")
    epoch, names = request.member_epoch, request.subscribed_topic_names
    if epoch < LEAVE_EPOCH:
        raise KafkaError(ErrorCode.INVALID_REQUEST, f"there is no member epoch {epoch}")
    if epoch == JOIN_EPOCH and not names:
        raise KafkaError(ErrorCode.INVALID_REQUEST, "a member that joins must give its topics")
    topics = None if names is None else tuple(sorted(set(names)))
    return ShareBeat(request.member_id, epoch, client_id, client_host, request.rack_id, topics)


def check_member_id(member_id: str | None) -> str:
    if not member_id or len(member_id) > MAX_SHARE_MEMBER_ID_CHARS:
        raise KafkaError(ErrorCode.INVALID_REQUEST, f"a member id has 1 to {MAX_SHARE_MEMBER_ID_CHARS} characters")
    return member_id


class Share:
    def __init__(self, records: Mapping[Key, Stored], now_s: float, catalog: Catalog) -> None:
        self.catalog = catalog
        self.members = {each.id: each for each in records.values() if isinstance(each, ShareMember)}
        self._sessions = Timeouts[str]()
        for member_id in self.members:
            self._sessions.start(member_id, now_s, DEFAULT_SESSION_TIMEOUT_MS)

    @property
    def deadline_s(self) -> float:
        return self._sessions.earliest_s

    def admit(self, beat: ShareBeat) -> tuple[str, ...]:
        """The topics that the member would have after this heartbeat. Raises KafkaError if it would be refused."""
        member = self.members.get(beat.member_id)
        if beat.epoch == JOIN_EPOCH:
            if member is None and len(self.members) >= MAX_MEMBERS:
                raise KafkaError(ErrorCode.GROUP_MAX_SIZE_REACHED, f"a group has at most {MAX_MEMBERS} members")
            return beat.topics or ()
        if member is None:
            raise KafkaError(ErrorCode.UNKNOWN_MEMBER_ID)
        if beat.epoch == LEAVE_EPOCH:
            return ()
        if beat.epoch not in (member.epoch, member.previous_epoch):
            message = f"the member's epoch is {member.epoch}, not {beat.epoch}: join again"
            raise KafkaError(ErrorCode.FENCED_MEMBER_EPOCH, message)
        return member.topics if beat.topics is None else beat.topics

    def beat(self, turn: Turn, beat: ShareBeat) -> ShareGroupHeartbeatResponse:
        topics = self.admit(beat)
        if beat.epoch == LEAVE_EPOCH:
            self._remove(turn, beat.member_id)
            return ShareGroupHeartbeatResponse(member_id=beat.member_id, member_epoch=LEAVE_EPOCH)
        old = self.members.get(beat.member_id)
        assigned = {topic.id: topic.partitions for name in topics if (topic := self.catalog.by_name.get(name))}
        member = replace(
            old or ShareMember(beat.member_id, "", "", (), {}, epoch=1, previous_epoch=JOIN_EPOCH),
            client_id=beat.client_id,
            client_host=beat.client_host,
            rack_id=beat.rack_id or (old.rack_id if old else None),
            topics=topics,
            assigned=assigned,
        )
        if old and old.assigned != assigned:
            member = replace(member, epoch=old.epoch + 1, previous_epoch=beat.epoch)
        if member != old:
            turn.records[member_key(ShareMember, member.id)] = self.members[member.id] = member
        self._sessions.start(member.id, turn.now_s, DEFAULT_SESSION_TIMEOUT_MS)
        interval_ms = min(max(CALM_INTERVAL_MS, len(self.members)), MAX_INTERVAL_MS)
        response = ShareGroupHeartbeatResponse(0, 0, None, member.id, member.epoch, interval_ms)
        if beat.epoch != member.epoch or beat.topics is not None:
            partitions = [TopicPartitions(topic_id, list(range(count))) for topic_id, count in assigned.items()]
            response.assignment = ShareGroupHeartbeatResponse.Assignment(partitions)
        return response

    def must_be_empty(self) -> None:
        if self.members:
            raise KafkaError(ErrorCode.NON_EMPTY_GROUP, f"the share group still has members ({len(self.members)})")

    def tick(self, turn: Turn) -> None:
        for member_id in self._sessions.take_expired(turn.now_s):
            self._remove(turn, member_id)

    def resume(self, turn: Turn) -> None:
        self._sessions.restart_all(turn.now_s)

    def _remove(self, turn: Turn, member_id: str) -> None:
        del self.members[member_id]
        self._sessions.stop(member_id)
        turn.records[member_key(ShareMember, member_id)] = None
