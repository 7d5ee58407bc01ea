"""A producer with a spool, against a real broker behind a network that can fail."""

import os
import shutil
import sqlite3
from contextlib import asynccontextmanager, closing
from types import SimpleNamespace

import pytest
import trio

import logbroker
from logbroker.client import background
from logbroker.client.client import open_client
from logbroker.client.fallback import courier, spool_file
from logbroker.wire.messages.produce import ProduceRequest
from tests.client.steps import FaultyNetwork, replayed, until_async, values_of
from tests.support.local import eventually

SOON = 0.05
"""For `fall_back_after`, where nothing is asserted of the records that find the broker there."""


@pytest.fixture
def network():
    return FaultyNetwork()


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "device" / "spool"


@pytest.fixture
def device(bootstrap, network, folder):
    """One run of a program that spools."""

    @asynccontextmanager
    async def run(**options):
        async with (
            open_client(bootstrap, network.dial, "device", 20, offline_ok=True) as lb,
            lb.producer(**{"spool": folder, "fall_back_after": SOON} | options) as producer,
        ):
            yield producer

    return run


@pytest.fixture
def spooled(device, network, name):
    """Leaves these values in the spool, from a run that never saw the broker."""

    async def spool(values, **arguments):
        network.down = True
        async with device() as producer:
            for value in values:
                await producer.send(name, value, **arguments)
        network.down = False

    return spool


async def put(producer, topic, value, **arguments):
    return await (await producer.send(topic, value, **arguments)).wait()


async def test_while_the_broker_answers_nothing_is_written_to_disk(lb, name, device, folder):
    await lb.create_topic(name, partitions=3)
    async with device(fall_back_after=60) as producer:
        before = (folder / "spool.sqlite3").read_bytes()
        receipts = [await producer.send(name, n, key=f"k{n}") for n in range(50)]
        places = [await receipt.wait() for receipt in receipts]
        assert (folder / "spool.sqlite3").read_bytes() == before
        with pytest.raises(ValueError, match="partitions 0 to 2, not 3"):
            await producer.send(name, 0, partition=3)
    records = sorted(await replayed(lb, name), key=lambda record: record.value)
    assert places == [logbroker.Stored(name, record.partition, record.offset) for record in records]
    assert producer.stored == 50


async def test_a_device_that_boots_offline_spools_and_a_later_run_sends_it_all_as_it_was(lb, name, device, network):
    await lb.create_topic(name, partitions=4)
    network.down = True
    async with device() as producer:
        for n in range(200):
            receipt = await producer.send(name, {"n": n}, key=f"k{n % 10}", timestamp=1000 + n, headers={"a": "b"})
        assert await receipt.wait() == logbroker.Stored(name, -1, -1, "spool")
        await producer.send(name, None, partition=3)
        with pytest.raises(logbroker.UnavailableError, match=r"still holds 201 records: .*network is down"):
            await producer.drain(timeout=0.2)
    assert (producer.spooled, producer.stored) == (201, 0)

    network.down = False
    async with device() as producer:
        await producer.drain()
    assert (producer.spooled, producer.stored) == (0, 201)
    async with lb.producer() as plain:
        partition_of = {f"k{n}": (await put(plain, name, "probe", key=f"k{n}")).partition for n in range(10)}
    records = [record for record in await replayed(lb, name) if record.value != "probe"]
    assert [record.partition for record in records if record.value is None] == [3]
    for key, partition in partition_of.items():
        found = [(r.partition, r.value["n"], r.timestamp_ms, r.headers[-1]) for r in records if r.key == key]
        assert found == [(partition, n, 1000 + n, ("a", b"b")) for n in range(int(key[1]), 200, 10)]


async def test_order_holds_from_memory_to_spool_and_back_under_a_steady_flow(lb, name, device, network):
    await lb.create_topic(name, partitions=2)
    sent = 0

    async def flow_until(where):
        nonlocal sent
        receipts = []

        async def flow():
            nonlocal sent
            while True:
                receipts.append(await producer.send(name, sent, partition=sent % 2))
                sent += 1
                await trio.sleep(0.001)

        async with trio.open_nursery() as nursery:
            nursery.start_soon(flow)
            await eventually(lambda: len(receipts) > 5)
            await until_async(lambda: receipts[-1].wait(), lambda place: place.where == where)
            nursery.cancel_scope.cancel()

    async with device(fall_back_after=0.4) as producer:
        for _ in range(2):
            await flow_until("cluster")
            network.faults[ProduceRequest] = ["lose reply"] * 1000
            await flow_until("spool")
            network.faults.clear()
        await flow_until("cluster")
        await producer.drain()
    for partition in range(2):
        assert await values_of(lb, name, partition=partition) == list(range(partition, sent, 2))


