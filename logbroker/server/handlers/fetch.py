"""Reading records, and finding where to read."""

from collections import Counter
from functools import partial

from logbroker.metadata.model import Topic
from logbroker.partition.epochs import NO_EPOCH
from logbroker.replication import searching
from logbroker.replication.leader import Leader
from logbroker.server.access import rules
from logbroker.server.access.topics import may_fetch, topic_named, topic_with_id
from logbroker.server.call import Call, Later, Route
from logbroker.server.fetch_sessions.session import FetchSession, Terms
from logbroker.server.fetch_sessions.slot import CLOSE_EPOCH, OPEN_EPOCH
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
from logbroker.wire.schema import Uuid

MAX_FETCH_BYTES = 55 * 2**20
MAX_FETCH_WAIT_S = 300
_TOPIC_IDS_SINCE_VERSION = 13
_HINTS_SINCE_VERSION = 16
_NOT_AVAILABLE_SINCE_VERSION = 5
_READ_COMMITTED = 1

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
    # A session ends with its connection, so the waiting half may change it.
    return partial(_in_session, call, request)


async def _in_session(call: Call, request: FetchRequest) -> FetchResponse:
    slot, by_id = call.session_slot, call.version >= _TOPIC_IDS_SINCE_VERSION
    if is_full := request.session_epoch in (OPEN_EPOCH, CLOSE_EPOCH):
        if request.session_epoch == OPEN_EPOCH or request.session_id == slot.id:
            slot.close()
        session = FetchSession(call.authorizer)
        session.name(request.topics)
    else:
        session = slot.resume(request, call.user, by_id)
        if not session.size:
            slot.close()
    try:
        call.flow.identify(call.user, call.client_id)
        if (max_bytes := call.flow.read_allowance(min(request.max_bytes, MAX_FETCH_BYTES))) is None:
            response = FetchResponse()  # Clients take an empty reply to a full fetch as granting no session.
        else:
            if request.session_epoch == OPEN_EPOCH:
                slot.offer(session, request, call.user, by_id)
            response = await _long_poll(call, request, session, max_bytes)
            slot.close_if_costly()
    finally:
        if is_full and not slot.holds(session):
            session.close()
    response.session_id, response.throttle_time_ms = slot.id if slot.holds(session) else 0, call.flow.throttle()
    return response


async def _long_poll(call: Call, request: FetchRequest, session: FetchSession, max_bytes: int) -> FetchResponse:
    terms = Terms(request.isolation_level == _READ_COMMITTED, (request.replica_state or request).replica_id >= 0)
    may_wait = session.begin(terms, partial(_readable, call, terms.as_follower), call.replicas)
    max_wait_s = min(request.max_wait_ms / 1000, MAX_FETCH_WAIT_S) if may_wait else 0
    seen = await call.fetcher.fetch(session.watchlist, request.min_bytes, max_bytes, max_wait_s)
    response = FetchResponse(responses=session.answer(seen))
    call.flow.note_read(sum([part.records.size for part in seen if part.records and not part.error]))
    if call.version >= _HINTS_SINCE_VERSION:
        _add_hints(call, response)
    return response


def _readable(call: Call, as_follower: bool, name: str, topic_id: Uuid) -> Topic:
    by_id = call.version >= _TOPIC_IDS_SINCE_VERSION
    if not call.authorizer.enforces:
        return call.cluster.topic_by_id(topic_id) if by_id else call.cluster.topic(name)
    # Even with that right it is served as a consumer: followers have calls of their own.
    if as_follower and call.denial(Operation.CLUSTER_ACTION, Resource.CLUSTER, CLUSTER_NAME):
        raise KafkaError(ErrorCode.TOPIC_AUTHORIZATION_FAILED)
    topic = topic_with_id(call, Operation.READ, topic_id) if by_id else topic_named(call, Operation.READ, name)
    if not may_fetch(call, topic.name):
        call.denial(Operation.ALTER, Resource.CLUSTER, CLUSTER_NAME)
        raise KafkaError(ErrorCode.TOPIC_AUTHORIZATION_FAILED)
    return topic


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
