"""Share groups where one real Kafka cannot be the model: over several brokers, beside our own calls, and at limits."""

import pytest
import trio

from logbroker.coordinators.runtime import partition_for
from logbroker.server.handlers.share_sessions import MAX_SESSION_PARTITIONS
from logbroker.server.handlers.share_verdicts import MAX_VERDICTS
from logbroker.wire import queue_calls as calls
from logbroker.wire.errors import ErrorCode as E
from logbroker.wire.errors import KafkaError
from logbroker.wire.jobs import Verdict
from logbroker.wire.messages.configs import IncrementalAlterConfigsRequest as Amend
from logbroker.wire.messages.groups import DeleteGroupsRequest, FindCoordinatorRequest, ListGroupsRequest
from logbroker.wire.messages.offsets import OffsetCommitRequest
from logbroker.wire.messages.share_fetch import AcknowledgementBatch, ShareFetchRequest, SharePartition, ShareTopic
from logbroker.wire.messages.share_groups import ShareGroupDescribeRequest, ShareGroupHeartbeatRequest
from logbroker.wire.messages.share_offsets import AlterShareGroupOffsetsRequest as Alter
from logbroker.wire.messages.share_offsets import DescribeShareGroupOffsetsRequest as Offsets
from logbroker.wire.topic_names import GROUPS_TOPIC
from tests.queues.steps import admin, counts, create, put, worker
from tests.replication.stories import next_leader
from tests.simulation.world import simulated
from tests.support.local import values_in


async def call(world, machine, request, version=None):
    async with world.wire(machine) as wire:
        return await wire.call(request, version)


async def coordinator(world, name="q"):
    await call(world, world[1], FindCoordinatorRequest(name), 3)
    await trio.sleep(2)  # For every broker to load its groups.
    return world.leader_of(GROUPS_TOPIC, partition_for(name, world.topic(GROUPS_TOPIC).partitions))


async def listed(world):
    replies = [await call(world, machine, ListGroupsRequest()) for machine in world.machines.values()]
    return sorted((group.group_id, group.group_type) for reply in replies for group in reply.groups)


async def commit(world, name):
    topics = [OffsetCommitRequest.Topic("q", partitions=[OffsetCommitRequest.Partition(0, 1)])]
    reply = await call(world, await coordinator(world, name), OffsetCommitRequest(name, -1, topics=topics), 9)
    return reply.topics[0].partitions[0].error_code


def fetching(world, epoch, *batches, queue="q", indexes=(0,)):
    topics = [ShareTopic(world.topic("q").id, [SharePartition(index, list(batches)) for index in indexes])]
    return ShareFetchRequest(queue, "m", epoch, max_wait_ms=10_000, max_records=10, topics=topics)


@simulated(seeds=1)
async def test_a_queue_with_only_our_own_workers_is_listed_once_and_described(world):
    await create(world)
    assert await listed(world) == [("q", "share")]
    home = await coordinator(world)
    assert await listed(world) == [("q", "share")]
    async with worker(world, "ours", world.leader_of("q")) as ours:
        await ours.take()
        (group,) = (await call(world, home, ShareGroupDescribeRequest(["q"]))).groups
        assert (group.group_state, [member.member_id for member in group.members]) == ("Stable", ["ours"])
        assert (await call(world, home, Alter("q"))).error_code == E.NON_EMPTY_GROUP
        assert (await call(world, home, DeleteGroupsRequest(["q"]))).results[0].error_code == E.NON_EMPTY_GROUP


@simulated(seeds=1)
async def test_only_the_coordinator_makes_or_deletes_a_queue(world):
    home = await coordinator(world)
    other = next(machine for machine in world.machines.values() if machine is not home)
    joining = ShareGroupHeartbeatRequest("q", "m", 0, None, ["t"])
    assert (await call(world, other, joining)).error_code == E.NOT_COORDINATOR
    assert await admin(world, calls.FindQueues(), other) == []
    await create(world)
    assert (await call(world, other, DeleteGroupsRequest(["q"]))).results[0].error_code == E.NOT_COORDINATOR
    assert (await call(world, home, joining)).error_code == E.NONE
    assert (await admin(world, calls.FindQueues("q"), home))[0].subscribed == ["t"]


