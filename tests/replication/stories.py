"""Steps that the replication stories share. Their topic is "t", with partition 0 on brokers 1, 2 and 3."""

import trio

from logbroker.metadata.model import BrokerSettings, partition_key, settings_key
from logbroker.replication import rules
from logbroker.wire.errors import ErrorCode
from logbroker.wire.messages.topics import CreateTopicsRequest
from tests.support.local import batch_of, create_request, produce_request

EAGER = {"cleanup.policy": "compact", "max.compaction.lag.ms": "500", "delete.retention.ms": "0"}


async def create(world, settings=None, replicas=(1, 2, 3), partitions=1, name="t"):
    request = create_request(name, -1, settings)
    request.topics[0].assignments = [CreateTopicsRequest.Assignment(n, list(replicas)) for n in range(partitions)]
    async with world.wire(world[replicas[0]]) as wire:
        assert (await wire.call(request)).topics[0].error_code == ErrorCode.NONE
    await world.until(world.is_healthy)


async def produce(world, machine, value, acks=-1, timeout_ms=30_000, **producer):
    request = produce_request("t", batch_of(value, timestamp=1, **producer), acks=acks)
    request.timeout_ms = timeout_ms
    async with world.wire(machine) as wire:
        return await wire.produced(await wire.send(request))


async def store(world, *values, **producer):
    """Writes each value to whoever leads, until it is acknowledged. Returns the last one's offset."""
    for value in values:
        with trio.fail_after(60):
            while True:
                answer = await produce(world, await world.until(lambda: world.leader_of("t")), value, **producer)
                if answer.error_code == ErrorCode.NONE:
                    break
                assert answer.error_code in (ErrorCode.NOT_LEADER_OR_FOLLOWER, ErrorCode.NOT_ENOUGH_REPLICAS), answer
                await trio.sleep(0.02)
    return answer.base_offset


async def next_leader(world, old, topic="t"):
    return await world.until(lambda: (leader := world.leader_of(topic)) is not old and leader)


async def until_identical(world, nodes=(1, 2, 3)):
    await world.until(
        lambda: world.is_healthy() and all(world[n].segments("t") == world[nodes[0]].segments("t") for n in nodes)
    )


async def readable(world):
    async with world.wire(await world.until(lambda: world.leader_of("t"))) as wire:
        await trio.sleep(0.1)
        return await wire.values("t")


async def move(world, target):
    cluster, topic_id = world[4].broker.cluster, world.topic("t").id
    await cluster.change_each(
        {partition_key(topic_id, 0): lambda: rules.begin_move(cluster.partition(topic_id, 0), target)}
    )


async def limit_rate(world, bytes_per_s):
    limit = BrokerSettings({"leader.replication.throttled.rate": str(bytes_per_s)})
    await world[4].broker.cluster.change(lambda: {settings_key(None): limit})


def damage(machine, segment=0, at=100):
    inode = [inode for inode in machine.disk.files(".log").values() if inode.cached][segment]
    inode.cached[at] ^= 1
    inode.durable[at] ^= 1
