"""Keeps a queue's ledgers in step with its sources on this broker. What changes during one write shares the next."""

import logging
from collections.abc import Callable, Iterable
from functools import partial

import trio

from logbroker.coordinators.queues.ledger import Contents, Term
from logbroker.coordinators.queues.peer_calls import Claim, Peers, Write
from logbroker.coordinators.queues.source import Source
from logbroker.metadata.cluster import Cluster
from logbroker.wire.errors import KafkaError
from logbroker.wire.schema import Uuid

logger = logging.getLogger(__name__)

_WRITE_BYTES = 8 * 2**20
_FIRST_PAUSE_S = 0.02
_LONGEST_PAUSE_S = 0.5


class Scribe:
    def __init__(self, queue_id: Uuid, cluster: Cluster, peers: Peers, sources: Callable[[], Iterable[Source]]) -> None:
        self._cluster = cluster
        self._ask = partial(peers.ask_home, queue_id)
        self._sources = sources
        self._claiming = trio.Semaphore(8)
        self._due = trio.Event()

    def wake(self) -> None:
        self._due.set()

    async def claim(self, source: Source) -> Contents | None:
        """Shuts out every earlier leader. It keeps trying, and gives None once the source is closed."""
        leader, pause_s = source.leader, _FIRST_PAUSE_S
        term = Term(leader.leader_epoch, self._cluster.this_broker.incarnation)
        while not (source.closed or leader.closed):
            try:
                await leader.committed(leader.epoch_start_offset)  # The last leader may have handed out this much.
                async with self._claiming:
                    return await self._ask(Claim(source.ledger, term, self._cluster.revision))
            except KafkaError as error:
                logger.debug("cannot load %s yet: %s", source.title, error)
            await trio.sleep(pause_s)
            pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)
        return None

    async def run(self) -> None:
        pause_s = _FIRST_PAUSE_S
        while True:
            await self._due.wait()
            self._due = trio.Event()
            if await self._write():
                pause_s = _FIRST_PAUSE_S
            else:
                await trio.sleep(pause_s)
                pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)
                self.wake()

    async def _write(self) -> bool:
        """Returns whether it is done with all that it sent. An entry whose fate is unknown is sent again as it is."""
        due = [(source, entry) for source in self._sources() if (entry := source.next_entry())]
        sent, size_bytes = [], 0
        for source, entry in sorted(due, key=lambda each: each[0].unconfirmed_since_s):
            if size_bytes < _WRITE_BYTES:
                sent.append((source, entry))
                size_bytes += entry.change.size_bytes
        if not sent:
            return True
        try:
            codes = await self._ask(Write([entry for _, entry in sent]))
        except KafkaError as error:
            logger.debug("cannot store the state of %s yet: %s", sent[0][0].title, error)
            return False
        for (source, entry), code in zip(sent, codes, strict=True):
            if source.unconfirmed is not entry:
                continue
            if not code:
                source.confirm()
            elif not KafkaError(code).retriable:
                source.lose_claim()
        return not any(codes)
