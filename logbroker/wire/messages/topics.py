"""Creating, growing, trimming, describing and deleting topics."""

from __future__ import annotations

from typing import Annotated

from logbroker.wire.schema import NO_OPERATIONS, NO_UUID, Api, Field, Int8, Int16, Int32, Int64, Message, Request, Uuid


class CreateTopicsResponse(Message):
    class Config(Message):
        name: str = ""
        value: str | None = None
        read_only: bool = False
        config_source: Int8 = -1
        is_sensitive: bool = False

    class Topic(Message):
        name: str = ""
        topic_id: Annotated[Uuid, Field(since=7)] = NO_UUID
        error_code: Int16 = 0
        error_message: str | None = None
        topic_config_error_code: Annotated[Int16, Field(since=5, tag=0)] = 0
        num_partitions: Annotated[Int32, Field(since=5)] = -1
        replication_factor: Annotated[Int16, Field(since=5)] = -1
        configs: Annotated[list[CreateTopicsResponse.Config] | None, Field(since=5)] = None

    throttle_time_ms: Int32 = 0
    topics: list[CreateTopicsResponse.Topic] = []


class CreateTopicsRequest(Request[CreateTopicsResponse]):
    api = Api(key=19, oldest=2, newest=7, flexible_since=5)

    class Assignment(Message):
        partition_index: Int32 = 0
        broker_ids: list[Int32] = []

    class Config(Message):
        name: str = ""
        value: str | None = None

    class Topic(Message):
        name: str = ""
        num_partitions: Int32 = 0
        replication_factor: Int16 = 0
        assignments: list[CreateTopicsRequest.Assignment] = []
        configs: list[CreateTopicsRequest.Config] = []

    topics: list[CreateTopicsRequest.Topic] = []
    timeout_ms: Int32 = 60000
    validate_only: bool = False


class DeleteTopicsResponse(Message):
    class Topic(Message):
        name: Annotated[str | None, Field(null_since=6)] = None
        topic_id: Annotated[Uuid, Field(since=6)] = NO_UUID
        error_code: Int16 = 0
        error_message: Annotated[str | None, Field(since=5)] = None

    throttle_time_ms: Int32 = 0
    responses: list[DeleteTopicsResponse.Topic] = []


class DeleteTopicsRequest(Request[DeleteTopicsResponse]):
    api = Api(key=20, oldest=1, newest=6, flexible_since=4)

    class Topic(Message):
        name: str | None = None
        topic_id: Uuid = NO_UUID

    topics: Annotated[list[DeleteTopicsRequest.Topic], Field(since=6)] = []
    topic_names: Annotated[list[str], Field(until=5)] = []
    timeout_ms: Int32 = 0


class CreatePartitionsResponse(Message):
    class Topic(Message):
        name: str = ""
        error_code: Int16 = 0
        error_message: str | None = None

    throttle_time_ms: Int32 = 0
    results: list[CreatePartitionsResponse.Topic] = []


class CreatePartitionsRequest(Request[CreatePartitionsResponse]):
    api = Api(key=37, oldest=0, newest=3, flexible_since=2)

    class Assignment(Message):
        broker_ids: list[Int32] = []

    class Topic(Message):
        name: str = ""
        count: Int32 = 0
        assignments: list[CreatePartitionsRequest.Assignment] | None = None

    topics: list[CreatePartitionsRequest.Topic] = []
    timeout_ms: Int32 = 0
    validate_only: bool = False


class DeleteRecordsResponse(Message):
    class Partition(Message):
        partition_index: Int32 = 0
        low_watermark: Int64 = 0
        error_code: Int16 = 0

    class Topic(Message):
        name: str = ""
        partitions: list[DeleteRecordsResponse.Partition] = []

    throttle_time_ms: Int32 = 0
    topics: list[DeleteRecordsResponse.Topic] = []


class DeleteRecordsRequest(Request[DeleteRecordsResponse]):
    api = Api(key=21, oldest=0, newest=2, flexible_since=2)

    class Partition(Message):
        partition_index: Int32 = 0
        offset: Int64 = 0

    class Topic(Message):
        name: str = ""
        partitions: list[DeleteRecordsRequest.Partition] = []

    topics: list[DeleteRecordsRequest.Topic] = []
    timeout_ms: Int32 = 0


class DescribeTopicPartitionsResponse(Message):
    class Partition(Message):
        error_code: Int16 = 0
        partition_index: Int32 = 0
        leader_id: Int32 = 0
        leader_epoch: Int32 = -1
        replica_nodes: list[Int32] = []
        isr_nodes: list[Int32] = []
        eligible_leader_replicas: list[Int32] | None = None
        last_known_elr: list[Int32] | None = None
        offline_replicas: list[Int32] = []

    class Topic(Message):
        error_code: Int16 = 0
        name: str | None = None
        topic_id: Uuid = NO_UUID
        is_internal: bool = False
        partitions: list[DescribeTopicPartitionsResponse.Partition] = []
        topic_authorized_operations: Int32 = NO_OPERATIONS

    class Cursor(Message):
        topic_name: str = ""
        partition_index: Int32 = 0

    throttle_time_ms: Int32 = 0
    topics: list[DescribeTopicPartitionsResponse.Topic] = []
    next_cursor: DescribeTopicPartitionsResponse.Cursor | None = None


class DescribeTopicPartitionsRequest(Request[DescribeTopicPartitionsResponse]):
    api = Api(key=75, oldest=0, newest=0, flexible_since=0)

    class Topic(Message):
        name: str = ""

    class Cursor(Message):
        topic_name: str = ""
        partition_index: Int32 = 0

    topics: list[DescribeTopicPartitionsRequest.Topic] = []
    response_partition_limit: Int32 = 2000
    cursor: DescribeTopicPartitionsRequest.Cursor | None = None
