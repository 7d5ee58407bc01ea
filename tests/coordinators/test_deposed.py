"""A coordinator that was replaced, and does not know it, must say nothing that breaks exactly-once."""

from contextlib import asynccontextmanager

import pytest
import trio

from logbroker.client.client import cluster_of
from logbroker.coordinators.groups import coordinator
from logbroker.coordinators.transactions import service
from logbroker.wire.errors import KafkaError
from logbroker.wire.messages.offsets import OffsetFetchRequest
from logbroker.wire.messages.transaction_admin import DescribeTransactionsRequest
from logbroker.wire.messages.transactions import END_BUMPING_SINCE, EndTxnRequest
from logbroker.wire.topic_names import GROUPS_TOPIC, TRANSACTIONS_TOPIC
from tests.simulation.world import simulated


@pytest.fixture(autouse=True)
def one_coordinator(monkeypatch):
    monkeypatch.setattr(coordinator, "PARTITIONS", 1)
    monkeypatch.setattr(service, "PARTITIONS", 1)


@asynccontextmanager
async def producing(world, is_older=False):
    async with world.client() as client:
        cluster_of(client).keeps_to_older_flow = is_older
        await client.create_topic("t", partitions=1, replicas=3)
        async with client.producer(transactional_id="id") as producer:
            async with producer.transaction():
                await producer.send("t", "first")
            yield client, producer


async def depose(world, topic):
    """Only the host "late" can still reach it."""
    await trio.sleep(1)  # So that it has no write under way, which would tell it.
    old = world.leader_of(topic)
    world.isolate(old)
    world.cut([old.host], ["client"])
    await world.until(lambda: all(world.leader_of(*each) not in (None, old) for each in world.partitions()))
    return old


async def assert_no_answer(world, machine, request, version):
    with trio.move_on_after(30):
        async with world.wire(machine, "late") as wire:
            reply = await wire.call(request, version)
            assert reply.error_code, reply
            assert KafkaError(reply.error_code).retriable, reply


async def identity_of(world):
    async with world.wire(world.leader_of(TRANSACTIONS_TOPIC)) as wire:
        (state,) = (await wire.call(DescribeTransactionsRequest(["id"]))).transaction_states
    return state.producer_id, state.producer_epoch


@simulated(seeds=1)
async def test_it_does_not_take_a_commit_for_a_repeat_of_the_last(world):
    async with producing(world, is_older=True) as (_, producer):
        holder = await identity_of(world)
        old = await depose(world, TRANSACTIONS_TOPIC)
        async with producer.transaction():
            await (await producer.send("t", "second")).wait()
            await assert_no_answer(world, old, EndTxnRequest("id", *holder, True), END_BUMPING_SINCE - 1)


@pytest.mark.parametrize("commits_since", [1, 2])
@simulated(seeds=1)
async def test_it_does_not_refuse_a_commit_that_its_successor_made(world, commits_since):
    """It would say that no transaction is open, or that an epoch which it has not heard of is fenced."""
    async with producing(world) as (_, producer):
        old = await depose(world, TRANSACTIONS_TOPIC)
        for _ in range(commits_since):
            async with producer.transaction():
                await (await producer.send("t", "later")).wait()
                holder = await identity_of(world)
        await assert_no_answer(world, old, EndTxnRequest("id", *holder, True), END_BUMPING_SINCE)


@simulated(seeds=1)
async def test_it_does_not_call_old_offsets_stable(world):
    async with producing(world) as (client, producer):
        async with client.consumer(assign=[("t", 0)], group="g", transactional=True) as consumer:
            await consumer.next_batch()
            old = await depose(world, GROUPS_TOPIC)
            async with producer.transaction(consumer):
                pass
        request = OffsetFetchRequest("g", topics=[OffsetFetchRequest.Topic("t", [0])], require_stable=True)
        await assert_no_answer(world, old, request, 7)
