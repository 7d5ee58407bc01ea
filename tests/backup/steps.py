"""Backing up, restoring, and doing something at an exact step of a backup."""

from contextlib import asynccontextmanager

import trio

import logbroker
from logbroker.backup.layout import PrivateDisk
from logbroker.backup.restoring import restore
from logbroker.backup.taking import take_backup
from logbroker.client.client import cluster_of
from logbroker.wire.own import OwnRequest, read_body
from tests.support.local import local_broker


class LoopDisk(PrivateDisk):
    """Real files with no threads, which a simulation's clock would not wait for."""

    async def offload(self, work):
        await trio.sleep(0.001)
        return work()


@asynccontextmanager
async def serving(data_dir, timeout=60, **options):
    """A client of a broker on that folder, which it has as `.broker`."""
    async with (
        local_broker(data_dir, **options) as broker,
        logbroker.connect(str(broker.listening), timeout=timeout) as lb,
    ):
        lb.broker = broker
        yield lb


@asynccontextmanager
async def restored(backup, name="restored", **clock):
    await restore(backup, backup.with_name(name), **clock)
    async with serving(backup.with_name(name), **clock) as lb:
        yield lb


async def back_up(lb, path, disk=None, before=None):
    """`before` is `(call_type, matches, action)`: the action runs once, just ahead of the first call that matches."""
    cluster = cluster_of(lb)
    send, pending = cluster.call, [before] if before else []

    async def call(address, request, wait_s=0):
        is_named = pending and isinstance(request, OwnRequest) and request.name == before[0].name
        if is_named and before[1](read_body(request.body, before[0])):
            await pending.pop()[2]()
        return await send(address, request, wait_s)

    cluster.call = call
    try:
        taken = await take_backup(cluster, path, disk)
    finally:
        cluster.call = send
    assert not pending
    return taken


async def write(lb, topic, *values, each_alone=False, **options):
    async with lb.producer() as producer:
        for value in values:
            await producer.send(topic, value, **options)
            if each_alone:
                await producer.flush()


async def read(lb, topic, **options):
    async with lb.replay(topic, **options) as records:
        return sorted([record async for record in records], key=lambda record: (record.partition, record.offset))


async def values(lb, topic):
    return [record.value for record in await read(lb, topic)]


def log_of(lb, topic, index=0):
    return lb.broker.replicas.leader(lb.broker.cluster.topic(topic), index).log


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
