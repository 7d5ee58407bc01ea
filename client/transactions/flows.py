"""The two ways to run a transaction. A broker tells them apart by the versions of the requests."""

from typing import NamedTuple

from msgspec.structs import replace

from logbroker.client.cluster import Cluster
from logbroker.client.errors import check
from logbroker.wire.messages.cluster import ApiVersionsRequest
from logbroker.wire.messages.produce import ProduceRequest
from logbroker.wire.messages.transactions import (
    BUMPING_LEVEL,
    END_BUMPING_SINCE,
    OFFSETS_BUMPING_SINCE,
    PRODUCE_BUMPING_SINCE,
    TRANSACTION_FEATURE,
    EndTxnRequest,
    TxnOffsetCommitRequest,
)


class _OlderProduceRequest(ProduceRequest):
    api = replace(ProduceRequest.api, newest=PRODUCE_BUMPING_SINCE - 1)


class _OlderTxnOffsetCommitRequest(TxnOffsetCommitRequest):
    # Before version 3 it names no member, so one that has lost its partition could commit.
    api = replace(TxnOffsetCommitRequest.api, oldest=3, newest=OFFSETS_BUMPING_SINCE - 1)


class _OlderEndTxnRequest(EndTxnRequest):
    api = replace(EndTxnRequest.api, newest=END_BUMPING_SINCE - 1)


class Flow(NamedTuple):
    bumps: bool
    """Whether each transaction has an epoch of its own, and its writes add their partitions themselves (KIP-890)."""
    produce: type[ProduceRequest]
    commit_offsets: type[TxnOffsetCommitRequest]
    end: type[EndTxnRequest]


BUMPING = Flow(True, ProduceRequest, TxnOffsetCommitRequest, EndTxnRequest)
OLDER = Flow(False, _OlderProduceRequest, _OlderTxnOffsetCommitRequest, _OlderEndTxnRequest)


async def choose_flow(cluster: Cluster) -> Flow:
    if cluster.keeps_to_older_flow:
        return OLDER
    request = ApiVersionsRequest(client_software_name="logbroker", client_software_version="1")
    reply = await cluster.retry(lambda: cluster.call_any(request))
    check(reply.error_code, "asking for the cluster's features")
    levels = {feature.name: feature.max_version_level for feature in reply.finalized_features}
    return BUMPING if levels.get(TRANSACTION_FEATURE, 0) >= BUMPING_LEVEL else OLDER
