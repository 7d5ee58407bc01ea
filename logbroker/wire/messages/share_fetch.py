"""A share consumer's requests for jobs, and its verdicts on them."""

from __future__ import annotations

from typing import Annotated

from msgspec import field

from logbroker.wire.schema import NO_UUID, Api, Batches, Field, Int8, Int16, Int32, Int64, Message, Request, Uuid

OPEN_EPOCH = 0
CLOSE_EPOCH = -1


class AcknowledgementBatch(Message):
    first_offset: Int64 = 0
    last_offset: Int64 = 0
    acknowledge_types: list[Int8] = []
    """One for all the offsets, or one for each."""


class SharePartition(Message):
    partition_index: Int32 = 0
    acknowledgement_batches: list[AcknowledgementBatch] = []


class ShareTopic(Message):
    topic_id: Uuid = NO_UUID
    partitions: list[SharePartition] = []


class CurrentLeader(Message):
    leader_id: Int32 = 0
    leader_epoch: Int32 = 0


class NodeEndpoint(Message):
    node_id: Int32 = 0
    host: str = ""
    port: Int32 = 0
    rack: str | None = None


class ShareFetchResponse(Message):
    class AcquiredRecords(Message):
        first_offset: Int64 = 0
        last_offset: Int64 = 0
        delivery_count: Int16 = 0

    class Partition(Message):
        partition_index: Int32 = 0
        error_code: Int16 = 0
        error_message: str | None = None
        acknowledge_error_code: Int16 = 0
        acknowledge_error_message: str | None = None
        current_leader: CurrentLeader = field(default_factory=CurrentLeader)
        records: Batches = b""
        acquired_records: list[ShareFetchResponse.AcquiredRecords] = []

    class Topic(Message):
        topic_id: Uuid = NO_UUID
        partitions: list[ShareFetchResponse.Partition] = []

    throttle_time_ms: Int32 = 0
    error_code: Int16 = 0
    error_message: str | None = None
    acquisition_lock_timeout_ms: Int32 = 0
    responses: list[ShareFetchResponse.Topic] = []
    node_endpoints: list[NodeEndpoint] = []


class ShareFetchRequest(Request[ShareFetchResponse]):
    """`topics` join the session, and stay in it until they are forgotten."""

    api = Api(key=78, oldest=1, newest=2, flexible_since=0)

    class ForgottenTopic(Message):
        topic_id: Uuid = NO_UUID
        partitions: list[Int32] = []

    group_id: str | None = None
    member_id: str | None = None
    share_session_epoch: Int32 = 0
    max_wait_ms: Int32 = 0
    min_bytes: Int32 = 0
    max_bytes: Int32 = 2**31 - 1
    max_records: Int32 = 0
    batch_size: Int32 = 0
    share_acquire_mode: Annotated[Int8, Field(since=2)] = 0
    is_renew_ack: Annotated[bool, Field(since=2)] = False
    topics: list[ShareTopic] = []
    forgotten_topics_data: list[ShareFetchRequest.ForgottenTopic] = []


class ShareAcknowledgeResponse(Message):
    class Partition(Message):
        partition_index: Int32 = 0
        error_code: Int16 = 0
        error_message: str | None = None
        current_leader: CurrentLeader = field(default_factory=CurrentLeader)

    class Topic(Message):
        topic_id: Uuid = NO_UUID
        partitions: list[ShareAcknowledgeResponse.Partition] = []

    throttle_time_ms: Int32 = 0
    error_code: Int16 = 0
    error_message: str | None = None
    acquisition_lock_timeout_ms: Annotated[Int32, Field(since=2)] = 0
    responses: list[ShareAcknowledgeResponse.Topic] = []
    node_endpoints: list[NodeEndpoint] = []


class ShareAcknowledgeRequest(Request[ShareAcknowledgeResponse]):
    api = Api(key=79, oldest=1, newest=2, flexible_since=0)

    group_id: str | None = None
    member_id: str | None = None
    share_session_epoch: Int32 = 0
    is_renew_ack: Annotated[bool, Field(since=2)] = False
    topics: list[ShareTopic] = []
