"""Reading and changing ACLs."""

from typing import Any, TypeVar

import trio
from msgspec import ValidationError, convert
from msgspec.structs import astuple

from logbroker.metadata import acls
from logbroker.metadata.model import acl_key
from logbroker.server.access import rules
from logbroker.server.call import Call, Route
from logbroker.wire.acls import CLUSTER_NAME, Entry, Filter, Operation, Resource
from logbroker.wire.errors import ErrorCode, KafkaError
from logbroker.wire.messages.acls import (
    CreateAclsRequest,
    CreateAclsResponse,
    DeleteAclsRequest,
    DeleteAclsResponse,
    DescribeAclsRequest,
    DescribeAclsResponse,
)
from logbroker.wire.schema import Message

T = TypeVar("T", Entry, Filter)

MAX_PER_REQUEST = 10_000
_LOOKED_AT_PER_TURN = 2000


async def describe(call: Call, request: DescribeAclsRequest) -> DescribeAclsResponse:
    _check_enforced(call)
    resources: dict[tuple[Any, ...], DescribeAclsResponse.Resource] = {}
    for entry in sorted(await _selected(call, _read(request, Filter))):
        fields = astuple(entry)
        resource = resources.setdefault(fields[:3], DescribeAclsResponse.Resource(*fields[:3]))
        resource.acls.append(DescribeAclsResponse.Acl(*fields[3:]))
    return DescribeAclsResponse(error_message="", resources=list(resources.values()))


async def create(call: Call, request: CreateAclsRequest) -> CreateAclsResponse:
    if error := _refusal(call, len(request.creations)):
        return CreateAclsResponse(0, [CreateAclsResponse.Result(error.code, error.message)] * len(request.creations))
    outcomes = [_checked(creation) for creation in request.creations]
    stored: set[Entry] = set()
    try:
        for step in acls.in_steps((each for each in outcomes if isinstance(each, Entry)), denials_first=True):
            for entry in await acls.add(call.cluster, step):
                call.audit(f"added the ACL: {entry}")
            stored.update(step)
    except KafkaError as error:
        outcomes = [error if isinstance(each, Entry) and each not in stored else each for each in outcomes]
    result = CreateAclsResponse.Result
    return CreateAclsResponse(0, [result(0, "") if each in stored else result(*_told(each)) for each in outcomes])


async def delete(call: Call, request: DeleteAclsRequest) -> DeleteAclsResponse:
    if error := _refusal(call, len(request.filters)):
        return DeleteAclsResponse(0, [DeleteAclsResponse.Result(error.code, error.message)] * len(request.filters))
    response, doomed = DeleteAclsResponse(), set[Entry]()
    results: list[list[Entry] | KafkaError] = []
    for asked in request.filters:
        try:  # An entry that two filters select is told of once, or a small request could cost an enormous reply.
            results.append(found := sorted(set(await _selected(call, _read(asked, Filter))) - doomed))
            doomed.update(found)
        except KafkaError as error:
            results.append(error)
    failure = None
    try:
        for step in acls.in_steps(doomed, denials_first=False):
            await acls.remove(call.cluster, step)
            doomed.difference_update(step)
            for entry in step:
                call.audit(f"removed the ACL: {entry}")
    except KafkaError as error:
        failure = error
    for result in results:
        if isinstance(result, KafkaError):
            response.filter_results.append(response.Result(result.code, result.message))
        else:
            matches = [response.Match(*_told(failure if each in doomed else None), *astuple(each)) for each in result]
            response.filter_results.append(response.Result(0, None, matches))
    return response


def _refusal(call: Call, count: int) -> KafkaError | None:
    try:
        call.require(Operation.ALTER, Resource.CLUSTER, CLUSTER_NAME)
        _check_enforced(call)
        if count > MAX_PER_REQUEST:
            raise KafkaError(ErrorCode.POLICY_VIOLATION, f"a request has at most {MAX_PER_REQUEST} ACLs or filters")
    except KafkaError as error:
        return error
    return None


def _check_enforced(call: Call) -> None:
    if not call.authorizer.enforces:
        raise KafkaError(ErrorCode.SECURITY_DISABLED, "this broker runs without --auth, so no ACL would apply")


def _read(message: Message, kind: type[T]) -> T:
    try:
        return convert(dict(zip(kind.__struct_fields__, astuple(message), strict=True)), kind)
    except ValidationError as error:
        raise KafkaError(ErrorCode.INVALID_REQUEST, f"this is not an ACL or a filter: {error}") from None


def _checked(creation: CreateAclsRequest.Creation) -> Entry | KafkaError:
    try:
        acls.check(entry := _read(creation, Entry))
    except KafkaError as error:
        return error
    return entry


async def _selected(call: Call, wanted: Filter) -> list[Entry]:
    if wanted.is_exact:
        await trio.lowlevel.checkpoint()
        entry = Entry(*astuple(wanted))
        return [entry] if acl_key(entry) in call.cluster.acls else []
    entries, found = list(call.cluster.acls.values()), list[Entry]()
    for start in range(0, len(entries) + 1, _LOOKED_AT_PER_TURN):
        await trio.lowlevel.checkpoint()
        found += filter(wanted.selects, entries[start : start + _LOOKED_AT_PER_TURN])
    return found


def _told(outcome: object) -> tuple[int, str | None]:
    return (outcome.code, outcome.message) if isinstance(outcome, KafkaError) else (ErrorCode.NONE, None)


ROUTES = [
    Route(DescribeAclsRequest, describe, rules.cluster(Operation.DESCRIBE)),
    Route(CreateAclsRequest, create, rules.IN_HANDLER),
    Route(DeleteAclsRequest, delete, rules.IN_HANDLER),
]
