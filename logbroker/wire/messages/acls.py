"""Reading and changing ACLs. The numbers are those of `logbroker.wire.acls`."""

from __future__ import annotations

from logbroker.wire.schema import Api, Int8, Int16, Int32, Message, Request


class DescribeAclsResponse(Message):
    class Acl(Message):
        principal: str = ""
        host: str = ""
        operation: Int8 = 0
        permission_type: Int8 = 0

    class Resource(Message):
        resource_type: Int8 = 0
        resource_name: str = ""
        pattern_type: Int8 = 3
        acls: list[DescribeAclsResponse.Acl] = []

    throttle_time_ms: Int32 = 0
    error_code: Int16 = 0
    error_message: str | None = None
    resources: list[DescribeAclsResponse.Resource] = []


class DescribeAclsRequest(Request[DescribeAclsResponse]):
    api = Api(key=29, oldest=1, newest=3, flexible_since=2)

    resource_type_filter: Int8 = 0
    resource_name_filter: str | None = None
    pattern_type_filter: Int8 = 3
    principal_filter: str | None = None
    host_filter: str | None = None
    operation: Int8 = 0
    permission_type: Int8 = 0


class CreateAclsResponse(Message):
    class Result(Message):
        error_code: Int16 = 0
        error_message: str | None = None

    throttle_time_ms: Int32 = 0
    results: list[CreateAclsResponse.Result] = []


class CreateAclsRequest(Request[CreateAclsResponse]):
    api = Api(key=30, oldest=1, newest=3, flexible_since=2)

    class Creation(Message):
        resource_type: Int8 = 0
        resource_name: str = ""
        resource_pattern_type: Int8 = 3
        principal: str = ""
        host: str = ""
        operation: Int8 = 0
        permission_type: Int8 = 0

    creations: list[CreateAclsRequest.Creation] = []


class DeleteAclsResponse(Message):
    class Match(Message):
        error_code: Int16 = 0
        error_message: str | None = None
        resource_type: Int8 = 0
        resource_name: str = ""
        pattern_type: Int8 = 3
        principal: str = ""
        host: str = ""
        operation: Int8 = 0
        permission_type: Int8 = 0

    class Result(Message):
        error_code: Int16 = 0
        error_message: str | None = None
        matching_acls: list[DeleteAclsResponse.Match] = []

    throttle_time_ms: Int32 = 0
    filter_results: list[DeleteAclsResponse.Result] = []


class DeleteAclsRequest(Request[DeleteAclsResponse]):
    api = Api(key=31, oldest=1, newest=3, flexible_since=2)

    class Filter(Message):
        resource_type_filter: Int8 = 0
        resource_name_filter: str | None = None
        pattern_type_filter: Int8 = 3
        principal_filter: str | None = None
        host_filter: str | None = None
        operation: Int8 = 0
        permission_type: Int8 = 0

    filters: list[DeleteAclsRequest.Filter] = []
