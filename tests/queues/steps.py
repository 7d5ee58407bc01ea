"""A worker that makes the broker's own calls by hand, for stories in the simulated cluster."""

from contextlib import asynccontextmanager
from typing import NamedTuple

import trio

from logbroker.wire import queue_calls as calls
from logbroker.wire.batch import read_records, split_batches
from logbroker.wire.jobs import Verdict
from tests.client.steps import replayed


class Job(NamedTuple):
    topic: str
    topic_id: bytes
    partition: int
    offset: int
    attempt: int
    key: bytes | None
    value: bytes | None
    headers: dict


async def ask(wire, call):
    return call.result(await wire.call(call.request(), 0))


async def admin(world, call, machine=None):
    async with world.wire(machine or next(each for each in world.machines.values() if each.broker)) as wire:
        return await ask(wire, call)


async def create(world, settings=(), lanes=(), name="q"):
    spec = await admin(
        world, calls.CreateQueue(name, list(lanes), {key: str(value) for key, value in dict(settings).items()})
    )
    await trio.sleep(0.2)  # For the other brokers to hear of it.
    return spec


async def put(world, *values, topic="q", **options):
    async with world.client() as lb, lb.producer() as producer:
        for value in values:
            await producer.send(topic, value, **options)


async def counts(world, name="q"):
    """Waiting, delayed and running."""
    load = await admin(world, calls.MeasureQueue(name))
    assert not load.unavailable
    return tuple(sum(getattr(each, state) for each in load.partitions) for state in ("waiting", "delayed", "running"))


async def dead_letters(world, topic="q.dead"):
    async with world.client() as lb:
        return await replayed(lb, topic)


class HandWorker:
    def __init__(self, wire, name, queue):
        self._wire, self._name, self._queue = wire, name, queue

    async def take(self, max_jobs=100, wait_s=1):
        call = calls.TakeJobs(self._queue, self._name, max_jobs, int(wait_s * 1000))
        response = await self._wire.call(call.request(), 0)
        jobs = []
        for handout, data in zip(call.result(response).handouts, response.batches, strict=True):
            attempts = {
                offset: attempt for first, last, attempt in handout.attempts for offset in range(first, last + 1)
            }
            records = [record for each in split_batches(data) for record in read_records(*each)]
            assert [record[0] for record in records] == list(attempts)
            origin = handout.topic, handout.topic_id, handout.partition
            jobs += [
                Job(*origin, at, attempts[at], key, value, dict(headers)) for at, _, key, value, headers in records
            ]
        return jobs

    async def values(self, max_jobs=100, wait_s=1):
        """Takes jobs and accepts them."""
        jobs = await self.take(max_jobs, wait_s)
        assert await self.settle(jobs) == [0] * len(jobs)
        return [job.value for job in jobs]

    async def settle(self, jobs, verdict=Verdict.ACCEPT, error=""):
        entries = [(j.topic_id, j.partition, calls.Acknowledgement(j.offset, j.offset, verdict, error)) for j in jobs]
        return await ask(self._wire, calls.SettleJobs(self._queue, self._name, entries))


@asynccontextmanager
async def worker(world, name="w", machine=None, queue="q"):
    async with world.wire(machine or world[1], name) as wire:
        yield HandWorker(wire, name, queue)
