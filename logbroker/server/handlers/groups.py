"""Finding a coordinator, membership of classic groups, and listing, describing and deleting groups."""

from collections.abc import Callable
from functools import partial

from logbroker.coordinators.groups.describing import describe_classic, summarize, summarize_share
from logbroker.coordinators.groups.group import Group
from logbroker.coordinators.groups.joining import read_join
from logbroker.coordinators.groups.names import check_open_to_consumers
from logbroker.coordinators.machine import Ticket, Turn
from logbroker.metadata.model import Broker
from logbroker.server.access import rules
from logbroker.server.call import Call, Later, Route
from logbroker.wire.acls import Operation
from logbroker.wire.errors import ErrorCode, KafkaError
from logbroker.wire.messages.groups import (
    DeleteGroupsRequest,
    DeleteGroupsResponse,
    DescribeGroupsRequest,
    DescribeGroupsResponse,
    FindCoordinatorRequest,
    FindCoordinatorResponse,
    HeartbeatRequest,
    HeartbeatResponse,
    JoinGroupRequest,
    JoinGroupResponse,
    LeaveGroupRequest,
    LeaveGroupResponse,
    ListGroupsRequest,
    ListGroupsResponse,
    SyncGroupRequest,
    SyncGroupResponse,
)

_GROUP_KEY, _TRANSACTION_KEY = 0, 1
ALL_GROUP_OPERATIONS = sum(1 << bit for bit in (3, 6, 8, 10, 11))  # Read, delete, describe, and the two for configs.


async def find_coordinator(call: Call, request: FindCoordinatorRequest) -> Later[FindCoordinatorResponse]:
    keys = request.coordinator_keys if call.version >= 4 else [request.key]

    async def answer() -> FindCoordinatorResponse:
        brokers: list[Broker | None] = [None] * len(keys)
        code, message = ErrorCode.COORDINATOR_NOT_AVAILABLE, "no broker leads the partition for this name"
        if request.key_type in (_GROUP_KEY, _TRANSACTION_KEY):
            try:
                coordinator = call.groups if request.key_type == _GROUP_KEY else call.transactions
                brokers = await coordinator.runtime.locate(keys)
            except KafkaError as error:
                message = error.message
        else:
            code, message = ErrorCode.INVALID_REQUEST, f"this broker has no coordinator of type {request.key_type}"
        found = [
            FindCoordinatorResponse.Coordinator(key, broker.id, broker.host, broker.port)
            if broker
            else FindCoordinatorResponse.Coordinator(key, -1, "", -1, code, message)
            for key, broker in zip(keys, brokers, strict=True)
        ]
        if call.version >= 4:
            return FindCoordinatorResponse(coordinators=found)
        (only,) = found
        return FindCoordinatorResponse(0, only.error_code, only.error_message, only.node_id, only.host, only.port)

    return answer


async def join_group(call: Call, request: JoinGroupRequest) -> JoinGroupResponse | Later[JoinGroupResponse]:
    def refusal(error: KafkaError) -> JoinGroupResponse:
        return JoinGroupResponse(error_code=error.code, member_id=request.member_id)

    def enter(group: Group, turn: Turn) -> JoinGroupResponse | Ticket[JoinGroupResponse]:
        check_open_to_consumers(call.cluster, request.group_id, group, ErrorCode.INCONSISTENT_GROUP_PROTOCOL)
        return group.join(turn, join)

    try:
        check_group_id(request.group_id)
        join = read_join(request, call.version, call.client_id, call.client_host, call.groups.random)
    except KafkaError as error:
        return refusal(error)
    reply = call.groups.runtime.submit(request.group_id, enter)

    async def answer() -> JoinGroupResponse:
        outcome = await reply.outcome()
        return refusal(outcome) if isinstance(outcome, KafkaError) else outcome

    return answer


async def sync_group(call: Call, request: SyncGroupRequest) -> Later[SyncGroupResponse]:
    if call.version >= 5 and None in (request.protocol_type, request.protocol_name):
        raise KafkaError(ErrorCode.INCONSISTENT_GROUP_PROTOCOL)
    check_group_id(request.group_id)
    return call.groups.runtime.submit(request.group_id, lambda group, turn: group.classic.sync(turn, request)).result


async def heartbeat(call: Call, request: HeartbeatRequest) -> Later[HeartbeatResponse]:
    def beat(group: Group, turn: Turn) -> HeartbeatResponse:
        group.classic.heartbeat(turn, request.member_id, request.group_instance_id, request.generation_id)
        return HeartbeatResponse()

    check_group_id(request.group_id)
    return call.groups.runtime.submit(request.group_id, beat).result


