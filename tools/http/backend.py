"""The gateway's side that faces the brokers."""

import errno
import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable

import trio

from logbroker.client.cluster import Cluster
from logbroker.client.connection import Address
from logbroker.client.queues.directory import Directory
from logbroker.tools.http import limits
from logbroker.tools.http.callers import Callers
from logbroker.tools.http.door import DESCRIPTORS_PER_CONNECTION, LocalBroker
from logbroker.tools.http.storing import Storer
from logbroker.tools.http.watching import Watches

logger = logging.getLogger(__name__)

CLIENT_ID = "logbroker-http"


class Backend:
    def __init__(self, broker: LocalBroker, nursery: trio.Nursery, max_connections: int) -> None:
        self._broker = broker
        self._nursery = nursery
        self._max_streams = max_connections * (DESCRIPTORS_PER_CONNECTION - 1)
        self._streams: list[trio.SocketStream] = []
        self._dialling = 0
        self.certificate_expires_s = broker.certificate_expires_s
        self.address = Address(*broker.advertised)
        self.cluster = Cluster([self.address], self.dial, CLIENT_ID, limits.BROKER_S)
        self.callers = Callers(self.address, self.dial, nursery, max_idle=max_connections // 8 + 1)
        self.directory = Directory(self.cluster)
        self.storer = Storer(broker.revision)
        self.watches = Watches(self.cluster, self.start)
        self.read_slots = defaultdict[Address, trio.Semaphore](lambda: trio.Semaphore(limits.READS_AT_ONCE))

    def start(self, task: Callable[[], Awaitable[None]]) -> None:
        """For what outlives a request. Its failure must not reach the broker."""

        async def run() -> None:
            try:
                await task()
            except Exception:
                logger.exception("a task of the HTTP routes failed")

        self._nursery.start_soon(run)

    async def dial(self, host: str, port: int) -> trio.abc.Stream:
        if len(self._streams) + self._dialling >= self._max_streams:
            self._streams = [stream for stream in self._streams if stream.socket.fileno() >= 0]
        if len(self._streams) + self._dialling >= self._max_streams:  # The rest are for the logs and Kafka clients.
            raise OSError(errno.EMFILE, "too many open files")
        self._dialling += 1
        try:
            stream = await self._broker.dial(host, port)
        finally:
            self._dialling -= 1
        plain = stream.transport_stream if isinstance(stream, trio.SSLStream) else stream
        assert isinstance(plain, trio.SocketStream)
        self._streams.append(plain)
        return stream
