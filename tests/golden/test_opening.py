"""What each version stored, this one reads. `make golden` writes it, and `__main__.py` shows what is in it."""

import sqlite3
import tarfile
import time
from contextlib import closing
from importlib import metadata
from pathlib import Path

import cbor2
import pytest
import trio

import logbroker
from logbroker.backup.checking import check_backup
from logbroker.backup.restoring import restore
from logbroker.coordinators.groups import stored as groups
from logbroker.coordinators.queues import ledger
from logbroker.coordinators.transactions import stored as transactions
from logbroker.metadata import model
from logbroker.verify.folder import Verification
from logbroker.wire.batch import read_records, split_batches
from logbroker.wire.compression import Codec
from logbroker.wire.messages.share_groups import ShareGroupDescribeRequest
from logbroker.wire.messages.transaction_admin import DescribeTransactionsRequest
from logbroker.wire.messages.transactions import EndTxnRequest
from logbroker.wire.topic_names import GROUPS_TOPIC, QUEUES_TOPIC, TRANSACTIONS_TOPIC
from tests.client.steps import replayed, values_of
from tests.golden.contents import AWAY, PASSWORD, as_admin, idempotent_batch
from tests.support.local import local_broker
from tests.support.logins import logged_in

ARCHIVES = sorted(Path(__file__).parent.glob("*.tar.gz"))


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.name)
def folder(request, tmp_path):
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


@pytest.fixture
def clock(folder, monkeypatch):
    """It goes on from when the data was written, so that nothing has expired."""
    behind_ns = time.time_ns() - int((folder / "written-ms").read_text()) * 1_000_000
    for module in ("intake", "times"):
        monkeypatch.setattr(f"logbroker.client.{module}.time_ns", lambda: time.time_ns() - behind_ns)
    return lambda: (time.time_ns() - behind_ns) // 1_000_000


async def check_records(lb, wire):
    names = {"aborts", "carried", "codecs", "compacted", "held", "idempotent", "jobs", "repaired", "transactions"}
    assert {topic.name.removesuffix(".dead") for topic in await lb.list_topics()} == names
    assert [(each.offset, each.raw_value) for each in await replayed(lb, "repaired")] == [(0, b"before"), (2, b"after")]
    assert await values_of(lb, "aborts") == ["committed"]
    assert len(await values_of(lb, "aborts", uncommitted=True)) == 1026
    stored = [value for codec in Codec for value in (b"first", codec.name.encode())]
    assert [(record.offset, record.raw_value) for record in await replayed(lb, "codecs")] == [*enumerate(stored)][1:]
    for codec in Codec:
        assert next(split_batches((await wire.fetch("codecs", 2 * codec + 1)).records))[0].codec == codec
    assert "sold out" in (await wire.produce("codecs", idempotent_batch())).error_message
    compacted = [(record.offset, record.raw_key, record.raw_value) for record in await replayed(lb, "compacted")]
    assert compacted == [(2, b"a", b"new"), (3, b"b", None), (4, b"c", b"last")]
    described = await lb.describe_topic("idempotent")
    assert len(described.partitions) == 2
    assert described.settings.items() >= {"retention.ms": "86400000", "lb.sync": "interval"}.items()
    assert await wire.values("idempotent") == [b"once"]
    assert await values_of(lb, "transactions") == ["committed"]
    assert await values_of(lb, "transactions", uncommitted=True) == ["committed", "aborted", "open"]


async def check_groups_and_queue(lb):
    for group, offset in (("classic", 4), ("consumer", 6)):
        assert [each.committed for each in (await lb.describe_group(group)).offsets] == [offset]
    queue = lb.queue("jobs")
    states = [(await queue.ticket(f"jobs:0:{offset}").position()).state for offset in range(5)]
    assert states == ["delayed", "settled", "delayed", "settled", "waiting"]
    (letter,) = [letter async for letter in queue.dead()]
    assert letter.value == "dead"
    assert "hopeless" in letter.error
    assert (await lb.describe_queue("jobs")).attempts == 3
    carried = []
    await lb.queue("carried").work(lambda job: carried.append(job.value), until_empty=True)
    assert carried == ["redriven"]


def check_settings(broker):
    assert broker.cluster.broker_settings(None) == {"num.partitions": "3"}
    assert broker.cluster.broker_settings(broker.cluster.node_id) == {"max.connections": "900"}


