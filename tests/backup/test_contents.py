"""What a restored node has, on one real broker."""

import time

import pytest
import trio

import logbroker
from logbroker.backup.restoring import restore
from logbroker.coordinators.transactions.markers import Markers
from logbroker.partition.arrivals import arrival_of
from logbroker.wire.errors import ErrorCode
from logbroker.wire.messages.produce import InitProducerIdRequest
from tests.backup.steps import back_up, log_of, read, restored, serving, values, write
from tests.support.local import batch_of, connect, eventually

DAY_MS = 86_400_000


def clock(offset_ms):
    return lambda: time.time_ns() // 1_000_000 + offset_ms


def arrivals(lb, topic):
    log = log_of(lb, topic)
    return [
        arrival_of(lb.broker.replicas.storage.files, log.segments(), at)
        for at in range(log.start_offset, log.end_offset)
    ]


async def committed(lb, group):
    return {(each.topic, each.partition): each.committed for each in (await lb.describe_group(group)).offsets}


async def test_every_kind_of_state_comes_back(tmp_path):
    async def state(lb):
        queue = await lb.describe_queue("jobs")
        return {
            "records": await read(lb, "orders"),
            "topic": await lb.describe_topic("orders"),
            "ids": {name: topic.id for name, topic in lb.broker.cluster.topics.items()},
            "arrivals": arrivals(lb, "orders"),
            "offsets": await committed(lb, "readers"),
            "quotas": await lb.list_quotas(),
            "queue": (queue.attempts, queue.waiting, queue.dead),
        }

    async def handle(job):
        done.append(job.value)
        if job.value == "bad":
            raise logbroker.Reject

    late_ms, done = 0, []
    async with serving(tmp_path / "data", wall_clock=lambda: clock(late_ms)()) as lb:
        await lb.create_topic("orders", partitions=2, settings={"retention.ms": 30 * DAY_MS})
        for number in range(4):
            late_ms += 5000
            await write(lb, "orders", *range(5 * number, 5 * number + 5), partition=0, headers={"h": b"v"})
        await lb.trim_topic("orders", 3, partition=0)  # Inside a batch.
        await lb.reset_group("readers", 7, topic="orders", partition=0)
        await lb.set_quota(client_id="loader", producer_byte_rate=1000)
        await lb.create_queue("jobs", attempts=7)
        await write(lb, "jobs", "good", "bad")
        await lb.queue("jobs").work(handle, until_empty=True)
        await write(lb, "jobs", "waiting")
        before = await state(lb)
        await back_up(lb, tmp_path / "backup")
        old_id = lb.broker.cluster.id

    async with restored(tmp_path / "backup", wall_clock=clock(late_ms)) as lb:
        assert await state(lb) == before
        assert [record.offset for record in before["records"]] == list(range(3, 20))
        assert len(set(before["arrivals"])) == 4
        assert lb.broker.cluster.id != old_id
        await lb.queue("jobs").work(handle, until_empty=True)
        assert sorted(done) == ["bad", "good", "waiting"]


async def test_an_open_transaction_is_aborted_and_its_producer_is_fenced(tmp_path):
    async with serving(tmp_path / "data") as lb:
        await write(lb, "input", 1)
        async with (
            lb.producer(transactional_id="teller") as producer,
            lb.consumer("input", group="g", transactional=True) as consumer,
        ):
            async with producer.transaction():
                await producer.send("a", "committed")
            async for _ in consumer:
                break
            async with producer.transaction(consumer):
                for topic in "ab":
                    await producer.send(topic, "open")
                await producer.flush()
                await write(lb, "a", "behind it")
                await back_up(lb, tmp_path / "backup")
                (zombie,) = log_of(lb, "a").transactions.open.items()

    assert (await restore(tmp_path / "backup", tmp_path / "restored")).aborted_transactions == 1
    async with serving(tmp_path / "restored") as lb, connect(lb.broker) as wire:
        assert (await values(lb, "a"), await values(lb, "b")) == (["committed", "behind it"], [])
        assert await committed(lb, "g") == {("input", 0): 0}
        again = InitProducerIdRequest("teller", 60_000, zombie[0], zombie[1].producer_epoch)
        assert (await wire.call(again)).error_code == ErrorCode.PRODUCER_FENCED
        async with lb.producer(transactional_id="teller") as producer, producer.transaction():
            await producer.send("b", "new")
        assert await values(lb, "b") == ["new"]


