"""Later runs, and logs that change while they are copied."""

import shutil
from random import Random

import pytest
import trio

from logbroker.backup import copying
from logbroker.backup.checking import check_backup
from logbroker.backup.layout import BackupError
from logbroker.partition.compaction import compact
from logbroker.server.admin import cuts
from logbroker.verify.folder import Verification
from logbroker.wire.backup_calls import BeginCut, CutLogs, ReadCut
from tests.backup.steps import back_up, contents, log_of, read, restored, serving, values, write
from tests.queues.steps import ask
from tests.support.local import connect, eventually

NOISE = Random(0).randbytes(10_000)
TABLE = {"cleanup.policy": "compact", "segment.ms": 1, "min.cleanable.dirty.ratio": 0, "delete.retention.ms": 0}


def pieces(backup):
    return {name: data for name, data in contents(backup).items() if name.endswith(".piece")}


async def put(lb, **table):
    for key, value in table.items():
        await trio.sleep(0.002)  # So that each has a segment.
        await write(lb, "table", value, key=key)


async def compact_now(lb):
    storage = lb.broker.replicas.storage
    storage._compactor.start_due = lambda *_: None
    await compact(storage.files, log_of(lb, "table"), storage.wall_clock)


async def table_in(lb):
    latest = {record.key: record.value for record in await read(lb, "table")}
    return {key: value for key, value in latest.items() if value is not None}


async def test_a_later_run_copies_only_what_is_new_and_drops_what_is_gone(tmp_path):
    backup = tmp_path / "backup"
    async with serving(tmp_path / "data") as lb:
        for topic in ("grows", "trimmed", "deleted"):
            await write(lb, topic, NOISE)
        assert (await back_up(lb, backup)).copied_bytes > 30_000
        first = pieces(backup)
        assert (await back_up(lb, backup)).copied_bytes == 0
        assert pieces(backup) == first

        await write(lb, "grows", b"new")
        await lb.trim_topic("trimmed", "latest")
        await lb.delete_topic("deleted")
        await write(lb, "deleted", b"again")
        taken = await back_up(lb, backup)
        assert (taken.copied_bytes < 300, taken.dropped_topics) == (True, ["deleted"])
        assert (len(pieces(backup)), len(pieces(backup).items() & first.items())) == (3, 1)

    async with restored(backup) as lb:
        assert (await values(lb, "grows"), await values(lb, "deleted")) == ([NOISE, b"new"], [b"again"])
        await write(lb, "trimmed", b"next")
        assert [record.offset for record in await read(lb, "trimmed")] == [1]


async def test_frequent_runs_do_not_pile_up_files(tmp_path, monkeypatch):
    monkeypatch.setattr(copying, "FOLD_PIECES", 3)
    async with serving(tmp_path / "data") as lb:
        for number in range(8):
            await write(lb, "t", number)
            await back_up(lb, tmp_path / "backup")
            assert len(pieces(tmp_path / "backup")) <= 3
    async with restored(tmp_path / "backup") as lb:
        assert await values(lb, "t") == list(range(8))


@pytest.mark.parametrize("trim_to", [3, 7])
async def test_a_trim_may_overtake_the_copy(tmp_path, monkeypatch, trim_to):
    async def trim():
        await write(lb, "t", 5, 6, 7)
        await lb.trim_topic("t", trim_to)

    monkeypatch.setattr(cuts, "READ_BYTES", 1)
    async with serving(tmp_path / "data") as lb:
        await write(lb, "t", *range(5), each_alone=True)
        await back_up(lb, tmp_path / "backup", before=(ReadCut, lambda call: call.offset == 1, trim))
    async with restored(tmp_path / "backup") as lb:
        await write(lb, "t", "next")
        assert [(each.offset, each.value) for each in await read(lb, "t")] == [
            *((n, n) for n in range(trim_to, 5)),
            (5, "next"),
        ]


