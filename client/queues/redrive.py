"""Sending dead letters back to their queue, and to no other that reads the same topics."""

from collections import OrderedDict, defaultdict
from contextlib import aclosing
from functools import partial

from logbroker.client.brokers import answer_to
from logbroker.client.cluster import Cluster, TopicPartition
from logbroker.client.errors import BrokerError, LogbrokerError
from logbroker.client.queues import dead
from logbroker.client.queues.dead import DeadLetter, Span
from logbroker.client.queues.directory import Directory, ask, find, topics_of
from logbroker.client.queues.job import Origin
from logbroker.client.queues.post import Post
from logbroker.client.queues.putting import check_key
from logbroker.client.record import size_of
from logbroker.wire import jobs as names
from logbroker.wire.batch import build_batch
from logbroker.wire.compression import Codec
from logbroker.wire.errors import ErrorCode
from logbroker.wire.queue_calls import NoteRedriven, QueueSpec, ReviveJobs
from logbroker.wire.schema import NewRecord, Uuid

_STEP_BYTES = 4 * 2**20
"""A larger letter goes alone."""
_REMEMBERED_JOBS = 100_000
"""A job's second letter, written after a crash, follows its first closely."""


class Redrive:
    """Each step of letters is sent back before it is noted, so that a failure in between loses none."""

    def __init__(self, cluster: Cluster, directory: Directory, post: Post, queue: str, limit: int | None) -> None:
        self._cluster = cluster
        self._directory = directory
        self._post = post
        self._queue = queue
        self._limit = limit
        self._sent = 0
        self._seen: OrderedDict[tuple[bytes | None, Origin], None] = OrderedDict()

    async def run(self) -> int:
        spec = await find(self._cluster, self._queue)
        partitions = list(await dead.dead_partitions(self._cluster, spec))
        try:
            for span in await dead.find_spans(self._cluster, spec, partitions, whole=False):
                await self._send_span(span)
        except (LogbrokerError, ValueError) as error:
            error.add_note(f"the redrive stopped with {self._sent:,} jobs sent back; another goes on from there")
            raise
        return self._sent

    async def _send_span(self, span: Span) -> None:
        noted = span.start
        async with aclosing(dead.pages(self._cluster, self._queue, span)) as pages:
            async for letters, page_end in pages:
                while noted < page_end:
                    chosen, letters = self._choose(letters)
                    if chosen:
                        await self._send_back(chosen)
                    if (reached := letters[0].offset if letters else page_end) > noted:
                        note = NoteRedriven(self._queue, span.topic_id, span.partition.partition, noted := reached)
                        await ask(self._cluster, note)
                    self._sent += len(chosen)
                    if letters and self._sent == self._limit:
                        return

    def _choose(self, letters: list[DeadLetter]) -> tuple[list[DeadLetter], list[DeadLetter]]:
        """One for each job of the next step, and the letters that are left."""
        chosen: list[DeadLetter] = []
        size = 0
        for number, letter in enumerate(letters):
            if (job := (dict(letter.headers).get(names.DEAD_TOPIC_ID), letter.origin)) not in self._seen:
                size += size_of(letter)
                if self._sent + len(chosen) == self._limit or (chosen and size > _STEP_BYTES):
                    return chosen, letters[number:]
                chosen.append(letter)
                self._seen[job] = None
                if len(self._seen) > _REMEMBERED_JOBS:
                    self._seen.popitem(last=False)
        return chosen, []

    async def _send_back(self, letters: list[DeadLetter]) -> None:
        spec = await find(self._cluster, self._queue)
        feeds = {
            (topic.name, topic.topic_id.hex().encode(), each.partition_index): topic.topic_id
            for topic in await self._cluster.retry(partial(self._cluster.refresh, topics_of(spec)))
            for each in topic.partitions
        }
        homes: defaultdict[tuple[Uuid, TopicPartition], list[DeadLetter]] = defaultdict(list)
        homeless = []
        for letter in letters:
            topic, index = letter.origin.topic, letter.origin.partition
            if topic_id := feeds.get((topic, dict(letter.headers).get(names.DEAD_TOPIC_ID) or b"", index)):
                homes[topic_id, TopicPartition(topic, index)].append(letter)
            else:
                homeless.append(letter)
        if len(homes) + bool(homeless) > 1:  # A step that one partition refused would be repeated in the others.
            for home in homes:
                await self._revive(*home, [])
        if homeless:
            await self._put(spec if topics_of(spec) else await self._directory.get(self._queue), homeless)
        for home, its_letters in homes.items():
            try:
                await self._revive(*home, its_letters)
            except BrokerError as error:
                if error.code != ErrorCode.MESSAGE_TOO_LARGE:
                    raise
                await self._put(spec, its_letters)

    async def _revive(self, topic_id: Uuid, partition: TopicPartition, letters: list[DeadLetter]) -> None:
        jobs = [(each.origin.offset, bytes(build_batch([_job_in(each)], Codec.LZ4))) for each in letters]
        call, cluster = ReviveJobs(self._queue, topic_id, partition.partition, jobs), self._cluster

        async def attempt() -> None:
            await cluster.refresh([partition.topic])
            await answer_to(call, partial(cluster.call_leader, cluster.leader(partition), [partition]))

        await cluster.retry(attempt)

    async def _put(self, spec: QueueSpec, letters: list[DeadLetter]) -> None:
        for letter in letters:
            check_key(spec, letter.raw_key)
        receipts = []
        for timestamp_ms, key, value, headers in map(_job_in, letters):
            prepared = self._post.prepare(value, key, headers, timestamp_ms=timestamp_ms)
            receipts.append(await self._post.send(topics_of(spec)[0], *prepared))
        for receipt in receipts:
            await receipt.wait()


def _job_in(letter: DeadLetter) -> NewRecord:
    timestamp_ms = names.number_in(letter.headers, names.DEAD_TIMESTAMP)
    headers = tuple(header for header in letter.headers if not header[0].startswith(names.DEAD_PREFIX))
    return letter.timestamp_ms if timestamp_ms is None else timestamp_ms, letter.raw_key, letter.raw_value, headers
