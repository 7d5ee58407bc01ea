"""Users who have shown their password to this broker's HTTP routes, and the connections made in their name.

Such a connection proves the cluster's secret, and names the user and the address that the request came from. So ACLs,
quotas and the audit log see the caller, and the routes need not keep a password.
"""

from dataclasses import dataclass, field

import trio

from logbroker.metadata.cluster import Cluster
from logbroker.replication.peer_calls import Guest
from logbroker.replication.peer_connection import Dial, PeerConnection
from logbroker.server.login.service import Logins
from logbroker.wire import scram
from logbroker.wire.codec import MalformedMessage
from logbroker.wire.errors import KafkaError


@dataclass(frozen=True)
class Reception:
    logins: Logins
    cluster: Cluster
    dial: Dial

    async def check_password(self, user: str, password: bytes, host: str) -> "Visitor | None":
        if not await self.logins.check_password(user, password, host):
            return None
        return Visitor(user, host, self.logins.keys_of(user), self)


@dataclass(frozen=True)
class Visitor:
    user: str
    host: str
    _keys: tuple[scram.Keys, ...]
    _reception: Reception = field(compare=False, repr=False)

    def is_current(self) -> bool:
        return self._reception.logins.holds(self.user, self._keys)

    async def dial(self, host: str, port: int) -> trio.abc.Stream:
        """Raises OSError, also if that broker has yet to hear of the user. The caller bounds the wait."""
        cluster = self._reception.cluster
        brokers = cluster.this_broker, *cluster.brokers.values()
        if (node := next((each.id for each in brokers if (each.host, each.port) == (host, port)), None)) is None:
            raise OSError("no broker is running there")
        connection = PeerConnection(stream := await self._reception.dial(host, port), lambda: None)
        try:
            guest = Guest(self.user, self.host, [keys.salt for keys in self._keys])
            await connection.authenticate(cluster, node, follows=False, guest=guest)
        except BaseException as error:
            await connection.close()
            if isinstance(error, KafkaError | MalformedMessage | trio.BrokenResourceError):
                raise OSError(str(error)) from None
            raise
        return stream
