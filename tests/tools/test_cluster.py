"""`lb cluster` on a single broker, and its waiting and wording on a simulated cluster."""

import json

import pytest

from logbroker.tools import cluster
from logbroker.tools.failure import Failure
from tests.admin.steps import leave_only_a_stale_copy, lose, reassign
from tests.replication.stories import create
from tests.simulation.world import simulated


def test_a_single_broker_is_a_healthy_cluster(lb):
    status = json.loads(lb("cluster", "status", "--json").stdout)
    assert (status["offline"], [broker["address"] for broker in status["brokers"]]) == ([], [lb.bootstrap])
    assert lb("cluster", "rebalance").stdout == "Nothing needs to move.\n"
    assert "no other broker" in lb("cluster", "drain", 1, status=1).stderr
    assert "not a size" in lb("cluster", "drain", 1, "--rate", "fast", status=2).stderr


@simulated(seeds=1)
async def test_an_offline_partition_comes_first_with_its_reason(world, capsys):
    await leave_only_a_stale_copy(world)
    async with world.client() as lb:
        await lb.elect_stale("t", 0, dry_run=True)
        cluster.print_status(await lb.cluster_status())
    title, _, row, *_, last = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert title == "Offline: 1 partition"
    assert row == "t 0 1,2,3 1,2 3@1 no replica with every committed record is running"
    assert last == "3 broker3:9092 - running 1 0"


@simulated(seeds=1)
async def test_waiting_ends_when_a_move_is_blocked_or_done(world):
    await create(world, replicas=(1, 2))
    await lose(world, 3)
    assert await reassign(world, [1, 3]) == 0
    async with world.client() as lb:
        with pytest.raises(Failure, match="partition 0 cannot move: broker 3 is down"):
            await cluster.await_moves(lb, "2s", lambda _: True)
        world[3].launch()
        await cluster.await_moves(lb, "60s", lambda _: True)
    assert world.state("t").replicas == (1, 3)
