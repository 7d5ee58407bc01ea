"""A ConsumerGroupHeartbeat request in the terms of the rules, whatever its version."""

from random import Random
from uuid import UUID

import msgspec
from msgspec.structs import replace

from logbroker.coordinators.groups.consumer.assignors import ASSIGNORS
from logbroker.coordinators.groups.consumer.patterns import compiled
from logbroker.coordinators.groups.joining import check_session_timeout
from logbroker.coordinators.groups.limits import DEFAULT_SESSION_TIMEOUT_MS
from logbroker.coordinators.groups.offsets import Partition
from logbroker.coordinators.groups.stored import ConsumerMember
from logbroker.wire.errors import ErrorCode, KafkaError
from logbroker.wire.messages.consumer_groups import (
    JOIN_EPOCH,
    LEAVE_EPOCH,
    STATIC_LEAVE_EPOCH,
    ConsumerGroupHeartbeatRequest,
)

_UNCHANGED = -1


class Beat(msgspec.Struct, frozen=True):
    member_id: str
    instance_id: str | None
    epoch: int
    owned: set[Partition] | None
    is_full: bool
    """It says everything, as a client does that may have missed a reply."""
    changes: dict[str, object]
    """The fields of `ConsumerMember` that it sets."""

    def applied_to(self, old: ConsumerMember | None) -> ConsumerMember:
        blank = ConsumerMember(self.member_id, "", "", DEFAULT_SESSION_TIMEOUT_MS, 0)
        return replace(old or blank, id=self.member_id, protocols=(), **self.changes)


def read_beat(
    request: ConsumerGroupHeartbeatRequest,
    version: int,
    client_id: str,
    client_host: str,
    random: Random,
    user: str = "",
) -> Beat:
    """Raises KafkaError for a request that no group would take."""
    if fault := _fault(request, version):
        raise KafkaError(ErrorCode.INVALID_REQUEST, fault)
    if request.server_assignor is not None and request.server_assignor not in ASSIGNORS:
        message = f"there is no assignor {request.server_assignor[:100]!r}: choose {' or '.join(ASSIGNORS)}"
        raise KafkaError(ErrorCode.UNSUPPORTED_ASSIGNOR, message)
    session_timeout_ms = DEFAULT_SESSION_TIMEOUT_MS if request.member_epoch == JOIN_EPOCH else None
    if request.lb_session_timeout_ms != _UNCHANGED:
        check_session_timeout(session_timeout_ms := request.lb_session_timeout_ms)
    names, pattern, owned = request.subscribed_topic_names, request.subscribed_topic_regex, request.topic_partitions
    if pattern and request.member_epoch >= JOIN_EPOCH:
        compiled(pattern)
    has_timeout = request.rebalance_timeout_ms != _UNCHANGED
    changes = {
        "client_id": client_id,
        "client_host": client_host,
        "user": user,
        "session_timeout_ms": session_timeout_ms,
        "rebalance_timeout_ms": max(request.rebalance_timeout_ms, 0) if has_timeout else None,
        "instance_id": request.instance_id,
        "rack_id": request.rack_id,
        "topics": None if names is None else tuple(sorted(set(names))),
        "pattern": pattern,
        "assignor": request.server_assignor,
    }
    return Beat(
        member_id=request.member_id or str(UUID(int=random.getrandbits(128), version=4)),
        instance_id=request.instance_id,
        epoch=request.member_epoch,
        owned=None if owned is None else {(topic.topic_id, index) for topic in owned for index in topic.partitions},
        is_full=has_timeout and owned is not None and (names, pattern) != (None, None),
        changes={name: value for name, value in changes.items() if value is not None},
    )


def _fault(request: ConsumerGroupHeartbeatRequest, version: int) -> str | None:
    epoch = request.member_epoch
    texts = {"group id": request.group_id, "instance id": request.instance_id, "rack id": request.rack_id}
    if version >= 1 or epoch > JOIN_EPOCH or epoch == LEAVE_EPOCH:
        texts["member id"] = request.member_id
    for name, text in texts.items():
        if text is not None and not text.strip():
            return f"the {name} is empty"
    if epoch == JOIN_EPOCH:
        if request.rebalance_timeout_ms == _UNCHANGED:
            return "a member that joins must give its rebalance timeout"
        if request.topic_partitions != []:
            return "a member that joins must give an empty list of partitions"
        if request.subscribed_topic_names is None and request.subscribed_topic_regex is None:
            return "a member that joins must give topics or a pattern"
    if epoch == STATIC_LEAVE_EPOCH and request.instance_id is None:
        return "a static member that leaves must give its instance id"
    return f"there is no member epoch {epoch}" if epoch < STATIC_LEAVE_EPOCH else None