async def test_a_topic_may_be_deleted_and_made_again_meanwhile(tmp_path):
    async def recreate():
        await lb.delete_topic("t")
        await write(lb, "t", "new")

    async with serving(tmp_path / "data") as lb:
        for topic in ("other", "t"):
            await write(lb, topic, "old")
        await back_up(lb, tmp_path / "backup", before=(ReadCut, lambda _: True, recreate))
        async with restored(tmp_path / "backup", "first") as copy:
            assert [topic.name for topic in await copy.list_topics()] == ["other"]
        await back_up(lb, tmp_path / "backup")
    async with restored(tmp_path / "backup") as lb:
        assert await values(lb, "t") == ["new"]


async def test_compaction_waits_so_that_no_key_gives_way_to_a_record_after_the_cut(tmp_path):
    async def overwrite():
        await put(lb, a=2, b=None, c=2)
        await compact_now(lb)

    async with serving(tmp_path / "data") as lb:
        await lb.create_topic("table", settings=TABLE)
        await put(lb, a=1, b=1)
        await back_up(lb, tmp_path / "backup", before=(ReadCut, lambda _: True, overwrite))
        async with restored(tmp_path / "backup", "first") as copy:
            assert await table_in(copy) == {"a": 1, "b": 1}

        # Now the tombstone of b comes and goes between two runs.
        for _ in range(2):
            await compact_now(lb)
        assert [record.key for record in await read(lb, "table")] == ["a", "c"]
        await back_up(lb, tmp_path / "backup")
    async with restored(tmp_path / "backup") as lb:
        assert await table_in(lb) == {"a": 2, "c": 2}


async def test_the_copy_of_a_compacted_topic_does_not_grow_for_ever(tmp_path, monkeypatch):
    monkeypatch.setattr(copying, "_SLACK_BYTES", 0)
    async with serving(tmp_path / "data") as lb:
        await lb.create_topic("table", settings=TABLE)
        for _ in range(8):
            await put(lb, a=NOISE[:1000])
            await compact_now(lb)
            taken = await back_up(lb, tmp_path / "backup")
    assert taken.manifest.partitions[0].size < 6000


async def test_a_backup_that_falls_silent_holds_nothing_up_for_long(tmp_path, monkeypatch):
    monkeypatch.setattr(cuts, "MAX_PAUSE_S", 0.1)
    async with serving(tmp_path / "data") as lb, connect(lb.broker) as wire:
        await lb.create_topic("table", settings=TABLE)
        await ask(wire, BeginCut(token := bytes(16)))
        await ask(wire, CutLogs(token, "records"))
        await ask(wire, CutLogs(token, "transactions"))
        async with lb.producer(transactional_id="x") as producer, producer.transaction():
            await producer.send("table", 0, key="a")
        await put(lb, a=1, b=1)
        assert await table_in(lb) == {"a": 1, "b": 1}
        assert not log_of(lb, "table").due_for_compaction()
        monkeypatch.setattr(cuts, "IDLE_S", 0.01)
        await ask(wire, CutLogs(token, "positions"))
        await eventually(
            lambda: log_of(lb, "table").cleaning.compacted_offset or log_of(lb, "table").due_for_compaction()
        )


async def test_a_run_copies_a_partition_again_if_a_piece_is_missing(tmp_path):
    async with serving(tmp_path / "data") as lb:
        for number in range(2):
            await write(lb, "t", number)
            await back_up(lb, tmp_path / "backup")
        (tmp_path / "backup" / min(pieces(tmp_path / "backup"))).unlink()
        await back_up(lb, tmp_path / "backup")
    assert not check_backup(tmp_path / "backup").faults
    async with restored(tmp_path / "backup") as lb:
        assert await values(lb, "t") == [0, 1]


