"""What a handler is given, and what it is."""

from abc import abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeAlias, TypeVar

import msgspec

from logbroker.coordinators.groups.coordinator import GroupCoordinator
from logbroker.coordinators.queues.service import Queues
from logbroker.coordinators.queues.workers import Presence
from logbroker.coordinators.transactions.service import TransactionCoordinator
from logbroker.metadata.cluster import Cluster
from logbroker.metadata.ids import ProducerIdSource
from logbroker.replication.fetching import Fetcher
from logbroker.replication.peer_session import PeerSession
from logbroker.replication.replicas import Replicas
from logbroker.replication.switchboard import Switchboard
from logbroker.server.access import audit, rules
from logbroker.server.access.authorizer import Authorizer
from logbroker.server.admin.cuts import Cuts
from logbroker.server.admission.backlog.service import Backlogs
from logbroker.server.admission.flow import Flow
from logbroker.server.admission.traffic import Traffic
from logbroker.server.fetch_sessions.slot import SessionSlot
from logbroker.server.login.service import Logins
from logbroker.server.login.session import Login
from logbroker.server.meters import Meters
from logbroker.server.refusals import Refusals
from logbroker.wire.acls import Operation, Resource
from logbroker.wire.batch import MAX_BATCH_BYTES
from logbroker.wire.errors import KafkaError
from logbroker.wire.own import OwnCall, OwnResponse, respond
from logbroker.wire.schema import Message, Request

T = TypeVar("T")
Later: TypeAlias = Callable[[], Awaitable[T]]
"""The waiting half of a request. It is cancelled if the client hangs up, so it must change nothing."""


class Awaited:  # Not an ABC, which would slow the `isinstance` on every reply.
    """As `Later`, but polled. That spares the commonest request a task switch and a cancel scope."""

    __slots__ = ("deadline",)
    deadline: float

    @abstractmethod
    def poll(self, wake: Callable[[], object]) -> Message | None:
        """The response, as it always is from the `deadline` on. Until then, `wake` is called when to ask again."""
        raise NotImplementedError

    @abstractmethod
    def close(self) -> None:
        """Ends the calls to `wake`."""
        raise NotImplementedError


Outcome: TypeAlias = Message | Later[Message] | Awaited | None
"""None is no reply."""


class Disconnect(Exception):
    """Ends the connection, once the replies to earlier requests are out."""


class Services(NamedTuple):
    cluster: Cluster
    replicas: Replicas
    switchboard: Switchboard
    groups: GroupCoordinator
    queues: Queues
    transactions: TransactionCoordinator
    backlogs: Backlogs
    producer_ids: ProducerIdSource
    traffic: Traffic
    routes: Sequence["Route"]
    meters: Meters
    authorizer: Authorizer
    logins: Logins
    cuts: Cuts


class Call(msgspec.Struct):
    # The broker's `Services`:
    cluster: Cluster
    replicas: Replicas
    switchboard: Switchboard
    groups: GroupCoordinator
    queues: Queues
    transactions: TransactionCoordinator
    backlogs: Backlogs
    producer_ids: ProducerIdSource
    traffic: Traffic
    routes: Sequence["Route"]
    meters: Meters
    authorizer: Authorizer
    logins: Logins
    cuts: Cuts
    # Of the connection:
    fetcher: Fetcher
    session_slot: SessionSlot
    refusals: Refusals
    peer: PeerSession
    presence: Presence
    flow: Flow
    login: Login
    # Of the request:
    client_id: str
    version: int

    @property
    def user(self) -> str:
        """ANONYMOUS until the connection has logged in."""
        return self.login.user

    @property
    def client_host(self) -> str:
        return self.login.host

    def may(self, operation: Operation, resource: Resource, name: str | None) -> bool:
        """For filtering: a no is not logged. With no name, whether the caller may for any name at all."""
        return self.authorizer.allows(self.user, self.client_host, operation, resource, name)

    def require(self, operation: Operation, resource: Resource, name: str | None) -> None:
        """Raises KafkaError, and logs it, unless the caller may."""
        if self.authorizer.enforces and not self.may(operation, resource, name):
            raise self.authorizer.denial(self.user, self.client_host, operation, resource, name)

    def denial(self, operation: Operation, resource: Resource, name: str | None) -> KafkaError | None:
        """What `require` would raise."""
        if not self.authorizer.enforces or self.may(operation, resource, name):
            return None
        return self.authorizer.denial(self.user, self.client_host, operation, resource, name)

    def audit(self, what: str) -> None:
        """Logs a change that the caller has made. `what` must quote any text of a client's with `repr`."""
        audit.note_change(self.user, self.client_host, what)


@dataclass(frozen=True)
class Route:
    """A handler takes effect in the order of its connection's requests, and a client that hangs up does not cancel it.

    A KafkaError becomes the response's `error_code`.
    """

    request_type: type[Request[Any]]
    handler: Callable[[Call, Any], Awaitable[Outcome]]
    rule: rules.Rule
    overlaps: bool = False
    """Whether it may take effect while earlier requests still wait for their replies."""
    advertised_oldest: int | None = None
    metered: bool = False
    """Whether it carries records, and so waits while its connection is throttled."""


class OwnRoute(msgspec.Struct, frozen=True):
    """As `Route`, for one of our own calls."""

    call_type: type[OwnCall[Any]]
    handler: Callable[[Call, Any], Awaitable[OwnResponse | Later[OwnResponse] | None]]
    rule: rules.Rule
    max_body_bytes: int = 4096


def responding(result: Callable[[], Awaitable[object]]) -> Later[OwnResponse]:
    async def answer() -> OwnResponse:
        return respond(await result())

    return answer


def switchboard_routes(*call_types: type[OwnCall[Any]]) -> list[OwnRoute]:
    """For calls between brokers, whose answers are in `Switchboard.answers`."""

    async def relay(call: Call, body: OwnCall[Any]) -> Later[OwnResponse]:
        return responding(partial(call.switchboard.answer, body))

    return [OwnRoute(each, relay, rules.PEERS, MAX_BATCH_BYTES) for each in call_types]