async def leave_group(call: Call, request: LeaveGroupRequest) -> Later[LeaveGroupResponse]:
    def leave(group: Group, turn: Turn) -> LeaveGroupResponse:
        if call.version < 3:
            return LeaveGroupResponse(error_code=group.leave(turn, [(request.member_id, None)])[0])
        leavers = [(member.member_id, member.group_instance_id) for member in request.members]
        codes = zip(leavers, group.leave(turn, leavers), strict=True)
        return LeaveGroupResponse(members=[LeaveGroupResponse.Member(*ids, code) for ids, code in codes])

    check_group_id(request.group_id)
    return call.groups.runtime.submit(request.group_id, leave).result


async def list_groups(call: Call, request: ListGroupsRequest) -> Later[ListGroupsResponse]:
    summaries = await call.groups.runtime.survey(summarize)
    wants_state, wants_type = _filter(request.states_filter), _filter(request.types_filter)

    async def answer() -> ListGroupsResponse:
        known = {group.group_id: group for group in await summaries()}
        known |= {name: summarize_share(name) for name in call.groups.queues_here() if name not in known}
        groups = [group for group in known.values() if wants_state(group.group_state)]
        return ListGroupsResponse(groups=[group for group in groups if wants_type(group.group_type)])

    return answer


async def describe_groups(call: Call, request: DescribeGroupsRequest) -> Later[DescribeGroupsResponse]:
    def describe(group_id: str, group: Group, _: Turn) -> DescribeGroupsResponse.Group:
        return describe_classic(group_id, group)

    group_ids = list(dict.fromkeys(request.groups))  # Or a small request could ask for an enormous reply.
    replies = await call.groups.runtime.submit_each((each, partial(describe, each)) for each in group_ids)

    async def answer() -> DescribeGroupsResponse:
        groups = []
        for group_id, reply in zip(group_ids, replies, strict=True):
            outcome = await reply.outcome()
            groups.append(_undescribed(group_id, outcome, call.version) if isinstance(outcome, KafkaError) else outcome)
            if request.include_authorized_operations and not groups[-1].error_code:
                groups[-1].authorized_operations = ALL_GROUP_OPERATIONS
        return DescribeGroupsResponse(groups=groups)

    return answer


async def delete_groups(call: Call, request: DeleteGroupsRequest) -> DeleteGroupsResponse:
    group_ids = list(dict.fromkeys(request.groups_names))
    replies = await call.groups.runtime.submit_each((group_id, Group.delete) for group_id in group_ids)
    results = []
    for group_id, reply in zip(group_ids, replies, strict=True):
        error = await reply.outcome()
        if error and error.code == ErrorCode.GROUP_ID_NOT_FOUND and group_id in call.cluster.queues:
            error = await _delete_queue(call, group_id)
        results.append(DeleteGroupsResponse.Result(group_id, error.code if error else ErrorCode.NONE))
    return DeleteGroupsResponse(results=results)


async def _delete_queue(call: Call, name: str) -> KafkaError | None:
    try:
        await call.queues.delete(name)
    except KafkaError as error:
        return error
    return None


def check_group_id(group_id: str) -> None:
    if not group_id:
        raise KafkaError(ErrorCode.INVALID_GROUP_ID)


def _filter(wanted: list[str]) -> Callable[[str], bool]:
    names = {name.strip().lower() for name in wanted}
    return lambda name: not names or name.lower() in names


def _undescribed(group_id: str, error: KafkaError, version: int) -> DescribeGroupsResponse.Group:
    if error.code != ErrorCode.GROUP_ID_NOT_FOUND:
        return DescribeGroupsResponse.Group(error.code, error.message, group_id)
    code = error.code if version >= 6 else ErrorCode.NONE
    return DescribeGroupsResponse.Group(code, error.message, group_id, group_state="Dead")


ROUTES = [
    Route(FindCoordinatorRequest, find_coordinator, rules.IN_HANDLER),
    Route(JoinGroupRequest, join_group, rules.group(Operation.READ)),
    Route(SyncGroupRequest, sync_group, rules.group(Operation.READ)),
    Route(HeartbeatRequest, heartbeat, rules.group(Operation.READ), overlaps=True),
    Route(LeaveGroupRequest, leave_group, rules.group(Operation.READ)),
    Route(ListGroupsRequest, list_groups, rules.IN_HANDLER),
    Route(DescribeGroupsRequest, describe_groups, rules.IN_HANDLER),
    Route(DeleteGroupsRequest, delete_groups, rules.IN_HANDLER),
]
