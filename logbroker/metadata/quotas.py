"""Which quotas may be stored, and which of them binds a client."""

import ipaddress
import math
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import NamedTuple

from logbroker.metadata.cluster import Cluster, Edit
from logbroker.metadata.model import Entity, Quota, quota_key
from logbroker.wire.errors import ErrorCode, KafkaError
from logbroker.wire.messages.quotas import (
    CLIENT_ID,
    CONSUMER_BYTE_RATE,
    IP,
    PRODUCER_BYTE_RATE,
    PRODUCER_RECORD_RATE,
    REFUSE,
    USER,
)

ANONYMOUS = "ANONYMOUS"
MAX_QUOTAS = 10_000
MAX_NAME_CHARS = 255

# Each with its greatest value, or None if it need not be a whole number.
_CLIENT_KEYS: dict[str, float | None] = {
    PRODUCER_BYTE_RATE: 2**63,
    CONSUMER_BYTE_RATE: 2**63,
    PRODUCER_RECORD_RATE: None,
    REFUSE: 1,
    "request_percentage": None,
    "controller_mutation_rate": None,
}
_IP_KEYS: dict[str, float | None] = {"connection_creation_rate": 2**31 - 1}


class Limit(NamedTuple):
    key: str
    per_s: float
    refuses: bool
    user: str | None
    client_id: str | None
    """All whose limits are equal share the rate. None is every user, or every client id."""


def limit_for(quotas: Mapping[Entity, Quota], key: str, user: str, client_id: str) -> Limit | None:
    """From the most specific quota that has this key, in Kafka's order."""
    for user_part in (((USER, user),), ((USER, None),), ()):
        for client_part in (((CLIENT_ID, client_id),), ((CLIENT_ID, None),), ()):
            if (quota := quotas.get((*client_part, *user_part))) and key in quota.values:
                sharers = user if user_part else None, client_id if client_part else None
                return Limit(key, quota.values[key], REFUSE in quota.values, *sharers)
    return None


def entity_of(parts: Iterable[tuple[str, str | None]]) -> Entity:
    """Of a type that is named twice, the last naming counts."""
    return tuple(sorted(dict(parts).items()))


def check(entity: Entity, changes: Mapping[str, float | None]) -> None:
    """Raises KafkaError. None removes a key."""
    _check_entity(entity)
    known = _IP_KEYS if entity[0][0] == IP else _CLIENT_KEYS
    for key, value in changes.items():
        if value is None:
            continue
        if key not in known:
            nearest = get_close_matches(key[:100], known, n=1, cutoff=0)[0]
            raise _invalid(f"{key[:100]!r} is not a key of this quota; did you mean {nearest}?")
        if not 0 < value < math.inf:
            raise _invalid(f"{key} must be a number above 0, not {value:g}")
        if (most := known[key]) and (value > most or not float(value).is_integer()):
            raise _invalid(f"{key} must be {'1' if most == 1 else f'a whole number up to {most}'}, not {value:g}")


async def alter(cluster: Cluster, entity: Entity, changes: Mapping[str, float | None]) -> None:
    """For what `check` has passed. A quota goes with its last key. Raises KafkaError."""

    def plan() -> Edit:
        old = cluster.quotas[entity].values if entity in cluster.quotas else {}
        if (new := {key: value for key, value in {**old, **changes}.items() if value is not None}) == old:
            return {}
        if not old and len(cluster.quotas) >= MAX_QUOTAS:
            raise KafkaError(ErrorCode.POLICY_VIOLATION, f"a cluster holds at most {MAX_QUOTAS} quotas")
        return {quota_key(entity): Quota(entity, new) if new else None}

    await cluster.change(plan)


def _check_entity(entity: Entity) -> None:
    if [kind for kind, _ in entity] not in ([USER], [CLIENT_ID], [CLIENT_ID, USER], [IP]):
        raise _invalid(f"a quota is for a {USER}, a {CLIENT_ID}, both, or an {IP}")
    for kind, name in entity:
        if name is not None and not 0 < len(name) <= MAX_NAME_CHARS:
            raise _invalid(f"the {kind} of a quota has 1 to {MAX_NAME_CHARS} characters")
        if name is not None and kind == IP:
            try:
                ipaddress.ip_address(name)
            except ValueError:
                raise _invalid(f"{name!r} is not an IP address") from None


def _invalid(message: str) -> KafkaError:
    return KafkaError(ErrorCode.INVALID_REQUEST, message)
