"""What a route asks of its caller. Every route names one of these, and none has a default."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import msgspec

from logbroker.metadata.quotas import ANONYMOUS
from logbroker.wire.acls import CLUSTER_NAME, Operation, Resource
from logbroker.wire.errors import ErrorCode, KafkaError

if TYPE_CHECKING:
    from logbroker.server.call import Call


class Rule(msgspec.Struct, frozen=True, eq=False):
    check: Callable[["Call", Any], None] | None = None
    """Raises KafkaError to refuse the whole request."""
    before_login: bool = False
    peers_only: bool = False

    def admit(self, call: "Call") -> None:
        """The part that needs no request, and so comes before that is parsed. Raises KafkaError."""
        if self.peers_only:
            call.peer.check_proved()
        elif call.authorizer.enforces and call.user == ANONYMOUS and not self.before_login:
            raise KafkaError(ErrorCode.CLUSTER_AUTHORIZATION_FAILED, "this broker serves only those who have logged in")


BEFORE_LOGIN = Rule(before_login=True)
"""For what it takes to log in."""
LOGGED_IN = Rule()
"""For what any user may know."""
PEERS = Rule(peers_only=True)
"""For brokers that have proved the cluster's secret. No ACL stands in for that, with or without `--auth`."""
IN_HANDLER = Rule()
"""The reply has an error for each resource, or is a list to filter, so the handler asks about each."""


def cluster(operation: Operation) -> Rule:
    return Rule(lambda call, _: call.require(operation, Resource.CLUSTER, CLUSTER_NAME))


def named(operation: Operation, resource: Resource, field: str) -> Rule:
    """For the resource that this field of the request names."""
    return Rule(lambda call, request: call.require(operation, resource, getattr(request, field) or ""))


def group(operation: Operation, field: str = "group_id") -> Rule:
    return named(operation, Resource.GROUP, field)