async def test_other_histories_are_refused_and_change_nothing(tmp_path):
    async def refused(lb, cause):
        with pytest.raises(BackupError, match=cause):
            await back_up(lb, backup)
        assert contents(backup) == good

    backup = tmp_path / "backup"
    async with serving(tmp_path / "data") as lb:
        await write(lb, "a-first", "shared")
        await write(lb, "t", "shared")
    shutil.copytree(tmp_path / "data", tmp_path / "snapshot")
    async with serving(tmp_path / "data") as lb:
        await write(lb, "t", "only in the backup")
        await write(lb, "newer", "only in the backup")
        await back_up(lb, backup)
    good = contents(backup)

    async with serving(tmp_path / "stranger") as lb:
        await refused(lb, "is a backup of cluster .*, and this is cluster")
    async with restored(backup) as lb:
        await refused(lb, "is a backup of cluster .*, and this is cluster")
    async with serving(tmp_path / "snapshot") as lb:
        await refused(lb, "metadata is older")
        for topic in ("a-first", "x", "y"):
            await write(lb, topic, "copied before the refusal")
        await refused(lb, "topic t, partition 0 no longer has the records that .* end at offset 1")
        await write(lb, "t", "another at that offset", "and more", each_alone=True)
        await refused(lb, "topic t, partition 0 no longer has the records")


async def test_what_a_repair_lost_is_not_dropped_from_the_backup(tmp_path):
    async with serving(tmp_path / "data") as lb:
        await write(lb, "t", b"first", b"rots", b"last", each_alone=True)
        await back_up(lb, tmp_path / "backup")
        (segment,) = log_of(lb, "t").folder.glob("*.log")
    segment.write_bytes(segment.read_bytes().replace(b"rots", b"ROTS"))
    assert any(finding.loss for finding in list(Verification(tmp_path / "data", True, lambda: 1).run()))

    async with serving(tmp_path / "data") as lb:
        with pytest.raises(BackupError, match="topic t, partition 0 has lost records in a repair"):
            await back_up(lb, tmp_path / "backup")
        for _ in range(2):
            await back_up(lb, tmp_path / "new")
    for name, expected in [("backup", [b"first", b"rots", b"last"]), ("new", [b"first", b"last"])]:
        async with restored(tmp_path / name, f"from-{name}") as lb:
            assert await values(lb, "t") == expected


@pytest.mark.parametrize("is_all_gone", [True, False])
async def test_a_log_that_a_repair_began_again_does_not_pass_for_a_trimmed_one(tmp_path, is_all_gone):
    async with serving(tmp_path / "data") as lb:
        await write(lb, "t", b"the only copy")
        await back_up(lb, tmp_path / "backup")
        folder = log_of(lb, "t").folder
    if is_all_gone:
        shutil.rmtree(folder)
    for path in folder.glob("0*"):
        path.unlink()
    assert any(finding.loss for finding in list(Verification(tmp_path / "data", True, lambda: 1).run()))

    before = contents(tmp_path / "backup")
    async with serving(tmp_path / "data") as lb:
        with pytest.raises(BackupError, match="topic t, partition 0 has lost records in a repair"):
            await back_up(lb, tmp_path / "backup")
    assert contents(tmp_path / "backup") == before


async def test_topics_whose_names_a_repair_lost_keep_them_in_the_backup(tmp_path):
    async with serving(tmp_path / "data") as lb:
        await write(lb, "t", b"kept")
        revision = (await back_up(lb, tmp_path / "backup")).manifest.revision
    (tmp_path / "data" / "metadata.sqlite3").unlink()
    assert any(finding.loss for finding in list(Verification(tmp_path / "data", True, lambda: 1).run()))

    before = contents(tmp_path / "backup")
    async with serving(tmp_path / "data") as lb:
        while lb.broker.cluster.revision < revision:
            await lb.create_topic(f"new-{lb.broker.cluster.revision}")
        with pytest.raises(BackupError, match="topic t has lost its name in a repair"):
            await back_up(lb, tmp_path / "backup")
    assert contents(tmp_path / "backup") == before
