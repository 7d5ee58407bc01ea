"""Seeded partitions on a simulated disk, ways to harm them, and the steps of a repair."""

from dataclasses import dataclass, field
from pathlib import Path

from logbroker.partition.folder import partition_folder
from logbroker.verify import swapping
from logbroker.verify.rebuilding import Rebuilder
from logbroker.verify.survey import Surveyor
from logbroker.wire.batch import TRANSACTIONAL, build_batch
from logbroker.wire.markers import Marker
from tests.support.disk import SimulatedDisk
from tests.support.logs import PARTITION, START_MS, Host, settings_with

ROOT = Path("/data")
FOLDER = partition_folder(ROOT, PARTITION)
EPOCHS = 4


@dataclass
class History:
    disk: SimulatedDisk
    values: dict = field(default_factory=dict)
    """By offset: the value, and its producer and serial, or None."""
    outcomes: dict = field(default_factory=dict)
    serials: list = field(default_factory=lambda: [0, 0, 0])
    sequences: list = field(default_factory=lambda: [0, 0, 0])
    end_offset: int = 0

    def committed(self):
        return [value for value, owner in self.values.values() if owner is None or self.outcomes.get(owner)]


async def write_history(dice, on_step=None, steps=12):
    """Plain and transactional batches, over several epochs, segments and checkpoints. It ends as by `kill -9`."""
    history = History(SimulatedDisk())
    history.disk.on_step = on_step and (lambda *_: on_step(history.disk))
    settings = settings_with(segment_bytes=dice.choice([1500, 10**6]))
    for epoch in range(EPOCHS):
        await (host := Host(history.disk, START_MS + epoch * 10**6)).open(settings, epoch)
        async with host.syncing():
            for _ in range(dice.randrange(2, steps)):
                host.now_ms += dice.choice([0, 0, 0, 1500])
                await _step(dice, history, host)
            if dice.random() < 0.4:
                await host.log.checkpoint()
        history.end_offset = host.log.end_offset
    history.disk.on_step = None
    return history


async def _step(dice, history, host):
    producer, choice = dice.randrange(3), dice.random()
    serial = history.serials[producer]
    if choice < 0.3:
        history.outcomes[producer, serial] = commits = dice.random() < 0.5
        history.serials[producer] += dice.choice([1, 2])  # Some of its transactions pass this partition by.
        await host.replica.committed(host.replica.append_marker(Marker(producer, 0, serial, commits)))
        return
    values = [dice.randbytes(dice.choice([8, 300])) for _ in range(dice.randint(1, 3))]
    records, owner = [(START_MS, None, value, ()) for value in values], (producer, serial) if choice < 0.75 else None
    batch = build_batch(records, 0, producer, 0, history.sequences[producer], TRANSACTIONAL) if owner else None
    history.sequences[producer] += len(values) if owner else 0
    offset = await host.store(batch or build_batch(records), serial=serial)
    history.values |= {offset + number: (value, owner) for number, value in enumerate(values)}


def write_back(disk):
    """So that a power cut takes nothing that is there now."""
    for path, inode in disk.entries.items():
        inode.write_back() if inode else disk.write_back_names(path)


def files_of(disk, folder=FOLDER):
    return {path: bytes(inode.cached) for path, inode in disk.entries.items() if inode and folder in path.parents}


def harm(dice, disk, kind, suffixes=(".log", ".log", ".log", ".index", ".aborts", "")):
    """Returns the file."""
    files = [path for path, content in files_of(disk).items() if content]
    suffix = dice.choice([suffix for suffix in suffixes if any(path.suffix == suffix for path in files)])
    path = dice.choice([path for path in files if path.suffix == suffix])
    inode = disk.entries[path]
    at = dice.randrange(size := len(inode.cached))
    if kind == "flip":
        inode.cached[at] ^= dice.choice([1 << dice.randrange(8), dice.randrange(1, 256)])
    elif kind == "smear":
        inode.cached[at : at + 100] = bytes(byte ^ dice.randrange(1, 256) for byte in inode.cached[at : at + 100])
    elif kind == "cut":
        del inode.cached[at:size]
    else:
        disk.remove(path)
        disk.sync_folder(FOLDER)
    inode.durable = bytearray(inode.cached)
    return path


def survey_of(disk):
    return Surveyor(disk, FOLDER, EPOCHS + 3, None).run(must_exist=True)


def damage_in(disk):
    return [finding for finding in survey_of(disk).findings if finding.state == "damaged"]


def repair(disk, now_ms=START_MS + 10**8):
    """As `lb verify --repair` does for each partition. Returns the findings."""
    if plan := swapping.waiting_plan(disk, ROOT):
        swapping.finish(disk, ROOT, plan)
        return plan.findings
    survey = survey_of(disk)
    if not any(finding.state == "damaged" for finding in survey.findings):
        return []
    gone = Rebuilder(disk, survey, swapping.begin(disk, ROOT, FOLDER), now_ms).run()
    return swapping.commit(disk, ROOT, FOLDER, gone, survey.findings, now_ms).findings


def is_lost(offset, findings):
    """Whether the findings own up to it."""
    return any(
        (each.first_offset or 0) <= offset and (each.last_offset is None or offset <= each.last_offset)
        for each in findings
        if each.loss and not each.file.endswith("checkpoint")
    )
