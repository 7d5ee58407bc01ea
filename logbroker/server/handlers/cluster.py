"""What the broker speaks, who is in the cluster, and what is on its disk."""

import re
from collections.abc import Iterable

from logbroker.server.access import rules
from logbroker.server.access.operations import operations_on_cluster
from logbroker.server.call import Call, Route
from logbroker.wire.acls import Operation
from logbroker.wire.errors import ErrorCode, KafkaError
from logbroker.wire.messages.cluster import (
    ApiVersionsRequest,
    ApiVersionsResponse,
    DescribeClusterRequest,
    DescribeClusterResponse,
    DescribeLogDirsRequest,
    DescribeLogDirsResponse,
)
from logbroker.wire.messages.transactions import BUMPING_LEVEL, TRANSACTION_FEATURE
from logbroker.wire.schema import NO_OPERATIONS

_SOFTWARE = re.compile(r"[a-zA-Z0-9](?:[a-zA-Z0-9.-]*[a-zA-Z0-9])?")
_BROKER_ENDPOINTS, _CONTROLLER_ENDPOINTS = 1, 2


def advertise(routes: Iterable[Route]) -> list[ApiVersionsResponse.ApiKey]:
    keys = []
    for route in routes:
        api = route.request_type.api
        oldest = api.oldest if route.advertised_oldest is None else route.advertised_oldest
        keys.append(ApiVersionsResponse.ApiKey(api.key, oldest, api.newest))
    return keys


async def api_versions(call: Call, request: ApiVersionsRequest) -> ApiVersionsResponse:
    software = request.client_software_name, request.client_software_version
    if call.version >= 3 and not all(map(_SOFTWARE.fullmatch, software)):
        raise KafkaError(ErrorCode.INVALID_REQUEST)
    if (request.cluster_id is None) != (request.node_id == -1):
        raise KafkaError(ErrorCode.INVALID_REQUEST)
    if request.cluster_id is not None and (request.cluster_id, request.node_id) != (
        call.cluster.id,
        call.cluster.node_id,
    ):
        raise KafkaError(ErrorCode.REBOOTSTRAP_REQUIRED)
    return ApiVersionsResponse(
        api_keys=advertise(call.routes),
        # Version 3 has no way to say that a feature may be off.
        supported_features=[ApiVersionsResponse.SupportedFeature(TRANSACTION_FEATURE, 0, BUMPING_LEVEL)]
        * (call.version > 3),
        finalized_features_epoch=0,
        finalized_features=[ApiVersionsResponse.FinalizedFeature(TRANSACTION_FEATURE, BUMPING_LEVEL, BUMPING_LEVEL)],
    )


async def describe_cluster(call: Call, request: DescribeClusterRequest) -> DescribeClusterResponse:
    if request.endpoint_type == _CONTROLLER_ENDPOINTS:
        raise KafkaError(ErrorCode.MISMATCHED_ENDPOINT_TYPE, "this cluster has brokers only, and no controllers")
    if request.endpoint_type != _BROKER_ENDPOINTS:
        raise KafkaError(ErrorCode.UNSUPPORTED_ENDPOINT_TYPE, f"there is no endpoint type {request.endpoint_type}")
    asked = request.include_cluster_authorized_operations
    return DescribeClusterResponse(
        cluster_id=call.cluster.id or "",
        controller_id=call.cluster.node_id,
        brokers=[
            DescribeClusterResponse.Broker(b.id, b.host, b.port, b.rack) for b in call.cluster.known_brokers().values()
        ],
        cluster_authorized_operations=operations_on_cluster(call) if asked else NO_OPERATIONS,
    )


async def describe_log_dirs(call: Call, request: DescribeLogDirsRequest) -> DescribeLogDirsResponse:
    asked = {(topic.topic, index) for topic in request.topics or () for index in topic.partitions}
    topics = []
    for name, topic in sorted(call.cluster.topics.items()):
        partitions = [
            DescribeLogDirsResponse.Partition(replica.partition.number, replica.log.size)
            for replica in call.replicas.of_topic(topic)
            if request.topics is None or (name, replica.partition.number) in asked
        ]
        if partitions:
            topics.append(DescribeLogDirsResponse.Topic(name, partitions))
    storage = call.replicas.storage
    total, free = storage.disk.space(storage.folder.path)
    log_dir = DescribeLogDirsResponse.LogDir(ErrorCode.NONE, str(storage.folder.path.absolute()), topics, total, free)
    return DescribeLogDirsResponse(results=[log_dir])


ROUTES = [
    Route(ApiVersionsRequest, api_versions, rules.BEFORE_LOGIN),
    Route(DescribeClusterRequest, describe_cluster, rules.LOGGED_IN),
    Route(DescribeLogDirsRequest, describe_log_dirs, rules.cluster(Operation.DESCRIBE)),
]
