"""The lag of consumer groups, on simulated brokers."""

import pytest
import trio

from logbroker import BrokerError
from logbroker.coordinators.lag.peer_calls import FindReaders
from logbroker.coordinators.runtime import partition_for
from logbroker.wire.errors import ErrorCode
from logbroker.wire.lag_calls import MeasureLag
from logbroker.wire.topic_names import GROUPS_TOPIC
from tests.lag.steps import about, fill, lag_of, settled_lag
from tests.simulation.world import simulated


def coordinator_of(world, group):
    return world.leader_of(GROUPS_TOPIC, partition_for(group, world.topic(GROUPS_TOPIC).partitions))


@simulated(brokers=1, seeds=1)
async def test_a_group_falls_behind_drains_rests_and_stalls(world):
    async with world.client() as lb:
        await lb.create_topic("t")
        offset = 0

        async def play(seconds, into, out):
            nonlocal offset
            for second in range(1, seconds + 1):
                with trio.move_on_after(1):
                    await fill(lb, into)
                    if second % 5 == 0:
                        await lb.reset_group("g", offset := offset + 5 * out, topic="t")
                    await trio.sleep_forever()
            return await lag_of(lb)

        await lb.reset_group("g", 0, topic="t")
        lag = await play(30, into=50, out=20)
        assert (lag.state, lag.depth, lag.eta_s) == ("falling-behind", 900, None)
        assert (lag.age_s, lag.in_per_s, lag.out_per_s) == about(18, 50, 20)
        lag = await play(20, into=5, out=20)
        assert (lag.state, lag.depth) == ("draining", 600)
        assert (lag.age_s, lag.in_per_s, lag.out_per_s, lag.eta_s) == about(30, 5, 20, 40)
        await play(30, into=0, out=20)
        lag = await play(100, into=0, out=0)
        assert (lag.state, lag.depth, lag.age_s, lag.in_per_s, lag.out_per_s) == ("idle", 0, 0, 0, 0)
        lag = await play(1, into=1, out=0)
        assert (lag.state, lag.in_per_s) == ("keeping-up", 0.1)
        assert (await play(65, into=0, out=0)).state == "stalled"


@simulated(brokers=1, seeds=1)
async def test_a_healthy_consumer_never_flaps(world):
    async with world.client() as lb, trio.open_nursery() as nursery:
        await lb.create_topic("t", partitions=2)

        async def consume():
            async with lb.consumer("t", group="g") as consumer:
                async for _ in consumer:
                    pass

        nursery.start_soon(consume)
        await trio.sleep(5)
        for step in range(100):
            await fill(lb, 7, partition=step % 2)
            await trio.sleep(0.7)
            lag = await lag_of(lb)
            assert (lag.state, lag.members) == ("keeping-up", 1)
        assert (lag.in_per_s, lag.out_per_s) == about(10, 10)
        nursery.cancel_scope.cancel()


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
@simulated(brokers=1, seeds=1)
async def test_a_partition_that_was_never_committed_counts(world, protocol):
    async with world.client() as lb:
        await lb.create_topic("t", partitions=2)
        await fill(lb, 5, partition=1)
        await trio.sleep(100)
        async with lb.consumer("t", group="g", protocol=protocol) as consumer:
            await anext(consumer)
            assert ((lag := await lag_of(lb)).depth, lag.state) == (5, "falling-behind")
            await trio.sleep(70)
            assert (await lag_of(lb)).state == "stalled"
            await consumer.next_batch()
            await consumer.commit()
        before = (await lag_of(lb)).depth
        await lb.grow_topic("t", 3)
        await fill(lb, 4, partition=2)
        assert ((lag := await lag_of(lb)).depth, lag.members) == (before + 4, 0)


@simulated(brokers=1, seeds=1)
async def test_a_group_that_picks_partitions_answers_only_for_those(world):
    async with world.client() as lb:
        await lb.create_topic("t", partitions=2)
        await fill(lb, 3, partition=0)
        await fill(lb, 5, partition=1)
        await lb.reset_group("g", 0, topic="t", partition=0)
        assert (await lag_of(lb)).depth == 3


@simulated(brokers=1, seeds=1)
async def test_age_goes_by_arrival_and_event_age_by_the_record_itself(world):
    async with world.client() as lb:
        await lb.create_topic("t")
        async with lb.producer() as producer:
            for hours in (1, 3, 2):
                await producer.send("t", b"", timestamp=world.now_ms() - hours * 3_600_000)
        await lb.reset_group("g", 1, topic="t")
        await trio.sleep(10)
        lag = await lag_of(lb)
        assert (lag.age_s, lag.event_age_s - 3 * 3600) == about(10, 10)


@pytest.mark.parametrize("fault", ["stop", "kill", "cut_power"])
@simulated(seeds=1)
async def test_the_figures_outlive_the_leader_and_the_coordinator(world, fault):
    async with world.client() as lb:
        await lb.create_topic("t")
        await fill(lb, 100)
        began_s = trio.current_time()
        await lb.reset_group("g", 10, topic="t")
        await lb.trim_topic("t", 25)
        await lb.reset_group("g", 30, topic="t")
        await trio.sleep(60)
        for find in (lambda: world.leader_of("t"), lambda: coordinator_of(world, "g")):
            await getattr(machine := find(), fault)()
            lag = await settled_lag(lb)
            assert (lag.state, lag.depth, lag.lost) == ("stalled", 70, 15)
            assert lag.age_s == pytest.approx(trio.current_time() - began_s, abs=1.5)
            await machine.start()
            await world.until(world.is_healthy)


