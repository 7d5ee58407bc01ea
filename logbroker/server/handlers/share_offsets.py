"""Reading, moving and forgetting how far a queue has come, for Kafka's admin tools."""

from collections.abc import Mapping

import trio

from logbroker.coordinators.groups.group import Group
from logbroker.coordinators.groups.names import check_share_group, is_share_group
from logbroker.coordinators.machine import Turn
from logbroker.metadata import queues
from logbroker.metadata.model import Queue, Topic
from logbroker.server.access import rules
from logbroker.server.access.groups import ask_groups
from logbroker.server.access.topics import may_describe
from logbroker.server.call import Call, Later, Route
from logbroker.server.handlers.groups import check_group_id
from logbroker.server.handlers.share_groups import subscribe
from logbroker.wire.acls import Operation, Resource
from logbroker.wire.errors import ErrorCode, KafkaError
from logbroker.wire.messages.share_offsets import (
    AlterShareGroupOffsetsRequest,
    AlterShareGroupOffsetsResponse,
    DeleteShareGroupOffsetsRequest,
    DeleteShareGroupOffsetsResponse,
    DescribeShareGroupOffsetsRequest,
)
from logbroker.wire.messages.share_offsets import DescribeShareGroupOffsetsResponse as Described
from logbroker.wire.queue_calls import PartitionLoad
from logbroker.wire.schema import NO_UUID

_PATIENCE_S = 20
"""For all that one request has to ask of other brokers. It is less than an admin client's own time-out."""
_RETRY_S = 0.1
_NO_OFFSET = -1
_OUT_OF_TIME = ErrorCode.REQUEST_TIMED_OUT, f"the partitions' leaders did not answer within {_PATIENCE_S} s"


async def describe(call: Call, request: DescribeShareGroupOffsetsRequest) -> Later[Described]:
    def queue_of(name: str, group: Group, _: Turn) -> Queue | None:
        return call.cluster.queues.get(name) if is_share_group(call.cluster, name, group) else None

    asked = {group.group_id: group.topics for group in request.groups}  # What is asked twice is answered once.
    outcomes = await ask_groups(call, Operation.DESCRIBE, asked, queue_of)

    async def answer() -> Described:
        groups = {name: Described.Group(name, [], *_OUT_OF_TIME) for name in asked}
        with trio.move_on_after(_PATIENCE_S):
            for name, queue in (await outcomes()).items():
                if isinstance(queue, KafkaError):
                    groups[name] = Described.Group(name, [], queue.code, queue.message)
                else:
                    groups[name] = Described.Group(name, await _described(call, queue, asked[name]))
        return Described(groups=list(groups.values()))

    return answer


async def _described(
    call: Call, queue: Queue | None, asked: list[DescribeShareGroupOffsetsRequest.Topic] | None
) -> list[Described.Topic]:
    loads: dict[tuple[str, int], PartitionLoad | None] = {}
    if queue:
        load = await call.queues.survey.measure(queue)
        loads = {(each.topic, each.partition): each for each in load.partitions} | dict.fromkeys(load.unavailable)
    shown = sorted(each for each in loads if may_describe(call, each[0]))
    wanted = shown if asked is None else [(t.topic_name, index) for t in asked for index in t.partitions]
    topics: dict[str, Described.Topic] = {}
    for name, index in dict.fromkeys(wanted):
        denial = call.denial(Operation.DESCRIBE, Resource.TOPIC, name)
        topic = None if denial else call.cluster.topics.get(name)
        described = topics.setdefault(name, Described.Topic(name, topic.id if topic else NO_UUID))
        described.partitions.append(position := _position(call, topic, index, loads))
        if denial:
            position.error_code, position.error_message = denial.code, denial.message
    return list(topics.values())


def _position(
    call: Call, topic: Topic | None, index: int, loads: Mapping[tuple[str, int], PartitionLoad | None]
) -> Described.Partition:
    answer = Described.Partition(index, _NO_OFFSET)
    if topic and index < topic.partitions and (topic.name, index) in loads:
        if load := loads[topic.name, index]:
            answer.start_offset, answer.leader_epoch = load.start_offset, call.replicas.who_leads(topic, index)[1]
            answer.lag = load.waiting + load.delayed + load.running + load.dying
        else:
            answer.error_code, answer.error_message = ErrorCode.LEADER_NOT_AVAILABLE, "its leader did not answer"
    return answer


