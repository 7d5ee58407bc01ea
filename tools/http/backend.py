"""The gateway's side that faces the brokers."""

import errno
import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager
from functools import partial

import trio

from logbroker.client.cluster import Cluster
from logbroker.client.connection import Address
from logbroker.client.errors import BrokerError
from logbroker.client.queues.directory import Directory
from logbroker.tools.http import limits
from logbroker.tools.http.callers import Caller, Callers
from logbroker.tools.http.door import DESCRIPTORS_PER_CONNECTION, LocalBroker, Visitor
from logbroker.tools.http.storing import Storer
from logbroker.tools.http.watching import Watches
from logbroker.wire.errors import ErrorCode

logger = logging.getLogger(__name__)

CLIENT_ID = "logbroker-http"


class Commons:
    """What all visitors share: budgets, and producer ids. None of it holds anything that a broker has told one."""

    def __init__(self, broker: LocalBroker, nursery: trio.Nursery, max_connections: int) -> None:
        self.broker = broker
        self.nursery = nursery
        self._max_streams = max_connections * (DESCRIPTORS_PER_CONNECTION - 1)
        self._streams: list[trio.SocketStream] = []
        self._dialling = 0
        self.address = Address(*broker.advertised)
        self.callers = Callers(self.address, self.dial, nursery, max_idle=max_connections // 8 + 1)
        self.probing = trio.Lock()
        """So that health checks, which anybody may make, take one connection."""
        self.storer = Storer(broker.revision)
        self.read_slots = defaultdict[Address, trio.Semaphore](lambda: trio.Semaphore(limits.READS_AT_ONCE))

    async def dial(self, visitor: Visitor | None, host: str, port: int) -> trio.abc.Stream:
        """The broker at the other end takes the connection for the visitor's own."""
        if len(self._streams) + self._dialling >= self._max_streams:
            self._streams = [stream for stream in self._streams if stream.socket.fileno() >= 0]
        if len(self._streams) + self._dialling >= self._max_streams:  # The rest are for the logs and Kafka clients.
            raise OSError(errno.EMFILE, "too many open files")
        if visitor and not visitor.is_current():
            message = f"user {visitor.user!r} was removed or has a new password"
            raise BrokerError(ErrorCode.SASL_AUTHENTICATION_FAILED, message)
        self._dialling += 1
        try:
            stream = await (visitor or self.broker).dial(host, port)
        finally:
            self._dialling -= 1
        plain = stream.transport_stream if isinstance(stream, trio.SSLStream) else stream
        assert isinstance(plain, trio.SocketStream)
        self._streams.append(plain)
        return stream


class Backend:
    """One visitor's way to the brokers. `nursery` lasts as long as `cluster` is open."""

    def __init__(self, commons: Commons, visitor: Visitor | None, cluster: Cluster, nursery: trio.Nursery) -> None:
        self._callers = commons.callers
        self._visitor = visitor
        self.address, self.storer, self.read_slots = commons.address, commons.storer, commons.read_slots
        self.certificate_expires_s = commons.broker.certificate_expires_s
        self.cluster = cluster
        self.directory = Directory(cluster)
        self.watches = Watches(cluster, partial(_start, nursery))
        self.start = partial(_start, commons.nursery)
        """For what outlives a request, and uses only `caller`."""

    def caller(self, client_id: str) -> AbstractContextManager[Caller]:
        return self._callers.use(self._visitor, client_id)


def _start(nursery: trio.Nursery, task: Callable[[], Awaitable[None]]) -> None:
    """Its failure must not reach the broker."""

    async def run() -> None:
        try:
            await task()
        except Exception:
            logger.exception("a task of the HTTP routes failed")

    nursery.start_soon(run)
