"""The log against a plain list, through appends, rolls, trims, failed syncs, kills and power cuts at any step."""

import random
from contextlib import suppress
from dataclasses import dataclass

import pytest
import trio
import trio.testing
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from logbroker.partition import reading, segment, storage, sync_round
from logbroker.partition.scanning import Damage
from logbroker.replication import searching
from logbroker.wire.batch import build_batch
from logbroker.wire.compression import Codec
from logbroker.wire.errors import KafkaError
from tests.partition.steps import without
from tests.support.disk import SimulatedDisk
from tests.support.logs import PARTITION, START_MS, Host, settings_with

PRODUCER = 7
seeds = st.integers(0, 2**32)
batches = st.lists(st.tuples(st.integers(0, 50), st.sampled_from([0, 30, 400, 1500])), min_size=1, max_size=4)


@dataclass
class Cut:
    disk: SimulatedDisk
    promised_end: int
    promised_start: int


class LogModel(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.clock = trio.testing.MockClock(autojump_threshold=0)
        self.written = []
        """Every record by offset, trimmed ones too."""
        self.batches = []
        self.promised_end = self.promised_start = self.asked_start = 0
        self.host = self.cut = None
        self.epoch = self.remembered_from = 0

    def run(self, step):
        async def main():
            async with self.host.syncing():
                await step()
            self.note_promises()
            await self.reboot_if_cut()
            await self.check_contents()

        trio.run(main, clock=self.clock)

    def note_promises(self):
        if self.host.replica:
            replica = self.host.replica
            promised = replica.high_watermark if self.settings.sync_always else replica.log.synced_offset
            self.promised_end = max(self.promised_end, promised)

    def cut_power(self, seed):
        self.note_promises()
        self.cut = Cut(self.host.disk.after_power_cut(random.Random(seed)), self.promised_end, self.promised_start)

    async def reboot_if_cut(self):
        while cut := self.cut:
            self.cut, self.promised_end, self.promised_start = None, cut.promised_end, cut.promised_start
            await self.restart(cut.disk)

    async def restart(self, disk):
        self.host = Host(disk, self.host.now_ms if self.host else START_MS)
        self.epoch += 1
        try:
            await self.host.open(self.settings, self.epoch)
        except Damage as damage:
            raise AssertionError(f"a crash was taken for damage: {damage}") from None
        log = self.host.log
        assert self.promised_end <= log.end_offset <= len(self.written)
        assert self.promised_start <= log.start_offset <= self.asked_start
        if self.cut:  # The power went again during this recovery.
            return
        del self.written[log.end_offset :]
        self.batches = [(offset, batch) for offset, batch in self.batches if offset < log.end_offset]
        self.promised_end = log.end_offset  # All that a recovered log serves is on disk.

    async def check_contents(self):
        assert await self.host.records(max_bytes=3000) == self.visible()

    def visible(self):
        return self.written[self.host.log.start_offset : self.host.replica.high_watermark]

    @initialize(sync_always=st.booleans(), segment_bytes=st.sampled_from([1, 3000, 10**6]))
    def start(self, sync_always, segment_bytes):
        self.settings = settings_with(
            sync_always=sync_always, segment_bytes=segment_bytes, segment_ms=50_000, retention_ms=100_000
        )
        trio.run(self.restart, SimulatedDisk(), clock=self.clock)

    @rule(several=st.lists(batches, min_size=1, max_size=4), codec=st.sampled_from(Codec), wait=st.booleans())
    def append(self, several, codec, wait):
        async def step():
            for shapes in several:
                offset = len(self.written)
                noise = random.Random(f"{self.epoch} {offset}")
                records = [(timestamp, None, noise.randbytes(size), ()) for timestamp, size in shapes]
                batch = build_batch(records, codec, PRODUCER, 0, base_sequence=offset)
                try:
                    assert (await self.host.append(batch)).base_offset == offset
                except KafkaError:
                    assert (bool(self.host.log.failure), self.host.log.end_offset) == (True, offset)
                    return
                assert not self.host.log.failure
                self.written += [(offset + index, record[0], record[2]) for index, record in enumerate(records)]
                self.batches.append((offset, batch))
                if wait:
                    await trio.lowlevel.checkpoint()  # Later batches are written while a sync is under way.
            if wait:
                with suppress(KafkaError):
                    await self.host.replica.committed(len(self.written))

        self.run(step)

    @rule(back=st.integers(1, 5))
    def retry(self, back):
        async def step():
            # A truncation takes the place of as many remembered batches as it cuts off.
            for offset, batch in [each for each in self.batches[-back:][:1] if each[0] >= self.remembered_from]:
                assert (await self.host.append(batch)).base_offset == offset
                assert self.host.log.end_offset == len(self.written)

        self.run(step)

    @rule(share=st.sampled_from([0.3, 0.6, 1]))
    def trim(self, share):
        async def step():
            offset = int(share * self.host.replica.high_watermark)
            self.asked_start = max(self.asked_start, offset)
            with suppress(KafkaError):
                await self.host.replica.trim(offset)
                assert self.host.log.start_offset >= offset
                self.promised_start = max(self.promised_start, offset)

        self.run(step)

    @rule(back=st.integers(1, 6))
    def truncate(self, back):
        """As a follower does, to agree with a new leader."""

        async def step():
            offsets = [offset for offset, _ in self.batches[-back:] if offset >= self.host.log.start_offset]
            if offsets and not self.host.log.failure:
                self.remembered_from = max(self.remembered_from, self.batches[-5:][0][0])
                self.host.replica.close()
                self.host.replica, self.promised_end = None, min(self.promised_end, offsets[0])
                with suppress(OSError):
                    await self.host.storage.truncate(PARTITION, offsets[0])
                    assert self.cut or sum(self.segment_sizes()) == sum(sizes) - cut_bytes(offsets[0])

        def cut_bytes(offset):
            return sum(len(batch) for base, batch in self.batches if base >= offset)

        sizes = self.segment_sizes()

        async def main():
            async with self.host.syncing():
                await step()
            if self.host.replica is None and not self.cut:
                await self.restart_after_kill()
            await self.reboot_if_cut()

        trio.run(main, clock=self.clock)
        self.run(trio.lowlevel.checkpoint)

    def segment_sizes(self):
        return [len(inode.cached) for inode in self.host.disk.files(".log").values()]

    @rule(seconds=st.sampled_from([1, 16, 61]))
    def let_time_pass(self, seconds):
        async def step():
            self.host.now_ms += seconds * 1000
            await trio.sleep(seconds)
            with suppress(OSError):
                await self.host.log.tend()
            self.asked_start = max(self.asked_start, self.host.log.start_offset)

        self.run(step)

    @rule(timestamp=st.none() | st.integers(0, 51))
    def search_by_time(self, timestamp):
        async def step():
            with suppress(OSError):
                await self.host.log.flush()
                records = self.visible()
                target = max((record[1] for record in records), default=0) if timestamp is None else timestamp
                expected = next((record[:2] for record in records if record[1] >= target), None)
                assert await searching.find_by_time(self.host.replica, timestamp) == expected

        self.run(step)

    @rule(share=st.floats(0, 1), max_bytes=st.integers(0, 4000))
    def read_from(self, share, max_bytes):
        async def step():
            skipped = int(share * len(self.visible()))
            found = await self.host.records(self.host.log.start_offset + skipped, max_bytes)
            assert found == self.written[self.host.log.start_offset + skipped : self.host.replica.high_watermark]

        self.run(step)

    @rule()
    def fail_next_sync(self):
        self.host.disk.fail_next("sync", ".log")

    async def restart_after_kill(self):
        try:
            await self.restart(self.host.disk)
        except OSError:  # The failing sync was recovery's own.
            await self.restart(self.host.disk)

    @rule()
    def kill(self):
        trio.run(self.restart_after_kill, clock=self.clock)
        trio.run(self.reboot_if_cut, clock=self.clock)
        self.run(trio.lowlevel.checkpoint)

    @rule(seed=seeds)
    def power_cut_now(self, seed):
        self.cut_power(seed)
        trio.run(self.reboot_if_cut, clock=self.clock)
        self.run(trio.lowlevel.checkpoint)

    @rule(steps=st.integers(0, 20), seed=seeds)
    def power_cut_soon(self, steps, seed):
        def count_down(*_):
            nonlocal steps
            if (steps := steps - 1) < 0:
                self.host.disk.on_step = None
                self.cut_power(seed)

        self.host.disk.on_step = count_down


@pytest.fixture(autouse=True)
def small_structures(monkeypatch):
    """So that a few kilobytes reach the index and leave the tail."""
    monkeypatch.setattr(segment, "INDEX_EVERY_BYTES", 1000)
    monkeypatch.setattr(reading, "_TAIL_BATCHES", 4)


def test_the_log_keeps_every_promise():
    run_state_machine_as_test(LogModel, settings=settings(max_examples=300, stateful_step_count=40))


def test_the_model_fails_if_the_sync_is_removed(monkeypatch):
    monkeypatch.setattr(sync_round, "run", without(sync_round.run, "sync"))
    quick = settings(max_examples=1000, stateful_step_count=40, phases=[Phase.generate], report_multiple_bugs=False)
    with pytest.raises(AssertionError):
        run_state_machine_as_test(LogModel, settings=quick)


@pytest.mark.parametrize(
    ("owner", "method", "action", "acknowledged"),
    [(sync_round, "run", "sync_folder", True), (storage.Storage, "_recover", "sync", False)],
    ids=["of a new segment's name", "in recovery"],
)
def test_the_model_fails_without_the_sync(monkeypatch, owner, method, action, acknowledged):
    def story():
        for seed in range(10):
            model = LogModel()
            model.start(sync_always=acknowledged, segment_bytes=1)
            model.append([[(0, 1500)]] * 3, Codec.NONE, wait=True)
            if not acknowledged:
                model.kill()
            model.power_cut_now(seed)

    story()
    monkeypatch.setattr(owner, method, without(getattr(owner, method), action))
    with pytest.raises(AssertionError):
        story()
