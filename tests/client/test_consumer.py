import pytest
import trio

import logbroker
from logbroker.client import member as member_module
from tests.client.steps import committed, drained, fill, until_async
from tests.support.local import eventually


async def test_a_group_starts_at_the_earliest_record_and_resumes_where_it_stopped(lb, join, name):
    await fill(lb, name, range(30), partitions=3)
    assert sorted(await drained(join, name)) == list(range(30))
    await fill(lb, name, [30, 31], partitions=3)
    assert sorted(await drained(join, name)) == [30, 31]
    assert await drained(join, name) == []


async def test_a_group_that_starts_at_the_end_misses_nothing_written_while_it_is_away(lb, join, name):
    await fill(lb, name, ["old"])
    assert await drained(join, name, since="latest") == []
    await fill(lb, name, ["new"])
    assert await drained(join, name, since="latest") == ["new"]


async def test_the_record_on_which_the_handler_fails_is_not_committed(lb, join, name):
    await fill(lb, name, range(10))

    async def handle():
        async with join(name) as consumer:
            async for record in consumer:
                if record.value == 4:
                    raise KeyError("the handler's own")

    with pytest.raises(KeyError):
        await handle()
    assert await drained(join, name) == [4, 5, 6, 7, 8, 9]


async def test_a_cancelled_consumer_commits_what_it_processed_and_leaves(lb, join, name):
    await fill(lb, name, range(10))
    with trio.CancelScope() as scope:
        async with join(name) as consumer:
            async for batch in consumer.batches(3):
                if batch[0].value == 6:
                    scope.cancel()
                    await trio.sleep_forever()
    assert await committed(lb, name) == [6]
    assert (await lb.describe_group(name)).members == []


async def test_commit_includes_the_record_in_hand(lb, join, name):
    await fill(lb, name, range(10))
    async with join(name) as consumer:
        await anext(consumer)
        await consumer.commit()
        assert await committed(lb, name) == [1]


async def test_reads_that_are_cancelled_lose_no_record(lb, join, name):
    await fill(lb, name, range(3000), partitions=2)
    seen, cancelled = [], 0
    async with join(name) as consumer:
        while len(seen) < 3000:
            with trio.move_on_after(0.0001 * (cancelled % 20)) as scope:
                while True:
                    seen += [record.value for record in await consumer.next_batch(7)]
            cancelled += scope.cancelled_caught
    assert sorted(seen) == list(range(3000))


async def test_members_that_come_and_go_handle_each_record_once(lb, join, name):
    await lb.create_topic(name, partitions=4)
    seen, members, sent = {"a": [], "b": []}, {}, 0

    async def member(label, task_status):
        with trio.CancelScope() as scope:
            async with join(name) as members[label]:
                task_status.started(scope)
                async for record in members[label]:
                    await trio.sleep(0.001)
                    seen[label].append(record.value)

    async def produce_until(condition):
        nonlocal sent
        async with lb.producer() as producer:
            with trio.fail_after(30):
                while not condition():
                    await producer.send(name, sent, partition=sent % 4)
                    sent += 1
                    await trio.sleep(0.001)

    async with trio.open_nursery() as nursery:
        first = await nursery.start(member, "a")
        await produce_until(lambda: len(seen["a"]) > 20)
        nursery.start_soon(nursery.start, member, "b")
        await produce_until(lambda: len(seen["b"]) > 20)
        assert sorted(members["a"].assignment + members["b"].assignment) == [(name, index) for index in range(4)]
        first.cancel()
        await produce_until(lambda: len(members["b"].assignment) == 4)
        await eventually(lambda: len(seen["a"] + seen["b"]) >= sent)
        nursery.cancel_scope.cancel()
    assert sorted(seen["a"] + seen["b"]) == list(range(sent))


