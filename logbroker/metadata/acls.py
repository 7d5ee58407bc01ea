"""Which ACLs may be stored, and storing and deleting them. Each has a key of its own."""

import ipaddress
from collections.abc import Iterable

from logbroker.metadata.cluster import Cluster, Edit
from logbroker.metadata.model import acl_key
from logbroker.metadata.store import MAX_SWAP_KEYS
from logbroker.wire.acls import (
    CLUSTER_NAME,
    USER_PREFIX,
    WILDCARD,
    Entry,
    Filter,
    Operation,
    Pattern,
    Permission,
    Resource,
)
from logbroker.wire.errors import ErrorCode, KafkaError

MAX_ACLS = 50_000
MAX_NAME_CHARS = 1000


def check(entry: Entry) -> None:
    """Raises KafkaError, also for what Kafka would store though it could never apply: a denial must not be idle."""
    if (
        entry.resource == Resource.ANY
        or entry.pattern not in (Pattern.LITERAL, Pattern.PREFIXED)
        or entry.operation == Operation.ANY
        or entry.permission == Permission.ANY
    ):
        raise _invalid("only a filter can have the value ANY or MATCH")
    if not 0 < len(entry.name) <= MAX_NAME_CHARS:
        raise _invalid(f"a resource's name has 1 to {MAX_NAME_CHARS} characters")
    if entry.resource == Resource.CLUSTER and entry.name != CLUSTER_NAME:
        raise _invalid(f"the cluster's name in an ACL is {CLUSTER_NAME}")
    if not (entry.principal.startswith(USER_PREFIX) and len(USER_PREFIX) < len(entry.principal) <= MAX_NAME_CHARS):
        raise _invalid(f"a principal is {USER_PREFIX}NAME or {USER_PREFIX}{WILDCARD}, not {entry.principal[:100]!r}")
    if entry.host != WILDCARD and address_of(entry.host) is None:
        raise _invalid(f"a host is an IP address or {WILDCARD}, not {entry.host[:100]!r}")


def address_of(host: str) -> str | None:
    """The one spelling of an IP address, or None if it is not one."""
    try:
        address = ipaddress.ip_address(host.partition("%")[0] if len(host) <= MAX_NAME_CHARS else "")
    except ValueError:
        return None
    return str(getattr(address, "ipv4_mapped", None) or address)


def in_steps(entries: Iterable[Entry], denials_first: bool) -> list[list[Entry]]:
    """Each step fits one swap. Added with the denials first, or removed with them last, no step allows too much."""
    ordered = sorted(set(entries), key=lambda entry: (entry.permission, entry), reverse=not denials_first)
    return [ordered[start : start + MAX_SWAP_KEYS] for start in range(0, len(ordered), MAX_SWAP_KEYS)]


async def add(cluster: Cluster, step: list[Entry]) -> list[Entry]:
    """For what `check` has passed. Returns those that were new. Raises KafkaError."""
    new: dict[str, Entry] = {}

    def plan() -> Edit:
        nonlocal new
        new = {key: entry for entry in step if (key := acl_key(entry)) not in cluster.acls}
        if new and len(cluster.acls) + len(new) > MAX_ACLS:
            raise KafkaError(ErrorCode.POLICY_VIOLATION, f"a cluster holds at most {MAX_ACLS} ACLs; use prefixes")
        return new

    await cluster.change(plan)
    return list(new.values())


async def remove(cluster: Cluster, step: list[Entry]) -> None:
    """Raises KafkaError."""
    await cluster.change(lambda: {key: None for key in map(acl_key, step) if key in cluster.acls})


async def forget(cluster: Cluster, user: str) -> list[Entry]:
    """Removes a user's grants, lest a namesake inherit them, and returns them. Denials stay. Raises KafkaError."""
    own = Filter(principal=USER_PREFIX + user, permission=Permission.ALLOW)
    grants = [] if user == WILDCARD else sorted(filter(own.selects, cluster.acls.values()))
    for step in in_steps(grants, denials_first=False):
        await remove(cluster, step)
    return grants


def _invalid(message: str) -> KafkaError:
    return KafkaError(ErrorCode.INVALID_REQUEST, message)
