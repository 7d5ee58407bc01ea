"""The requests about ACLs, on brokers that enforce none. `test_access.py` has those that do."""

from logbroker.wire.errors import ErrorCode
from logbroker.wire.messages.acls import CreateAclsRequest, DeleteAclsRequest, DescribeAclsRequest
from tests.interop.differential.harness import every_version

ENTRY = 2, "topic", 3, "User:ann", "*", 3, 3


@every_version(DescribeAclsRequest)
def test_none_are_described(both):
    assert both.call(DescribeAclsRequest(*ENTRY)).error_code == ErrorCode.SECURITY_DISABLED


@every_version(CreateAclsRequest)
def test_none_are_created(both):
    reply = both.call(CreateAclsRequest([CreateAclsRequest.Creation(*ENTRY)] * 2))
    assert [each.error_code for each in reply.results] == [ErrorCode.SECURITY_DISABLED] * 2


@every_version(DeleteAclsRequest)
def test_none_are_deleted(both):
    reply = both.call(DeleteAclsRequest([DeleteAclsRequest.Filter(*ENTRY)]))
    assert [each.error_code for each in reply.filter_results] == [ErrorCode.SECURITY_DISABLED]
