"""A JoinGroup request in the terms of the rules, whatever its version."""

from random import Random
from uuid import UUID

import msgspec

from logbroker.coordinators.groups.limits import MAX_SESSION_TIMEOUT_MS, MIN_SESSION_TIMEOUT_MS
from logbroker.coordinators.groups.stored import Member
from logbroker.wire.errors import ErrorCode, KafkaError
from logbroker.wire.messages.groups import JoinGroupRequest

CONSUMER_PROTOCOL_TYPE = "consumer"
_MAX_ID_PREFIX_CHARS = 255


class Join(msgspec.Struct, frozen=True):
    member: Member
    protocol_type: str
    is_new: bool
    """The client gave no member id, so `member` has a fresh one."""
    confirms_id: bool
    """The client can be told its id first, so that a join which it gives up on leaves no member behind."""
    can_skip_assignment: bool


def check_session_timeout(timeout_ms: int) -> None:
    if not MIN_SESSION_TIMEOUT_MS <= timeout_ms <= MAX_SESSION_TIMEOUT_MS:
        message = f"a session timeout is {MIN_SESSION_TIMEOUT_MS} to {MAX_SESSION_TIMEOUT_MS} ms, not {timeout_ms}"
        raise KafkaError(ErrorCode.INVALID_SESSION_TIMEOUT, message)


def read_join(request: JoinGroupRequest, version: int, client_id: str, client_host: str, random: Random) -> Join:
    """Raises KafkaError for a request that no group would take."""
    check_session_timeout(request.session_timeout_ms)
    protocols: dict[str, bytes] = {}
    for protocol in request.protocols:
        protocols.setdefault(protocol.name, protocol.metadata)
    prefix = client_id if request.group_instance_id is None else request.group_instance_id
    member = Member(
        id=request.member_id or f"{prefix[:_MAX_ID_PREFIX_CHARS]}-{UUID(int=random.getrandbits(128), version=4)}",
        instance_id=request.group_instance_id,
        client_id=client_id,
        client_host=client_host,
        session_timeout_ms=request.session_timeout_ms,
        rebalance_timeout_ms=max(request.rebalance_timeout_ms, 0) if version >= 1 else request.session_timeout_ms,
        protocols=tuple(protocols.items()),
    )
    return Join(
        member,
        request.protocol_type,
        is_new=not request.member_id,
        confirms_id=version >= 4 and request.group_instance_id is None,
        can_skip_assignment=version >= 9,
    )
