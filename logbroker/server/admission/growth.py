"""What a broker that is short of memory does not take on. Whoever is there already carries on."""

from collections.abc import Iterable

from logbroker.coordinators.groups.group import Group
from logbroker.coordinators.groups.offsets import Partition
from logbroker.server.call import Call
from logbroker.wire.errors import ErrorCode

FEW_MEMBERS = 16
"""A group that is in use takes so many however short memory is: a consumer that restarts comes back as a new one."""
_TRY_LATER = ErrorCode.COORDINATOR_LOAD_IN_PROGRESS
"""Clients retry it, after a pause and at the same broker."""


def check_partitions(call: Call) -> None:
    call.replicas.storage.headroom.check("partitions", ErrorCode.POLICY_VIOLATION)


def check_member(call: Call, group: Group, member_id: str, instance_id: str | None) -> None:
    members = group.membership.members
    is_known = members.get(member_id) or members.holder_of(instance_id)
    if not (is_known or (group.offsets.by_topic and len(members) < FEW_MEMBERS)):
        call.replicas.storage.headroom.check("members", _TRY_LATER)


def check_worker(call: Call, group: Group, queue: str) -> None:
    if not (queue in call.cluster.queues and len(group.share.members) < FEW_MEMBERS):
        call.replicas.storage.headroom.check("members", _TRY_LATER)


def check_offsets(call: Call, group: Group, partitions: Iterable[Partition]) -> None:
    stored = group.offsets.by_topic
    if not group.membership.members and any(index not in stored.get(topic_id, ()) for topic_id, index in partitions):
        call.replicas.storage.headroom.check("offsets", _TRY_LATER)
