"""A queue and its stock share consumers, each a process that takes five jobs at a time and stops when its stdin ends.

    BOOTSTRAP QUEUE NAME TOPIC[,TOPIC...]

A job's value is an order, a colon and anything. `reject` and `fail` are rejected and released each time. On their first
attempt, `release` is released and `hang` is held. `renew` is renewed for 4 s, and `slow` takes 10 ms. Each worker
appends `NAME took|accepted VALUE ATTEMPT COUNT TIME_MS` to one journal, the latter once the broker has confirmed it.
"""

import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from confluent_kafka import Producer

from logbroker.wire import queue_calls as calls
from tests.support.outside import unique
from tests.support.raw import RawConnection
from tests.support.waiting import wait_until

CONFLUENT = [sys.executable, Path(__file__).with_name("share_worker.py")]


class Entry(NamedTuple):
    worker: str
    value: str
    attempt: int
    count: int
    time_ms: int


class Crew(ExitStack):
    def __init__(self, bootstrap, folder, program):
        super().__init__()
        self.bootstrap = bootstrap
        self.queue = unique("queue")
        self.topics = [self.queue]
        self.workers = {}
        self._program = program
        self._journal = folder / "journal"
        self._output = self.enter_context(self._journal.open("ab"))

    def ask(self, call):
        with RawConnection(self.bootstrap.split(",")[0]) as connection:
            return call.result(connection.call(call.request()))

    def create(self, settings=(), lanes=()):
        self.topics = list(lanes) or self.topics
        self.ask(
            calls.CreateQueue(self.queue, self.topics, {name: str(value) for name, value in dict(settings).items()})
        )

    def put(self, *values, topic=None, key=None, settings=()):
        producer, errors = Producer({"bootstrap.servers": self.bootstrap, "log_level": 2, **dict(settings)}), []
        for value in values:
            producer.produce(topic or self.topics[0], value, key, on_delivery=lambda error, _: errors.append(error))
        producer.flush(30)
        assert errors == [None] * len(values)

    def hire(self, name, program=None):
        command = [*(program or self._program), self.bootstrap, self.queue, name, ",".join(self.topics)]
        worker = self.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=self._output))
        self.callback(worker.kill)
        self.workers[name] = worker
        return worker

    def dismiss_all(self):
        for worker in self.workers.values():
            worker.stdin.close()
        assert [worker.wait(60) for worker in self.workers.values()] == [0] * len(self.workers)
        self.workers.clear()

    def entries(self, event):
        lines = [line.split() for line in self._journal.read_text().split("\n")[:-1]]
        return [Entry(name, value, *map(int, numbers)) for name, kind, value, *numbers in lines if kind == event]

    def await_entries(self, event, count):
        return wait_until(lambda: len(found := self.entries(event)) >= count and found, f"{count} x {event}", 60)

    def await_workers(self, count):
        wait_until(lambda: len(self.ask(calls.MeasureQueue(self.queue)).workers) == count, f"{count} workers", 60)

    def await_settled(self):
        def is_settled():
            load = self.ask(calls.MeasureQueue(self.queue))
            return not load.unavailable and not any(
                p.waiting + p.delayed + p.running + p.dying for p in load.partitions
            )

        wait_until(is_settled, "every job to be settled", 60)
