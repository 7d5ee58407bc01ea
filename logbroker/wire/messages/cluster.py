"""What a client asks first: versions, brokers, topics and disks."""

from __future__ import annotations

from typing import Annotated

from logbroker.wire.schema import NO_OPERATIONS, NO_UUID, Api, Field, Int8, Int16, Int32, Int64, Message, Request, Uuid


class ApiVersionsResponse(Message):
    class ApiKey(Message):
        api_key: Int16 = 0
        min_version: Int16 = 0
        max_version: Int16 = 0

    class SupportedFeature(Message):
        name: str = ""
        min_version: Int16 = 0
        max_version: Int16 = 0

    class FinalizedFeature(Message):
        name: str = ""
        max_version_level: Int16 = 0
        min_version_level: Int16 = 0

    error_code: Int16 = 0
    api_keys: list[ApiVersionsResponse.ApiKey] = []
    throttle_time_ms: Annotated[Int32, Field(since=1)] = 0
    supported_features: Annotated[list[ApiVersionsResponse.SupportedFeature], Field(since=3, tag=0)] = []
    finalized_features_epoch: Annotated[Int64, Field(since=3, tag=1)] = -1
    finalized_features: Annotated[list[ApiVersionsResponse.FinalizedFeature], Field(since=3, tag=2)] = []
    zk_migration_ready: Annotated[bool, Field(since=3, tag=3)] = False


class ApiVersionsRequest(Request[ApiVersionsResponse]):
    api = Api(key=18, oldest=0, newest=5, flexible_since=3)

    client_software_name: Annotated[str, Field(since=3)] = ""
    client_software_version: Annotated[str, Field(since=3)] = ""
    cluster_id: Annotated[str | None, Field(since=5)] = None
    node_id: Annotated[Int32, Field(since=5)] = -1


class MetadataResponse(Message):
    class Broker(Message):
        node_id: Int32 = 0
        host: str = ""
        port: Int32 = 0
        rack: Annotated[str | None, Field(since=1)] = None

    class Partition(Message):
        error_code: Int16 = 0
        partition_index: Int32 = 0
        leader_id: Int32 = 0
        leader_epoch: Annotated[Int32, Field(since=7)] = -1
        replica_nodes: list[Int32] = []
        isr_nodes: list[Int32] = []
        offline_replicas: Annotated[list[Int32], Field(since=5)] = []

    class Topic(Message):
        error_code: Int16 = 0
        name: Annotated[str | None, Field(null_since=12)] = None
        topic_id: Annotated[Uuid, Field(since=10)] = NO_UUID
        is_internal: Annotated[bool, Field(since=1)] = False
        partitions: list[MetadataResponse.Partition] = []
        topic_authorized_operations: Annotated[Int32, Field(since=8)] = NO_OPERATIONS

    throttle_time_ms: Annotated[Int32, Field(since=3)] = 0
    brokers: list[MetadataResponse.Broker] = []
    cluster_id: Annotated[str | None, Field(since=2)] = None
    controller_id: Annotated[Int32, Field(since=1)] = -1
    topics: list[MetadataResponse.Topic] = []
    cluster_authorized_operations: Annotated[Int32, Field(since=8, until=10)] = NO_OPERATIONS
    error_code: Annotated[Int16, Field(since=13)] = 0


class MetadataRequest(Request[MetadataResponse]):
    api = Api(key=3, oldest=0, newest=13, flexible_since=9)

    class Topic(Message):
        topic_id: Annotated[Uuid, Field(since=10)] = NO_UUID
        name: Annotated[str | None, Field(null_since=10)] = None

    topics: Annotated[list[MetadataRequest.Topic] | None, Field(null_since=1)] = None
    allow_auto_topic_creation: Annotated[bool, Field(since=4)] = True
    include_cluster_authorized_operations: Annotated[bool, Field(since=8, until=10)] = False
    include_topic_authorized_operations: Annotated[bool, Field(since=8)] = False


class DescribeClusterResponse(Message):
    class Broker(Message):
        broker_id: Int32 = 0
        host: str = ""
        port: Int32 = 0
        rack: str | None = None
        is_fenced: Annotated[bool, Field(since=2)] = False

    throttle_time_ms: Int32 = 0
    error_code: Int16 = 0
    error_message: str | None = None
    endpoint_type: Annotated[Int8, Field(since=1)] = 1
    cluster_id: str = ""
    controller_id: Int32 = -1
    brokers: list[DescribeClusterResponse.Broker] = []
    cluster_authorized_operations: Int32 = NO_OPERATIONS


class DescribeClusterRequest(Request[DescribeClusterResponse]):
    api = Api(key=60, oldest=0, newest=2, flexible_since=0)

    include_cluster_authorized_operations: bool = False
    endpoint_type: Annotated[Int8, Field(since=1)] = 1
    include_fenced_brokers: Annotated[bool, Field(since=2)] = False


class DescribeLogDirsResponse(Message):
    class Partition(Message):
        partition_index: Int32 = 0
        partition_size: Int64 = 0
        offset_lag: Int64 = 0
        is_future_key: bool = False

    class Topic(Message):
        name: str = ""
        partitions: list[DescribeLogDirsResponse.Partition] = []

    class LogDir(Message):
        error_code: Int16 = 0
        log_dir: str = ""
        topics: list[DescribeLogDirsResponse.Topic] = []
        total_bytes: Annotated[Int64, Field(since=4)] = -1
        usable_bytes: Annotated[Int64, Field(since=4)] = -1
        is_cordoned: Annotated[bool, Field(since=5)] = False

    throttle_time_ms: Int32 = 0
    error_code: Annotated[Int16, Field(since=3)] = 0
    results: list[DescribeLogDirsResponse.LogDir] = []


class DescribeLogDirsRequest(Request[DescribeLogDirsResponse]):
    api = Api(key=35, oldest=1, newest=5, flexible_since=2)

    class Topic(Message):
        topic: str = ""
        partitions: list[Int32] = []

    topics: list[DescribeLogDirsRequest.Topic] | None = None
