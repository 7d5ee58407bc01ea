import pytest

import logbroker
from logbroker import GroupOffset, OffsetChange, TopicSummary
from tests.client.steps import committed, fill, values_of


async def test_a_topic_from_creation_to_deletion(lb, name):
    await lb.create_topic(name, partitions=2, settings={"retention.ms": 5_000_000})
    await lb.create_topic(name, partitions=9, exist_ok=True)
    assert TopicSummary(name, 2, 1) in await lb.list_topics()
    assert (await lb.describe_topic(name)).settings["retention.ms"] == "5000000"

    await lb.configure_topic(name, {"retention.ms": None, "retention.bytes": 10**9})
    await lb.grow_topic(name, 3)
    await fill(lb, name, range(9), partitions=3)
    assert await lb.trim_topic(name, 2, partition=1) == {1: 2}
    topic = await lb.describe_topic(name)
    assert [(each.start_offset, each.end_offset) for each in topic.partitions] == [(0, 3), (2, 3), (0, 3)]
    assert (topic.settings["retention.bytes"], topic.defaults["retention.ms"]) == ("1000000000", "604800000")

    await lb.delete_topic(name)
    with pytest.raises(logbroker.BrokerError, match=f"topic {name} does not exist"):
        await lb.delete_topic(name)


async def test_refusals_carry_kafkas_name_for_them(lb, name):
    await lb.create_topic(name, partitions=2)
    for call, expected in [
        (lambda: lb.create_topic(name), "TOPIC_ALREADY_EXISTS"),
        (lambda: lb.create_topic("a/b"), "INVALID_TOPIC_EXCEPTION"),
        (lambda: lb.create_topic(f"{name}-wide", replicas=9), "INVALID_REPLICATION_FACTOR"),
        (lambda: lb.grow_topic(name, 1), "INVALID_PARTITIONS"),
        (lambda: lb.configure_topic(name, {"retention.mss": 1}), "INVALID_CONFIG"),
        (lambda: lb.describe_topic(f"{name}-missing"), "UNKNOWN_TOPIC_OR_PARTITION"),
        (lambda: lb.describe_group(name), "GROUP_ID_NOT_FOUND"),
        (lambda: lb.delete_group(name), "GROUP_ID_NOT_FOUND"),
    ]:
        with pytest.raises(logbroker.BrokerError) as refusal:
            await call()
        assert refusal.value.name == expected


async def test_a_trim_beyond_one_partitions_end_cuts_none(lb, name):
    await fill(lb, name, range(5), partitions=2)
    with pytest.raises(ValueError, match="partition 1 ends at offset 2, before 3"):
        await lb.trim_topic(name, 3)
    assert len(await values_of(lb, name)) == 5


async def test_a_group_is_described_reset_and_deleted_only_when_stopped(lb, join, name, protocol):
    await fill(lb, name, range(10))
    async with join(name) as consumer:
        await consumer.next_batch(4)
        await consumer.commit()
        group = await lb.describe_group(name)
        assert group.protocol == protocol
        assert group.offsets == [GroupOffset(name, 0, 4, 10, 6, group.members[0].id)]
        assert logbroker.GroupSummary(name, "Stable") in await lb.list_groups()
        assert await lb.reset_group(name, 1, dry_run=True) == [OffsetChange(name, 0, 4, 1)]
        for call in (lambda: lb.reset_group(name, "earliest"), lambda: lb.delete_group(name)):
            with pytest.raises(logbroker.BrokerError, match="still has members"):
                await call()

    with pytest.raises(ValueError, match="offset 20260105 is past the end of every partition"):
        await lb.reset_group(name, "20260105")
    assert await lb.reset_group(name, "latest", dry_run=True) == [OffsetChange(name, 0, 4, 10)]
    assert await committed(lb, name) == [4]
    await lb.reset_group(name, "1h")
    assert await committed(lb, name) == [0]
    await lb.delete_group(name)
    assert name not in [group.name for group in await lb.list_groups()]
