"""The blocking client in use, from one thread and from several."""

import asyncio
import gc
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pyarrow
import pytest
import trio

import logbroker
from logbroker import blocking
from logbroker.client.portal import Portal
from tests.blocking.steps import committed, fill, values_of
from tests.support.waiting import wait_until


def test_records_go_in_and_come_out(lb):
    lb.create_topic("t", partitions=3)
    with lb.producer() as producer:
        receipts = [producer.send("t", {"n": n}, key=str(n)) for n in range(500)]
        producer.flush()
        assert producer.stored == 500
    with lb.consumer("t", group="g", follow=False) as consumer:
        assert consumer.assignment == [("t", 0), ("t", 1), ("t", 2)]
        found = {record.value["n"]: (record.partition, record.offset) for record in consumer}
    assert found == {n: (stored.partition, stored.offset) for n, stored in enumerate(r.wait() for r in receipts)}
    assert sum(committed(lb, "g")) == 500


def test_a_record_leaves_with_no_further_call(lb):
    with lb.producer() as producer:
        for count in range(1, 5):
            producer.send("t", count)
            wait_until(lambda count=count: producer.stored == count, "the record to be stored")


def test_few_records_cost_a_trip_to_the_loop(lb, monkeypatch):
    lb.create_topic("t", partitions=50)
    trips, call = [], Portal.call
    monkeypatch.setattr(Portal, "call", lambda portal, work: trips.append(work) or call(portal, work))
    with lb.producer() as producer:
        for n in range(5000):
            producer.send("t", n, key=str(n))
    assert len(trips) == 1  # For the topic's partitions.
    assert len(values_of(lb, "t")) == 5000
    assert len(trips) <= 1 + 50 + 1  # For each partition's records, and for the end.


def test_a_full_buffer_makes_the_sender_wait(lb):
    with lb.producer(buffer_bytes=1000) as producer:
        for count in range(1, 101):
            producer.send("t", b"x" * 400)
            assert count - producer.stored <= 2
    assert len(values_of(lb, "t")) == 100


def test_a_failed_record_is_reported_on_leaving(lb):
    lb.create_topic("t", settings={"max.message.bytes": 200})
    with pytest.raises(logbroker.DeliveryError, match="1 record was not stored"), lb.producer(compression="none") as p:
        p.send("t", b"x" * 1000)

    def fail_twice():
        with lb.producer(compression="none") as producer:
            producer.send("t", b"x" * 1000)
            raise KeyError("mine")

    with pytest.raises(KeyError) as caught:
        fail_twice()
    assert [note[:23] for note in caught.value.__notes__] == ["1 record was not stored"]


@pytest.mark.parametrize("kind", [ValueError, StopIteration, KeyboardInterrupt, SystemExit, GeneratorExit])
def test_an_exception_comes_out_as_itself_and_the_record_in_hand_is_read_again(lb_broker, lb, kind):
    fill(lb, "t", range(10))
    error = kind("mine")

    def work():
        with blocking.connect(lb_broker.bootstrap) as own, own.producer() as p, own.consumer("t", group="g") as c:
            for record in c:
                p.send("copy", record.value)
                if record.value == 4:
                    raise error

    with pytest.raises(kind) as caught:
        work()
    assert caught.value is error
    assert error.__context__ is None
    assert [entry.name for entry in caught.traceback][1:] == ["work"]
    assert committed(lb, "g") == [4]
    assert values_of(lb, "copy") == [0, 1, 2, 3, 4]


def test_a_slow_handler_keeps_its_place_and_its_record_is_not_committed(lb):
    fill(lb, "t", range(3))
    options = {"group": "g", "protocol": "classic", "session_timeout": 6}
    with lb.consumer("t", **options) as consumer:
        assert [next(consumer).value, next(consumer).value] == [0, 1]
        members = lb.describe_group("g").members
        time.sleep(7)  # The handler.
        assert lb.describe_group("g").members == members
        assert committed(lb, "g") == [1]
        assert next(consumer).value == 2


def test_seeking_pausing_and_batches(lb):
    fill(lb, "t", range(10))
    fill(lb, "u", ["other"])
    with lb.consumer(assign=[("t", 0), ("u", 0)], group="g") as consumer:
        consumer.pause("u")
        assert consumer.paused == [("u", 0)]
        assert [record.value for record in next(consumer.batches(max_records=3))] == [0, 1, 2]
        consumer.seek(8, topic="t")
        assert [next(consumer).value, next(consumer).value] == [8, 9]
        threading.Thread(target=consumer.resume).start()
        assert next(consumer).value == "other"
        consumer.commit()
        assert committed(lb, "g") == [10, 1]


