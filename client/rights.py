"""The ACLs that a right such as "consume" stands for."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TypeAlias

from logbroker.client.acls import principal_of
from logbroker.client.cluster import Cluster, checked_name
from logbroker.client.queues.calling import replies_topic
from logbroker.client.queues.directory import find, topics_of
from logbroker.wire.acls import CLUSTER_NAME, WILDCARD, Entry, Operation, Pattern, Permission, Resource
from logbroker.wire.queue_calls import DEAD_LETTER

Names: TypeAlias = str | Sequence[str] | None

_READ, _WRITE, _CREATE, _DESCRIBE = Operation.READ, Operation.WRITE, Operation.CREATE, Operation.DESCRIBE
_LOOK = _DESCRIBE, Operation.DESCRIBE_CONFIGS
_PARTS = {
    "topic": Resource.TOPIC,
    "group": Resource.GROUP,
    "transactional id": Resource.TRANSACTIONAL_ID,
    "cluster": Resource.CLUSTER,
    "queue": Resource.GROUP,
    "lane": Resource.TOPIC,
    "dead letters": Resource.TOPIC,
    "replies": Resource.TOPIC,
}
_RIGHTS: dict[str, Mapping[str, Sequence[Operation]]] = {
    "produce": {"topic": [_WRITE, _CREATE], "transactional id": [_WRITE], "queue": [_DESCRIBE], "lane": [_WRITE]},
    "consume": {
        "topic": [_READ],
        "group": [_READ],
        "queue": [_READ],
        "lane": [_READ],
        "dead letters": [_DESCRIBE],
        "replies": [_WRITE, _CREATE],
    },
    "call": {"queue": [_DESCRIBE], "lane": [_WRITE], "replies": [_READ, _CREATE]},
    "monitor": {**dict.fromkeys(_PARTS.keys() - {"replies"}, _LOOK), "transactional id": [_DESCRIBE]},
    "admin": dict.fromkeys(_PARTS, (Operation.ALL,)),
}
_OF_EVERYTHING = "monitor", "admin"
"""With no names, these are for the whole cluster and all that is in it."""
OPERATIONS = {each.word: each for each in Operation if Operation.ALL <= each <= Operation.IDEMPOTENT_WRITE}


async def entries_for(
    cluster: Cluster, user: str, rights: Sequence[str], names: Mapping[str, Names], host: str, deny: bool
) -> list[Entry]:
    """`names` has the topics, groups, queues and transactional ids. Raises ValueError if any would get nothing."""
    given = [
        (kind, checked_name(name, kind))
        for kind, some in names.items()
        for name in ([some] if isinstance(some, str) else some or ())
    ]
    if not given and any(some is not None for some in names.values()):
        raise ValueError("the lists hold no names; leave them out to mean the whole cluster")
    if not rights:
        raise ValueError(f"name a right: {', '.join(_RIGHTS)}, or one of Kafka's operations")
    grants: list[tuple[str, str, Operation]] = []
    for right in rights:
        wanted = _operations_of(right)
        everything = [(kind, WILDCARD) for kind in ("topic", "group", "transactional id") if right in _OF_EVERYTHING]
        targets = [(kind, name) for kind, name in given or [*everything, ("cluster", CLUSTER_NAME)] if kind in wanted]
        if not targets:
            raise ValueError(f"to {right} takes a {' or a '.join(kind for kind in names if kind in wanted)}")
        for kind, name in targets:
            parts = await _parts_of_queue(cluster, name) if kind == "queue" else [(kind, name)]
            grants += [(part, each, operation) for part, each in parts for operation in wanted.get(part, ())]
    for kind, name in given:
        if not any(kind in _operations_of(right) for right in rights):
            raise ValueError(f"to {' or '.join(rights)} has no meaning for the {kind} {name}")
    permission = Permission.DENY if deny else Permission.ALLOW
    return sorted(set(_entries(grants, principal_of(user), checked_name(host, "host"), permission)))


def _operations_of(right: str) -> Mapping[str, Sequence[Operation]]:
    if right in OPERATIONS:
        return dict.fromkeys(("topic", "group", "transactional id", "cluster", "queue"), (OPERATIONS[right],))
    if right not in _RIGHTS:
        raise ValueError(f"{right!r} is not a right; the choices are {', '.join([*_RIGHTS, *OPERATIONS])}")
    return _RIGHTS[right]


async def _parts_of_queue(cluster: Cluster, name: str) -> list[tuple[str, str]]:
    if name.endswith(WILDCARD):
        raise ValueError(f"queues are named one by one, as each has its own topics; give {name} as a group and a topic")
    spec = await find(cluster, name)
    lanes = [("lane", topic) for topic in topics_of(spec)]
    return [("queue", name), *lanes, ("dead letters", spec.settings[DEAD_LETTER]), ("replies", replies_topic(name))]


def _entries(
    grants: list[tuple[str, str, Operation]], principal: str, host: str, permission: Permission
) -> Iterator[Entry]:
    for part, name, operation in grants:
        is_prefix = name != WILDCARD and name.endswith(WILDCARD)
        named = (name[:-1], Pattern.PREFIXED) if is_prefix else (name, Pattern.LITERAL)
        yield Entry(_PARTS[part], *named, principal, host, operation, permission)
