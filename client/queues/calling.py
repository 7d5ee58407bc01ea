"""Jobs whose result somebody waits for.

The job's `lb-call` header is `QUEUE:PARTITION:ID`. The reply goes to that partition of `QUEUE.replies`, with the id as
its key. It holds the result, or else an error's text, with the error's type in the header `lb-error`.
"""

import random
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from copy import copy
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import trio

from logbroker.client import topics, values
from logbroker.client.background import Backstage, in_background
from logbroker.client.cluster import Cluster, TopicPartition
from logbroker.client.errors import (
    MISSING_TOPIC,
    TOO_LARGE,
    BrokerError,
    DeliveryError,
    JobError,
    LogbrokerError,
    OffsetOutOfRangeError,
    has_code,
)
from logbroker.client.inbox import Inbox
from logbroker.client.offsets import find_offsets
from logbroker.client.queues.errands import Errands
from logbroker.client.queues.ids import new_id
from logbroker.client.queues.job import type_and_text
from logbroker.client.queues.post import Post
from logbroker.client.record import Record
from logbroker.wire.errors import ErrorCode
from logbroker.wire.jobs import CALL
from logbroker.wire.schema import NewRecord

ERROR_TYPE = "lb-error"
_PARTITIONS = 4
_SETTINGS = {"retention.ms": 600_000, "segment.ms": 600_000}
_HEADER = re.compile(rb"([^:]+):([0-9]{1,9}):([0-9A-Za-z_-]{1,64})")


class Caller(NamedTuple):
    queue: str
    partition: int
    id: bytes

    @property
    def header(self) -> tuple[str, bytes]:
        return CALL, b"%b:%d:%b" % (self.queue.encode(), self.partition, self.id)


def caller_of(job: Record, queue: str) -> Caller | None:
    """To another queue on the same topic, it is a job like any other."""
    found = _HEADER.fullmatch(dict(job.headers).get(CALL) or b"")
    return Caller(queue, int(found[2]), found[3]) if found and found[1] == queue.encode() else None


def replies_topic(queue: str) -> str:
    return f"{queue}.replies"


@dataclass
class Call:
    caller: Caller
    ended: trio.Event = field(default_factory=trio.Event)
    reply: Record | Exception | None = None

    def end(self, reply: Record | Exception) -> None:
        if self.reply is None:  # A job that ran twice replies twice.
            self.reply = reply
            self.ended.set()

    async def result(self) -> Any:
        await self.ended.wait()
        if isinstance(reply := self.reply, Exception):
            raise reply
        assert reply is not None
        if (kind := dict(reply.headers).get(ERROR_TYPE)) is not None:
            raise JobError(kind.decode(errors="replace"), (reply.raw_value or b"").decode(errors="replace"))
        return reply.value


class Replies:
    """A client reads one partition of each called queue's replies, from its first call on."""

    def __init__(self, cluster: Cluster, backstage: Backstage, post: Post) -> None:
        self._cluster = cluster
        self._backstage = backstage
        self._post = post
        self._errands = Errands()
        self._readers: dict[str, tuple[int, dict[bytes | None, Call]]] = {}

    @asynccontextmanager
    async def expect(self, queue: str) -> AsyncIterator[Call]:
        while queue not in self._readers:
            await self._errands.share(queue, partial(self._start_reading, queue))
        partition, calls = self._readers[queue]
        call = Call(Caller(queue, partition, new_id().encode()))
        calls[call.caller.id] = call
        try:
            yield call
        finally:
            del calls[call.caller.id]

    async def send_result(self, caller: Caller, result: object, encoding: values.Encoding) -> Exception | None:
        """Returns what is wrong with the result, if it can never be sent. Raises LogbrokerError for other trouble."""
        try:
            record, size = self._post.prepare(result, caller.id, None, encoding)
        except Exception as error:  # Encoding may run the result's own code.
            return error
        try:
            await self._send(caller, record, size)
        except DeliveryError as error:
            if not has_code(error.__cause__, *TOO_LARGE):
                raise
            return ValueError(f"the result is too large to send: {error.__cause__}")
        return None

    async def send_error(self, caller: Caller, error: BaseException) -> None:
        kind, text = type_and_text(error)
        await self._send(caller, *self._post.prepare(text, caller.id, {ERROR_TYPE: kind}))

    async def _send(self, caller: Caller, record: NewRecord, size: int) -> None:
        topic = replies_topic(caller.queue)
        count = await self._post.partition_count(topic, partial(self._ensure, topic))
        await (await self._post.send(topic, record, size, caller.partition % count)).wait()

    async def _ensure(self, topic: str) -> int:
        (found,) = await self._cluster.retry(partial(self._cluster.refresh, [topic]))
        if found.error_code in MISSING_TOPIC:
            try:
                await topics.create(self._cluster, topic, _PARTITIONS, None, _SETTINGS)
            except BrokerError as error:
                if error.code != ErrorCode.TOPIC_ALREADY_EXISTS:
                    raise
        return await topics.await_topic(self._cluster, topic)

    async def _start_reading(self, queue: str) -> None:
        topic = replies_topic(queue)
        partition = TopicPartition(topic, random.randrange(min(await self._ensure(topic), _PARTITIONS)))
        inbox = Inbox()
        fetcher = inbox.open(self._cluster, await find_offsets(self._cluster, [partition], "latest"), None)
        calls: dict[bytes | None, Call] = {}

        async def read() -> None:
            failure: Exception = trio.ClosedResourceError("the client's block has ended")
            try:
                async with in_background(fetcher.run):
                    while True:
                        with suppress(OffsetOutOfRangeError):
                            for record in await inbox.next_batch(1000):
                                if call := calls.get(record.raw_key):
                                    call.end(record)
            except LogbrokerError as error:
                failure = error
            finally:
                del self._readers[queue]
                for call in calls.values():
                    call.end(copy(failure))

        self._backstage.start(read)
        self._readers[queue] = partition.partition, calls
