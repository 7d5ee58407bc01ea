"""Turns the records of a group of one type into those of the other, with its members and their partitions."""

from logbroker.coordinators.groups.catalog import Catalog
from logbroker.coordinators.groups.classic import Classic
from logbroker.coordinators.groups.consumer.embedded import as_guest, by_topic_id, read, write_assignment
from logbroker.coordinators.groups.consumer.ledger import granted
from logbroker.coordinators.groups.consumer.membership import Consumer
from logbroker.coordinators.groups.joining import CONSUMER_PROTOCOL_TYPE
from logbroker.coordinators.groups.offsets import Partition
from logbroker.coordinators.groups.roster import metadata_for
from logbroker.coordinators.groups.stored import (
    EPOCHS_KEY,
    ConsumerMember,
    Epochs,
    Generation,
    Holding,
    Member,
    Target,
    member_key,
)
from logbroker.coordinators.machine import Key, Stored, Turn
from logbroker.wire.codec import MalformedMessage
from logbroker.wire.errors import ErrorCode, KafkaError
from logbroker.wire.messages.consumer_protocol import Assignment, Subscription

FIRST_EPOCH = 1
_STOCK_ASSIGNORS = frozenset({"range", "roundrobin", "sticky", "cooperative-sticky"})
"""Their members need nothing of an assignment but its partitions, though librdkafka sends more."""


def upgraded(classic: Classic, catalog: Catalog, wall_ms: int) -> dict[Key, Stored]:
    """Raises GROUP_ID_NOT_FOUND, as Kafka does, if the broker cannot take over from the members' leader."""
    if not classic.members:
        return {EPOCHS_KEY: Epochs(FIRST_EPOCH, FIRST_EPOCH, b"", wall_ms)}
    if classic.protocol_type != CONSUMER_PROTOCOL_TYPE:
        raise _cannot_upgrade(f"they are of the type {classic.protocol_type!r}")
    protocol, members = classic.members.vote(), list(classic.members)
    try:
        subscriptions = [read(Subscription, metadata_for(member, protocol)) for member in members]
        assignments = [read(Assignment, member.assignment) if member.assignment else Assignment() for member in members]
        for member in members:
            read(Subscription, member.protocols[0][1])  # Its assignments will be written in this one's version.
    except MalformedMessage as error:
        raise _cannot_upgrade(str(error)) from None
    if protocol not in _STOCK_ASSIGNORS and any(assignment.user_data for assignment in assignments):
        raise _cannot_upgrade(f"their assignor {protocol!r} hands out data of its own")

    taken: set[Partition] = set()

    def take(partitions: set[Partition]) -> set[Partition]:
        partitions -= taken
        taken.update(partitions)
        return partitions

    assigned = [take(by_topic_id(each.assigned_partitions, catalog)) for each in assignments]
    # Between the rounds of a cooperative rebalance, a partition is in no assignment and may still be in use.
    revoking = [take(by_topic_id(each.owned_partitions, catalog)) for each in subscriptions]
    epoch = max(classic.generation, FIRST_EPOCH)
    records: dict[Key, Stored] = {EPOCHS_KEY: Epochs(epoch, epoch, None, wall_ms)}
    for member, subscription, kept, going in zip(members, subscriptions, assigned, revoking, strict=True):
        holding = Holding(epoch, epoch, granted(kept, epoch), granted(going, epoch))
        records[member_key(ConsumerMember, member.id)] = as_guest(member, subscription)
        records[member_key(Holding, member.id)] = holding
        if kept:
            records[member_key(Target, member.id)] = Target({t: tuple(held) for t, held in holding.assigned.items()})
    return records


def can_downgrade(consumer: Consumer) -> bool:
    """A classic group has one generation. A member with another would lose its partitions without a last commit."""
    if not 0 < len(consumer.members) == consumer.members.classic_count:
        return False
    return len({holding.epoch for holding in consumer.ledger.holdings.values()}) == 1


def downgrade(turn: Turn, consumer: Consumer) -> Generation:
    """Empties the group. The generation has no leader, so a rebalance follows."""
    generation, members = 0, []
    for member in sorted(consumer.members, key=lambda member: member.id):
        holding = consumer.ledger.holdings[member.id]
        generation = holding.epoch
        members.append(
            Member(
                member.id,
                member.instance_id,
                member.client_id,
                member.client_host,
                member.session_timeout_ms,
                member.rebalance_timeout_ms,
                member.protocols,
                write_assignment(member, holding.assigned, consumer.catalog),
            )
        )
        consumer.ledger.remove(turn, member.id)
    turn.records[EPOCHS_KEY] = None
    return Generation(generation, CONSUMER_PROTOCOL_TYPE, None, None, tuple(members), turn.wall_ms)


def _cannot_upgrade(reason: str) -> KafkaError:
    return KafkaError(ErrorCode.GROUP_ID_NOT_FOUND, f"the group's classic members cannot share it: {reason}")
