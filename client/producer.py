"""Writing records."""

import math
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from datetime import datetime
from typing import TYPE_CHECKING, Literal, TypeAlias

import trio

from logbroker.client import values
from logbroker.client.background import YIELD_EVERY_S, finishing, quick_clock, report_beside
from logbroker.client.cluster import Cluster
from logbroker.client.consumer import Consumer, member_of
from logbroker.client.fallback.plan import Plan
from logbroker.client.intake import DirectIntake, GivenHeaders, Intake
from logbroker.client.outbox import Receipt
from logbroker.client.record import SetAside
from logbroker.client.sender import Sender
from logbroker.client.tally import Tally
from logbroker.client.times import Duration, to_seconds
from logbroker.client.transactions.block import Terms, Transactions
from logbroker.wire.compression import Codec

if TYPE_CHECKING:
    from logbroker.client.fallback.relay import Relay

Compression: TypeAlias = Literal["none", "gzip", "snappy", "lz4", "zstd"]

_NO_FALLBACK = "a producer with a spool or a standby has no transactions: one cannot span two places"


class Producer:
    """Stores each record once, and in order within its partition. Any number of tasks may share it.

    A record leaves as soon as its broker has answered the request before, so batches grow with the load.
    """

    def __init__(
        self, tally: Tally, intake: Intake, relay: "Relay | None", transactions: Transactions | None = None
    ) -> None:
        self._transactions = transactions
        self._tally = tally
        self._intake = intake
        self._relay = relay
        self._now = quick_clock()
        self._yield_at = 0.0

    @property
    def stored(self) -> int:
        """How many records the broker has acknowledged. Those of a transaction count once it is committed."""
        return self._tally.stored

    @property
    def spooled(self) -> int:
        """How many records wait in the spool, those of earlier runs included."""
        return self._relay.spooled if self._relay else 0

    @property
    def set_aside(self) -> int:
        """How many more the spool keeps because the broker will not store them."""
        return self._relay.set_aside if self._relay else 0

    @trio.lowlevel.enable_ki_protection  # Ctrl-C must not leave a batch half opened.
    async def send(
        self,
        topic: str,
        value: object,
        *,
        key: str | bytes | None = None,
        headers: GivenHeaders | None = None,
        timestamp: datetime | int | None = None,
        partition: int | None = None,
    ) -> Receipt:
        """Queues a record, waiting only for room in the buffer. An int `timestamp` is in epoch milliseconds.

        If this raises or is cancelled, the record was not queued. It raises DeliveryError when an earlier record has
        failed with nobody waiting on its receipt, so that a caller who never looks is still told.
        """
        intake = self._intake
        if (
            type(value) is bytes
            and headers is None
            and timestamp is None
            and partition is None
            and self._now() < self._yield_at
            and (receipt := intake.try_plain(topic, value, key)) is not None
        ):
            return receipt
        record, size = intake.prepare(value, key, headers, timestamp)
        if self._now() >= self._yield_at or (receipt := intake.try_queue(topic, record, size, partition)) is None:
            receipt = await intake.queue(topic, record, size, partition)
            self._yield_at = self._now() + YIELD_EVERY_S
        return receipt

    async def flush(self) -> None:
        """Waits until every record sent so far is stored or spooled.

        Raises DeliveryError if any has failed since the last flush.
        """
        await self._intake.tally.flush()

    def transaction(self, consumer: Consumer | None = None) -> AbstractAsyncContextManager[None]:
        """What any task sends during the block is committed as it ends, or aborted if it raises or is cancelled.

        The offsets of all that `consumer` has handed out are committed with it, and an abort rewinds the consumer.
        Leaving the block raises TransactionAbortedError, FencedError or TransactionInDoubtError unless it committed.
        """
        if self._transactions is None:
            raise ValueError(_NO_FALLBACK)
        return self._transactions.open(None if consumer is None else member_of(consumer), self._use)

    def _use(self, intake: Intake) -> None:
        self._intake = intake

    async def drain(self, timeout: Duration | None = None) -> None:
        """Flushes, and waits until the spool is empty. Raises UnavailableError if that outlasts `timeout`.

        Raises DeliveryError if the spool holds records that were set aside.
        """
        deadline = math.inf if timeout is None else trio.current_time() + to_seconds(timeout, "timeout")
        await self.flush()
        if self._relay:
            await self._relay.until_spool_is_empty(deadline)

    async def take_set_aside(self) -> AsyncIterator[SetAside]:
        """The spooled records that the broker will not store, oldest first, to send again or to drop.

        They leave the spool a batch at a time, after a flush, once the loop has gone past the batch.
        """
        if self._relay:
            async for record in self._relay.take_set_aside():
                yield record


@asynccontextmanager
async def open_producer(
    cluster: Cluster,
    encoding: values.Encoding,
    compression: Compression,
    buffer_bytes: int,
    plan: Plan | None,
    terms: Terms,
) -> AsyncIterator[Producer]:
    values.check_encoding(encoding)
    if compression.upper() not in Codec.__members__:
        raise ValueError(f"the compression is none, gzip, snappy, lz4 or zstd, not {compression!r}")
    codec = Codec[compression.upper()]
    tally: Tally
    if plan:
        if terms.transactional_id:
            raise ValueError(_NO_FALLBACK)
        from logbroker.client.fallback.relay import Relay, RelayIntake  # Late, as it brings SQLite.

        tally = relay = Relay(cluster, codec, plan)
        producer = Producer(relay, RelayIntake(relay, encoding, buffer_bytes), relay)
    else:
        tally = sender = Sender(cluster, codec)
        plain = DirectIntake(sender, encoding, buffer_bytes)
        transactions = Transactions(cluster, codec, encoding, buffer_bytes, terms, plain)
        producer = Producer(sender, transactions.between, None, transactions)
        if terms.transactional_id:
            await transactions.start()

    async def close() -> None:
        tally.closed = True
        await tally.drain()

    try:
        async with tally.running(), finishing(close):
            yield producer
    except BaseException as error:
        if failure := tally.abandon():
            report_beside(error, failure)
        raise
    if failure := tally.abandon():
        raise failure
