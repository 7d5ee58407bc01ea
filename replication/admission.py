"""Checking a client's batch: on the event loop if that is quick, and otherwise in a thread."""

from functools import partial
from typing import Protocol

from logbroker.partition import producers, validation
from logbroker.partition.settings import LogSettings
from logbroker.partition.storage import Storage
from logbroker.wire.batch import BatchHeader
from logbroker.wire.compression import Codec, OutputTooLarge
from logbroker.wire.errors import ErrorCode, KafkaError
from logbroker.wire.refusal import Refusal

# Up to these sizes, once decompressed, a check takes about a millisecond, and is cheaper than the trip to a thread.
_INLINE_BYTES: dict[int, int] = {Codec.NONE: 2 * 2**20, Codec.LZ4: 2**20, Codec.SNAPPY: 2**20}
_INLINE_BYTES_OF_OTHERS = 256 * 1024
FEW_PRODUCERS = 16
"""A partition takes so many however short memory is."""


class Gate(Protocol):
    """Has the last word on one batch that is good, new and in order."""

    def lets_in(self) -> bool:
        """On True the batch is written in the same step. On False it must `wait`. Raises KafkaError to refuse it."""

    async def wait(self) -> None:
        """Until it is worth asking again."""

    def leave(self) -> None:
        """Called in the end, whatever became of the batch."""


async def admit(storage: Storage, settings: LogSettings, header: BatchHeader, batch: memoryview) -> None:
    limit, now_ms = settings.max_decompressed_bytes, storage.wall_clock()
    if len(batch) <= (inline_bytes := _INLINE_BYTES.get(header.codec, _INLINE_BYTES_OF_OTHERS)):
        try:
            return validation.check_batch(header, batch, settings, now_ms, min(limit, inline_bytes))
        except OutputTooLarge:
            pass
    try:
        await storage.decompress(partial(validation.check_batch, header, batch, settings, now_ms, limit))
    except OutputTooLarge:
        message = f"the batch decompresses to more than this topic's max.decompressed.message.bytes ({limit})"
        raise KafkaError(ErrorCode.MESSAGE_TOO_LARGE, message) from None


def admit_producer(storage: Storage, known: producers.Producers) -> None:
    """For one that the partition does not know. It must wait if room for it would cost another its idempotence."""
    if not known.has_room(storage.wall_clock()):
        minutes = producers.PROTECTED_MS // 60_000
        cause = f"a partition takes at most {producers.MAX_PRODUCERS:,} producer ids in {minutes} minutes"
        raise Refusal(ErrorCode.NOT_ENOUGH_REPLICAS, "overload", cause, 1)
    if len(known) >= FEW_PRODUCERS and (shortage := storage.headroom.shortage("producers")):
        raise Refusal(ErrorCode.NOT_ENOUGH_REPLICAS, "overload", shortage, 1)