async def test_new_records_do_not_wait_for_a_long_drain(device, spooled, network, name):
    await spooled([bytes(600_000)] * 3)
    network.faults[ProduceRequest] = ["hang"]
    async with device(fall_back_after=4000) as producer:
        await eventually(lambda: network.count(ProduceRequest))
        with trio.fail_after(15):
            assert (await put(producer, name, "new")).where == "spool"


async def test_a_batch_in_doubt_is_spooled_with_its_stamp_and_not_stored_twice(lb, name, device, network):
    await lb.create_topic(name)
    network.faults[ProduceRequest] = ["lose reply"] * 1000
    async with device(fall_back_after=1) as producer:
        assert (await put(producer, name, "unsure")).where == "spool"
        await producer.send(name, "next")
    network.faults.clear()
    async with device() as producer:
        await producer.drain()
    assert await values_of(lb, name) == ["unsure", "next"]


async def test_whenever_a_drain_is_cut_short_the_next_run_stores_each_record_once(
    lb, name, device, spooled, network, folder, tmp_path, monkeypatch
):
    """The file is copied as each batch leaves. A crash before the next commit would leave it so."""
    await lb.create_topic(name, partitions=2, settings={"max.message.bytes": 3000})
    values = [os.urandom(200) for _ in range(40)]
    await spooled(values[:20], partition=0)
    await spooled(values[20:], partition=1)
    copies, send = [], courier.Courier.send

    async def copy_and_send(*arguments):
        copies.append(shutil.copytree(folder, tmp_path / f"copy{len(copies)}"))
        await send(*arguments)
        if len(copies) == 2:  # The first was too large, and this one is stored.
            await trio.sleep_forever()

    with monkeypatch.context() as patch:
        patch.setattr(courier.Courier, "send", copy_and_send)
        async with device():
            await until_async(lambda: replayed(lb, name), lambda records: len(records) >= 20)
    async with device(spool=copies[-1]) as producer:
        assert producer.spooled == 40
        await producer.drain()
    assert [*await values_of(lb, name, partition=0), *await values_of(lb, name, partition=1)] == values


async def test_a_stamp_is_not_used_on_a_topic_that_was_made_again(lb, name, device, network):
    await lb.create_topic(name, partitions=8)
    network.faults[ProduceRequest] = ["lose reply"] * 1000
    async with device(fall_back_after=0.5) as producer:
        for n in range(20):
            await producer.send(name, n, key=str(n))
    await lb.delete_topic(name)
    await lb.create_topic(name, partitions=1)
    network.faults.clear()
    async with device() as producer:
        await producer.drain()
    assert sorted(await values_of(lb, name)) == list(range(20))


async def test_with_a_backfill_topic_new_records_do_not_wait_for_the_spool(lb, name, device, spooled):
    await lb.create_topic(name, partitions=4)
    await lb.create_topic(late := f"{name}.late", settings={"lb.backlog.max.records": 3})
    await spooled(range(5), partition=3, timestamp=1000)
    async with device(backfill={name: late}, fall_back_after=60) as producer:
        assert (await put(producer, name, "live")).where == "cluster"
        assert producer.spooled
        await lb.configure_topic(late, {"lb.backlog.max.records": None})
        await producer.drain()
    assert await values_of(lb, name) == ["live"]
    assert [(record.value, record.timestamp_ms) for record in await replayed(lb, late)] == [(n, 1000) for n in range(5)]


@pytest.mark.parametrize("policy", ["reject", "block"])
async def test_what_a_full_topic_refuses_is_spooled_and_follows_once_there_is_room(lb, name, device, policy):
    await lb.create_topic(name, settings={"lb.backlog.max.records": 10, "lb.backlog.policy": policy})
    async with device(fall_back_after=0.5) as producer:
        for n in range(50):
            await producer.send(name, n)
            if n == 9:
                await producer.flush()
        await producer.flush()
        assert producer.spooled >= 40
        seen = []
        with trio.fail_after(60):
            async with lb.consumer(name, group=name) as consumer:
                while len(seen) < 50:
                    seen += [record.value for record in await consumer.next_batch()]
                    await consumer.commit()
        await producer.drain()
    assert seen == await values_of(lb, name) == list(range(50))


