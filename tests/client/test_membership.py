"""Keeping and losing a place in a group. These run in simulated time, where minutes cost nothing."""

import itertools
import math
from unittest.mock import patch

import pytest
import trio

import logbroker
from logbroker.client import subscription
from logbroker.client.member import Member
from logbroker.server import table
from logbroker.wire.messages.consumer_groups import ConsumerGroupDescribeRequest, ConsumerGroupHeartbeatRequest
from tests.client.steps import committed, drained, fill, take
from tests.simulation.world import simulate, simulated

PROTOCOLS = pytest.mark.parametrize("protocol", ["consumer", "classic"])


@PROTOCOLS
@simulated(seeds=1, brokers=1)
async def test_a_slow_handler_keeps_its_place(world, protocol):
    async with world.client() as lb:
        await fill(lb, "t", range(2))
        async with lb.consumer("t", group="g", protocol=protocol, session_timeout=6, rebalance_timeout=20) as consumer:
            assert await take(consumer, 1) == [0]
            members = (await lb.describe_group("g")).members
            await trio.sleep(70)
            assert (await lb.describe_group("g")).members == members
            assert await take(consumer, 1) == [1]


@PROTOCOLS
@simulated(seeds=2, brokers=1)
async def test_a_member_that_was_cut_off_cannot_commit_and_then_joins_again(world, protocol):
    options = {"group": "g", "protocol": protocol, "session_timeout": 6}
    async with world.client("near") as near, world.client("far", 120) as far:
        await fill(near, "t", range(5))
        async with far.consumer("t", **options) as consumer:
            assert await take(consumer, 1) == [0]
            world.cut(["far"], [world[1].host])
            with trio.fail_after(10):
                assert await drained(near.consumer, "t", **options) == [0, 1, 2, 3, 4]
            world.heal()
            with pytest.raises(logbroker.BrokerError, match="moved on before this member could commit"):
                await consumer.commit()
            assert await committed(near, "g") == [5]
            await trio.sleep(2)
            await fill(near, "t", ["new"])
            assert await take(consumer, 1) == ["new"]


@PROTOCOLS
@simulated(seeds=1, brokers=1)
async def test_a_member_that_was_expelled_while_alone_reads_nothing_twice(world, protocol):
    async with world.client("far", 120) as lb:
        await fill(lb, "t", range(5))
        async with lb.consumer("t", group="g", protocol=protocol, session_timeout=6) as consumer:
            assert await take(consumer, 1) == [0]
            await trio.sleep(1)
            members = (await lb.describe_group("g")).members
            world.cut(["far"], [world[1].host])
            assert await take(consumer, 2) == [1, 2]
            await trio.sleep(10)
            async with world.client("near") as near:
                assert (await near.describe_group("g")).members == [] != members
            world.heal()
            await trio.sleep(40)
            assert await take(consumer, 2) == [3, 4]


@PROTOCOLS
@simulated(seeds=3, brokers=1)
async def test_members_that_do_not_follow_end_only_when_the_group_has_read_everything(world, protocol):
    seen = []

    async def work(delay_s):
        await trio.sleep(delay_s)
        async with lb.consumer("t", group="g", protocol=protocol, follow=False) as consumer:
            async for record in consumer:
                await trio.sleep(world.random.choice([0.1, 0.1, 8]))
                seen.append(record.value)

    async with world.client() as lb:
        await fill(lb, "t", range(40), partitions=5)
        async with trio.open_nursery() as nursery:
            for _ in range(4):
                nursery.start_soon(work, world.random.uniform(0, 20))
    assert sorted(seen) == list(range(40))


