"""Telling the client and the admin that stored records cannot be read."""

import logging

from logbroker.partition.scanning import REPAIR_ADVICE, Damage, is_damage
from logbroker.wire.errors import ErrorCode, KafkaError

logger = logging.getLogger(__name__)


class ReadErrors:
    """A consumer that is stuck retries for ever, so a partition logs an error only when it differs from the last."""

    def __init__(self) -> None:
        self._last = ""

    def report(self, error: OSError | Damage) -> KafkaError:
        if str(error) != self._last:
            self._last = str(error)
            logger.error("cannot serve records: %s%s", error, f". {REPAIR_ADVICE}" if is_damage(error) else "")
        if isinstance(error, Damage):
            return KafkaError(ErrorCode.CORRUPT_MESSAGE, f"the stored batch at offset {error.offset} is damaged")
        return KafkaError(ErrorCode.KAFKA_STORAGE_ERROR, f"the broker cannot read: {error.strerror or error}")
