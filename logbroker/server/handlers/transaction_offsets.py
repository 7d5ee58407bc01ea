"""Committing a group's offsets as part of a transaction."""

from logbroker.coordinators.groups.group import Group
from logbroker.coordinators.groups.limits import MAX_OFFSET_METADATA_CHARS
from logbroker.coordinators.groups.names import check_open_to_consumers
from logbroker.coordinators.groups.offsets import Partition
from logbroker.coordinators.groups.stored import Committed
from logbroker.coordinators.machine import Turn
from logbroker.coordinators.transactions.peer_calls import Enlist
from logbroker.coordinators.transactions.stored import Identity
from logbroker.server.access import rules
from logbroker.server.access.topics import denial_by_id
from logbroker.server.admission import growth
from logbroker.server.call import Call, Route
from logbroker.wire.acls import Operation, Resource
from logbroker.wire.errors import ErrorCode, KafkaError
from logbroker.wire.messages.transactions import OFFSETS_BUMPING_SINCE, TxnOffsetCommitRequest, TxnOffsetCommitResponse

_ABORTABLE_SINCE = 4
_BY_ID_SINCE = 6
_NOW_ILLEGAL_GENERATION = ErrorCode.GROUP_ID_NOT_FOUND, ErrorCode.STALE_MEMBER_EPOCH
_CODES = {
    ErrorCode.PRODUCER_FENCED: ErrorCode.INVALID_PRODUCER_EPOCH,
    ErrorCode.MESSAGE_TOO_LARGE: ErrorCode.INVALID_COMMIT_OFFSET_SIZE,
}


async def commit_offsets(call: Call, request: TxnOffsetCommitRequest) -> TxnOffsetCommitResponse:
    response, by_id = TxnOffsetCommitResponse(), call.version >= _BY_ID_SINCE
    offered: list[TxnOffsetCommitResponse.Partition] = []
    accepted: dict[Partition, Committed] = {}
    refusal = call.denial(Operation.WRITE, Resource.TRANSACTIONAL_ID, request.transactional_id)
    refusal = refusal or call.denial(Operation.READ, Resource.GROUP, request.group_id)
    for asked in request.topics:
        denial = refusal or (
            denial_by_id(call, Operation.READ, asked.topic_id)
            if by_id
            else call.denial(Operation.READ, Resource.TOPIC, asked.name)
        )
        topic = call.cluster.topics_by_id.get(asked.topic_id) if by_id else call.cluster.topics.get(asked.name)
        response.topics.append(results := response.Topic(asked.name, asked.topic_id))
        for new in asked.partitions:
            results.partitions.append(result := response.Partition(new.partition_index))
            if denial:
                result.error_code = denial.code
                continue
            if topic is None or not 0 <= new.partition_index < topic.partitions:
                unknown_id = topic is None and by_id
                result.error_code = ErrorCode.UNKNOWN_TOPIC_ID if unknown_id else ErrorCode.UNKNOWN_TOPIC_OR_PARTITION
                continue
            offered.append(result)
            if len(metadata := new.committed_metadata or "") > MAX_OFFSET_METADATA_CHARS:
                result.error_code = ErrorCode.OFFSET_METADATA_TOO_LARGE
            else:
                position = Committed(new.committed_offset, 0, new.committed_leader_epoch, metadata)
                accepted[topic.id, new.partition_index] = position
    try:
        if offered:
            await _store(call, request, accepted)
    except KafkaError as error:
        code = _CODES.get(ErrorCode(error.code), error.code)
        if code == ErrorCode.INVALID_TXN_STATE and call.version >= _ABORTABLE_SINCE:
            code = ErrorCode.TRANSACTION_ABORTABLE
        for result in offered:
            result.error_code = ErrorCode.ILLEGAL_GENERATION if code in _NOW_ILLEGAL_GENERATION and not by_id else code
    return response


async def _store(call: Call, request: TxnOffsetCommitRequest, offsets: dict[Partition, Committed]) -> None:
    name, sender = request.group_id, Identity(request.producer_id, request.producer_epoch)
    enlist = Enlist(request.transactional_id, sender, call.version >= OFFSETS_BUMPING_SINCE, 0, groups=(name,))
    with call.groups.watch_for_marker(name, sender.producer_id) as overtaken:
        try:
            serial = await call.transactions.enlist(enlist)
        except KafkaError as error:
            # The producer would take any other passing code to be about the group's coordinator, and look for another.
            raise KafkaError(ErrorCode.COORDINATOR_LOAD_IN_PROGRESS) if error.retriable else error from None
    if overtaken.is_set():  # No marker would come for these offsets. A retry learns whether the transaction has ended.
        raise KafkaError(ErrorCode.COORDINATOR_LOAD_IN_PROGRESS)

    def commit(group: Group, turn: Turn) -> None:
        check_open_to_consumers(call.cluster, name, group, ErrorCode.GROUP_ID_NOT_FOUND)
        growth.check_offsets(call, group, offsets)
        member = request.member_id, request.group_instance_id, request.generation_id_or_member_epoch
        group.commit_in_transaction(turn, *member, offsets, sender.producer_id, serial)

    await call.groups.runtime.submit(name, commit).result()


ROUTES = [Route(TxnOffsetCommitRequest, commit_offsets, rules.IN_HANDLER)]
