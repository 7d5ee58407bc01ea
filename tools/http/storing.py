"""Storing one request's records, and learning exactly what became of each.

The client's producer would mix callers in one batch, and wait out refusals that must be told at once.
"""

import random
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import trio

from logbroker.client.background import plain_nursery
from logbroker.client.cluster import TopicPartition
from logbroker.client.connection import Address, NotSentError
from logbroker.client.errors import NEVER_WRITTEN, BrokerError, LogbrokerError, UnavailableError, refusal
from logbroker.client.outbox import Identity
from logbroker.client.sender import ACKS_ALL, new_identity
from logbroker.tools.http import limits
from logbroker.tools.http.callers import Caller
from logbroker.tools.http.errors import HttpError, as_http_error, bad_request, refused
from logbroker.tools.http.pacing import Pacer
from logbroker.tools.http.posted import Posted
from logbroker.wire.batch import build_batch
from logbroker.wire.compression import Codec
from logbroker.wire.errors import ErrorCode
from logbroker.wire.kernel import partition_of
from logbroker.wire.messages.produce import ProduceRequest, ProduceResponse
from logbroker.wire.refusal import read_refusal

_LAST_EPOCH = 2**15 - 2


@dataclass(eq=False)
class Part:
    """A request's records for one partition. They are one batch, so all are stored or none is."""

    partition: TopicPartition
    indexes: list[int] = field(default_factory=list)
    batch: bytearray = field(default_factory=bytearray)
    outcome: int | HttpError | None = None
    """The first record's offset, or why it has none."""
    in_doubt: bool = False

    def fail(self, error: HttpError) -> None:
        doubt = HttpError(504, "in_doubt", f"records may or may not have been stored: {error.message}", 1)
        self.outcome = doubt if self.in_doubt else error


class Storer:
    """A request borrows a producer id to itself, at a new epoch. So its retries are stored once, its sequences all
    begin at 0, and the brokers remember only as many producers as there were requests at one time.
    """

    def __init__(self, revision: Callable[[], int]) -> None:
        self._revision = revision
        self._spare: list[Identity] = []

    async def store(self, caller: Caller, topic: str, records: Sequence[Posted]) -> list[Part]:
        """Every part comes back with its outcome. If this raises, nothing was sent."""
        await caller.keep_pace(ProduceRequest, limits.HOLD_S)
        cluster = caller.cluster
        parts = _place(topic, await caller.count_partitions(topic, self._revision()), records)
        identity = self._spare.pop() if self._spare else await cluster.retry(lambda: new_identity(cluster))
        try:
            pacer = Pacer()
            for part in parts:
                codec = Codec.LZ4 if len(part.indexes) > 1 else Codec.NONE
                part.batch = build_batch([records[index].record for index in part.indexes], codec, *identity, 0)
                await pacer.breathe()
            await _Delivery(caller, topic, parts).run()
        finally:
            if identity.epoch < _LAST_EPOCH:
                self._spare.append(identity._replace(epoch=identity.epoch + 1))
        return parts


def _place(topic: str, count: int, records: Sequence[Posted]) -> list[Part]:
    parts: dict[int, Part] = {}
    keyless = random.randrange(count)
    for index, posted in enumerate(records):
        if (partition := posted.partition) is None:
            partition = keyless if (key := posted.record[1]) is None else partition_of(key, count)
        if partition not in parts:
            if not 0 <= partition < count:
                raise bad_request(f"topic {topic} has partitions 0 to {count - 1}, not {partition}")
            parts[partition] = Part(TopicPartition(topic, partition))
        parts[partition].indexes.append(index)
    return list(parts.values())


class _Delivery:
    def __init__(self, caller: Caller, topic: str, parts: list[Part]) -> None:
        self._caller = caller
        self._cluster = caller.cluster
        self._topic = topic
        self._parts = parts
        self._trouble: LogbrokerError | None = None

    @property
    def _unsettled(self) -> list[Part]:
        return [part for part in self._parts if part.outcome is None]

    async def run(self) -> None:
        with trio.move_on_after(limits.BROKER_S):
            try:
                await self._cluster.retry(self._attempt)
            except LogbrokerError as error:
                self._trouble = error
        for part in self._unsettled:
            part.fail(as_http_error(self._trouble or UnavailableError(f"no answer within {limits.BROKER_S} s")))

    async def _attempt(self) -> None:
        if self._trouble:
            await self._cluster.refresh([self._topic])
            self._cluster.topic(self._topic)
        led = defaultdict(list)
        for part in self._unsettled:
            try:
                led[self._cluster.leader(part.partition)].append(part)
            except BrokerError as error:
                self._trouble = error
        async with plain_nursery() as nursery:
            for leader, parts in led.items():
                nursery.start_soon(self._send, leader, parts)
        if self._unsettled:
            raise UnavailableError(str(self._trouble))

    async def _send(self, leader: Address, parts: list[Part]) -> None:
        data = [ProduceRequest.Partition(part.partition.partition, part.batch) for part in parts]
        topics = [ProduceRequest.Topic(self._topic, partition_data=data)]
        request = ProduceRequest(acks=ACKS_ALL, timeout_ms=limits.HOLD_S * 1000, topic_data=topics)
        try:
            reply = await self._caller.call(leader, [part.partition for part in parts], request)
        except BaseException as error:
            for part in parts:
                part.in_doubt |= not isinstance(error, NotSentError)
            if not isinstance(error, LogbrokerError):
                raise
            self._trouble = error
            return
        answers = {each.index: each for topic in reply.responses for each in topic.partition_responses}
        for part in parts:
            self._apply(part, answers[part.partition.partition])

    def _apply(self, part: Part, answer: ProduceResponse.Partition) -> None:
        if not (code := answer.error_code):
            part.outcome = answer.base_offset
        elif said := read_refusal(code, answer.error_message):
            if said.is_about_size:  # With a 429, a device would send the same request for ever.
                part.fail(HttpError(413, "too_large", said.message))
            else:
                part.fail(refused(said.why, said.message, said.retry_after_s))
        elif (error := refusal(code, str(part.partition), answer.error_message)).retriable:
            part.in_doubt |= code not in NEVER_WRITTEN
            self._trouble = error
        else:
            part.in_doubt |= code == ErrorCode.UNKNOWN_SERVER_ERROR
            part.fail(as_http_error(error))
