"""A quiet producer beside a storm, and the broker's memory under far too much load: `python -m bench.overload`."""

import argparse
import os
import selectors
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from statistics import quantiles

import psutil

from bench.machine import describe
from bench.topic import Topic, load_program
from logbroker.metadata.settings import MEMORY_BUDGET
from logbroker.wire.batch import build_batch
from logbroker.wire.frames import SIZE, read_response, write_request
from logbroker.wire.messages.fetch import ListOffsetsRequest
from logbroker.wire.messages.produce import ProduceRequest
from tests.support.process import BrokerProcess
from tests.support.waiting import wait_until

QUIET_PER_S = 200
WARM_UP_RECORDS = 50
"""A log's first sync also covers its folders, and the broker compiles its reader for a request on first use."""
STORM_RECORDS = 30_000_000
"""About 7 GB, which bounds the disk that one scene can use."""
STORMS = 10
FLOODING_CONNECTIONS = 500
_BY_NAME = 12


def produce_frame(topic: str, records: int) -> bytes:
    batch = build_batch([(time.time_ns() // 10**6, b"key", bytes(200), ())] * records)
    data = [ProduceRequest.Topic(topic, partition_data=[ProduceRequest.Partition(0, batch)])]
    return bytes(write_request(ProduceRequest(None, -1, 30_000, data), _BY_NAME, 1, "bench"))


def connect(broker: BrokerProcess) -> socket.socket:
    connection = socket.create_connection(("127.0.0.1", broker.port), timeout=30)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


def receive(connection: socket.socket) -> bytes:
    def exactly(size: int) -> bytes:
        data = b""
        while len(data) < size:
            if not (more := connection.recv(size - len(data))):
                raise ConnectionError("the broker closed the connection")
            data += more
        return data

    return exactly(SIZE.unpack(exactly(SIZE.size))[0])


def stored(broker: BrokerProcess, topic: str, partitions: int) -> int:
    asked = ListOffsetsRequest.Topic(topic, [ListOffsetsRequest.Partition(n, timestamp=-1) for n in range(partitions)])
    with connect(broker) as connection:
        connection.sendall(write_request(ListOffsetsRequest(-1, topics=[asked]), 1, 1, "bench"))
        _, response = read_response(ListOffsetsRequest, 1, receive(connection))
    return sum(partition.offset for partition in response.topics[0].partitions)


def quiet_waits_ms(broker: BrokerProcess, topic: str, seconds: float) -> list[float]:
    """Each wait counts from when its record was due, and no record waits for the one before to be answered."""
    frame, began = produce_frame(topic, 1), time.perf_counter()
    due = [began + number / QUIET_PER_S for number in range(WARM_UP_RECORDS + max(2, round(seconds * QUIET_PER_S)))]
    waits = []
    with connect(broker) as connection:

        def send() -> None:
            for moment in due:
                time.sleep(max(0, moment - time.perf_counter()))
                connection.sendall(frame)

        (sender := threading.Thread(target=send, daemon=True)).start()
        for moment in due:
            reply = receive(connection)
            waits.append((time.perf_counter() - moment) * 1000)
            answer = read_response(ProduceRequest, _BY_NAME, reply)[1].responses[0].partition_responses[0]
            if answer.error_code:
                raise RuntimeError(f"the quiet producer was refused: {answer.error_message}")
        sender.join()
    return waits


def summary(waits_ms: list[float]) -> str:
    cuts = quantiles(waits_ms[WARM_UP_RECORDS:], n=100, method="inclusive")
    return f"p50 {cuts[49]:.1f} ms, p99 {cuts[98]:.1f} ms, longest with the warm-up {max(waits_ms):.1f} ms"


@contextmanager
def storm(broker: BrokerProcess, topic: Topic, *flags: str, records: int = STORM_RECORDS) -> Iterator[None]:
    target = [f"-bootstrap={broker.bootstrap}", f"-topic={topic.name}", f"-records={records}"]
    with subprocess.Popen([load_program(), *target, *flags, "produce"], stdout=subprocess.DEVNULL) as child:
        try:
            yield
            if child.poll() is not None:
                raise RuntimeError(f"the storm ended early, with status {child.returncode}")
        finally:
            child.kill()


@contextmanager
def flood(broker: BrokerProcess, topic: Topic) -> Iterator[None]:
    """Connections that each send 1 MB requests as fast as they are taken, and read no reply."""
    frame, ended = memoryview(produce_frame(topic.name, 4500)), threading.Event()

    def pour() -> None:
        while not ended.is_set():
            for key, _ in selector.select(0.1):
                connection, position = key.data
                try:
                    with suppress(BlockingIOError):
                        key.data[1] = (position + connection.send(frame[position:])) % len(frame)
                except ConnectionError:  # It held the broker's memory, and this thread was too slow to fill it.
                    selector.unregister(connection)
                    join()

    def join() -> None:
        (connection := stack.enter_context(connect(broker))).setblocking(False)
        selector.register(connection, selectors.EVENT_WRITE, [connection, 0])

    with ExitStack() as stack:
        selector = stack.enter_context(selectors.DefaultSelector())
        for _ in range(FLOODING_CONNECTIONS):
            join()
        (pourer := threading.Thread(target=pour)).start()
        try:
            yield
        finally:
            ended.set()
            pourer.join()


def beside_a_storm(broker: BrokerProcess, seconds: float, partitions: int, shared: bool, *flags: str) -> str:
    loud = Topic(broker, partitions, "")
    quiet = loud if shared else Topic(broker, 1, "")

    def rate(before: int, began: float) -> str:
        return f"{(stored(broker, loud.name, partitions) - before) / (time.perf_counter() - began):,.0f}"

    with storm(broker, loud, *flags):
        wait_until(lambda: stored(broker, loud.name, partitions) > 100_000, "the storm to begin")
        mark = stored(broker, loud.name, partitions), time.perf_counter()
        time.sleep(seconds / 3)
        alone, mark = rate(*mark), (stored(broker, loud.name, partitions), time.perf_counter())
        waits = quiet_waits_ms(broker, quiet.name, seconds)
        beside = rate(*mark)
    loud.delete()
    return f"{summary(waits)}; the storm stored {alone} records/s alone, and {beside} beside it"


def far_too_much(broker: BrokerProcess, seconds: float) -> str:
    loud, quiet = Topic(broker, 8, ""), Topic(broker, 1, "")
    process, peak, ended = psutil.Process(broker.pid), 0, threading.Event()

    def watch() -> None:
        nonlocal peak
        while not ended.wait(0.01):
            peak = max(peak, process.memory_info().rss)

    (watcher := threading.Thread(target=watch, daemon=True)).start()
    with ExitStack() as stack:
        for _ in range(STORMS):
            stack.enter_context(storm(broker, loud, records=STORM_RECORDS // STORMS))
        stack.enter_context(flood(broker, loud))
        began = time.perf_counter()
        wait_until(lambda: stored(broker, loud.name, 8) > 100_000, "the storms to begin")
        waits = quiet_waits_ms(broker, quiet.name, seconds)
        rate = stored(broker, loud.name, 8) / (time.perf_counter() - began)
    ended.set()
    watcher.join()
    memory = f"peak memory {peak / 2**20:.0f} MiB, of a budget of {int(MEMORY_BUDGET.default) / 2**20:.0f} MiB"
    return f"{memory}; {rate:,.0f} records/s stored; the quiet producer: {summary(waits)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=3.0, help="of each scene")
    seconds = parser.parse_args().seconds
    print(describe())
    os.sync()
    with tempfile.TemporaryDirectory() as folder, BrokerProcess(Path(folder) / "data") as broker:
        print("No storm:", summary(quiet_waits_ms(broker, Topic(broker, 1, "").name, seconds / 3)))
        print("On its own topic:", beside_a_storm(broker, seconds, 8, False))
        print("On the storm's partition:", beside_a_storm(broker, seconds, 1, True))
        print("Beside 64 partitions:", beside_a_storm(broker, seconds, 64, False, "-batch-bytes=16384"))
        print(f"{STORMS} storms and {FLOODING_CONNECTIONS} flooding connections:", far_too_much(broker, seconds))


if __name__ == "__main__":
    main()
