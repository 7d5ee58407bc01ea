"""What the server counts of its connections and requests, and what it logs of refusals."""

import logging
from collections import Counter

from logbroker.server.spells import Spells
from logbroker.wire.errors import ErrorCode, KafkaError
from logbroker.wire.figures import Latencies, TopicCounts
from logbroker.wire.refusal import Refusal

logger = logging.getLogger(__name__)

TELL_EVERY_S = 10
MAX_LINES = 20
"""In each such spell, over all topics."""
_WHYS: dict[int, str] = {ErrorCode.KAFKA_STORAGE_ERROR: "disk", ErrorCode.NOT_ENOUGH_REPLICAS: "replicas"}


def why_refused(error: KafkaError) -> str | None:
    """None for what clients mend unaided, such as having asked the wrong broker."""
    if isinstance(error, Refusal):
        return error.why
    is_faulty = not error.retriable or error.code == ErrorCode.CORRUPT_MESSAGE
    is_out_of_step = error.code in (ErrorCode.OUT_OF_ORDER_SEQUENCE_NUMBER, ErrorCode.UNKNOWN_PRODUCER_ID)
    return _WHYS.get(error.code) or ("invalid" if is_faulty and not is_out_of_step else None)


class Meters:
    def __init__(self) -> None:
        self.connections = 0
        self.requests: Counter[int] = Counter()
        """By API key."""
        self.produce = Latencies()
        self._spells = Spells(TELL_EVERY_S, MAX_LINES)

    def note_refused(self, counts: TopicCounts, error: KafkaError, topic: str, partition: int, client: str) -> None:
        """Counts a batch, and logs it unless one was just now logged for that topic and cause."""
        if (why := why_refused(error)) is None:
            return
        count = counts.refused[why] = counts.refused.get(why, 0) + 1
        if self._spells.may_tell((topic, why)):
            facts = {"topic": topic, "partition": partition, "client": client[:255], "why": why, "count": count}
            text = "refused a batch of client %r for %s-%d (%d such so far): %s"
            logger.warning(text, facts["client"], topic, partition, count, error.message, extra=facts)
