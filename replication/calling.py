"""Asking another broker something, apart from replication."""

from typing import Self, TypeVar

import trio

from logbroker.metadata.cluster import Cluster
from logbroker.metadata.model import Broker
from logbroker.replication.peer_connection import Dial, PeerConnection
from logbroker.wire.codec import MalformedMessage
from logbroker.wire.errors import ErrorCode, KafkaError
from logbroker.wire.own import OwnCall

T = TypeVar("T")

_MAX_CALLS_PER_BROKER = 32
_MAX_IDLE_PER_BROKER = 4
_IDLE_FOR_S = 300
"""Less than the other end waits before it closes an idle connection."""


class Caller:
    """Each call has a connection to itself while it lasts."""

    def __init__(self, cluster: Cluster, dial: Dial) -> None:
        self._cluster = cluster
        self._dial = dial
        self._turns: dict[int, trio.Semaphore] = {}
        self._idle: dict[int, list[tuple[int, float, PeerConnection]]] = {}
        """Each with the incarnation that it leads to, and when it was last used."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        for idle in list(self._idle.values()):
            while idle:
                await idle.pop()[2].close()

    async def call(self, node: int, call: OwnCall[T]) -> T:
        """Raises KafkaError. The caller bounds the wait."""
        if (broker := self._cluster.brokers.get(node)) is None:
            raise KafkaError(ErrorCode.NETWORK_EXCEPTION, f"broker {node} is not running")
        idle = self._idle.setdefault(node, [])
        try:
            async with self._turns.setdefault(node, trio.Semaphore(_MAX_CALLS_PER_BROKER)):
                connection = await self._connection_to(broker, idle)
                try:
                    await connection.send(call)
                    response = await connection.receive()
                except BaseException:
                    await connection.close()
                    raise
            if len(idle) < _MAX_IDLE_PER_BROKER:
                idle.append((broker.incarnation, trio.current_time(), connection))
            else:
                await connection.close()
            return call.result(response)
        except (OSError, trio.BrokenResourceError, MalformedMessage) as error:
            raise KafkaError(ErrorCode.NETWORK_EXCEPTION, f"lost broker {node}: {error}") from None

    async def _connection_to(self, broker: Broker, idle: list[tuple[int, float, PeerConnection]]) -> PeerConnection:
        while idle:
            incarnation, used_s, connection = idle.pop()
            if incarnation == broker.incarnation and trio.current_time() - used_s < _IDLE_FOR_S:
                return connection
            await connection.close()
        connection = PeerConnection(await self._dial(broker.host, broker.port), lambda: None)
        try:
            await connection.authenticate(self._cluster, broker.id, follows=False)
        except BaseException:
            await connection.close()
            raise
        return connection
