"""Kafka's access control entries: what one says, and which ones a filter selects."""

from enum import IntEnum
from operator import ne

import msgspec

from logbroker.wire.errors import ErrorCode

ADMIN = "admin"
"""The user whom no ACL binds."""
CLUSTER_NAME = "kafka-cluster"
WILDCARD = "*"
USER_PREFIX = "User:"


class _Named(IntEnum):
    @property
    def word(self) -> str:
        return self.name.lower().replace("_", "-")


class Resource(_Named):
    ANY = 1
    TOPIC = 2
    GROUP = 3
    CLUSTER = 4
    TRANSACTIONAL_ID = 5
    DELEGATION_TOKEN = 6
    USER = 7


class Pattern(_Named):
    ANY = 1
    MATCH = 2
    LITERAL = 3
    PREFIXED = 4


class Operation(_Named):
    ANY = 1
    ALL = 2
    READ = 3
    WRITE = 4
    CREATE = 5
    DELETE = 6
    ALTER = 7
    DESCRIBE = 8
    CLUSTER_ACTION = 9
    DESCRIBE_CONFIGS = 10
    ALTER_CONFIGS = 11
    IDEMPOTENT_WRITE = 12
    CREATE_TOKENS = 13
    DESCRIBE_TOKENS = 14
    TWO_PHASE_COMMIT = 15


class Permission(_Named):
    ANY = 1
    DENY = 2
    ALLOW = 3


DENIALS = {
    Resource.TOPIC: ErrorCode.TOPIC_AUTHORIZATION_FAILED,
    Resource.GROUP: ErrorCode.GROUP_AUTHORIZATION_FAILED,
    Resource.CLUSTER: ErrorCode.CLUSTER_AUTHORIZATION_FAILED,
    Resource.TRANSACTIONAL_ID: ErrorCode.TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
}


class Entry(msgspec.Struct, frozen=True, order=True):
    """The fields are in the protocol's order."""

    resource: Resource
    name: str
    pattern: Pattern
    principal: str
    host: str
    operation: Operation
    permission: Permission

    def covers(self, name: str) -> bool:
        return name.startswith(self.name) if self.pattern == Pattern.PREFIXED else self.name in (name, WILDCARD)

    def __str__(self) -> str:
        where = f"{self.resource.word} {self.name!r}{' (prefix)' * (self.pattern == Pattern.PREFIXED)}"
        source = f" from {self.host!r}" * (self.host != WILDCARD)
        return f"{self.permission.word} {self.principal!r} to {self.operation.word} {where}{source}"


class Filter(msgspec.Struct, frozen=True):
    """None and ANY select all. The pattern MATCH selects the entries that bear on a resource of that name."""

    resource: Resource = Resource.ANY
    name: str | None = None
    pattern: Pattern = Pattern.ANY
    principal: str | None = None
    host: str | None = None
    operation: Operation = Operation.ANY
    permission: Permission = Permission.ANY

    @property
    def is_exact(self) -> bool:
        """Whether it says all that an entry does."""
        vague = Resource.ANY, Operation.ANY, Permission.ANY
        return (
            None not in (self.name, self.principal, self.host)
            and self.pattern in (Pattern.LITERAL, Pattern.PREFIXED)
            and all(map(ne, (self.resource, self.operation, self.permission), vague))
        )

    def selects(self, entry: Entry) -> bool:
        return (
            self.resource in (Resource.ANY, entry.resource)
            and self.pattern in (Pattern.ANY, Pattern.MATCH, entry.pattern)
            and self.principal in (None, entry.principal)
            and self.host in (None, entry.host)
            and self.operation in (Operation.ANY, entry.operation)
            and self.permission in (Permission.ANY, entry.permission)
            and (self.name in (None, entry.name) or (self.pattern == Pattern.MATCH and entry.covers(self.name or "")))
        )
