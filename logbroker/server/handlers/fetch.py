"""Reading records, and finding where to read."""

from collections import Counter
from functools import partial

import trio

from logbroker.metadata.model import Topic
from logbroker.partition.epochs import NO_EPOCH
from logbroker.partition.rebatching import empty_batch
from logbroker.replication import searching
from logbroker.replication.fetching import Wanted
from logbroker.replication.leader import Leader
from logbroker.server.access import rules
from logbroker.server.access.topics import may_fetch, topic_named, topic_with_id
from logbroker.server.call import Call, Later, Route
from logbroker.server.handlers.hints import leader_hint
from logbroker.wire.acls import CLUSTER_NAME, Operation, Resource
from logbroker.wire.errors import ErrorCode, KafkaError
from logbroker.wire.messages.fetch import (
    FetchRequest,
    FetchResponse,
    ListOffsetsRequest,
    ListOffsetsResponse,
    OffsetForLeaderEpochRequest,
    OffsetForLeaderEpochResponse,
)

MAX_FETCH_BYTES = 55 * 2**20
MAX_FETCH_WAIT_S = 300
_TOPIC_IDS_SINCE_VERSION = 13
_HINTS_SINCE_VERSION = 16
_NOT_AVAILABLE_SINCE_VERSION = 5
_READ_COMMITTED = 1
_NOT_FOUND = ErrorCode.UNKNOWN_TOPIC_OR_PARTITION, ErrorCode.UNKNOWN_TOPIC_ID, ErrorCode.TOPIC_AUTHORIZATION_FAILED

_LATEST, _EARLIEST, _MAX_TIMESTAMP, _EARLIEST_LOCAL, _LATEST_TIERED, _EARLIEST_PENDING_UPLOAD = range(-1, -7, -1)
_SINCE_VERSION = {
    _LATEST: 1,
    _EARLIEST: 1,
    _MAX_TIMESTAMP: 7,
    _EARLIEST_LOCAL: 8,
    _LATEST_TIERED: 9,
    _EARLIEST_PENDING_UPLOAD: 11,
}


async def fetch(call: Call, request: FetchRequest) -> Later[FetchResponse]:
    # No session is ever granted, so each fetch is a full one.
    if request.session_epoch not in (-1, 0):
        raise KafkaError(ErrorCode.FETCH_SESSION_ID_NOT_FOUND)
    return partial(_poll_while_allowed if call.authorizer.enforces else _long_poll, call, request)


async def _poll_while_allowed(call: Call, request: FetchRequest) -> FetchResponse:
    def is_allowed() -> bool:
        topics = (
            call.cluster.topics_by_id.get(t.topic_id) if by_id else call.cluster.topics.get(t.topic) for t in asked
        )
        return all(may_fetch(call, topic.name) for topic in topics if topic)

    by_id, asked = call.version >= _TOPIC_IDS_SINCE_VERSION, request.topics
    while True:
        with trio.CancelScope() as scope, call.authorizer.watching(is_allowed, scope.cancel):
            response = await _long_poll(call, request)
            if not scope.cancel_called:
                return response


def _readable(call: Call, request: FetchRequest, asked: FetchRequest.Topic) -> Topic:
    by_id = call.version >= _TOPIC_IDS_SINCE_VERSION
    if not call.authorizer.enforces:
        return call.cluster.topic_by_id(asked.topic_id) if by_id else call.cluster.topic(asked.topic)
    # Even with that right it is served as a consumer: followers have calls of their own.
    is_follower = (request.replica_state or request).replica_id >= 0
    if is_follower and call.denial(Operation.CLUSTER_ACTION, Resource.CLUSTER, CLUSTER_NAME):
        raise KafkaError(ErrorCode.TOPIC_AUTHORIZATION_FAILED)
    topic = (
        topic_with_id(call, Operation.READ, asked.topic_id) if by_id else topic_named(call, Operation.READ, asked.topic)
    )
    if not may_fetch(call, topic.name):
        call.denial(Operation.ALTER, Resource.CLUSTER, CLUSTER_NAME)
        raise KafkaError(ErrorCode.TOPIC_AUTHORIZATION_FAILED)
    return topic


async def _long_poll(call: Call, request: FetchRequest) -> FetchResponse:
    call.flow.identify(call.user, call.client_id)
    if (max_bytes := call.flow.read_allowance(min(request.max_bytes, MAX_FETCH_BYTES))) is None:
        return FetchResponse(throttle_time_ms=call.flow.throttle())
    response = FetchResponse()
    parts: dict[Leader, tuple[Wanted, FetchResponse.Partition]] = {}
    max_wait_s = min(request.max_wait_ms / 1000, MAX_FETCH_WAIT_S)
    stable_only = request.isolation_level == _READ_COMMITTED
    for asked in request.topics:
        answers: list[FetchResponse.Partition] = []
        for partition in asked.partitions:
            answer = FetchResponse.Partition(partition.partition, high_watermark=-1, records=b"")
            try:
                replica = call.replicas.leader(_readable(call, request, asked), partition.partition)
                replica.check_epoch(max(partition.current_leader_epoch, NO_EPOCH))
            except KafkaError as error:
                answer.error_code, max_wait_s = error.code, 0
                answer.aborted_transactions = [] if error.code in _NOT_FOUND else None
            else:
                wanted = Wanted(replica, partition.fetch_offset, partition.partition_max_bytes, stable_only)
                if replica in parts:  # Named twice: the last naming counts.
                    parts[replica] = wanted, parts[replica][1]
                    continue
                parts[replica] = wanted, answer
            answers.append(answer)
        if answers:
            response.responses.append(FetchResponse.Topic(asked.topic, asked.topic_id, answers))
    if parts:
        await call.fetcher.fetch([wanted for wanted, _ in parts.values()], request.min_bytes, max_bytes, max_wait_s)
    for wanted, answer in parts.values():
        if wanted.error:
            answer.error_code = wanted.error.code
            continue
        answer.high_watermark, answer.last_stable_offset = wanted.high_watermark, wanted.stable_offset
        answer.log_start_offset = wanted.replica.log_start_offset
        if stable_only:
            aborts = sorted(wanted.aborts, key=lambda abort: abort.first_offset)  # KafkaJS counts on that order.
            answer.aborted_transactions = [response.AbortedTransaction(a.producer_id, a.first_offset) for a in aborts]
        # A reader that waits to reach the log's end must be moved on even if there are no records.
        answer.records = wanted.records or (empty_batch(wanted.offset - 1) if wanted.has_passed_trim else b"")
    call.flow.note_read(sum(wanted.records.size for wanted, _ in parts.values() if wanted.records))
    response.throttle_time_ms = call.flow.throttle()
    if call.version >= _HINTS_SINCE_VERSION:
        _add_hints(call, response)
    return response