async def alter(call: Call, request: AlterShareGroupOffsetsRequest) -> AlterShareGroupOffsetsResponse:
    name, response = request.group_id, AlterShareGroupOffsetsResponse()
    await _check_idle(call, name, must_exist=False)
    moves = []
    for asked in request.topics:
        denial = call.denial(Operation.READ, Resource.TOPIC, asked.topic_name)
        topic = None if denial else call.cluster.topics.get(asked.topic_name)
        response.responses.append(response.Topic(asked.topic_name, topic.id if topic else NO_UUID))
        for each in asked.partitions:
            answer = response.Partition(each.partition_index, *_OUT_OF_TIME)
            response.responses[-1].partitions.append(answer)
            if denial:
                answer.error_code, answer.error_message = denial.code, denial.message
            elif topic is None or not 0 <= each.partition_index < topic.partitions:
                answer.error_code, answer.error_message = ErrorCode.UNKNOWN_TOPIC_OR_PARTITION, "no such partition"
            elif each.start_offset < 0:
                answer.error_code, answer.error_message = ErrorCode.INVALID_REQUEST, "an offset cannot be negative"
            else:
                moves.append((topic, each.start_offset, answer))
    if moves:
        await subscribe(call, name, (topic.name for topic, _, _ in moves))
    with trio.move_on_after(_PATIENCE_S):
        for topic, offset, answer in moves:
            await _move(call, name, topic, offset, answer)
    return response


async def _move(
    call: Call, name: str, topic: Topic, offset: int, answer: AlterShareGroupOffsetsResponse.Partition
) -> None:
    """Tries until it is cancelled, since the leader may be loading, or have yet to hear of the queue."""
    while True:
        try:
            await call.queues.reset(name, topic, answer.partition_index, offset)
            answer.error_code, answer.error_message = ErrorCode.NONE, None
            where = f"partition {answer.partition_index} of topic {topic.name!r}"
            call.audit(f"reset queue {name!r} to offset {offset} in {where}")
            return
        except KafkaError as error:
            answer.error_code, answer.error_message = error.code, error.message
            if not error.retriable and error.code != ErrorCode.GROUP_ID_NOT_FOUND:
                return
        await trio.sleep(_RETRY_S)


async def delete(call: Call, request: DeleteShareGroupOffsetsRequest) -> DeleteShareGroupOffsetsResponse:
    name, response = request.group_id, DeleteShareGroupOffsetsResponse()
    await _check_idle(call, name, must_exist=True)
    for topic_name in dict.fromkeys(each.topic_name for each in request.topics):
        try:
            call.require(Operation.READ, Resource.TOPIC, topic_name)
            if topic_name not in call.cluster.queue(name).topics:
                raise KafkaError(ErrorCode.UNKNOWN_TOPIC_OR_PARTITION, f"the queue has no topic {topic_name!r}")
            if topic := call.cluster.topics.get(topic_name):
                await call.queues.drop_topic(name, topic)
            else:
                await queues.drop_topic(call.cluster, name, topic_name)
            call.audit(f"took topic {topic_name!r} out of queue {name!r}")
            response.responses.append(response.Topic(topic_name, topic.id if topic else NO_UUID))
        except KafkaError as error:
            response.responses.append(response.Topic(topic_name, NO_UUID, error.code, error.message))
        await trio.lowlevel.checkpoint()
    return response


async def _check_idle(call: Call, name: str, must_exist: bool) -> None:
    def check(group: Group, _: Turn) -> None:
        if must_exist:
            check_share_group(call.cluster, name, group)
        group.must_not_be_consumer_group()
        group.share.must_be_empty()

    check_group_id(name)
    await call.groups.runtime.submit(name, check).result()
    if name in call.cluster.queues:
        await call.queues.check_unused(name)


ROUTES = [
    Route(DescribeShareGroupOffsetsRequest, describe, rules.IN_HANDLER),
    Route(AlterShareGroupOffsetsRequest, alter, rules.group(Operation.READ)),
    Route(DeleteShareGroupOffsetsRequest, delete, rules.group(Operation.DELETE)),
]
