"""A change of the ACLs reaches open connections, and requests that are already waiting."""

import pytest
import trio

from logbroker import DeniedError
from logbroker.client import users
from logbroker.client.client import cluster_of
from logbroker.wire import queue_calls as calls
from logbroker.wire.errors import ErrorCode
from logbroker.wire.messages.share_fetch import ShareFetchRequest, SharePartition, ShareTopic
from tests.access.samples import codes_in
from tests.access.steps import put, read
from tests.support.local import batch_of, eventually, fetch_request

DENIED = ErrorCode.TOPIC_AUTHORIZATION_FAILED
LONG_MS = 120_000


async def parked(world, wire, request):
    """Returns once the broker holds the request."""
    watchers = world.broker.authorizer.watchers
    count, sent = len(watchers), await wire.send(request)
    await eventually(lambda: len(watchers) > count)
    return sent


async def soon(wire, sent):
    with trio.fail_after(30):
        return await wire.receive(sent)


async def test_an_open_connection_follows_grants_denials_and_hosts(world):
    await world.admin.create_topic("t")
    user = await world.user()
    async with world.raw(user) as wire:
        for change, terms, code in [
            (world.admin.grant, {"host": "192.0.2.1"}, DENIED),
            (world.admin.grant, {}, 0),
            (world.admin.grant, {"deny": True, "host": "::ffff:127.0.0.1"}, DENIED),
            (world.admin.revoke, {"deny": True, "host": "::ffff:127.0.0.1"}, 0),
            (world.admin.revoke, {}, DENIED),
        ]:
            await change(user, "produce", topic="t", **terms)
            assert (await wire.produce("t", batch_of(b"v"))).error_code == code
    assert await world.wire.values("t") == [b"v", b"v"]


async def test_a_parked_fetch_ends_when_its_right_goes_and_not_before(world):
    await world.admin.create_topic("t")
    user = await world.user("consume", topic="t")
    async with world.raw(user) as wire:
        sent = await parked(world, wire, fetch_request("t", {0: 0}, LONG_MS))
        await world.admin.grant(user, "consume", topic="another")
        await put(world.admin, "t", 1)
        assert (await soon(wire, sent)).responses[0].partitions[0].records
        sent = await parked(world, wire, fetch_request("t", {0: 1}, LONG_MS))
        await world.admin.revoke(user, "consume", topic="t")
        assert codes_in(await soon(wire, sent)) == [DENIED]


@pytest.mark.parametrize("lost", ["topic", "group"])
async def test_parked_takes_end_when_a_right_goes_and_use_up_no_attempt(world, lost):
    await world.admin.create_queue("q")
    user, topic_id = await world.user("consume", queue="q"), world.broker.cluster.topic("q").id
    share = ShareFetchRequest("q", "m", 0, LONG_MS, 1, 2**20, 1, topics=[ShareTopic(topic_id, [SharePartition(0)])])
    async with world.raw(user) as ours, world.raw(user) as kafkas:
        take = await parked(world, ours, calls.TakeJobs("q", "w", 1, LONG_MS).request())
        fetch = await parked(world, kafkas, share)
        await world.admin.revoke(user, "read", **{lost: "q"})
        await world.admin.queue("q").put("job")
        assert (await soon(ours, take)).error_code == ErrorCode[f"{lost.upper()}_AUTHORIZATION_FAILED"]
        assert not any(each.records for topic in (await soon(kafkas, fetch)).responses for each in topic.partitions)
        attempts = []
        await world.admin.queue("q").work(lambda job: attempts.append(job.attempt), until_empty=True)
    assert attempts == [1]


async def test_a_lane_that_is_added_during_a_wait_is_not_handed_out(world):
    await world.admin.create_queue("q")
    await put(world.admin, "private", "job")
    async with world.raw(await world.user("consume", queue="q")) as wire:
        take = calls.TakeJobs("q", "w", 1, LONG_MS)
        sent = await parked(world, wire, take.request())
        await world.admin.configure_queue("q", topics=["private", "q"])
        await world.admin.queue("q").put("allowed", topic="q")
        assert [each.topic for each in take.result(await soon(wire, sent)).handouts] == ["q"]


async def test_a_running_consumer_and_worker_stop_with_the_error(world):
    async def stops(work):
        with pytest.raises(DeniedError, match="lacks"):
            await work()

    await world.admin.create_queue("q")
    user = await world.user("consume", queue="q", group="g")
    watchers = world.broker.authorizer.watchers
    idle = len(watchers)
    with trio.fail_after(30):
        async with world.client(user) as lb, trio.open_nursery() as nursery:
            nursery.start_soon(stops, lambda: read(lb.consumer("q", group="g")))
            nursery.start_soon(stops, lambda: lb.queue("q").work(print))
            await eventually(lambda: len(watchers) == idle + 2)
            await world.admin.revoke_all(user)


async def test_a_namesake_of_a_deleted_user_inherits_its_denials_but_no_grant(world):
    user = await world.user("consume", topic="t")
    denials = await world.admin.grant(user, "consume", topic="u", deny=True)
    await users.delete(cluster_of(world.admin), user)
    assert await world.admin.list_acls() == denials
