"""Writing records."""

from __future__ import annotations

from typing import Annotated

from logbroker.wire.schema import NO_UUID, Api, Batches, Field, Int16, Int32, Int64, Message, Request, Uuid


class ProduceResponse(Message):
    class RecordError(Message):
        batch_index: Int32 = 0
        batch_index_error_message: str | None = None

    class CurrentLeader(Message):
        leader_id: Int32 = -1
        leader_epoch: Int32 = -1

    class Partition(Message):
        index: Int32 = 0
        error_code: Int16 = 0
        base_offset: Int64 = 0
        log_append_time_ms: Int64 = -1
        log_start_offset: Annotated[Int64, Field(since=5)] = -1
        record_errors: Annotated[list[ProduceResponse.RecordError], Field(since=8)] = []
        error_message: Annotated[str | None, Field(since=8)] = None
        current_leader: Annotated[ProduceResponse.CurrentLeader | None, Field(since=10, tag=0)] = None

    class Topic(Message):
        name: Annotated[str, Field(until=12)] = ""
        topic_id: Annotated[Uuid, Field(since=13)] = NO_UUID
        partition_responses: list[ProduceResponse.Partition] = []

    class NodeEndpoint(Message):
        node_id: Int32 = 0
        host: str = ""
        port: Int32 = 0
        rack: str | None = None

    responses: list[ProduceResponse.Topic] = []
    throttle_time_ms: Int32 = 0
    node_endpoints: Annotated[list[ProduceResponse.NodeEndpoint], Field(since=10, tag=0)] = []


class ProduceRequest(Request[ProduceResponse]):
    api = Api(key=0, oldest=3, newest=13, flexible_since=9)

    class Partition(Message):
        index: Int32 = 0
        records: Batches | None = None

    class Topic(Message):
        name: Annotated[str, Field(until=12)] = ""
        topic_id: Annotated[Uuid, Field(since=13)] = NO_UUID
        partition_data: list[ProduceRequest.Partition] = []

    transactional_id: str | None = None
    acks: Int16 = 0
    timeout_ms: Int32 = 0
    topic_data: list[ProduceRequest.Topic] = []


class InitProducerIdResponse(Message):
    throttle_time_ms: Int32 = 0
    error_code: Int16 = 0
    producer_id: Int64 = -1
    producer_epoch: Int16 = 0


class InitProducerIdRequest(Request[InitProducerIdResponse]):
    api = Api(key=22, oldest=0, newest=5, flexible_since=2)

    transactional_id: str | None = None
    transaction_timeout_ms: Int32 = 0
    producer_id: Annotated[Int64, Field(since=3)] = -1
    producer_epoch: Annotated[Int16, Field(since=3)] = -1