async def test_a_rebalance_waits_for_the_record_in_hand(lb, join, name):
    await lb.create_topic(name, partitions=2)
    late = []

    async def join_late():
        async with join(name) as consumer:
            async for record in consumer:
                late.append(record.value)

    async with join(name) as consumer:
        # Which partition the group takes away is not ours to choose, so try until it is the one in hand.
        for attempt in range(40):
            partition = attempt % 2
            async with lb.producer() as producer:
                for value in ("in hand", "next"):
                    await producer.send(name, value, partition=partition)
            assert (await anext(consumer)).value == "in hand"
            async with trio.open_nursery() as rival:
                rival.start_soon(join_late)
                await until_async(lambda: lb.describe_group(name), lambda group: len(group.members) == 2)
                with trio.move_on_after(10 * member_module.HEARTBEAT_EVERY_S):
                    await eventually(lambda: late)
                assert late == []
                assert (name, partition) in consumer.assignment
                await consumer.commit()
                await eventually(lambda: len(consumer.assignment) == 1)
                await until_async(lambda: lb.describe_group(name), lambda group: group.state == "Stable")
                if moved := (name, partition) not in consumer.assignment:
                    await eventually(lambda: late)
                rival.cancel_scope.cancel()
            if moved:
                break
            assert (await anext(consumer)).value == "next"
            await consumer.commit()
            await eventually(lambda: len(consumer.assignment) == 2)
    assert late == ["next"]


async def test_added_partitions_are_shared_out(lb, join, name):
    await lb.create_topic(name)
    async with join(name, since="latest") as consumer:
        await lb.grow_topic(name, 2)
        await fill(lb, name, ["old partition", "new partition"], partitions=2)
        with trio.fail_after(30):
            assert {(await anext(consumer)).value for _ in range(2)} == {"old partition", "new partition"}


async def test_records_removed_before_they_were_read_are_reported_until_the_loss_is_accepted(lb, join, name):
    await fill(lb, name, range(10))
    await lb.reset_group(name, 2, topic=name)
    await lb.trim_topic(name, 6)
    for _ in range(2):
        with pytest.raises(
            logbroker.OffsetOutOfRangeError, match=r"partition 0, offset 2: .* to offset 5 were removed"
        ):
            await drained(join, name)
    async with join(name, follow=False) as consumer:
        with pytest.raises(logbroker.OffsetOutOfRangeError):
            await anext(consumer)
        assert [record.value async for record in consumer] == [6, 7, 8, 9]
    assert await committed(lb, name) == [10]


async def test_a_missing_topic_is_an_error_and_is_not_created(lb, join, name):
    with pytest.raises(logbroker.BrokerError, match=f"topic {name} does not exist"):
        await drained(join, name)
    assert name not in [topic.name for topic in await lb.list_topics()]


async def test_progress_in_a_deleted_topic_is_not_committed_to_its_namesake(lb, join, name):
    await fill(lb, name, range(10))

    async def commit_too_late():
        async with join(name, follow=False) as consumer:
            await consumer.next_batch()
            await lb.delete_topic(name)
            await fill(lb, name, range(100, 120))
            await consumer.commit()

    with pytest.raises(logbroker.BrokerError, match=f"topic {name} was deleted"):
        await commit_too_late()
    assert await drained(join, name) == list(range(100, 120))


async def test_a_rebalance_does_not_carry_a_member_over_to_a_namesake(lb, join, name):
    await fill(lb, name, range(10))

    async def read_across():
        async with join(name) as consumer:
            await consumer.next_batch()
            await consumer.commit()
            await lb.delete_topic(name)
            await fill(lb, name, range(100, 140), partitions=2)
            await consumer.next_batch()

    with trio.fail_after(30), pytest.raises(logbroker.BrokerError, match=f"topic {name}"):
        await read_across()


async def test_a_start_beyond_the_end_commits_no_offset_that_is_yet_to_be_written(lb, join, name):
    await fill(lb, name, range(3))
    assert await drained(join, name, since=1000) == []
    await fill(lb, name, ["next"])
    assert await drained(join, name) == ["next"]
