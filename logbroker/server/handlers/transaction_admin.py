"""Listing and describing transactions and producers, and aborting a transaction that no coordinator will end."""

from collections import defaultdict

import trio

from logbroker.coordinators.groups.consumer.patterns import compiled
from logbroker.coordinators.machine import Turn
from logbroker.coordinators.runtime import partition_for
from logbroker.coordinators.transactions.markers import make_lasting
from logbroker.coordinators.transactions.stored import Standing, State
from logbroker.coordinators.transactions.transaction import Transaction
from logbroker.metadata.topics import check_name
from logbroker.partition.log import Log
from logbroker.server.access import rules
from logbroker.server.access.topics import may_describe, topic_named
from logbroker.server.call import Call, Route
from logbroker.wire.acls import CLUSTER_NAME, Operation, Resource
from logbroker.wire.errors import ErrorCode, KafkaError
from logbroker.wire.markers import Marker, next_serial
from logbroker.wire.messages.transaction_admin import (
    DescribeProducersRequest,
    DescribeProducersResponse,
    DescribeTransactionsRequest,
    DescribeTransactionsResponse,
    ListTransactionsRequest,
    ListTransactionsResponse,
    WriteTxnMarkersRequest,
    WriteTxnMarkersResponse,
)
from logbroker.wire.topic_names import GROUPS_TOPIC

_KAFKAS_STATES = {*State, "PrepareEpochFence", "Dead"}
_ABORT_TIMEOUT_S = 20


async def list_transactions(call: Call, request: ListTransactionsRequest) -> ListTransactionsResponse:
    pattern = compiled(request.transactional_id_pattern) if request.transactional_id_pattern else None
    states, producers = set(request.state_filters), set(request.producer_id_filters)
    now_ms = call.replicas.storage.wall_clock()
    response = ListTransactionsResponse(unknown_state_filters=sorted(states - _KAFKAS_STATES))
    results = await call.transactions.runtime.survey(lambda name, transaction: (name, transaction.standing))
    for name, standing in await results():
        if (
            standing
            and call.may(Operation.DESCRIBE, Resource.TRANSACTIONAL_ID, name)
            and (not states or standing.state in states)
            and (not producers or standing.holder.producer_id in producers)
            and (request.duration_filter < 0 or now_ms - standing.began_ms > request.duration_filter)
            and (pattern is None or pattern.fullmatch(name.encode()))
        ):
            response.transaction_states.append(response.Transaction(name, standing.holder.producer_id, standing.state))
        if pattern:
            await trio.lowlevel.checkpoint()
    return response


async def describe_transactions(call: Call, request: DescribeTransactionsRequest) -> DescribeTransactionsResponse:
    def look(transaction: Transaction, _: Turn) -> Standing:
        if transaction.standing is None:
            raise KafkaError(ErrorCode.TRANSACTIONAL_ID_NOT_FOUND)
        return transaction.standing

    response, names = DescribeTransactionsResponse(), list(dict.fromkeys(request.transactional_ids))
    denials = {name: call.denial(Operation.DESCRIBE, Resource.TRANSACTIONAL_ID, name) for name in names}
    allowed = [name for name in names if not denials[name]]
    replies = dict(zip(allowed, await call.transactions.runtime.submit_each((n, look) for n in allowed), strict=True))
    for name, denial in denials.items():
        standing = denial or (await replies[name].outcome() if name else KafkaError(ErrorCode.INVALID_REQUEST))
        if isinstance(standing, KafkaError):
            response.transaction_states.append(response.Transaction(standing.code, name))
            continue
        indexes: dict[str, set[int]] = defaultdict(set)
        for topic_id, index in standing.partitions:
            if topic := call.cluster.topics_by_id.get(topic_id):
                indexes[topic.name].add(index)
        if offsets := call.cluster.topics.get(GROUPS_TOPIC):
            for group in standing.groups:
                indexes[GROUPS_TOPIC].add(partition_for(group, offsets.partitions))
        topics = [response.Topic(topic, sorted(each)) for topic, each in indexes.items() if may_describe(call, topic)]
        response.transaction_states.append(
            response.Transaction(
                0, name, standing.state, standing.timeout_ms, standing.began_ms, *standing.holder, topics
            )
        )
    return response


