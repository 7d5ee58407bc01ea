"""A repaired copy in a cluster: it never costs a whole one a record, and the two never differ unnoticed."""

from pathlib import Path

import pytest
import trio

from logbroker.verify.folder import Verification
from tests.replication.stories import create, damage, readable, store, until_identical
from tests.simulation.world import simulated

VALUES = [b"a" * 500, b"b", b"c"]


def repair(world, machine):
    findings = list(Verification(Path("/data"), True, world.now_ms, machine.disk).check_and_repair())
    assert [(finding.state, finding.first_offset) for finding in findings] == [("repaired", 0)]


async def stop_all(world):
    await create(world)
    await store(world, *VALUES)
    await until_identical(world)
    for node in (1, 2, 3):
        world[node].kill_now()
    for node in (1, 2, 3):
        await world[node].until_down()


@pytest.mark.parametrize("victim", [1, 2], ids=["leader", "follower"])
@simulated(seeds=1)
async def test_a_repaired_copy_waits_for_a_whole_one_and_copies_it(world, victim):
    await stop_all(world)
    damage(world[victim])
    repair(world, world[victim])
    await world[victim].start()
    await trio.sleep(20)
    assert (world.leader_of("t"), victim in world.state("t").candidates) == (None, False)
    for node in {1, 2, 3} - {victim}:
        await world[node].start()
    await until_identical(world)
    assert await readable(world) == world[victim].values("t") == VALUES
    assert len(world[victim].disk.names(Path("/data/set-aside"))) == 2  # One by the repair, and one by the broker.


@simulated(seeds=1)
async def test_if_only_a_repaired_copy_is_left_it_can_be_elected_and_one_that_returns_is_kept_aside(world):
    await stop_all(world)
    damage(world[1])
    repair(world, world[1])
    await world[1].start()
    await world.until(lambda: world[1].broker.cluster.brokers.keys() == {1} and 1 in world.state("t").ends)
    async with world.client() as lb:
        await lb.elect_stale("t", 0)
    whole = world[2].segments("t")
    for node in (2, 3):
        await world[node].start()
    await until_identical(world)
    assert await store(world, b"d") == 3
    assert await readable(world) == [b"b", b"c", b"d"]
    aside = {
        path.name: inode.cached for path, inode in world[2].disk.files(".log").items() if "set-aside" in path.parts
    }
    assert aside == whole


@simulated(seeds=1)
async def test_an_election_prefers_a_stale_copy_that_has_what_the_repaired_one_lost(world):
    await create(world)
    await store(world, *VALUES[:2])
    await until_identical(world)
    await world[3].kill()
    await store(world, VALUES[2])
    await world[2].kill()
    await world[1].kill()
    damage(world[1])
    repair(world, world[1])
    for node in (1, 3):
        await world[node].start()
    await world.until(lambda: world[1].broker.cluster.brokers.keys() == world.state("t").ends.keys() == {1, 3})
    async with world.client() as lb:
        assert (await lb.elect_stale("t", 0, dry_run=True)).leader == 3


@simulated(seeds=1)
async def test_a_sole_replica_leads_again_once_repaired(world):
    await create(world, replicas=(1,))
    await store(world, *VALUES)
    await world[1].kill()
    damage(world[1])
    repair(world, world[1])
    await world[1].start()
    assert await readable(world) == VALUES[1:]


@pytest.mark.parametrize("byte", [15, 100], ids=["epoch", "records"])
@simulated(seeds=1)
async def test_a_follower_is_never_sent_a_new_batch_that_was_damaged_on_the_leader(world, byte):
    await create(world)
    await world[3].kill()
    await store(world, *VALUES)
    whole = world[1].segments("t")
    damage(world[1], at=byte)
    await world[3].start()
    await until_identical(world)
    assert world[3].segments("t") == whole
