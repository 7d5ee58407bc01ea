"""`lb verify` as an admin meets it, and what it does for the metadata and the folder's other files."""

import errno
import json
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from stat import ST_DEV

import confluent_kafka
import pytest
import trio

import logbroker.blocking
from logbroker.backup.layout import PIECES
from logbroker.client.times import now_ms
from logbroker.metadata.sqlite import TABLES
from logbroker.metadata.store import CannotServe
from logbroker.verify.folder import Verification
from logbroker.verify.media import PatientDisk
from tests.support.command import printed, run_lb_here
from tests.support.local import local_broker
from tests.support.process import BrokerProcess
from tests.verify.folders import files_in, serve, verify


@pytest.fixture
def folder(sample, tmp_path):
    return shutil.copytree(sample.stopped, tmp_path / "data")


@pytest.fixture
def lb(capfd):
    return lambda *arguments, status=0: printed(run_lb_here(capfd, *arguments, status=status))


def segments_of(sample, folder, topic):
    logs = folder.glob(f"partitions/{sample.served.metadata[f'topics/{topic}'].id.hex()}-*/*.log")
    return sorted(path for path in logs if path.stat().st_size)


def overwrite(path, at, data):
    with path.open("r+b") as file:
        file.seek(at, os.SEEK_END if at < 0 else os.SEEK_SET)
        file.write(data)


def test_damage_is_named_then_repaired_and_the_exit_status_tells_which(lb, sample, folder):
    assert lb("verify", folder).endswith(": no damage.\n")
    assert lb("verify", folder, "--json") == "[]\n"
    path = segments_of(sample, folder, "plain")[0]
    overwrite(path, 80, b"?")
    said = lb("verify", folder, status=1)
    assert f"damaged: {path.relative_to(folder)} is damaged (plain-0, offsets 0 to 1, bytes 0 to " in said
    assert f"lb verify {folder} --repair" in said
    (found,) = json.loads(lb("verify", folder, "--json", status=1))
    assert found.items() >= {"state": "damaged", "topic": "plain", "first_offset": 0, "last_offset": 1}.items()
    (found,) = json.loads(lb("verify", folder, "--json", "--repair", status=3))
    assert json.loads((folder / found["set_aside"] / "findings.json").read_text()) == [found]
    path.with_suffix(".index").unlink()
    assert "1 fault repaired, with no loss" in lb("verify", folder, "--repair")
    assert "no damage" in lb("verify", folder, "--repair")


def test_a_torn_tail_is_no_damage(lb, sample, folder):
    with segments_of(sample, folder, "plain")[-1].open("ab") as file:
        file.write(b"half a batch")
    before = files_in(folder)
    assert "ends in a torn write" in lb("verify", folder, "--repair")
    assert files_in(folder) == before


@pytest.mark.lengthy
def test_a_folder_in_use_or_of_another_kind_is_refused(lb, broker_process, tmp_path):
    for flags in ([], ["--repair"]):
        assert "Stop the broker first" in lb("verify", tmp_path / "data", *flags, status=1)
    assert "neither a data folder nor a backup" in lb("verify", tmp_path, status=1)
    assert "there is no" in lb("verify", tmp_path / "absent", "--repair", status=1)
    assert not (tmp_path / "absent").exists()

    lb("topic", "create", "t", "-b", broker_process.bootstrap)
    (rows := tmp_path / "rows.jsonl").write_text('{"a": 1}\n')
    lb("produce", "t", rows, "-b", broker_process.bootstrap)
    lb("backup", backup := tmp_path / "backup", "-b", broker_process.bootstrap)
    assert "no damage" in lb("verify", backup)
    overwrite(max((path for path in (backup / PIECES).rglob("*") if path.is_file()), key=os.path.getsize), -9, b"?")
    assert "(t-0, offset 0)" in lb("verify", backup, status=1)
    assert "not repaired in place" in lb("verify", backup, "--repair", status=1)


