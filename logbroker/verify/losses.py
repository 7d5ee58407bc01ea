"""Saying what it means that records are lost, in the topics where that is more than the records themselves."""

from contextlib import suppress

import cbor2

from logbroker.metadata.model import Topic
from logbroker.wire.batch import BatchHeader, read_records
from logbroker.wire.errors import KafkaError
from logbroker.wire.topic_names import GROUPS_TOPIC, QUEUES_TOPIC, TRANSACTIONS_TOPIC

_MAX_NAMES = 20
_MEANINGS = {
    GROUPS_TOPIC: "a group may go back to an earlier commit or have none, or have to join again",
    QUEUES_TOPIC: "a queue may hand out settled jobs again, or forget jobs that were held or waiting for a retry",
    TRANSACTIONS_TOPIC: "a producer may be fenced, or leave a transaction hanging (see docs/guarantees.md)",
}
_COMPACTED = "a key whose last value or tombstone was there goes back to an earlier value, if one is left"


class Losses:
    """For one partition. Show it the intact batches, if its topic is internal."""

    def __init__(self, topic: Topic, queue_names: dict[str, str]) -> None:
        self._topic = topic
        self._queue_names = queue_names
        self._names: set[str] = set()

    def note(self, header: BatchHeader, batch: memoryview) -> None:
        if len(self._names) <= _MAX_NAMES and header.record_count:
            with suppress(KafkaError, cbor2.CBORDecodeError, LookupError, TypeError):
                name = str(cbor2.loads(read_records(header, batch)[0][2] or b"")[0])
                self._names.add(self._queue_names.get(name.partition("/")[0], name))

    def meaning(self) -> str | None:
        if not self._topic.internal:
            return _COMPACTED if "compact" in self._topic.settings.get("cleanup.policy", "") else None
        names = ", ".join(map(repr, sorted(self._names)[:_MAX_NAMES])) + ", and more" * (len(self._names) > _MAX_NAMES)
        return f"{_MEANINGS[self._topic.name]}; this partition still has the state of {names or 'none'}"
