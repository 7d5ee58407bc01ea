"""Nobody reaches a topic through a queue, a pattern or a figure that they could not reach directly."""

import pytest
import trio

from logbroker import DeniedError, Reject
from logbroker.wire import queue_calls as calls
from logbroker.wire.errors import ErrorCode
from logbroker.wire.figures import MeasureBroker
from logbroker.wire.jobs import Verdict
from logbroker.wire.messages.configs import IncrementalAlterConfigsRequest
from logbroker.wire.messages.consumer_groups import ConsumerGroupDescribeRequest, ConsumerGroupHeartbeatRequest
from logbroker.wire.messages.share_fetch import ShareFetchRequest, SharePartition, ShareTopic
from logbroker.wire.messages.share_groups import ShareGroupHeartbeatRequest
from logbroker.wire.messages.share_offsets import AlterShareGroupOffsetsRequest
from logbroker.wire.topic_names import INTERNAL_TOPICS, QUEUES_TOPIC
from tests.access.samples import codes_in
from tests.access.steps import put, read
from tests.support.local import batch_of

DENIED = ErrorCode.TOPIC_AUTHORIZATION_FAILED


@pytest.fixture
async def owner(world):
    """May do anything with the names that begin with "my", and knows of the topic "theirs"."""
    await put(world.admin, "theirs", "private")
    await world.admin.reset_group("any", "latest", topic="theirs")  # This starts the coordinator.
    user = await world.user("admin", topic="my*", group="my*")
    await world.admin.grant(user, "describe", topic="theirs")
    return user


def setting(queue, name, value):
    kind = IncrementalAlterConfigsRequest
    return kind([kind.Resource(32, queue, [kind.Config(name, 0, value)])])


async def test_a_queue_cannot_be_wired_to_anothers_topic(world, owner):
    async with world.client(owner) as lb, world.raw(owner) as wire:
        await lb.create_queue("my-q")
        before = world.broker.cluster.entries()
        for words, wiring in {
            "read on topic 'theirs'": {"topics": ["my-new", "theirs"]},
            "write on topic 'theirs'": {"topics": "my-new", "dead_letter": "theirs"},
        }.items():
            for change, name in (lb.create_queue, "my-other"), (lb.configure_queue, "my-q"):
                with pytest.raises(DeniedError, match=words):
                    await change(name, **wiring)
        kind = AlterShareGroupOffsetsRequest
        for request in [
            setting("my-q", calls.DEAD_LETTER, "theirs"),
            setting("my-future", calls.DEAD_LETTER, "theirs"),
            ShareGroupHeartbeatRequest("my-q", "m", 0, None, ["theirs"]),
            kind("my-q", [kind.Topic("theirs", [kind.Partition(0, 0)])]),
        ]:
            assert codes_in(await wire.call(request)) == [DENIED]
        after = world.broker.cluster.entries()
        assert {key for key in after if key.startswith(("queues", "topics/my"))} <= before.keys()
        assert after["queues/my-q"] == before["queues/my-q"]


async def test_dead_letters_cannot_be_turned_towards_a_topic_of_ones_own(world, owner):
    await world.admin.create_queue("my-q", topics="theirs", dead_letter="their-dead")
    async with world.client(owner) as lb:
        for change in {"dead_letter": "my-loot"}, {"reset": ["dead_letter"]}:
            with pytest.raises(DeniedError, match="read on topic 'theirs'"):
                await lb.configure_queue("my-q", **change)
        with pytest.raises(DeniedError, match="write on topic 'their-dead'"):
            await lb.configure_queue("my-q", topics="my-own")
        await lb.configure_queue("my-q", attempts=2)


async def test_a_queue_creates_and_holds_back_only_what_its_maker_could(world, owner):
    await world.admin.grant(owner, "read", "write", topic=["theirs", "absent"])
    async with world.client(owner) as lb:
        for wiring in {"topics": "absent"}, {"dead_letter": "absent"}:
            with pytest.raises(DeniedError, match="create on topic 'absent'"):
                await lb.create_queue("my-q", **wiring)
        await lb.create_queue("my-q", topics="theirs")
        with pytest.raises(DeniedError, match="alter-configs on topic 'theirs'"):
            await lb.configure_queue("my-q", max_waiting=1)


async def test_a_share_consumer_makes_a_queue_only_if_it_may_write_the_dead_letters(world):
    await put(world.admin, "t", 1)
    user, join = await world.user("consume", topic="t", group="q"), ShareGroupHeartbeatRequest("q", "m", 0, None, ["t"])
    async with world.raw(user) as wire:
        await world.admin.reset_group("any", "latest", topic="t")  # This starts the coordinator.
        words = f"user {user!r} lacks write on topic 'q.dead', where queue 'q' is to put its failed jobs"
        assert (await wire.call(join)).error_message == words
        await world.admin.create_queue("q", topics="t")
        assert (await wire.call(join)).error_code == 0


