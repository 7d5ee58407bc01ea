"""Transactions through whole brokers, with a fault at the moment when it does most harm."""

from contextlib import asynccontextmanager

import pytest
import trio

from logbroker import BrokerError, OffsetOutOfRangeError
from logbroker.coordinators import shard
from logbroker.coordinators.transactions.markers import Markers
from logbroker.coordinators.transactions.service import TransactionCoordinator
from logbroker.coordinators.transactions.transaction import CROWDED_EXPIRY_MS
from logbroker.wire.batch import TRANSACTIONAL
from logbroker.wire.errors import ErrorCode
from logbroker.wire.messages.groups import FindCoordinatorRequest
from logbroker.wire.messages.offsets import OffsetFetchRequest
from logbroker.wire.messages.produce import InitProducerIdRequest
from logbroker.wire.messages.transaction_admin import ListTransactionsRequest
from logbroker.wire.messages.transactions import EndTxnRequest, TxnOffsetCommitRequest
from tests.replication.stories import create, next_leader
from tests.simulation.world import simulated
from tests.support.compacted import log_on
from tests.support.local import batch_of, produce_request

NAME, GROUP = "writer", "readers"
UNSTABLE = ErrorCode.UNSTABLE_OFFSET_COMMIT, -1


class Writer:
    """KIP-890's flow, request by request, each sent once."""

    def __init__(self, world):
        self.world = world

    async def call(self, machine, request, version=None):
        async with self.world.wire(machine) as wire:
            return await wire.call(request, version)

    async def coordinator(self, key=NAME, key_type=1):
        anyone = next(machine for machine in self.world.machines.values() if machine.broker)
        while (found := await self.call(anyone, FindCoordinatorRequest(key, key_type), 3)).error_code:  # noqa: ASYNC110
            await trio.sleep(0.1)
        return self.world[found.node_id]

    async def start(self):
        await self.coordinator(), await self.coordinator(GROUP, 0)
        await self.world.until(self.world.is_healthy)
        await trio.sleep(1)
        reply = await self.call(await self.coordinator(), InitProducerIdRequest(NAME, 600_000))
        assert reply.error_code == 0
        self.identity = reply.producer_id, reply.producer_epoch
        return self

    def request(self, value, topic="t", partition=0):
        producer_id, epoch = self.identity
        batch = batch_of(
            value, timestamp=1, producer_id=producer_id, producer_epoch=epoch, base_sequence=0, flags=TRANSACTIONAL
        )
        request = produce_request(topic, batch, partition)
        request.transactional_id = NAME
        return request

    async def write(self, value, topic="t"):
        reply = await self.call(self.world.leader_of(topic), self.request(value, topic))
        assert reply.responses[0].partition_responses[0].error_code == 0

    async def offer(self, offset):
        kind = TxnOffsetCommitRequest
        request = kind(NAME, GROUP, *self.identity, topics=[kind.Topic("t", partitions=[kind.Partition(0, offset)])])
        return (await self.call(await self.coordinator(GROUP, 0), request, 5)).topics[0].partitions[0].error_code

    async def end(self, commits):
        reply = await self.call(await self.coordinator(), EndTxnRequest(NAME, *self.identity, commits))
        assert reply.error_code == 0
        self.identity = reply.producer_id, reply.producer_epoch

    async def offset(self, require_stable=True):
        request = OffsetFetchRequest(GROUP, [OffsetFetchRequest.Topic("t", [0])], require_stable=require_stable)
        (answer,) = (await self.call(await self.coordinator(GROUP, 0), request, 7)).topics[0].partitions
        return answer.error_code, answer.committed_offset


async def committed_values(world, topic="t"):
    async with world.client() as lb, lb.replay(topic) as records:
        return [record.raw_value async for record in records]


async def restart_all(world):
    for machine in world.machines.values():
        machine.cut_power_now()
    for machine in world.machines.values():
        await machine.until_down()
        machine.launch()
    await world.until(lambda: all(machine.broker for machine in world.machines.values()) and world.is_healthy())
    await trio.sleep(10)


@asynccontextmanager
async def holding_enlistments(world, monkeypatch):
    """The coordinator's answers wait on their way back until the block ends. Yields a list of those that do."""
    enlist, released, held = TransactionCoordinator.enlist, trio.Event(), []

    async def slowly(self, call):
        held.append(serial := await enlist(self, call))
        await released.wait()
        return serial

    with monkeypatch.context() as patch:
        patch.setattr(TransactionCoordinator, "enlist", slowly)
        async with trio.open_nursery() as nursery:
            yield nursery, held
            released.set()


@pytest.mark.parametrize("commits", [True, False])
@pytest.mark.parametrize("fault", ["failover", "power cut"])
@simulated(seeds=1)
async def test_a_decided_transaction_is_finished_by_the_next_coordinator(world, monkeypatch, fault, commits):
    async def deliver_nothing(_, decision):
        return decision

    await create(world)
    writer = await Writer(world).start()
    await writer.write(b"v")
    assert await writer.offer(1) == 0
    with monkeypatch.context() as patch:
        patch.setattr(Markers, "deliver", deliver_nothing)
        await writer.end(commits)
        assert (await committed_values(world), await writer.offset()) == ([], UNSTABLE)
        (await writer.coordinator()).kill_now()
    if fault == "power cut":
        await restart_all(world)
    await trio.sleep(10)
    assert (await committed_values(world), await writer.offset()) == (([b"v"], (0, 1)) if commits else ([], (0, -1)))
    log = log_on(world.leader_of("t"), "t")
    assert (log.transactions.open, log.end_offset) == ({}, 2)