@simulated(seeds=1, brokers=1)
async def test_a_member_does_not_wait_out_a_rebalance_whose_broker_lost_power(world):
    options = {"group": "g", "protocol": "classic", "session_timeout": 6}

    async def cut_power_meanwhile():
        await trio.sleep(2)
        await world[1].cut_power()
        world.cut(["slow"], [world[1].host])
        await world[1].start()

    async with world.client("slow") as slow, world.client("late") as late, trio.open_nursery() as nursery:
        await fill(slow, "t", range(2))
        async with slow.consumer("t", **options) as consumer:
            await anext(consumer)  # The rebalance waits for this record.
            nursery.start_soon(cut_power_meanwhile)
            with trio.fail_after(30):
                assert await drained(late.consumer, "t", **options) == [0, 1]


def test_a_broker_without_the_consumer_protocol_gets_the_classic_one():
    async def story(world):
        async with world.client() as lb:
            await fill(lb, "t", range(2))
            async with lb.consumer("t", group="g") as consumer:
                assert await take(consumer, 2) == [0, 1]
                group = await lb.describe_group("g")
            with pytest.raises(logbroker.BrokerError, match="does not take ConsumerGroupHeartbeat"):
                await drained(lb.consumer, "t", group="g", protocol="consumer")
            return group.protocol

    lacking = (ConsumerGroupHeartbeatRequest, ConsumerGroupDescribeRequest)
    with patch.object(table, "ROUTES", [route for route in table.ROUTES if route.request_type not in lacking]):
        assert simulate(0, story, brokers=1) == "classic"


class CancelAtStep(trio.abc.Instrument):
    def __init__(self, scope, steps):
        self._scope, self._left, self._task = scope, steps, trio.lowlevel.current_task()

    def after_task_step(self, task):
        if task is self._task:
            self._left -= 1
            if self._left == 0:
                self._scope.cancel()


@PROTOCOLS
@simulated(seeds=1, brokers=1)
async def test_a_cancellation_at_any_await_loses_and_repeats_nothing(world, protocol):
    async def relay(name, handled, sent):
        options = {"group": name, "protocol": protocol, "follow": False, "session_timeout": 6}
        async with lb.consumer("t", **options) as consumer, lb.producer() as producer:
            async for record in consumer:
                await producer.send("out", name)
                sent.append(name)
                handled.append(record.value)
                if record.value == 1:
                    await consumer.commit()

    async with world.client() as lb:
        await fill(lb, "t", range(4), partitions=2)
        await lb.create_topic("out")
        sent = []
        for steps in itertools.count(1):
            name, handled = f"cancelled at {steps}", []
            with trio.CancelScope() as scope:
                trio.lowlevel.add_instrument(instrument := CancelAtStep(scope, steps))
                await relay(name, handled, sent)
            trio.lowlevel.remove_instrument(instrument)
            await relay(name, handled, sent)
            assert sorted(handled) == [0, 1, 2, 3], name
            if not scope.cancel_called:
                break
        assert steps > 30
        assert await drained(lb.consumer, assign=[("out", 0)]) == sent


@PROTOCOLS
@simulated(seeds=1, brokers=1)
async def test_a_member_whose_group_was_deleted_while_it_was_cut_off_joins_again(world, protocol):
    async with world.client("near") as near, world.client("far", 120) as far:
        await fill(near, "t", range(3))
        async with far.consumer("t", group="g", protocol=protocol, session_timeout=6) as consumer:
            assert await take(consumer, 1) == [0]
            world.cut(["far"], [world[1].host])
            assert await take(consumer, 1) == [1]
            await trio.sleep(10)
            await near.delete_group("g")
            world.heal()
            await trio.sleep(40)
            assert await take(consumer, 3) == [0, 1, 2]


@PROTOCOLS
@simulated(seeds=1, brokers=1)
async def test_a_member_that_does_not_follow_stays_for_the_records_of_one_that_crashed(world, protocol):
    options = {"group": "g", "session_timeout": 6}
    async with world.client("near") as near, world.client("far", 120) as far:
        await fill(near, "t", range(4), partitions=2)
        async with far.consumer("t", protocol="consumer", **options):
            world.cut(["far"], [world[1].host])
            assert sorted(await drained(near.consumer, "t", protocol=protocol, **options)) == [0, 1, 2, 3]
            world.heal()


