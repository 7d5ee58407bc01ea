"""Reading, moving and forgetting how far a share group has come."""

from __future__ import annotations

from typing import Annotated

from logbroker.wire.schema import NO_UUID, Api, Field, Int16, Int32, Int64, Message, Request, Uuid


class DescribeShareGroupOffsetsResponse(Message):
    class Partition(Message):
        partition_index: Int32 = 0
        start_offset: Int64 = 0
        leader_epoch: Int32 = 0
        lag: Annotated[Int64, Field(since=1)] = -1
        error_code: Int16 = 0
        error_message: str | None = None

    class Topic(Message):
        topic_name: str = ""
        topic_id: Uuid = NO_UUID
        partitions: list[DescribeShareGroupOffsetsResponse.Partition] = []

    class Group(Message):
        group_id: str = ""
        topics: list[DescribeShareGroupOffsetsResponse.Topic] = []
        error_code: Int16 = 0
        error_message: str | None = None

    throttle_time_ms: Int32 = 0
    groups: list[DescribeShareGroupOffsetsResponse.Group] = []


class DescribeShareGroupOffsetsRequest(Request[DescribeShareGroupOffsetsResponse]):
    api = Api(key=90, oldest=0, newest=1, flexible_since=0)

    class Topic(Message):
        topic_name: str = ""
        partitions: list[Int32] = []

    class Group(Message):
        group_id: str = ""
        topics: list[DescribeShareGroupOffsetsRequest.Topic] | None = None

    groups: list[DescribeShareGroupOffsetsRequest.Group] = []


class AlterShareGroupOffsetsResponse(Message):
    class Partition(Message):
        partition_index: Int32 = 0
        error_code: Int16 = 0
        error_message: str | None = None

    class Topic(Message):
        topic_name: str = ""
        topic_id: Uuid = NO_UUID
        partitions: list[AlterShareGroupOffsetsResponse.Partition] = []

    throttle_time_ms: Int32 = 0
    error_code: Int16 = 0
    error_message: str | None = None
    responses: list[AlterShareGroupOffsetsResponse.Topic] = []


class AlterShareGroupOffsetsRequest(Request[AlterShareGroupOffsetsResponse]):
    api = Api(key=91, oldest=0, newest=0, flexible_since=0)

    class Partition(Message):
        partition_index: Int32 = 0
        start_offset: Int64 = 0

    class Topic(Message):
        topic_name: str = ""
        partitions: list[AlterShareGroupOffsetsRequest.Partition] = []

    group_id: str = ""
    topics: list[AlterShareGroupOffsetsRequest.Topic] = []


class DeleteShareGroupOffsetsResponse(Message):
    class Topic(Message):
        topic_name: str = ""
        topic_id: Uuid = NO_UUID
        error_code: Int16 = 0
        error_message: str | None = None

    throttle_time_ms: Int32 = 0
    error_code: Int16 = 0
    error_message: str | None = None
    responses: list[DeleteShareGroupOffsetsResponse.Topic] = []


class DeleteShareGroupOffsetsRequest(Request[DeleteShareGroupOffsetsResponse]):
    api = Api(key=92, oldest=0, newest=0, flexible_since=0)

    class Topic(Message):
        topic_name: str = ""

    group_id: str = ""
    topics: list[DeleteShareGroupOffsetsRequest.Topic] = []
