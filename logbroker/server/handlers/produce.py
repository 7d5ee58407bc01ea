"""Writing records."""

from collections.abc import Iterator
from contextlib import suppress

import trio

from logbroker.coordinators.transactions.stored import Partition
from logbroker.metadata.model import Topic
from logbroker.metadata.topics import refuse_internal
from logbroker.partition.validation import read_sole_header
from logbroker.replication.leader import Leader
from logbroker.server.access import rules
from logbroker.server.access.topics import topic_named, topic_with_id
from logbroker.server.call import Call, Disconnect, Route
from logbroker.server.handlers.acknowledging import Acknowledgement, Written, refuse
from logbroker.server.handlers.enlisting import Enlistment
from logbroker.server.handlers.hints import leader_hint
from logbroker.wire.acls import Operation, Resource
from logbroker.wire.batch import TRANSACTIONAL, BatchHeader
from logbroker.wire.compression import Codec
from logbroker.wire.errors import ErrorCode, KafkaError
from logbroker.wire.messages.produce import ProduceRequest, ProduceResponse
from logbroker.wire.messages.transactions import PRODUCE_BUMPING_SINCE

_WRITE = Operation.WRITE
_ZSTD_SINCE_VERSION = 7
_TOPIC_IDS_SINCE_VERSION = 13
_YIELD_EVERY_BATCHES = 32


async def produce(call: Call, request: ProduceRequest) -> ProduceResponse | Acknowledgement | None:
    response = ProduceResponse()
    written: list[Written] = []
    refusal = None
    batches = 0
    sizes = [len(partition.records or b"") for topic in request.topic_data for partition in topic.partition_data]
    call.flow.identify(call.user, call.client_id)
    call.flow.begin_produce(len(sizes), sum(sizes), can_be_told=request.acks != 0)
    enlistment = None
    if request.transactional_id is not None and call.may(_WRITE, Resource.TRANSACTIONAL_ID, request.transactional_id):
        await (enlistment := Enlistment()).ask(call, request.transactional_id, _sound_batches(call, request))
    for topic in request.topic_data:
        answers: list[ProduceResponse.Partition] = []
        response.responses.append(ProduceResponse.Topic(topic.name, topic.topic_id, answers))
        for partition in topic.partition_data:
            answers.append(answer := ProduceResponse.Partition(partition.index))
            try:
                replica, next_offset = await _append(call, request, topic, partition, answer, enlistment)
            except KafkaError as error:
                refusal = error.message  # The error itself would tie the request into a cycle, until a collection.
                refuse(answer, error)
                _count_refusal(call, topic, partition.index, error)
                _hint(call, topic, answer, response)
            else:
                if (replica.safe_offset if request.acks == 1 else replica.high_watermark) < next_offset:
                    written.append((replica, next_offset, answer))
            if (batches := batches + 1) % _YIELD_EVERY_BATCHES == 0:
                await trio.lowlevel.checkpoint()
    response.throttle_time_ms = call.flow.throttle()
    if request.acks == 0:
        if refusal:
            raise Disconnect(f"a batch sent with acks=0 was refused: {refusal}")
        return None
    return Acknowledgement(request, response, written) if written else response


async def _append(
    call: Call,
    request: ProduceRequest,
    asked: ProduceRequest.Topic,
    partition: ProduceRequest.Partition,
    answer: ProduceResponse.Partition,
    enlistment: Enlistment | None,
) -> tuple[Leader, int]:
    batch = memoryview(partition.records or b"")
    destination = asked.name, asked.topic_id, partition.index
    try:
        topic, replica = _replica(call, request, asked, partition.index)
        header = read_sole_header(batch)
        if header.codec == Codec.ZSTD and call.version < _ZSTD_SINCE_VERSION:
            raise KafkaError(ErrorCode.UNSUPPORTED_COMPRESSION_TYPE, "zstd needs version 7 of Produce")
        if enlistment is None and header.attributes & TRANSACTIONAL:
            raise KafkaError(ErrorCode.TRANSACTIONAL_ID_AUTHORIZATION_FAILED, "the request has no transactional id")
        serial = enlistment.serial_for(replica, header) if enlistment else None
        answer.log_start_offset = replica.log_start_offset
        await call.flow.admit(replica, header, len(batch))
        gate = call.backlogs.gate(request, topic, replica, header, batch, call.refusals.patience)
        # An epoch that is new to the partition begins at 0. A later batch has overtaken that one, as in a failover.
        is_new_epoch = serial is not None and call.version >= PRODUCE_BUMPING_SINCE
        awaited_sequence = 0 if is_new_epoch else call.refusals.first_refused(destination, header)
        stored = await replica.append(header, batch, awaited_sequence, request.acks == -1, gate, serial)
    except KafkaError as error:
        raise call.refusals.note_refused(destination, batch, error) from None
    call.refusals.note_stored(destination, header)
    call.flow.note_stored(replica, stored.record_count, len(batch))
    answer.base_offset = stored.base_offset
    if replica.log.settings.log_append_time:
        answer.log_append_time_ms = stored.max_timestamp
    return replica, stored.base_offset + stored.record_count


def _sound_batches(call: Call, request: ProduceRequest) -> Iterator[tuple[Partition, Leader, BatchHeader]]:
    for asked in request.topic_data:
        for partition in asked.partition_data:
            with suppress(KafkaError):
                topic, replica = _replica(call, request, asked, partition.index)
                yield (topic.id, partition.index), replica, read_sole_header(memoryview(partition.records or b""))


def _replica(call: Call, request: ProduceRequest, asked: ProduceRequest.Topic, index: int) -> tuple[Topic, Leader]:
    by_id = call.version >= _TOPIC_IDS_SINCE_VERSION
    if request.transactional_id is not None:
        call.require(_WRITE, Resource.TRANSACTIONAL_ID, request.transactional_id)
    topic = topic_with_id(call, _WRITE, asked.topic_id) if by_id else topic_named(call, _WRITE, asked.name)
    replica = call.replicas.leader(topic, index)
    if request.acks not in (-1, 0, 1):
        raise KafkaError(ErrorCode.INVALID_REQUIRED_ACKS, f"acks must be 0, 1 or all, not {request.acks}")
    refuse_internal(topic)
    return topic, replica


def _count_refusal(call: Call, asked: ProduceRequest.Topic, index: int, error: KafkaError) -> None:
    topic = call.cluster.topics_by_id.get(asked.topic_id) or call.cluster.topics.get(asked.name)
    if topic and call.may(_WRITE, Resource.TOPIC, topic.name):
        call.meters.note_refused(call.replicas.counts_of(topic.id), error, topic.name, index, call.client_id)


def _hint(
    call: Call, asked: ProduceRequest.Topic, answer: ProduceResponse.Partition, response: ProduceResponse
) -> None:
    topic = call.cluster.topics_by_id.get(asked.topic_id) or call.cluster.topics.get(asked.name)
    if hint := leader_hint(call, topic, answer.index, answer.error_code):
        broker, epoch = hint
        answer.current_leader = ProduceResponse.CurrentLeader(broker.id, epoch)
        if (
            endpoint := response.NodeEndpoint(broker.id, broker.host, broker.port, broker.rack)
        ) not in response.node_endpoints:
            response.node_endpoints.append(endpoint)


ROUTES = [
    # Older librdkafka stops compressing unless the range starts at 0, so Kafka too advertises versions it refuses.
    Route(ProduceRequest, produce, rules.IN_HANDLER, overlaps=True, advertised_oldest=0, metered=True),
]