@pytest.mark.parametrize("repairs", [False, True])
async def test_a_broker_that_is_kept_out_by_a_check_says_so(folder, repairs):
    (folder / "inventory").unlink()
    last_broker = (folder / "lock").read_bytes()
    with closing(Verification(folder, repairs, now_ms).run()) as findings:
        next(findings)
        with pytest.raises(CannotServe, match="`lb verify` holds its lock") as refusal:
            await local_broker(folder).__aenter__()
    assert "Wait" in refusal.value.advice
    assert (folder / "lock").read_bytes() == last_broker


async def test_loss_in_an_internal_topic_says_whose_state_it_may_be_and_the_groups_load_again(sample, folder):
    overwrite(segments_of(sample, folder, "__transaction_state")[0], 80, b"???")
    overwrite(segments_of(sample, folder, "__consumer_offsets")[0], 80, b"???")
    losses = {finding.topic: finding.loss for finding in await verify(folder, repairs=True)}
    assert "a producer may be fenced" in losses["__transaction_state"]
    assert "'teller'" in losses["__transaction_state"]
    assert "a group may go back to an earlier commit" in losses["__consumer_offsets"]
    async with local_broker(folder) as broker, logbroker.connect(str(broker.listening)) as client:
        await client.reset_group("readers", "earliest", topic="plain")
        async with client.producer(transactional_id="teller") as producer, producer.transaction():
            await producer.send("ledger", b"more")


@pytest.mark.parametrize("page", range(3))
async def test_any_one_page_of_the_metadata_can_be_lost(sample, folder, page):
    overwrite(folder / "metadata.sqlite3", page * 4096, bytes(4096))
    with pytest.raises(CannotServe) as refusal:
        await local_broker(folder).__aenter__()
    assert "lb verify" in refusal.value.advice
    assert [(each.file, each.loss) for each in await verify(folder, repairs=True)] == [("metadata.sqlite3", None)]
    assert (await serve(folder)).metadata == sample.served.metadata


@pytest.mark.parametrize("harm", ["DELETE FROM {} WHERE", "UPDATE {} SET value = x'00' WHERE", None])
async def test_lost_metadata_is_owned_up_to_and_its_records_can_still_be_read(sample, folder, harm):
    with closing(sqlite3.connect(folder / "metadata.sqlite3")) as database, database:
        for table in TABLES if harm else ():
            database.execute(f"{harm.format(table)} key = 'topics/plain'")
    if harm is None:
        (folder / "metadata.sqlite3").unlink()
    assert await serve(folder) is None
    (finding,) = await verify(folder, repairs=True)
    assert "recovered-ID" in finding.loss
    assert ("'topics/plain'" in finding.loss) == str(harm).startswith("UPDATE")
    name = f"recovered-{sample.served.metadata['topics/plain'].id.hex()}"
    served = await serve(folder)
    assert served.metadata[f"topics/{name}"].settings == {"retention.ms": "-1"}
    plain = {(name, *place[1:]): batch for place, batch in sample.served.batches.items() if place[0] == "plain"}
    assert served.batches.items() >= plain.items()


def test_a_newer_format_is_not_taken_for_damage(lb, folder):
    with closing(sqlite3.connect(folder / "metadata.sqlite3")) as database:
        database.executescript("DROP TABLE entries; DROP TABLE spare; PRAGMA user_version=2")
    before = files_in(folder)
    assert "Upgrade logbroker" in lb("verify", folder, "--repair", status=1)
    assert files_in(folder) == before


@pytest.mark.parametrize("name", ["identity", "inventory"])
async def test_a_missing_file_of_the_folders_own_is_made_again(sample, folder, name):
    whole = (folder / name).read_bytes()
    (folder / name).unlink()
    assert [(each.file, each.problem, each.loss) for each in await verify(folder, True)] == [(name, "is missing", None)]
    assert (folder / name).read_bytes() == whole


async def test_a_missing_partition_is_found(sample, folder):
    shutil.rmtree(segments_of(sample, folder, "plain")[0].parent)
    assert [(each.topic, each.problem) for each in await verify(folder, True)] == [("plain", "is missing or empty")]
    assert await verify(folder) == []


