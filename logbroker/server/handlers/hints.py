"""Telling a client that came to the wrong broker where to go, which saves it a Metadata request."""

from logbroker.metadata.model import Broker, Topic
from logbroker.server.access.topics import may_describe
from logbroker.server.call import Call
from logbroker.wire.errors import ErrorCode

_WRONG_BROKER = (ErrorCode.NOT_LEADER_OR_FOLLOWER, ErrorCode.FENCED_LEADER_EPOCH)


def leader_hint(call: Call, topic: Topic | None, index: int, error_code: int) -> tuple[Broker, int] | None:
    """The leader and its epoch."""
    if error_code not in _WRONG_BROKER or topic is None or not may_describe(call, topic.name):
        return None
    leader, epoch = call.replicas.who_leads(topic, index)
    broker = call.cluster.brokers.get(leader)
    # While this broker hands over, it is still named, and a hint would only bring the client straight back.
    if broker is None or (leader == call.cluster.node_id and error_code == ErrorCode.NOT_LEADER_OR_FOLLOWER):
        return None
    return broker, epoch
