"""Membership of groups under the consumer protocol, and describing them."""

from logbroker.coordinators.groups.consumer.beats import read_beat
from logbroker.coordinators.groups.describing import describe_consumer
from logbroker.coordinators.groups.group import Group
from logbroker.coordinators.groups.names import check_open_to_consumers
from logbroker.coordinators.machine import Turn
from logbroker.server.access import rules
from logbroker.server.access.groups import ask_groups
from logbroker.server.access.operations import operations_on
from logbroker.server.access.queues import require_topics
from logbroker.server.admission import growth
from logbroker.server.call import Call, Later, Route
from logbroker.server.handlers.groups import check_group_id, unless_topics_hidden
from logbroker.wire.acls import Operation, Resource
from logbroker.wire.errors import ErrorCode, KafkaError
from logbroker.wire.messages.consumer_groups import (
    JOIN_EPOCH,
    ConsumerGroupDescribeRequest,
    ConsumerGroupDescribeResponse,
    ConsumerGroupHeartbeatRequest,
    ConsumerGroupHeartbeatResponse,
)


async def heartbeat(call: Call, request: ConsumerGroupHeartbeatRequest) -> Later[ConsumerGroupHeartbeatResponse]:
    require_topics(call, Operation.DESCRIBE, request.subscribed_topic_names or ())
    user = call.user if call.authorizer.enforces else ""
    beat = read_beat(request, call.version, call.client_id, call.client_host, call.groups.random, user)

    def take_beat(group: Group, turn: Turn) -> ConsumerGroupHeartbeatResponse:
        check_open_to_consumers(call.cluster, request.group_id, group, ErrorCode.GROUP_ID_NOT_FOUND)
        if beat.epoch == JOIN_EPOCH:
            growth.check_member(call, group, beat.member_id, beat.instance_id)
        return group.beat(turn, beat)

    return call.groups.runtime.submit(request.group_id, take_beat).result


async def describe(call: Call, request: ConsumerGroupDescribeRequest) -> Later[ConsumerGroupDescribeResponse]:
    def look(group_id: str, group: Group, _: Turn) -> ConsumerGroupDescribeResponse.Group:
        check_group_id(group_id)
        described = describe_consumer(group_id, group)
        shares = (share for each in described.members for share in (each.assignment, each.target_assignment))
        unless_topics_hidden(call, group_id, {topic.topic_name for each in shares for topic in each.topic_partitions})
        return described

    outcomes = await ask_groups(call, Operation.DESCRIBE, request.group_ids, look)

    async def answer() -> ConsumerGroupDescribeResponse:
        groups = []
        for group_id, outcome in (await outcomes()).items():
            if isinstance(outcome, KafkaError):
                groups.append(ConsumerGroupDescribeResponse.Group(outcome.code, outcome.message, group_id))
                continue
            if request.include_authorized_operations:
                outcome.authorized_operations = operations_on(call, Resource.GROUP, group_id)
            groups.append(outcome)
        return ConsumerGroupDescribeResponse(groups=groups)

    return answer


ROUTES = [
    Route(ConsumerGroupHeartbeatRequest, heartbeat, rules.group(Operation.READ), overlaps=True),
    Route(ConsumerGroupDescribeRequest, describe, rules.IN_HANDLER),
]
