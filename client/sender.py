"""The producer's background half: it empties the outboxes."""

from contextlib import AbstractAsyncContextManager, suppress

import trio

from logbroker.client.background import in_background
from logbroker.client.cluster import Cluster, TopicPartition, by_topic
from logbroker.client.connection import NOT_SENT, Address
from logbroker.client.dispatch import Dispatcher
from logbroker.client.errors import (
    MISSING_TOPIC,
    TOO_LARGE,
    DeliveryError,
    DeniedError,
    LogbrokerError,
    TurnedAwayError,
    UnavailableError,
    check,
    has_code,
    refusal,
)
from logbroker.client.outbox import Identity, Outbox
from logbroker.client.tally import Tally, not_stored
from logbroker.client.topics import await_topic
from logbroker.wire.compression import Codec
from logbroker.wire.errors import ErrorCode
from logbroker.wire.messages.produce import InitProducerIdRequest, ProduceRequest, ProduceResponse
from logbroker.wire.refusal import read_refusal

MAX_REQUEST_BYTES = 4 * 2**20
METADATA_MAX_AGE_S = 30.0
ACKS_ALL = -1
SEQUENCE_UNKNOWN = (ErrorCode.UNKNOWN_PRODUCER_ID, ErrorCode.OUT_OF_ORDER_SEQUENCE_NUMBER)


async def new_identity(cluster: Cluster) -> Identity:
    """One attempt."""
    reply = await cluster.call_any(InitProducerIdRequest())
    if reply.error_code == ErrorCode.CLUSTER_AUTHORIZATION_FAILED:
        raise DeniedError(reply.error_code, "this user lacks write on every topic")
    check(reply.error_code, "starting a producer")
    return Identity(reply.producer_id, reply.producer_epoch)


