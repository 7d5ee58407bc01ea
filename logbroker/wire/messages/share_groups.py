"""Membership of share groups, and describing them."""

from __future__ import annotations

from msgspec import field

from logbroker.wire.messages.consumer_groups import TopicPartitions
from logbroker.wire.schema import NO_OPERATIONS, NO_UUID, Api, Int16, Int32, Message, Request, Uuid


class ShareGroupHeartbeatResponse(Message):
    class Assignment(Message):
        topic_partitions: list[TopicPartitions] = []

    throttle_time_ms: Int32 = 0
    error_code: Int16 = 0
    error_message: str | None = None
    member_id: str | None = None
    member_epoch: Int32 = 0
    heartbeat_interval_ms: Int32 = 0
    assignment: ShareGroupHeartbeatResponse.Assignment | None = None


class ShareGroupHeartbeatRequest(Request[ShareGroupHeartbeatResponse]):
    """A field that is None has not changed since the member's last heartbeat."""

    api = Api(key=76, oldest=1, newest=1, flexible_since=0)

    group_id: str = ""
    member_id: str = ""
    member_epoch: Int32 = 0
    rack_id: str | None = None
    subscribed_topic_names: list[str] | None = None


def _nothing() -> ShareGroupDescribeResponse.Assignment:
    return ShareGroupDescribeResponse.Assignment()


class ShareGroupDescribeResponse(Message):
    class TopicPartitions(Message):
        topic_id: Uuid = NO_UUID
        topic_name: str = ""
        partitions: list[Int32] = []

    class Assignment(Message):
        topic_partitions: list[ShareGroupDescribeResponse.TopicPartitions] = []

    class Member(Message):
        member_id: str = ""
        rack_id: str | None = None
        member_epoch: Int32 = 0
        client_id: str = ""
        client_host: str = ""
        subscribed_topic_names: list[str] = []
        assignment: ShareGroupDescribeResponse.Assignment = field(default_factory=_nothing)

    class Group(Message):
        error_code: Int16 = 0
        error_message: str | None = None
        group_id: str = ""
        group_state: str = ""
        group_epoch: Int32 = 0
        assignment_epoch: Int32 = 0
        assignor_name: str = ""
        members: list[ShareGroupDescribeResponse.Member] = []
        authorized_operations: Int32 = NO_OPERATIONS

    throttle_time_ms: Int32 = 0
    groups: list[ShareGroupDescribeResponse.Group] = []


class ShareGroupDescribeRequest(Request[ShareGroupDescribeResponse]):
    api = Api(key=77, oldest=1, newest=1, flexible_since=0)

    group_ids: list[str] = []
    include_authorized_operations: bool = False