@simulated(seeds=1)
async def test_a_consumer_group_keeps_its_name_on_every_broker(world):
    await create(world)
    assert (await commit(world, "readers"), await commit(world, "q")) == (E.NONE, E.GROUP_ID_NOT_FOUND)
    setting = Amend([Amend.Resource(32, "readers", [Amend.Config(calls.ATTEMPTS, 0, "3")])])
    for machine in world.machines.values():
        assert (await call(world, machine, setting)).responses[0].error_code == E.INVALID_CONFIG
        with pytest.raises(KafkaError, match="is a consumer group"):
            await admin(world, calls.CreateQueue("readers"), machine)
    assert [queue.name for queue in await admin(world, calls.FindQueues())] == ["q"]
    assert await commit(world, "readers") == E.NONE
    assert await listed(world) == [("q", "share"), ("readers", "classic")]


@simulated(seeds=2)
async def test_a_reset_reaches_leaders_that_have_yet_to_hear_of_the_queue(world):
    await put(world, b"a", b"b", b"c")
    for name in ("x", "y", "z"):
        home = await coordinator(world, name)
        reply = await call(world, home, Alter(name, [Alter.Topic("q", [Alter.Partition(0, 1)])]))
        assert reply.responses[0].partitions[0].error_code == E.NONE
        (position,) = (await call(world, home, Offsets([Offsets.Group(name)]))).groups[0].topics[0].partitions
        assert (position.start_offset, position.lag) == (1, 2)


@simulated(seeds=2)
async def test_a_fetch_is_pointed_to_the_leader_and_follows_a_change(world):
    await create(world)
    await put(world, b"a")
    old = world.leader_of("q")
    other = next(machine for machine in world.machines.values() if machine is not old)
    reply = await call(world, other, fetching(world, 0))
    (answer,) = reply.responses[0].partitions
    assert (answer.error_code, answer.current_leader.leader_id) == (E.NOT_LEADER_OR_FOLLOWER, old.id)
    assert [each.node_id for each in reply.node_endpoints] == [old.id]
    await old.kill()
    (answer,) = (await call(world, await next_leader(world, old, "q"), fetching(world, 0))).responses[0].partitions
    assert values_in(answer.records) == [b"a"]


@simulated(brokers=1, seeds=1)
async def test_a_fetch_waits_for_a_queue_that_its_broker_has_yet_to_hear_of(world):
    await put(world, b"a")
    async with world.wire(world[1]) as wire:
        sent = await wire.send(fetching(world, 0, queue="late"))
        await trio.sleep(0.3)
        await create(world, lanes=["q"], name="late")
        assert values_in((await wire.receive(sent)).responses[0].partitions[0].records) == [b"a"]


@simulated(brokers=1, seeds=1)
async def test_what_is_past_a_limit_or_not_kafkas_is_refused_and_changes_nothing(world):
    await create(world)
    await put(world, b"a")
    async with world.wire(world[1]) as wire:
        await wire.call(fetching(world, 0))
        for request in (
            fetching(world, 1, indexes=range(1, MAX_SESSION_PARTITIONS + 1)),
            fetching(world, 1, AcknowledgementBatch(0, MAX_VERDICTS, [Verdict.ACCEPT] * (MAX_VERDICTS + 1))),
        ):
            assert (await wire.call(request)).error_code == E.INVALID_REQUEST
        reply = await wire.call(fetching(world, 1, AcknowledgementBatch(0, 0, [Verdict.RETURN])))
        assert reply.responses[0].partitions[0].acknowledge_error_code == E.INVALID_REQUEST
        assert await counts(world) == (0, 0, 1)
