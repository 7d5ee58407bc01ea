"""Steps that the admin stories share."""

from logbroker.wire.messages.configs import DescribeConfigsRequest, IncrementalAlterConfigsRequest
from logbroker.wire.messages.moves import (
    AlterPartitionReassignmentsRequest,
    ElectLeadersRequest,
    ListPartitionReassignmentsRequest,
)
from tests.replication.stories import create, store

TOPIC, BROKER = 2, 4
PREFERRED, UNCLEAN = 0, 1


async def ask(world, request, node=1):
    async with world.wire(world[node]) as wire:
        return await wire.call(request)


async def reassign(world, replicas, topic="t", node=1, **options):
    request = AlterPartitionReassignmentsRequest(**options)
    request.topics = [request.Topic(topic, [request.Partition(0, replicas)])]
    return (await ask(world, request, node)).responses[0].partitions[0].error_code


async def moving(world):
    reply = await ask(world, ListPartitionReassignmentsRequest())
    return [(p.replicas, p.adding_replicas, p.removing_replicas) for topic in reply.topics for p in topic.partitions]


async def elect(world, kind, node):
    reply = await ask(world, ElectLeadersRequest(kind, [ElectLeadersRequest.Topic("t", [0])]), node)
    return reply.replica_election_results[0].partition_result[0].error_code


async def configure(world, key, value, kind=BROKER, name=""):
    request = IncrementalAlterConfigsRequest()
    request.resources = [request.Resource(kind, name, [request.Config(key, 0, value)])]
    return (await ask(world, request)).responses[0].error_code


async def shown(world, key, kind=BROKER, name="1"):
    reply = await ask(world, DescribeConfigsRequest([DescribeConfigsRequest.Resource(kind, name, [key])]))
    return reply.results[0].configs[0].value


async def in_step(world):
    """Until every running broker's view is the store's."""
    brokers = [machine.broker for machine in world.machines.values() if machine.broker]
    await world.until(
        lambda: all(b.cluster.entries() == {key: world.stored(key) for key in world.store.entries} for b in brokers)
    )


async def lose(world, node):
    await world[node].kill()
    await world.until(lambda: not world.stored(f"brokers/{node}"))
    await in_step(world)


async def leave_only_a_stale_copy(world):
    """Broker 3 runs, with one of topic t's two records."""
    await create(world)
    await store(world, b"kept")
    await lose(world, 3)
    await world.until(lambda: world.state("t").in_sync == (1, 2))
    await store(world, b"lost")
    await world[1].kill()
    await lose(world, 2)
    await world[3].start()


def layout(world, topic):
    return [world.state(topic, index).replicas for index in range(world.topic(topic).partitions)]
