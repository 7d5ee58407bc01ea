"""A group's committed offsets."""

from __future__ import annotations

from typing import Annotated

from logbroker.wire.schema import NO_UUID, Api, Field, Int16, Int32, Int64, Message, Request, Uuid


class OffsetCommitResponse(Message):
    class Partition(Message):
        partition_index: Int32 = 0
        error_code: Int16 = 0

    class Topic(Message):
        name: Annotated[str, Field(until=9)] = ""
        topic_id: Annotated[Uuid, Field(since=10)] = NO_UUID
        partitions: list[OffsetCommitResponse.Partition] = []

    throttle_time_ms: Annotated[Int32, Field(since=3)] = 0
    topics: list[OffsetCommitResponse.Topic] = []


class OffsetCommitRequest(Request[OffsetCommitResponse]):
    api = Api(key=8, oldest=2, newest=10, flexible_since=8)

    class Partition(Message):
        partition_index: Int32 = 0
        committed_offset: Int64 = 0
        committed_leader_epoch: Annotated[Int32, Field(since=6)] = -1
        committed_metadata: str | None = None

    class Topic(Message):
        name: Annotated[str, Field(until=9)] = ""
        topic_id: Annotated[Uuid, Field(since=10)] = NO_UUID
        partitions: list[OffsetCommitRequest.Partition] = []

    group_id: str = ""
    generation_id_or_member_epoch: Int32 = -1
    member_id: str = ""
    group_instance_id: Annotated[str | None, Field(since=7)] = None
    retention_time_ms: Annotated[Int64, Field(until=4)] = -1
    topics: list[OffsetCommitRequest.Topic] = []


class OffsetFetchResponse(Message):
    class Partition(Message):
        partition_index: Int32 = 0
        committed_offset: Int64 = 0
        committed_leader_epoch: Annotated[Int32, Field(since=5)] = -1
        metadata: str | None = None
        error_code: Int16 = 0

    class Topic(Message):
        name: str = ""
        partitions: list[OffsetFetchResponse.Partition] = []

    class GroupPartition(Message):
        partition_index: Int32 = 0
        committed_offset: Int64 = 0
        committed_leader_epoch: Int32 = -1
        metadata: str | None = None
        error_code: Int16 = 0

    class GroupTopic(Message):
        name: Annotated[str, Field(until=9)] = ""
        topic_id: Annotated[Uuid, Field(since=10)] = NO_UUID
        partitions: list[OffsetFetchResponse.GroupPartition] = []

    class Group(Message):
        group_id: str = ""
        topics: list[OffsetFetchResponse.GroupTopic] = []
        error_code: Int16 = 0

    throttle_time_ms: Annotated[Int32, Field(since=3)] = 0
    topics: Annotated[list[OffsetFetchResponse.Topic], Field(until=7)] = []
    error_code: Annotated[Int16, Field(since=2, until=7)] = 0
    groups: Annotated[list[OffsetFetchResponse.Group], Field(since=8)] = []


class OffsetFetchRequest(Request[OffsetFetchResponse]):
    api = Api(key=9, oldest=1, newest=10, flexible_since=6)

    class Topic(Message):
        name: str = ""
        partition_indexes: list[Int32] = []

    class GroupTopic(Message):
        name: Annotated[str, Field(until=9)] = ""
        topic_id: Annotated[Uuid, Field(since=10)] = NO_UUID
        partition_indexes: list[Int32] = []

    class Group(Message):
        group_id: str = ""
        member_id: Annotated[str | None, Field(since=9)] = None
        member_epoch: Annotated[Int32, Field(since=9)] = -1
        topics: list[OffsetFetchRequest.GroupTopic] | None = None

    group_id: Annotated[str, Field(until=7)] = ""
    topics: Annotated[list[OffsetFetchRequest.Topic] | None, Field(until=7, null_since=2)] = None
    groups: Annotated[list[OffsetFetchRequest.Group], Field(since=8)] = []
    require_stable: Annotated[bool, Field(since=7)] = False


class OffsetDeleteResponse(Message):
    class Partition(Message):
        partition_index: Int32 = 0
        error_code: Int16 = 0

    class Topic(Message):
        name: str = ""
        partitions: list[OffsetDeleteResponse.Partition] = []

    error_code: Int16 = 0
    throttle_time_ms: Int32 = 0
    topics: list[OffsetDeleteResponse.Topic] = []


class OffsetDeleteRequest(Request[OffsetDeleteResponse]):
    api = Api(key=47, oldest=0, newest=0, flexible_since=None)

    class Partition(Message):
        partition_index: Int32 = 0

    class Topic(Message):
        name: str = ""
        partitions: list[OffsetDeleteRequest.Partition] = []

    group_id: str = ""
    topics: list[OffsetDeleteRequest.Topic] = []