async def test_a_commit_whose_markers_were_half_written_is_finished(tmp_path, monkeypatch):
    deliver = Markers.deliver

    async def deliver_one(self, decision):
        await deliver(self, decision._replace(partitions=decision.partitions[:1], groups=()))
        await trio.sleep_forever()

    monkeypatch.setattr(Markers, "deliver", deliver_one)
    monkeypatch.setattr("logbroker.coordinators.transactions.service.MARKERS_PATIENCE_S", 0.05)
    async with serving(tmp_path / "data") as lb:
        await write(lb, "input", 1)
        async with (
            lb.producer(transactional_id="teller") as producer,
            lb.consumer("input", group="g", transactional=True) as consumer,
        ):
            async for _ in consumer:
                break
            async with producer.transaction(consumer):
                for topic in "ab":
                    await producer.send(topic, "paid")
            await eventually(lambda: sum(len(log_of(lb, topic).transactions.open) for topic in "ab") == 1)
            await back_up(lb, tmp_path / "backup")

    async with restored(tmp_path / "backup") as lb:
        assert (await values(lb, "a"), await values(lb, "b")) == (["paid"], ["paid"])
        assert await committed(lb, "g") == {("input", 0): 1}


async def test_producers_are_remembered_and_no_id_is_given_twice(tmp_path):
    async def new_id(broker):
        async with connect(broker) as wire:
            return (await wire.call(InitProducerIdRequest(None, 60_000))).producer_id

    async def store_once(broker):
        async with connect(broker) as wire:
            return (
                await wire.produce("t", batch_of(b"v", producer_id=first, producer_epoch=0, base_sequence=0))
            ).base_offset

    async with serving(tmp_path / "data") as lb:
        first = await new_id(lb.broker)
        await write(lb, "t", "earlier")
        assert await store_once(lb.broker) == 1
        await back_up(lb, tmp_path / "backup")
    async with serving(tmp_path / "data", wall_clock=clock(DAY_MS)) as lb:
        after_the_backup = await new_id(lb.broker)

    ids = []
    for name in ("one", "two"):
        async with restored(tmp_path / "backup", name, wall_clock=lambda: 0) as lb:  # The clock was never set.
            ids.append(await new_id(lb.broker))
    assert min(ids) > after_the_backup + 10**9
    assert abs(ids[0] - ids[1]) > 10**4
    async with serving(tmp_path / "one") as lb:
        assert await store_once(lb.broker) == 1


@pytest.mark.parametrize("keep_expired", [False, True])
async def test_an_old_backup_says_what_retention_will_take_and_keeps_its_offsets(tmp_path, keep_expired):
    async with serving(tmp_path / "data") as lb:
        await lb.create_topic("for-ever", settings={"retention.ms": -1})
        for topic in ("weekly", "for-ever"):
            await write(lb, topic, "old")
        await lb.reset_group("g", "latest", topic="for-ever")
        await back_up(lb, tmp_path / "backup")

    later = clock(30 * DAY_MS)
    outcome = await restore(tmp_path / "backup", tmp_path / "restored", keep_expired, wall_clock=later)
    assert outcome.expired_topics == ["weekly"]
    async with serving(tmp_path / "restored", wall_clock=later) as lb:
        await log_of(lb, "weekly").tend()
        assert await values(lb, "weekly") == ["old"] * keep_expired
        assert await committed(lb, "g") == {("for-ever", 0): 1}
