"""Reading and changing settings."""

from __future__ import annotations

from typing import Annotated

from logbroker.wire.schema import Api, Field, Int8, Int16, Int32, Message, Request


class DescribeConfigsResponse(Message):
    class Synonym(Message):
        name: str = ""
        value: str | None = None
        source: Int8 = 0

    class Config(Message):
        name: str = ""
        value: str | None = None
        read_only: bool = False
        config_source: Int8 = -1
        is_sensitive: bool = False
        synonyms: list[DescribeConfigsResponse.Synonym] = []
        config_type: Annotated[Int8, Field(since=3)] = 0
        documentation: Annotated[str | None, Field(since=3)] = None

    class Result(Message):
        error_code: Int16 = 0
        error_message: str | None = None
        resource_type: Int8 = 0
        resource_name: str = ""
        configs: list[DescribeConfigsResponse.Config] = []

    throttle_time_ms: Int32 = 0
    results: list[DescribeConfigsResponse.Result] = []


class DescribeConfigsRequest(Request[DescribeConfigsResponse]):
    api = Api(key=32, oldest=1, newest=4, flexible_since=4)

    class Resource(Message):
        resource_type: Int8 = 0
        resource_name: str = ""
        configuration_keys: list[str] | None = None

    resources: list[DescribeConfigsRequest.Resource] = []
    include_synonyms: bool = False
    include_documentation: Annotated[bool, Field(since=3)] = False


class AlterConfigsResponse(Message):
    class Result(Message):
        error_code: Int16 = 0
        error_message: str | None = None
        resource_type: Int8 = 0
        resource_name: str = ""

    throttle_time_ms: Int32 = 0
    responses: list[AlterConfigsResponse.Result] = []


class AlterConfigsRequest(Request[AlterConfigsResponse]):
    api = Api(key=33, oldest=0, newest=2, flexible_since=2)

    class Config(Message):
        name: str = ""
        value: str | None = None

    class Resource(Message):
        resource_type: Int8 = 0
        resource_name: str = ""
        configs: list[AlterConfigsRequest.Config] = []

    resources: list[AlterConfigsRequest.Resource] = []
    validate_only: bool = False


class IncrementalAlterConfigsResponse(Message):
    class Result(Message):
        error_code: Int16 = 0
        error_message: str | None = None
        resource_type: Int8 = 0
        resource_name: str = ""

    throttle_time_ms: Int32 = 0
    responses: list[IncrementalAlterConfigsResponse.Result] = []


class IncrementalAlterConfigsRequest(Request[IncrementalAlterConfigsResponse]):
    api = Api(key=44, oldest=0, newest=1, flexible_since=1)

    class Config(Message):
        name: str = ""
        config_operation: Int8 = 0
        value: str | None = None

    class Resource(Message):
        resource_type: Int8 = 0
        resource_name: str = ""
        configs: list[IncrementalAlterConfigsRequest.Config] = []

    resources: list[IncrementalAlterConfigsRequest.Resource] = []
    validate_only: bool = False


class ListConfigResourcesResponse(Message):
    class Resource(Message):
        resource_name: str = ""
        resource_type: Annotated[Int8, Field(since=1)] = 16

    throttle_time_ms: Int32 = 0
    error_code: Int16 = 0
    config_resources: list[ListConfigResourcesResponse.Resource] = []


class ListConfigResourcesRequest(Request[ListConfigResourcesResponse]):
    """Version 0 asks for client metrics alone. Later, no types means all."""

    api = Api(key=74, oldest=0, newest=1, flexible_since=0)

    resource_types: Annotated[list[Int8], Field(since=1)] = []
