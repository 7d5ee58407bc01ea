"""A producer's side of transactions: starting, adding partitions and groups, and ending."""

from logbroker.coordinators.transactions.peer_calls import Enlist
from logbroker.coordinators.transactions.stored import Identity, Partition
from logbroker.server.access import rules
from logbroker.server.call import Call, Route
from logbroker.wire.acls import CLUSTER_NAME, Operation, Resource
from logbroker.wire.errors import ErrorCode, KafkaError
from logbroker.wire.messages.produce import InitProducerIdRequest, InitProducerIdResponse
from logbroker.wire.messages.transactions import (
    END_BUMPING_SINCE,
    AddOffsetsToTxnRequest,
    AddOffsetsToTxnResponse,
    AddPartitionsToTxnRequest,
    AddPartitionsToTxnResponse,
    EndTxnRequest,
    EndTxnResponse,
)

_COORDINATORS_OWN = {ErrorCode.NOT_COORDINATOR, ErrorCode.COORDINATOR_NOT_AVAILABLE, ErrorCode.CONCURRENT_TRANSACTIONS}


def _code(call: Call, error: KafkaError, fenced_since_version: int) -> int:
    if error.code == ErrorCode.PRODUCER_FENCED and call.version < fenced_since_version:
        return ErrorCode.INVALID_PRODUCER_EPOCH
    is_passing = error.retriable and error.code not in _COORDINATORS_OWN
    return ErrorCode.COORDINATOR_LOAD_IN_PROGRESS if is_passing else error.code


async def init_producer_id(call: Call, request: InitProducerIdRequest) -> InitProducerIdResponse:
    try:
        if request.transactional_id is not None:
            call.require(Operation.WRITE, Resource.TRANSACTIONAL_ID, request.transactional_id)
        elif not call.may(Operation.WRITE, Resource.TOPIC, None):
            call.require(Operation.IDEMPOTENT_WRITE, Resource.CLUSTER, CLUSTER_NAME)
        if (request.producer_id == -1) != (request.producer_epoch == -1):
            raise KafkaError(ErrorCode.INVALID_REQUEST)
        if request.transactional_id is None:
            return InitProducerIdResponse(producer_id=await call.producer_ids.take())
        known_as = None if request.producer_id == -1 else Identity(request.producer_id, request.producer_epoch)
        holder = await call.transactions.take_over(request.transactional_id, request.transaction_timeout_ms, known_as)
        return InitProducerIdResponse(producer_id=holder.producer_id, producer_epoch=holder.epoch)
    except KafkaError as error:
        return InitProducerIdResponse(error_code=_code(call, error, fenced_since_version=4), producer_epoch=-1)


async def add_partitions(call: Call, request: AddPartitionsToTxnRequest) -> AddPartitionsToTxnResponse:
    asked = [(topic.name, topic.partitions) for topic in request.v3_and_below_topics]
    partitions: list[Partition] = []
    faults: dict[tuple[str, int], int] = {}
    refusal = call.denial(Operation.WRITE, Resource.TRANSACTIONAL_ID, request.v3_and_below_transactional_id)
    for name, indexes in asked:
        topic = call.cluster.topics.get(name)
        denial = refusal or call.denial(Operation.WRITE, Resource.TOPIC, name)
        for index in indexes:
            if denial:
                faults[name, index] = denial.code
            elif topic is None or not 0 <= index < topic.partitions:
                faults[name, index] = ErrorCode.UNKNOWN_TOPIC_OR_PARTITION
            elif topic.internal:
                faults[name, index] = ErrorCode.TOPIC_AUTHORIZATION_FAILED
            else:
                partitions.append((topic.id, index))
    code: int = ErrorCode.OPERATION_NOT_ATTEMPTED if faults else ErrorCode.NONE
    if not (faults or refusal):
        sender = Identity(request.v3_and_below_producer_id, request.v3_and_below_producer_epoch)
        enlist = Enlist(request.v3_and_below_transactional_id, sender, True, call.cluster.revision, tuple(partitions))
        code = await _add(call, enlist)
    response = AddPartitionsToTxnResponse()
    for name, indexes in asked:
        results = [response.Partition(index, faults.get((name, index), code)) for index in indexes]
        response.results_by_topic_v3_and_below.append(response.Topic(name, results))
    return response


async def add_offsets(call: Call, request: AddOffsetsToTxnRequest) -> AddOffsetsToTxnResponse:
    call.require(Operation.READ, Resource.GROUP, request.group_id)
    sender = Identity(request.producer_id, request.producer_epoch)
    enlist = Enlist(request.transactional_id, sender, True, call.cluster.revision, groups=(request.group_id,))
    return AddOffsetsToTxnResponse(error_code=await _add(call, enlist))


async def _add(call: Call, enlist: Enlist) -> int:
    try:
        await call.transactions.enlist_here(enlist)
    except KafkaError as error:
        return _code(call, error, fenced_since_version=2)
    return ErrorCode.NONE


async def end_transaction(call: Call, request: EndTxnRequest) -> EndTxnResponse:
    sender, bumps = Identity(request.producer_id, request.producer_epoch), call.version >= END_BUMPING_SINCE
    try:
        holder = await call.transactions.end(request.transactional_id, sender, request.committed, bumps)
    except KafkaError as error:
        return EndTxnResponse(error_code=_code(call, error, fenced_since_version=2))
    return EndTxnResponse(producer_id=holder.producer_id, producer_epoch=holder.epoch)


_HOLDS_THE_ID = rules.named(Operation.WRITE, Resource.TRANSACTIONAL_ID, "transactional_id")
ROUTES = [
    Route(InitProducerIdRequest, init_producer_id, rules.IN_HANDLER),
    Route(AddPartitionsToTxnRequest, add_partitions, rules.IN_HANDLER),
    Route(AddOffsetsToTxnRequest, add_offsets, _HOLDS_THE_ID),
    Route(EndTxnRequest, end_transaction, _HOLDS_THE_ID),
]
