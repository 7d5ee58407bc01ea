"""Each client, and each of our own readers, on logs that a real broker has compacted."""

import json
from contextlib import closing

import pytest
from confluent_kafka import ConsumerGroupTopicPartitions, TopicPartition

import logbroker.blocking
from tests.clients.drivers import Record, confluent
from tests.clients.stories import every_client, take
from tests.support.command import run_lb
from tests.support.outside import unique
from tests.support.stored import CODECS, stored_batches
from tests.support.waiting import wait_until

TOPIC = "compacted"
ROUND = 20
"""Each codec has that many offsets, and then as many whose records are all superseded."""
END = 2 * ROUND * len(CODECS)
STARTS = [0, 7, 19, 20, 33, 40, 85, 130, 165, END - 1]
"""At, between and after survivors, and within batches that have none."""


@pytest.fixture(scope="module")
def survivors(module_broker):
    """By offset. Idempotent producers leave batches of their own, some empty, and the others' are merged."""
    bootstrap, last = module_broker.bootstrap, {}
    with logbroker.blocking.connect(bootstrap) as client:
        client.create_topic(TOPIC, partitions=1, settings={"cleanup.policy": "compact"})
        for number, codec in enumerate(CODECS):
            keys = [b"%s-%d" % (codec.encode(), at % 2 * at % 7) for at in range(ROUND)]
            values = [None if at == 17 else b'{"at": %d, "pad": "%s"}' % (at, b"x" * 200) for at in range(ROUND)]
            for part in zip(keys, values, strict=True), [(b"churn", b'{"at": -1}')] * ROUND:
                records = [Record(key, value, (("h", b"v"),), 0, 1000 * (number + 1)) for key, value in part]
                places = confluent.produce(bootstrap, TOPIC, records, codec=codec, idempotent=bool(number % 2))
                last |= {record.key: (offset, record) for (_, offset), record in zip(places, records, strict=True)}
        client.configure_topic(TOPIC, {"max.compaction.lag.ms": 1})

    def is_compacted():
        return sum(batch.record_count for batch in stored_batches(bootstrap, TOPIC, 0)) == len(last)

    wait_until(lambda: is_compacted() and list(module_broker.data_dir.glob("partitions/*/*-*-*.log")), "compaction")
    batches = stored_batches(bootstrap, TOPIC, 0)
    assert {batch.codec for batch in batches} == set(CODECS)
    assert any(batch.record_count == 0 for batch in batches)
    return dict(sorted(last.values()))


@pytest.mark.lengthy
@every_client
def test_a_client_reads_from_any_offset(client, bootstrap, admin, survivors):
    for start in STARTS:
        group, expected = unique("group"), {at: record for at, record in survivors.items() if at >= start}
        position = ConsumerGroupTopicPartitions(group, [TopicPartition(TOPIC, 0, start)])
        admin.alter_consumer_group_offsets([position])[group].result()
        with closing(client.Member(bootstrap, TOPIC, group)) as member:
            received = take(member, len(expected))
        assert [(r.offset, r, r.timestamp_ms) for r in received] == [
            (at, r, r.timestamp_ms) for at, r in expected.items()
        ]


def test_our_client_replays_from_any_offset(bootstrap, survivors):
    with logbroker.blocking.connect(bootstrap) as client:
        for start in STARTS:
            with client.replay(TOPIC, since=start) as replay:
                found = [(record.offset, record.raw_value) for record in replay]
            assert found == [(at, record.value) for at, record in survivors.items() if at >= start]


def test_an_export_has_the_survivors(bootstrap, survivors, tmp_path):
    run_lb("export", TOPIC, file := tmp_path / "out.jsonl", "-b", bootstrap)
    assert [json.loads(line)["_offset"] for line in file.read_text().splitlines()] == list(survivors)


def test_lags_that_contradict_each_other_are_refused(bootstrap):
    lags, topic = {"min.compaction.lag.ms": 9, "max.compaction.lag.ms": 5}, unique("topic")
    with logbroker.blocking.connect(bootstrap) as client:
        with pytest.raises(logbroker.BrokerError, match="is greater than"):
            client.create_topic(topic, settings=lags)
        client.create_topic(topic, settings={"max.compaction.lag.ms": 5})
        with pytest.raises(logbroker.BrokerError, match="is greater than"):
            client.configure_topic(topic, {"min.compaction.lag.ms": 9})