async def test_a_record_that_is_too_large_is_set_aside_and_can_be_sent_again(lb, name, device, spooled, caplog):
    await lb.create_topic(name, settings={"max.message.bytes": 2000})
    await spooled([1, 2, large := os.urandom(3000), 3, 4], key="k", timestamp=5)
    async with device() as producer:
        with pytest.raises(logbroker.DeliveryError, match="has set aside 1 record "):
            await producer.drain()
    assert await values_of(lb, name) == [1, 2, 3, 4]
    assert "records are set aside" in caplog.text

    async def send_again():
        async for each in producer.take_set_aside():
            assert (each.topic, each.key, each.value, each.timestamp_ms) == (name, "k", large, 5)
            assert "max.message.bytes" in each.reason
            await producer.send(each.topic, each.raw_value)

    async with device(fall_back_after=60) as producer:
        with pytest.raises(logbroker.DeliveryError, match="1 record was not stored"):
            await send_again()
        assert (producer.spooled, producer.set_aside) == (0, 1)
        await lb.configure_topic(name, {"max.message.bytes": None})
        await send_again()
        assert producer.set_aside == 0
    assert await values_of(lb, name) == [1, 2, 3, 4, large]


async def test_a_closed_topic_sets_spooled_records_aside_and_refuses_new_ones(lb, name, device, spooled):
    await lb.create_topic(name, settings={"lb.closed": "moved to v2"})
    await spooled(range(3))
    async with device(fall_back_after=60) as producer:
        with pytest.raises(logbroker.DeliveryError, match="set aside 3 records"):
            await producer.drain()
        await producer.send(name, "new")
        with pytest.raises(logbroker.RefusedError) as refused:
            await producer.flush()
        assert (refused.value.why, refused.value.reason) == ("closed", "moved to v2")
        taken = [(each.value, "moved to v2" in each.reason) async for each in producer.take_set_aside()]
        await producer.drain()
    assert taken == [(0, True), (1, True), (2, True)]


async def test_a_partition_that_turns_out_not_to_exist_holds_up_no_other_record(lb, name, device, spooled):
    await lb.create_topic(name)
    await spooled(["stray"], partition=7)
    await spooled(["fine"])
    async with device() as producer:
        await eventually(lambda: not producer.spooled)
        (stray,) = [each async for each in producer.take_set_aside()]
    assert (stray.value, stray.partition) == ("stray", 7)
    assert "partitions 0 to 0" in stray.reason
    assert await values_of(lb, name) == ["fine"]


async def test_the_records_of_a_deleted_topic_are_set_aside(lb_broker, tmp_path, monkeypatch):
    monkeypatch.setattr(courier, "MISSING_TOPIC_PATIENCE_S", 0.1)
    refresh = logbroker.client.cluster.Cluster.refresh
    # As with a broker that creates no topics.
    monkeypatch.setattr(
        "logbroker.client.cluster.Cluster.refresh", lambda self, topics, create=0: refresh(self, topics)
    )
    async with (
        logbroker.connect(lb_broker.bootstrap) as lb,
        lb.producer(spool=tmp_path / "spool", fall_back_after=0.01) as producer,
    ):
        await producer.send("gone", "x")
        await eventually(lambda: producer.set_aside)
        assert [each.reason async for each in producer.take_set_aside()] == ["topic gone does not exist"]


async def test_a_full_spool_refuses_the_newest_records_and_keeps_the_rest(lb, name, device, network, folder):
    network.down = True
    kept = []

    async def fill():
        while True:
            await put(producer, name, value := os.urandom(3000))
            kept.append(value)

    async with device(spool_bytes=100_000) as producer:
        with pytest.raises(logbroker.DeliveryError, match=r"was not stored: the spool in .* is full") as failure:
            await fill()
        assert isinstance(failure.value.__cause__, logbroker.SpoolError)
        assert not failure.value.in_doubt
        assert producer.spooled == len(kept) > 10
        assert (folder / "spool.sqlite3").stat().st_size < 110_000
        with pytest.raises(logbroker.DeliveryError, match="1 record was not stored"):
            await producer.flush()
        network.down = False
        await producer.drain()
    assert await values_of(lb, name) == kept