async def offline_topic(world, lb, name):
    """Makes a topic of which one partition's only broker is down, and returns that machine."""
    await lb.create_topic(name, partitions=3, replicas=1)
    await fill(lb, name, "abc", partitions=3)
    await world[3].kill()
    return world[3]


@PROTOCOLS
@simulated(seeds=1)
async def test_a_new_partition_that_is_offline_does_not_cost_a_member_its_place(world, protocol):
    async with world.client() as lb:
        await fill(lb, "t1", [0])
        with patch.object(subscription, "TOPIC_CHECK_EVERY_S", math.inf):
            async with lb.consumer(pattern="t.*", group="g", protocol=protocol, session_timeout=6) as consumer:
                assert await take(consumer, 1) == [0]
                await consumer.commit()
                machine = await offline_topic(world, lb, "t2")
                subscription.TOPIC_CHECK_EVERY_S = 3
                await trio.sleep(20)
                assert len((await lb.describe_group("g")).members) == 1
                await machine.start()
                assert sorted(await take(consumer, 3)) == ["a", "b", "c"]


@PROTOCOLS
@simulated(seeds=1)
async def test_a_new_partition_that_stays_offline_is_reported(world, protocol):
    async with world.client(timeout_s=20) as lb:
        await lb.create_topic("t1")
        await drained(lb.consumer, "t1", group="g")
        await offline_topic(world, lb, "t2")
        with trio.fail_after(30), pytest.raises(logbroker.UnavailableError, match=r"topic t2.*gave up after 20 s"):
            await drained(lb.consumer, "t2", group="g", protocol=protocol, session_timeout=6)


@PROTOCOLS
@pytest.mark.parametrize("in_hand", [True, False])
@simulated(seeds=1, brokers=1)
async def test_a_seek_during_a_rebalance_moves_the_whole_share(world, protocol, in_hand):
    async def read_another_topic(work_s, task_status=trio.TASK_STATUS_IGNORED):
        async with lb.consumer("other", group="g", protocol=protocol) as other:
            task_status.started()
            async for _ in other:
                await trio.sleep(work_s)

    async with world.client() as lb, trio.open_nursery() as nursery:
        await fill(lb, "t", range(4), partitions=2)
        await fill(lb, "other", [0])
        await nursery.start(read_another_topic, 20)  # A classic rebalance waits for its record.
        async with lb.consumer("t", group="g", protocol=protocol) as consumer:
            await take(consumer, 4)
            if not in_hand:
                await consumer.commit()
            await fill(lb, "other", [1])
            nursery.start_soon(read_another_topic, 0)
            await trio.sleep(2)
            await consumer.seek("earliest")
            with trio.fail_after(60):
                assert sorted([(await anext(consumer)).value for _ in range(4)]) == [0, 1, 2, 3]
        nursery.cancel_scope.cancel()


@PROTOCOLS
@simulated(seeds=1, brokers=1)
async def test_a_seek_passes_over_a_patterns_topic_that_was_just_deleted(world, protocol):
    async with world.client() as lb:
        await fill(lb, "t1", range(2))
        await lb.create_topic("t2")
        async with lb.consumer(pattern="t.*", group="g", protocol=protocol) as consumer:
            assert await take(consumer, 2) == [0, 1]
            await lb.delete_topic("t2")
            await consumer.seek("earliest")
            assert await take(consumer, 2) == [0, 1]


@simulated(seeds=1, brokers=1)
async def test_a_patterns_topic_may_be_deleted_while_the_consumer_starts(world):
    async def delete_first(*arguments):
        await lb.delete_topic("t2")
        await start(*arguments)

    start = Member.start
    async with world.client() as lb:
        await fill(lb, "t1", range(2))
        await lb.create_topic("t2")
        with patch.object(Member, "start", delete_first):
            assert await drained(lb.consumer, pattern="t.*", group="g") == [0, 1]
