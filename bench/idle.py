"""What a broker spends on consumers that have nothing to read."""

import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from confluent_kafka import Consumer

from bench.contenders import Contender
from bench.topic import Run, Topic, cpu_s
from bench.workloads import Runs
from tests.support.waiting import wait_until

_CLOCK_TICK_S = 0.01
"""The system counts CPU time in these, so a short trial may show none."""


@dataclass(frozen=True)
class Idle:
    consumers: int
    seconds: float = 8
    warm_ups: int = 1

    def runs(self, contender: Contender, folder: Path, scale: float) -> Runs:
        with contender.prepare(folder) as broker, ExitStack() as stack:
            topic = Topic(broker, 1, contender.setting["default"])
            consumers = [self._park(stack, broker.bootstrap, topic.name, number) for number in range(self.consumers)]
            wait_until(lambda: all(c.poll(0) is None and c.assignment() for c in consumers), "every group to form")
            while True:
                before = cpu_s(broker.pid)
                time.sleep(self.seconds * scale)
                spent_s = max(cpu_s(broker.pid) - before, _CLOCK_TICK_S)
                topic.produce(1)
                if not all((record := consumer.poll(10)) and not record.error() for consumer in consumers):
                    raise RuntimeError("one record did not wake every consumer")
                yield Run(1, self.seconds * scale, 0, spent_s, 0)

    @staticmethod
    def _park(stack: ExitStack, bootstrap: str, topic: str, number: int) -> Consumer:
        consumer = Consumer(
            {"bootstrap.servers": bootstrap, "group.id": f"idle-{number}", "auto.offset.reset": "earliest"}
        )
        stack.callback(consumer.close)
        consumer.subscribe([topic])
        return consumer
