"""Reading a queue's dead letters."""

from collections.abc import AsyncGenerator
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from msgspec.structs import astuple

from logbroker.client.background import in_background
from logbroker.client.cluster import Cluster, TopicPartition
from logbroker.client.errors import MISSING_TOPIC, OffsetOutOfRangeError
from logbroker.client.inbox import Inbox
from logbroker.client.offsets import find_offsets
from logbroker.client.record import Record
from logbroker.wire import jobs as names
from logbroker.wire.queue_calls import DEAD_LETTER, QueueSpec
from logbroker.wire.schema import Uuid

_PAGE_OFFSETS = 2000
_PAGE_BYTES = 4 * 2**20


class Origin(NamedTuple):
    topic: str
    partition: int
    offset: int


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
    name = spec.settings[DEAD_LETTER]
    (topic,) = await cluster.retry(partial(cluster.refresh, [name]))
    if topic.error_code in MISSING_TOPIC:
        return {}
    return {TopicPartition(name, each.partition_index): each.leader_id >= 0 for each in cluster.topic(name).partitions}


async def find_spans(cluster: Cluster, spec: QueueSpec, partitions: list[TopicPartition], whole: bool) -> list[Span]:
    """Up to where they end now, from the first letter that was not sent back, or from the very first."""
    starts, ends = [await find_offsets(cluster, partitions, place) for place in ("earliest", "latest")]
    redriven = {} if whole else {(topic_id, index): offset for topic_id, index, offset in spec.redriven}
    spans = []
    for each in partitions:
        topic_id = cluster.topic(each.topic).topic_id
        spans.append(Span(each, topic_id, max(starts[each], redriven.get((topic_id, each.partition), 0)), ends[each]))
    return [span for span in spans if span.start < span.end]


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


def size_of(record: Record) -> int:
    headers = sum(len(name) + len(content or b"") for name, content in record.headers)
    return len(record.raw_key or b"") + len(record.raw_value or b"") + headers


def _letter(record: Record, queue: str) -> DeadLetter | None:
    facts = dict(record.headers)
    topic, error = ((facts.get(name) or b"").decode(errors="replace") for name in (names.DEAD_TOPIC, names.DEAD_ERROR))
    partition, offset, attempts = (
        names.number_in(record.headers, name) for name in (names.DEAD_PARTITION, names.DEAD_OFFSET, names.DEAD_ATTEMPTS)
    )
    if facts.get(names.DEAD_QUEUE) != queue.encode() or not topic or partition is None or offset is None:
        return None
    return DeadLetter(*astuple(record), Origin(topic, partition, offset), attempts or 0, error)  # type: ignore[call-arg]
