"""ApiVersions, DescribeCluster and DescribeLogDirs."""

import pytest
from msgspec.structs import replace

from logbroker.server.table import ROUTES
from logbroker.wire.errors import ErrorCode
from logbroker.wire.frames import read_response
from logbroker.wire.messages.cluster import ApiVersionsRequest, DescribeClusterRequest, DescribeLogDirsRequest
from logbroker.wire.messages.transactions import TRANSACTION_FEATURE
from logbroker.wire.own import OwnRequest
from tests.interop.differential.harness import Deliberate, compare, every_version
from tests.interop.differential.records import batch, write

SERVED = {route.request_type.api.key for route in ROUTES}
KAFKAS = SERVED - {OwnRequest.api.key}
CLIENTS_VERSIONS = Deliberate("clients-versions", max_version=(5, 3))
FEATURES_EPOCH = Deliberate("one-feature", finalized_features_epoch=(lambda theirs: theirs > 0, 0))


def served_keys(reply):
    return replace(
        reply,
        api_keys=[entry for entry in reply.api_keys if entry.api_key in KAFKAS],
        supported_features=[each for each in reply.supported_features if each.name == TRANSACTION_FEATURE],
        finalized_features=[each for each in reply.finalized_features if each.name == TRANSACTION_FEATURE],
    )


@every_version(ApiVersionsRequest)
def test_what_we_serve_is_advertised_in_all_of_kafkas_versions(both):
    differs = (CLIENTS_VERSIONS, FEATURES_EPOCH) if both.version >= 3 else CLIENTS_VERSIONS
    reply = both.call(ApiVersionsRequest("test", "1.0"), narrow=served_keys, differs=differs)
    assert {entry.api_key for entry in reply.api_keys} == KAFKAS
    assert len(reply.finalized_features) == (both.version >= 3)


def test_no_other_feature_is_advertised(both):
    counts = (lambda theirs: len(theirs) > 1, lambda mine: len(mine) == 1)
    fewer = Deliberate("one-feature", supported_features=counts, finalized_features=counts)
    request = ApiVersionsRequest("test", "1.0")
    both.call(request, narrow=lambda reply: replace(reply, api_keys=[]), differs=(fewer, FEATURES_EPOCH))


def test_nothing_else_is_advertised(both):
    keys = (lambda theirs: len(theirs) > len(SERVED), lambda mine: {entry.api_key for entry in mine} == SERVED)
    both.call(ApiVersionsRequest(), 0, differs=Deliberate("fewer-apis", api_keys=keys))


@pytest.mark.parametrize("version", [ApiVersionsRequest.api.newest + 1, 2**15 - 1])
def test_a_version_that_is_too_new_is_refused_in_version_0(both, version):
    both.send(ApiVersionsRequest("test", "1.0"), version)
    theirs, mine = (read_response(ApiVersionsRequest, 0, side.connection.receive_frame())[1] for side in both.sides)
    compare(theirs, mine)
    assert mine.error_code == ErrorCode.UNSUPPORTED_VERSION
    assert both.call(ApiVersionsRequest(), 0, narrow=served_keys, differs=CLIENTS_VERSIONS).error_code == 0


@every_version(ApiVersionsRequest, since=3)
def test_a_bad_software_name_is_refused(both):
    for name, version in [("", "1"), ("a", ""), ("a b", "1"), ("-a", "1"), ("a", "1."), ("a_b", "1"), ("é", "1")]:
        assert both.call(ApiVersionsRequest(name, version)).error_code == ErrorCode.INVALID_REQUEST


@every_version(ApiVersionsRequest, since=5)
def test_a_client_that_reached_the_wrong_broker_is_told(both):
    cluster_id = both.call(DescribeClusterRequest()).cluster_id

    def ask(*expected, **how):
        return both.call(ApiVersionsRequest("test", "1", *expected), narrow=served_keys, **how).error_code

    assert ask(cluster_id, 1, differs=(CLIENTS_VERSIONS, FEATURES_EPOCH)) == 0
    assert ask(cluster_id, 2) == ask("another", 1) == ErrorCode.REBOOTSTRAP_REQUIRED
    assert ask(cluster_id, -1) == ask(None, 1) == ErrorCode.INVALID_REQUEST


@every_version(DescribeClusterRequest)
def test_the_cluster_is_described(both):
    assert both.call(DescribeClusterRequest()).controller_id == 1
    assert both.call(DescribeClusterRequest(True, include_fenced_brokers=True)).cluster_authorized_operations > 0


@every_version(DescribeClusterRequest, since=1)
def test_only_brokers_are_described(both):
    assert both.call(DescribeClusterRequest(endpoint_type=2)).error_code == ErrorCode.MISMATCHED_ENDPOINT_TYPE
    for unknown in (0, 3):
        assert both.call(DescribeClusterRequest(True, unknown)).error_code == ErrorCode.UNSUPPORTED_ENDPOINT_TYPE


@every_version(DescribeLogDirsRequest)
def test_log_dirs_give_each_partitions_size(both, kafka, ours):
    topic = both.create_topic(partitions=3)
    write(both, topic, batch(), index=1)

    def comparable(reply):
        (folder,) = reply.results
        assert folder.log_dir in (str(kafka.data_dir), str(ours.data_dir))
        # The two share a disk, whose free space changes from one moment to the next.
        free = 0 < folder.usable_bytes <= folder.total_bytes
        own = [entry for entry in folder.topics if entry.name.startswith(both.prefix)]
        return replace(reply, results=[replace(folder, log_dir="", usable_bytes=free, topics=own)])

    def sizes(*asked, everything=False):
        topics = None if everything else [DescribeLogDirsRequest.Topic(*entry) for entry in asked]
        reply = both.call(DescribeLogDirsRequest(topics), narrow=comparable)
        return [partition.partition_size for entry in reply.results[0].topics for partition in entry.partitions]

    assert sizes(everything=True) == [0, len(batch()), 0]
    assert sizes((topic.name, [1, 1, 7, -1]), (both.name("missing"), [0])) == [len(batch())]
    assert sizes() == sizes((topic.name, [])) == []
