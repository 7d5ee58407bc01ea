"""Backups of a simulated cluster under load and faults. Each is restored on a real disk, and checked there."""

import itertools
import os
import shutil
from collections import Counter
from contextlib import suppress
from functools import partial

import pytest
import trio

import logbroker
from logbroker.backup.entries import topics_in
from logbroker.backup.layout import BackupError, piece_path, read_manifest
from logbroker.backup.pieces import read_piece
from logbroker.coordinators.queues import ledger
from logbroker.coordinators.records import LastValues
from logbroker.coordinators.transactions.pauses import Pauses
from logbroker.server.admin import cuts
from logbroker.wire.backup_calls import CutLogs, ReadCut
from logbroker.wire.topic_names import QUEUES_TOPIC
from tests.backup.steps import LoopDisk, back_up, contents, read, restored, values, write
from tests.replication import stories
from tests.simulation.world import START_MS, simulate

TABLE = {"cleanup.policy": "compact", "max.compaction.lag.ms": 500, "delete.retention.ms": 0}
KEYS = 5


class Load:
    """Tellers write each transfer to two topics, and a relay copies one of those with its offsets, all in transactions.

    Beside them are plain writes to a queue's topic, and a compacted table that is written key after key.
    """

    def __init__(self, world):
        self.acknowledged = {"debits": [], "jobs": [], "table": []}
        self._world = world

    async def start(self, lb, nursery):
        for topic in ("debits", "credits", "relayed"):
            await lb.create_topic(topic, partitions=3)
        await lb.create_topic("table", partitions=1, settings=TABLE)
        await lb.create_queue("jobs")
        for name in ("a", "b", "c"):
            nursery.start_soon(self._tell, lb, name)
        nursery.start_soon(self._relay, lb)
        nursery.start_soon(self._write, lb, "jobs")
        nursery.start_soon(self._write, lb, "table")
        nursery.start_soon(lb.queue("jobs").work, self._pause)

    async def _pause(self, *_):
        await trio.sleep(self._world.random.uniform(0, 0.2))

    async def _tell(self, lb, name):
        async with lb.producer(transactional_id=name) as producer:
            for number in itertools.count():
                with suppress(KeyError, logbroker.TransactionAbortedError):
                    async with producer.transaction():
                        for topic in ("debits", "credits"):
                            await producer.send(topic, f"{name}{number}", key=f"{topic}{number}")
                            await self._pause()
                        if number % 5 == 4:
                            raise KeyError
                    self.acknowledged["debits"].append(f"{name}{number}")

    async def _relay(self, lb):
        async with (
            lb.producer(transactional_id="relay") as producer,
            lb.consumer("debits", group="relay", transactional=True) as consumer,
        ):
            async for batch in consumer.batches():
                with suppress(logbroker.TransactionAbortedError):
                    async with producer.transaction(consumer):
                        for record in batch:
                            await producer.send("relayed", record.value)

    async def _write(self, lb, topic):
        async with lb.producer() as producer:
            for number in itertools.count():
                await (await producer.send(topic, number, key=str(number % KEYS))).wait()
                self.acknowledged[topic].append(number)
                await self._pause()


def check_queue(backup):
    """In the backup itself: a broker would cover this up, by taking the queue back to the log's end."""
    manifest, state = read_manifest(LoopDisk(), backup), LastValues()
    topics = topics_in(manifest.metadata)
    for copy in manifest.partitions:
        for piece in copy.pieces if topics[copy.topic_id].name == QUEUES_TOPIC else ():
            for frame in read_piece(LoopDisk(), piece_path(backup, copy.partition, piece), piece):
                state.note(frame.batches)
    ends = {f"{copy.topic_id.hex()}/{copy.index}": copy.end_offset for copy in manifest.partitions}
    reached = {
        name.partition("/")[2]: each["head",].next_offset or 0 for name, each in state.by_name(ledger.KINDS).items()
    }
    assert any(reached.values())
    assert all(offset <= ends[name] for name, offset in reached.items())


async def check(backup, acknowledged):
    check_queue(backup)
    async with restored(backup, f"{backup.name}-restored", wall_clock=lambda: START_MS) as lb:
        for topic in map(lb.broker.cluster.topic, ("debits", "credits", "relayed")):
            assert [each.log_end_offset - each.stable_offset for each in lb.broker.replicas.led(topic)] == [0] * 3
        debits = await read(lb, "debits")
        names = Counter(record.value for record in debits)
        assert set(names.values()) <= {1}
        assert set(acknowledged["debits"]) <= set(names)
        assert Counter(await values(lb, "credits")) == names
        positions = (await lb.describe_group("relay")).offsets
        assert all(each.committed <= each.end_offset for each in positions if each.committed)
        reached = {each.partition: each.committed or 0 for each in positions}
        relayed = [record.value for record in debits if record.offset < reached.get(record.partition, 0)]
        assert sorted(await values(lb, "relayed")) == sorted(relayed)

        assert set(acknowledged["jobs"]) <= set(await values(lb, "jobs"))
        latest = sorted({record.key: record.value for record in await read(lb, "table")}.values())
        assert latest == list(range(max(0, latest[-1] - KEYS + 1), latest[-1] + 1))
        assert latest[-1] >= acknowledged["table"][-1]


