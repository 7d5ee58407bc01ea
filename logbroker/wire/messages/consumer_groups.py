"""Membership of groups under the consumer protocol, in which the broker divides the work."""

from __future__ import annotations

from typing import Annotated

from msgspec import field

from logbroker.wire.schema import NO_OPERATIONS, NO_UUID, Api, Field, Int8, Int16, Int32, Message, Request, Uuid

JOIN_EPOCH = 0
LEAVE_EPOCH = -1
STATIC_LEAVE_EPOCH = -2
"""A static member that means to come back, and keeps its partitions for as long as its session lasts."""


class TopicPartitions(Message):
    topic_id: Uuid = NO_UUID
    partitions: list[Int32] = []


class ConsumerGroupHeartbeatResponse(Message):
    class Assignment(Message):
        topic_partitions: list[TopicPartitions] = []

    throttle_time_ms: Int32 = 0
    error_code: Int16 = 0
    error_message: str | None = None
    member_id: str | None = None
    member_epoch: Int32 = 0
    heartbeat_interval_ms: Int32 = 0
    assignment: ConsumerGroupHeartbeatResponse.Assignment | None = None


class ConsumerGroupHeartbeatRequest(Request[ConsumerGroupHeartbeatResponse]):
    """A field that is None or -1 has not changed since the member's last heartbeat."""

    api = Api(key=68, oldest=0, newest=1, flexible_since=0)

    group_id: str = ""
    member_id: str = ""
    member_epoch: Int32 = 0
    instance_id: str | None = None
    rack_id: str | None = None
    rebalance_timeout_ms: Int32 = -1
    subscribed_topic_names: list[str] | None = None
    subscribed_topic_regex: Annotated[str | None, Field(since=1)] = None
    server_assignor: str | None = None
    topic_partitions: list[TopicPartitions] | None = None
    # Our own, which Kafka ignores.
    lb_session_timeout_ms: Annotated[Int32, Field(tag=19522)] = -1


def _nothing() -> ConsumerGroupDescribeResponse.Assignment:
    return ConsumerGroupDescribeResponse.Assignment()


class ConsumerGroupDescribeResponse(Message):
    class TopicPartitions(Message):
        topic_id: Uuid = NO_UUID
        topic_name: str = ""
        partitions: list[Int32] = []

    class Assignment(Message):
        topic_partitions: list[ConsumerGroupDescribeResponse.TopicPartitions] = []

    class Member(Message):
        member_id: str = ""
        instance_id: str | None = None
        rack_id: str | None = None
        member_epoch: Int32 = 0
        client_id: str = ""
        client_host: str = ""
        subscribed_topic_names: list[str] = []
        subscribed_topic_regex: str | None = None
        assignment: ConsumerGroupDescribeResponse.Assignment = field(default_factory=_nothing)
        target_assignment: ConsumerGroupDescribeResponse.Assignment = field(default_factory=_nothing)
        member_type: Annotated[Int8, Field(since=1)] = -1

    class Group(Message):
        error_code: Int16 = 0
        error_message: str | None = None
        group_id: str = ""
        group_state: str = ""
        group_epoch: Int32 = 0
        assignment_epoch: Int32 = 0
        assignor_name: str = ""
        members: list[ConsumerGroupDescribeResponse.Member] = []
        authorized_operations: Int32 = NO_OPERATIONS

    throttle_time_ms: Int32 = 0
    groups: list[ConsumerGroupDescribeResponse.Group] = []


class ConsumerGroupDescribeRequest(Request[ConsumerGroupDescribeResponse]):
    api = Api(key=69, oldest=0, newest=1, flexible_since=0)

    group_ids: list[str] = []
    include_authorized_operations: bool = False
