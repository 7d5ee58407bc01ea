"""Share consumers take jobs, and say what became of them."""

from collections.abc import Iterable, Mapping, Set
from typing import TypeVar

from logbroker.coordinators.queues.desk import Desk
from logbroker.coordinators.queues.workers import Delivery, Partition
from logbroker.server.access import rules
from logbroker.server.access.queues import begin_take, end_take, may_take_all
from logbroker.server.access.topics import topic_with_id
from logbroker.server.call import Call, Later, Route
from logbroker.server.handlers.hints import leader_hint
from logbroker.server.handlers.share_sessions import continue_session, find_desk, open_session
from logbroker.server.handlers.share_verdicts import Verdicts
from logbroker.wire.acls import Operation
from logbroker.wire.errors import ErrorCode, KafkaError
from logbroker.wire.messages.share_fetch import (
    CLOSE_EPOCH,
    OPEN_EPOCH,
    CurrentLeader,
    NodeEndpoint,
    ShareAcknowledgeRequest,
    ShareAcknowledgeResponse,
    ShareFetchRequest,
    ShareFetchResponse,
)
from logbroker.wire.schema import Uuid

AnswerT = TypeVar("AnswerT", ShareFetchResponse.Partition, ShareAcknowledgeResponse.Partition)

_WAIT_WITH_ERRORS_S = 0.1
"""The client should soon hear of a partition that has moved, but it asks again with no pause of its own."""


async def fetch(call: Call, request: ShareFetchRequest) -> Later[ShareFetchResponse]:
    epoch, verdicts = request.share_session_epoch, Verdicts(request.topics, request.is_renew_ack)
    if request.is_renew_ack and any((request.max_wait_ms, request.min_bytes, request.max_bytes, request.max_records)):
        raise KafkaError(ErrorCode.INVALID_REQUEST, "a fetch that renews locks must have all its limits at 0")
    if epoch == OPEN_EPOCH and verdicts:
        raise KafkaError(ErrorCode.INVALID_REQUEST, "a fetch that opens a session cannot acknowledge")
    desk, member_id = await find_desk(call, request.group_id, request.member_id, epoch)
    await verdicts.await_loading(desk)

    named = {(topic.topic_id, each.partition_index) for topic in request.topics for each in topic.partitions}
    added: Set[Partition] = named
    if epoch == OPEN_EPOCH:
        worker = open_session(call, desk, member_id, named)
    else:
        forgotten = ((topic.topic_id, index) for topic in request.forgotten_topics_data for index in topic.partitions)
        worker, added = continue_session(call, desk, member_id, epoch, named, forgotten)
    verdicts.apply(call, desk, member_id)
    take, errors = None, {}
    if epoch == CLOSE_EPOCH:
        desk.dismiss(worker)
    elif worker.reads and request.max_records > 0 and request.max_bytes > 0:
        errors, wait_s = _unreadable(call, desk, worker.reads), request.max_wait_ms / 1000
        wait_s = min(wait_s, _WAIT_WITH_ERRORS_S) if errors else wait_s
        call.flow.identify(call.user, call.client_id)
        if max_bytes := call.flow.read_allowance(request.max_bytes):
            take = begin_take(call, desk, worker, request.max_records, max_bytes, wait_s)

    def is_allowed() -> bool:
        topics = (call.cluster.topics_by_id.get(topic_id) for topic_id, _ in worker.reads or ())
        return may_take_all(call, desk.queue.name, {topic.name for topic in topics if topic})

    async def answer() -> ShareFetchResponse:
        answers: dict[Partition, ShareFetchResponse.Partition] = {}

        def answer_for(partition: Partition) -> ShareFetchResponse.Partition:
            return answers.setdefault(partition, ShareFetchResponse.Partition(partition[1]))

        for partition, error in (await verdicts.outcomes()).items():
            each = answer_for(partition)
            if error:
                each.acknowledge_error_code, each.acknowledge_error_message = error.code, error.message
        for partition, error in errors.items():
            each = answer_for(partition)
            each.error_code, each.error_message = error.code, error.message
        deliveries = await end_take(call, take, is_allowed) if take else []
        for partition in added if take and not deliveries else ():
            answer_for(partition)
        for delivery in deliveries:
            each = answer_for(delivery.source.partition)
            each.error_code, each.error_message = ErrorCode.NONE, None  # It came to be led here during the wait.
            each.records, each.acquired_records = delivery.records, _acquired(delivery)
        if take:
            call.flow.note_read(sum(delivery.size for delivery in deliveries))
        return ShareFetchResponse(
            throttle_time_ms=call.flow.throttle(),
            acquisition_lock_timeout_ms=desk.policy.lock_ms,
            node_endpoints=_add_hints(call, answers),
            responses=[ShareFetchResponse.Topic(*topic) for topic in _by_topic(answers)],
        )

    return answer


