"""Membership of share groups, which are queues, and describing them."""

from functools import partial

import trio

from logbroker.coordinators.groups.describing import add_workers, describe_share
from logbroker.coordinators.groups.group import Group
from logbroker.coordinators.groups.names import check_share_group
from logbroker.coordinators.groups.share import read_share_beat
from logbroker.coordinators.machine import Turn
from logbroker.metadata import queues
from logbroker.server.access import rules
from logbroker.server.call import Call, Later, Route
from logbroker.server.handlers.groups import ALL_GROUP_OPERATIONS, check_group_id
from logbroker.wire.acls import Operation
from logbroker.wire.errors import ErrorCode, KafkaError
from logbroker.wire.messages.consumer_groups import JOIN_EPOCH
from logbroker.wire.messages.share_groups import (
    ShareGroupDescribeRequest,
    ShareGroupDescribeResponse,
    ShareGroupHeartbeatRequest,
    ShareGroupHeartbeatResponse,
)

_ASK_FOR_WORKERS_S = 5


async def heartbeat(call: Call, request: ShareGroupHeartbeatRequest) -> Later[ShareGroupHeartbeatResponse]:
    name, beat = request.group_id, read_share_beat(request, call.client_id, call.client_host)

    def admit(group: Group, _: Turn) -> tuple[str, ...]:
        if beat.epoch != JOIN_EPOCH:
            check_share_group(call.cluster, name, group)
        group.must_not_be_consumer_group()
        return group.share.admit(beat)

    # The coordinator goes first, so that a heartbeat which it refuses makes no queue.
    if topics := await call.groups.runtime.submit(name, admit).result():
        await _cover(call, name, topics)
    return call.groups.runtime.submit(name, lambda group, turn: group.share_beat(turn, beat)).result


async def _cover(call: Call, name: str, topics: tuple[str, ...]) -> None:
    try:
        await queues.subscribe(call.cluster, name, topics)
    except KafkaError as error:
        # Of the passing errors, clients retry only a coordinator's. Any other would end the consumer.
        raise KafkaError(
            ErrorCode.COORDINATOR_NOT_AVAILABLE if error.retriable else error.code, error.message
        ) from None


async def describe(call: Call, request: ShareGroupDescribeRequest) -> Later[ShareGroupDescribeResponse]:
    def look(group_id: str, group: Group, _: Turn) -> ShareGroupDescribeResponse.Group:
        check_group_id(group_id)
        check_share_group(call.cluster, group_id, group)
        return describe_share(group_id, group.share)

    group_ids = list(dict.fromkeys(request.group_ids))  # Or a small request could ask for an enormous reply.
    replies = await call.groups.runtime.submit_each((each, partial(look, each)) for each in group_ids)

    async def answer() -> ShareGroupDescribeResponse:
        groups = []
        for group_id, reply in zip(group_ids, replies, strict=True):
            outcome = await reply.outcome()
            if isinstance(outcome, KafkaError):
                outcome = ShareGroupDescribeResponse.Group(outcome.code, outcome.message, group_id)
            elif request.include_authorized_operations:
                outcome.authorized_operations = ALL_GROUP_OPERATIONS
            groups.append(outcome)
        with trio.move_on_after(_ASK_FOR_WORKERS_S):
            for group in groups:
                if not group.error_code and (queue := call.cluster.queues.get(group.group_id)):
                    add_workers(group, (await call.queues.survey.measure(queue)).workers, queue.topics)
        return ShareGroupDescribeResponse(groups=groups)

    return answer


ROUTES = [
    Route(ShareGroupHeartbeatRequest, heartbeat, rules.group(Operation.READ)),
    Route(ShareGroupDescribeRequest, describe, rules.IN_HANDLER),
]
