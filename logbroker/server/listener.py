"""Accepting connections, and ending them in good order."""

import errno
import logging
from collections.abc import Sequence
from functools import partial

import trio

from logbroker.coordinators.queues.workers import Presence
from logbroker.replication.fetching import Fetcher
from logbroker.replication.peer_session import PeerSession
from logbroker.server.admission.flow import Flow
from logbroker.server.call import Call, Services
from logbroker.server.connection import Connection
from logbroker.server.link import Link, link_over
from logbroker.server.login.session import Login
from logbroker.server.refusals import Refusals

logger = logging.getLogger(__name__)

_OUT_OF_RESOURCES = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOBUFS)
_ACCEPT_RETRY_S = 0.1
SWEEP_EVERY_S = 30


class Server:
    def __init__(self, services: Services, max_connections: int) -> None:
        self._services = services
        self._max_connections = max_connections
        self._connections: dict[Connection, tuple[Fetcher, Presence]] = {}
        self._connection_ended = trio.lowlevel.ParkingLot()
        self._accepting = trio.CancelScope()
        self._was_full = False

    async def run(self, listeners: Sequence[trio.abc.Listener[trio.abc.Stream]]) -> None:
        """Returns after `stop_taking_requests`, once every connection has ended."""
        async with trio.open_nursery() as connections:
            with self._accepting:
                async with trio.open_nursery() as acceptors:
                    for listener in listeners:
                        acceptors.start_soon(self._accept, listener, connections)
                    while True:
                        # One sweep for all, where a timer for each request would be a good part of its cost.
                        await trio.sleep(SWEEP_EVERY_S)
                        for connection in self._connections:
                            connection.close_if_idle()

    async def stop_taking_requests(self) -> None:
        """Returns once every request that was taken has had its effect."""
        self._accepting.cancel()
        for connection, (fetcher, presence) in self._connections.items():
            connection.stop_reading()
            fetcher.hurry()
            presence.hurry()
        for connection in list(self._connections):
            await connection.reading_ended.wait()

    async def all_answered(self) -> None:
        while self._connections:
            await self._connection_ended.park()

    async def _accept(self, listener: trio.abc.Listener[trio.abc.Stream], connections: trio.Nursery) -> None:
        async with listener:
            while True:
                try:
                    stream = await listener.accept()
                except OSError as error:
                    if error.errno not in _OUT_OF_RESOURCES:
                        raise
                    self._note_full(error.strerror or "")
                    await trio.sleep(_ACCEPT_RETRY_S)
                    continue
                if len(self._connections) >= self._max_connections or self._accepting.cancel_called:
                    # The descriptors that are left belong to the logs.
                    self._note_full(f"{len(self._connections)} are open; raise the limit on open files for more")
                    await trio.aclose_forcefully(stream)
                    continue
                self._was_full = False
                services, link = self._services, link_over(stream)
                fetcher, peer = Fetcher(services.replicas.storage), PeerSession(services.cluster, services.replicas)
                presence, flow, login = Presence(), Flow(services.traffic), Login(services.logins, link, peer)
                new_call = partial(Call, *services, link.peer_host, fetcher, Refusals(), peer, presence, flow, login)
                connection = Connection(link, services.traffic, flow, services.meters, login, new_call)
                self._connections[connection] = fetcher, presence
                services.meters.connections += 1
                connections.start_soon(self._serve, connection, link, peer, presence)

    async def _serve(self, connection: Connection, link: Link, peer: PeerSession, presence: Presence) -> None:
        try:
            try:
                await connection.run()
            finally:
                peer.close()
                presence.close()
            await link.linger()
        finally:
            del self._connections[connection]
            self._services.meters.connections -= 1
            self._connection_ended.unpark_all()
            await trio.aclose_forcefully(link.stream)

    def _note_full(self, cause: str) -> None:
        if not self._was_full and not self._accepting.cancel_called:
            logger.warning("refusing new connections: %s", cause)
        self._was_full = True
