"""Granting, revoking and listing ACLs, with Kafka's own requests."""

from collections.abc import Collection, Iterable
from contextlib import suppress

import msgspec
import trio
from msgspec.structs import astuple

from logbroker.client.background import log, plain_nursery
from logbroker.client.cluster import Cluster, checked_name
from logbroker.client.connection import Address
from logbroker.client.errors import BrokerError, DeniedError, LogbrokerError, check
from logbroker.wire.acls import USER_PREFIX, WILDCARD, Entry, Filter, Operation, Pattern, Permission, Resource
from logbroker.wire.errors import ErrorCode
from logbroker.wire.messages.acls import CreateAclsRequest, DeleteAclsRequest, DescribeAclsRequest, DescribeAclsResponse

_SHOWN_WITHIN_S = 5
_LOOK_EVERY_S = 0.02
_SUBJECT = "the ACLs"


class Acl(msgspec.Struct, frozen=True):
    """The words are Kafka's, as in "allow", "alter-configs" and "transactional-id". "*" is every user, name or host."""

    user: str
    permission: str
    operation: str
    resource: str
    name: str
    is_prefix: bool
    host: str


def principal_of(user: str) -> str:
    return USER_PREFIX + checked_name(user, "user")


async def add(cluster: Cluster, entries: list[Entry]) -> list[Acl]:
    request = CreateAclsRequest([CreateAclsRequest.Creation(*astuple(entry)) for entry in entries])

    async def attempt() -> None:
        for result in (await cluster.call_controller(request)).results:
            check(result.error_code, _SUBJECT, result.error_message)

    await cluster.retry(attempt)
    await _await_brokers(cluster, entries, are_there=True)
    return _shown(entries)


async def remove(cluster: Cluster, user: str, wanted: Collection[Entry] | None) -> list[Acl]:
    """None is all of the user's."""
    own = await _find(cluster, Filter(principal=principal_of(user)))
    if not (entries := [entry for entry in own if wanted is None or entry in wanted]):
        raise BrokerError(ErrorCode.RESOURCE_NOT_FOUND, f"user {user} has no {'such ' * (wanted is not None)}ACLs")
    request = DeleteAclsRequest([DeleteAclsRequest.Filter(*astuple(entry)) for entry in entries])
    others = {*own, *await _find(cluster, Filter(principal=USER_PREFIX + WILDCARD))}.difference(entries)

    async def attempt() -> None:
        for result in (await cluster.call_controller(request)).filter_results:
            check(result.error_code, _SUBJECT, result.error_message)
            for match in result.matching_acls:
                check(match.error_code, _SUBJECT, match.error_message)

    await cluster.retry(attempt)
    await _await_brokers(cluster, entries, are_there=False)
    for other in sorted(others):
        if any(_stands_in(other, entry) for entry in entries):
            log.warning("another ACL still applies: %s", other)
    return _shown(entries)


async def describe_all(cluster: Cluster, user: str | None) -> list[Acl]:
    principals = [None] if user is None else dict.fromkeys([principal_of(user), USER_PREFIX + WILDCARD])
    return _shown([entry for each in principals for entry in await _find(cluster, Filter(principal=each))])


def _stands_in(other: Entry, entry: Entry) -> bool:
    is_alike = (other.resource, other.permission) == (entry.resource, entry.permission)
    return is_alike and other.operation in (entry.operation, Operation.ALL) and other.covers(entry.name)


async def _find(cluster: Cluster, wanted: Filter) -> list[Entry]:
    return _entries(await cluster.retry(lambda: cluster.call_any(DescribeAclsRequest(*astuple(wanted)))))


def _entries(reply: DescribeAclsResponse) -> list[Entry]:
    check(reply.error_code, _SUBJECT, reply.error_message)
    return [
        Entry(
            Resource(each.resource_type), each.resource_name, Pattern(each.pattern_type), acl.principal, acl.host,
            Operation(acl.operation), Permission(acl.permission_type),
        )
        for each in reply.resources
        for acl in each.acls
    ]  # fmt: skip


async def _await_brokers(cluster: Cluster, entries: list[Entry], are_there: bool) -> None:
    """Each broker follows the store on its own, and the change should be in force once the call returns."""
    request = DescribeAclsRequest(*astuple(Filter(principal=entries[0].principal)))

    async def await_one(address: Address) -> None:
        with trio.move_on_after(_SHOWN_WITHIN_S), suppress(LogbrokerError):
            with suppress(DeniedError):  # The caller has revoked its own right to look.
                while True:
                    found = set(_entries(await cluster.call(address, request)))
                    if found.issuperset(entries) if are_there else found.isdisjoint(entries):
                        break
                    await trio.sleep(_LOOK_EVERY_S)
            return
        log.warning("the change is stored, but %s has not confirmed that it is in force there", address)

    async with plain_nursery() as nursery:
        for address in cluster.brokers:
            nursery.start_soon(await_one, address)


def _shown(entries: Iterable[Entry]) -> list[Acl]:
    return [
        Acl(
            each.principal.removeprefix(USER_PREFIX), each.permission.word, each.operation.word, each.resource.word,
            each.name, each.pattern == Pattern.PREFIXED, each.host,
        )
        for each in sorted(set(entries), key=lambda each: (each.principal, each))
    ]  # fmt: skip
