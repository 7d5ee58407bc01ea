"""Picking partitions, seeking and pausing."""

from datetime import UTC, datetime, timedelta

import pytest
import trio

import logbroker
from logbroker.client import fetcher
from logbroker.wire.messages.offsets import OffsetCommitRequest
from tests.client.steps import FaultyNetwork, committed, drained, fill, take
from tests.support.local import eventually


async def test_picked_partitions_are_read_with_no_group(lb, name):
    await fill(lb, name, range(9), partitions=3)
    assert sorted(await drained(lb.consumer, assign=[(name, 0), (name, 2)], since=1)) == [3, 5, 6, 8]
    async with lb.consumer(assign=[(name, 1)]) as consumer:
        assert consumer.assignment == [(name, 1)]
        with pytest.raises(ValueError, match="no group to commit to"):
            await consumer.commit()


async def test_a_group_keeps_the_offsets_of_picked_partitions_without_being_joined(lb, name):
    await fill(lb, name, range(6), partitions=2)
    async with lb.consumer(assign=[(name, 1)], group=name) as consumer:
        assert await take(consumer, 2) == [1, 3]
        assert (await lb.describe_group(name)).members == []
    assert await drained(lb.consumer, assign=[(name, 1)], group=name) == [3, 5]
    assert await drained(lb.consumer, name, group=name) == [0, 2, 4]


async def test_the_offset_of_a_quiet_picked_partition_is_kept_from_expiring(
    bootstrap, lb, name, quick_heartbeats, monkeypatch
):
    monkeypatch.setattr("logbroker.client.member.RECOMMIT_EVERY_S", 0.05)
    await lb.create_topic(name)
    network = FaultyNetwork()
    async with network.connect(bootstrap) as watched, watched.consumer(assign=[(name, 0)], group=name):
        await eventually(lambda: network.count(OffsetCommitRequest) >= 3)
    assert await committed(lb, name) == [0]


async def test_picked_partitions_are_not_committed_over_a_groups_members(lb, join, name):
    await fill(lb, name, range(3))
    async with join(name):
        with pytest.raises(logbroker.BrokerError, match=f"group {name} still has members"):
            await drained(lb.consumer, assign=[(name, 0)], group=name)
    assert await committed(lb, name) == [0]


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"group": "g"}, ValueError, "one of `topic`, `pattern` and `assign`"),
        ({"topic": "t", "pattern": "t.*", "group": "g"}, ValueError, "one of `topic`, `pattern` and `assign`"),
        ({"topic": "t"}, ValueError, "needs a `group`"),
        ({"topic": "t", "group": "g", "protocol": "eager"}, ValueError, "auto, consumer or classic"),
        ({"topic": "t", "group": "g", "rebalance_timeout": 0}, ValueError, "rebalance time-out"),
        ({"pattern": "*.alarms", "group": "g"}, ValueError, "not a regular expression: nothing to repeat"),
        ({"pattern": b"t", "group": "g"}, TypeError, "over str"),
        ({"assign": []}, ValueError, "at least one"),
        ({"assign": ("readings", 0)}, TypeError, "pairs of topic and partition"),
        ({"assign": [0, 1]}, TypeError, "pairs of topic and partition"),
    ],
)
async def test_a_consumer_that_makes_no_sense_is_refused(lb, arguments, error, message):
    with pytest.raises(error, match=message):
        lb.consumer(**arguments)


async def test_a_partition_that_is_not_there_cannot_be_picked(lb, name):
    await lb.create_topic(name, partitions=2)
    with pytest.raises(ValueError, match="has partitions 0 to 1, not 2"):
        await drained(lb.consumer, assign=[(name, 0), (name, 2)])


async def test_seek_goes_to_an_offset_a_time_or_either_end(lb, join, name):
    noon = datetime.now(UTC) - timedelta(hours=1)
    async with lb.producer() as producer:
        for minute in range(10):
            await producer.send(name, minute, timestamp=noon + timedelta(minutes=minute))
    async with join(name) as consumer:
        assert await take(consumer, 2) == [0, 1]
        await consumer.seek(7)
        assert await take(consumer, 1) == [7]
        await consumer.seek(noon + timedelta(minutes=3, seconds=30))
        assert await take(consumer, 2) == [4, 5]
        await consumer.seek("earliest")
        assert await take(consumer, 1) == [0]
        await consumer.seek("latest")
        await fill(lb, name, ["new"])
        assert await take(consumer, 1) == ["new"]
        await consumer.seek(3)
    assert await committed(lb, name) == [3]


async def test_seek_moves_only_the_partition_named_and_works_after_the_end(lb, join, name):
    await fill(lb, name, range(6), partitions=2)
    async with join(name, follow=False) as consumer:
        assert len([record async for record in consumer]) == 6
        await consumer.seek(1, topic=name, partition=1)
        assert [record.value async for record in consumer] == [3, 5]


