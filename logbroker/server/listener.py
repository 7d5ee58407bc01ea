"""Accepting connections, and ending them in good order."""

import errno
import logging
from collections.abc import Sequence
from functools import partial

import trio

from logbroker.coordinators.queues.workers import Presence
from logbroker.replication.fetching import Fetcher
from logbroker.replication.peer_session import PeerSession
from logbroker.replication.read_ahead import ReadAhead
from logbroker.server.admission.connections import SPARE_FOR_PEERS, ConnectionCounts
from logbroker.server.admission.flow import Flow
from logbroker.server.call import Call, Services
from logbroker.server.connection import Connection
from logbroker.server.fetch_sessions.slot import SessionRoom, SessionSlot
from logbroker.server.link import Link, link_over
from logbroker.server.login.session import Login
from logbroker.server.refusals import Refusals
from logbroker.server.spells import Spells

logger = logging.getLogger(__name__)

_OUT_OF_RESOURCES = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOBUFS)
_ACCEPT_RETRY_S = 0.1
SWEEP_EVERY_S = 30
_LOG_EVERY_S = 10
_MAX_LINES = 10


class Server:
    def __init__(self, services: Services, max_connections: int) -> None:
        self._services = services
        self._counts = ConnectionCounts(services.cluster, max_connections)
        self._session_room = SessionRoom(services.replicas.storage.headroom)
        self._on_trial: dict[Connection, PeerSession] = {}
        self._connections: dict[Connection, tuple[Fetcher, Presence]] = {}
        self._connection_ended = trio.lowlevel.ParkingLot()
        self._accepting = trio.CancelScope()
        self._spells = Spells(_LOG_EVERY_S, _MAX_LINES)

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
                link = link_over(stream)
                if objection := self._counts.objection(link.peer_host):
                    self._note_full(objection)
                if self._accepting.cancel_called or (objection and len(self._services.cluster.nodes) < 2):
                    await trio.aclose_forcefully(stream)
                else:
                    self._take(link, connections, has_room=not objection)

    def _take(self, link: Link, connections: trio.Nursery, has_room: bool) -> None:
        services = self._services
        ahead, slot = ReadAhead(services.replicas.storage, connections), SessionSlot(self._session_room)
        fetcher, peer = Fetcher(services.replicas.storage, ahead), PeerSession(services.cluster, services.replicas)
        presence, flow, login = Presence(), Flow(services.traffic), Login(services.logins, link, peer)
        new_call = partial(Call, *services, fetcher, slot, Refusals(), peer, presence, flow, login)
        connection = Connection(link, services.traffic, flow, services.meters, login, peer, new_call, connections)
        self._connections[connection] = fetcher, presence
        self._counts.add(link.peer_host)
        services.meters.connections += 1
        if not has_room:
            self._put_on_trial(connection, peer)
        connections.start_soon(self._serve, connection, link, peer, presence, slot, ahead)

    def _put_on_trial(self, connection: Connection, peer: PeerSession) -> None:
        """A broker proves itself in a moment, so the one that has had longest gives way."""
        connection.serve_only_a_peer()
        self._on_trial = {each: its for each, its in self._on_trial.items() if not its.is_proved} | {connection: peer}
        if len(self._on_trial) > SPARE_FOR_PEERS:
            oldest = next(iter(self._on_trial))
            del self._on_trial[oldest]
            oldest.close()

    async def _serve(
        self,
        connection: Connection,
        link: Link,
        peer: PeerSession,
        presence: Presence,
        slot: SessionSlot,
        ahead: ReadAhead,
    ) -> None:
        try:
            try:
                await connection.run()
            finally:
                peer.close()
                presence.close()
                slot.close()
            await link.linger()
            await ahead.finish()
        finally:
            del self._connections[connection]
            self._on_trial.pop(connection, None)
            self._counts.remove(link.peer_host)
            self._services.meters.connections -= 1
            self._connection_ended.unpark_all()
            await trio.aclose_forcefully(link.stream)

    def _note_full(self, cause: str) -> None:
        kind = cause.partition(",")[0]  # Whichever host it goes on to name.
        if not self._accepting.cancel_called and self._spells.may_tell(kind):
            logger.warning("refusing new connections: %s", cause)
