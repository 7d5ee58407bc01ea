"""Reading a queue's dead letters."""

from collections.abc import AsyncGenerator, Collection
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from msgspec.structs import astuple

from logbroker.client.background import in_background
from logbroker.client.cluster import Cluster, TopicPartition
from logbroker.client.errors import MISSING_TOPIC, OffsetOutOfRangeError
from logbroker.client.inbox import Inbox
from logbroker.client.offsets import find_offsets
from logbroker.client.queues.job import Origin
from logbroker.client.record import Record, size_of
from logbroker.wire import jobs as names
from logbroker.wire.queue_calls import DEAD_LETTER, QueueSpec
from logbroker.wire.schema import Uuid

_PAGE_OFFSETS = 2000
_PAGE_BYTES = 4 * 2**20


class DeadLetter(Record):
    """A record of the dead-letter topic, with the job's key, value and headers. Its timestamp is the time of death."""

    origin: Origin
    attempts: int
    error: str


class Span(NamedTuple):
    partition: TopicPartition
    topic_id: Uuid
    start: int
    end: int


async def dead_partitions(cluster: Cluster, spec: QueueSpec) -> dict[TopicPartition, bool]:
    """Each with whether it has a leader. There are none if the topic has been deleted."""
    return await partitions_of(cluster, [spec.settings[DEAD_LETTER]])


async def partitions_of(cluster: Cluster, names: Collection[str]) -> dict[TopicPartition, bool]:
    topics = await cluster.retry(partial(cluster.refresh, names))
    return {
        TopicPartition(topic.name, each.partition_index): each.leader_id >= 0
        for topic in topics
        if topic.name and topic.error_code not in MISSING_TOPIC
        for each in cluster.topic(topic.name).partitions
    }


async def find_spans(cluster: Cluster, spec: QueueSpec, partitions: list[TopicPartition], whole: bool) -> list[Span]:
    """Up to where they end now, from the first letter that was not sent back, or from the very first."""
    spans = await whole_spans(cluster, partitions)
    return spans if whole else not_redriven(spec, spans)


async def whole_spans(cluster: Cluster, partitions: list[TopicPartition]) -> list[Span]:
    starts, ends = [await find_offsets(cluster, partitions, place) for place in ("earliest", "latest")]
    spans = (Span(each, cluster.topic(each.topic).topic_id, starts[each], ends[each]) for each in partitions)
    return [span for span in spans if span.start < span.end]


def not_redriven(spec: QueueSpec, spans: list[Span]) -> list[Span]:
    """What is left of those that lie in the queue's own dead-letter topic."""
    redriven = {(topic_id, index): offset for topic_id, index, offset in spec.redriven}
    rests = (
        span._replace(start=max(span.start, redriven.get((span.topic_id, span.partition.partition), 0)))
        for span in spans
        if span.partition.topic == spec.settings[DEAD_LETTER]
    )
    return [span for span in rests if span.start < span.end]


async def pages(cluster: Cluster, queue: str, span: Span) -> AsyncGenerator[tuple[list[DeadLetter], int], None]:
    """The queue's own letters, and the offset that the page ends before. No task outlives a step."""
    start = span.start
    while start < span.end:
        inbox, letters, size = Inbox(), [], 0
        fetcher = inbox.open(cluster, {span.partition: start}, {span.partition: min(span.end, start + _PAGE_OFFSETS)})
        async with in_background(fetcher.run):
            with suppress(OffsetOutOfRangeError):  # Retention has removed some meanwhile.
                while size < _PAGE_BYTES and (records := await inbox.next_batch(_PAGE_OFFSETS)):
                    letters += [letter for record in records if (letter := _letter(record, queue))]
                    size += sum(map(size_of, records))
        inbox.mark_processed()
        if (reached := inbox.progress()[span.partition]) <= start:
            return  # The log has lost its end.
        yield letters, (start := min(reached, span.end))


def _letter(record: Record, queue: str) -> DeadLetter | None:
    facts = dict(record.headers)
    topic, error = ((facts.get(name) or b"").decode(errors="replace") for name in (names.DEAD_TOPIC, names.DEAD_ERROR))
    partition, offset, attempts = (
        names.number_in(record.headers, name) for name in (names.DEAD_PARTITION, names.DEAD_OFFSET, names.DEAD_ATTEMPTS)
    )
    if facts.get(names.DEAD_QUEUE) != queue.encode() or not topic or partition is None or offset is None:
        return None
    return DeadLetter(*astuple(record), Origin(topic, partition, offset), attempts or 0, error)  # type: ignore[call-arg]
