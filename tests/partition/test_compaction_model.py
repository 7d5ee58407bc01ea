"""A compacted log against the list of all that was written, with transactions, trims, and crashes at any step."""

import os
import random
from collections import Counter
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from unittest.mock import AsyncMock, patch

import pytest
import trio
import trio.testing
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from logbroker.partition import aborts, cleaning, compaction, draft, rebatching, recovery, segment, sifting
from logbroker.partition.log import Log
from logbroker.partition.scanning import Damage
from logbroker.partition.settings import CompactionSettings
from logbroker.partition.transactions import Transactions
from logbroker.wire.batch import TRANSACTIONAL, build_batch, read_header, read_records
from logbroker.wire.compression import Codec
from logbroker.wire.errors import KafkaError
from logbroker.wire.markers import Marker, read_marker
from tests.partition.steps import without
from tests.support.compacted import committed_records, stored_batches
from tests.support.disk import SimulatedDisk
from tests.support.logs import START_MS, Host, settings_with

TOMBSTONE_MS = 100_000
PLAIN, IDEMPOTENT, *IN_TRANSACTIONS = -1, 1, 2, 3


@dataclass
class Written:
    record: tuple
    producer: int
    commits: bool | None
    """None while its transaction is open."""
    cleaned_ms: int | None = None


