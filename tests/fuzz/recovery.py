"""Stored files: a partition's folder through recovery and then in use, and the other formats through their readers.

An input is the CBOR array `[kind, {name: bytes}]`. Checksums are mostly repaired, so the contents may be anything.
"""

import logging
from contextlib import suppress
from functools import cache
from pathlib import Path
from unittest.mock import patch

import cbor2
import trio
import trio.testing
from crc32c import crc32c

from logbroker.coordinators import records
from logbroker.coordinators.groups import stored as groups
from logbroker.coordinators.queues import ledger, runs
from logbroker.coordinators.transactions import stored as transactions
from logbroker.metadata import model
from logbroker.partition import index
from logbroker.partition.compaction import compact
from logbroker.partition.folder import DataFolder, UnusableFolder
from logbroker.partition.inventory import Inventory
from logbroker.partition.last_run import read_last_run
from logbroker.partition.scanning import Damage
from logbroker.partition.settings import CompactionSettings
from logbroker.replication import searching
from logbroker.wire import cbor
from logbroker.wire.batch import TRANSACTIONAL, build_batch, crc_matches, read_header, read_records, split_batches
from logbroker.wire.compression import Codec
from logbroker.wire.errors import KafkaError
from logbroker.wire.markers import Marker
from logbroker.wire.topic_names import INTERNAL_TOPICS
from tests.fuzz.stage import Stage
from tests.fuzz.varying import Varier
from tests.support.disk import Inode, SimulatedDisk
from tests.support.logs import PARTITION, START_MS, Host, settings_with

DATA = Path("/data")
FOLDER = DATA / "partitions" / f"{PARTITION.topic_id.hex()}-0"
SETTINGS = settings_with(segment_bytes=400, compaction=CompactionSettings(1000, 0, None, 0))
EPOCH = 2
_RECORD_KINDS = {**groups.KINDS, **ledger.KINDS, **transactions.KINDS}
_REFUSALS = (Damage, KafkaError, OSError, cbor.NewerFormat)


def _files_in(disk, folder):
    return {path.name: bytes(inode.cached) for path, inode in disk.entries.items() if inode and path.parent == folder}


def _simulate(work, *arguments):
    return trio.run(work, *arguments, clock=trio.testing.MockClock(autojump_threshold=0))


async def _life_of_a_partition():
    """Its folder at several moments, as a kill would leave it."""
    host, moments = Host(disk := SimulatedDisk()), []
    for epoch in range(EPOCH + 1):
        await host.open(SETTINGS, epoch)
        async with host.syncing():
            for serial, codec in enumerate([Codec.NONE, Codec.LZ4, Codec.NONE], 3 * epoch):
                host.now_ms += 1500
                some = [(host.now_ms, b"%d" % (serial % 2), value, ()) for value in (b"value", None)]
                await host.store(build_batch(some, codec, 1, 0, 2 * serial))
                batch = build_batch(some[:1], Codec.NONE, 2, 0, serial, TRANSACTIONAL)
                await host.replica.append(read_header(batch), memoryview(batch), None, serial=serial)
                if serial < 3 * EPOCH + 2:
                    await host.replica.committed(host.replica.append_marker(Marker(2, 0, serial, serial % 3 == 0)))
            moments.append(_files_in(disk, FOLDER))
            await (compact(host.storage.files, host.log, lambda: START_MS) if epoch == 1 else host.log.trim(1))
            await host.log.checkpoint()
            moments.append(_files_in(disk, FOLDER))
    return moments


@cache
def seeds():
    with patch("logbroker.partition.aborts.ABORTS_PER_SHELF", 2):
        inputs = [["partition", files] for files in _simulate(_life_of_a_partition)]
    (stage := Stage(brokers=1)).rehearse()
    disk, entries = stage.world[1].disk, stage.world.store.entries
    inputs += [["folder", {name: data}] for name, data in _files_in(disk, DATA).items() if name != "lock"]
    inputs += [["metadata", {key: entry.value}] for key, entry in {k[:4]: (k, e) for k, e in entries.items()}.values()]
    stored = {}
    for topic in INTERNAL_TOPICS:
        for batch in split_batches(b"".join(stage.world[1].segments(topic).values())):
            stored |= {cbor2.loads(key)[1]: (key, value) for _, _, key, value, _ in read_records(*batch) if value}
    inputs += [["record", {"key": key, "value": value}] for key, value in stored.values()]
    return [cbor2.dumps(each) for each in inputs]


def run(data):
    try:
        kind, files = cbor2.loads(data)
    except (cbor2.CBORError, TypeError, ValueError):
        return  # libFuzzer begins with an empty input.
    logging.disable()
    try:
        _READERS[kind](files)
    finally:
        logging.disable(logging.NOTSET)


