"""The wait for a topic's next record, which all its readers share."""

import trio

from logbroker.client.errors import BrokerError
from logbroker.tools.http.watching import Watch
from logbroker.wire.errors import ErrorCode
from tests.simulation.world import simulated


@simulated(seeds=1, brokers=3)
async def test_it_outlives_leaders_that_fail_in_the_same_instant(world, monkeypatch):
    asked, cut = set(), trio.Event()

    async def fail_together(leader, *_):
        asked.add(leader)
        if len(asked) == 3:
            cut.set()
        await cut.wait()
        raise BrokerError(ErrorCode.SASL_AUTHENTICATION_FAILED, "the user was removed")

    async with world.client() as lb:
        await lb.create_topic("t", partitions=3)
        monkeypatch.setattr(lb._cluster, "call_leader", fail_together)
        watch = Watch(lb._cluster, "t")
        with trio.fail_after(30):
            await watch.run(is_over=cut.is_set)
        assert watch._troubles == 1
