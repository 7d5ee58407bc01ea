"""Membership of groups under the consumer protocol, and describing them."""

from functools import partial

from logbroker.coordinators.groups.consumer.beats import read_beat
from logbroker.coordinators.groups.describing import describe_consumer
from logbroker.coordinators.groups.group import Group
from logbroker.coordinators.groups.names import check_open_to_consumers
from logbroker.coordinators.machine import Turn
from logbroker.server.access import rules
from logbroker.server.call import Call, Later, Route
from logbroker.server.handlers.groups import ALL_GROUP_OPERATIONS, check_group_id
from logbroker.wire.acls import Operation
from logbroker.wire.errors import ErrorCode, KafkaError
from logbroker.wire.messages.consumer_groups import (
    ConsumerGroupDescribeRequest,
    ConsumerGroupDescribeResponse,
    ConsumerGroupHeartbeatRequest,
    ConsumerGroupHeartbeatResponse,
)


async def heartbeat(call: Call, request: ConsumerGroupHeartbeatRequest) -> Later[ConsumerGroupHeartbeatResponse]:
    beat = read_beat(request, call.version, call.client_id, call.client_host, call.groups.random)

    def take_beat(group: Group, turn: Turn) -> ConsumerGroupHeartbeatResponse:
        check_open_to_consumers(call.cluster, request.group_id, group, ErrorCode.GROUP_ID_NOT_FOUND)
        return group.beat(turn, beat)

    return call.groups.runtime.submit(request.group_id, take_beat).result


async def describe(call: Call, request: ConsumerGroupDescribeRequest) -> Later[ConsumerGroupDescribeResponse]:
    def look(group_id: str, group: Group, _: Turn) -> ConsumerGroupDescribeResponse.Group:
        check_group_id(group_id)
        return describe_consumer(group_id, group)

    group_ids = list(dict.fromkeys(request.group_ids))  # Or a small request could ask for an enormous reply.
    replies = await call.groups.runtime.submit_each((each, partial(look, each)) for each in group_ids)

    async def answer() -> ConsumerGroupDescribeResponse:
        groups = []
        for group_id, reply in zip(group_ids, replies, strict=True):
            outcome = await reply.outcome()
            if isinstance(outcome, KafkaError):
                outcome = ConsumerGroupDescribeResponse.Group(outcome.code, outcome.message, group_id)
            elif request.include_authorized_operations:
                outcome.authorized_operations = ALL_GROUP_OPERATIONS
            groups.append(outcome)
        return ConsumerGroupDescribeResponse(groups=groups)

    return answer


ROUTES = [
    Route(ConsumerGroupHeartbeatRequest, heartbeat, rules.group(Operation.READ), overlaps=True),
    Route(ConsumerGroupDescribeRequest, describe, rules.IN_HANDLER),
]
