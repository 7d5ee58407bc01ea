"""Many topics of one partition, created one request at a time."""

from functools import partial
from statistics import median

from bench.growth.partitions import metadata
from bench.growth.subject import Figures, Subject, expect, seconds


def measure(broker: Subject, count: int) -> Figures:
    times_s = [seconds(partial(broker.create, f"topic-{number}", 1)) for number in range(count)]
    yield "Create all, s", sum(times_s)
    yield "Create one more, ms", 1000 * median(times_s[-20:])
    yield from metadata(broker, count)
    yield from broker.memory()
    yield from broker.restart(lambda: expect(broker.offsets(f"topic-{count - 1}", [0]), [0], "the last topic's end"))