async def test_a_nearly_full_disk_takes_no_more_but_still_drains(lb, name, device, spooled, network, monkeypatch):
    await spooled(["kept"])
    monkeypatch.setattr(spool_file.shutil, "disk_usage", lambda _: SimpleNamespace(free=2**20))
    network.down = True
    async with device() as producer:
        await producer.send(name, "refused")
        with pytest.raises(logbroker.DeliveryError, match="is full: no space left on device"):
            await producer.flush()
        network.down = False
        await producer.drain()
    assert await values_of(lb, name) == ["kept"]


async def test_a_drain_outlasts_failed_writes_and_repeats_nothing(lb, name, device, spooled, monkeypatch, caplog):
    await spooled(range(10))
    replace, plan = spool_file.SpoolFile.replace, [True, False, True, True]

    def failing(*arguments):
        if plan and plan.pop(0):
            raise sqlite3.OperationalError("disk I/O error")
        return replace(*arguments)

    monkeypatch.setattr(spool_file.SpoolFile, "replace", failing)
    async with device() as producer:
        await producer.drain()
    assert (plan, producer.stored) == ([], 10)
    assert await values_of(lb, name) == list(range(10))
    assert "disk I/O error; trying again" in caplog.text


async def test_a_damaged_record_is_never_sent_and_holds_up_no_other(lb, name, device, spooled, folder, caplog):
    for value in (b"before", marked := os.urandom(32), b"after"):
        await spooled([value])
    file = folder / "spool.sqlite3"
    assert marked[8:24] in file.read_bytes()
    file.write_bytes(file.read_bytes().replace(marked[8:24], bytes(16)))
    async with device() as producer:
        with pytest.raises(logbroker.DeliveryError, match="set aside 1 record "):
            await producer.drain()
        assert [each async for each in producer.take_set_aside()] == []
        await producer.drain()
    assert await values_of(lb, name) == [b"before", b"after"]
    assert "dropped damaged records" in caplog.text


async def test_a_cancelled_producer_spools_what_it_holds(lb, name, device, network, monkeypatch):
    monkeypatch.setattr(background, "GRACE_S", 0.01)
    network.faults[ProduceRequest] = ["hang"]
    with trio.CancelScope() as scope:
        async with device(fall_back_after=600) as producer:
            await producer.send(name, "in flight")
            await eventually(lambda: network.count(ProduceRequest))
            await producer.send(name, "behind it")
            scope.cancel()
    assert producer.spooled == 2
    async with device() as producer:
        await producer.drain()
    assert await values_of(lb, name) == ["in flight", "behind it"]


async def test_a_spool_that_cannot_be_used_says_why_and_is_left_alone(device, folder, tmp_path):
    async def refused(message, **options):
        with pytest.raises(logbroker.SpoolError, match=message):
            async with device(**options):
                pass

    for _ in ("new", "reopened"):
        async with device():
            await refused("another producer has it open")
    file = folder / "spool.sqlite3"
    await refused("File exists", spool=file)
    for change, message in [("user_version=2", "in format 2"), ("application_id=7", "some other program's")]:
        with closing(sqlite3.connect(file)) as database:
            database.execute(f"PRAGMA {change}")
        before = file.read_bytes()
        await refused(message)
        assert file.read_bytes() == before
    file.write_bytes(b"not a database" * 100)
    await refused("file is not a database")


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"spool": None, "backfill": "late"}, ValueError, "needs a `spool`"),
        ({"spool": ""}, ValueError, "cannot be the path"),
        ({"spool_bytes": 1000}, ValueError, "from 65,536 up"),
        ({"backfill": "no spaces"}, ValueError, "is not a topic name"),
        ({"backfill": ["late"]}, TypeError, "is a str, not list"),
        ({"fall_back_after": 0}, ValueError, "above 0"),
        ({"standby": "http://other"}, ValueError, "not a broker's address"),
        ({"standby": ["other:1"]}, TypeError, "`standby` is text"),
    ],
)
async def test_bad_options(lb, folder, options, error, message):
    with pytest.raises(error, match=message):
        lb.producer(**{"spool": folder} | options)
    assert not folder.exists()


async def test_what_can_be_seen_to_be_wrong_offline_is_not_spooled(device, network, name):
    network.down = True
    async with device() as producer:
        with pytest.raises(ValueError, match="is not a topic name"):
            await producer.send("no spaces", 1)
        with pytest.raises(ValueError, match="not -1"):
            await producer.send(name, 1, partition=-1)
    assert producer.spooled == 0
