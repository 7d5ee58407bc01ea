"""Membership of share groups, which are queues, and describing them."""

from collections.abc import Iterable
from functools import partial

import trio

from logbroker.coordinators.groups.describing import add_workers, describe_share
from logbroker.coordinators.groups.group import Group
from logbroker.coordinators.groups.names import check_share_group
from logbroker.coordinators.groups.share import read_share_beat
from logbroker.coordinators.machine import Turn
from logbroker.metadata import queues
from logbroker.server.access import rules
from logbroker.server.access.groups import ask_groups
from logbroker.server.access.operations import operations_on
from logbroker.server.access.queues import check_change, require_topics
from logbroker.server.admission import growth
from logbroker.server.call import Call, Later, Route
from logbroker.server.handlers.groups import check_group_id, unless_topics_hidden
from logbroker.wire.acls import Operation, Resource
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
    require_topics(call, Operation.DESCRIBE, request.subscribed_topic_names or ())
    name, beat = request.group_id, read_share_beat(request, call.client_id, call.client_host)

    def admit(group: Group, _: Turn) -> tuple[str, ...]:
        if beat.epoch != JOIN_EPOCH:
            check_share_group(call.cluster, name, group)
        elif beat.member_id not in group.share.members:
            growth.check_worker(call, group, name)
        group.must_not_be_consumer_group()
        return group.share.admit(beat)

    # The coordinator goes first, so that a heartbeat which it refuses makes no queue.
    if topics := await call.groups.runtime.submit(name, admit).result():
        await _cover(call, name, topics)
    return call.groups.runtime.submit(name, lambda group, turn: group.share_beat(turn, beat)).result


async def subscribe(call: Call, name: str, topics: Iterable[str]) -> None:
    old = call.cluster.queues.get(name)
    new = await queues.subscribe(call.cluster, name, topics, partial(check_change, call))
    if added := [topic for topic in new.topics if old is None or topic not in old.topics]:
        call.audit(f"added the topics {added!r} to queue {name!r}")


async def _cover(call: Call, name: str, topics: tuple[str, ...]) -> None:
    try:
        await subscribe(call, name, topics)
    except KafkaError as error:
        # Of the passing errors, clients retry only a coordinator's. Any other would end the consumer.
        raise KafkaError(
            ErrorCode.COORDINATOR_NOT_AVAILABLE if error.retriable else error.code, error.message
        ) from None


async def describe(call: Call, request: ShareGroupDescribeRequest) -> Later[ShareGroupDescribeResponse]:
    def look(group_id: str, group: Group, _: Turn) -> ShareGroupDescribeResponse.Group:
        check_group_id(group_id)
        check_share_group(call.cluster, group_id, group)
        queue, members = call.cluster.queues.get(group_id), group.share.members.values()
        unless_topics_hidden(
            call, group_id, {*(queue.topics if queue else ()), *(t for m in members for t in m.topics)}
        )
        return describe_share(group_id, group.share)

    outcomes = await ask_groups(call, Operation.DESCRIBE, request.group_ids, look)

    async def answer() -> ShareGroupDescribeResponse:
        groups = []
        for group_id, outcome in (await outcomes()).items():
            if isinstance(outcome, KafkaError):
                groups.append(ShareGroupDescribeResponse.Group(outcome.code, outcome.message, group_id))
                continue
            if request.include_authorized_operations:
                outcome.authorized_operations = operations_on(call, Resource.GROUP, group_id)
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
