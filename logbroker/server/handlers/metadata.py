"""Which topics exist, and who leads their partitions."""

from functools import partial

from logbroker.metadata import settings, topics
from logbroker.metadata.model import NOBODY, Topic
from logbroker.server.access import rules
from logbroker.server.access.operations import operations_on, operations_on_cluster
from logbroker.server.access.topics import may_describe, require_creation, topic_with_id
from logbroker.server.admission import growth
from logbroker.server.call import Call, Route
from logbroker.wire.acls import Operation, Resource
from logbroker.wire.errors import ErrorCode, KafkaError
from logbroker.wire.messages.cluster import MetadataRequest, MetadataResponse
from logbroker.wire.messages.topics import DescribeTopicPartitionsRequest, DescribeTopicPartitionsResponse
from logbroker.wire.schema import NO_OPERATIONS, NO_UUID
from logbroker.wire.topic_names import INTERNAL_TOPICS

_TOPIC_IDS_SINCE_VERSION = 12
_MAX_PAGE_PARTITIONS = 2000
_MAX_AUTO_CREATED = 100
"""In one request. The client asks again for the rest."""


async def metadata(call: Call, request: MetadataRequest) -> MetadataResponse:
    cluster = call.cluster
    given = request.topics or []
    if call.version < _TOPIC_IDS_SINCE_VERSION and any(t.name is None or t.topic_id != NO_UUID for t in given):
        return MetadataResponse(
            topics=[MetadataResponse.Topic(ErrorCode.INVALID_REQUEST, t.name, t.topic_id) for t in given]
        )
    if request.topics is None or (call.version == 0 and not given):
        asked = [(name, NO_UUID) for name in sorted(cluster.topics) if may_describe(call, name)]
    else:  # As in Kafka, names count only in a request that has no ids.
        by_id = [("", topic.topic_id) for topic in given if topic.topic_id != NO_UUID]
        asked = list(dict.fromkeys(by_id or [(topic.name or "", NO_UUID) for topic in given]))
    refused = await _auto_create(call, [name for name, id_ in asked if id_ == NO_UUID], request)

    def operations(name: str) -> int:
        asks = request.include_topic_authorized_operations
        return operations_on(call, Resource.TOPIC, name) if asks else NO_OPERATIONS

    described = []
    for name, topic_id in asked:
        try:
            topic = _by_name(call, name) if topic_id == NO_UUID else topic_with_id(call, Operation.DESCRIBE, topic_id)
        except KafkaError as error:
            described.append(answer := MetadataResponse.Topic(refused.get(name, error.code), topic_id=topic_id))
            if topic_id == NO_UUID:
                answer.name = name
                if answer.error_code != ErrorCode.TOPIC_AUTHORIZATION_FAILED:
                    answer.topic_authorized_operations = operations(name)
        else:
            partitions = [_partition(call, topic, index) for index in range(topic.partitions)]
            described.append(
                MetadataResponse.Topic(0, topic.name, topic.id, topic.internal, partitions, operations(topic.name))
            )
    return MetadataResponse(
        brokers=[MetadataResponse.Broker(b.id, b.host, b.port, b.rack) for b in cluster.known_brokers().values()],
        cluster_id=cluster.id,
        controller_id=cluster.node_id,  # There is no controller: any broker takes an admin's requests.
        topics=described,
        cluster_authorized_operations=(
            operations_on_cluster(call) if request.include_cluster_authorized_operations else NO_OPERATIONS
        ),
    )


async def _auto_create(call: Call, names: list[str], request: MetadataRequest) -> dict[str, int]:
    """The error for each topic that could not be created."""
    missing = [name for name in names if name not in call.cluster.topics and name not in INTERNAL_TOPICS]
    missing = [name for name in missing if may_describe(call, name)]
    if not (missing and request.allow_auto_topic_creation):
        return {}
    if settings.layers(call.cluster).value(settings.AUTO_CREATE) == "false":
        return {}
    refused = {}
    for name in missing[:_MAX_AUTO_CREATED]:
        try:
            require_creation(call, name)
            growth.check_partitions(call)
            await topics.auto_create(call.cluster, name)
            call.audit(f"created topic {name!r} by asking for it")
        except KafkaError as error:
            refused[name] = ErrorCode.LEADER_NOT_AVAILABLE if error.retriable else error.code
            if error.retriable:
                break  # The store is away, and each further try would wait for it too.
    await call.replicas.settled()
    return refused


def _by_name(call: Call, name: str) -> Topic:
    call.require(Operation.DESCRIBE, Resource.TOPIC, name)
    topics.check_name(name)
    return call.cluster.topic(name)


def _partition(call: Call, topic: Topic, index: int) -> MetadataResponse.Partition:
    state = call.cluster.partition(topic.id, index)
    leader, epoch = call.replicas.who_leads(topic, index)
    offline = [node for node in state.replicas if node not in call.cluster.known_brokers()]
    offline += [call.cluster.node_id] if call.replicas.is_offline(topic, index) else []
    code = ErrorCode.LEADER_NOT_AVAILABLE if leader == NOBODY else ErrorCode.NONE
    return MetadataResponse.Partition(code, index, leader, epoch, list(state.replicas), list(state.in_sync), offline)


async def describe_topic_partitions(
    call: Call, request: DescribeTopicPartitionsRequest
) -> DescribeTopicPartitionsResponse:
    page = DescribeTopicPartitionsResponse()
    names = sorted({topic.name for topic in request.topics} or filter(partial(may_describe, call), call.cluster.topics))
    cursor = request.cursor or DescribeTopicPartitionsRequest.Cursor()
    if request.cursor and (cursor.partition_index < 0 or (request.topics and cursor.topic_name not in names)):
        page.topics = [page.Topic(ErrorCode.INVALID_REQUEST, topic.name) for topic in request.topics]
        return page
    room = max(1, min(request.response_partition_limit, _MAX_PAGE_PARTITIONS))
    for name in (name for name in names if name >= cursor.topic_name):
        if not room:
            page.next_cursor = page.Cursor(name, 0)
            break
        try:
            topic = _by_name(call, name)
        except KafkaError as error:
            page.topics.append(answer := page.Topic(error.code, name))
            if error.code != ErrorCode.TOPIC_AUTHORIZATION_FAILED:
                answer.topic_authorized_operations = operations_on(call, Resource.TOPIC, name)
            continue
        indexes = range(cursor.partition_index if name == cursor.topic_name else 0, topic.partitions)
        partitions = [
            page.Partition(
                p.error_code,
                p.partition_index,
                p.leader_id,
                p.leader_epoch,
                p.replica_nodes,
                p.isr_nodes,
                list(call.cluster.partition(topic.id, p.partition_index).eligible),
                [],
                p.offline_replicas,
            )
            for p in (_partition(call, topic, index) for index in indexes[:room])
        ]
        page.topics.append(
            page.Topic(0, name, topic.id, topic.internal, partitions, operations_on(call, Resource.TOPIC, name))
        )
        if len(indexes) > room:
            page.next_cursor = page.Cursor(name, indexes[room])
            break
        room -= len(indexes)
    return page


ROUTES = [
    Route(MetadataRequest, metadata, rules.IN_HANDLER),
    Route(DescribeTopicPartitionsRequest, describe_topic_partitions, rules.IN_HANDLER),
]
