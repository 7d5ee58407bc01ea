"""Finding a coordinator, membership of classic groups, and listing, describing and deleting groups."""

from collections.abc import Callable, Iterable

from logbroker.coordinators.groups.describing import describe_classic, summarize, summarize_share
from logbroker.coordinators.groups.group import Group
from logbroker.coordinators.groups.joining import read_join
from logbroker.coordinators.groups.names import check_open_to_consumers
from logbroker.coordinators.machine import Ticket, Turn
from logbroker.metadata.model import Broker
from logbroker.server.access import rules
from logbroker.server.access.groups import ask_groups
from logbroker.server.access.operations import operations_on
from logbroker.server.access.topics import may_describe
from logbroker.server.admission import growth
from logbroker.server.call import Call, Later, Route
from logbroker.wire.acls import CLUSTER_NAME, Operation, Resource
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

_KEY_TYPES = {0: Resource.GROUP, 1: Resource.TRANSACTIONAL_ID}


async def find_coordinator(call: Call, request: FindCoordinatorRequest) -> Later[FindCoordinatorResponse]:
    keys = request.coordinator_keys if call.version >= 4 else [request.key]
    resource = _KEY_TYPES.get(request.key_type)
    denials = {key: call.denial(Operation.DESCRIBE, resource, key) if resource else None for key in keys}
    allowed = [key for key, denial in denials.items() if not denial]

    async def answer() -> FindCoordinatorResponse:
        brokers: dict[str, Broker | None] = {}
        code, message = ErrorCode.COORDINATOR_NOT_AVAILABLE, "no broker leads the partition for this name"
        if resource:
            try:
                coordinator = call.groups if resource == Resource.GROUP else call.transactions
                if allowed:  # Or to ask would create the internal topic.
                    brokers = dict(zip(allowed, await coordinator.runtime.locate(allowed), strict=True))
            except KafkaError as error:
                message = error.message
        else:
            code, message = ErrorCode.INVALID_REQUEST, f"this broker has no coordinator of type {request.key_type}"
        found = [
            FindCoordinatorResponse.Coordinator(key, broker.id, broker.host, broker.port)
            if (broker := brokers.get(key))
            else FindCoordinatorResponse.Coordinator(key, -1, "", -1, error.code, error.message)
            for key in keys
            for error in [denials[key] or KafkaError(code, message)]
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
        growth.check_member(call, group, request.member_id, request.group_instance_id)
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
        if not call.may(Operation.DESCRIBE, Resource.CLUSTER, CLUSTER_NAME):
            known = {name: each for name, each in known.items() if call.may(Operation.DESCRIBE, Resource.GROUP, name)}
        groups = [group for group in known.values() if wants_state(group.group_state)]
        return ListGroupsResponse(groups=[group for group in groups if wants_type(group.group_type)])

    return answer


async def describe_groups(call: Call, request: DescribeGroupsRequest) -> Later[DescribeGroupsResponse]:
    def describe(group_id: str, group: Group, _: Turn) -> DescribeGroupsResponse.Group:
        return describe_classic(group_id, group)

    outcomes = await ask_groups(call, Operation.DESCRIBE, request.groups, describe)

    async def answer() -> DescribeGroupsResponse:
        groups = []
        for group_id, outcome in (await outcomes()).items():
            groups.append(_undescribed(group_id, outcome, call.version) if isinstance(outcome, KafkaError) else outcome)
            if request.include_authorized_operations and not groups[-1].error_code:
                groups[-1].authorized_operations = operations_on(call, Resource.GROUP, group_id)
        return DescribeGroupsResponse(groups=groups)

    return answer


async def delete_groups(call: Call, request: DeleteGroupsRequest) -> DeleteGroupsResponse:
    outcomes = await ask_groups(call, Operation.DELETE, request.groups_names, lambda _, group, turn: group.delete(turn))
    results = []
    for group_id, error in (await outcomes()).items():
        if error and error.code == ErrorCode.GROUP_ID_NOT_FOUND and group_id in call.cluster.queues:
            error = await _delete_queue(call, group_id)
        if not error:
            call.audit(f"deleted group {group_id!r}")
        results.append(DeleteGroupsResponse.Result(group_id, error.code if error else ErrorCode.NONE))
    return DeleteGroupsResponse(results=results)


async def _delete_queue(call: Call, name: str) -> KafkaError | None:
    try:
        await call.queues.delete(name)
    except KafkaError as error:
        return error
    return None


def unless_topics_hidden(call: Call, group_id: str, topics: Iterable[str]) -> None:
    """A group's description shows its topics. Raises KafkaError, which does not."""
    for topic in topics:
        if not may_describe(call, topic):
            alias = f"a topic of group {group_id!r}"
            raise call.authorizer.denial(call.user, call.client_host, Operation.DESCRIBE, Resource.TOPIC, topic, alias)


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
