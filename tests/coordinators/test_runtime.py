"""The runtime on a real broker whose disk can stall, fill up, fail and lose power."""

import errno
from contextlib import asynccontextmanager
from dataclasses import replace
from random import Random

import cbor2
import pytest
import trio
import trio.testing

from logbroker.coordinators import shard, state_log
from logbroker.coordinators.groups.group import Group
from logbroker.coordinators.runtime import partition_for
from logbroker.metadata.model import partition_key
from logbroker.replication import rules
from logbroker.wire.batch import build_batch
from logbroker.wire.errors import ErrorCode as E
from logbroker.wire.messages.consumer_groups import ConsumerGroupHeartbeatRequest, TopicPartitions
from logbroker.wire.messages.groups import (
    DeleteGroupsRequest,
    FindCoordinatorRequest,
    HeartbeatRequest,
    JoinGroupRequest,
    ListGroupsRequest,
    SyncGroupRequest,
)
from logbroker.wire.messages.offsets import OffsetCommitRequest, OffsetFetchRequest
from logbroker.wire.messages.topics import DeleteTopicsRequest
from logbroker.wire.topic_names import GROUPS_TOPIC
from tests.support.disk import SimulatedDisk
from tests.support.local import connect, eventually, local_broker

PARTITIONS = 4
NEIGHBOUR = next(name for name in map(str, range(1000)) if partition_for(name, 16) == partition_for("g", 16))
"""A group in the same partition as "g"."""


def committing(offset, index=0, group="g", member="", generation=-1, metadata=None):
    topic = OffsetCommitRequest.Topic("t", partitions=[OffsetCommitRequest.Partition(index, offset, -1, metadata)])
    return OffsetCommitRequest(group, generation, member, topics=[topic])


def joining(member="", group="g"):
    return JoinGroupRequest(group, 10_000, 60_000, member, None, "consumer", [JoinGroupRequest.Protocol("range")])


class Client:
    def __init__(self, broker, wire):
        self.broker, self.wire = broker, wire

    @property
    def replica(self):
        return self.broker.replicas.leader(self.broker.cluster.topic(GROUPS_TOPIC), partition_for("g", 16))

    async def commit(self, *arguments, **options):
        return (await self.wire.call(committing(*arguments, **options), 9)).topics[0].partitions[0].error_code

    async def offsets(self, group="g"):
        """By partition, or else the error code."""
        reply = await self.wire.call(OffsetFetchRequest(group), 7)
        return reply.error_code or {p.partition_index: p.committed_offset for t in reply.topics for p in t.partitions}

    async def loaded_offsets(self):
        with trio.fail_after(30):
            while (offsets := await self.offsets()) == E.COORDINATOR_LOAD_IN_PROGRESS:
                await trio.lowlevel.checkpoint()
        return offsets

    async def sync(self, member, generation):
        return await self.wire.call(SyncGroupRequest("g", generation, member), 3)

    async def form(self):
        member = (await self.wire.call(joining(), 3)).member_id
        assert (await self.sync(member, 1)).error_code == E.NONE
        return member

    async def heartbeat(self, member, generation=1):
        return (await self.wire.call(HeartbeatRequest("g", generation, member))).error_code

    async def beat(self, member, epoch, owned=None):
        """The member's epoch and partitions under the consumer protocol, or else the error code."""
        partitions = [TopicPartitions(self.broker.cluster.topic("t").id, owned)] if owned else []
        request = ConsumerGroupHeartbeatRequest("g", member, epoch, None, None, 60_000, ["t"], None, None, partitions)
        if (reply := await self.wire.call(request)).error_code:
            return reply.error_code
        return reply.member_epoch, [index for topic in reply.assignment.topic_partitions for index in topic.partitions]

    async def peek(self, view):
        return await self.broker.groups.runtime.submit("g", lambda group, _: view(group)).result()


@pytest.fixture
def disk():
    return SimulatedDisk()


