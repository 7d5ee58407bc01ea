"""Counting records against a plain list, in logs where transactions overlap."""

import random

import pytest

from logbroker.partition import aborts, segment
from logbroker.replication.stocktaking import stretches
from logbroker.wire.batch import TRANSACTIONAL, build_batch, read_header
from logbroker.wire.markers import Marker
from tests.partition.steps import compact, compacted, read_committed
from tests.support.disk import SimulatedDisk
from tests.support.logs import START_MS, hosting


async def write_history(host, chance):
    """Returns the offsets of the committed records, and those of the open transactions."""
    leader, real, ongoing = host.replica, [], {}
    sequences, serials = dict.fromkeys(range(3), 0), dict.fromkeys(range(3), 0)
    for _ in range(60):
        producer, count = chance.randrange(-1, 3), chance.randint(1, 3)
        if producer in ongoing and chance.random() < 0.5:
            commits = chance.random() < 0.4
            leader.append_marker(Marker(producer, 0, serials[producer], commits))
            real += ongoing.pop(producer) * commits
            serials[producer] += 1
        else:
            identity = (producer, 0, sequences[producer], TRANSACTIONAL) if producer >= 0 else ()
            batch = build_batch([(START_MS, b"k", b"v", ())] * count, 0, *identity)
            stored = await leader.append(read_header(batch), memoryview(batch), None, serial=serials.get(producer))
            offsets = range(stored.base_offset, stored.base_offset + count)
            (ongoing.setdefault(producer, []) if identity else real).extend(offsets)
            sequences[producer] = sequences.get(producer, 0) + count
        await leader.committed(leader.log_end_offset)
        if chance.random() < 0.1:
            await leader.log.checkpoint()
    return sorted(real), [offset for offsets in ongoing.values() for offset in offsets]


@pytest.mark.parametrize("seed", range(6))
async def test_every_count_agrees_with_a_list(seed, monkeypatch):
    monkeypatch.setattr(aborts, "ABORTS_PER_SHELF", 2)
    monkeypatch.setattr(segment, "INDEX_EVERY_BYTES", 300)
    chance = random.Random(seed)
    async with hosting(SimulatedDisk(), segment_bytes=1200) as host:
        real, ongoing = await write_history(host, chance)
        leader, end = host.replica, host.replica.high_watermark
        await leader.trim(start := chance.randrange(end // 3))
        assert leader.log.transactions.aborts.shelves
        for stop in (end, chance.randrange(start, end)):
            found = await stretches(host.storage, leader, range(start, stop + 1), stop)
            ahead = {first: [at for at in real if first <= at < stop] for first in found}
            assert found == {first: (len(each), min(each, default=stop)) for first, each in ahead.items()}
        stock, counted = leader.log.stock(start, with_open=True), sorted(at for at in real + ongoing if at >= start)
        assert stock.records_from(start) == len(counted)
        assert stock.offset_keeping(5, start) == counted[-6] + 1


async def test_a_log_with_no_transactions_is_counted_without_reading():
    async with hosting(SimulatedDisk()) as host:
        batch = build_batch([(START_MS, None, b"v", ())] * 5)
        await host.replica.append(read_header(batch), memoryview(batch), None)
        assert await stretches(None, host.replica, [2, 9], 5) == {2: (3, 2), 9: (0, 5)}


@pytest.mark.parametrize("seed", range(3))
async def test_what_compaction_removes_is_not_counted(seed):
    async with compacted(segment_bytes=600) as host:
        await write_history(host, random.Random(seed))
        for producer in list(host.log.transactions.open):
            await host.replica.committed(host.replica.append_marker(Marker(producer, 0, 1000, commits=False)))
        before = (await stretches(host.storage, host.replica, [0], end := host.replica.high_watermark))[0]
        await compact(host)
        after = (await stretches(host.storage, host.replica, [0], end))[0]
        assert after.records == len(await read_committed(host)) < before.records
