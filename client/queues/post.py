"""The one producer that all of a client's puts and replies share, so that they go in batches."""

from collections.abc import Awaitable, Callable

import trio

from logbroker.client import values
from logbroker.client.background import Backstage
from logbroker.client.cluster import Cluster
from logbroker.client.intake import DirectIntake, GivenHeaders
from logbroker.client.outbox import Receipt, outcome_at_hand
from logbroker.client.queues.errands import Errands
from logbroker.client.sender import Sender
from logbroker.client.times import now_ms
from logbroker.wire.compression import Codec
from logbroker.wire.schema import NewRecord

_BUFFER_BYTES = 32 * 2**20


class Post:
    """A record's failure is told through its own receipt, and to nobody else. A topic that blocks holds up no other."""

    def __init__(self, cluster: Cluster, backstage: Backstage) -> None:
        self._sender = Sender(cluster, Codec.LZ4, topics_apart=True)
        self._intakes = {encoding: DirectIntake(self._sender, encoding, _BUFFER_BYTES) for encoding in values.ENCODERS}
        self._backstage = backstage
        self._errands = Errands()
        self._is_started = False

    def prepare(
        self,
        value: object,
        key: str | bytes | None,
        headers: GivenHeaders | None,
        encoding: values.Encoding = "cbor",
        timestamp_ms: int | None = None,
    ) -> tuple[NewRecord, int]:
        """The record and its size. Raises TypeError or ValueError."""
        return self._intakes[encoding].prepare(value, key, headers, now_ms() if timestamp_ms is None else timestamp_ms)

    async def partition_count(self, topic: str, create: Callable[[], Awaitable[object]] | None = None) -> int:
        """If the topic is new to us, `create` comes first."""

        async def learn() -> None:
            if create:
                await create()
            await self._sender.learn(topic)

        while topic not in self._sender.outboxes:
            await self._errands.share(topic, learn)
        return len(self._sender.outboxes[topic])

    @trio.lowlevel.enable_ki_protection
    async def send(self, topic: str, record: NewRecord, size: int, partition: int | None = None) -> Receipt:
        """Waits only for room in the buffer. If this raises or is cancelled, the record was not queued."""
        if not self._is_started:
            self._backstage.start(self._run)
            self._is_started = True
        await self.partition_count(topic)
        intake = self._intakes["cbor"]  # Either would do, as the record is encoded already.
        receipt = intake.try_queue(topic, record, size, partition) or await intake.queue(topic, record, size, partition)
        outcome_at_hand(receipt)  # Marks it as watched, or its failure would be raised in the next send.
        return receipt

    async def _run(self) -> None:
        try:
            await self._sender.run()
        finally:
            self._sender.closed = True
            self._sender.abandon()
