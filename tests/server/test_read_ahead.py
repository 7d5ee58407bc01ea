"""Checking a replay's next batches before they are asked for."""

from unittest.mock import patch

import pytest

from logbroker.replication import read_ahead
from logbroker.wire import kernel
from logbroker.wire.errors import ErrorCode
from tests.support.local import batch_of, eventually, values_in

VALUES = [bytes([number]) * 1000 for number in range(8)]
TWO = 2 * len(batch_of(VALUES[0]))


@pytest.fixture
async def replay(producer, consumer, replica, monkeypatch):
    """Reads two batches at a time. By the end of the second read, the third is being checked."""
    monkeypatch.setattr(read_ahead, "FROM_BYTES", 1)
    monkeypatch.setattr(read_ahead, "FRESH_FOR_S", 1000)
    for value in VALUES:
        await producer.produce("t", batch_of(value))

    async def read(offset, **limits):
        return await consumer.fetch("t", offset, **{"partition_max_bytes": TWO} | limits)

    await read(0)
    return read


@pytest.fixture
def checked():
    """The offsets from which batches have been checked."""
    with patch.object(kernel, "walk_batches", wraps=kernel.walk_batches) as walk:
        yield lambda: [call.args[1] for call in walk.call_args_list]


async def test_what_was_checked_ahead_is_not_checked_again(replay, checked):
    await replay(2)
    await eventually(lambda: 4 in checked())
    assert values_in((await replay(4)).records) == VALUES[4:6]
    assert checked().count(4) == 1


async def test_an_old_check_is_made_again(replay, checked, monkeypatch):
    await replay(2)
    await eventually(lambda: 4 in checked())
    monkeypatch.setattr(read_ahead, "FRESH_FOR_S", 0)
    assert values_in((await replay(4)).records) == VALUES[4:6]
    assert checked().count(4) == 2


@pytest.mark.parametrize(
    ("offset", "limits", "count"), [(1, {}, 2), (4, {"partition_max_bytes": 1}, 1), (4, {"max_bytes": TWO - 1}, 1)]
)
async def test_a_wrong_guess_is_not_served(replay, offset, limits, count):
    await replay(2)
    assert values_in((await replay(offset, **limits)).records) == VALUES[offset : offset + count]


async def test_what_was_trimmed_after_its_check_is_not_served(replay, replica):
    await replay(2)
    await replica.trim(6)
    assert (await replay(4)).error_code == ErrorCode.OFFSET_OUT_OF_RANGE


async def test_damage_that_is_found_ahead_is_told_to_the_fetch_that_reaches_it(replay, replica, disk):
    file = disk.open(replica.log.segments()[0].path)
    file.write(2 * TWO + 500, b"damage")
    file.close()
    assert values_in((await replay(2)).records) == VALUES[2:4]
    assert (await replay(4)).error_code == ErrorCode.CORRUPT_MESSAGE


async def test_a_check_from_before_a_failed_sync_is_made_again(replay, checked, replica, disk, producer):
    await replay(2)
    await eventually(lambda: 4 in checked())
    disk.fail_next("sync", ".log")
    assert (await producer.produce("t", batch_of(b"more"))).error_code
    assert values_in((await replay(4)).records) == VALUES[4:6]
    assert checked().count(4) == 2


async def test_a_check_from_before_a_compaction_is_made_again(replay, checked, replica):
    await replay(2)
    await eventually(lambda: 4 in checked())
    replica.log.generation += 1
    assert values_in((await replay(4)).records) == VALUES[4:6]
    assert checked().count(4) == 2


async def test_a_fault_in_reading_ahead_costs_only_the_head_start(replay, caplog):
    with patch.object(read_ahead, "_check", side_effect=MemoryError):
        await replay(2)
        assert values_in((await replay(4)).records) == VALUES[4:6]
    assert "cannot read ahead" in caplog.text
