"""How many connections a broker keeps, in all and from one host."""

from collections import Counter

from logbroker.metadata import settings
from logbroker.metadata.cluster import Cluster

SPARE_FOR_PEERS = 32
"""Past a limit, so many at a time may still try to prove that they are brokers: clients must not stop replication."""
PROOF_TIMEOUT_S = 2


class ConnectionCounts:
    def __init__(self, cluster: Cluster, descriptors: int) -> None:
        self._cluster = cluster
        self._descriptors = descriptors
        self._by_host = Counter[str]()
        self._total = 0

    def objection(self, host: str) -> str | None:
        """Why there is no room for one more, if so."""
        if self._total >= self._descriptors:  # The rest belong to the logs.
            return f"{self._descriptors} are open; raise the limit on open files for more"
        layers = settings.layers(self._cluster)
        if self._total >= (most := int(layers.value(settings.MAX_CONNECTIONS))):
            return f"{settings.MAX_CONNECTIONS.name} is {most}"
        if self._by_host[host] >= (most := int(layers.value(settings.MAX_CONNECTIONS_PER_IP))):
            return f"{settings.MAX_CONNECTIONS_PER_IP.name} is {most}, and {host} has as many"
        return None

    def add(self, host: str) -> None:
        self._total += 1
        self._by_host[host] += 1

    def remove(self, host: str) -> None:
        self._total -= 1
        self._by_host[host] -= 1
        if not self._by_host[host]:
            del self._by_host[host]
