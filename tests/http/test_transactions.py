"""Every reader and every figure of one broker, on a log that holds markers, aborted records and an open transaction."""

from contextlib import suppress

import pyarrow
import pytest

from logbroker import RefusedError, TransactionAbortedError
from tests.support.command import Command
from tests.support.waiting import wait_until


class Oops(Exception):
    pass


def send(producer, topic, *values):
    for value in values:
        producer.send(topic, {"n": value}, key="odd" if value % 2 else "even")
    producer.flush()


def commit(producer, topic, *values):
    with producer.transaction():
        send(producer, topic, *values)


def abort(producer, topic, *values):
    with suppress(Oops), producer.transaction():
        send(producer, topic, *values)
        raise Oops


@pytest.fixture
def producer(lb, name):
    lb.create_topic(name, partitions=1)
    with lb.producer() as producer:
        yield producer


def test_readers_get_only_what_is_committed_and_end_at_an_open_transaction(lb, web, served, name, producer):
    abort(producer, name, 90)
    commit(producer, name, 1, 2)
    abort(producer, name, 91)
    with producer.transaction():
        send(producer, name, 92)
        with lb.replay(name) as replay:
            assert pyarrow.table(replay).column("n").to_pylist() == [1, 2]
        page = web.get(f"/v1/topics/{name}/records", params={"from": "earliest"}).json()
        assert ([record["value"] for record in page["records"]], page["more"]) == ([{"n": 1}, {"n": 2}], False)
        assert Command(served.bootstrap)("consume", name).stdout.count('"n"') == 2


def test_lag_counts_only_committed_records(lb, name, producer):
    def figures():
        (row,), (offset,) = lb.lag(name), lb.describe_group(name).offsets
        assert offset.lag == row.depth
        return row.depth, row.age_s > 0 or row.event_age_s > 0

    commit(producer, name, 1, 2)
    abort(producer, name, 90, 91, 92)
    lb.reset_group(name, 2, topic=name)  # Where Kafka's clients leave it: at the marker.
    assert figures() == (0, False)
    with producer.transaction(), lb.producer() as other:
        send(producer, name, 3, 4)
        assert figures() == (0, False)
        commit(other, name, 5)
        wait_until(lambda: figures() == (1, True), "the held-back record to be lag")
    wait_until(lambda: figures() == (3, True), "the committed records to be lag")


@pytest.mark.parametrize(("match", "jobs"), [(None, [1, 2, 3, 5]), ("odd", [1, 3, 5])])
def test_a_queue_hands_out_and_counts_only_committed_records(lb, name, producer, match, jobs):
    lb.create_queue(name, match=match)
    done = []
    abort(producer, name, 91, 92)
    commit(producer, name, 1, 2)
    with lb.producer() as other, suppress(Oops), producer.transaction():
        send(producer, name, 93)
        commit(other, name, 3)
        send(producer, name, 95)
        assert lb.describe_queue(name).waiting == lb.lag(name)[0].depth == len(jobs) - 1
        raise Oops
    commit(producer, name, 5)
    abort(producer, name, 97)
    assert lb.describe_queue(name).waiting == len(jobs)
    lb.queue(name).work(lambda job: done.append(job.value["n"]), until_empty=True)
    assert sorted(done) == jobs
    assert (lb.lag(name)[0].depth, lb.lag(name)[0].age_s) == (0, 0)


def test_a_worker_waits_at_an_open_transaction(lb, web, name, producer):
    def take():
        return [job["value"]["n"] for job in web.post(f"/v1/queues/{name}/take", params=asked).json()["jobs"]]

    lb.create_queue(name)
    asked = {"limit": 10, "wait": 10}
    commit(producer, name, 1)
    with lb.producer() as other, producer.transaction():
        send(producer, name, 2)
        send(other, name, 3)
        assert take() == [1]
    assert take() == [2, 3]


@pytest.mark.parametrize("limit", [{"lb.backlog.max.records": 3}, {"lb.backlog.max.bytes": 400}, None])
def test_markers_and_aborted_records_use_up_no_backlog_limit(lb, name, producer, limit):
    if limit:
        lb.configure_topic(name, limit)
    else:
        lb.create_queue(name, max_waiting=3)
    for _ in range(6):
        abort(producer, name, 90, 91)
    commit(producer, name, 1, 2)
    with pytest.raises(TransactionAbortedError) as caught:
        commit(producer, name, *range(500))
    assert isinstance(caught.value.__cause__, RefusedError)


def test_drop_oldest_keeps_and_counts_real_records(lb, name, producer):
    for value in range(5):
        commit(producer, name, value)
        abort(producer, name, 90)
    lb.configure_topic(name, {"lb.backlog.max.records": 3, "lb.backlog.policy": "drop-oldest"})
    commit(producer, name, 5)
    wait_until(lambda: lb.describe_topic(name).dropped == 3, "three records to be dropped")
    with lb.replay(name) as replay:
        assert [record.value["n"] for record in replay] == [3, 4, 5]