@simulated(brokers=1, seeds=1)
async def test_the_rates_outlive_a_restart(world):
    async with world.client() as lb:
        await lb.create_topic("t")
        for second in range(21):
            await trio.sleep(1)
            await fill(lb, 50)
            await lb.reset_group("g", 20 * second, topic="t")
        await world[1].stop()
        await world[1].start()
        lag = await settled_lag(lb)
        assert (lag.in_per_s, lag.out_per_s) == about(50, 20)


@pytest.mark.parametrize("settings", [{}, {"segment.ms": 3000}])
@simulated(brokers=1, seeds=1)
async def test_an_old_burst_is_not_in_the_rate_and_a_new_one_is(world, settings):
    async with world.client() as lb:
        await lb.create_topic("t", settings=settings)
        await lb.reset_group("g", 0, topic="t")
        for count, pause_s in ((500, 30), (20, 4), (10, 1)):
            await fill(lb, count)
            await trio.sleep(pause_s)
        assert (await lag_of(lb)).in_per_s == 3
        await world[1].stop()  # Now only the index can tell.
        await world[1].start()
        assert (await settled_lag(lb)).in_per_s == 3


@simulated(brokers=1, seeds=1)
async def test_what_retention_took_stays_counted_until_the_topic_is_deleted(world):
    async with world.client() as lb:
        await lb.create_topic("t", settings={"retention.ms": 5000})
        await fill(lb, 50)
        await lb.reset_group("g", 20, topic="t")
        await trio.sleep(30)
        await fill(lb, 1)
        assert [change.new for change in await lb.reset_group("g", "earliest")] == [50]
        assert ((lag := await lag_of(lb)).depth, lag.lost) == (1, 30)
        await lb.delete_topic("t")
        assert await lb.lag() == []
        await lb.create_topic("t")
        assert await lb.lag("g") == []


@simulated(seeds=1)
async def test_a_trim_reaches_a_coordinator_that_was_away(world):
    async with world.client() as lb:
        await lb.create_topic("t", replicas=1)
        await fill(lb, 50)
        await lb.reset_group("g", 20, topic="t")
        group = next(name for name in "abcdefgh" if coordinator_of(world, name) is not world.leader_of("t"))
        await lb.reset_group(group, 20, topic="t")
        await coordinator_of(world, group).kill()
        await lb.trim_topic("t", 45)
        await trio.sleep(15)
        await lb.reset_group(group, "latest", topic="t")
        assert (await lag_of(lb, group)).lost == 25


@simulated(seeds=1)
async def test_what_no_broker_can_answer_is_said(world):
    async with world.client() as lb:
        await lb.create_topic("t", partitions=3, replicas=1)
        await lb.reset_group("g", 0, topic="t")
        await lb.create_queue("q", topics="t")
        await world.leader_of("t", 1).stop()
        assert [(lag.state, lag.unavailable) for lag in await lb.lag()] == [("stalled", [1])] * 2
        await world.leader_of("t", 0).kill()
        world.cut([machine.host for machine in world.machines.values()], ["store"])
        with pytest.raises(BrokerError, match="lag is unknown") as caught:
            await lb.lag()
        assert caught.value.code == ErrorCode.COORDINATOR_NOT_AVAILABLE


@simulated(brokers=1, seeds=1)
async def test_callers_share_a_round_and_nothing_is_asked_unbidden(world):
    async with world.client() as lb:
        await lb.create_topic("t")
        await lb.reset_group("g", 0, topic="t")
        switchboard, rounds = world[1].broker.queues._switchboard, []
        find = switchboard.answers[FindReaders]
        switchboard.answers[FindReaders] = lambda call: rounds.append(call) or find(call)
        await trio.sleep(120)
        assert not rounds
        async with trio.open_nursery() as nursery:
            for _ in range(50):
                nursery.start_soon(switchboard.answer, MeasureLag())
        assert len(rounds) <= 2
        with pytest.raises(BrokerError, match="no group or queue 'nobody'"):
            await lb.lag("nobody")


@simulated(brokers=1, seeds=1)
async def test_a_dead_reader_behind_drop_oldest_is_stalled_though_what_is_left_is_young(world):
    async with world.client() as lb:
        await lb.create_topic("t", settings={"lb.backlog.max.records": 20, "lb.backlog.policy": "drop-oldest"})
        await lb.reset_group("g", 0, topic="t")
        await lb.create_queue("q", topics="t")
        for _ in range(35):
            await fill(lb, 10)
            await trio.sleep(2)
        for lag in await lag_of(lb, "g"), await lag_of(lb, "q"):
            assert (lag.state, lag.depth + lag.lost) == ("stalled", 350)
            assert lag.age_s < 10
