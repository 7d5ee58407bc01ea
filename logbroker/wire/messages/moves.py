"""Moving replicas and leadership."""

from __future__ import annotations

from typing import Annotated

from logbroker.wire.schema import Api, Field, Int8, Int16, Int32, Message, Request


class ElectLeadersResponse(Message):
    class Partition(Message):
        partition_id: Int32 = 0
        error_code: Int16 = 0
        error_message: str | None = None

    class Topic(Message):
        topic: str = ""
        partition_result: list[ElectLeadersResponse.Partition] = []

    throttle_time_ms: Int32 = 0
    error_code: Annotated[Int16, Field(since=1)] = 0
    replica_election_results: list[ElectLeadersResponse.Topic] = []


class ElectLeadersRequest(Request[ElectLeadersResponse]):
    api = Api(key=43, oldest=0, newest=2, flexible_since=2)

    class Topic(Message):
        topic: str = ""
        partitions: list[Int32] = []

    election_type: Annotated[Int8, Field(since=1)] = 0
    topic_partitions: list[ElectLeadersRequest.Topic] | None = None
    timeout_ms: Int32 = 60_000


class AlterPartitionReassignmentsResponse(Message):
    class Partition(Message):
        partition_index: Int32 = 0
        error_code: Int16 = 0
        error_message: str | None = None

    class Topic(Message):
        name: str = ""
        partitions: list[AlterPartitionReassignmentsResponse.Partition] = []

    throttle_time_ms: Int32 = 0
    allow_replication_factor_change: Annotated[bool, Field(since=1)] = True
    error_code: Int16 = 0
    error_message: str | None = None
    responses: list[AlterPartitionReassignmentsResponse.Topic] = []


class AlterPartitionReassignmentsRequest(Request[AlterPartitionReassignmentsResponse]):
    api = Api(key=45, oldest=0, newest=1, flexible_since=0)

    class Partition(Message):
        partition_index: Int32 = 0
        replicas: list[Int32] | None = None

    class Topic(Message):
        name: str = ""
        partitions: list[AlterPartitionReassignmentsRequest.Partition] = []

    timeout_ms: Int32 = 60_000
    allow_replication_factor_change: Annotated[bool, Field(since=1)] = True
    topics: list[AlterPartitionReassignmentsRequest.Topic] = []


class ListPartitionReassignmentsResponse(Message):
    class Partition(Message):
        partition_index: Int32 = 0
        replicas: list[Int32] = []
        adding_replicas: list[Int32] = []
        removing_replicas: list[Int32] = []

    class Topic(Message):
        name: str = ""
        partitions: list[ListPartitionReassignmentsResponse.Partition] = []

    throttle_time_ms: Int32 = 0
    error_code: Int16 = 0
    error_message: str | None = None
    topics: list[ListPartitionReassignmentsResponse.Topic] = []


class ListPartitionReassignmentsRequest(Request[ListPartitionReassignmentsResponse]):
    api = Api(key=46, oldest=0, newest=0, flexible_since=0)

    class Topic(Message):
        name: str = ""
        partition_indexes: list[Int32] = []

    timeout_ms: Int32 = 60_000
    topics: list[ListPartitionReassignmentsRequest.Topic] | None = None
