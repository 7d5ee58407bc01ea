"""What each version stored, this one reads. `make golden` writes it, and `__main__.py` shows what is in it."""

import tarfile
import time
from pathlib import Path

import pytest

import logbroker
from logbroker.backup.checking import check_backup
from logbroker.backup.restoring import restore
from logbroker.verify.folder import Verification
from logbroker.wire.batch import split_batches
from logbroker.wire.compression import Codec
from logbroker.wire.messages.transaction_admin import DescribeTransactionsRequest
from tests.client.steps import replayed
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


async def values(lb, topic, **options):
    return [record.value for record in await replayed(lb, topic, **options)]


async def check_records(lb, wire):
    names = ["codecs", "compacted", "idempotent", "jobs", "jobs.dead", "transactions"]
    assert [topic.name for topic in await lb.list_topics()] == names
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
    assert await values(lb, "transactions") == ["committed"]
    assert await values(lb, "transactions", uncommitted=True) == ["committed", "aborted", "open"]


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


async def check_access(lb, broker):
    assert [(quota.user, quota.consumer_byte_rate) for quota in await lb.list_quotas()] == [("reader", 1e6)]
    async with logbroker.connect(str(broker.listening), user="reader", password=PASSWORD) as reader:
        assert len(await replayed(reader, "codecs")) == 9
        with pytest.raises(logbroker.DeniedError):
            await replayed(reader, "compacted")


def test_there_is_stored_data_to_open():
    assert ARCHIVES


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
        assert len((await lb.describe_group("live")).members) == 1
        (teller,) = (await wire.call(DescribeTransactionsRequest(["teller"]))).transaction_states
        assert teller.transaction_state == "Ongoing"
        async with lb.producer(transactional_id="teller") as producer, producer.transaction():
            await producer.send("transactions", "next")
        assert await values(lb, "transactions") == ["committed", "next"]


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


async def test_a_spool_is_drained(folder):
    async with local_broker(folder / "new") as broker, logbroker.connect(str(broker.listening)) as lb:
        async with lb.producer(spool=folder / "spool") as producer:
            await producer.drain(timeout="30s")
        assert await values(lb, "spooled") == AWAY
