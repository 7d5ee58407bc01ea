"""Looking at transactions, and aborting one that hangs."""

from __future__ import annotations

from typing import Annotated

from logbroker.wire.schema import Api, Field, Int8, Int16, Int32, Int64, Message, Request


class WriteTxnMarkersResponse(Message):
    class Partition(Message):
        partition_index: Int32 = 0
        error_code: Int16 = 0

    class Topic(Message):
        name: str = ""
        partitions: list[WriteTxnMarkersResponse.Partition] = []

    class Marker(Message):
        producer_id: Int64 = 0
        topics: list[WriteTxnMarkersResponse.Topic] = []

    markers: list[WriteTxnMarkersResponse.Marker] = []


class WriteTxnMarkersRequest(Request[WriteTxnMarkersResponse]):
    api = Api(key=27, oldest=1, newest=2, flexible_since=1)

    class Topic(Message):
        name: str = ""
        partition_indexes: list[Int32] = []

    class Marker(Message):
        producer_id: Int64 = 0
        producer_epoch: Int16 = 0
        transaction_result: bool = False
        topics: list[WriteTxnMarkersRequest.Topic] = []
        coordinator_epoch: Int32 = 0
        transaction_version: Annotated[Int8, Field(since=2)] = 0

    markers: list[WriteTxnMarkersRequest.Marker] = []


class DescribeProducersResponse(Message):
    class Producer(Message):
        producer_id: Int64 = 0
        producer_epoch: Int32 = 0
        last_sequence: Int32 = -1
        last_timestamp: Int64 = -1
        coordinator_epoch: Int32 = 0
        current_txn_start_offset: Int64 = -1

    class Partition(Message):
        partition_index: Int32 = 0
        error_code: Int16 = 0
        error_message: str | None = None
        active_producers: list[DescribeProducersResponse.Producer] = []

    class Topic(Message):
        name: str = ""
        partitions: list[DescribeProducersResponse.Partition] = []

    throttle_time_ms: Int32 = 0
    topics: list[DescribeProducersResponse.Topic] = []


class DescribeProducersRequest(Request[DescribeProducersResponse]):
    api = Api(key=61, oldest=0, newest=0, flexible_since=0)

    class Topic(Message):
        name: str = ""
        partition_indexes: list[Int32] = []

    topics: list[DescribeProducersRequest.Topic] = []


class DescribeTransactionsResponse(Message):
    class Topic(Message):
        topic: str = ""
        partitions: list[Int32] = []

    class Transaction(Message):
        error_code: Int16 = 0
        transactional_id: str = ""
        transaction_state: str = ""
        transaction_timeout_ms: Int32 = 0
        transaction_start_time_ms: Int64 = 0
        producer_id: Int64 = 0
        producer_epoch: Int16 = 0
        topics: list[DescribeTransactionsResponse.Topic] = []

    throttle_time_ms: Int32 = 0
    transaction_states: list[DescribeTransactionsResponse.Transaction] = []


class DescribeTransactionsRequest(Request[DescribeTransactionsResponse]):
    api = Api(key=65, oldest=0, newest=0, flexible_since=0)

    transactional_ids: list[str] = []


class ListTransactionsResponse(Message):
    class Transaction(Message):
        transactional_id: str = ""
        producer_id: Int64 = 0
        transaction_state: str = ""

    throttle_time_ms: Int32 = 0
    error_code: Int16 = 0
    unknown_state_filters: list[str] = []
    transaction_states: list[ListTransactionsResponse.Transaction] = []


class ListTransactionsRequest(Request[ListTransactionsResponse]):
    api = Api(key=66, oldest=0, newest=2, flexible_since=0)

    state_filters: list[str] = []
    producer_id_filters: list[Int64] = []
    duration_filter: Annotated[Int64, Field(since=1)] = -1
    transactional_id_pattern: Annotated[str | None, Field(since=2)] = None
