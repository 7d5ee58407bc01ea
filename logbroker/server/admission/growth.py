"""What a broker that is short of memory does not take on. Whoever is there already carries on."""

from collections.abc import Iterable

from logbroker.coordinators.groups.group import Group
from logbroker.coordinators.groups.offsets import Partition
from logbroker.server.call import Call
from logbroker.wire.errors import ErrorCode

_TRY_LATER = ErrorCode.COORDINATOR_LOAD_IN_PROGRESS
"""Clients retry it, after a pause and at the same broker."""


def check_partitions(call: Call) -> None:
    call.replicas.storage.headroom.check("partitions", ErrorCode.POLICY_VIOLATION)


def check_member(call: Call, group: Group, member_id: str) -> None:
    if group.membership.members.get(member_id) is None:
        call.replicas.storage.headroom.check("members", _TRY_LATER)


def check_offsets(call: Call, group: Group, partitions: Iterable[Partition]) -> None:
    stored = group.offsets.by_topic
    if not group.membership.members and any(index not in stored.get(topic_id, ()) for topic_id, index in partitions):
        call.replicas.storage.headroom.check("offsets", _TRY_LATER)