class Sender(Tally):
    _batch_flags = 0

    def __init__(self, cluster: Cluster, codec: Codec, topics_apart: bool = False) -> None:
        super().__init__()
        self.outboxes: dict[str, list[Outbox]] = {}
        """Where new records go: each known topic's, by partition."""
        self._every_outbox: dict[TopicPartition, Outbox] = {}
        self._cluster = cluster
        self._codec = codec
        self._dispatcher = Dispatcher(cluster, self._produce, self._give_up, topics_apart)
        self.offer = self._dispatcher.offer
        self._identity: Identity | None = None

    def running(self) -> AbstractAsyncContextManager[None]:
        return in_background(self.run)

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._dispatcher.run)
            while True:
                await trio.sleep(METADATA_MAX_AGE_S)
                with suppress(LogbrokerError):  # This only looks for added partitions; sending reports trouble.
                    await self._cluster.refresh(list(self.outboxes))
                for topic in self.outboxes:
                    with suppress(LogbrokerError):
                        self._add_outboxes(topic, len(self._cluster.topic(topic).partitions))

    async def learn(self, topic: str) -> None:
        """Makes the topic's outboxes. The broker creates a missing topic, if it is set to."""
        self._add_outboxes(topic, await await_topic(self._cluster, topic, create=True))

    async def drain(self) -> None:
        for batch in [box.batches[-1] for box in self._every_outbox.values() if box.batches]:
            await batch.settled.wait()

    def abandon(self) -> DeliveryError | None:
        for outbox in self._every_outbox.values():
            self._give_up(outbox, UnavailableError("the producer was closed first"))
        return self.take_failure()

    def _add_outboxes(self, topic: str, count: int) -> None:
        outboxes = self.outboxes.setdefault(topic, [])
        added = (TopicPartition(topic, index) for index in range(len(outboxes), count))
        outboxes += [self._every_outbox.setdefault(each, Outbox(each)) for each in added]

    async def _produce(self, leader: Address, outboxes: list[Outbox]) -> dict[Outbox, LogbrokerError]:
        await self._cluster.sit_out_throttle(leader, ProduceRequest)  # Before encoding, so that the batches still grow.
        identity = self._identity or await self._new_identity()
        sent: dict[TopicPartition, Outbox] = {}
        parts, size = [], 0
        for outbox in outboxes:
            records = outbox.encode(identity, self._codec, self._batch_flags)
            parts.append((outbox.partition, ProduceRequest.Partition(outbox.partition.partition, records)))
            sent[outbox.partition] = outbox
            if (size := size + len(records)) >= MAX_REQUEST_BYTES:
                break
        topics = [ProduceRequest.Topic(name, partition_data=data) for name, data in by_topic(parts)]
        request = self._request(topics)
        try:
            reply = await self._cluster.call_leader(leader, sent, request)
        except BaseException as error:
            for outbox in sent.values():
                outbox.in_doubt |= not isinstance(error, NOT_SENT)
            raise
        answers = {(topic.name, each.index): each for topic in reply.responses for each in topic.partition_responses}
        silence = ProduceResponse.Partition(error_code=ErrorCode.NETWORK_EXCEPTION)
        for partition in sent:
            self._cluster.note_hint(partition, answers.get(partition, silence).current_leader, reply.node_endpoints)
        errors = {outbox: self._apply(outbox, answers.get(partition, silence)) for partition, outbox in sent.items()}
        return {outbox: error for outbox, error in errors.items() if error}

    def _request(self, topics: list[ProduceRequest.Topic]) -> ProduceRequest:
        return ProduceRequest(acks=ACKS_ALL, timeout_ms=self._cluster.broker_timeout_ms, topic_data=topics)

    async def _new_identity(self) -> Identity:
        self._identity = await new_identity(self._cluster)
        return self._identity

    def _apply(self, outbox: Outbox, answer: ProduceResponse.Partition) -> LogbrokerError | None:
        """Acts on the leader's answer. Returns an error that is for the dispatcher to retry."""
        code = answer.error_code
        if code in (ErrorCode.NONE, ErrorCode.DUPLICATE_SEQUENCE_NUMBER):
            self.stored += self._settle(outbox, -1 if code else answer.base_offset)
            return None
        if said := read_refusal(code, answer.error_message):
            if said.is_about_size and outbox.split():
                return None
            turned_away = TurnedAwayError(str(outbox.partition), said)
            if said.retriable:
                return turned_away
            self._give_up(outbox, turned_away)  # Were those behind it sent, they could be stored after a gap.
            return None
        error = refusal(code, str(outbox.partition), answer.error_message, "write")
        if error.retriable:
            outbox.in_doubt |= not has_code(error, *MISSING_TOPIC)
            return error
        if code in SEQUENCE_UNKNOWN and not outbox.in_doubt:
            # The broker has forgotten us, as it does after a long silence. A new identity cannot duplicate this part.
            self._retire_identity(outbox)
            return UnavailableError(str(error))
        if not ((code in TOO_LARGE or answer.record_errors) and outbox.split()):
            outbox.in_doubt |= code == ErrorCode.UNKNOWN_SERVER_ERROR
            self._fail(outbox, error)
        return None

    def _give_up(self, outbox: Outbox, cause: LogbrokerError) -> None:
        if has_code(cause, *MISSING_TOPIC):
            self.outboxes.pop(outbox.partition.topic, None)  # If it is made again, it may have fewer partitions.
        while outbox.has_work:
            self._fail(outbox, cause)

    def _fail(self, outbox: Outbox, cause: LogbrokerError) -> None:
        error, watched = not_stored(cause, outbox.in_doubt), outbox.batches[0].watched
        if outbox.in_doubt:
            # Were the sequence used again, the broker could take the next part for a repeat of this one.
            self._retire_identity(outbox)
        self.note_failure(error, self._settle(outbox, error), watched)

    def _retire_identity(self, outbox: Outbox) -> None:
        if outbox.identity == self._identity:
            self._identity = None
        outbox.forget_identity()

    def _settle(self, outbox: Outbox, outcome: int | DeliveryError) -> int:
        count, freed_bytes = outbox.settle(outcome)
        self.free(freed_bytes)
        return count
