"""Finding an end offset for every partition such that, together, they are a state that the cluster could have had.

Transactions are cut first, then groups and queues, then records, so that nothing rests on what comes after it. Commits
wait meanwhile, so that none shows in a later stage without its decision in the first. Last, the metadata shows that
each broker really was the leader of what it cut.
"""

import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

import trio

from logbroker.backup.entries import partitions_in, topics_in, values_of
from logbroker.client.brokers import answer_to
from logbroker.client.cluster import Cluster
from logbroker.client.connection import Address
from logbroker.client.errors import LogbrokerError, UnavailableError
from logbroker.metadata.model import Broker, Queue, Topic
from logbroker.partition.folder import PartitionId
from logbroker.wire.backup_calls import (
    MAX_PAUSE_S,
    STAGES,
    BeginCut,
    CutLogs,
    Edge,
    EndCut,
    Metadata,
    ReadMetadata,
    ResumeCommits,
)
from logbroker.wire.own import OwnCall
from logbroker.wire.schema import Uuid

T = TypeVar("T")

_GOODBYE_S = 1


@dataclass
class Cut:
    token: bytes
    metadata: Metadata
    topics: dict[Uuid, Topic] = field(default_factory=dict)
    edges: dict[Address, list[Edge]] = field(default_factory=dict)
    """By the broker to read them from. A partition that was created just after the cut has none."""


@asynccontextmanager
async def open_cut(cluster: Cluster, before: Metadata) -> AsyncIterator[Cut]:
    """`before` is the metadata as of just now. Raises LogbrokerError, and a transient one is worth another try."""
    token, leaders = secrets.token_bytes(16), _leaders(before)
    ask = partial(_ask_each, cluster, leaders)
    try:
        await ask(BeginCut(token))
        found: dict[int, dict[PartitionId, Edge]] = {node: {} for node in leaders}
        with trio.move_on_after(MAX_PAUSE_S) as pause:
            for stage in STAGES:
                for node, edges in (await ask(CutLogs(token, stage))).items():
                    found[node] |= {PartitionId(edge.topic_id, edge.index): edge for edge in edges}
            await ask(ResumeCommits(token))
        if pause.cancelled_caught:
            raise UnavailableError(f"the brokers took more than {MAX_PAUSE_S} s to cut their logs")
        yield _confirmed(Cut(token, await read_metadata(cluster)), before, leaders, found)
    finally:
        with trio.move_on_after(_GOODBYE_S, shield=True), suppress(LogbrokerError):
            await ask(EndCut(token), insists=True)


async def read_metadata(cluster: Cluster) -> Metadata:
    return await answer_to(ReadMetadata(), cluster.call_any)


def _leaders(metadata: Metadata) -> dict[int, Address]:
    running = {broker.id: Address(broker.host, broker.port) for broker in values_of(metadata.entries, Broker)}
    leaders = {}
    for partition, state in partitions_in(metadata.entries).items():
        if state.leader not in running:
            name = topics_in(metadata.entries)[partition.topic_id].name
            raise UnavailableError(f"topic {name}, partition {partition.number} has no leader")
        leaders[state.leader] = running[state.leader]
    return leaders


def _confirmed(
    cut: Cut, before: Metadata, leaders: dict[int, Address], found: dict[int, dict[PartitionId, Edge]]
) -> Cut:
    entries, known = cut.metadata.entries, topics_in(before.entries)
    cut.topics = topics_in(entries)
    if cut.metadata.cluster_id != before.cluster_id:
        raise UnavailableError("the brokers at --bootstrap are of more than one cluster")
    # A redrive is noted here after its jobs are back, and the queues' own state may have been cut before that.
    redriven = {queue.id: queue.redriven for queue in values_of(before.entries, Queue)}
    if any(queue.redriven != redriven.get(queue.id, ()) for queue in values_of(entries, Queue)):
        raise UnavailableError("dead letters were being sent back during the cut")
    for partition, state in partitions_in(entries).items():
        topic, edge = cut.topics[partition.topic_id], found.get(state.leader, {}).get(partition)
        is_new = topic.id not in known or partition.number >= known[topic.id].partitions
        if edge and edge.leader_epoch == state.leader_epoch:
            cut.edges.setdefault(leaders[state.leader], []).append(edge)
        # A new one was empty, if the only leader that it has ever had did not have it yet.
        elif not (is_new and not topic.internal and state.leader_epoch == 0 and state.leader in found):
            raise UnavailableError(f"topic {topic.name}, partition {partition.number} is offline or changing leader")
    return cut


async def _ask_each(
    cluster: Cluster, brokers: dict[int, Address], call: OwnCall[T], insists: bool = False
) -> dict[int, T]:
    """All at once. Unless it `insists`, it stops waiting for the others at the first error."""
    answers: dict[int, T] = {}
    errors: list[LogbrokerError] = []

    async def ask(node: int) -> None:
        try:
            answers[node] = await answer_to(call, partial(cluster.call, brokers[node]))
        except LogbrokerError as error:
            errors.append(error)
            if not insists:
                nursery.cancel_scope.cancel()

    async with trio.open_nursery() as nursery:
        for node in brokers:
            nursery.start_soon(ask, node)
    if errors:
        raise errors[0]
    return answers
