"""Fetched batches as runs of records."""

from itertools import pairwise

import pytest

from logbroker.client.cluster import TopicPartition
from logbroker.client.errors import BrokerError
from logbroker.client.fetcher import NO_END, read_chunks
from logbroker.wire.batch import LOG_APPEND_TIME, build_batch, place, read_header, rewrite_header
from logbroker.wire.compression import Codec

PARTITION = TopicPartition("t", 0)


def stored(first, count, **options):
    batch = memoryview(
        build_batch([(offset, None, b"%d" % offset, ()) for offset in range(first, first + count)], **options)
    )
    place(header := read_header(batch), batch, first, leader_epoch=0)
    return header, batch


@pytest.mark.parametrize("count", [999, 1000, 1001, 2000, 3500])
@pytest.mark.parametrize(("start", "end"), [(0, NO_END), (5, 1010), (1010, 2010), (1500, 1501)])
def test_a_large_batch_comes_in_pieces_that_miss_and_repeat_nothing(count, start, end):
    batches = [stored(0, 10), stored(10, count, codec=Codec.LZ4), stored(10 + count, 600)]
    chunks = list(read_chunks(PARTITION, batches, [], start, end))
    found = [(record.offset, record.timestamp_ms, int(record.value)) for chunk in chunks for record in chunk.records]
    assert found == [(offset,) * 3 for offset in range(start, min(end, count + 610))]
    assert max(len(chunk.records) for chunk in chunks) < 1500
    assert all(a.next_offset == b.records[0].offset for a, b in pairwise(chunks) if a.records and b.records)
    assert chunks[-1].next_offset == min(end, count + 610)


def test_every_piece_has_the_time_of_the_append():
    chunks = read_chunks(PARTITION, [stored(0, 2500, flags=LOG_APPEND_TIME)], [], 0, NO_END)
    assert {record.timestamp_ms for chunk in chunks for record in chunk.records} == {2499}


def test_no_piece_is_given_of_a_batch_whose_end_is_broken():
    header, batch = stored(0, 2500)
    batch[-1] = 0x7F
    rewrite_header(header, batch)
    chunks = read_chunks(PARTITION, [(header, batch)], [], 0, NO_END)
    assert next(chunks).records == []
    with pytest.raises(BrokerError, match="offset 0 cannot be read"):
        next(chunks)
