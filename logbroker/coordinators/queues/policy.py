"""A queue's settings, as the rules use them."""

from dataclasses import dataclass

from logbroker.metadata import queues
from logbroker.metadata.model import Queue
from logbroker.wire import queue_calls as names

JITTER = 0.1


@dataclass(frozen=True)
class Policy:
    attempts: int
    lock_ms: int
    retry_after_ms: int
    max_retry_after_ms: int
    combine_ms: int = 0
    match: str = ""
    rate: int = 0
    from_earliest: bool = True

    @classmethod
    def of(cls, queue: Queue) -> "Policy":
        values = queues.settings_of(queue)
        return cls(
            int(values[names.ATTEMPTS]),
            int(values[names.VISIBILITY_MS]),
            int(values[names.RETRY_AFTER_MS]),
            int(values[names.MAX_RETRY_AFTER_MS]),
            int(values[names.COMBINE_MS]),
            values[names.MATCH],
            int(values[names.RATE]),
            values[names.START] == "earliest",
        )

    def retry_wait_ms(self, failures: int, luck: float) -> int:
        """`luck` is from 0 to 1."""
        wait_ms = min(self.retry_after_ms << min(failures - 1, 40), max(self.retry_after_ms, self.max_retry_after_ms))
        return wait_ms + int(wait_ms * JITTER * luck)
