"""Reading and changing quotas."""

from __future__ import annotations

from logbroker.wire.schema import Api, Float64, Int8, Int16, Int32, Message, Request

USER, CLIENT_ID, IP = "user", "client-id", "ip"
MATCH_EXACT, MATCH_DEFAULT, MATCH_ANY = range(3)

PRODUCER_BYTE_RATE = "producer_byte_rate"
CONSUMER_BYTE_RATE = "consumer_byte_rate"
PRODUCER_RECORD_RATE = "lb.producer_record_rate"
REFUSE = "lb.refuse"


class EntityPart(Message):
    entity_type: str = ""
    entity_name: str | None = None
    """None is the default for that type."""


class DescribeClientQuotasResponse(Message):
    class Value(Message):
        key: str = ""
        value: Float64 = 0

    class Entry(Message):
        entity: list[EntityPart] = []
        values: list[DescribeClientQuotasResponse.Value] = []

    throttle_time_ms: Int32 = 0
    error_code: Int16 = 0
    error_message: str | None = None
    entries: list[DescribeClientQuotasResponse.Entry] | None = None


class DescribeClientQuotasRequest(Request[DescribeClientQuotasResponse]):
    api = Api(key=48, oldest=0, newest=1, flexible_since=1)

    class Component(Message):
        entity_type: str = ""
        match_type: Int8 = 0
        match: str | None = None

    components: list[DescribeClientQuotasRequest.Component] = []
    strict: bool = False


class AlterClientQuotasResponse(Message):
    class Entry(Message):
        error_code: Int16 = 0
        error_message: str | None = None
        entity: list[EntityPart] = []

    throttle_time_ms: Int32 = 0
    entries: list[AlterClientQuotasResponse.Entry] = []


class AlterClientQuotasRequest(Request[AlterClientQuotasResponse]):
    api = Api(key=49, oldest=0, newest=1, flexible_since=1)

    class Op(Message):
        key: str = ""
        value: Float64 = 0
        remove: bool = False

    class Entry(Message):
        entity: list[EntityPart] = []
        ops: list[AlterClientQuotasRequest.Op] = []

    entries: list[AlterClientQuotasRequest.Entry] = []
    validate_only: bool = False
