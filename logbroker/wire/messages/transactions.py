"""Transactions."""

from __future__ import annotations

from typing import Annotated

from logbroker.wire.schema import NO_UUID, Api, Field, Int16, Int32, Int64, Message, Request, Uuid

TRANSACTION_FEATURE = "transaction.version"
BUMPING_LEVEL = 2
"""Of that feature: each transaction has an epoch of its own, and a write adds its partition by itself (KIP-890)."""
PRODUCE_BUMPING_SINCE, OFFSETS_BUMPING_SINCE, END_BUMPING_SINCE = 12, 5, 5
"""The versions by which a client shows that it follows that flow."""
GENERATED_ID_PREFIX = "logbroker-generated-"
"""Of the transactional ids that our client makes up. None is used again once its producer is closed."""


class AddPartitionsToTxnResponse(Message):
    class Partition(Message):
        partition_index: Int32 = 0
        partition_error_code: Int16 = 0

    class Topic(Message):
        name: str = ""
        results_by_partition: list[AddPartitionsToTxnResponse.Partition] = []

    throttle_time_ms: Int32 = 0
    results_by_topic_v3_and_below: list[AddPartitionsToTxnResponse.Topic] = []


class AddPartitionsToTxnRequest(Request[AddPartitionsToTxnResponse]):
    api = Api(key=24, oldest=0, newest=3, flexible_since=3)  # Later versions pass only between Kafka's brokers.

    class Topic(Message):
        name: str = ""
        partitions: list[Int32] = []

    v3_and_below_transactional_id: str = ""
    v3_and_below_producer_id: Int64 = 0
    v3_and_below_producer_epoch: Int16 = 0
    v3_and_below_topics: list[AddPartitionsToTxnRequest.Topic] = []


class AddOffsetsToTxnResponse(Message):
    throttle_time_ms: Int32 = 0
    error_code: Int16 = 0


class AddOffsetsToTxnRequest(Request[AddOffsetsToTxnResponse]):
    api = Api(key=25, oldest=0, newest=4, flexible_since=3)

    transactional_id: str = ""
    producer_id: Int64 = 0
    producer_epoch: Int16 = 0
    group_id: str = ""


class EndTxnResponse(Message):
    throttle_time_ms: Int32 = 0
    error_code: Int16 = 0
    producer_id: Annotated[Int64, Field(since=5)] = -1
    producer_epoch: Annotated[Int16, Field(since=5)] = -1


class EndTxnRequest(Request[EndTxnResponse]):
    api = Api(key=26, oldest=0, newest=5, flexible_since=3)

    transactional_id: str = ""
    producer_id: Int64 = 0
    producer_epoch: Int16 = 0
    committed: bool = False


class TxnOffsetCommitResponse(Message):
    class Partition(Message):
        partition_index: Int32 = 0
        error_code: Int16 = 0

    class Topic(Message):
        name: Annotated[str, Field(until=5)] = ""
        topic_id: Annotated[Uuid, Field(since=6)] = NO_UUID
        partitions: list[TxnOffsetCommitResponse.Partition] = []

    throttle_time_ms: Int32 = 0
    topics: list[TxnOffsetCommitResponse.Topic] = []


class TxnOffsetCommitRequest(Request[TxnOffsetCommitResponse]):
    api = Api(key=28, oldest=0, newest=6, flexible_since=3)

    class Partition(Message):
        partition_index: Int32 = 0
        committed_offset: Int64 = 0
        committed_leader_epoch: Annotated[Int32, Field(since=2)] = -1
        committed_metadata: str | None = ""

    class Topic(Message):
        name: Annotated[str, Field(until=5)] = ""
        topic_id: Annotated[Uuid, Field(since=6)] = NO_UUID
        partitions: list[TxnOffsetCommitRequest.Partition] = []

    transactional_id: str = ""
    group_id: str = ""
    producer_id: Int64 = 0
    producer_epoch: Int16 = 0
    generation_id_or_member_epoch: Annotated[Int32, Field(since=3)] = -1
    member_id: Annotated[str, Field(since=3)] = ""
    group_instance_id: Annotated[str | None, Field(since=3)] = None
    topics: list[TxnOffsetCommitRequest.Topic] = []
