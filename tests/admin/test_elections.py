import pytest

from logbroker import BrokerError, Election
from logbroker.wire.errors import ErrorCode
from tests.admin.steps import PREFERRED, UNCLEAN, configure, elect, in_step, leave_only_a_stale_copy, lose
from tests.replication.stories import create, next_leader, readable, until_identical
from tests.simulation.world import simulated


@simulated(seeds=2)
async def test_the_preferred_replica_leads_on_request_once_it_can(world):
    await create(world)
    assert await configure(world, "auto.leader.rebalance.enable", "false") == 0
    assert await elect(world, PREFERRED, node=3) == ErrorCode.ELECTION_NOT_NEEDED
    await lose(world, 1)
    await next_leader(world, world[1])
    assert await elect(world, PREFERRED, node=3) == ErrorCode.PREFERRED_LEADER_NOT_AVAILABLE
    assert await elect(world, UNCLEAN, node=3) == ErrorCode.ELECTION_NOT_NEEDED
    await world[1].start()
    await world.until(world.is_healthy)
    await in_step(world)
    assert await elect(world, PREFERRED, node=3) == 0
    assert world.state("t").leader == 1


@simulated(seeds=2)
async def test_an_unclean_election_waits_for_the_copies_to_report(world):
    await leave_only_a_stale_copy(world)
    assert await elect(world, UNCLEAN, node=3) == 0
    await world[1].start()
    await world[2].start()
    await until_identical(world)
    assert await readable(world) == [b"kept"]


@simulated(seeds=1)
async def test_an_offline_partition_says_why_and_what_an_election_would_lose(world):
    await leave_only_a_stale_copy(world)
    async with world.client() as lb:
        assert await lb.elect_stale("t", 0, dry_run=True) == Election(3, end_offset=1, absent=[1, 2])
        (offline,) = (await lb.cluster_status()).offline
        assert (offline.leader, offline.could_lead, offline.stale_ends) == (None, [1, 2], {3: 1})
        assert offline.why_offline == "no replica with every committed record is running"
        assert (await lb.elect_stale("t", 0)).leader == world.state("t").leader == 3
        for asked, words in [
            (("t", 0), "every committed record is running"),
            (("t", 1), "no partition 1"),
            (("x", 0), "exist"),
        ]:
            with pytest.raises(BrokerError, match=words):
                await lb.elect_stale(*asked)


@simulated(seeds=1)
async def test_nobody_is_elected_with_no_copy_running(world):
    await create(world, replicas=(2,))
    await lose(world, 2)
    assert await elect(world, UNCLEAN, node=1) == ErrorCode.ELIGIBLE_LEADERS_NOT_AVAILABLE