async def test_jobs_are_taken_settled_and_revived_only_with_a_right_to_their_topic(world, owner):
    await world.admin.create_queue("my-q", topics=["theirs", "my-lane"])
    await put(world.admin, "my-lane", "mine")
    theirs, mine = (world.broker.cluster.topic(name).id for name in ("theirs", "my-lane"))
    async with world.raw(owner) as wire:
        for call in [
            calls.TakeJobs("my-q", "w", 10),
            calls.ReviveJobs("my-q", theirs, 0, [(0, bytes(batch_of(b"forged")))]),
            calls.NoteRedriven("my-q", theirs, 0, 1),
        ]:
            assert (await wire.call(call.request())).error_code == DENIED
        settle = calls.SettleJobs("my-q", "w", [(theirs, 0, calls.Acknowledgement(0, 0, Verdict.REJECT))])
        assert settle.result(await wire.call(settle.request())) == [DENIED]
        asked = [ShareTopic(each, [SharePartition(0)]) for each in (theirs, mine)]
        for epoch in range(200):
            reply = await wire.call(ShareFetchRequest("my-q", "m", epoch, 100, 1, 2**20, 10, topics=asked))
            answers = {topic.topic_id: topic.partitions[0] for topic in reply.responses}
            assert (answers[theirs].error_code, bytes(answers[theirs].records or b"")) == (DENIED, b"")
            if mine in answers and answers[mine].acquired_records:
                break
        assert answers[mine].acquired_records
    assert (await world.admin.describe_queue("my-q")).running <= 1


async def test_a_worker_cannot_read_dead_letters_and_a_queues_admin_can_redrive(world):
    def reject(job):
        raise Reject

    await world.admin.queue("q").put("job")
    async with world.client(await world.user("consume", queue="q")) as lb:
        await lb.queue("q").work(reject, until_empty=True)
        assert (await lb.describe_queue("q")).dead == 1
        with pytest.raises(DeniedError, match=r"q\.dead.* lacks read"):
            await lb.queue("q").redrive()
    async with world.client(await world.user("admin", queue="q")) as lb:
        assert await lb.queue("q").redrive() == 1


async def test_nobody_writes_an_internal_topic_and_only_admins_read_the_queues_copies(world):
    await world.admin.queue("q").put("job")
    await world.admin.queue("q").work(lambda job: None, until_empty=True)
    await world.admin.reset_group("g", "latest", topic="q")
    async with world.admin.producer(transactional_id="id"):
        pass
    async with world.raw(await world.user("admin")) as wire:
        for topic in INTERNAL_TOPICS:
            assert (await wire.produce(topic, batch_of(b"v"))).error_code == ErrorCode.INVALID_TOPIC_EXCEPTION
        assert (await wire.fetch(QUEUES_TOPIC, 0)).error_code == 0
    async with world.raw(await world.user("consume", topic="*")) as wire:
        assert (await wire.fetch(QUEUES_TOPIC, 0)).error_code == DENIED


async def test_lag_and_figures_show_only_what_the_caller_may_describe(world, owner):
    await put(world.admin, "hidden", 1)
    await world.admin.create_queue("hidden-q", topics="theirs")
    await world.admin.create_queue("my-q", topics="hidden")
    for group in "my-g", "hidden-g":
        await world.admin.reset_group(group, "earliest", topic=["hidden", "theirs"])
    await world.admin.grant(owner, "describe")
    async with world.client(owner) as lb, world.raw(owner) as wire:
        assert [(row.group, row.topic) for row in await lb.lag()] == [("my-g", "theirs")]
        assert [each.topic for each in (await lb.describe_group("my-g")).offsets] == ["theirs"]
        assert await lb.list_queues() == []
        with pytest.raises(DeniedError, match="describe on topic 'hidden'"):
            await lb.describe_queue("my-q")
        figures = repr(MeasureBroker().result(await wire.call(MeasureBroker().request())))
        assert "theirs" in figures
        assert "hidden" not in figures


async def test_a_pattern_matches_only_what_its_user_may_describe(world, owner):
    async def await_assignment(*topics):
        nonlocal epoch, owned
        with trio.fail_after(20):
            while epoch == 0 or {each.topic_id for each in owned} != {ids[name].id for name in topics}:
                pattern = ".*s"
                reply = await wire.call(
                    ConsumerGroupHeartbeatRequest("my-g", "m", epoch, None, None, 9000, [], pattern, None, owned)
                )
                epoch, owned = reply.member_epoch, reply.assignment.topic_partitions if reply.assignment else owned
                assert reply.error_code == 0
                assert "others" in topics or epoch > 1 or ids["others"].id not in {each.topic_id for each in owned}

    await put(world.admin, "others", 1)
    ids, epoch, owned = world.broker.cluster.topics, 0, []
    async with world.raw(owner) as wire:
        await await_assignment("theirs")
        await world.admin.grant(owner, "consume", topic="others")
        await await_assignment("theirs", "others")
        async with world.raw(await world.user("describe", group="my-g", topic="theirs")) as onlooker:
            reply = await onlooker.call(ConsumerGroupDescribeRequest(["my-g"]))
            assert (codes_in(reply), "others" in repr(reply)) == ([DENIED], False)
        await world.admin.revoke(owner, "consume", topic="others")
        await await_assignment("theirs")
    assert await read(world.admin.replay("theirs")) == ["private"]