async def test_a_seek_that_cannot_be_made_moves_nothing(lb, name):
    await fill(lb, name, range(5), partitions=2)
    async with lb.consumer(name, group=name, follow=False) as consumer:
        with pytest.raises(
            logbroker.OffsetOutOfRangeError, match="partition 1, offset 3: the log runs from offset 0 to 2"
        ):
            await consumer.seek(3)
        with pytest.raises(ValueError, match="holds no partition with partition=2"):
            await consumer.seek(0, partition=2)
        assert sorted([record.value async for record in consumer]) == list(range(5))
    with pytest.raises(trio.ClosedResourceError):
        await consumer.seek(0)


async def test_a_paused_partition_waits_while_the_others_go_on(lb, join, name):
    await fill(lb, name, range(0, 10, 2))
    await lb.grow_topic(name, 2)
    async with join(name) as consumer, lb.producer() as producer:
        assert await take(consumer, 2) == [0, 2]
        consumer.pause(name, 0)
        assert consumer.paused == [(name, 0)]
        for value in (1, 3):
            await producer.send(name, value, partition=1)
        assert await take(consumer, 2) == [1, 3]
        await consumer.commit()
        assert await committed(lb, name) == [2, 2]
        consumer.resume()
        assert await take(consumer, 3) == [4, 6, 8]


async def test_pausing_and_resuming_at_every_record_neither_repeats_nor_skips_one(lb, name):
    await fill(lb, name, range(60), partitions=3)
    seen = []
    async with lb.consumer(name, group=name, follow=False) as consumer:
        async for record in consumer:
            seen.append(record.value)
            consumer.pause(partition=record.value % 2)
            consumer.resume(partition=record.value % 2)
    assert sorted(seen, key=lambda value: value % 3) == sorted(range(60), key=lambda value: value % 3)


async def test_a_pause_holds_for_partitions_that_arrive_later(lb, join, name):
    await lb.create_topic(name)
    async with join(name) as consumer, lb.producer() as producer:
        consumer.pause()
        consumer.resume(partition=2)
        await lb.grow_topic(name, 3)
        await eventually(lambda: len(consumer.assignment) == 3)
        assert consumer.paused == [(name, 0), (name, 1)]
        for partition in range(3):
            await (await producer.send(name, partition, partition=partition)).wait()
        assert await take(consumer, 1) == [2]


async def test_a_consumer_that_does_not_follow_waits_for_what_is_paused(lb, name):
    await fill(lb, name, range(4), partitions=2)
    seen = []

    async def read_all():
        seen.extend([record.value async for record in consumer])

    async with lb.consumer(name, group=name, follow=False) as consumer, trio.open_nursery() as nursery:
        consumer.pause(partition=0)
        assert await take(consumer, 2) == [1, 3]
        nursery.start_soon(read_all)
        await trio.sleep(0.1)
        consumer.resume()
    assert seen == [0, 2]


async def test_a_consumer_that_reads_nothing_fetches_a_bounded_amount(bootstrap, lb, name, monkeypatch):
    monkeypatch.setattr(fetcher, "PREFETCH_BYTES", 2**20)
    async with lb.producer(compression="none") as producer:
        for _ in range(100):
            await (await producer.send(name, bytes(100_000))).wait()
    network = FaultyNetwork()
    async with network.connect(bootstrap) as watched, watched.consumer(name, group=name, follow=False) as consumer:
        await eventually(lambda: network.received_bytes > 2**20)
        await trio.sleep(0.2)
        assert network.received_bytes < 3 * 2**20
        assert len([record async for record in consumer]) == 100


async def test_a_value_that_will_not_decode_is_named_and_can_be_skipped(lb, name):
    async with lb.producer() as producer:
        for raw in (b"1", b"{oops", b"3"):
            await producer.send(name, raw, headers={"content-type": "application/json"})
    values, errors = [], []
    async with lb.consumer(name, group=name, follow=False) as consumer:
        async for record in consumer:
            try:
                values.append(record.value)
            except logbroker.DecodeError as error:
                errors.append((error.topic, error.partition, error.offset))
    assert (values, errors) == ([1, 3], [(name, 0, 1)])
    assert await committed(lb, name) == [3]


async def test_a_commit_or_pause_after_the_block_is_refused(lb, name):
    await fill(lb, name, range(3))
    async with lb.consumer(name, group=name) as consumer:
        assert await take(consumer, 2) == [0, 1]
    with pytest.raises(trio.ClosedResourceError):
        await consumer.commit()
    with pytest.raises(trio.ClosedResourceError):
        consumer.pause()
    assert await committed(lb, name) == [1]
