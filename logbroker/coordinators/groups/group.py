"""The machine for one group: the rules that join its membership to its offsets, and the end of its life."""

import math
from collections.abc import Container, Iterable, Mapping

from logbroker.coordinators.groups.classic import Classic, State
from logbroker.coordinators.groups.joining import Join
from logbroker.coordinators.groups.limits import SWEEP_DELAY_S
from logbroker.coordinators.groups.offsets import Offsets, Partition
from logbroker.coordinators.groups.roster import metadata_for
from logbroker.coordinators.groups.stored import GENERATION_KEY, Committed, Generation
from logbroker.coordinators.machine import Key, Stored, Ticket, Turn
from logbroker.wire.errors import ErrorCode, KafkaError
from logbroker.wire.messages.groups import DescribeGroupsResponse, JoinGroupResponse, ListGroupsResponse
from logbroker.wire.schema import Uuid

CONSUMER_PROTOCOL_TYPE = "consumer"


class Group:
    def __init__(self, records: Mapping[Key, Stored], now_s: float) -> None:
        stored = records.get(GENERATION_KEY)
        self.classic = Classic(stored if isinstance(stored, Generation) else None, now_s)
        self.offsets = Offsets(records)
        self.exists = bool(records)
        # Counted from the load, so that members have time to return to a broker that was down for long.
        self._sweep_s = now_s + SWEEP_DELAY_S if records else math.inf

    @property
    def deadline_s(self) -> float:
        return self.classic.deadline_s if self.classic.in_use else self._sweep_s

    def tick(self, turn: Turn) -> None:
        if self.classic.in_use:
            self.classic.tick(turn)
            self._sweep_s = turn.now_s + SWEEP_DELAY_S
        elif self._sweep_s <= turn.now_s:
            self._sweep(turn)

    def resume(self, turn: Turn) -> None:
        self.classic.resume(turn)

    def join(self, turn: Turn, join: Join) -> JoinGroupResponse | Ticket[JoinGroupResponse]:
        if not self.exists and not join.is_new:
            raise KafkaError(ErrorCode.UNKNOWN_MEMBER_ID)
        outcome = self.classic.join(turn, join)
        self.exists = True
        return outcome

    def leave(self, turn: Turn, leavers: list[tuple[str, str | None]]) -> list[int]:
        if self.classic.in_use:
            self._sweep_s = turn.now_s + SWEEP_DELAY_S
        return self.classic.leave(turn, leavers)

    def commit(
        self,
        turn: Turn,
        member_id: str,
        instance_id: str | None,
        generation: int,
        offsets: Mapping[Partition, Committed],
    ) -> None:
        """A commit with no generation needs no membership, and creates the group if need be."""
        if generation >= 0:
            self._must_exist()
        self.classic.admit_commit(turn, member_id, instance_id, generation)
        for (topic_id, index), committed in offsets.items():
            self.offsets.put(turn, topic_id, index, committed)
            self.exists = True
        self._sweep_soon(turn)

    def delete_offsets(self, turn: Turn, topics: Iterable[tuple[str, Uuid, Iterable[int]]]) -> set[str]:
        """Deletes those of each topic's partitions, but not where a member reads the topic. Returns those topics."""
        self._must_exist()
        if self.classic.members and self.classic.protocol_type != CONSUMER_PROTOCOL_TYPE:
            raise KafkaError(ErrorCode.NON_EMPTY_GROUP)
        subscribed = self.classic.members.subscribed_topics()
        refused = set()
        for name, topic_id, indexes in topics:
            if subscribed is None or name in subscribed:
                refused.add(name)
                continue
            for index in indexes:
                self.offsets.delete(turn, topic_id, index)
        self._sweep_soon(turn)
        return refused

    def keep_topics(self, turn: Turn, topic_ids: Container[Uuid]) -> None:
        self.offsets.keep_topics(turn, topic_ids)
        if not self.offsets.by_topic:
            self._sweep_soon(turn)

    def delete(self, turn: Turn) -> None:
        self._must_exist()
        if self.classic.members:
            raise KafkaError(ErrorCode.NON_EMPTY_GROUP)
        self.offsets.keep_topics(turn, ())
        if self.classic.stored:
            turn.records[GENERATION_KEY] = None
        self.classic = Classic(None, turn.now_s)
        self.exists, self._sweep_s = False, math.inf

    def summary(self, group_id: str) -> ListGroupsResponse.Group:
        return ListGroupsResponse.Group(group_id, self.classic.protocol_type, self.classic.state.value, "classic")

    def describe(self, group_id: str) -> DescribeGroupsResponse.Group:
        self._must_exist()
        classic = self.classic
        described = DescribeGroupsResponse.Group(
            group_id=group_id, group_state=classic.state.value, protocol_type=classic.protocol_type
        )
        for member in classic.members:
            host = f"/{member.client_host}"  # As Java prints an address, which is what tools have come to parse.
            shown = DescribeGroupsResponse.Member(member.id, member.instance_id, member.client_id, host)
            shown.member_assignment = member.assignment
            if classic.state is State.STABLE:
                described.protocol_data = classic.protocol or ""
                shown.member_metadata = metadata_for(member, classic.protocol)
            described.members.append(shown)
        return described

    def _must_exist(self) -> None:
        if not self.exists:
            raise KafkaError(ErrorCode.GROUP_ID_NOT_FOUND)

    def _sweep_soon(self, turn: Turn) -> None:
        if self.exists:
            self._sweep_s = min(self._sweep_s, turn.now_s + SWEEP_DELAY_S)

    def _sweep(self, turn: Turn) -> None:
        next_ms = self.offsets.expire(turn, self.classic.stored.stored_ms if self.classic.stored else 0)
        if next_ms is None:
            self.delete(turn)
        else:
            self._sweep_s = turn.now_s + max((next_ms - turn.wall_ms) / 1000, SWEEP_DELAY_S)
