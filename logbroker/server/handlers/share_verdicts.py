"""The acknowledgements that a ShareFetch or a ShareAcknowledge carries."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import groupby

import trio

from logbroker.coordinators.queues.desk import Desk
from logbroker.coordinators.queues.source import LOAD_PATIENCE_S, STORE_TIMEOUT_S
from logbroker.coordinators.queues.workers import Partition
from logbroker.server.access.topics import topic_with_id
from logbroker.server.call import Call, Later
from logbroker.server.handlers.share_sessions import MAX_SESSION_PARTITIONS
from logbroker.wire.acls import Operation
from logbroker.wire.errors import ErrorCode, KafkaError
from logbroker.wire.jobs import Verdict
from logbroker.wire.messages.share_fetch import AcknowledgementBatch, ShareTopic
from logbroker.wire.queue_calls import Acknowledgement

MAX_VERDICTS = 100_000
"""In one request. A batch with one type for all its offsets counts once."""
_FINAL = frozenset({Verdict.GAP, Verdict.ACCEPT, Verdict.RELEASE, Verdict.REJECT})


class Verdicts:
    def __init__(self, topics: Sequence[ShareTopic], may_renew: bool) -> None:
        """Raises KafkaError if there are too many."""
        if sum(len(topic.partitions) for topic in topics) > MAX_SESSION_PARTITIONS:
            raise KafkaError(ErrorCode.INVALID_REQUEST, f"a request names at most {MAX_SESSION_PARTITIONS} partitions")
        self._allowed = _FINAL | {Verdict.RENEW} if may_renew else _FINAL
        self._batches: dict[Partition, list[AcknowledgementBatch]] = {}
        self._waits: dict[Partition, Later[None]] = {}
        self._errors: dict[Partition, KafkaError | None] = {}
        for topic in topics:
            for each in topic.partitions:
                if each.acknowledgement_batches:
                    batches = self._batches.setdefault((topic.topic_id, each.partition_index), [])
                    batches += each.acknowledgement_batches
        if sum(len(each.acknowledge_types) or 1 for part in self._batches.values() for each in part) > MAX_VERDICTS:
            raise KafkaError(ErrorCode.INVALID_REQUEST, f"a request carries at most {MAX_VERDICTS} acknowledgements")

    def __bool__(self) -> bool:
        return bool(self._batches)

    async def await_loading(self, desk: Desk) -> None:
        """Clients never send an acknowledgement twice, so it is worth a short wait."""
        if loading := [each for p in self._batches if (each := desk.sources.get(p)) and each.jobs is None]:
            with trio.move_on_after(LOAD_PATIENCE_S):
                for source in loading:
                    with suppress(KafkaError):
                        await source.loaded()

    def apply(self, call: Call, desk: Desk, worker_id: str) -> None:
        """Those of one partition take effect together or not at all."""
        for partition, batches in self._batches.items():
            try:
                topic_with_id(call, Operation.READ, partition[0])
                source = desk.source(partition)
                acknowledgements = [each for batch in batches for each in self._read(batch)]
                self._waits[partition] = desk.acknowledge(worker_id, source, acknowledgements)
                self._errors[partition] = KafkaError(ErrorCode.REQUEST_TIMED_OUT, "it could not be stored in time")
            except KafkaError as error:
                self._errors[partition] = error

    async def outcomes(self) -> dict[Partition, KafkaError | None]:
        """None for those that are durable."""
        with trio.move_on_after(STORE_TIMEOUT_S):
            for partition, stored in self._waits.items():
                try:
                    await stored()
                    self._errors[partition] = None
                except KafkaError as error:
                    self._errors[partition] = error
        return self._errors

    def _read(self, batch: AcknowledgementBatch) -> Iterator[Acknowledgement]:
        first, types = batch.first_offset, batch.acknowledge_types
        if not types or len(types) not in (1, batch.last_offset - first + 1):
            raise KafkaError(ErrorCode.INVALID_REQUEST, "a batch has one acknowledge type, or one for each offset")
        if wrong := set(types) - self._allowed:
            raise KafkaError(ErrorCode.INVALID_REQUEST, f"this request cannot carry acknowledge type {min(wrong)}")
        for kind, alike in groupby(types):
            last = batch.last_offset if len(types) == 1 else first + len(list(alike)) - 1
            yield Acknowledgement(first, last, Verdict(kind))
            first = last + 1