def _add_hints(call: Call, response: FetchResponse) -> None:
    brokers = {}
    for answered in response.responses:
        topic = call.cluster.topics_by_id.get(answered.topic_id)
        for answer in answered.partitions:
            if answer.error_code and (hint := leader_hint(call, topic, answer.partition_index, answer.error_code)):
                brokers[hint[0].id] = hint[0]
                answer.current_leader = FetchResponse.CurrentLeader(hint[0].id, hint[1])
    response.node_endpoints = [FetchResponse.NodeEndpoint(b.id, b.host, b.port, b.rack) for b in brokers.values()]


async def list_offsets(call: Call, request: ListOffsetsRequest) -> ListOffsetsResponse:
    times_named = Counter((topic.name, p.partition_index) for topic in request.topics for p in topic.partitions)
    response = ListOffsetsResponse()
    for topic in request.topics:
        asked = {partition.partition_index: partition for partition in topic.partitions}
        answers = [ListOffsetsResponse.Partition(index) for index in asked]
        response.topics.append(ListOffsetsResponse.Topic(topic.name, answers))
        for partition, answer in zip(asked.values(), answers, strict=True):
            try:
                call.require(Operation.DESCRIBE, Resource.TOPIC, topic.name)
                if times_named[topic.name, partition.partition_index] > 1:
                    raise KafkaError(ErrorCode.INVALID_REQUEST)
                if partition.timestamp < 0 and call.version < _SINCE_VERSION.get(partition.timestamp, 2**15):
                    raise KafkaError(ErrorCode.UNSUPPORTED_VERSION)
                replica = call.replicas.leader(call.cluster.topic(topic.name), partition.partition_index)
                replica.check_epoch(partition.current_leader_epoch)
                await _find_offset(replica, partition.timestamp, request.isolation_level == _READ_COMMITTED, answer)
            except KafkaError as error:
                unheard_of = (
                    error.code == ErrorCode.OFFSET_NOT_AVAILABLE and call.version < _NOT_AVAILABLE_SINCE_VERSION
                )
                answer.error_code = ErrorCode.LEADER_NOT_AVAILABLE if unheard_of else error.code
    return response


async def _find_offset(
    replica: Leader, timestamp: int, stable_only: bool, answer: ListOffsetsResponse.Partition
) -> None:
    if timestamp == _LATEST:
        replica.check_caught_up()
        answer.offset = replica.stable_offset if stable_only else replica.high_watermark
        answer.leader_epoch = replica.leader_epoch
        return
    if timestamp in (_EARLIEST, _EARLIEST_LOCAL):
        answer.offset = replica.log_start_offset
    elif timestamp not in (_LATEST_TIERED, _EARLIEST_PENDING_UPLOAD):
        found = await searching.find_by_time(replica, None if timestamp == _MAX_TIMESTAMP else timestamp)
        if found and found.timestamp >= 0 and not (stable_only and found.offset >= replica.stable_offset):
            answer.offset, answer.timestamp = found
    if answer.offset >= 0:
        written = answer.offset < replica.log_end_offset
        answer.leader_epoch = replica.log.epochs.at(answer.offset)[0] if written else replica.leader_epoch


async def offset_for_leader_epoch(call: Call, request: OffsetForLeaderEpochRequest) -> OffsetForLeaderEpochResponse:
    response = OffsetForLeaderEpochResponse()
    for topic in request.topics:
        answers = [response.Partition(partition=partition.partition) for partition in topic.partitions]
        response.topics.append(response.Topic(topic.topic, answers))
        for partition, answer in zip(topic.partitions, answers, strict=True):
            try:
                replica = call.replicas.leader(topic_named(call, Operation.DESCRIBE, topic.topic), partition.partition)
                replica.check_epoch(partition.current_leader_epoch)
            except KafkaError as error:
                answer.error_code = error.code
                continue
            if NO_EPOCH < partition.leader_epoch <= replica.leader_epoch:
                answer.leader_epoch, answer.end_offset = replica.end_of_epoch(partition.leader_epoch)
    return response


ROUTES = [
    Route(FetchRequest, fetch, rules.IN_HANDLER, metered=True),
    Route(ListOffsetsRequest, list_offsets, rules.IN_HANDLER),
    Route(OffsetForLeaderEpochRequest, offset_for_leader_epoch, rules.IN_HANDLER),
]
