"""The steps that the tests of the client's queues share."""

from contextlib import asynccontextmanager
from functools import partial

import trio

from logbroker.client.background import plain_nursery


@asynccontextmanager
async def working(queue, handler, **options):
    """Leaving the block cancels the work, and waits for it to end."""
    async with plain_nursery() as nursery:
        nursery.start_soon(partial(queue.work, handler, **options))
        yield
        nursery.cancel_scope.cancel()


async def worked(queue, **options):
    """Accepts all the jobs there are, and returns them."""
    jobs = []

    async def note(job):
        jobs.append(job)

    with trio.fail_after(60):
        await queue.work(note, until_empty=True, **options)
    return jobs


async def put_all(queue, values, **options):
    return [await queue.put(value, **options) for value in values]


async def letters(queue, **options):
    return [letter async for letter in queue.dead(**options)]


async def counts(lb, name):
    info = await lb.describe_queue(name)
    return info.waiting, info.delayed, info.running, info.dead