async def test_a_bad_sector_is_damage_like_any_other(sample, folder, monkeypatch):
    bad, pread = segments_of(sample, folder, "plain")[0].stat().st_ino, os.pread

    def failing(descriptor, size, position):
        if os.fstat(descriptor).st_ino == bad:
            raise OSError(errno.EIO, "Input/output error")
        return pread(descriptor, size, position)

    monkeypatch.setattr(os, "pread", failing)
    assert [(each.topic, each.first_offset) for each in await verify(folder, repairs=True)] == [("plain", 0)]
    assert await verify(folder) == []


async def test_a_repair_of_the_metadata_that_is_cut_short_keeps_brokers_out_until_it_is_finished(sample, folder):
    class Dying(PatientDisk):
        def rename(self, source, target):
            if source.parent.name == "repairing":
                raise OSError(errno.EIO, "Input/output error")
            super().rename(source, target)

    overwrite(folder / "metadata.sqlite3", 0, b"?")
    with pytest.raises(OSError, match="Input/output"):
        await trio.to_thread.run_sync(lambda: list(Verification(folder, True, now_ms, Dying()).run()))
    with pytest.raises(CannotServe, match="a repair of it was cut short"):
        await local_broker(folder).__aenter__()
    assert [each.file for each in await verify(folder)] == ["repair-plan"]
    assert [(each.state, each.file) for each in await verify(folder, True)] == [("repaired", "metadata.sqlite3")]
    assert (await serve(folder)).metadata == sample.served.metadata


@pytest.mark.parametrize("mounted", ["partitions", "set-aside"])
def test_a_repair_that_would_have_to_cross_file_systems_is_not_begun(lb, sample, folder, monkeypatch, mounted):
    def stat(path, **options):
        found = list(real_stat(path, **options))
        found[ST_DEV] += path.is_relative_to(folder / mounted)
        return os.stat_result(found)

    (folder / "set-aside").mkdir()
    overwrite(segments_of(sample, folder, "plain")[0], 80, b"?")
    before, real_stat = files_in(folder), Path.stat
    monkeypatch.setattr(Path, "stat", stat)
    assert "is on another file system" in lb("verify", folder, "--repair", status=1)
    assert files_in(folder) == before


@pytest.mark.lengthy
def test_clients_queues_and_backups_go_on_over_a_repaired_log(lb, tmp_path):
    with logbroker.blocking.embedded(folder := tmp_path / "data") as client:
        client.create_queue("jobs")
        with client.producer(transactional_id="teller", compression="none") as producer:
            for value in (b"first", b"spoilt", b"third", b"lost with the end"):
                with producer.transaction():
                    producer.send("jobs", value, key="k" if value == b"first" else "other")
    (path,) = (path for path in folder.glob("partitions/*/*.log") if b"spoilt" in path.read_bytes())
    overwrite(path, path.read_bytes().index(b"spoilt"), bytes(60))  # Its marker too.
    os.truncate(path, path.read_bytes().index(b"lost with the end"))
    path.with_suffix(".index").unlink()
    assert "the next offset will be" in lb("verify", folder, "--repair", status=3)
    with BrokerProcess(folder) as broker, logbroker.blocking.connect(broker.bootstrap) as client:
        with client.producer() as producer:
            assert producer.send("jobs", b"new").wait().offset > 2**31
        expected = [b"first", b"third", b"new"]
        client.create_queue("late", topics="jobs")
        client.create_queue("picky", topics="jobs", match="k")
        assert [row.depth for name in ("late", "picky") for row in client.lag(name)] == [3, 1]
        consumer = confluent_kafka.Consumer({"bootstrap.servers": broker.bootstrap, "group.id": "g"})
        with closing(consumer):
            consumer.assign([confluent_kafka.TopicPartition("jobs", 0, 0)])
            assert [message.value() for message in consumer.consume(3, timeout=30)] == expected
        done = []
        client.queue("jobs").work(lambda job: done.append(job.value), workers=1, until_empty=True)
        assert done == expected
        lb("backup", tmp_path / "backup", "-b", broker.bootstrap)
    lb("restore", tmp_path / "backup", "--data-dir", tmp_path / "restored")
    assert "no damage" in lb("verify", tmp_path / "restored")