async def describe_producers(call: Call, request: DescribeProducersRequest) -> DescribeProducersResponse:
    response = DescribeProducersResponse()
    asked: dict[str, list[int]] = defaultdict(list)
    for topic in request.topics:
        asked[topic.name] += topic.partition_indexes
    for name, indexes in asked.items():
        response.topics.append(answers := response.Topic(name))
        for index in dict.fromkeys(indexes):
            try:
                check_name(name)
                log = call.replicas.leader(topic_named(call, Operation.READ, name), index).log
                answers.partitions.append(response.Partition(index, active_producers=_producers_of(log)))
            except KafkaError as error:
                answers.partitions.append(response.Partition(index, error.code, error.message))
            await trio.lowlevel.checkpoint()
    return response


def _producers_of(log: Log) -> list[DescribeProducersResponse.Producer]:
    producers = []
    for producer_id, state in log.producers.snapshot().items():
        last, ongoing = state.batches[-1], log.transactions.open.get(producer_id)
        sequence = -1 if state.has_no_batch else (last.base_sequence + last.record_count - 1) % 2**31
        written_ms = state.last_arrival_ms if state.marker_offset > last.base_offset else last.max_timestamp
        first_offset = ongoing.first_offset if ongoing else -1
        producers.append(
            DescribeProducersResponse.Producer(
                producer_id, state.epoch, sequence, written_ms, state.serial, first_offset
            )
        )
    return producers


async def write_markers(call: Call, request: WriteTxnMarkersRequest) -> WriteTxnMarkersResponse:
    response, deadline = WriteTxnMarkersResponse(), trio.current_time() + _ABORT_TIMEOUT_S
    for marker in request.markers:
        response.markers.append(answer := response.Marker(marker.producer_id))
        for topic in marker.topics:
            answer.topics.append(results := response.Topic(topic.name))
            for index in topic.partition_indexes:
                results.partitions.append(result := response.Partition(index, ErrorCode.REQUEST_TIMED_OUT))
                with trio.move_on_at(deadline):
                    try:
                        await _abort(call, marker, topic.name, index)
                        result.error_code = ErrorCode.NONE
                    except (KafkaError, OSError) as error:
                        result.error_code = getattr(error, "code", ErrorCode.KAFKA_STORAGE_ERROR)
    return response


async def _abort(call: Call, asked: WriteTxnMarkersRequest.Marker, topic: str, index: int) -> None:
    await trio.lowlevel.checkpoint()
    if not call.may(Operation.CLUSTER_ACTION, Resource.CLUSTER, CLUSTER_NAME):
        call.require(Operation.ALTER, Resource.CLUSTER, CLUSTER_NAME)
    leader = call.replicas.leader(call.cluster.topic(topic), index)
    if asked.transaction_result:
        raise KafkaError(ErrorCode.CLUSTER_AUTHORIZATION_FAILED, "only a transaction's coordinator may commit it")
    if (ongoing := leader.log.transactions.open.get(asked.producer_id)) is None:
        return
    if ongoing.producer_epoch != asked.producer_epoch:
        raise KafkaError(ErrorCode.INVALID_PRODUCER_EPOCH)
    state = leader.log.producers.get(asked.producer_id)
    marker = Marker(asked.producer_id, asked.producer_epoch, next_serial(state.serial) if state else 0, commits=False)
    written = leader.append_marker(marker)
    call.audit(f"aborted the transaction of producer {asked.producer_id} in partition {index} of topic {topic!r}")
    await make_lasting(leader, written)


ROUTES = [
    Route(ListTransactionsRequest, list_transactions, rules.IN_HANDLER),
    Route(DescribeTransactionsRequest, describe_transactions, rules.IN_HANDLER),
    Route(DescribeProducersRequest, describe_producers, rules.IN_HANDLER),
    Route(WriteTxnMarkersRequest, write_markers, rules.IN_HANDLER),
]
