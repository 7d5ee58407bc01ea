"""A real data folder with every kind of file, and all that a broker on it will tell a client."""

import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import trio

import logbroker
from logbroker.client.times import now_ms
from logbroker.metadata.store import CannotServe
from logbroker.verify.folder import Verification
from logbroker.wire.batch import read_header, split_batches
from tests.support.local import batch_of, connect, eventually, fetch_request, local_broker

KINDS = ".log", ".index", ".aborts", "checkpoint", "identity", "inventory", "last-run", ".sqlite3"
UNREAD = "lock", ".sqlite3-journal"
"""Nothing that a broker serves or acts on comes from these."""


@dataclass
class Served:
    batches: dict
    """By topic, partition and offset: the bytes, and whether a reader is told that they were aborted."""
    metadata: dict
    refusals: int = 0


@dataclass
class Sample:
    stopped: Path
    killed: Path
    """Its last batches lie past their checkpoints."""
    served: Served


async def write_sample(root):
    ticks = [0]
    async with local_broker(root / "stopped", wall_clock=lambda: now_ms() + ticks[0]) as broker:
        async with logbroker.connect(str(broker.listening)) as lb, connect(broker) as wire:
            await lb.create_topic("plain", settings={"segment.ms": 10_000, "retention.ms": 10**11})
            await lb.create_topic("relaxed", settings={"lb.sync": "interval", "flush.ms": 0})
            await lb.create_topic("ledger")
            await lb.create_topic("table", settings={"cleanup.policy": "compact", "segment.ms": 10_000})
            await lb.create_queue("jobs")
            await lb.set_quota(user="reader", consumer_byte_rate=10**9)
            await lb.queue("jobs").put(b"job")
            for number in range(6):
                ticks[0] += 4000
                for topic in ("plain", "relaxed", "table"):
                    await wire.produce(topic, batch_of(b"%d" % number * 40, b"second", key=b"%d" % (number % 2)))
            table = broker.replicas.leader(broker.cluster.topic("table"), 0).log
            await eventually(lambda: table.generation)
            await table.remove_replaced(at_once=True)
            async with lb.producer(transactional_id="teller") as producer:
                for number in range(7):
                    with suppress(LookupError):
                        async with producer.transaction():
                            await (await producer.send("ledger", b"entry %d" % number)).wait()
                            if number % 2 == 0:
                                raise LookupError
                    if number == 4:
                        await broker.replicas.storage.checkpoint()
            await lb.reset_group("readers", "latest", topic="plain")
            await wire.produce("plain", batch_of(b"last"))
            await eventually(broker.replicas.storage.is_all_synced)
        served = await read_all(broker)
        shutil.copytree(root / "stopped", root / "killed")
    return Sample(root / "stopped", root / "killed", served)


async def read_all(broker):
    entries = broker.cluster.entries().items()
    served = Served({}, {key: value for key, value in entries if key.split("/")[0] in ("topics", "queues", "quotas")})
    async with connect(broker) as wire:
        for topic in list(broker.cluster.topics.values()):
            for index in range(topic.partitions):
                await _read_partition(wire, topic.name, index, served)
    return served


async def _read_partition(wire, topic, index, served):
    offset = 0
    for _ in range(100):
        request = fetch_request(topic, {index: offset})
        request.isolation_level = 1
        answer = (await wire.call(request)).responses[0].partitions[0]
        served.refusals += bool(answer.error_code)
        if answer.error_code or not answer.records:
            return
        firsts = {abort.first_offset for abort in answer.aborted_transactions or ()}
        for header, batch in split_batches(answer.records):
            served.batches[topic, index, header.base_offset] = bytes(batch), header.base_offset in firsts
            offset = header.next_offset


async def serve(folder):
    """None if no broker will start."""
    try:
        async with local_broker(folder) as broker:
            await eventually(lambda: all(replica.leader for replica in broker.replicas.hosted.values()))
            return await read_all(broker)
    except CannotServe:
        return None


def holds_records(batch):
    return bool(read_header(batch).record_count)


def files_in(folder):
    return {path.relative_to(folder): path.read_bytes() for path in sorted(folder.rglob("*")) if path.is_file()}


def flip(dice, folder, kind):
    """One byte of a file of that kind. Returns the file, within the folder."""
    name, content = dice.choice([each for each in files_in(folder).items() if each[0].name.endswith(kind) and each[1]])
    # Most of a database is empty.
    at = dice.choice([at for at, byte in enumerate(content) if byte or kind != ".sqlite3" or at < 100])
    with (folder / name).open("r+b") as file:
        file.seek(at)
        file.write(bytes([content[at] ^ dice.choice([1 << dice.randrange(8), dice.randrange(1, 256)])]))
    return str(name)


async def verify(folder, repairs=False):
    return await trio.to_thread.run_sync(lambda: list(Verification(folder, repairs, now_ms).run()))
