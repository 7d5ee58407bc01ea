"""What each Python client writes is what it reads back."""

from collections import Counter
from contextlib import closing

import pytest

from tests.clients.drivers import Record
from tests.clients.stories import every_client, readings, take
from tests.support.outside import PARTITIONS, committed, partition_count, unique
from tests.support.stored import CODECS, fullest_batch, stored_batches
from tests.support.waiting import wait_until

pytestmark = every_client


def read(client, bootstrap, topic, count):
    with closing(client.Member(bootstrap, topic, unique("group"))) as member:
        return take(member, count)


def test_a_group_resumes_from_its_commit(client, bootstrap, admin, topic, group):
    for records in readings(range(200)), readings(range(200, 300)):
        places = client.produce(bootstrap, topic, records)
        with closing(client.Member(bootstrap, topic, group)) as member:
            received = take(member, len(records))
            member.commit()
            assert committed(admin, group) == {partition: offset + 1 for partition, offset in sorted(places)}
        assert len(received) == len(records)
        assert {(r.partition, r.offset): r for r in received} == dict(zip(places, records, strict=True))


@pytest.mark.parametrize("codec", CODECS[1:])
def test_a_compressed_batch_is_stored_compressed(client, bootstrap, topic, codec):
    records = readings(range(300))
    client.produce(bootstrap, topic, records, codec=codec)
    assert fullest_batch(bootstrap, topic, PARTITIONS).codec == codec
    assert Counter(read(client, bootstrap, topic, 300)) == Counter(records)


@pytest.mark.parametrize("acks", [0, 1, "all"])
def test_records_keep_their_order_whatever_the_acks(client, bootstrap, topic, acks):
    records = [Record(b"one key", record.value) for record in readings(range(300))]
    client.produce(bootstrap, topic, records, acks=acks, idempotent=False)
    assert read(client, bootstrap, topic, 300) == records


def test_idempotent_producers_get_ids_of_their_own(client, bootstrap, topic):
    records = [Record(None, record.value, partition=0) for record in readings(range(400))]
    places = client.produce(bootstrap, topic, records[:200], idempotent=True)
    places += client.produce(bootstrap, topic, records[200:], idempotent=True)
    assert places == [(0, offset) for offset in range(400)]
    first, second = sorted({batch.producer_id for batch in stored_batches(bootstrap, topic, 0)})
    assert 0 <= first < second


def test_null_and_empty_stay_apart_and_headers_may_repeat(client, bootstrap, topic):
    records = [
        Record(None, b"no key", partition=0),
        Record(b"", b"empty key", partition=0),
        Record(b"tombstone", None, partition=0),
        Record(b"empty value", b"", partition=0),
        Record(b"headers", b"v", (("hop", b"a"), ("hop", b"b"), ("größe", b"")), partition=0),
        Record(b"large", bytes(range(256)) * 3500, partition=0),
    ]
    client.produce(bootstrap, topic, records)
    assert read(client, bootstrap, topic, len(records)) == records


def test_a_time_finds_the_first_record_at_or_after_it(client, bootstrap, topic, group):
    times = [1000, 3000, 2000, 5000]
    client.produce(bootstrap, topic, [Record(None, b"v", partition=0, timestamp_ms=time) for time in times])
    with closing(client.Member(bootstrap, topic, group)) as member:
        assert [record.timestamp_ms for record in take(member, 4)] == times
        assert [member.offset_at(0, time) for time in (1, 1000, 2000, 3001, 5001)] == [0, 0, 1, 3, None]


def test_writing_to_a_new_name_creates_the_topic(client, bootstrap, admin):
    topic = unique("new")
    assert client.produce(bootstrap, topic, readings(range(2))) == [(0, 0), (0, 1)]
    assert wait_until(lambda: partition_count(admin, topic), "the topic") == 1
