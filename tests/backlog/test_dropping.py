"""`drop-oldest` deletes people's data, so it must take no more than the limit asks for."""

from contextlib import suppress

import pytest
import trio

import logbroker
from logbroker.wire.batch import build_batch
from logbroker.wire.compression import Codec
from logbroker.wire.messages.configs import IncrementalAlterConfigsRequest as Alter
from tests.backlog.steps import POLICY, RECORDS, create, describe, spans, until_held, write
from tests.simulation.world import simulated

story = simulated(brokers=1, seeds=1)


async def values(lb):
    async with lb.replay("t") as records:
        return [record.value async for record in records]


@pytest.mark.parametrize("slow_node", [1, 2])
@simulated(brokers=2, seeds=1)
async def test_a_trim_that_outlasts_its_call_costs_no_other_partition_its_records(world, slow_node):
    async with world.client() as lb:
        await lb.create_topic("t", partitions=2, replicas=1, settings={RECORDS: 30, POLICY: "drop-oldest"})
    await trio.sleep(0.2)
    async with trio.open_nursery() as nursery:
        for partition, count in enumerate((60, 30)):
            nursery.start_soon(write, world, count, partition)
    world[slow_node].disk.hold()
    await trio.sleep(14)
    world[slow_node].disk.resume()
    await trio.sleep(10)
    held = sum(end - start for start, end in await spans(world))
    assert (held, (await describe(world)).dropped) == (30, 60)


@pytest.mark.parametrize("commits", [True, False])
@story
async def test_a_transaction_pushes_records_out_only_once_it_commits(world, commits):
    await create(world, {RECORDS: 3, POLICY: "drop-oldest"})
    async with world.client() as lb, lb.producer(transaction_timeout="5m") as producer:
        for value in "abc":
            await producer.send("t", value)
        with suppress(ZeroDivisionError):
            async with producer.transaction():
                for value in "de":
                    await (await producer.send("t", value)).wait()
                await trio.sleep(45)
                assert await values(lb) == list("abc")
                if not commits:
                    raise ZeroDivisionError
        await trio.sleep(2)
        assert (await values(lb), (await describe(world)).dropped) == (
            (list("cde"), 2) if commits else (list("abc"), 0)
        )


@story
async def test_nothing_is_dropped_uncounted_from_an_open_transaction(world):
    await create(world, {RECORDS: 3, POLICY: "drop-oldest"})
    async with world.client() as lb, lb.producer() as producer:
        async with producer.transaction():
            await (await producer.send("t", "first")).wait()
            await write(world, 10)
            await trio.sleep(2)
            assert await spans(world) == [(0, 11)]
        await until_held(world, 4)  # With the marker.
        assert (len(await values(lb)), (await describe(world)).dropped) == (3, 8)


@story
async def test_a_table_is_never_dropped_from(world):
    dropping = {RECORDS: 1, POLICY: "drop-oldest"}
    async with world.client() as lb, world.wire(world[1]) as wire:
        with pytest.raises(logbroker.BrokerError, match="would delete keys' only values"):
            await lb.create_topic("t", settings=dropping | {"cleanup.policy": "compact"})
        await lb.create_topic("t", settings=dropping)
        with pytest.raises(logbroker.BrokerError, match="would delete keys' only values"):
            await lb.configure_topic("t", {"cleanup.policy": "compact"})

        by_default = Alter.Resource(4, "", [Alter.Config("log.cleanup.policy", 0, "compact")])
        assert (await wire.call(Alter([by_default]))).responses[0].error_code == 0
        await wire.produce("t", build_batch([(1, key, b"v", ()) for key in (b"a", b"b", b"c")], Codec.NONE))
        await trio.sleep(2)
        assert await spans(world) == [(0, 3)]

        await lb.configure_topic("t", {"cleanup.policy": "compact,delete"})
        await wire.produce("t", build_batch([(1, b"d", b"v", ())], Codec.NONE))
        await until_held(world, 1)
