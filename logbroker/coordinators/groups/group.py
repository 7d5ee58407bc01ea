"""The machine for one group: which protocol it follows, what that means for its offsets, and the end of its life."""

import math
from collections.abc import Container, Iterable, Mapping

from msgspec.structs import replace

from logbroker.coordinators.groups.catalog import Catalog
from logbroker.coordinators.groups.classic import Classic
from logbroker.coordinators.groups.consumer.beats import Beat
from logbroker.coordinators.groups.consumer.guests import Guests
from logbroker.coordinators.groups.consumer.membership import Consumer
from logbroker.coordinators.groups.consumer.migration import can_downgrade, downgrade, upgraded
from logbroker.coordinators.groups.joining import CONSUMER_PROTOCOL_TYPE, Join
from logbroker.coordinators.groups.limits import SWEEP_DELAY_S
from logbroker.coordinators.groups.offsets import Offsets, Partition
from logbroker.coordinators.groups.pending import PendingOffsets
from logbroker.coordinators.groups.share import Share, ShareBeat
from logbroker.coordinators.groups.stored import EPOCHS_KEY, GENERATION_KEY, Committed, Generation
from logbroker.coordinators.machine import Key, Stored, Ticket, Turn
from logbroker.wire.errors import ErrorCode, KafkaError
from logbroker.wire.markers import Marker
from logbroker.wire.messages.consumer_groups import JOIN_EPOCH, ConsumerGroupHeartbeatResponse
from logbroker.wire.messages.groups import JoinGroupResponse
from logbroker.wire.messages.share_groups import ShareGroupHeartbeatResponse
from logbroker.wire.schema import Uuid