def _disk_with(folder, files):
    disk = SimulatedDisk()
    DataFolder(disk, DATA, b"s" * 16).close()
    disk.make_folder(folder)
    disk.entries |= {folder / name: Inode(content) for name, content in files.items()}
    return disk


async def _use_partition(files):
    disk = _disk_with(FOLDER, files)
    host = Host(disk, START_MS + 60_000)
    Inventory(disk, host.storage.folder).add([PARTITION])
    try:
        await host.open(SETTINGS, EPOCH)
    except _REFUSALS:
        return
    leader, log = host.replica, host.log
    async with host.syncing():
        for step in (
            lambda: _read_all(leader),
            lambda: searching.find_by_time(leader, START_MS + 4000),
            lambda: searching.find_by_time(leader, None),
            lambda: searching.offset_at_arrival(leader, START_MS + 4000),
            lambda: host.store(build_batch([(START_MS, b"0", b"new", ())])),
            lambda: compact(host.storage.files, log, lambda: host.now_ms),
            lambda: _read_all(leader),
            log.tend,
            log.checkpoint,
        ):
            with suppress(*_REFUSALS), trio.fail_after(60):
                await step()


async def _read_all(leader):
    """Whatever the files hold, what is served is intact and in order."""
    offset = leader.log_start_offset
    while data := await leader.read(offset, 2**20):
        for header, batch in split_batches(data):
            assert crc_matches(header, batch)
            assert header.base_offset <= offset < header.next_offset, (offset, header)
            offset = header.next_offset


def _open_folder(files):
    disk = _disk_with(DATA, files)
    with suppress(UnusableFolder, cbor.NewerFormat):
        folder = DataFolder(disk, DATA, b"s" * 16)
        read_last_run(disk, folder)
        Inventory(disk, folder).discard([PARTITION])


def _read_metadata(files):
    for key, value in files.items():
        with suppress(ValueError, cbor.NewerFormat):
            cbor.unpack(value, model.KINDS[key.partition("/")[0]], model.MODEL_VERSION)


def _read_record(files):
    with suppress(KafkaError):
        _, _, value = records.decode_record(files["key"], files["value"], _RECORD_KINDS)
        if isinstance(value, ledger.Page):
            with suppress(ValueError):
                runs.Runs().load(0, value.runs)


_READERS = {
    "partition": lambda files: _simulate(_use_partition, files),
    "folder": _open_folder,
    "metadata": _read_metadata,
    "record": _read_record,
}


def mutate(data, random, mutate_bytes):
    kind, files = cbor2.loads(data if data[:1] == b"\x82" else random.choice(seeds()))
    if not files:
        return random.choice(seeds())
    name, choice, varier = random.choice(list(files)), random.random(), Varier(random, mutate_bytes)
    if choice < 0.1:
        files[name] = mutate_bytes(files[name]) if choice < 0.07 else files[name][: random.randint(0, len(files[name]))]
    elif kind == "partition" and choice < 0.2:
        content = files.pop(name)
        if choice < 0.14:
            at = random.randrange(len(name))
            files[name[:at] + random.choice("0123459") + name[at + 1 :]] = content
    elif name.endswith(".log"):
        files[name] = _varied_segment(files[name], random, varier)
    elif name.endswith(".index"):
        files[name] = _varied_index(files[name], random, varier)
    elif kind in ("partition", "folder"):
        files[name] = _sealed(varier.cbor(files[name][:-4]))
    else:
        files[name] = varier.cbor(files[name])
    return cbor2.dumps([kind, files])


def _sealed(body):
    return body + crc32c(body).to_bytes(4)


def _varied_segment(segment, random, varier):
    with suppress(KafkaError):
        if batches := [bytes(batch) for _, batch in split_batches(segment)]:
            at = random.randrange(len(batches))
            return b"".join([*batches[:at], varier.batch(batches[at]), *batches[at + 1 :]])
    return b""


def _varied_index(slots, random, varier):
    at = random.randrange(0, len(slots) + 1, index.SLOT_BYTES)
    numbers = [(0, 8), (8, 4), (12, 8), (20, 8), (28, 8), (36, 4), (40, 4)]  # As in docs/storage-format.md.
    start, size = random.choice(numbers)
    slot = bytearray(slots[at : at + index.SLOT_BYTES - 4].ljust(index.SLOT_BYTES - 4, b"\0"))
    number = varier.vary(int.from_bytes(slot[start : start + size], signed=True))
    slot[start : start + size] = (number % 256**size if isinstance(number, int) else 0).to_bytes(size)
    return slots[:at] + _sealed(bytes(slot)) + slots[at + index.SLOT_BYTES :]
