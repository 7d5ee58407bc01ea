"""Reading and changing quotas."""

from collections import Counter

from logbroker.metadata import quotas
from logbroker.metadata.model import Entity
from logbroker.server.access import rules
from logbroker.server.admission.sharing import TellLoad
from logbroker.server.call import Call, Route, switchboard_routes
from logbroker.wire.acls import CLUSTER_NAME, Operation, Resource
from logbroker.wire.errors import ErrorCode, KafkaError
from logbroker.wire.messages.quotas import (
    CLIENT_ID,
    IP,
    MATCH_ANY,
    MATCH_DEFAULT,
    MATCH_EXACT,
    USER,
    AlterClientQuotasRequest,
    AlterClientQuotasResponse,
    DescribeClientQuotasRequest,
    DescribeClientQuotasResponse,
    EntityPart,
)


async def describe(call: Call, request: DescribeClientQuotasRequest) -> DescribeClientQuotasResponse:
    _check_filter(request.components)
    entries = [
        DescribeClientQuotasResponse.Entry(
            _parts(entity), [DescribeClientQuotasResponse.Value(*item) for item in sorted(quota.values.items())]
        )
        for entity, quota in call.cluster.quotas.items()
        if _matches(dict(entity), request)
    ]
    return DescribeClientQuotasResponse(error_message="", entries=entries)


def _check_filter(components: list[DescribeClientQuotasRequest.Component]) -> None:
    kinds: set[str] = set()
    for each in components:
        if not each.entity_type or each.entity_type in kinds:
            raise KafkaError(ErrorCode.INVALID_REQUEST, "each part of the filter needs an entity type of its own")
        if each.entity_type not in (USER, CLIENT_ID, IP):
            raise KafkaError(ErrorCode.UNSUPPORTED_VERSION, f"{each.entity_type[:100]!r} is not an entity type")
        if (each.match_type, each.match is None) not in (
            (MATCH_EXACT, False),
            (MATCH_DEFAULT, True),
            (MATCH_ANY, True),
        ):
            raise KafkaError(ErrorCode.INVALID_REQUEST, "a match is exact, default or any; only the first has a name")
        kinds.add(each.entity_type)
    if IP in kinds and len(kinds) > 1:
        raise KafkaError(ErrorCode.INVALID_REQUEST, f"a filter by {IP} can have no other part")


def _matches(names: dict[str, str | None], request: DescribeClientQuotasRequest) -> bool:
    return (not request.strict or len(names) == len(request.components)) and all(
        each.entity_type in names and (each.match_type == MATCH_ANY or names[each.entity_type] == each.match)
        for each in request.components
    )


async def alter(call: Call, request: AlterClientQuotasRequest) -> AlterClientQuotasResponse:
    entities = [quotas.entity_of((p.entity_type, p.entity_name) for p in entry.entity) for entry in request.entries]
    times_named = Counter(entities)
    response = AlterClientQuotasResponse()
    for entity, entry in dict(zip(entities, request.entries, strict=True)).items():
        response.entries.append(answer := AlterClientQuotasResponse.Entry(entity=_parts(entity)))
        changes = {op.key: None if op.remove else op.value for op in entry.ops}
        try:
            call.require(Operation.ALTER_CONFIGS, Resource.CLUSTER, CLUSTER_NAME)
            if times_named[entity] > 1 or len(changes) < len(entry.ops):
                raise KafkaError(ErrorCode.INVALID_REQUEST, "the quota, or one of its keys, is named twice")
            quotas.check(entity, changes)
            if not request.validate_only:
                await quotas.alter(call.cluster, entity, changes)
                call.audit(f"changed the quota of {dict(entity)!r}: {changes!r}")
        except KafkaError as error:
            answer.error_code, answer.error_message = error.code, error.message
    return response


def _parts(entity: Entity) -> list[EntityPart]:
    return [EntityPart(*part) for part in entity]


ROUTES = [
    Route(DescribeClientQuotasRequest, describe, rules.cluster(Operation.DESCRIBE_CONFIGS)),
    Route(AlterClientQuotasRequest, alter, rules.IN_HANDLER),
]
OWN_ROUTES = switchboard_routes(TellLoad)
