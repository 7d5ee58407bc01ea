"""An incoming connection's standing as another broker's."""

import hmac

from logbroker.metadata.cluster import Cluster
from logbroker.metadata.model import Broker
from logbroker.replication.feed import Feed
from logbroker.replication.peer_calls import NONCE_BYTES, Challenge, Hello, Prove, proof
from logbroker.replication.replicas import Replicas
from logbroker.wire.errors import ErrorCode, KafkaError


class PeerSession:
    def __init__(self, cluster: Cluster, replicas: Replicas) -> None:
        self._cluster = cluster
        self._replicas = replicas
        self._awaited: tuple[Broker, bytes] | None = None
        self.is_proved = False
        self._feed: Feed | None = None

    def check_proved(self) -> None:
        if not self.is_proved:
            raise KafkaError(ErrorCode.CLUSTER_AUTHORIZATION_FAILED, "only this cluster's brokers may make this call")

    @property
    def feed(self) -> Feed:
        """Raises KafkaError unless the connection has proved the cluster's secret."""
        self.check_proved()
        if self._feed is None:
            raise KafkaError(ErrorCode.INVALID_REQUEST, "this connection is not a follower's")
        return self._feed

    def hello(self, hello: Hello) -> Challenge:
        secret, me, nonce = self._cluster.secret, self._cluster.node_id, self._cluster.random.randbytes(NONCE_BYTES)
        self._awaited = hello.caller, proof(secret, b"caller", hello, me, nonce)
        return Challenge(nonce, proof(secret, b"answerer", hello, me, nonce))

    def prove(self, prove: Prove) -> None:
        awaited, self._awaited = self._awaited, None
        if self.is_proved or awaited is None or not hmac.compare_digest(prove.proof, awaited[1]):
            raise KafkaError(ErrorCode.CLUSTER_AUTHORIZATION_FAILED, "that does not prove the cluster's secret")
        if prove.guest:
            return
        if prove.follows:
            self._feed = self._replicas.open_feed(awaited[0])
        self.is_proved = True

    def close(self) -> None:
        if self._feed:
            self._feed.close()