@pytest.fixture
def start(tmp_path):
    @asynccontextmanager
    async def started(disk):
        async with local_broker(tmp_path, disk) as broker, connect(broker) as wire:
            if "t" not in broker.cluster.topics:
                await wire.create("t", PARTITIONS)
            assert (await wire.call(FindCoordinatorRequest("g"), 3)).port == broker.listening.port
            yield Client(broker, wire)

    return started


@pytest.fixture
async def client(start, disk):
    async with start(disk) as started:
        yield started
        disk.resume()  # Or a test that failed with the disk held would hang, and hide its reason.


@pytest.fixture
def clock():
    """Runs as the real one does, and can also jump."""
    return trio.testing.MockClock(rate=1)


def fill(disk):
    disk.capacity = disk.used_bytes


async def test_before_any_group_exists_there_is_nothing_to_list_or_coordinate(wire):
    assert (await wire.call(ListGroupsRequest())).groups == []
    assert (await wire.call(joining(), 3)).error_code == E.NOT_COORDINATOR
    assert (await wire.call(FindCoordinatorRequest("g"), 3)).error_code == E.NONE
    assert (await wire.call(joining(), 3)).generation_id == 1


async def test_no_reply_shows_a_commit_before_it_is_on_disk(client, disk):
    disk.hold()
    sent = await client.wire.send(committing(7), 9)
    await eventually(lambda: client.replica.log_end_offset == 1)
    seen = []

    async def look(wait):
        seen.append(await wait())

    runtime = client.broker.groups.runtime
    async with trio.open_nursery() as nursery, connect(client.broker) as other:
        nursery.start_soon(look, lambda: client.wire.receive(sent))
        nursery.start_soon(look, lambda: client.peek(lambda group: group.exists))
        nursery.start_soon(look, await runtime.survey(lambda name, _: name))
        assert await Client(client.broker, other).offsets(NEIGHBOUR) == {}
        await trio.testing.wait_all_tasks_blocked()
        assert seen == []
        disk.resume()
    assert len(seen) == 3


async def test_no_reply_shows_a_deletion_before_it_is_on_disk(client, disk):
    await client.commit(7)
    disk.hold()
    client.broker.groups.runtime.submit("g", Group.delete)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(client.peek, lambda group: group.exists)
        await trio.testing.wait_all_tasks_blocked()
        assert nursery.child_tasks
        disk.resume()


async def test_offsets_members_and_deletions_survive_a_power_cut(start, disk):
    async with start(disk) as client:
        member = await client.form()
        await client.commit(7, member=member, generation=1)
        await client.commit(8, group="deleted")
        await client.wire.call(DeleteGroupsRequest(["deleted"]))
        survivor = disk.after_power_cut(Random(1))
    async with start(survivor) as client:
        assert (await client.offsets(), await client.heartbeat(member)) == ({0: 7}, E.NONE)
        assert [group.group_id for group in (await client.wire.call(ListGroupsRequest())).groups] == ["g"]


async def test_a_handover_under_the_consumer_protocol_goes_on_after_a_power_cut(start, disk):
    async with start(disk) as client:
        assert await client.beat("a", 0) == (2, [0, 1, 2, 3])
        assert await client.beat("b", 0) == (3, [])
        assert await client.beat("a", 2, [0, 1, 2, 3]) == (2, [0, 1])
        survivor = disk.after_power_cut(Random(1))
    async with start(survivor) as client:
        assert await client.beat("b", 3) == (3, [])
        assert await client.beat("a", 2, [0, 1]) == (3, [0, 1])
        assert await client.beat("b", 3) == (3, [2, 3])


async def test_on_a_full_disk_a_stable_consumer_group_goes_on_and_takes_no_member(client, disk):
    await client.beat("a", 0)
    fill(disk)
    assert await client.beat("b", 0) == E.COORDINATOR_NOT_AVAILABLE
    assert await client.beat("a", 2, [0, 1, 2, 3]) == (2, [0, 1, 2, 3])


