"""A broker, or a store, that is not what the rest of the cluster takes it for."""

from functools import partial

import pytest
import trio

from logbroker.metadata.store import CannotServe
from tests.replication.stories import create, move, store
from tests.simulation.world import Machine, simulate, simulated


async def replace_frozen_broker_3(world):
    await create(world)
    await store(world, b"a")
    old, new = world[3], Machine(world, 3)
    old.freeze()
    await trio.sleep(10)
    new.host, world.machines[3] = "broker3-new", new
    await new.start()
    await world.until(world.is_healthy)
    return old


@simulated()
async def test_a_replaced_process_cannot_vouch_for_its_replacement(world):
    old = await replace_frozen_broker_3(world)
    world.cut([old.host], ["store"])  # So that it does not find out.
    old.thaw()
    for number in range(20):
        await store(world, value := b"%d" % number)
        assert world.state("t").in_sync == (1, 2, 3)
        assert world[3].values("t")[-1] == value
        await trio.sleep(0.5)
    assert b"19" not in old.values("t")


def test_a_replaced_process_stops_when_it_finds_out():
    async def story(world):
        (await replace_frozen_broker_3(world)).thaw()
        await trio.sleep(1)

    with pytest.raises(CannotServe, match="node id 3 has been taken over"):
        simulate(0, story)


def test_a_restored_store_is_noticed_whatever_its_revision_and_deletes_nothing():
    async def story(world, seen):
        await create(world, replicas=(1, 2))
        await store(world, b"only copy")
        snapshot = {key: entry for key, entry in world.store.entries.items() if not key.startswith("brokers/")}
        await move(world, (3, 4))
        await world.until(lambda: world.state("t").replicas == (3, 4))
        for machine in world.machines.values():
            await machine.stop()
        world.store.entries, world.store.holders = snapshot, dict.fromkeys(snapshot)
        seen.append(world[3])
        await world[3].start()

    with pytest.raises(CannotServe, match="etcd has gone back"):
        simulate(0, partial(story, seen=(seen := [])), brokers=4)
    assert seen[0].values("t") == [b"only copy"]
