"""Bytes that are not a request which the broker serves."""

import struct

import pytest

from logbroker.server.table import ROUTES
from logbroker.wire.errors import ErrorCode
from logbroker.wire.frames import SIZE, write_request
from logbroker.wire.messages.cluster import ApiVersionsRequest, DescribeClusterRequest, MetadataRequest
from logbroker.wire.messages.transactions import AddPartitionsToTxnRequest
from tests.interop.differential.harness import CLOSED, Deliberate

NO_TOPICS = MetadataRequest([], False)
BETWEEN_KAFKAS_BROKERS = {AddPartitionsToTxnRequest: 5}  # The difference `clients-versions`.


def frame(key, version, rest=b"", client_id=b"\x00\x01t"):
    content = struct.pack(">hhi", key, version, 1) + client_id + rest
    return SIZE.pack(len(content)) + content


def outcome(both, data, version=1, **how):
    """What comes of sending `data`, read as the reply to Metadata."""
    both.send_bytes(data)
    return both.receive((NO_TOPICS, version, [(MetadataRequest, version, 1)] * 2), **how)


BROKEN = {
    "negative size": SIZE.pack(-1),
    "zero size": SIZE.pack(0),
    "oversized": SIZE.pack(100 * 2**20 + 1),
    "http": b"GET / HTTP/1.1\r\n\r\n",
    "tls": bytes.fromhex("16030100a5010000a10303"),
    "half a header": SIZE.pack(4) + b"\x00\x03\x00\x01",
    "unknown key": frame(999, 0),
    "negative key": frame(-1, 0),
    "removed key": frame(4, 0),
    "controller's key": frame(52, 0, b"\x00\x00\x01\x00"),
    "negative version": frame(3, -1, bytes(4)),
    "client id past the end": frame(3, 1, bytes(4), client_id=b"\x7f\xff"),
    "no body": frame(3, 1),
    "array past the end": frame(3, 1, SIZE.pack(2**31 - 1)),
    "string past the end": frame(3, 1, SIZE.pack(1) + b"\x00\x09abc"),
    "null name": frame(3, 1, SIZE.pack(1) + b"\xff\xff"),
    "null array in version 0": frame(3, 0, SIZE.pack(-1)),
    "endless varint": frame(3, 12, b"\x00" + b"\xff" * 8),
    "header tag past the end": frame(3, 12, b"\x01\x05\x7f"),
    "body tag past the end": frame(3, 12, b"\x00\x01\x00\x00\x01\x05\x7f"),
}


@pytest.mark.parametrize("case", BROKEN)
def test_a_broken_frame_costs_its_connection_only(both, case):
    assert outcome(both.connect(), BROKEN[case]) is CLOSED
    assert both.call(NO_TOPICS).controller_id == 1


TOLERATED = {
    "null client id": (1, frame(3, 1, bytes(4), client_id=b"\xff\xff")),
    "client id that is not UTF-8": (1, frame(3, 1, bytes(4), client_id=b"\x00\x02\xff\xfe")),
    "bytes after the body": (1, frame(3, 1, bytes(4) + b"more")),
    "unknown header tag": (12, frame(3, 12, b"\x01\x63\x02hi" + b"\x01\x00\x00\x00")),
    "unknown body tag": (12, frame(3, 12, b"\x00" + b"\x01\x00\x00\x01\x63\x02hi")),
}


@pytest.mark.parametrize("case", TOLERATED)
def test_an_odd_frame_is_answered(both, case):
    version, data = TOLERATED[case]
    assert outcome(both, data, version).controller_id == 1


def test_a_string_that_is_not_utf8_closes_the_connection(both):
    data = frame(3, 1, SIZE.pack(1) + b"\x00\x02\xff\xfe")
    outcome(both, data, differs=Deliberate("strict-frames", reply=(lambda reply: reply.topics[0].error_code, CLOSED)))


def test_api_versions_in_a_negative_version_closes_the_connection(both):
    both.send_bytes(frame(ApiVersionsRequest.api.key, -1))
    outcomes = lambda theirs: theirs.error_code == ErrorCode.UNSUPPORTED_VERSION, CLOSED
    sent = ApiVersionsRequest(), 0, [(ApiVersionsRequest, 0, 1)] * 2
    both.receive(sent, differs=Deliberate("strict-frames", reply=outcomes))


@pytest.mark.parametrize("request_type", [route.request_type for route in ROUTES], ids=lambda kind: kind.__name__)
def test_a_version_outside_the_range_closes_the_connection(both, request_type):
    api = request_type.api
    newest = BETWEEN_KAFKAS_BROKERS.get(request_type, api.newest)
    too_new = [] if request_type is ApiVersionsRequest else [newest + 1]  # That one has a reply.
    for version in [*range(api.oldest), *too_new]:
        assert both.connect().call(request_type(), version) is CLOSED
    assert both.call(NO_TOPICS).controller_id == 1


def test_requests_before_a_broken_one_are_answered_in_order(both):
    first, second = both.send(NO_TOPICS), both.send(DescribeClusterRequest())
    both.send_bytes(BROKEN["unknown key"])
    assert both.receive(first).cluster_id == both.receive(second).cluster_id
    assert outcome(both, b"") is CLOSED


def test_a_request_may_arrive_byte_by_byte(both):
    data = write_request(NO_TOPICS, 1, 1, "slow")
    for index in range(len(data) - 1):
        both.send_bytes(data[index : index + 1])
    assert outcome(both, data[-1:]).controller_id == 1
