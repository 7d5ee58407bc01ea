"""Creating, growing, trimming and deleting topics."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial

import trio

from logbroker.metadata import members, settings, topics
from logbroker.metadata.cluster import Edit
from logbroker.metadata.model import NOBODY, PartitionState, Topic
from logbroker.metadata.setting import Layers, check_all
from logbroker.replication.rules import minimum_in_sync
from logbroker.server.access import rules
from logbroker.server.access.topics import require_creation, topic_named, topic_with_id
from logbroker.server.admission import growth
from logbroker.server.call import Call, Route
from logbroker.wire.acls import CLUSTER_NAME, Operation, Resource
from logbroker.wire.errors import ErrorCode, KafkaError
from logbroker.wire.messages.topics import (
    CreatePartitionsRequest,
    CreatePartitionsResponse,
    CreateTopicsRequest,
    CreateTopicsResponse,
    DeleteRecordsRequest,
    DeleteRecordsResponse,
    DeleteTopicsRequest,
    DeleteTopicsResponse,
)
from logbroker.wire.schema import NO_UUID

_DEFAULT = -1
_TO_THE_END = -1


async def carry_out(call: Call, plan: Callable[[], Edit], validate_only: bool = False) -> None:
    """Returns once the change is stored and in force on this broker."""
    if validate_only:
        plan()
    else:
        await call.cluster.change(plan)
        await call.replicas.settled()


def refuse_repeat(times_named: int) -> None:
    if times_named > 1:
        raise KafkaError(ErrorCode.INVALID_REQUEST, "the request names this more than once")


def shown_layers(call: Call, topic: Topic | None, replicas: Sequence[int] = ()) -> Layers:
    """With the defaults that are really in force. `replicas` stand in for the first partition of a new topic."""
    copies = members.default_copies(call.cluster)
    if topic and not replicas:
        state = call.cluster.partition(topic.id, 0)
    else:
        state = PartitionState(tuple(replicas or range(copies)), (), NOBODY, 0)
    defaults = {settings.MIN_IN_SYNC.name: str(minimum_in_sync(state, None))}
    factor = settings.DEFAULT_REPLICATION_FACTOR
    defaults[factor.name] = str(min(int(factor.default), len(members.racks(call.cluster))))
    return settings.layers(call.cluster, topic)._replace(defaults=defaults)


async def create_topics(call: Call, request: CreateTopicsRequest) -> CreateTopicsResponse:
    times_named = Counter(topic.name for topic in request.topics)
    response = CreateTopicsResponse()
    if len(times_named) > topics.MAX_TOPICS:  # Even to validate, since each answer lists every setting.
        refusal = ErrorCode.POLICY_VIOLATION, f"the cluster is limited to {topics.MAX_TOPICS} topics"
        response.topics = [response.Topic(name, NO_UUID, *refusal, configs=[]) for name in times_named]
        return response
    for name, asked in {topic.name: topic for topic in request.topics}.items():
        await trio.lowlevel.checkpoint()
        try:
            refuse_repeat(times_named[name])
            require_creation(call, name)
            response.topics.append(await _create(call, asked, request.validate_only))
        except KafkaError as error:
            response.topics.append(response.Topic(name, NO_UUID, error.code, error.message, configs=[]))
    return response


async def _create(call: Call, asked: CreateTopicsRequest.Topic, validate_only: bool) -> CreateTopicsResponse.Topic:
    topics.check_name(asked.name)
    topics.check_absent(call.cluster, asked.name)
    given = check_all(settings.TOPIC_SETTINGS, ((config.name, config.value) for config in asked.configs))
    settings.check_together(given)
    topic = topics.new_topic(call.cluster, asked.name, given)
    topics.refuse_internal(topic)
    placement = _placement(call, asked)
    growth.check_partitions(call)
    await carry_out(call, partial(topics.plan_creation, call.cluster, topic, placement), validate_only)
    if not validate_only:
        call.audit(f"created topic {topic.name!r} with {len(placement)} partitions and the settings {given!r}")
    if not call.may(Operation.DESCRIBE_CONFIGS, Resource.TOPIC, topic.name):
        hidden = ErrorCode.TOPIC_AUTHORIZATION_FAILED
        return CreateTopicsResponse.Topic(topic.name, topic.id, topic_config_error_code=hidden, configs=[])
    layers = shown_layers(call, topic, placement[0])
    in_force = {name: layers.of(setting)[0] for name, setting in sorted(settings.TOPIC_SETTINGS.items())}
    as_written = {config.name: config.value for config in asked.configs}
    return CreateTopicsResponse.Topic(
        topic.name,
        topic.id,
        num_partitions=len(placement),
        replication_factor=len(placement[0]),
        configs=[
            CreateTopicsResponse.Config(name, as_written.get(name, top.value), False, top.source)
            for name, top in in_force.items()
        ],
    )


def _placement(call: Call, asked: CreateTopicsRequest.Topic) -> topics.Placement:
    if not asked.assignments:
        count = asked.num_partitions
        if count == _DEFAULT:
            count = int(settings.layers(call.cluster).value(settings.NUM_PARTITIONS))
        return topics.place(
            call.cluster, count, None if asked.replication_factor == _DEFAULT else asked.replication_factor
        )
    if (asked.num_partitions, asked.replication_factor) != (_DEFAULT, _DEFAULT):
        raise KafkaError(ErrorCode.INVALID_REQUEST, "give either assignments, or a partition and a replica count")
    assignments = sorted(asked.assignments, key=lambda assignment: assignment.partition_index)
    if [assignment.partition_index for assignment in assignments] != list(range(len(assignments))):
        raise KafkaError(ErrorCode.INVALID_REPLICA_ASSIGNMENT, "assigned partitions must count up from 0")
    return [assignment.broker_ids for assignment in assignments]


async def create_partitions(call: Call, request: CreatePartitionsRequest) -> CreatePartitionsResponse:
    times_named = Counter(topic.name for topic in request.topics)
    response = CreatePartitionsResponse()
    for name, asked in {topic.name: topic for topic in request.topics}.items():
        await trio.lowlevel.checkpoint()
        response.results.append(answer := response.Topic(name))
        placement = None if asked.assignments is None else [assignment.broker_ids for assignment in asked.assignments]
        try:
            refuse_repeat(times_named[name])
            call.require(Operation.ALTER, Resource.TOPIC, name)
            growth.check_partitions(call)
            await carry_out(
                call, partial(topics.plan_growth, call.cluster, name, asked.count, placement), request.validate_only
            )
            if not request.validate_only:
                call.audit(f"grew topic {name!r} to {asked.count} partitions")
        except KafkaError as error:
            answer.error_code, answer.error_message = error.code, error.message
    return response


async def delete_topics(call: Call, request: DeleteTopicsRequest) -> DeleteTopicsResponse:
    asked = [(topic.name, topic.topic_id) for topic in request.topics]
    asked += [(name, NO_UUID) for name in request.topic_names]
    response = DeleteTopicsResponse()
    times_named = Counter(asked)
    for name, topic_id in asked:
        await trio.lowlevel.checkpoint()
        if not (times := times_named.pop((name, topic_id), 0)):
            continue
        response.responses.append(answer := response.Topic(name, topic_id))
        try:
            if (name is None) == (topic_id == NO_UUID):
                raise KafkaError(ErrorCode.INVALID_REQUEST, "give either a topic's name or its id")
            refuse_repeat(times)
            topic = _deletable(call, answer)
            answer.name, answer.topic_id = topic.name, topic.id
            refuse_repeat(1 + times_named.pop((None, topic.id) if name else (topic.name, NO_UUID), 0))
            await carry_out(call, partial(_plan_deletion, call, topic))
            call.audit(f"deleted topic {topic.name!r}")
        except KafkaError as error:
            answer.error_code, answer.error_message = error.code, error.message
    return response


def _deletable(call: Call, answer: DeleteTopicsResponse.Topic) -> Topic:
    """A caller who may describe a topic is told its name, even if it may not delete it."""
    if call.may(Operation.DELETE, Resource.CLUSTER, CLUSTER_NAME):
        return call.cluster.topic_by_id(answer.topic_id) if answer.name is None else call.cluster.topic(answer.name)
    if answer.name is None:
        answer.name = topic_with_id(call, Operation.DESCRIBE, answer.topic_id).name
    else:
        topic_named(call, Operation.DESCRIBE, answer.name)
    return topic_named(call, Operation.DELETE, answer.name)


def _plan_deletion(call: Call, topic: Topic) -> Edit:
    return topics.plan_deletion(call.cluster, call.cluster.topic_by_id(topic.id))


async def delete_records(call: Call, request: DeleteRecordsRequest) -> DeleteRecordsResponse:
    response = DeleteRecordsResponse()
    for asked in request.topics:
        await trio.lowlevel.checkpoint()
        answers = [response.Partition(partition.partition_index, -1) for partition in asked.partitions]
        response.topics.append(response.Topic(asked.name, answers))
        for partition, answer in zip(asked.partitions, answers, strict=True):
            try:
                topic = topic_named(call, Operation.DELETE, asked.name)
                topics.refuse_internal(topic)
                replica = call.replicas.leader(topic, partition.partition_index)
                if not replica.log.settings.trimmable:
                    raise KafkaError(ErrorCode.POLICY_VIOLATION)
                if partition.offset == _TO_THE_END:
                    replica.check_caught_up()
                old_start_offset = replica.log_start_offset
                await replica.trim(replica.high_watermark if partition.offset == _TO_THE_END else partition.offset)
                answer.low_watermark = replica.log_start_offset
                if (start := answer.low_watermark) > old_start_offset:
                    call.audit(f"trimmed partition {replica.index} of topic {topic.name!r} to offset {start}")
            except KafkaError as error:
                answer.error_code = error.code
    return response


ROUTES = [
    Route(CreateTopicsRequest, create_topics, rules.IN_HANDLER),
    Route(CreatePartitionsRequest, create_partitions, rules.IN_HANDLER),
    Route(DeleteTopicsRequest, delete_topics, rules.IN_HANDLER),
    Route(DeleteRecordsRequest, delete_records, rules.IN_HANDLER),
]