@simulated(brokers=1, seeds=1)
async def test_pending_offsets_are_unstable_through_a_restart_and_until_their_marker(world):
    await create(world, replicas=[1])
    writer = await Writer(world).start()
    assert await writer.offer(3) == 0
    await writer.end(commits=True)
    for commits, after in (False, 3), (True, 5):
        assert await writer.offer(5) == 0
        await restart_all(world)
        assert (await writer.offset(), await writer.offset(require_stable=False)) == (UNSTABLE, (0, 3))
        await writer.end(commits)
        assert await writer.offset() == (0, after)


@simulated(brokers=1, seeds=1)
async def test_offsets_that_their_marker_overtook_are_not_left_pending(world, monkeypatch):
    async def offer():
        assert await writer.offer(5) == ErrorCode.COORDINATOR_LOAD_IN_PROGRESS

    await create(world, replicas=[1])
    writer = await Writer(world).start()
    async with holding_enlistments(world, monkeypatch) as (nursery, held):
        nursery.start_soon(offer)
        await world.until(lambda: held)
        await writer.end(commits=False)
    assert await writer.offset() == (0, -1)


@simulated(seeds=1)
async def test_a_write_to_a_broker_that_took_the_lead_while_it_was_being_enlisted_can_be_retried(world, monkeypatch):
    async def write():
        request = writer.request(b"a", "other")
        request.topic_data += writer.request(b"b").topic_data
        reply = await writer.call(world[2], request)
        codes = [topic.partition_responses[0].error_code for topic in reply.responses]
        assert codes == [ErrorCode.NONE, ErrorCode.NOT_LEADER_OR_FOLLOWER]

    await create(world)
    await create(world, replicas=(2, 3), name="other")
    writer = await Writer(world).start()
    async with holding_enlistments(world, monkeypatch) as (nursery, held):
        nursery.start_soon(write)
        await world.until(lambda: held)
        await world[1].stop()
        assert await next_leader(world, world[1]) is world[2]


@pytest.mark.parametrize("is_made_again", [False, True])
@simulated(brokers=1, seeds=1)
async def test_a_topic_that_is_deleted_does_not_hold_up_the_rest_of_its_transaction(world, is_made_again):
    await create(world, replicas=[1])
    await create(world, replicas=[1], name="kept")
    writer = await Writer(world).start()
    await writer.write(b"lost")
    await writer.write(b"first", "kept")
    assert await writer.offer(1) == 0
    async with world.client() as lb:
        await lb.delete_topic("t")
    if is_made_again:
        await create(world, replicas=[1])
    await writer.end(commits=True)
    await writer.write(b"second", "kept")
    await writer.end(commits=True)
    assert (await committed_values(world, "kept"), await writer.offset()) == ([b"first", b"second"], (0, -1))
    assert not is_made_again or log_on(world[1], "t").end_offset == 0


@simulated(seeds=1)
async def test_a_transaction_can_end_when_every_disk_is_down_to_its_reserve(world):
    await create(world)
    writer = await Writer(world).start()
    await writer.write(b"v" * 1_000_000)
    for machine in world.machines.values():
        machine.disk.capacity = int(machine.disk.used_bytes * 1.04)
        machine.broker.replicas.storage.space._allowance = 0  # As after it has next looked.
    await writer.end(commits=True)
    await trio.sleep(10)
    assert ([len(value) for value in await committed_values(world)], world.is_healthy()) == ([1_000_000], True)


@simulated(brokers=1, seeds=1)
async def test_idle_ids_make_room_for_new_ones_and_the_generated_go_first(world, monkeypatch):
    async def use(name=None):
        async with lb.producer(transactional_id=name) as producer, producer.transaction():
            await producer.send("t", b"v")

    async def names():
        listed = await Writer(world).call(world[1], ListTransactionsRequest())
        return sorted(each.transactional_id for each in listed.transaction_states)

    monkeypatch.setattr(shard, "MAX_MACHINES", 3)
    monkeypatch.setattr("logbroker.coordinators.runtime.partition_for", lambda *_: 0)
    await create(world, replicas=[1])
    async with world.client() as lb:
        for name in "old", None, "recent":
            await use(name)
        with pytest.raises(BrokerError, match="too many transactional ids"):
            await use("early")
    await trio.sleep(CROWDED_EXPIRY_MS / 1000)
    async with world.client() as lb:
        await use("first")
        assert await names() == ["first", "old", "recent"]
        await use("second")
        assert await names() == ["first", "recent", "second"]


@pytest.mark.parametrize("last", ["nothing", "aborted", "committed"])
@simulated(seeds=1)
async def test_a_consumer_that_retention_passed_is_told_only_if_it_missed_a_record(world, last):
    await create(world)
    writer = await Writer(world).start()
    await writer.write(b"read")
    assert await writer.offer(1) == 0  # As Kafka's clients do: the last record's, plus one.
    await writer.end(commits=True)
    async with world.client() as lb:
        for number in range(2):
            if last != "nothing" and number:
                await writer.write(b"last")
                await writer.end(commits=last == "committed")
            await lb.configure_topic("t", {"retention.ms": 1000})
            await world.until(lambda: all(log_on(m, "t").size == 0 for m in world.machines.values()))
        await lb.configure_topic("t", {"retention.ms": -1})
    await restart_all(world)
    await world.leader_of("t").stop()
    async with world.client() as lb, lb.producer() as producer:
        (lag,) = await lb.lag(GROUP)
        assert bool(lag.lost) == (last == "committed")
        for expected in [], [b"next"]:
            async with lb.consumer("t", group=GROUP, transactional=True, follow=False) as consumer:
                if last == "committed":
                    with pytest.raises(OffsetOutOfRangeError):
                        await anext(consumer)
                assert [record.raw_value async for record in consumer] == expected
            await producer.send("t", b"next")
            await producer.flush()
