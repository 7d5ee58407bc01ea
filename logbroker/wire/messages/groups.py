"""Membership of classic consumer groups."""

from __future__ import annotations

from typing import Annotated

from logbroker.wire.schema import NO_OPERATIONS, Api, Field, Int8, Int16, Int32, Message, Request


class FindCoordinatorResponse(Message):
    class Coordinator(Message):
        key: str = ""
        node_id: Int32 = 0
        host: str = ""
        port: Int32 = 0
        error_code: Int16 = 0
        error_message: str | None = None

    throttle_time_ms: Annotated[Int32, Field(since=1)] = 0
    error_code: Annotated[Int16, Field(until=3)] = 0
    error_message: Annotated[str | None, Field(since=1, until=3)] = None
    node_id: Annotated[Int32, Field(until=3)] = 0
    host: Annotated[str, Field(until=3)] = ""
    port: Annotated[Int32, Field(until=3)] = 0
    coordinators: Annotated[list[FindCoordinatorResponse.Coordinator], Field(since=4)] = []


class FindCoordinatorRequest(Request[FindCoordinatorResponse]):
    api = Api(key=10, oldest=0, newest=6, flexible_since=3)

    key: Annotated[str, Field(until=3)] = ""
    key_type: Annotated[Int8, Field(since=1)] = 0
    coordinator_keys: Annotated[list[str], Field(since=4)] = []


class JoinGroupResponse(Message):
    class Member(Message):
        member_id: str = ""
        group_instance_id: Annotated[str | None, Field(since=5)] = None
        metadata: bytes = b""

    throttle_time_ms: Annotated[Int32, Field(since=2)] = 0
    error_code: Int16 = 0
    generation_id: Int32 = -1
    protocol_type: Annotated[str | None, Field(since=7)] = None
    protocol_name: Annotated[str | None, Field(null_since=7)] = None
    leader: str = ""
    skip_assignment: Annotated[bool, Field(since=9)] = False
    member_id: str = ""
    members: list[JoinGroupResponse.Member] = []


class JoinGroupRequest(Request[JoinGroupResponse]):
    api = Api(key=11, oldest=0, newest=9, flexible_since=6)

    class Protocol(Message):
        name: str = ""
        metadata: bytes = b""

    group_id: str = ""
    session_timeout_ms: Int32 = 0
    rebalance_timeout_ms: Annotated[Int32, Field(since=1)] = -1
    member_id: str = ""
    group_instance_id: Annotated[str | None, Field(since=5)] = None
    protocol_type: str = ""
    protocols: list[JoinGroupRequest.Protocol] = []
    reason: Annotated[str | None, Field(since=8)] = None


class SyncGroupResponse(Message):
    throttle_time_ms: Annotated[Int32, Field(since=1)] = 0
    error_code: Int16 = 0
    protocol_type: Annotated[str | None, Field(since=5)] = None
    protocol_name: Annotated[str | None, Field(since=5)] = None
    assignment: bytes = b""


class SyncGroupRequest(Request[SyncGroupResponse]):
    api = Api(key=14, oldest=0, newest=5, flexible_since=4)

    class Assignment(Message):
        member_id: str = ""
        assignment: bytes = b""

    group_id: str = ""
    generation_id: Int32 = 0
    member_id: str = ""
    group_instance_id: Annotated[str | None, Field(since=3)] = None
    protocol_type: Annotated[str | None, Field(since=5)] = None
    protocol_name: Annotated[str | None, Field(since=5)] = None
    assignments: list[SyncGroupRequest.Assignment] = []


class HeartbeatResponse(Message):
    throttle_time_ms: Annotated[Int32, Field(since=1)] = 0
    error_code: Int16 = 0


class HeartbeatRequest(Request[HeartbeatResponse]):
    api = Api(key=12, oldest=0, newest=4, flexible_since=4)

    group_id: str = ""
    generation_id: Int32 = 0
    member_id: str = ""
    group_instance_id: Annotated[str | None, Field(since=3)] = None


class LeaveGroupResponse(Message):
    class Member(Message):
        member_id: str = ""
        group_instance_id: str | None = None
        error_code: Int16 = 0

    throttle_time_ms: Annotated[Int32, Field(since=1)] = 0
    error_code: Int16 = 0
    members: Annotated[list[LeaveGroupResponse.Member], Field(since=3)] = []


class LeaveGroupRequest(Request[LeaveGroupResponse]):
    api = Api(key=13, oldest=0, newest=5, flexible_since=4)

    class Member(Message):
        member_id: str = ""
        group_instance_id: str | None = None
        reason: Annotated[str | None, Field(since=5)] = None

    group_id: str = ""
    member_id: Annotated[str, Field(until=2)] = ""
    members: Annotated[list[LeaveGroupRequest.Member], Field(since=3)] = []


class ListGroupsResponse(Message):
    class Group(Message):
        group_id: str = ""
        protocol_type: str = ""
        group_state: Annotated[str, Field(since=4)] = ""
        group_type: Annotated[str, Field(since=5)] = ""

    throttle_time_ms: Annotated[Int32, Field(since=1)] = 0
    error_code: Int16 = 0
    groups: list[ListGroupsResponse.Group] = []


class ListGroupsRequest(Request[ListGroupsResponse]):
    api = Api(key=16, oldest=0, newest=5, flexible_since=3)

    states_filter: Annotated[list[str], Field(since=4)] = []
    types_filter: Annotated[list[str], Field(since=5)] = []


class DescribeGroupsResponse(Message):
    class Member(Message):
        member_id: str = ""
        group_instance_id: Annotated[str | None, Field(since=4)] = None
        client_id: str = ""
        client_host: str = ""
        member_metadata: bytes = b""
        member_assignment: bytes = b""

    class Group(Message):
        error_code: Int16 = 0
        error_message: Annotated[str | None, Field(since=6)] = None
        group_id: str = ""
        group_state: str = ""
        protocol_type: str = ""
        protocol_data: str = ""
        members: list[DescribeGroupsResponse.Member] = []
        authorized_operations: Annotated[Int32, Field(since=3)] = NO_OPERATIONS

    throttle_time_ms: Annotated[Int32, Field(since=1)] = 0
    groups: list[DescribeGroupsResponse.Group] = []


class DescribeGroupsRequest(Request[DescribeGroupsResponse]):
    api = Api(key=15, oldest=0, newest=6, flexible_since=5)

    groups: list[str] = []
    include_authorized_operations: Annotated[bool, Field(since=3)] = False


class DeleteGroupsResponse(Message):
    class Result(Message):
        group_id: str = ""
        error_code: Int16 = 0
        error_message: Annotated[str | None, Field(since=3)] = None

    throttle_time_ms: Int32 = 0
    results: list[DeleteGroupsResponse.Result] = []


class DeleteGroupsRequest(Request[DeleteGroupsResponse]):
    api = Api(key=42, oldest=0, newest=3, flexible_since=2)

    groups_names: list[str] = []