class Model:
    """Each step is chosen by `random`, which Hypothesis seeds, and is followed by every check."""

    def __init__(self, random, segment_bytes, log_append_time):
        self.random = random
        self.settings = settings_with(
            segment_bytes=segment_bytes,
            retention_ms=None,
            log_append_time=log_append_time,
            compaction=CompactionSettings(TOMBSTONE_MS, 0, None, 0),
        )
        self.written = {}
        self.sequences, self.serials = Counter(), Counter()
        self.retriable = []
        self.epoch = self.start_offset = 0
        self.host = None
        self.seen = Counter()

    async def run(self, steps):
        await self.restart(SimulatedDisk())
        choices = {self.write: 12, self.end: 4, self.wait: 2, self.compact: 3, self.crash: 4, self.upset: 2}
        for step in [*self.random.choices(list(choices), list(choices.values()), k=steps), self.finish]:
            async with self.host.syncing():
                disk = await step()
            if disk:
                await self.restart(disk)
            await self.check()

    async def restart(self, disk):
        before = self.host and self.host.log
        self.host, self.epoch = Host(disk, self.host.now_ms if self.host else START_MS), self.epoch + 1
        try:
            await self.host.open(self.settings, self.epoch)
        except Damage as damage:
            raise AssertionError(f"a crash was taken for damage: {damage}") from None
        log = self.host.log
        assert len(disk.files(".log")) == len(log.segments())
        assert not disk.files(".draft")
        if before:
            assert (log.end_offset, log.start_offset) == (before.end_offset, before.start_offset)
            assert (log.epochs, log.transactions.open) == (before.epochs, before.transactions.open)
            assert _fences(log) == _fences(before)

    async def write(self):
        random, log = self.random, self.host.log
        producer = random.choice([PLAIN, PLAIN, IDEMPOTENT, *IN_TRANSACTIONS])
        records = [self.new_record() for _ in range(random.randint(1, 4))]
        flags, sequence = TRANSACTIONAL * (producer in IN_TRANSACTIONS), self.sequences[producer]
        batch = build_batch(records, random.choice([Codec.NONE] * 5 + list(Codec)), producer, 0, sequence, flags)
        stored = await self.send(batch)
        await self.host.replica.committed(log.end_offset)
        for offset, (timestamp, *rest) in enumerate(records, stored.base_offset):
            record = offset, self.host.now_ms if self.settings.log_append_time else timestamp, *rest
            self.written[offset] = Written(record, producer, None if flags else True)
        self.sequences[producer] += len(records)
        if producer != PLAIN:
            self.retriable = [*self.retriable[-4:], (batch, stored.base_offset)]

    def new_record(self):
        random = self.random
        value = None if random.random() < 0.2 else random.randbytes(random.choice([0, 5, 5, 150]))
        key = None if random.random() < 0.03 else b"k%d" % random.choice([0, 0, 1, 1, 2, 3, 4, 5, 6])
        return random.randrange(1000), key, value, (("h", b"v"),) * random.randrange(2)

    async def send(self, batch):
        header = read_header(batch)
        serial = self.serials[header.producer_id]
        return await self.host.replica.append(header, memoryview(bytearray(batch)), None, serial=serial)

    async def end(self, producer=None):
        producer, commits = producer or self.random.choice(IN_TRANSACTIONS), self.random.random() < 0.5
        replica = self.host.replica
        await replica.committed(replica.append_marker(Marker(producer, 0, self.serials[producer], commits)))
        self.serials[producer] += 1
        for each in self.written.values():
            each.commits = commits if each.producer == producer and each.commits is None else each.commits

    async def wait(self):
        seconds = self.random.choice([1, 40, 70])
        self.host.now_ms += seconds * 1000
        await trio.sleep(seconds)
        await self.host.log.tend()

    async def compact(self):
        log = self.host.log
        try:
            await compaction.compact(self.host.storage.files, log, self.host.storage.wall_clock)
        finally:  # At the earliest, a tombstone's time starts with the first pass that could have reached it.
            for offset, each in self.written.items():
                if each.cleaned_ms is None and offset < log.segments()[-1].start.offset:
                    each.cleaned_ms = self.host.now_ms

    async def crash(self):
        """In a pass, or in the removal of what it replaced. Some recoveries lose power too."""
        disk, steps, cut = self.host.disk, self.random.randrange(60), None

        def count_down(*_):
            nonlocal steps, cut
            if (steps := steps - 1) == -1:
                cut = disk.after_power_cut(self.random) if self.random.random() < 0.6 else _after_kill(disk)

        disk.on_step = count_down
        await self.compact()
        await self.host.log.remove_replaced(at_once=True)
        self.seen["crashes"] += cut is not None
        disk, steps, cut = cut or disk.after_power_cut(self.random), self.random.randrange(12), None
        disk.on_step = count_down
        with suppress(Damage):  # The next recovery would find it too.
            await Host(disk, self.host.now_ms).open(self.settings, self.epoch)
        disk.on_step = None
        return cut or disk

    async def upset(self):
        host, kind = self.host, self.random.choice(["trim", "trim meanwhile", "full disk", "no checkpoint"])
        if kind.startswith("trim"):
            self.start_offset = self.random.randint(self.start_offset, (self.start_offset + host.log.end_offset) // 2)
            async with trio.open_nursery() as nursery:
                if kind == "trim meanwhile":
                    nursery.start_soon(self.compact)
                    for _ in range(self.random.randrange(80)):
                        await trio.lowlevel.checkpoint()
                await host.replica.trim(self.start_offset)
        elif kind == "full disk":
            host.disk.capacity = host.disk.used_bytes + self.random.randrange(2500)
            with suppress(OSError):
                await self.compact()
            host.disk.capacity = 2**40
        elif not self.start_offset:
            disk = host.disk.after_power_cut(self.random)
            disk.remove(host.log.folder / "checkpoint")
            return disk
        return None

    async def finish(self):
        """With nothing in the way, all that may go does."""
        for producer in IN_TRANSACTIONS:
            await self.end(producer)
        log = self.host.log
        log._roll()
        for _ in range(2):
            while log.due_for_compaction():
                await self.compact()
            self.host.now_ms += TOMBSTONE_MS
        live = [r for r in self.last_of_each_key(log.end_offset).values() if r[3] is not None]
        keyless = [r for r in self.committed(log.end_offset) if r[2] is None]
        batches = [each for each in await stored_batches(self.host.replica) if not read_marker(*each)]
        left = [r for each in batches for r in read_records(*each) if r[0] >= self.start_offset]
        assert left == sorted(live + keyless)
        assert not log.transactions.aborts.within(self.host.disk, log.folder, self.start_offset, log.end_offset)

    def committed(self, stop_offset):
        return [w.record for at, w in self.written.items() if w.commits and self.start_offset <= at < stop_offset]

    def last_of_each_key(self, stop_offset):
        return {record[2]: record for record in self.committed(stop_offset) if record[2] is not None}

    async def check(self):
        replica, random = self.host.replica, self.random
        open_offsets = [offset for offset, each in self.written.items() if each.commits is None]
        stable_offset = max(self.start_offset, min(open_offsets, default=replica.log_end_offset))
        assert replica.stable_offset == stable_offset

        found = await committed_records(self.host.storage, replica, self.start_offset, random.choice([1, 500, 10**6]))
        offsets = {record[0] for record in found}
        assert found == [record for record in self.committed(stable_offset) if record[0] in offsets]
        assert all(record[0] in offsets for record in self.committed(stable_offset) if record[2] is None)
        last_found = {record[2]: record for record in found}
        for key, record in self.last_of_each_key(stable_offset).items():
            if last_found.get(key) != record:
                assert (record[3], last_found.get(key)) == (None, None), "a key has lost its last value"
                assert self.host.now_ms - self.written[record[0]].cleaned_ms >= TOMBSTONE_MS, "a tombstone went early"
                self.seen["tombstones gone"] += 1
        self.seen["records gone"] += len(found) < len(self.committed(stable_offset))

        offset = random.randint(self.start_offset, stable_offset)
        assert await committed_records(self.host.storage, replica, offset, 500) == [r for r in found if r[0] >= offset]
        await self.check_batches(stable_offset)
        for batch, offset in self.retriable:
            assert (await self.send(batch)).base_offset == offset

    async def check_batches(self, stable_offset):
        replica, log = self.host.replica, self.host.log
        batches = await stored_batches(replica)
        records = [r for each in batches if not read_marker(*each) for r in read_records(*each)]
        assert [r for r in records if r[0] >= stable_offset] == [
            each.record for offset, each in self.written.items() if offset >= stable_offset
        ]
        markers = {header.base_offset for header, batch in batches if read_marker(header, batch)}
        told = log.transactions.aborts.within(self.host.disk, log.folder, self.start_offset, log.end_offset)
        assert {abort.marker_offset for abort in told} <= markers
        if not self.start_offset:
            assert sum(each.end.vacant for each in log.segments()) == log.end_offset - len(records)
            copy = Transactions()
            for header, batch in batches:
                copy.note(header, read_marker(header, batch))
            assert copy.open == log.transactions.open


def _fences(log):
    """What decides which of a producer's writes is a retry, comes next, or is too late."""
    return {
        producer: (state.epoch, state.serial, [batch[:3] for batch in state.batches if batch.record_count])
        for producer, state in log.producers.snapshot().items()
    }


def _after_kill(disk):
    """A copy with all that is in the page cache, synced or not."""
    on_step, resumed, disk.on_step, disk._resumed = disk.on_step, disk._resumed, None, None
    copy = deepcopy(disk)
    disk.on_step, disk._resumed, copy._resumed = on_step, resumed, resumed
    for inode in copy.files("").values():
        inode.locked = False
    return copy


def run_model(seed, segment_bytes, max_keys, log_append_time=False, steps=50):
    model = Model(random.Random(seed), segment_bytes, log_append_time)
    with patch.object(sifting, "MAX_KEYS", max_keys):
        trio.run(model.run, steps, clock=trio.testing.MockClock(autojump_threshold=0))
    return model.seen


@pytest.fixture(autouse=True)
def small_structures(monkeypatch):
    """So that a few kilobytes take several steps, writes, batches, shelves and index entries."""
    monkeypatch.setattr(segment, "INDEX_EVERY_BYTES", 300)
    monkeypatch.setattr(aborts, "ABORTS_PER_SHELF", 2)
    monkeypatch.setattr(sifting, "STEP_BYTES", 400)
    monkeypatch.setattr(draft, "BUFFER_BYTES", 500)
    monkeypatch.setattr(rebatching, "MERGED_BYTES", 250)
    monkeypatch.setattr(rebatching, "MAX_SPAN", 30)
    monkeypatch.setattr(cleaning, "_MAX_CLOCKS", 2)


shapes = st.tuples(st.integers(0, 2**32), st.sampled_from([1, 600, 1500]), st.sampled_from([1, 3, 99]), st.booleans())


def check_model(examples):
    seen = Counter()

    @settings(max_examples=examples, phases=[Phase.generate], report_multiple_bugs=False, deadline=None)
    @given(shapes)
    def run(shape):
        seen.update(run_model(*shape))

    run()
    return seen


def test_the_last_committed_value_of_every_key_is_kept():
    seen = check_model(int(os.environ.get("MODEL_EXAMPLES", 20)))
    assert all(seen[each] for each in ("crashes", "records gone", "tombstones gone"))


_due, _expired = cleaning.due_segments, cleaning.Cleaning.first_tombstone
PLANTED = {
    "aborted records count": (sifting, "_abort_of", lambda *_: None),
    "open transactions are compacted": (cleaning, "due_segments", lambda closed, _, *rest: _due(closed, 2**62, *rest)),
    "tombstones go at once": (
        cleaning.Cleaning,
        "first_tombstone",
        lambda state, rules, _: _expired(state, rules, 2**62),
    ),
    "tombstones go before they are clean": (cleaning.Cleaning, "first_tombstone", lambda *_: 2**62),
    "producers' batches are merged": (sifting.Sifter, "_is_remembered", lambda *_: False),
    "every marker goes": (sifting.Sifter, "_stays_whole", lambda *_: False),
    "aborts outlive their markers": (Transactions, "forget_compacted", lambda *_: None),
    "the new segment is not synced": (draft.Draft, "_write", without(draft.Draft._write, "sync")),
    "recovery does not finish a swap": (recovery, "_finish_compaction", lambda *_: None),
    "recovery starts in a replaced segment": (Log, "checkpoint", AsyncMock()),
}


@pytest.mark.lengthy
@pytest.mark.parametrize("fault", PLANTED)
def test_the_model_fails_when(monkeypatch, fault):
    monkeypatch.setattr(*PLANTED[fault])
    with pytest.raises((AssertionError, KafkaError)):  # noqa: PT012
        for seed in range(200):
            run_model(seed, 600, 3)
