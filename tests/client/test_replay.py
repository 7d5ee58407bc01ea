import os
from datetime import UTC, datetime, timedelta

import pytest
import trio
import trio.testing

import logbroker
from logbroker.client import dispatch, fetcher
from logbroker.client.cluster import TopicPartition
from logbroker.wire import batch
from logbroker.wire.compression import Codec
from logbroker.wire.messages.fetch import FetchResponse
from tests.client.steps import FaultyNetwork, fill, replayed, values_of
from tests.support.local import eventually


async def test_a_replay_ends_where_the_log_ended_when_it_began(lb, name):
    await fill(lb, name, range(5), partitions=2)
    async with lb.replay(name) as records:
        await fill(lb, name, ["later", "later"], partitions=2)
        assert sorted([record.value async for batch in records.batches() for record in batch]) == [0, 1, 2, 3, 4]


async def test_offsets_select_part_of_a_batch(lb, name):
    await fill(lb, name, range(20), partitions=2)
    assert await values_of(lb, name, since=3, until=6, partition=1) == [7, 9, 11]
    assert await values_of(lb, name, since=99) == await values_of(lb, name, since="latest") == []


async def test_a_time_window_finds_records_that_are_out_of_order(lb, name):
    now = datetime.now(UTC)
    async with lb.producer() as producer:
        for hours in (9, 3, 8, 0, 5, 2, 4):
            await producer.send(name, hours, key=str(hours % 2), timestamp=now - timedelta(hours=hours))
    assert await values_of(lb, name, since=now - timedelta(hours=5), until=now - timedelta(hours=2)) == [3, 5, 4]
    assert await values_of(lb, name, since="150m") == [0, 2]
    assert await values_of(lb, name, since=now + timedelta(hours=1)) == []
    assert await values_of(lb, name, key="1") == [9, 3, 5]


async def test_a_key_is_found_in_whichever_partition_it_was_put(lb, name):
    await lb.create_topic(name, partitions=3)
    async with lb.producer() as producer:
        for partition, key in enumerate(["k", "", "k"]):
            await producer.send(name, partition, key=key, partition=partition)
        await producer.send(name, "no key")
    assert sorted(await values_of(lb, name, key=b"k")) == [0, 2]
    assert await values_of(lb, name, key="") == [1]


async def test_a_selection_that_could_match_nothing_is_refused(lb, name):
    for since, end in ((5, 2), ("1h", "2h")):
        with pytest.raises(ValueError, match="is before the start"):
            await replayed(lb, name, since=since, until=end)
    with pytest.raises(TypeError, match="a key is a str or bytes, not int"):
        await replayed(lb, name, key=7)


async def test_following_sees_what_is_written_later(lb, name):
    await fill(lb, name, ["old"])
    async with lb.replay(name, since="latest", follow=True) as records:
        await fill(lb, name, ["new"])
        assert (await anext(records)).value == "new"


async def test_a_topic_that_is_made_again_is_not_taken_for_the_old_one(lb, name, monkeypatch):
    monkeypatch.setattr(dispatch, "MISSING_TOPIC_PATIENCE_S", 0.1)
    await fill(lb, name, ["old"])
    async with lb.replay(name, follow=True) as records:
        await anext(records)
        await lb.delete_topic(name)
        await fill(lb, name, ["new", "newer"])
        with trio.fail_after(30), pytest.raises(logbroker.BrokerError, match="does not exist"):
            await anext(records)


async def test_a_value_that_will_not_decode_names_its_place_and_can_be_skipped(lb, name):
    async with lb.producer() as producer:
        await producer.send(name, b"{oops", key=b"\xff", headers={"Content-Type": "application/json; charset=utf-8"})
        await producer.send(name, "fine")
    bad, good = await replayed(lb, name)
    with pytest.raises(logbroker.DecodeError, match=f"topic {name}, partition 0, offset 0: .* not valid JSON"):
        _ = bad.value
    with pytest.raises(logbroker.DecodeError, match="the key is not UTF-8"):
        _ = bad.key
    assert (bad.raw_value, good.value) == (b"{oops", "fine")


async def test_an_idle_reader_holds_only_so_much(bootstrap, lb, name, monkeypatch):
    monkeypatch.setattr(fetcher, "PREFETCH_BYTES", 2**20)
    await fill(lb, name, [os.urandom(100_000) for _ in range(80)])
    network = FaultyNetwork()
    async with network.connect(bootstrap) as watched, watched.replay(name) as records:
        await eventually(lambda: network.received_bytes > 2**20)
        await trio.testing.wait_all_tasks_blocked(cushion=0.2)
        assert network.received_bytes < 3 * 2**20
        assert len([record async for record in records]) == 80


def stored_batch(offset, producer_id=-1, attributes=0):
    data = memoryview(batch.build_batch([(0, None, b"v", ())], producer_id=producer_id))
    header = batch.read_header(data)
    header.base_offset, header.attributes = offset, attributes
    batch.rewrite_header(header, data)
    return header, data


def test_aborted_records_and_markers_are_passed_over():
    data, marker = batch.TRANSACTIONAL, batch.TRANSACTIONAL | batch.CONTROL
    layout = [(7, data), (7, marker), (7, data), (8, data), (-1, 0), (7, marker), (7, data), (8, marker), (7, marker)]
    batches = [stored_batch(offset, *kind) for offset, kind in enumerate(layout)]
    aborted = [FetchResponse.AbortedTransaction(producer_id=7, first_offset=2)]
    (chunk,) = fetcher.read_chunks(TopicPartition("t", 0), batches, aborted, 0, fetcher.NO_END)
    assert ([record.offset for record in chunk.records], chunk.next_offset) == ([0, 3, 4, 6], 9)


def test_a_damaged_batch_is_reported_after_the_good_ones_before_it():
    batches = [stored_batch(0), stored_batch(1)]
    batches[1][1][-2] ^= 1
    chunks = fetcher.read_chunks(TopicPartition("t", 0), batches, [], 0, fetcher.NO_END)
    assert next(chunks).next_offset == 1
    with pytest.raises(logbroker.BrokerError, match="topic t, partition 0: the batch at offset 1 cannot be read"):
        next(chunks)


@pytest.mark.parametrize(
    "large", [(None, bytes(2**20), ()), (bytes(2**20), None, ()), (None, None, (("h", bytes(2**20)),))], ids="vkh"
)
def test_large_records_are_unpacked_a_batch_at_a_time(large):
    data = memoryview(batch.build_batch([(0, None, b"", ()), (0, *large)], Codec.ZSTD))
    batches = [(batch.read_header(data), data) for _ in range(3)]
    chunks = fetcher.read_chunks(TopicPartition("t", 0), batches, [], 0, fetcher.NO_END)
    assert [len(chunk.records) for chunk in chunks] == [2, 2, 2]