async def test_a_full_disk_refuses_commits_keeps_answering_and_recovers(client, disk):
    member = await client.form()
    await client.commit(1, member=member, generation=1)
    fill(disk)
    assert await client.commit(2, member=member, generation=1) == E.COORDINATOR_NOT_AVAILABLE
    assert await client.commit(2, group=NEIGHBOUR) == E.COORDINATOR_NOT_AVAILABLE
    assert (await client.offsets(), await client.heartbeat(member)) == ({0: 1}, E.NONE)
    assert len((await client.wire.call(ListGroupsRequest())).groups) == 1
    disk.capacity = 2**40
    assert await client.commit(3, member=member, generation=1) == E.NONE
    assert await client.offsets() == {0: 3}


async def test_an_assignment_that_cannot_be_stored_reaches_nobody(client, disk):
    leader = await client.form()
    async with connect(client.broker) as other:
        sent = await other.send(joining(), 3)
        while await client.heartbeat(leader) != E.REBALANCE_IN_PROGRESS:
            pass
        await client.wire.call(joining(leader), 3)
        follower = (await other.receive(sent)).member_id
    request = SyncGroupRequest("g", 2, follower)
    waiting = client.broker.groups.runtime.submit("g", lambda group, turn: group.classic.sync(turn, request))
    fill(disk)
    assert (await client.sync(leader, 2)).error_code == (await waiting.outcome()).code == E.COORDINATOR_NOT_AVAILABLE
    assert await client.heartbeat(leader, generation=1) == E.NONE


async def test_after_a_failed_sync_only_what_was_committed_is_served(client, disk):
    await client.commit(1)
    disk.fail_next("sync", ".log", errno.EIO)
    assert await client.commit(2) == E.NOT_COORDINATOR
    assert await client.loaded_offsets() == {0: 1}
    assert await client.commit(3) == E.COORDINATOR_NOT_AVAILABLE
    assert await client.offsets() == {0: 1}


async def test_a_stalled_commit_times_out_and_counts_if_it_lands_later(clock, client, disk, monkeypatch):
    monkeypatch.setattr("logbroker.replication.leader._INLINE_READ_BYTES", 0)  # As for a log that is not cached.
    await client.commit(1)
    disk.hold()
    sent = await client.wire.send(committing(2), 9)
    await eventually(lambda: client.replica.log_end_offset == 2)
    await trio.testing.wait_all_tasks_blocked()
    clock.jump(shard.COMMIT_TIMEOUT_S)
    assert (await client.wire.receive(sent)).topics[0].partitions[0].error_code == E.NOT_COORDINATOR

    # Its log cannot be read either, and an empty answer would reset the consumer.
    assert await client.offsets() == E.COORDINATOR_LOAD_IN_PROGRESS
    assert (await client.wire.call(ListGroupsRequest())).error_code == E.COORDINATOR_LOAD_IN_PROGRESS
    oldest = await client.wire.call(OffsetFetchRequest("g", [OffsetFetchRequest.Topic("t", [0])]), 1)
    assert oldest.topics[0].partitions[0].error_code == E.COORDINATOR_LOAD_IN_PROGRESS

    disk.resume()
    with trio.fail_after(30):
        while await client.commit(3, index=1):
            clock.jump(0.1)
    assert await client.offsets() == {0: 2, 1: 3}


async def test_a_partition_with_a_record_from_a_newer_release_is_not_served_in_part(start, disk, caplog):
    async with start(disk) as client:
        await client.commit(1)
        client.replica.append_own(build_batch([(0, cbor2.dumps(["g", "novel"]), cbor2.dumps([1, {}]), ())]))
    async with start(disk) as client:
        assert await client.offsets() == E.COORDINATOR_LOAD_IN_PROGRESS
        assert "does not know the kind 'novel'" in caplog.text


