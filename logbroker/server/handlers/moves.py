"""Kafka's requests for moving replicas and leadership."""

from collections.abc import Iterable
from functools import partial

from logbroker.server.access import rules
from logbroker.server.admin import elections, moves, partitions
from logbroker.server.admin.partitions import Errors, Name
from logbroker.server.call import Call, Later, Route
from logbroker.wire.acls import CLUSTER_NAME, Operation, Resource
from logbroker.wire.errors import ErrorCode, KafkaError
from logbroker.wire.messages.moves import (
    AlterPartitionReassignmentsRequest,
    AlterPartitionReassignmentsResponse,
    ElectLeadersRequest,
    ElectLeadersResponse,
    ListPartitionReassignmentsRequest,
    ListPartitionReassignmentsResponse,
)

_PREFERRED, _UNCLEAN = 0, 1


async def alter_reassignments(
    call: Call, request: AlterPartitionReassignmentsRequest
) -> AlterPartitionReassignmentsResponse:
    may_resize = request.allow_replication_factor_change
    asked = [((topic.name, p.partition_index), p.replicas) for topic in request.topics for p in topic.partitions]
    changes = {name: partial(moves.reassign, call.cluster, target, may_resize) for name, target in asked}
    denial = call.denial(Operation.ALTER, Resource.CLUSTER, CLUSTER_NAME)
    errors = dict.fromkeys(changes, denial) if denial else await partitions.change(call.cluster, changes)
    for (name, index), target in dict(asked).items():
        if (name, index) not in errors:
            what = "cancelled the move of" if target is None else f"moved to brokers {target}"
            call.audit(f"{what} partition {index} of topic {name!r}")
    response = AlterPartitionReassignmentsResponse(allow_replication_factor_change=may_resize)
    response.error_message = None if request.topics else ""  # As Kafka has it.
    if denial:
        response.error_code, response.error_message = denial.code, denial.message
    for topic in request.topics:
        outcomes = [_outcome(errors, (topic.name, partition.partition_index)) for partition in topic.partitions]
        response.responses.append(response.Topic(topic.name, [response.Partition(*each) for each in outcomes]))
    return response


async def list_reassignments(
    call: Call, request: ListPartitionReassignmentsRequest
) -> ListPartitionReassignmentsResponse:
    response = ListPartitionReassignmentsResponse()
    asked = {(topic.name, index) for topic in request.topics or () for index in topic.partition_indexes}
    for name, topic in sorted(call.cluster.topics.items()):
        indexes = [index for index in range(topic.partitions) if request.topics is None or (name, index) in asked]
        if moving := [
            response.Partition(index, list(state.replicas), list(state.adding), list(state.removing))
            for index in indexes
            if (state := call.cluster.partition(topic.id, index)).adding or state.removing
        ]:
            response.topics.append(response.Topic(name, moving))
    return response


async def elect_leaders(call: Call, request: ElectLeadersRequest) -> ElectLeadersResponse | Later[ElectLeadersResponse]:
    asked: list[tuple[str, Iterable[int]]]
    if request.topic_partitions is None:
        asked = [(name, range(topic.partitions)) for name, topic in sorted(call.cluster.topics.items())]
    else:
        asked = [(topic.topic, topic.partitions) for topic in request.topic_partitions]
    names = [(topic, index) for topic, indexes in asked for index in indexes]

    def report(errors: Errors, code: int = ErrorCode.NONE) -> ElectLeadersResponse:
        response = ElectLeadersResponse(error_code=code)
        for topic, indexes in asked:
            results = [response.Partition(*_outcome(errors, (topic, index))) for index in indexes]
            if request.topic_partitions is None:
                results = [result for result in results if result.error_code != ErrorCode.ELECTION_NOT_NEEDED]
            response.replica_election_results.append(response.Topic(topic, results))
        return response

    def audit(errors: Errors, what: str) -> None:
        for name, index in dict.fromkeys(each for each in names if each not in errors):
            call.audit(f"{what} to lead partition {index} of topic {name!r}")

    if denial := call.denial(Operation.ALTER, Resource.CLUSTER, CLUSTER_NAME):
        asked = asked if request.topic_partitions else []
        return report(dict.fromkeys(names, denial), denial.code)
    if request.election_type == _UNCLEAN:
        _, errors = await elections.elect_stale(call.cluster, names)
        audit(errors, "elected a stale replica")
        return report(errors)
    if request.election_type != _PREFERRED:
        unknown = KafkaError(ErrorCode.INVALID_REQUEST, f"there is no election type {request.election_type}")
        asked = asked if request.topic_partitions else []
        return report(dict.fromkeys(names, unknown), unknown.code)
    refused = await elections.ask_for_preferred(call.cluster, names)
    audit(refused, "asked the preferred replica")

    async def answer() -> ElectLeadersResponse:
        begun = [name for name in names if name not in refused]
        return report(refused | await elections.await_preferred(call.cluster, begun, request.timeout_ms / 1000))

    return answer


def _outcome(errors: Errors, name: Name) -> tuple[int, int, str | None]:
    error = errors.get(name)
    return (name[1], error.code, error.message) if error else (name[1], ErrorCode.NONE, None)


ROUTES = [
    Route(ElectLeadersRequest, elect_leaders, rules.IN_HANDLER),
    Route(AlterPartitionReassignmentsRequest, alter_reassignments, rules.IN_HANDLER),
    Route(ListPartitionReassignmentsRequest, list_reassignments, rules.cluster(Operation.DESCRIBE)),
]
