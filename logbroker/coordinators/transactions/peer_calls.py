"""What brokers ask each other about transactions."""

from logbroker.coordinators.transactions.stored import Identity, Partition
from logbroker.wire.markers import Marker
from logbroker.wire.own import OwnCall


class Enlist(OwnCall[int]):
    """For the coordinator, before a transaction's first write somewhere. Gives the transaction's serial."""

    name = "peer.transaction.enlist"
    transactional_id: str
    sender: Identity
    adds: bool
    """Otherwise the producer must have added them itself."""
    revision: int
    partitions: tuple[Partition, ...] = ()
    groups: tuple[str, ...] = ()


class WriteMarkers(OwnCall[tuple[list[Partition], list[str]]]):
    """For their leader or coordinator. Gives the partitions and groups in which the marker is committed."""

    name = "peer.transaction.markers"
    marker: Marker
    partitions: list[Partition]
    groups: list[str]


PEER_CALLS = (Enlist, WriteMarkers)
