"""Setting, listing and deleting quotas, with Kafka's own requests."""

import math
from collections.abc import Iterable, Mapping

import msgspec
import trio

from logbroker.client.cluster import Cluster, checked_name
from logbroker.client.errors import BrokerError, check
from logbroker.wire.errors import ErrorCode
from logbroker.wire.messages import quotas as wire
from logbroker.wire.messages.quotas import AlterClientQuotasRequest, DescribeClientQuotasRequest, EntityPart

EACH = "*"
KEYS = {
    "producer_byte_rate": wire.PRODUCER_BYTE_RATE,
    "producer_record_rate": wire.PRODUCER_RECORD_RATE,
    "consumer_byte_rate": wire.CONSUMER_BYTE_RATE,
    "refuse": wire.REFUSE,
}
_SHOWN_WITHIN_S = 5
_LOOK_EVERY_S = 0.02


class Quota(msgspec.Struct, frozen=True):
    """A `user` or `client_id` of "*" is the default for each one, and None means that it plays no part."""

    user: str | None
    client_id: str | None
    producer_byte_rate: float | None
    producer_record_rate: float | None
    consumer_byte_rate: float | None
    refuse: bool
    other: dict[str, float]
    """Kafka's other keys, which have no effect in logbroker."""


def changes_from(refuse: bool | None, reset: Iterable[str], **rates: float | None) -> dict[str, float | None]:
    """By the broker's keys. None removes one."""
    changes: dict[str, float | None] = {} if refuse is None else {wire.REFUSE: 1 if refuse else None}
    for name, rate in rates.items():
        if rate is not None:
            if isinstance(rate, bool) or not isinstance(rate, int | float) or not 0 < rate < 2**63:
                raise ValueError(f"{name} is a number above 0, not {rate!r}")
            changes[KEYS[name]] = float(rate if name == "producer_record_rate" else math.ceil(rate))
    for name in [reset] if isinstance(reset, str) else reset:
        if name not in KEYS:
            raise ValueError(f"{name!r} cannot be reset; the choices are {', '.join(KEYS)}")
        if changes.setdefault(KEYS[name], None) is not None:
            raise ValueError(f"{name} is both given and reset")
    if not changes:
        raise ValueError(f"give at least one of {', '.join(KEYS)} to set or reset")
    return changes


def subject(user: str | None, client_id: str | None) -> str:
    """Whom a quota is for, in words."""
    names = (("user", user), ("client", client_id))
    return " with ".join(f"each {kind}" if name == EACH else f"{kind} {name}" for kind, name in names if name)


async def alter(cluster: Cluster, user: str | None, client_id: str | None, changes: Mapping[str, float | None]) -> None:
    entity = _entity(user, client_id)
    ops = [AlterClientQuotasRequest.Op(key, value or 0, value is None) for key, value in changes.items()]
    request = AlterClientQuotasRequest([AlterClientQuotasRequest.Entry(entity, ops)])

    async def attempt() -> None:
        (answer,) = (await cluster.call_controller(request)).entries
        check(answer.error_code, f"the quota of {subject(user, client_id)}", answer.error_message)

    await cluster.retry(attempt)
    with trio.move_on_after(_SHOWN_WITHIN_S):  # The broker that we ask next may not have heard of it yet.
        while True:
            values = await _values_of(cluster, entity)
            if all(values.get(key) == value for key, value in changes.items()):
                return
            await trio.sleep(_LOOK_EVERY_S)


async def delete(cluster: Cluster, user: str | None, client_id: str | None) -> None:
    if not (values := await _values_of(cluster, _entity(user, client_id))):
        raise BrokerError(ErrorCode.RESOURCE_NOT_FOUND, f"there is no quota for {subject(user, client_id)}")
    await alter(cluster, user, client_id, dict.fromkeys(values))


async def describe_all(cluster: Cluster) -> list[Quota]:
    quotas = []
    for entity, values in await _describe(cluster, DescribeClientQuotasRequest()):
        names = {part.entity_type: EACH if part.entity_name is None else part.entity_name for part in entity}
        if wire.IP not in names:
            written, records, read, refuse = (values.pop(key, None) for key in KEYS.values())
            user, client_id = names.get(wire.USER), names.get(wire.CLIENT_ID)
            quotas.append(Quota(user, client_id, written, records, read, bool(refuse), values))
    return sorted(quotas, key=lambda quota: (quota.user or "", quota.client_id or ""))


def _entity(user: str | None, client_id: str | None) -> list[EntityPart]:
    if (user is None and client_id is None) or "" in (user, client_id):
        raise ValueError(f'a quota is for a user, a client id or both; "{EACH}" is the default for each')
    return [
        EntityPart(kind, None if name == EACH else checked_name(name, kind))
        for kind, name in ((wire.USER, user), (wire.CLIENT_ID, client_id))
        if name is not None
    ]


async def _values_of(cluster: Cluster, entity: list[EntityPart]) -> dict[str, float]:
    components = [
        DescribeClientQuotasRequest.Component(
            part.entity_type, wire.MATCH_DEFAULT if part.entity_name is None else wire.MATCH_EXACT, part.entity_name
        )
        for part in entity
    ]
    found = await _describe(cluster, DescribeClientQuotasRequest(components, strict=True))
    return found[0][1] if found else {}


async def _describe(
    cluster: Cluster, request: DescribeClientQuotasRequest
) -> list[tuple[list[EntityPart], dict[str, float]]]:
    reply = await cluster.retry(lambda: cluster.call_any(request))
    check(reply.error_code, "the quotas", reply.error_message)
    return [(entry.entity, {each.key: each.value for each in entry.values}) for entry in reply.entries or ()]