class Group:
    def __init__(self, records: Mapping[Key, Stored], now_s: float, catalog: Catalog) -> None:
        self.membership: Classic | Consumer
        if EPOCHS_KEY in records:
            self.membership = Consumer(records, now_s, catalog)
        else:
            stored = records.get(GENERATION_KEY)
            self.membership = Classic(stored if isinstance(stored, Generation) else None, now_s)
        self.offsets = Offsets(records)
        self.pending = PendingOffsets(records)
        self.share = Share(records, now_s, catalog)
        """While this has members, the rest is blank."""
        self.is_consumer_group = bool(records) and not self.share.members
        self._catalog = catalog
        # Counted from the load, so that members have time to return to a broker that was down for long.
        self._sweep_s = now_s + SWEEP_DELAY_S if self.is_consumer_group else math.inf

    @property
    def exists(self) -> bool:
        return self.is_consumer_group or bool(self.share.members)

    @property
    def classic(self) -> Classic | Guests:
        """What answers the syncs and heartbeats of classic members."""
        return self.membership if isinstance(self.membership, Classic) else Guests(self.membership)

    @property
    def deadline_s(self) -> float:
        return min(self.membership.deadline_s if self.membership.in_use else self._sweep_s, self.share.deadline_s)

    def tick(self, turn: Turn) -> None:
        self.share.tick(turn)
        if self.membership.in_use:
            self.membership.tick(turn)
            self._members_changed(turn)
        elif self._sweep_s <= turn.now_s:
            self._sweep(turn)

    def resume(self, turn: Turn) -> None:
        self.membership.resume(turn)
        self.share.resume(turn)

    def join(self, turn: Turn, join: Join) -> JoinGroupResponse | Ticket[JoinGroupResponse]:
        if not self.is_consumer_group and not join.is_new:
            raise KafkaError(ErrorCode.UNKNOWN_MEMBER_ID)
        if isinstance(self.membership, Consumer) and not self.membership.members:
            classic = Classic(Generation(0, "", None, None, (), turn.wall_ms), turn.now_s)
            outcome = classic.join(turn, join)
            turn.records |= {EPOCHS_KEY: None, GENERATION_KEY: classic.stored}
            self.membership = classic
        else:
            outcome = self.classic.join(turn, join)
        self._members_changed(turn)
        return outcome

    def beat(self, turn: Turn, beat: Beat) -> ConsumerGroupHeartbeatResponse:
        if isinstance(self.membership, Consumer):
            response = self.membership.beat(turn, beat)
        elif beat.epoch == JOIN_EPOCH:
            response = self._upgrade(turn, self.membership, beat)
        else:
            raise KafkaError(ErrorCode.GROUP_ID_NOT_FOUND, "no group of this name follows the consumer protocol")
        self._members_changed(turn)
        return response

    def share_beat(self, turn: Turn, beat: ShareBeat) -> ShareGroupHeartbeatResponse:
        self.must_not_be_consumer_group()
        return self.share.beat(turn, beat)

    def leave(self, turn: Turn, leavers: list[tuple[str, str | None]]) -> list[int]:
        was_in_use = self.membership.in_use
        codes = self.membership.leave(turn, leavers)
        if was_in_use:
            self._members_changed(turn)
        return codes

    def commit(
        self,
        turn: Turn,
        member_id: str,
        instance_id: str | None,
        generation: int,
        offsets: Mapping[Partition, Committed],
        version: int,
    ) -> None:
        """A commit with no generation needs no membership, and creates the group if need be."""
        if generation >= 0:
            self.must_exist()
        if isinstance(self.membership, Classic):
            self.membership.admit_commit(turn, member_id, instance_id, generation)
        else:
            self.membership.admit_commit(member_id, generation, version, offsets)
        for (topic_id, index), committed in offsets.items():
            self.offsets.put(turn, topic_id, index, committed)
            self.pending.supersede(turn, (topic_id, index))
            self.is_consumer_group = True
        self._sweep_soon(turn)

    def commit_in_transaction(
        self,
        turn: Turn,
        member_id: str,
        instance_id: str | None,
        generation: int,
        offsets: Mapping[Partition, Committed],
        producer_id: int,
        serial: int,
    ) -> None:
        """A producer that names no member is fenced by its own epoch alone."""
        if generation >= 0:
            self.must_exist()
        if generation >= 0 or (self.membership.in_use and (member_id or instance_id is not None)):
            if isinstance(self.membership, Classic):
                self.membership.identify(member_id, instance_id, generation)
            else:
                self.membership.admit_commit(member_id, generation, None, offsets)
        for partition, position in offsets.items():
            self.pending.put(turn, partition, producer_id, serial, position)
            self.is_consumer_group = True
        self._sweep_soon(turn)

    def end_transaction(self, turn: Turn, marker: Marker) -> None:
        for partition, position in self.pending.end(turn, marker).items():
            self.offsets.put(turn, *partition, replace(position, committed_ms=turn.wall_ms))
        self._sweep_soon(turn)

    def fetch(self, member_id: str | None, epoch: int) -> Mapping[Uuid, Mapping[int, Committed]]:
        if isinstance(self.membership, Consumer):
            self.membership.admit_fetch(member_id, epoch)
        return self.offsets.by_topic

    def delete_offsets(self, turn: Turn, topics: Iterable[tuple[str, Uuid, Iterable[int]]]) -> set[str]:
        """Deletes those of each topic's partitions, but not where a member reads the topic. Returns those topics."""
        self.must_exist()
        membership = self.membership
        if (
            isinstance(membership, Classic)
            and membership.members
            and membership.protocol_type != CONSUMER_PROTOCOL_TYPE
        ):
            raise KafkaError(ErrorCode.NON_EMPTY_GROUP)
        subscribed = membership.subscribed_topics()
        refused = set()
        for name, topic_id, indexes in topics:
            if subscribed is None or name in subscribed:
                refused.add(name)
                continue
            for index in indexes:
                self.offsets.delete(turn, topic_id, index)
                self.pending.supersede(turn, (topic_id, index))
        self._sweep_soon(turn)
        return refused

    def keep_topics(self, turn: Turn, topic_ids: Container[Uuid]) -> None:
        self.offsets.keep_topics(turn, topic_ids)
        self.pending.keep_topics(turn, topic_ids)
        if not self.offsets.by_topic:
            self._sweep_soon(turn)

    def delete(self, turn: Turn) -> None:
        self.share.must_be_empty()
        self.must_exist()
        if self.membership.members:
            raise KafkaError(ErrorCode.NON_EMPTY_GROUP)
        self.offsets.keep_topics(turn, ())
        self.pending.keep_topics(turn, ())
        if isinstance(self.membership, Classic):
            self.membership.dissolve(turn)
        else:
            turn.records[EPOCHS_KEY] = None
        self.membership = Classic(None, turn.now_s)
        self.is_consumer_group, self._sweep_s = False, math.inf

    def must_exist(self) -> None:
        if not self.is_consumer_group:
            raise KafkaError(ErrorCode.GROUP_ID_NOT_FOUND, "there is no such consumer group")

    def must_not_be_consumer_group(self) -> None:
        if self.is_consumer_group:
            raise KafkaError(ErrorCode.GROUP_ID_NOT_FOUND, "a consumer group has this name, so no share group can")

    def _upgrade(self, turn: Turn, classic: Classic, beat: Beat) -> ConsumerGroupHeartbeatResponse:
        records = upgraded(classic, self._catalog, turn.wall_ms)
        consumer = Consumer(records, turn.now_s, self._catalog)
        trial = Turn(turn.now_s, turn.wall_ms, dict(records))  # A refused join must leave the group as it was.
        response = consumer.beat(trial, beat)
        classic.dissolve(turn)
        turn.records |= {key: value for key, value in trial.records.items() if value is not None}
        self.membership = consumer
        return response

    def _members_changed(self, turn: Turn) -> None:
        self.is_consumer_group, self._sweep_s = True, turn.now_s + SWEEP_DELAY_S
        if isinstance(self.membership, Consumer) and can_downgrade(self.membership):
            turn.records[GENERATION_KEY] = generation = downgrade(turn, self.membership)
            self.membership = Classic(generation, turn.now_s)

    def _sweep_soon(self, turn: Turn) -> None:
        if self.is_consumer_group:
            self._sweep_s = min(self._sweep_s, turn.now_s + SWEEP_DELAY_S)

    def _sweep(self, turn: Turn) -> None:
        next_ms = self.offsets.expire(turn, self.membership.stored_ms)
        if self.pending.by_partition:
            self._sweep_s = turn.now_s + SWEEP_DELAY_S
        elif next_ms is None:
            self.delete(turn)
        else:
            self._sweep_s = turn.now_s + max((next_ms - turn.wall_ms) / 1000, SWEEP_DELAY_S)
