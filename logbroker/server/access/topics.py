"""Finding a topic for a caller. One who is denied a name cannot tell whether a topic has it."""

from logbroker.metadata.model import Topic
from logbroker.server.call import Call
from logbroker.wire.acls import CLUSTER_NAME, Operation, Resource
from logbroker.wire.errors import KafkaError
from logbroker.wire.schema import Uuid
from logbroker.wire.topic_names import QUEUES_TOPIC


def topic_named(call: Call, operation: Operation, name: str) -> Topic:
    """Raises KafkaError."""
    call.require(operation, Resource.TOPIC, name)
    return call.cluster.topic(name)


def topic_with_id(call: Call, operation: Operation, topic_id: Uuid) -> Topic:
    """Raises KafkaError."""
    topic = call.cluster.topic_by_id(topic_id)
    if call.authorizer.enforces and (denial := denial_by_id(call, operation, topic_id)):
        raise denial
    return topic


def denial_by_id(call: Call, operation: Operation, topic_id: Uuid) -> KafkaError | None:
    """None for an unknown id too. It names the topic only to those who may describe that."""
    topic = call.cluster.topics_by_id.get(topic_id)
    if topic is None or call.may(operation, Resource.TOPIC, topic.name):
        return None
    alias = None if may_describe(call, topic.name) else f"the topic with the id {topic_id.hex()}"
    return call.authorizer.denial(call.user, call.client_host, operation, Resource.TOPIC, topic.name, alias)


def may_describe(call: Call, topic: str) -> bool:
    return call.may(Operation.DESCRIBE, Resource.TOPIC, topic)


def may_fetch(call: Call, topic: str) -> bool:
    """The queues' state holds copies of other topics' records, so it is for those who could grant themselves those."""
    return call.may(Operation.READ, Resource.TOPIC, topic) and (
        topic != QUEUES_TOPIC or call.may(Operation.ALTER, Resource.CLUSTER, CLUSTER_NAME)
    )


def require_creation(call: Call, topic: str) -> None:
    if not call.may(Operation.CREATE, Resource.CLUSTER, CLUSTER_NAME):
        call.require(Operation.CREATE, Resource.TOPIC, topic)
