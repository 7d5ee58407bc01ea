"""What one queue costs does not grow with the number of others."""

import trio

from logbroker.client.queues import admin, dead
from logbroker.coordinators.queues import service
from logbroker.coordinators.queues.dispatch import Dispatcher
from logbroker.wire.jobs import Verdict
from tests.queues.steps import put, worker
from tests.simulation.world import simulated


@simulated(brokers=1, seeds=1)
async def test_another_queue_wakes_no_idle_one_and_is_served(world, monkeypatch):
    real, woken = Dispatcher.serve, set()

    async def serve(dispatcher):
        woken.add(dispatcher)
        await real(dispatcher)

    monkeypatch.setattr(service, "_MANY_QUEUES", 2)
    async with world.client() as lb:
        for number in range(4):
            await lb.create_queue(f"idle-{number}")
        await trio.sleep(10)
        monkeypatch.setattr(Dispatcher, "serve", serve)
        await lb.create_queue("q", topics="t")
        await put(world, b"job", topic="t")
        async with worker(world) as hand:
            assert len(await hand.take(wait_s=5)) == 1
    assert len(woken) == 1


@simulated(brokers=1, seeds=1)
async def test_a_list_of_queues_looks_at_their_dead_letters_together(world, monkeypatch):
    real, looks = dead.whole_spans, []

    async def whole_spans(cluster, partitions):
        looks.append(len({each.topic for each in partitions}))
        return await real(cluster, partitions)

    monkeypatch.setattr(admin, "_LOOKED_AT_TOGETHER", 3)
    monkeypatch.setattr(dead, "whole_spans", whole_spans)
    async with world.client() as lb:
        for name in "abqz":
            await lb.create_queue(name, topics="t")
        await put(world, b"job", topic="t")
        async with worker(world) as hand:
            await hand.settle(await hand.take(wait_s=5), Verdict.REJECT)
        await trio.sleep(5)
        assert {info.name: info.dead for info in await lb.list_queues()} == {"a": 0, "b": 0, "q": 1, "z": 0}
    assert looks == [3, 1]