async def acknowledge(call: Call, request: ShareAcknowledgeRequest) -> Later[ShareAcknowledgeResponse]:
    epoch, verdicts = request.share_session_epoch, Verdicts(request.topics, request.is_renew_ack)
    if epoch == OPEN_EPOCH:
        raise KafkaError(ErrorCode.INVALID_SHARE_SESSION_EPOCH, "only a fetch can open a session")
    desk, member_id = await find_desk(call, request.group_id, request.member_id, epoch)
    await verdicts.await_loading(desk)

    worker, _ = continue_session(call, desk, member_id, epoch)
    verdicts.apply(call, desk, member_id)
    if epoch == CLOSE_EPOCH:
        desk.dismiss(worker)

    async def answer() -> ShareAcknowledgeResponse:
        answers = {}
        for partition, error in (await verdicts.outcomes()).items():
            each = answers[partition] = ShareAcknowledgeResponse.Partition(partition[1])
            if error:
                each.error_code, each.error_message = error.code, error.message
        return ShareAcknowledgeResponse(
            acquisition_lock_timeout_ms=desk.policy.lock_ms,
            node_endpoints=_add_hints(call, answers),
            responses=[ShareAcknowledgeResponse.Topic(*topic) for topic in _by_topic(answers)],
        )

    return answer


def _unreadable(call: Call, desk: Desk, reads: Set[Partition]) -> dict[Partition, KafkaError]:
    errors = {}
    for partition in reads:
        try:
            topic_with_id(call, Operation.READ, partition[0])
            desk.source(partition)
        except KafkaError as error:
            errors[partition] = error
    return errors


def _acquired(delivery: Delivery) -> list[ShareFetchResponse.AcquiredRecords]:
    ranges: list[ShareFetchResponse.AcquiredRecords] = []
    for first, last, attempt in delivery.attempts:
        if ranges and (ranges[-1].last_offset + 1, ranges[-1].delivery_count) == (first, attempt):
            ranges[-1].last_offset = last
        else:
            ranges.append(ShareFetchResponse.AcquiredRecords(first, last, attempt))
    return ranges


def _add_hints(call: Call, answers: Mapping[Partition, AnswerT]) -> list[NodeEndpoint]:
    """Returns the brokers that the hints name."""
    brokers = {}
    for (topic_id, index), answer in answers.items():
        if answer.error_code == ErrorCode.NOT_LEADER_OR_FOLLOWER:
            answer.current_leader = CurrentLeader(-1, -1)  # The default would name broker 0.
            if hint := leader_hint(call, call.cluster.topics_by_id.get(topic_id), index, answer.error_code):
                brokers[hint[0].id], answer.current_leader = hint[0], CurrentLeader(hint[0].id, hint[1])
    return [NodeEndpoint(broker.id, broker.host, broker.port, broker.rack) for broker in brokers.values()]


def _by_topic(answers: Mapping[Partition, AnswerT]) -> Iterable[tuple[Uuid, list[AnswerT]]]:
    topics: dict[Uuid, list[AnswerT]] = {}
    for (topic_id, _), answer in answers.items():
        topics.setdefault(topic_id, []).append(answer)
    return topics.items()


ROUTES = [
    Route(ShareFetchRequest, fetch, rules.group(Operation.READ), metered=True),
    Route(ShareAcknowledgeRequest, acknowledge, rules.group(Operation.READ)),
]