def backups_under_load(folder, seed, rounds, faults=True):
    async def story(world):
        async def upset():
            machine = world.random.choice(list(world.machines.values()))
            await trio.sleep(world.random.uniform(0, 0.5))
            await world.random.choice([machine.kill, machine.cut_power, machine.stop])()
            await trio.sleep(world.random.uniform(0, 2))
            await machine.start()
            await world.until(world.is_healthy)

        async def dawdle():
            await trio.sleep(0.6)  # So that there are transactions which begin and end between the stages.

        load, taken = Load(world), []
        async with world.client() as lb, world.client("admin") as admin, trio.open_nursery() as running:
            await load.start(lb, running)
            await trio.sleep(2)
            for number in range(rounds):
                acknowledged = {topic: list(each) for topic, each in load.acknowledged.items()}
                async with trio.open_nursery() as nursery:
                    if faults:
                        nursery.start_soon(upset)
                    stage = ("records", "positions")[number % 2]
                    await back_up(admin, folder / "backup", LoopDisk(), (CutLogs, lambda c: c.stage == stage, dawdle))  # noqa: B023
                taken.append((shutil.copytree(folder / "backup", folder / str(number)), acknowledged))
                await trio.sleep(world.random.uniform(0, 1))
            running.cancel_scope.cancel()
        return taken

    return simulate(seed, story)


@pytest.mark.lengthy
@pytest.mark.parametrize("seed", range(int(os.environ.get("STORY_SEEDS", 1))))
def test_each_backup_is_consistent_whatever_befalls_the_brokers(tmp_path, seed):
    for backup, acknowledged in backups_under_load(tmp_path, seed, rounds=3):
        trio.run(check, backup, acknowledged)


@pytest.mark.lengthy
def test_without_the_pause_a_transaction_is_torn(tmp_path, monkeypatch):
    async def go_on(_):
        pass

    monkeypatch.setattr(Pauses, "sit_out", go_on)
    backups = backups_under_load(tmp_path, 0, rounds=4, faults=False)
    with pytest.RaisesGroup(AssertionError, flatten_subgroups=True):
        for backup, acknowledged in backups:
            trio.run(check, backup, acknowledged)


async def restored_values(backup):
    async with restored(backup, wall_clock=lambda: START_MS) as lb:
        return await values(lb, "t")


def test_the_copy_goes_on_from_a_new_leader(tmp_path, monkeypatch):
    async def story(world):
        await stories.create(world)
        async with world.client() as lb:
            await write(lb, "t", *range(6), each_alone=True)
            taken = await back_up(
                lb, tmp_path / "backup", LoopDisk(), (ReadCut, lambda c: c.offset == 3, world[1].kill)
            )
        assert taken.copied_bytes == sum(map(len, world[2].segments("t").values()))

    monkeypatch.setattr(cuts, "READ_BYTES", 1)
    simulate(0, story)
    assert trio.run(restored_values, tmp_path / "backup") == list(range(6))


def test_a_deposed_leader_that_does_not_know_it_is_not_believed(tmp_path):
    async def story(world):
        async def depose():
            world.isolate(world[1])
            await stories.next_leader(world, world[1])
            await stories.store(world, b"second")

        await stories.create(world)
        await stories.store(world, b"first")
        async with world.client() as lb:
            await back_up(lb, tmp_path / "backup", LoopDisk(), (CutLogs, lambda _: True, depose))

    simulate(0, story)
    assert trio.run(restored_values, tmp_path / "backup") == [b"first", b"second"]


def test_one_broker_of_three_is_enough_but_an_offline_partition_or_a_loss_is_refused(tmp_path):
    async def story(world):
        await stories.create(world, {"min.insync.replicas": 1})
        await stories.store(world, b"first")
        for node in (2, 3):
            await world[node].stop()
        await stories.store(world, b"only on broker 1")
        async with world.client(timeout_s=10) as lb:
            run = partial(back_up, lb, tmp_path / "backup", LoopDisk())
            await run()
            good = contents(tmp_path / "backup")
            await world[1].kill()
            await world[2].start()
            with pytest.raises(logbroker.UnavailableError, match="topic t, partition 0 has no leader"):
                await run()
            await lb.elect_stale("t", 0)
            await stories.store(world, b"in its place", b"and more")
            with pytest.raises(BackupError, match="no longer has the records"):
                await run()
        assert contents(tmp_path / "backup") == good

    simulate(0, story)
    assert trio.run(restored_values, tmp_path / "backup") == [b"first", b"only on broker 1"]
