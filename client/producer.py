"""Writing records."""

import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import datetime
from typing import TYPE_CHECKING, Literal, TypeAlias

import trio
from trio import current_time

from logbroker.client import values
from logbroker.client.background import YIELD_EVERY_S, finishing, report_beside
from logbroker.client.cluster import Cluster
from logbroker.client.fallback.plan import Plan
from logbroker.client.intake import DirectIntake, GivenHeaders, Intake
from logbroker.client.outbox import Receipt
from logbroker.client.record import SetAside
from logbroker.client.sender import Sender
from logbroker.client.tally import Tally
from logbroker.client.times import Duration, to_seconds
from logbroker.wire.compression import Codec

if TYPE_CHECKING:
    from logbroker.client.fallback.relay import Relay

Compression: TypeAlias = Literal["none", "gzip", "snappy", "lz4", "zstd"]


class Producer:
    """Stores each record once, and in order within its partition. Any number of tasks may share it.

    A record leaves as soon as its broker has answered the request before, so batches grow with the load.
    """

    def __init__(self, tally: Tally, intake: Intake, relay: "Relay | None") -> None:
        self._tally = tally
        self._intake = intake
        self._relay = relay
        self._yield_at = 0.0

    @property
    def stored(self) -> int:
        """How many records the broker has acknowledged."""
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
        record, size = intake.prepare(value, key, headers, timestamp)
        if current_time() >= self._yield_at or (receipt := intake.try_queue(topic, record, size, partition)) is None:
            receipt = await intake.queue(topic, record, size, partition)
            self._yield_at = current_time() + YIELD_EVERY_S
        return receipt

    async def flush(self) -> None:
        """Waits until every record sent so far is stored or spooled.

        Raises DeliveryError if any has failed since the last flush.
        """
        await self._tally.flush()

    async def drain(self, timeout: Duration | None = None) -> None:
        """Flushes, and waits until the spool is empty. Raises UnavailableError if that outlasts `timeout`.

        Raises DeliveryError if the spool holds records that were set aside.
        """
        deadline = math.inf if timeout is None else current_time() + to_seconds(timeout, "timeout")
        await self._tally.flush()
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
    cluster: Cluster, encoding: values.Encoding, compression: Compression, buffer_bytes: int, plan: Plan | None
) -> AsyncIterator[Producer]:
    if encoding not in values.ENCODERS:
        raise ValueError(f"the encoding is cbor or json, not {encoding!r}")
    if compression.upper() not in Codec.__members__:
        raise ValueError(f"the compression is none, gzip, snappy, lz4 or zstd, not {compression!r}")
    codec = Codec[compression.upper()]
    tally: Tally
    if plan:
        from logbroker.client.fallback.relay import Relay, RelayIntake  # Late, as it brings SQLite.

        tally = relay = Relay(cluster, codec, plan)
        producer = Producer(relay, RelayIntake(relay, encoding, buffer_bytes), relay)
    else:
        tally = sender = Sender(cluster, codec)
        producer = Producer(sender, DirectIntake(sender, encoding, buffer_bytes), None)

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
