"""Clients that have taken every connection."""

from contextlib import AsyncExitStack

import trio

from logbroker.server.admission import connections
from logbroker.wire.messages.configs import IncrementalAlterConfigsRequest as Alter
from tests.replication.stories import create, store, until_identical
from tests.simulation.world import simulated


@simulated(seeds=2)
async def test_a_broker_still_gets_in_and_a_client_does_not(world):
    await create(world)
    await store(world, b"before")
    await world[2].kill()
    await store(world, b"missed")
    async with AsyncExitStack() as stack:
        held = [await stack.enter_async_context(world.wire(world[1])) for _ in range(10)]
        change = Alter([Alter.Resource(4, "1", [Alter.Config("max.connections", 0, "10")])])
        assert (await held[0].call(change)).responses[0].error_code == 0
        refused = await stack.enter_async_context(world.wire(world[1]))
        assert not await refused.is_served()
        began = trio.current_time()
        silent = [await stack.enter_async_context(world.wire(world[1])) for _ in range(connections.SPARE_FOR_PEERS + 1)]
        assert await silent[0].is_hung_up()
        assert trio.current_time() - began < connections.PROOF_TIMEOUT_S
        await world[2].start()
        await until_identical(world)
        assert await silent[-1].is_hung_up()
        assert [await wire.is_served() for wire in held] == [True] * 10
    assert any("max.connections is 10" in line for line in world.journal)