def test_each_arrow_stream_has_every_row_in_any_thread(lb):
    fill(lb, "t", [{"n": n} for n in range(100)])
    with lb.replay("t") as replay, ThreadPoolExecutor(2) as pool:
        readers = [pyarrow.RecordBatchReader.from_stream(replay) for _ in range(3)]
        tables = list(pool.map(lambda reader: reader.read_all(), readers[1:]))
    assert [table["n"].to_pylist() for table in tables] == [list(range(100))] * 2
    with pytest.raises(pyarrow.ArrowException, match="block has ended"):
        readers[0].read_all()


def test_threads_share_a_client_and_a_producer(lb):
    lb.create_topic("t", partitions=4)

    def work(thread):
        receipts = [producer.send("t", [thread, n], key=str(thread)) for n in range(3000)]
        assert lb.describe_topic("t").name == "t"
        return receipts[-1].wait()

    with lb.producer(buffer_bytes=100_000) as producer, ThreadPoolExecutor(6) as pool:
        lasts = list(pool.map(work, range(6)))
    with lb.replay("t") as replay:
        found = {logbroker.Stored("t", record.partition, record.offset): record.value for record in replay}
    for thread, last in enumerate(lasts):
        assert [n for sender, n in found.values() if sender == thread] == list(range(3000))
        assert found[last] == [thread, 2999]


def test_it_works_in_a_thread_that_runs_another_loop(lb_broker):
    async def cell(topic):
        with blocking.connect(lb_broker.bootstrap) as lb:
            fill(lb, topic, [1, 2])
            return values_of(lb, topic)

    assert asyncio.run(cell("a")) == trio.run(cell, "b") == [1, 2]


def test_after_its_block_nothing_waits(lb_broker):
    with blocking.connect(lb_broker.bootstrap) as lb:
        with lb.producer() as producer:
            receipts = [producer.send("t", n) for n in range(3)]
        with lb.consumer("t", group="g") as consumer:
            next(consumer)
        calls = [lambda: producer.send("t", 1), lambda: next(consumer), consumer.next_batch]
        for call in calls:
            with pytest.raises(trio.ClosedResourceError):
                call()
    for call in (*calls, lb.list_topics, lb.producer().__enter__, lambda: list(consumer.batches())):
        with pytest.raises(trio.ClosedResourceError, match="the client's `with` block has ended"):
            call()
    assert (producer.stored, receipts[2].wait().offset) == (3, 2)
    assert "logbroker client" not in [thread.name for thread in threading.enumerate()]


def test_the_end_of_the_client_wakes_other_threads_and_cleans_up_their_blocks(lb_broker, lb):
    fill(lb, "t", range(3))
    seen = []

    def read():
        with own.producer() as producer, own.consumer("t", group="g") as consumer:
            for record in consumer:
                producer.send("copy", record.value)
                seen.append(record)

    with ThreadPoolExecutor() as pool:
        with blocking.connect(lb_broker.bootstrap) as own:
            reading = pool.submit(read)
            wait_until(lambda: len(seen) == 3, "the records")
        assert isinstance(reading.exception(), trio.ClosedResourceError)
    assert values_of(lb, "copy") == [0, 1, 2]
    assert lb.describe_group("g").members == []


def test_a_block_that_the_collector_closes_in_the_clients_own_thread(lb):
    fill(lb, "t", range(3))

    def records():
        with lb.consumer("t", group="g") as consumer:
            yield from consumer

    async def collect():
        forgotten.clear()
        gc.collect()

    forgotten = [records()]
    assert [next(forgotten[0]).value, next(forgotten[0]).value] == [0, 1]
    lb._portal.call(collect)
    wait_until(lambda: not lb.describe_group("g").members, "the consumer to leave")
    assert committed(lb, "g") == [1]


def test_errors_are_those_of_the_async_client(lb):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(logbroker.UnavailableError, match="connection refused"):
            blocking.connect(f"127.0.0.1:{unused.getsockname()[1]}").__enter__()
    with pytest.raises(logbroker.BrokerError, match="topic missing does not exist"), lb.replay("missing"):
        pass
    with pytest.raises(ValueError, match="the encoding is cbor or json"), lb.producer(encoding="xml"):
        pass
    with lb.producer() as producer:
        producer.send("t", 1)
        with pytest.raises(ValueError, match="has partitions 0 to 0, not 5"):
            producer.send("t", 2, partition=5)
    assert values_of(lb, "t") == [1]
