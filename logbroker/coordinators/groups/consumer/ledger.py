"""All that a group stores of its members, and the rule by which a partition changes hands.

A change of members, subscriptions or topics raises the group's epoch. A plan for that epoch gives each member a target,
and becomes the assignment epoch. A member reaches that epoch once it has let go of all that is not in its target, and
gets each partition of its target once nobody else holds it.
"""

from collections.abc import Iterable, Mapping, Set
from typing import NamedTuple, TypeVar, cast

from msgspec.structs import replace

from logbroker.coordinators.groups.offsets import Partition
from logbroker.coordinators.groups.roster import Roster
from logbroker.coordinators.groups.stored import (
    EPOCHS_KEY,
    ConsumerMember,
    Epochs,
    Grants,
    Holding,
    Partitions,
    Target,
    member_key,
)
from logbroker.coordinators.machine import Key, Stored, Turn
from logbroker.wire.messages.consumer_groups import STATIC_LEAVE_EPOCH
from logbroker.wire.schema import Uuid

StoredT = TypeVar("StoredT", bound=Stored)

_NO_TARGET = Target({})


class Plan(NamedTuple):
    epoch: int
    """The group's, when the plan was begun."""
    topics_hash: bytes
    changed_targets: Mapping[str, Partitions]


class Ledger:
    def __init__(self, records: Mapping[Key, Stored]) -> None:
        self.epochs = cast(Epochs, records[EPOCHS_KEY])
        self.members = Roster[ConsumerMember]()
        self.holdings = _by_member(records, Holding)
        self._targets = _by_member(records, Target)
        for member in _by_member(records, ConsumerMember).values():
            self.members.put(member)
        self._held = {partition for holding in self.holdings.values() for partition in all_held(holding)}
        self.unsettled = {member_id for member_id in self.holdings if not self._is_settled(member_id)}
        """The members that are behind the assignment epoch, or lack part of their target."""

    @property
    def assigning(self) -> bool:
        return self.epochs.epoch > self.epochs.assignment_epoch

    def target(self, member_id: str) -> Partitions:
        return self._targets.get(member_id, _NO_TARGET).partitions

    def put(self, turn: Turn, member: ConsumerMember) -> None:
        if member.id not in self.holdings:
            self._hold(turn, member.id, Holding(0, 0))
        if self.members.get(member.id) != member:
            self.members.put(member)
            turn.records[member_key(ConsumerMember, member.id)] = member

    def remove(self, turn: Turn, member_id: str) -> None:
        self.members.remove(member_id)
        self._held -= all_held(self.holdings.pop(member_id))
        self.unsettled.discard(member_id)
        self._aim(turn, member_id, {})
        turn.records[member_key(ConsumerMember, member_id)] = turn.records[member_key(Holding, member_id)] = None

    def hand_over(self, turn: Turn, old_id: str, member: ConsumerMember) -> None:
        """Gives a static member's place to its next run."""
        holding, target = self.holdings[old_id], self.target(old_id)
        self.remove(turn, old_id)
        self.put(turn, member)
        self._aim(turn, member.id, target)
        self._hold(turn, member.id, replace(holding, epoch=0, previous_epoch=0))

    def set_aside(self, turn: Turn, member_id: str) -> None:
        """Keeps the partitions of a static member that has stopped, but not those that it was giving up."""
        holding = self.holdings[member_id]
        assigned = granted(flat(holding.assigned), 0)
        self._hold(turn, member_id, Holding(STATIC_LEAVE_EPOCH, holding.previous_epoch, assigned))

    def raise_epoch(self, turn: Turn) -> None:
        epoch = self.epochs.epoch + 1
        if self.members:
            self._store_epochs(turn, replace(self.epochs, epoch=epoch))
        else:
            self._store_epochs(turn, Epochs(epoch, epoch, b"", turn.wall_ms))

    def adopt(self, turn: Turn, plan: Plan) -> None:
        epoch = plan.epoch
        if epoch == self.epochs.assignment_epoch:  # Only the topics had changed, so the plan has no epoch of its own.
            if self.assigning:
                return
            epoch += 1
        for member_id, target in plan.changed_targets.items():
            if member_id in self.holdings:
                self._aim(turn, member_id, target)
        self.unsettled = set(self.holdings)
        self._store_epochs(turn, Epochs(max(epoch, self.epochs.epoch), epoch, plan.topics_hash, turn.wall_ms))

    def reconcile(self, turn: Turn, member_id: str, owned: Set[Partition] | None) -> None:
        """Takes the member one step towards its target. `owned` is what it says it has, if it says."""
        if member_id not in self.unsettled:
            return
        holding = self.holdings[member_id]
        if holding.revoking and (owned is None or not owned.isdisjoint(flat(holding.revoking))):
            return
        self._held -= flat(holding.revoking)
        target, epoch = flat(self.target(member_id)), self.epochs.assignment_epoch
        grants = {(topic, index): at for topic, indexes in holding.assigned.items() for index, at in indexes.items()}
        surplus = {partition: grants.pop(partition) for partition in grants.keys() - target}
        if surplus and (owned is None or not owned.isdisjoint(surplus)):
            self._hold(turn, member_id, Holding(holding.epoch, holding.epoch, _granted(grants), _granted(surplus)))
            return
        gained = target - self._held
        if gained or surplus or holding.revoking or holding.epoch != epoch:
            self._hold(turn, member_id, Holding(epoch, holding.epoch, _granted(grants | dict.fromkeys(gained, epoch))))

    def can_step(self, member_id: str) -> bool:
        """False while there is nothing for the member to do but wait for others, if that."""
        if member_id not in self.unsettled:
            return False
        holding = self.holdings[member_id]
        behind = holding.epoch != self.epochs.assignment_epoch
        return behind or bool(holding.revoking) or not flat(self.target(member_id)) <= self._held

    def _is_settled(self, member_id: str) -> bool:
        holding = self.holdings[member_id]
        if holding.epoch != self.epochs.assignment_epoch or holding.revoking:
            return False
        return flat(holding.assigned) == flat(self.target(member_id))

    def _hold(self, turn: Turn, member_id: str, holding: Holding) -> None:
        if member_id in self.holdings:
            self._held -= all_held(self.holdings[member_id])
        partitions = all_held(holding)
        assert self._held.isdisjoint(partitions), "a partition would have two owners"
        self._held |= partitions
        turn.records[member_key(Holding, member_id)] = self.holdings[member_id] = holding
        if self._is_settled(member_id):
            self.unsettled.discard(member_id)
        else:
            self.unsettled.add(member_id)

    def _aim(self, turn: Turn, member_id: str, partitions: Partitions) -> None:
        if partitions:
            turn.records[member_key(Target, member_id)] = self._targets[member_id] = Target(partitions)
        elif self._targets.pop(member_id, None):
            turn.records[member_key(Target, member_id)] = None

    def _store_epochs(self, turn: Turn, epochs: Epochs) -> None:
        turn.records[EPOCHS_KEY] = self.epochs = replace(epochs, stored_ms=turn.wall_ms)


def flat(by_topic: Mapping[Uuid, Iterable[int]]) -> set[Partition]:
    return {(topic_id, index) for topic_id, indexes in by_topic.items() for index in indexes}


def granted(partitions: Iterable[Partition], epoch: int) -> Grants:
    return _granted(dict.fromkeys(partitions, epoch))


def _granted(epochs: Mapping[Partition, int]) -> Grants:
    grants: Grants = {}
    for topic_id, index in sorted(epochs):
        grants.setdefault(topic_id, {})[index] = epochs[topic_id, index]
    return grants


def all_held(holding: Holding) -> set[Partition]:
    return flat(holding.assigned) | flat(holding.revoking)


def _by_member(records: Mapping[Key, Stored], kind: type[StoredT]) -> dict[str, StoredT]:
    return {cast(str, key[1]): value for key, value in records.items() if isinstance(value, kind)}
