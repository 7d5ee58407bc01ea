"""Before a transaction's first write to a partition, its coordinator must have that partition listed.

Otherwise no marker would ever come, and the stable offset would stick.
"""

from collections import defaultdict
from collections.abc import Iterable

from logbroker.coordinators.transactions.peer_calls import Enlist
from logbroker.coordinators.transactions.stored import Identity, Partition
from logbroker.replication.leader import Leader
from logbroker.server.call import Call
from logbroker.wire.batch import TRANSACTIONAL, BatchHeader
from logbroker.wire.errors import ErrorCode, KafkaError
from logbroker.wire.messages.transactions import PRODUCE_BUMPING_SINCE

_ABORTABLE_SINCE = 11


class Enlistment:
    """For one Produce request, so that all its partitions share one call."""

    def __init__(self) -> None:
        self._outcomes: dict[tuple[Leader, Identity], int | KafkaError] = {}
        self._seen: set[Leader] = set()

    async def ask(self, call: Call, name: str, batches: Iterable[tuple[Partition, Leader, BatchHeader]]) -> None:
        firsts: dict[Identity, dict[Leader, Partition]] = defaultdict(dict)
        for partition, leader, header in batches:
            self._seen.add(leader)
            is_first = header.attributes & TRANSACTIONAL and not leader.log.transactions.includes(header)
            if is_first and not leader.log.producers.find_duplicate(header):  # A late repeat must not begin another.
                firsts[Identity(header.producer_id, header.producer_epoch)][leader] = partition
        adds = call.version >= PRODUCE_BUMPING_SINCE
        for sender, partitions in firsts.items():
            outcome: int | KafkaError
            try:
                if len(firsts) > 1:
                    raise KafkaError(ErrorCode.INVALID_PRODUCER_ID_MAPPING, "a request holds one producer's records")
                enlist = Enlist(name, sender, adds, call.cluster.revision, tuple(partitions.values()))
                outcome = await call.transactions.enlist(enlist)
            except KafkaError as error:
                outcome = _for_producer(error, call.version)
            self._outcomes |= {(leader, sender): outcome for leader in partitions}

    def serial_for(self, leader: Leader, header: BatchHeader) -> int | None:
        """Raises KafkaError if the coordinator refused, or was not asked as this broker did not lead yet."""
        if leader not in self._seen:
            raise KafkaError(ErrorCode.NOT_LEADER_OR_FOLLOWER)
        outcome = self._outcomes.get((leader, Identity(header.producer_id, header.producer_epoch)))
        if isinstance(outcome, KafkaError):
            if leader.log.producers.find_duplicate(header):
                return None
            raise KafkaError(outcome.code, outcome.message)
        return outcome


def _for_producer(error: KafkaError, version: int) -> KafkaError:
    if error.code == ErrorCode.PRODUCER_FENCED:
        return KafkaError(ErrorCode.INVALID_PRODUCER_EPOCH, error.message)
    if error.code == ErrorCode.INVALID_TXN_STATE and version >= _ABORTABLE_SINCE:
        return KafkaError(ErrorCode.TRANSACTION_ABORTABLE, error.message)
    if error.retriable and not (version >= PRODUCE_BUMPING_SINCE and error.code == ErrorCode.CONCURRENT_TRANSACTIONS):
        # The one code that every producer retries, and takes to mean that nothing was stored.
        return KafkaError(ErrorCode.NOT_ENOUGH_REPLICAS, f"the transaction's coordinator cannot answer: {error}")
    return error