async def test_a_new_leader_epoch_releases_those_who_wait_and_loads_afresh(client):
    member = await client.form()
    async with connect(client.broker) as other:
        sent = await other.send(joining(), 3)
        while await client.heartbeat(member) != E.REBALANCE_IN_PROGRESS:
            pass
        cluster = client.broker.cluster
        state = cluster.partition(topic_id := cluster.topic(GROUPS_TOPIC).id, index := client.replica.index)
        await cluster.change(lambda: {partition_key(topic_id, index): rules.hand_over(state, cluster.this_broker)})
        await client.wire.call(FindCoordinatorRequest("g"), 3)
        assert (await other.receive(sent)).error_code == E.NOT_COORDINATOR
    assert await client.heartbeat(member) == E.NONE


async def test_the_log_stays_small_and_a_power_cut_at_any_step_loses_nothing(start, disk, mock_clock):
    random, acknowledged, cuts = Random(2), {}, []
    async with start(disk) as client:
        for index in range(PARTITIONS):
            await client.commit(acknowledged.setdefault(index, 0), index)
        log = client.replica.log
        log.configure(replace(log.settings, segment_bytes=2000))
        for offset in range(1, 200):
            assert await client.commit(offset) == E.NONE
            acknowledged[0] = offset
        size = log.size
        disk.on_step = lambda *_: cuts.append((disk.after_power_cut(random), dict(acknowledged)))
        mock_clock.jump(1)
        await trio.testing.wait_all_tasks_blocked()
        disk.on_step = None
        cuts.append((disk.after_power_cut(random), dict(acknowledged)))
        assert log.size < 3000 < size // 5
    for survivor, promised in cuts:
        async with start(survivor) as client:
            assert await client.offsets() == promised


async def test_the_offsets_of_a_deleted_topic_leave_the_log(client):
    await client.commit(7)
    await client.wire.call(DeleteTopicsRequest(topic_names=["t"]), 5)
    await eventually(lambda: client.replica.log_end_offset == 2)
    assert await client.peek(lambda group: dict(group.offsets.by_topic)) == {}


async def test_a_silent_member_expires_on_time_with_no_request_to_prompt_it(mock_clock, client):
    await client.form()
    for _ in range(18):
        mock_clock.jump(0.5)
        await trio.testing.wait_all_tasks_blocked()
    assert client.replica.log_end_offset == 1
    for _ in range(2):
        mock_clock.jump(0.5)
        await trio.testing.wait_all_tasks_blocked()
    assert client.replica.log_end_offset == 2
    assert await client.peek(lambda group: group.classic.state) == "Empty"


@pytest.mark.parametrize("pause_s", [10, 3600])
async def test_a_pause_of_the_broker_expires_nobody(mock_clock, client, pause_s):
    await client.form()
    await trio.testing.wait_all_tasks_blocked()
    mock_clock.jump(pause_s)
    await trio.testing.wait_all_tasks_blocked()
    assert await client.peek(lambda group: group.classic.state) == "Stable"


async def test_a_bug_in_an_event_costs_only_what_its_group_had_not_stored(client):
    await client.commit(7)

    def faulty(group, turn):
        group.delete(turn)
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        client.broker.groups.runtime.submit("g", faulty)
    assert await client.offsets() == {0: 7}


async def test_the_number_of_groups_and_the_size_of_each_are_bounded(client, monkeypatch):
    monkeypatch.setattr(shard, "MAX_MACHINES", 1)
    monkeypatch.setattr(state_log, "MAX_BYTES_PER_NAME", 5000)
    assert [await client.commit(offset, metadata="x" * 4000) for offset in (1, 2)] == [E.NONE] * 2
    assert await client.commit(3, index=1, metadata="x" * 4000) == E.INVALID_COMMIT_OFFSET_SIZE
    assert await client.commit(4, group=NEIGHBOUR) == E.POLICY_VIOLATION
    assert (await client.offsets(), await client.offsets(NEIGHBOUR)) == ({0: 2}, {})
    await client.wire.call(DeleteGroupsRequest(["g"]))
    assert await client.commit(4, group=NEIGHBOUR) == E.NONE
