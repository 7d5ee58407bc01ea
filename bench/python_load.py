"""One Python client at work: `python bench/python_load.py CLIENT ACTION BOOTSTRAP TOPIC RECORDS` prints its cost.

Each client sends bytes with lz4, idempotence and `acks=all`, places keys by murmur2, and hears of every record that
fails. Each reads in a group, checks CRCs, and touches every key and value. The clock starts after the first record,
so connecting and joining are left out.
"""

import json
import random
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime, timedelta
from itertools import cycle, islice
from typing import Any, Literal, TypeAlias

import confluent_kafka
import trio

import logbroker
from logbroker import blocking

Action: TypeAlias = Literal["produce", "iterate", "lists"]
"""`iterate` asks for each record, and `lists` for many at once."""
Reading: TypeAlias = tuple[bytes, bytes]

KEY_BYTES = 12
VALUE_BYTES = 200
_POOL = 20_000
_LIST_RECORDS = 1000
_PATIENCE_S = 60


def readings(count: int) -> Iterator[Reading]:
    """Keys and values of the shape that `load/readings.go` makes."""
    rng, at, pool = random.Random(1), datetime(2026, 1, 1, tzinfo=UTC), []
    for _ in range(min(count, _POOL)):
        key, at = f"turbine-{rng.randrange(5000):04}", at + timedelta(milliseconds=rng.randrange(20))
        state = rng.choice(["running", "running", "running", "curtailed", "idle"])
        value = (
            f'{{"turbine":"{key}","time":"{at.isoformat()[:23]}Z","state":"{state}","kw":{rng.uniform(0, 3000):.1f},'
            f'"wind_m_s":{rng.uniform(0, 25):.2f},"rotor_rpm":{rng.uniform(0, 18):.2f},"yaw_deg":{rng.randrange(360)},'
            f'"gearbox_c":{rng.uniform(40, 80):.1f},"trace":"{rng.randbytes(24).hex()}'
        )
        pool.append((key.encode(), value[: VALUE_BYTES - 2].encode() + b'"}'))
    return islice(cycle(pool), count)


class Job:
    def __init__(self, topic: str, records: int) -> None:
        self.topic = topic
        self.group = f"{topic}-{time.time_ns()}"
        self.records = records
        self.size_bytes = records * (KEY_BYTES + VALUE_BYTES)
        self.cost: dict[str, float] = {}

    def start(self) -> None:
        self._began_s, self._cpu_s = time.perf_counter(), time.process_time()

    def stop(self, done: int, expected: int) -> None:
        self.cost = {"elapsed_s": time.perf_counter() - self._began_s, "cpu_s": time.process_time() - self._cpu_s}
        if done != expected:
            raise RuntimeError(f"counted {done:,}, not {expected:,}")


def _touch(records: Iterable[logbroker.Record]) -> int:
    size = 0
    for record in records:
        size += len(record.raw_key) + len(record.raw_value)  # type: ignore[arg-type]
    return size


async def _async_produce(bootstrap: str, job: Job) -> None:
    topic = job.topic
    async with logbroker.connect(bootstrap) as lb, lb.producer() as producer:
        key, value = next(rest := readings(job.records))
        await (await producer.send(topic, value, key=key)).wait()
        job.start()
        for key, value in rest:
            await producer.send(topic, value, key=key)
        await producer.flush()
        job.stop(producer.stored, job.records)


async def _async_consume(bootstrap: str, job: Job, in_lists: bool) -> None:
    async with logbroker.connect(bootstrap) as lb, lb.consumer(job.topic, group=job.group) as consumer:
        size, end = _touch([await anext(consumer)]), job.size_bytes
        job.start()
        if in_lists:
            while size < end:
                size += _touch(await consumer.next_batch(_LIST_RECORDS))
        else:
            async for record in consumer:
                if (size := size + len(record.raw_key) + len(record.raw_value)) >= end:  # type: ignore[arg-type]
                    break
        job.stop(size, end)


def _blocking_produce(bootstrap: str, job: Job) -> None:
    topic = job.topic
    with blocking.connect(bootstrap) as lb, lb.producer() as producer:
        key, value = next(rest := readings(job.records))
        producer.send(topic, value, key=key).wait()
        job.start()
        for key, value in rest:
            producer.send(topic, value, key=key)
        producer.flush()
        job.stop(producer.stored, job.records)


def _blocking_consume(bootstrap: str, job: Job, in_lists: bool) -> None:
    with blocking.connect(bootstrap) as lb, lb.consumer(job.topic, group=job.group) as consumer:
        size, end = _touch([next(consumer)]), job.size_bytes
        job.start()
        if in_lists:
            while size < end:
                size += _touch(consumer.next_batch(_LIST_RECORDS))
        else:
            for record in consumer:
                if (size := size + len(record.raw_key) + len(record.raw_value)) >= end:  # type: ignore[arg-type]
                    break
        job.stop(size, end)


def _confluent_produce(bootstrap: str, job: Job) -> None:
    topic, failures = job.topic, []
    settings = {
        "bootstrap.servers": bootstrap,
        "enable.idempotence": True,
        "compression.type": "lz4",
        "partitioner": "murmur2",
        "linger.ms": 20,
        # A call into Python for each stored record would halve its rate, and ours makes none.
        "delivery.report.only.error": True,
        "on_delivery": lambda error, _: failures.append(error),
    }
    producer = confluent_kafka.Producer(settings)
    key, value = next(rest := readings(job.records))
    producer.produce(topic, value, key)
    producer.flush(_PATIENCE_S)
    job.start()
    for key, value in rest:
        while True:
            try:
                producer.produce(topic, value, key)
                break
            except BufferError:
                producer.poll(0.001)
    unsent = producer.flush(_PATIENCE_S)
    job.stop(job.records - unsent - len(failures), job.records)


def _confluent_consume(bootstrap: str, job: Job, in_lists: bool) -> None:
    settings = {
        "bootstrap.servers": bootstrap,
        "group.id": job.group,
        "group.protocol": "consumer",
        "auto.offset.reset": "earliest",
        "check.crcs": True,
        "fetch.queue.backoff.ms": 5,  # By default it rests for a second whenever its queue is full.
    }
    consumer: Any = confluent_kafka.Consumer(settings)
    consumer.subscribe([job.topic])
    message = consumer.poll(_PATIENCE_S)
    size, end, left = len(message.key()) + len(message.value()), job.size_bytes, job.records - 1
    job.start()
    if in_lists:
        while left:  # It waits until the list is full, so the last must not be too long.
            left -= len(messages := consumer.consume(min(left, _LIST_RECORDS), _PATIENCE_S))
            for message in messages:
                size += len(message.key()) + len(message.value())
    else:
        while size < end:
            message = consumer.poll(_PATIENCE_S)
            size += len(message.key()) + len(message.value())
    job.stop(size, end)
    consumer.close()


_CLIENTS: dict[str, tuple[Callable[[str, Job], None], Callable[[str, Job, bool], None]]] = {
    "async": (lambda *given: trio.run(_async_produce, *given), lambda *given: trio.run(_async_consume, *given)),
    "blocking": (_blocking_produce, _blocking_consume),
    "confluent-kafka": (_confluent_produce, _confluent_consume),
}


def main(client: str, action: str, bootstrap: str, topic: str, records: str) -> None:
    (produce, consume), job = _CLIENTS[client], Job(topic, int(records))
    if action == "produce":
        produce(bootstrap, job)
    else:
        consume(bootstrap, job, action == "lists")
    print(json.dumps(job.cost))


if __name__ == "__main__":
    main(*sys.argv[1:])
