"""Replicas that compact on their own: catching up, starting afresh, and taking over."""

import pytest
import trio

from logbroker.replication import feed, progress
from logbroker.wire.batch import TRANSACTIONAL, read_header
from logbroker.wire.errors import ErrorCode
from logbroker.wire.markers import Marker
from tests.replication.stories import EAGER, create, limit_rate, move, next_leader, produce, store
from tests.simulation.world import simulated
from tests.support.compacted import last_values, log_on
from tests.support.local import batch_of


async def until_compacted(world, machine):
    """With no tombstone left either."""

    def is_done():
        log = log_on(machine, "t")
        return log and log.cleaning.clean_offset == log.end_offset and not log.cleaning.clocks

    await world.until(is_done, 120)


async def until_tables_are(world, table, nodes=(1, 2, 3)):
    await world.until(lambda: world.is_healthy() and all(last_values(world[n], "t") == table for n in nodes))


def fresh_starts(world):
    return sum("starts afresh" in line for line in world.journal)


async def miss_a_tombstone(world):
    await create(world, EAGER)
    await store(world, b"secret", key=b"gone")
    await world[3].stop()
    await store(world, None, key=b"gone")
    await store(world, b"old", b"new", key=b"kept")
    await until_compacted(world, world[1])
    assert b"gone" not in last_values(world[1], "t")


@simulated(seeds=1)
async def test_a_follower_that_missed_a_tombstone_starts_afresh(world):
    await miss_a_tombstone(world)
    await world[3].start()
    await until_tables_are(world, {b"kept": b"new"})
    assert fresh_starts(world) == 1


@simulated(seeds=1)
async def test_without_that_it_would_never_agree(world, monkeypatch):
    monkeypatch.setattr(feed, "_is_overtaken", lambda *_: False)
    await miss_a_tombstone(world)
    await world[3].start()
    await trio.sleep(10)
    assert last_values(world[3], "t") != {b"kept": b"new"}


@simulated(seeds=1)
async def test_a_follower_that_missed_a_marker_is_left_with_no_open_transaction(world):
    await create(world, EAGER)
    leader = world[1].broker.replicas.leader(world.topic("t"), 0)
    for serial, (key, commits) in enumerate([(b"aborted", False), (b"committed", True)]):
        batch = batch_of(
            b"v", key=key, timestamp=1, producer_id=7, producer_epoch=0, base_sequence=serial, flags=TRANSACTIONAL
        )
        await leader.append(read_header(batch), memoryview(bytearray(batch)), None, serial=serial)
        await leader.committed(leader.log_end_offset)
        if not serial:
            await world[3].stop()
        leader.append_marker(Marker(7, 0, serial, commits))
    await until_compacted(world, world[1])
    await world[3].start()
    await until_tables_are(world, {b"committed": b"v"})
    copy = log_on(world[3], "t")
    assert (copy.transactions.open, copy.transactions.aborts.recent, copy.producers.has_ended(7, 1)) == ({}, (), True)


@pytest.mark.lengthy
@pytest.mark.parametrize("steps", range(0, 24, 2))
@simulated(seeds=1)
async def test_a_power_cut_while_starting_afresh_is_not_taken_for_damage(world, steps, monkeypatch):
    monkeypatch.setattr(progress, "COPYING_PAUSE_S", 1)
    await miss_a_tombstone(world)
    left = iter(range(steps, -1, -1))

    def count_down(*_):
        if fresh_starts(world) and next(left, None) == 0:
            world[3].cut_power_now()

    world[3].disk.on_step = count_down
    world[3].launch()
    await world.until(lambda: not world[3].running)
    await world[3].start()
    await until_tables_are(world, {b"kept": b"new"})
    assert not [line for line in world.journal if "offline" in line]


@simulated(seeds=1)
async def test_a_follower_that_is_away_briefly_is_not_overtaken(world):
    await create(world, EAGER)
    await store(world, b"a")
    await world[3].stop()
    await store(world, b"b", b"c")
    await trio.sleep(5)
    await world[3].start()
    for machine in world.machines.values():
        await until_compacted(world, machine)
    await until_tables_are(world, {b"k": b"c"})
    assert fresh_starts(world) == 0


@simulated(brokers=4, seeds=1)
async def test_a_slow_copy_starts_once_though_compaction_is_always_due(world):
    await create(world, EAGER)
    table = {b"%d" % number: bytes(20_000) for number in range(30)}
    for key, value in table.items():
        await store(world, value, key=key)
    await until_compacted(world, world[1])
    await limit_rate(world, 100_000)
    await move(world, (1, 2, 4))
    with trio.fail_after(30):
        while world.state("t").adding:
            await store(world, b"live")
            await trio.sleep(0.3)
    await until_tables_are(world, table | {b"k": b"live"}, (1, 2, 4))
    assert fresh_starts(world) == 1
    await until_compacted(world, world[1])


@simulated(brokers=4, seeds=1)
async def test_a_copy_of_a_compacted_log_knows_a_retry_and_the_next_sequence(world):
    await create(world, EAGER)
    for sequence in range(8):
        await store(world, b"%d" % sequence, producer_id=7, producer_epoch=0, base_sequence=sequence)
    await store(world, b"last")
    await until_compacted(world, world[1])
    await move(world, (4,))
    await world.until(lambda: world.leader_of("t") is world[4] and world.is_healthy())
    assert world[4].values("t") == [b"last"]
    retry, ahead, following = [
        await produce(world, world[4], b"x", producer_id=7, producer_epoch=0, base_sequence=each) for each in (3, 9, 8)
    ]
    assert (retry.base_offset, ahead.error_code, following.base_offset) == (
        3,
        ErrorCode.OUT_OF_ORDER_SEQUENCE_NUMBER,
        9,
    )


@simulated(seeds=1)
async def test_a_returning_leader_cuts_back_to_the_end_of_what_it_had_compacted(world):
    await create(world, EAGER)
    await store(world, b"a", b"b")
    await until_compacted(world, old := world[1])
    world.isolate(old)
    await produce(world, old, b"orphan", acks=1)
    await old.kill()
    await next_leader(world, old)
    world.heal()
    await old.start()
    await until_tables_are(world, {b"k": b"b"})
    await store(world, b"c", key=b"other")
    await old.kill()
    await old.start()
    await until_tables_are(world, {b"k": b"b", b"other": b"c"})


@simulated(seeds=1)
async def test_damage_that_a_follower_finds_by_compacting_is_repaired(world):
    await create(world, EAGER | {"max.compaction.lag.ms": "3000"})
    await store(world, b"precious", key=b"a")
    await store(world, b"b")
    (inode,) = world[3].files("t").values()
    inode.cached[inode.cached.index(b"precious")] ^= 1
    await world.until(lambda: any("will be copied again" in line for line in world.journal))
    await until_tables_are(world, {b"a": b"precious", b"k": b"b"})
