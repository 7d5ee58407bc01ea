"""Committing, fetching and deleting a group's offsets."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Mapping

from msgspec.structs import astuple

from logbroker.coordinators.groups.group import Group
from logbroker.coordinators.groups.limits import MAX_OFFSET_METADATA_CHARS
from logbroker.coordinators.groups.names import check_open_to_consumers
from logbroker.coordinators.groups.offsets import Partition
from logbroker.coordinators.groups.stored import Committed
from logbroker.coordinators.machine import Turn
from logbroker.metadata.model import Topic
from logbroker.server.access import rules
from logbroker.server.access.groups import ask_groups
from logbroker.server.access.topics import denial_by_id, may_describe
from logbroker.server.admission import growth
from logbroker.server.call import Call, Later, Route
from logbroker.server.handlers.groups import check_group_id
from logbroker.wire.acls import Operation, Resource
from logbroker.wire.errors import ErrorCode, KafkaError
from logbroker.wire.messages.offsets import (
    OffsetCommitRequest,
    OffsetCommitResponse,
    OffsetDeleteRequest,
    OffsetDeleteResponse,
    OffsetFetchRequest,
    OffsetFetchResponse,
)
from logbroker.wire.schema import NO_UUID, Uuid
from logbroker.wire.topic_names import TRANSACTIONS_TOPIC

_BY_ID_SINCE = 10
_NOT_COMMITTED = Committed(offset=-1, committed_ms=0)


async def offset_commit(call: Call, request: OffsetCommitRequest) -> OffsetCommitResponse | Later[OffsetCommitResponse]:
    response = OffsetCommitResponse()
    offered: list[OffsetCommitResponse.Partition] = []
    accepted: dict[Partition, OffsetCommitRequest.Partition] = {}
    refusal = call.denial(Operation.READ, Resource.GROUP, request.group_id)
    for asked in request.topics:
        topic = _find(call, asked.name, asked.topic_id)
        denial = refusal or _denial(call, Operation.READ, asked.name, asked.topic_id)
        response.topics.append(OffsetCommitResponse.Topic(asked.name, asked.topic_id))
        for partition in asked.partitions:
            result = OffsetCommitResponse.Partition(partition.partition_index)
            response.topics[-1].partitions.append(result)
            if denial:
                result.error_code = denial.code
            elif topic is None and call.version >= _BY_ID_SINCE:
                result.error_code = ErrorCode.UNKNOWN_TOPIC_ID
            elif topic is None or not 0 <= partition.partition_index < topic.partitions:
                result.error_code = ErrorCode.UNKNOWN_TOPIC_OR_PARTITION
            else:
                offered.append(result)
                if len(partition.committed_metadata or "") > MAX_OFFSET_METADATA_CHARS:
                    result.error_code = ErrorCode.OFFSET_METADATA_TOO_LARGE
                else:
                    accepted[topic.id, partition.partition_index] = partition

    if refusal:
        return response

    def commit(group: Group, turn: Turn) -> None:
        check_open_to_consumers(call.cluster, request.group_id, group, ErrorCode.GROUP_ID_NOT_FOUND)
        growth.check_offsets(call, group, accepted)
        retention_ms = None if request.retention_time_ms == -1 else request.retention_time_ms
        offsets = {
            key: Committed(
                new.committed_offset,
                turn.wall_ms,
                new.committed_leader_epoch,
                new.committed_metadata or "",
                retention_ms,
            )
            for key, new in accepted.items()
        }
        generation = request.generation_id_or_member_epoch
        note = (
            _audit_reset(call, request.group_id, group, offsets)
            if generation < 0 and call.authorizer.enforces
            else None
        )
        group.commit(turn, request.member_id, request.group_instance_id, generation, offsets, call.version)
        if note:
            note()

    reply = call.groups.runtime.submit(request.group_id, commit)

    async def answer() -> OffsetCommitResponse:
        if error := await reply.outcome():
            for result in offered:
                result.error_code = _commit_error(error, call.version, request.generation_id_or_member_epoch)
        return response

    return answer


def _audit_reset(call: Call, name: str, group: Group, offsets: Mapping[Partition, Committed]) -> Callable[[], None]:
    """For a commit from outside the group: call it before, and what it returns after."""
    olds = (group.offsets.by_topic.get(topic_id, {}).get(index, _NOT_COMMITTED) for topic_id, index in offsets)
    rewinds = any(new.offset < old.offset for new, old in zip(offsets.values(), olds, strict=True))

    def note() -> None:
        if offsets and (call.authorizer.resets.is_news((call.user, id(call.flow), name)) or rewinds):
            topics = call.cluster.topics_by_id
            moved = {
                f"{topics[each].name}:{index}": at.offset for (each, index), at in offsets.items() if each in topics
            }
            call.audit(f"set the offsets of group {name!r}: {moved!r}")

    return note


async def offset_fetch(call: Call, request: OffsetFetchRequest) -> Later[OffsetFetchResponse]:
    # Here and in `_fetched`, what is asked twice is answered once, or a small request could cost an enormous reply.
    asked = {group.group_id: group for group in request.groups}
    if call.version < 8:
        topics = [OffsetFetchRequest.GroupTopic(t.name, NO_UUID, t.partition_indexes) for t in request.topics or ()]
        asked = {request.group_id: OffsetFetchRequest.Group(topics=None if request.topics is None else topics)}

    def look(group_id: str, group: Group, turn: Turn) -> list[OffsetFetchResponse.GroupTopic]:
        return _fetched(call, asked[group_id], request.require_stable, group, turn)

    outcomes = await ask_groups(call, Operation.DESCRIBE, asked, look)

    async def answer() -> OffsetFetchResponse:
        groups = []
        for group_id, outcome in (await outcomes()).items():
            if isinstance(outcome, KafkaError):
                groups.append(OffsetFetchResponse.Group(group_id, error_code=outcome.code))
            else:
                groups.append(OffsetFetchResponse.Group(group_id, outcome))
        return OffsetFetchResponse(groups=groups) if call.version >= 8 else _alone(request, call.version, groups[0])

    return answer


async def offset_delete(call: Call, request: OffsetDeleteRequest) -> Later[OffsetDeleteResponse]:
    def delete(group: Group, turn: Turn) -> OffsetDeleteResponse:
        topics = call.cluster.topics
        denied = {t.name for t in request.topics if call.denial(Operation.READ, Resource.TOPIC, t.name)}
        known = [
            (t.name, topics[t.name].id, [p.partition_index for p in t.partitions])
            for t in request.topics
            if t.name in topics and t.name not in denied
        ]
        refused = group.delete_offsets(turn, known)
        if cleared := {name: indexes for name, _, indexes in known if name not in refused}:
            call.audit(f"deleted the offsets of group {request.group_id!r} in {cleared!r}")

        def result(name: str, index: int) -> OffsetDeleteResponse.Partition:
            if name in denied:
                return OffsetDeleteResponse.Partition(index, ErrorCode.TOPIC_AUTHORIZATION_FAILED)
            if name not in topics or not 0 <= index < topics[name].partitions:
                return OffsetDeleteResponse.Partition(index, ErrorCode.UNKNOWN_TOPIC_OR_PARTITION)
            return OffsetDeleteResponse.Partition(index, ErrorCode.GROUP_SUBSCRIBED_TO_TOPIC if name in refused else 0)

        return OffsetDeleteResponse(
            topics=[
                OffsetDeleteResponse.Topic(
                    topic.name, [result(topic.name, p.partition_index) for p in topic.partitions]
                )
                for topic in request.topics
            ]
        )

    check_group_id(request.group_id)
    return call.groups.runtime.submit(request.group_id, delete).result


def _find(call: Call, name: str, topic_id: Uuid) -> Topic | None:
    return call.cluster.topics_by_id.get(topic_id) if call.version >= _BY_ID_SINCE else call.cluster.topics.get(name)


def _denial(call: Call, operation: Operation, name: str, topic_id: Uuid) -> KafkaError | None:
    if call.version >= _BY_ID_SINCE:
        return denial_by_id(call, operation, topic_id)
    return call.denial(operation, Resource.TOPIC, name)


def _commit_error(error: KafkaError, version: int, generation: int) -> int:
    if error.code == ErrorCode.MESSAGE_TOO_LARGE:
        return ErrorCode.INVALID_COMMIT_OFFSET_SIZE
    if error.code == ErrorCode.GROUP_ID_NOT_FOUND and version < 9 and generation >= 0:
        return ErrorCode.ILLEGAL_GENERATION
    return error.code


def _fetched(
    call: Call, asked: OffsetFetchRequest.Group, stable_only: bool, group: Group, turn: Turn
) -> list[OffsetFetchResponse.GroupTopic]:
    stored = group.fetch(asked.member_id, asked.member_epoch)
    # An old offset would have a loop commit its output twice. Only clusters that use transactions pay for the write.
    if stable_only and TRANSACTIONS_TOPIC in call.cluster.topics and len(call.cluster.nodes) > 1:
        group.pending.vouch(turn)
    unstable: dict[Uuid, set[int]] = defaultdict(set)
    for topic_id, index in group.pending.by_partition if stable_only else ():
        unstable[topic_id].add(index)
    if asked.topics is None:
        # Also those with no offset but a pending one: to leave them out would say that the group starts afresh there.
        known = {topic_id: stored.get(topic_id, {}) for topic_id in (*stored, *unstable)}
        return [
            OffsetFetchResponse.GroupTopic(
                topic.name,
                topic.id,
                _partitions(offsets, sorted({*offsets, *unstable[topic_id]}), 0, unstable[topic_id]),
            )
            for topic_id, offsets in known.items()
            if (topic := call.cluster.topics_by_id.get(topic_id)) and may_describe(call, topic.name)
        ]
    wanted: dict[tuple[str, Uuid], dict[int, None]] = {}
    for each in asked.topics:
        wanted.setdefault((each.name, each.topic_id), {}).update(dict.fromkeys(each.partition_indexes))
    topics = []
    for (name, topic_id), indexes in wanted.items():
        topic = _find(call, name, topic_id)
        code = ErrorCode.UNKNOWN_TOPIC_ID if topic is None and call.version >= _BY_ID_SINCE else ErrorCode.NONE
        if denial := _denial(call, Operation.DESCRIBE, name, topic_id):
            topic, code = None, ErrorCode(denial.code)
        offsets = stored.get(topic.id, {}) if topic else {}
        topics.append(
            OffsetFetchResponse.GroupTopic(
                name, topic_id, _partitions(offsets, indexes, code, unstable[topic.id] if topic else ())
            )
        )
    return topics


def _partitions(
    offsets: Mapping[int, Committed], indexes: Iterable[int], code: int = ErrorCode.NONE, unstable: Container[int] = ()
) -> list[OffsetFetchResponse.GroupPartition]:
    partitions = []
    for index in indexes:
        at = _NOT_COMMITTED if index in unstable else offsets.get(index, _NOT_COMMITTED)
        own_code = ErrorCode.UNSTABLE_OFFSET_COMMIT if index in unstable else code
        partitions.append(OffsetFetchResponse.GroupPartition(index, at.offset, at.leader_epoch, at.metadata, own_code))
    return partitions


def _alone(request: OffsetFetchRequest, version: int, group: OffsetFetchResponse.Group) -> OffsetFetchResponse:
    """The reply in the versions that ask about one group."""
    topics = group.topics
    if group.error_code and version < 2:  # These have no error code of their own, and no offsets would mean "reset".
        topics = [
            OffsetFetchResponse.GroupTopic(
                topic.name, NO_UUID, _partitions({}, topic.partition_indexes, group.error_code)
            )
            for topic in request.topics or ()
        ]
    response = OffsetFetchResponse(error_code=group.error_code)
    for topic in topics:
        partitions = [OffsetFetchResponse.Partition(*astuple(partition)) for partition in topic.partitions]
        response.topics.append(OffsetFetchResponse.Topic(topic.name, partitions))
    return response


ROUTES = [
    Route(OffsetCommitRequest, offset_commit, rules.IN_HANDLER, overlaps=True),
    Route(OffsetFetchRequest, offset_fetch, rules.IN_HANDLER),
    Route(OffsetDeleteRequest, offset_delete, rules.group(Operation.DELETE)),
]
