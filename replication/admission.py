"""Checking a client's batch: on the event loop if that is quick, and otherwise in a thread."""

from contextlib import suppress
from functools import partial
from typing import Protocol

from logbroker.partition import producers, validation
from logbroker.partition.settings import LogSettings
from logbroker.partition.storage import Storage
from logbroker.wire.batch import BatchHeader
from logbroker.wire.compression import OutputTooLarge
from logbroker.wire.errors import ErrorCode, KafkaError
from logbroker.wire.refusal import Refusal

# Up to these sizes a check takes about a millisecond at most, and is cheaper than the trip to a thread.
_INLINE_BATCH_BYTES = 2 * 2**20
_INLINE_DECOMPRESSED_BYTES = 256 * 1024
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
    limit = settings.max_decompressed_bytes
    check = partial(validation.check_batch, header, batch, settings, storage.wall_clock())
    try:
        if len(batch) <= (_INLINE_DECOMPRESSED_BYTES if header.codec else _INLINE_BATCH_BYTES):
            with suppress(OutputTooLarge):
                return check(min(limit, _INLINE_DECOMPRESSED_BYTES))
        await storage.decompress(partial(check, limit))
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
