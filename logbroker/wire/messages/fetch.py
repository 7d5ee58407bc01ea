"""Reading records, and finding where to read."""

from __future__ import annotations

from typing import Annotated

from logbroker.wire.schema import (
    NO_UUID,
    Api,
    Batches,
    Field,
    Int8,
    Int16,
    Int32,
    Int64,
    Message,
    Request,
    Spliced,
    Uuid,
)


class FetchResponse(Message):
    class DivergingEpoch(Message):
        epoch: Int32 = -1
        end_offset: Int64 = -1

    class CurrentLeader(Message):
        leader_id: Int32 = -1
        leader_epoch: Int32 = -1

    class SnapshotId(Message):
        end_offset: Int64 = -1
        epoch: Int32 = -1

    class AbortedTransaction(Message):
        producer_id: Int64 = 0
        first_offset: Int64 = 0

    class Partition(Message):
        partition_index: Int32 = 0
        error_code: Int16 = 0
        high_watermark: Int64 = 0
        last_stable_offset: Int64 = -1
        log_start_offset: Annotated[Int64, Field(since=5)] = -1
        diverging_epoch: Annotated[FetchResponse.DivergingEpoch | None, Field(since=12, tag=0)] = None
        current_leader: Annotated[FetchResponse.CurrentLeader | None, Field(since=12, tag=1)] = None
        snapshot_id: Annotated[FetchResponse.SnapshotId | None, Field(since=12, tag=2)] = None
        aborted_transactions: list[FetchResponse.AbortedTransaction] | None = None
        preferred_read_replica: Annotated[Int32, Field(since=11)] = -1
        records: Batches | Spliced | None = None

    class Topic(Message):
        topic: Annotated[str, Field(until=12)] = ""
        topic_id: Annotated[Uuid, Field(since=13)] = NO_UUID
        partitions: list[FetchResponse.Partition] = []

    class NodeEndpoint(Message):
        node_id: Int32 = 0
        host: str = ""
        port: Int32 = 0
        rack: str | None = None

    throttle_time_ms: Int32 = 0
    error_code: Annotated[Int16, Field(since=7)] = 0
    session_id: Annotated[Int32, Field(since=7)] = 0
    responses: list[FetchResponse.Topic] = []
    node_endpoints: Annotated[list[FetchResponse.NodeEndpoint], Field(since=16, tag=0)] = []


class FetchRequest(Request[FetchResponse]):
    api = Api(key=1, oldest=4, newest=18, flexible_since=12)

    class ReplicaState(Message):
        replica_id: Int32 = -1
        replica_epoch: Int64 = -1

    class Partition(Message):
        partition: Int32 = 0
        current_leader_epoch: Annotated[Int32, Field(since=9)] = -1
        fetch_offset: Int64 = 0
        last_fetched_epoch: Annotated[Int32, Field(since=12)] = -1
        log_start_offset: Annotated[Int64, Field(since=5)] = -1
        partition_max_bytes: Int32 = 0
        replica_directory_id: Annotated[Uuid, Field(since=17, tag=0)] = NO_UUID
        high_watermark: Annotated[Int64, Field(since=18, tag=1)] = 2**63 - 1

    class Topic(Message):
        topic: Annotated[str, Field(until=12)] = ""
        topic_id: Annotated[Uuid, Field(since=13)] = NO_UUID
        partitions: list[FetchRequest.Partition] = []

    class ForgottenTopic(Message):
        topic: Annotated[str, Field(until=12)] = ""
        topic_id: Annotated[Uuid, Field(since=13)] = NO_UUID
        partitions: list[Int32] = []

    cluster_id: Annotated[str | None, Field(since=12, tag=0)] = None
    replica_id: Annotated[Int32, Field(until=14)] = -1
    replica_state: Annotated[FetchRequest.ReplicaState | None, Field(since=15, tag=1)] = None
    max_wait_ms: Int32 = 0
    min_bytes: Int32 = 0
    max_bytes: Int32 = 2**31 - 1
    isolation_level: Int8 = 0
    session_id: Annotated[Int32, Field(since=7)] = 0
    session_epoch: Annotated[Int32, Field(since=7)] = -1
    topics: list[FetchRequest.Topic] = []
    forgotten_topics_data: Annotated[list[FetchRequest.ForgottenTopic], Field(since=7)] = []
    rack_id: Annotated[str, Field(since=11)] = ""


class ListOffsetsResponse(Message):
    class Partition(Message):
        partition_index: Int32 = 0
        error_code: Int16 = 0
        timestamp: Int64 = -1
        offset: Int64 = -1
        leader_epoch: Annotated[Int32, Field(since=4)] = -1

    class Topic(Message):
        name: str = ""
        partitions: list[ListOffsetsResponse.Partition] = []

    throttle_time_ms: Annotated[Int32, Field(since=2)] = 0
    topics: list[ListOffsetsResponse.Topic] = []


class ListOffsetsRequest(Request[ListOffsetsResponse]):
    api = Api(key=2, oldest=1, newest=11, flexible_since=6)

    class Partition(Message):
        partition_index: Int32 = 0
        current_leader_epoch: Annotated[Int32, Field(since=4)] = -1
        timestamp: Int64 = 0

    class Topic(Message):
        name: str = ""
        partitions: list[ListOffsetsRequest.Partition] = []

    replica_id: Int32 = 0
    isolation_level: Annotated[Int8, Field(since=2)] = 0
    topics: list[ListOffsetsRequest.Topic] = []
    timeout_ms: Annotated[Int32, Field(since=10)] = 0


class OffsetForLeaderEpochResponse(Message):
    class Partition(Message):
        error_code: Int16 = 0
        partition: Int32 = 0
        leader_epoch: Int32 = -1
        end_offset: Int64 = -1

    class Topic(Message):
        topic: str = ""
        partitions: list[OffsetForLeaderEpochResponse.Partition] = []

    throttle_time_ms: Int32 = 0
    topics: list[OffsetForLeaderEpochResponse.Topic] = []


class OffsetForLeaderEpochRequest(Request[OffsetForLeaderEpochResponse]):
    api = Api(key=23, oldest=2, newest=4, flexible_since=4)

    class Partition(Message):
        partition: Int32 = 0
        current_leader_epoch: Int32 = -1
        leader_epoch: Int32 = 0

    class Topic(Message):
        topic: str = ""
        partitions: list[OffsetForLeaderEpochRequest.Partition] = []

    replica_id: Annotated[Int32, Field(since=3)] = -2
    topics: list[OffsetForLeaderEpochRequest.Topic] = []