async def check_access(lb, broker):
    assert [(quota.user, quota.consumer_byte_rate) for quota in await lb.list_quotas()] == [("reader", 1e6)]
    async with logbroker.connect(str(broker.listening), user="reader", password=PASSWORD) as reader:
        assert len(await replayed(reader, "codecs")) == 9
        with pytest.raises(logbroker.DeniedError):
            await replayed(reader, "compacted")


def test_there_is_stored_data_to_open():
    assert ARCHIVES


def test_this_version_has_stored_every_kind_of_state(tmp_path):
    with tarfile.open(Path(__file__).with_name(f"{metadata.version('logbroker')}.tar.gz")) as archive:
        archive.extractall(tmp_path, filter="data")
    data = tmp_path / "data"
    for pattern in ("set-aside/*", "partitions/*/*.aborts", "partitions/*/*-*-*.log", "partitions/*/checkpoint"):
        assert list(data.glob(pattern)), pattern
    with closing(sqlite3.connect(data / "metadata.sqlite3")) as database:
        entries = dict(database.execute("SELECT key, value FROM entries WHERE key != ''"))
    passing = {"brokers", "deleted"}  # A node that has stopped cleanly has neither.
    assert {key.partition("/")[0] for key in entries} | passing == set(model.KINDS)
    for topic, kinds in {
        GROUPS_TOPIC: groups.KINDS,
        QUEUES_TOPIC: ledger.KINDS,
        TRANSACTIONS_TOPIC: transactions.KINDS,
    }.items():
        topic_id = cbor2.loads(entries[model.topic_key(topic)])[1]["id"]
        segments = sorted(data.glob(f"partitions/{topic_id.hex()}-*/*.log"))
        batches = (batch for segment in segments for batch in split_batches(segment.read_bytes()))
        latest = {bytes(record[2]): record[3] for batch in batches for record in read_records(*batch)}
        assert {cbor2.loads(key)[1] for key, value in latest.items() if value} == set(kinds)


async def test_a_data_folder_opens_whole(folder, clock):
    assert list(Verification(folder / "data", False, clock).run()) == []
    async with (
        local_broker(folder / "data", auth=True, wall_clock=clock) as broker,
        as_admin(broker) as lb,
        logged_in(broker) as wire,
    ):
        assert len(broker.replicas.leader(broker.cluster.topics["codecs"], 0).log.segments()) >= len(Codec)
        repeated = await wire.produce("idempotent", idempotent_batch())
        assert (repeated.error_code, repeated.base_offset) == (0, 0)
        await check_records(lb, wire)
        await check_groups_and_queue(lb)
        await check_access(lb, broker)
        check_settings(broker)
        for group in ("live", "live-classic"):
            assert len((await lb.describe_group(group)).members) == 1
        states = [(await lb.queue("held").ticket(f"held:0:{offset}").position()).state for offset in range(3)]
        assert states == ["settled", "delayed", "running"]
        (sharing,) = (await wire.call(ShareGroupDescribeRequest(["held"]))).groups
        assert "sharer" in [member.member_id for member in sharing.members]
        teller, copier = (await wire.call(DescribeTransactionsRequest(["teller", "copier"]))).transaction_states
        assert teller.transaction_state == copier.transaction_state == "Ongoing"
        assert not (
            await wire.call(EndTxnRequest("copier", copier.producer_id, copier.producer_epoch, True))
        ).error_code
        with trio.fail_after(30):
            while not (offsets := (await lb.describe_group("pending")).offsets):  # noqa: ASYNC110 - only asking shows it.
                await trio.sleep(0.01)
        assert [each.committed for each in offsets] == [7]
        async with lb.producer(transactional_id="teller") as producer, producer.transaction():
            await producer.send("transactions", "next")
        assert await values_of(lb, "transactions") == ["committed", "next"]


async def test_a_backup_is_restored_whole(folder, clock):
    assert check_backup(folder / "backup").faults == []
    await restore(folder / "backup", folder / "restored", wall_clock=clock)
    async with (
        local_broker(folder / "restored", auth=True, wall_clock=clock) as broker,
        as_admin(broker) as lb,
        logged_in(broker) as wire,
    ):
        await check_records(lb, wire)
        await check_groups_and_queue(lb)
        await check_access(lb, broker)
        check_settings(broker)


async def test_a_spool_is_drained(folder):
    async with local_broker(folder / "new") as broker, logbroker.connect(str(broker.listening)) as lb:
        async with lb.producer(spool=folder / "spool") as producer:
            await producer.drain(timeout="30s")
        assert await values_of(lb, "spooled") == AWAY
